"""Factorisations on a GPU, where a large item goes to several lanes."""

import numpy as np
import pytest

import fmatic as fm
from tests.harness.kernels import assert_same, sample


@pytest.mark.parametrize(
    ("extent", "dtype"), [(3, "f8"), (6, "f4"), (7, "f8"), (16, "f8"), (8, "c16")]
)
def test_inverses_have_the_cpus_values_and_errors(gpu, extent, dtype):
    a = sample(11, extent, extent, dtype=dtype)
    np.testing.assert_allclose(
        gpu.call(fm.linalg.inv, a)[0], fm.linalg.inv(a), 1e-5 if dtype == "f4" else 1e-9
    )
    a[7, 1] = a[7, 0]
    with pytest.raises(np.linalg.LinAlgError, match="Singular"):
        gpu.call(fm.linalg.inv, a)


@pytest.mark.parametrize("name", ["det", "cholesky", "qr", "eigh", "svdvals", "expm"])
def test_each_factorisation(gpu, name):
    a = sample(3, 10, 10)
    a = a @ a.swapaxes(1, 2) / 10 + np.eye(10)
    function = getattr(fm.linalg, name)
    got, expected = gpu.call(function, a)[0], function(a)
    for ours, right in zip(
        *(x if isinstance(x, tuple) else [x] for x in (got, expected)), strict=True
    ):
        np.testing.assert_allclose(ours, right, 1e-9, 1e-12)


def test_a_failed_item_leaves_its_place_in_out_as_it_was(gpu):
    a, out = sample(70, 3, 3), gpu.put(np.full((70, 3, 3), 7.0))
    a[9] = 0
    with pytest.raises(np.linalg.LinAlgError):
        fm.kernel(lambda a: np.linalg.inv(a), signature="(n,n)->(n,n)")(gpu.put(a), out=out)
    assert_same(gpu.get(out)[9], np.full((3, 3), 7.0))


@pytest.mark.parametrize(("name", "extent"), [("inv", 4), ("inv", 9), ("det", 9), ("cholesky", 20)])
def test_a_lone_matrix_has_the_bits_that_it_has_in_a_stack(gpu, name, extent):
    a, function = sample(2, extent, extent), getattr(fm.linalg, name)
    a = a @ a.swapaxes(1, 2) + np.eye(extent)
    assert_same(gpu.call(function, a[1])[0], np.asarray(gpu.call(function, a)[0][1]))
