"""The derivatives of `np.linalg`, beside finite differences of NumPy's own functions."""

import numpy as np
import pytest

import fmatic as fm
from tests.harness.derivatives import check_derivatives, differences
from tests.harness.kernels import sample
from tests.harness.needs import require_module

la = np.linalg


def positive(a):
    return a @ a.T + np.eye(len(a))


def of_eigh(a):
    w, v = la.eigh(a)
    return (v * np.sin(w)) @ v.T


def of_svd(a):
    u, s, vh = la.svd(a, full_matrices=False)
    return (u * np.cos(s)) @ vh


def of_qr(a):
    q, r = la.qr(a)
    signs = np.sign(np.diagonal(r))
    return (q * signs) @ (r * r)


def of_lstsq(a):
    x, _, _, s = la.lstsq(a, a[:, 0] ** 2)
    return x * s[0]


SQUARE = {
    "solve": lambda a: la.solve(a + 4 * np.eye(len(a)), a[0] ** 2),
    "inv": lambda a: la.inv(a + 4 * np.eye(len(a))),
    "det": lambda a: la.det(a),
    "slogdet": lambda a: la.slogdet(a)[1],
    "cholesky": lambda a: la.cholesky(np.tril(a) + 9 * np.eye(len(a))),
    "upper cholesky": lambda a: la.cholesky(positive(a), upper=True),
    "eigvalsh": lambda a: la.eigvalsh(a, "U"),
    "eigh": of_eigh,
    "power": lambda a: la.matrix_power(positive(a), -2),
    "cond": lambda a: np.log(la.cond(a)),
}
ANY = {
    "svdvals": lambda a: la.svdvals(a),
    "svd": of_svd,
    "qr": of_qr,
    "pinv": lambda a: la.pinv(a),
    "lstsq": of_lstsq,
    "nuclear": lambda a: la.norm(a, "nuc"),
}


@pytest.mark.parametrize(("name", "n"), [*((name, 3) for name in SQUARE), ("det", 5), ("eigh", 5)])
def test_of_a_square_matrix(name, n):
    check_derivatives(SQUARE[name], sample(n, n), step=1e-4, tolerance=1e-7)


@pytest.mark.parametrize(
    ("name", "shape"), [*((name, (3, 2)) for name in ANY), ("svd", (2, 3)), ("qr", (2, 3))]
)
def test_of_any_matrix(name, shape):
    check_derivatives(ANY[name], sample(*shape), step=1e-4, tolerance=1e-7)


@pytest.mark.parametrize("name", ["solve", "slogdet", "cholesky", "eigh", "svd", "qr", "pinv"])
def test_second_derivatives(name):
    function, a = (SQUARE | ANY)[name], sample(2, 2) if name in SQUARE else sample(3, 2)
    gradient = fm.grad(lambda a: np.sum(np.sin(function(a))))
    expected = differences(gradient, [a], 0, 1e-4)
    np.testing.assert_allclose(fm.jacobian(gradient)(a), expected, atol=1e-7 * abs(expected).max())


def test_third_and_fourth_derivatives():
    a = sample(2, 2) + 3 * np.eye(2)
    f = fm.kernel(lambda t: la.slogdet(a + t * np.eye(2))[1])
    values = la.eigvals(a)
    for order, factor in enumerate([1, -1, 2, -6], 1):
        f = fm.grad(f)
        assert f(0.0) == pytest.approx(factor * (values**-order).sum().real, rel=1e-12)


@pytest.mark.parametrize("n", [2, 3, 4, 6])
def test_a_singular_matrix_has_cofactors(n):
    a = np.round(sample(n, n) * 3)
    a[:, 0] = 0
    np.testing.assert_allclose(
        fm.grad(lambda a: la.det(a))(a), differences(la.det, [a], 0), atol=1e-6
    )


def test_values_that_repeat_have_a_finite_gradient():
    @fm.kernel(signature="(3,3)->()")
    def energy(f):
        stretches = np.sqrt(la.eigvalsh(f.T @ f))
        return (stretches**1.3).sum() - np.log(la.det(f)) + (la.svd(f)[1] ** 2).sum()

    stack = np.stack([np.eye(3), np.diag([2.0, 2, 1]), sample(3, 3) / 4 + np.eye(3)])
    for f, stress in zip(stack, fm.grad(energy)(stack), strict=True):
        np.testing.assert_allclose(stress, differences(energy.py_func, [f], 0), atol=1e-9)


def by_eigenvalues(f):
    w = la.eigvalsh(f.T @ f)
    return (w**3).sum() * np.log(w.prod()) + np.exp(w.sum() / 9)


def by_singular_values(f):
    w = la.svdvals(f) ** 2
    return (w**3).sum() * np.log(w.prod()) + np.exp(w.sum() / 9)


def by_invariants(f):
    c = f.T @ f
    return np.trace(c @ c @ c) * np.log(la.det(c)) + np.exp(np.trace(c) / 9)


def with_values(rows, values, seed=0):
    u, v = (la.qr(sample(n, n, seed=seed + n))[0] for n in (rows, len(values)))
    return (u[:, : len(values)] * values) @ v.T


@pytest.mark.parametrize(
    ("energy", "rows", "n", "dtype"),
    [
        (by_eigenvalues, 3, 3, "f8"),
        (by_eigenvalues, 2, 2, "f4"),
        (by_singular_values, 3, 2, "f8"),
    ],
)
def test_values_that_repeat_have_a_hessian(energy, rows, n, dtype):
    """A rotation's values differ only by rounding. The error is greatest at a gap of √eps."""
    gaps = [0, 1e-14, 1e-11, 1e-8, 1e-7, 1e-4, 0.3]
    values = [[1.1] * n, *([1.2, 1.2 + gap, 0.7][:n] for gap in gaps)]
    stack = np.stack([np.eye(rows, n), *(with_values(rows, x) for x in values)]).astype(dtype)
    found, expected = (
        fm.hessian(fm.kernel(f, signature="(m,n)->()"))(stack) for f in (energy, by_invariants)
    )
    errors = abs(found - expected).max((1, 2, 3, 4)) / abs(expected).max((1, 2, 3, 4))
    eps = np.finfo(dtype).eps
    assert errors.max() < 8 * np.sqrt(eps) and errors[:3].max() < 100 * eps


def test_a_hessian_times_a_vector_with_two_groups_of_repeated_values():
    f, along = with_values(5, [1, 1, 2, 2, 2]), sample(5, 5)
    found, expected = (
        fm.jvp(fm.grad(energy), [f], [along])[1]
        for energy in (lambda f: (la.svdvals(f) ** 4).sum(), lambda f: ((f.T @ f) ** 2).sum())
    )
    np.testing.assert_allclose(found, expected, atol=1e-12)


def test_forward_mode_twice_at_repeated_values():
    f, along = with_values(2, [1.1, 1.1]), sample(2, 2)

    def twice(energy):
        return fm.jvp(lambda x: fm.jvp(energy, (x,), (along,))[1], [f], [along])

    np.testing.assert_allclose(twice(by_eigenvalues), twice(by_invariants), rtol=1e-12)


def test_values_that_are_zero_have_a_hessian():
    zero, unit = np.zeros((3, 2)), np.eye(6).reshape(3, 2, 3, 2)
    np.testing.assert_allclose(fm.hessian(lambda a: np.cosh(la.svdvals(a)).sum())(zero), unit)
    strain = fm.hessian(lambda t: np.exp(la.eigvalsh(t * np.array([[1.0, 2], [2, 3]]))).sum())
    assert strain(0.0) == pytest.approx(18)


def test_a_function_that_tells_repeated_values_apart_has_no_hessian():
    largest = fm.hessian(lambda a: la.eigvalsh(a)[1])
    assert not np.isfinite(largest(np.eye(2))).all()
    assert largest(np.diag([1, 1 + 2.0**-40]))[1, 0, 1, 0] == 2.0**41


def test_a_limit_is_not_taken_for_a_cotangent_from_elsewhere():
    def gradient(a):
        w, pull_back = fm.vjp(lambda a: la.eigvalsh(a), a)
        return pull_back(2 * w)[0]

    hessian = fm.jacobian(gradient)
    assert hessian(np.diag([1.0, 2]))[1, 0, 1, 0] == 4 and np.isnan(hessian(np.eye(2))[1, 0, 1, 0])


def test_unused_vectors_of_repeated_values_add_nothing():
    w, v = fm.vjp(lambda a: la.eigh(a), np.eye(3))[0]
    (found,) = fm.vjp(lambda a: la.eigh(a), np.eye(3))[1]((np.ones(3), np.zeros((3, 3))))
    np.testing.assert_allclose(found, np.eye(3), atol=1e-15)
    np.testing.assert_allclose((v * w) @ v.T, np.eye(3), atol=1e-15)


def test_triangular_solves():
    sl = require_module("scipy.linalg")

    def f(a):
        return sl.solve_triangular(positive(a), a) + sl.cho_solve(sl.cho_factor(positive(a)), a)

    check_derivatives(f, sample(2, 2), tolerance=1e-7)


def test_the_exponential():
    sl = require_module("scipy.linalg")
    jacobian = fm.jacobian(lambda a: sl.expm(a))
    for a in (sample(2, 2), np.diag([1.0, -2]), np.zeros((2, 2))):
        np.testing.assert_allclose(jacobian(a), differences(sl.expm, [a], 0), atol=1e-9)


@pytest.mark.parametrize(
    ("function", "words"),
    [
        (lambda a: la.svd(a)[0].sum(), "full_matrices=False"),
        (lambda a: la.qr(a, "complete")[0].sum(), "mode='complete'"),
    ],
)
def test_columns_that_nothing_determines_are_refused(function, words):
    with pytest.raises(fm.CompileError, match=words):
        fm.grad(function)(sample(4, 2))


def test_the_hessian_of_a_nearly_singular_determinant_keeps_its_digits():
    u, v = (np.linalg.qr(sample(4, 4, seed=seed))[0] for seed in (1, 2))
    hessian, d = fm.hessian(lambda t, a, d: np.linalg.det(a + t * d)), sample(4, 4, seed=3)
    for least in (1, 1e-3, 1e-8, 1e-13, 0):
        a = u * [3, 2, 1, least] @ v
        f = [np.linalg.det(a + t * d) for t in range(-2, 3)]  # a quartic, so this is exact
        np.testing.assert_allclose(hessian(0.0, a, d), np.dot(f, [-1, 16, -30, 16, -1]) / 12, 1e-12)
