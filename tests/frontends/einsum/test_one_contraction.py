"""A contraction has the same bits whichever front end it comes through, alone or in a batch."""

import numpy as np
import pytest

import fmatic as fm
from tests.harness.kernels import sample
from tests.harness.needs import require_module

SHAPES = [(5, 12), (3, 21), (4, 7), (9, 64)]
pytestmark = [
    pytest.mark.parametrize("dtype", ["f4", "f8"]),
    pytest.mark.parametrize(("rows", "columns"), SHAPES),
]


def by_loop(a, x):
    y = np.empty(a.shape[:2], a.dtype)
    for n in range(len(a)):
        y[n] = a[n] @ x[n]
    return y


def test_a_stack_of_matrix_vector_products(rows, columns, dtype):
    a, x = sample(130, rows, columns, dtype=dtype), sample(130, columns, dtype=dtype)
    expected = fm.einsum("nij,nj->ni", a, x)
    np.testing.assert_allclose(expected, np.einsum("nij,nj->ni", a, x), atol=1e-4)
    for found in (
        fm.kernel(lambda a, x: a @ x, signature="(n,m),(m)->(n)")(a, x),
        fm.kernel(lambda a, x: np.einsum("nij,nj->ni", a, x))(a, x),
        fm.kernel(by_loop)(a, x),
        fm.matmul(a, x[..., None])[..., 0],
        fm.einsum("...ij,...j", a, x),
    ):
        np.testing.assert_array_equal(found, expected)


def test_a_shared_matrix(rows, columns, dtype):
    a, x = sample(rows, columns, dtype=dtype), sample(130, columns, dtype=dtype)
    for product in (
        lambda x: fm.einsum("...ij,...j", a, x),
        lambda x: fm.einsum("ij,...j", a, x),
        fm.kernel(lambda x: a @ x, signature="(m)->(n)"),
    ):
        np.testing.assert_array_equal(product(x)[77], product(x[77]))


def test_mlir(rows, columns, dtype, tmp_path):
    require_module("xdsl")
    a, x = sample(6, rows, columns, dtype=dtype), sample(6, columns, dtype=dtype)
    y = np.zeros((6, rows), dtype)
    types = [f"memref<{'x'.join(map(str, v.shape))}xf{8 * v.itemsize}>" for v in (a, x, y)]
    (tmp_path / "f.mlir").write_text(f"""
    func.func @f(%a: {types[0]}, %x: {types[1]}, %y: {types[2]}) {{
      linalg.batch_matvec ins(%a, %x : {types[0]}, {types[1]}) outs(%y : {types[2]})
      return
    }}""")
    f = fm.load(tmp_path / "f.mlir")["f"]
    f(a, x, y)
    np.testing.assert_array_equal(y, fm.einsum("nij,nj->ni", a, x))
    f(a, x, y)
    np.testing.assert_allclose(y, 2 * np.einsum("nij,nj->ni", a, x), atol=1e-4)
