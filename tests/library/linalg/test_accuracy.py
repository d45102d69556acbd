"""The factorisations on hard matrices, beside LAPACK's. `make stress` takes every size and type."""

from fractions import Fraction

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import fmatic as fm
from fmatic.ir.trees import leaves
from fmatic.library.linalg import functions
from tests.harness.kernels import sample
from tests.harness.matrices import assert_as_accurate_as_lapack, hard_matrices, hermitian, residual
from tests.harness.needs import require_module


@pytest.mark.parametrize(
    ("name", "m", "n", "dtype"),
    [
        ("eigh", 2, 2, "f8"),
        ("eigh", 3, 3, "f4"),
        ("eigh", 9, 9, "f8"),
        ("eigh", 5, 5, "c16"),
        ("svd", 2, 2, "f8"),
        ("svd", 9, 9, "f8"),
        ("svd", 3, 6, "c16"),
        ("qr", 7, 4, "f8"),
        ("qr", 2, 3, "c8"),
        ("qr", 3, 3, "c16"),
    ],
)
def test_residuals_and_orthogonality(name, m, n, dtype):
    assert_as_accurate_as_lapack(name, m, n, dtype)


def test_a_long_graded_matrix_converges():
    stack = hermitian(hard_matrices(32, 32, "f8", 50)["graded down"])
    found = fm.kernel(lambda a: np.linalg.eigvalsh(a), signature="(n,n)->(n)")(stack)
    expected = np.linalg.eigvalsh(stack)
    assert_allclose(found, expected, rtol=0, atol=32 * np.finfo(float).eps * abs(expected).max())


def test_an_item_has_the_same_bits_among_any_neighbours():
    kinds = hard_matrices(9, 9, "f8", count=3)
    stack = np.concatenate([*kinds.values()])
    order = np.random.default_rng(0).permutation(len(stack))
    for function in (fm.linalg.eigh, fm.linalg.svd, fm.linalg.expm):
        whole, shuffled = leaves(function(stack)), leaves(function(stack[order]))
        few = leaves(function(stack[:2]))  # too few for a vector
        for a, b, c in zip(whole, shuffled, few, strict=True):
            assert_array_equal(a[order], b)
            assert_array_equal(a[:2], c)


@pytest.mark.parametrize(
    ("name", "value"), [("eigh", np.inf), ("svd", -np.inf), ("expm", np.nan), ("expm", np.inf)]
)
def test_an_item_that_is_not_finite_gives_nan_and_spoils_no_other(name, value):
    stack, function = sample(24, 9, 9), getattr(fm.linalg, name)
    expected = leaves(function(stack))
    stack[5, 7, 2] = value
    for found, wanted in zip(leaves(function(stack)), expected, strict=True):
        wanted[5] = np.nan
        assert_array_equal(found, wanted)


def test_small_values_beside_large_ones_keep_their_digits():
    stack = np.array([[[1e200, 0], [0, 1e-200]], [[1, 1], [0, 1e-20]]] * 12)
    assert_allclose(fm.linalg.svd(stack).S, np.linalg.svdvals(stack), rtol=1e-15)
    stack[1::2] = [[1, 1e-17], [1e-17, 1e-40]]
    assert_allclose(fm.linalg.eigh(stack)[0], np.linalg.eigvalsh(stack), rtol=1e-15)


def test_solutions_have_small_residuals_however_ill_conditioned():
    u, v = np.linalg.qr(sample(2, 200, 6, 6)).Q
    a, b = u * np.logspace(0, -13, 6) @ v, sample(200, 6, 2)
    x = fm.linalg.solve(a, b)
    errors = abs(a.astype("g") @ x - b).max((1, 2)) / abs(x).max((1, 2))
    assert errors.max() < 2 * np.finfo("f8").eps
    lower = fm.linalg.cholesky(definite := u * np.logspace(0, -13, 6) @ u.mT)
    assert residual(definite, np.eye(6), lower.astype("g") @ lower.mT, np.eye(6)) < 2


def test_the_exponential_beside_an_exact_series():
    def exact(a):
        a = np.vectorize(Fraction, otypes=[object])(a)
        total = term = np.eye(3, dtype=object)
        for k in range(1, 90):
            term = term @ a / k
            total = total + term
        return total.astype(float)

    stack = np.array(
        [
            sample(3, 3) * 1e-9,
            sample(3, 3),
            sample(3, 3, seed=1) * 3,
            sample(3, 3) / 4 - 12 * np.eye(3),
            [[1, 1e9, 0], [0, -1, 0], [1e-12, 0, 2]],  # whose norm calls for far too many squarings
        ]
    )
    expected, scipys = np.array([*map(exact, stack)]), require_module("scipy.linalg").expm(stack)
    ours, theirs = (abs(x - expected).max((1, 2)) for x in (fm.linalg.expm(stack), scipys))
    assert (ours <= 4 * np.maximum(theirs, 2e-16 * abs(expected).max((1, 2)))).all()
    stack[:] = np.diag([700.0, -1e60, 0])
    assert_allclose(fm.linalg.expm(stack)[0], np.diag([np.exp(700), 0, 1]), rtol=5e-16)


@pytest.mark.parametrize("dtype", ["f8", "c16"])
def test_the_library_runs_as_plain_python(dtype):
    """Where NumPy checks each subscript."""
    a = sample(5, 5, dtype=dtype)
    with np.errstate(all="ignore"):
        assert_allclose(functions.svd(a[:3]).S, np.linalg.svdvals(a[:3]))
        assert_allclose(functions.eigh(a).eigenvalues, np.linalg.eigvalsh(a))
        assert_allclose(functions.qr(a).Q, np.linalg.qr(a).Q)
        assert_allclose(functions.inv(a), np.linalg.inv(a))
        assert_allclose(functions.expm(a) @ functions.expm(-a), np.eye(5), atol=1e-11)
