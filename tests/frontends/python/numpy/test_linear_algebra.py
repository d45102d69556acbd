import numpy as np
import pytest

import fmatic as fm
from tests.harness.kernels import assert_same, check, sample
from tests.harness.needs import require_module
from tests.harness.running import run_program


def everything(a, b):
    spd = a @ a.conj().mT + np.eye(a.shape[-1], dtype=a.dtype)
    linalg = np.linalg
    return linalg.solve(a, b), linalg.inv(a), linalg.det(a), linalg.cholesky(spd)


@pytest.mark.parametrize(
    ("a", "b"),
    [
        (sample(5, 5), sample(5, 2)),
        (sample(2, 2, dtype="c8"), sample(2, dtype="f4")),
        (np.array([[0, 1, 2], [1, 0, 3], [4, -3, 8]]), sample(3)),
    ],
    ids=["real", "complex", "integer with a zero pivot"],
)
def test_matches_numpy(a, b):
    check(everything, a, b, ulps=200)


def test_stacks():
    check(lambda a, b: np.linalg.solve(a, b), sample(5, 1, 2, 2), sample(3, 2, 1), ulps=200)
    check(lambda a: np.linalg.det(a), sample(9, 3, 3, dtype="f4"), ulps=2, signature="(n,n)->()")


def test_a_tiny_first_pivot_is_not_used():
    solve = fm.kernel(lambda a, b: np.linalg.solve(a, b))
    assert solve(np.array([[1e-20, 1], [1, 1]]), np.array([1.0, 2.0])).tolist() == [1, 1]


def test_dependent_rows_vanish():
    det = fm.kernel(lambda a: np.linalg.det(a), signature="(n,n)->()")
    repeated = sample(500, 4, 4)
    repeated[:, 3] = repeated[:, 1]
    assert not det(repeated).any()
    assert det(np.array([[1.0, 3.0], [3.0, 9.0]])) == 0
    assert det(np.eye(2) * 1e-310) == 0


def test_numpys_errors():
    singular = np.array([[1.0, 2.0], [2.0, 4.0]])
    assert check(lambda a: np.linalg.det(a), singular) == 0
    check(lambda a: np.linalg.inv(a), singular, raises=np.linalg.LinAlgError)
    check(lambda a: np.linalg.cholesky(a), singular, raises=np.linalg.LinAlgError)
    with pytest.raises(np.linalg.LinAlgError, match=r"test_linear_algebra.py:\d+.*square"):
        fm.kernel(lambda a: np.linalg.inv(a))(sample(2, 3))


TALL, SQUARE = sample(6, 5), sample(5, 5, dtype="c16")
la = np.linalg


def rebuilt(a, hermitian=False):
    u, s, vh = la.svd(a, full_matrices=False, hermitian=hermitian)
    return u * s @ vh, s


def spectrum(a):
    found = la.eigh(a, UPLO="U")
    return found.eigenvectors * found.eigenvalues @ found.eigenvectors.T.conj()


def fitted(a, b, rcond):
    x, residuals, rank, s = la.lstsq(a, b, rcond)
    return x, len(residuals), residuals.sum(), rank, s


CALLS = {
    "qr": (lambda a: (la.qr(a, "complete"), la.qr(a.T, mode="raw")), TALL),
    "svd": (rebuilt, TALL.T),
    "hermitian svd": (lambda a: rebuilt(a + a.T, True), sample(2, 2, dtype="f4")),
    "eigh": (spectrum, SQUARE),
    "slogdet": (lambda a: (la.slogdet(a), la.slogdet(a * 0)), SQUARE),
    "upper cholesky": (lambda a: la.cholesky(a + 9 * np.eye(5), upper=True), SQUARE),
    "a tolerance for each item": (lambda a, r: la.pinv(a, r), sample(2, 2, 2), np.array([0.9, 0])),
    "matrix_rank": (lambda a: (la.matrix_rank(a.T @ a), la.matrix_rank(a[0])), sample(1, 5)),
    "cond": (lambda a: (la.cond(a), la.cond(a, 1), la.cond(a * 0, "fro")), sample(2, 2)),
    "integer powers": (lambda a: la.matrix_power(a, 6), sample(2, 2, dtype="i4")),
    "vector norms": (lambda a, p: [la.norm(a[0], n) for n in (0, -1, -np.inf, p)], TALL, 2.5),
    "matrix norms": (lambda a: [la.norm(a, n) for n in (1, -1, np.inf, -np.inf, "fro")], TALL),
    "spectral norms": (
        lambda a: [la.norm(a, n, (2, 0), True) for n in (2, "nuc")],
        sample(2, 3, 2),
    ),
    "other names": (
        lambda a: (la.vector_norm(a, ord=1), la.matrix_norm(a), fm.linalg.det(a)),
        SQUARE,
    ),
    "empty": (lambda a: (la.det(a), la.inv(a), la.eigh(a), la.qr(a), la.svd(a)), np.ones((0, 0))),
}


@pytest.mark.parametrize("call", CALLS.values(), ids=CALLS)
def test_functions_and_keywords(call):
    check(*call, ulps=100)


def test_the_order_of_a_norm_may_be_an_argument():
    kernel = fm.kernel(lambda a, order: la.norm(a, order))
    for order in (np.inf, -np.inf, 1.0, -2.0):
        check(kernel, sample(2, 2), order, ulps=10)
    check(kernel, sample(2, 2), 2.5, raises=ValueError)


def test_a_first_power_is_the_array_itself():
    def cleared(a):
        la.matrix_power(a, 1)[0] = 0

    check(cleared, sample(2, 2))


def test_the_norm_of_bfloat16_is_a_float64():
    check(lambda x: la.norm(x), sample(5).astype(require_module("ml_dtypes").bfloat16), ulps=2)


def test_least_squares_has_residuals_only_at_full_rank():
    kernel = fm.kernel(fitted)
    assert check(kernel, TALL, sample(6, 2), 1e-9, ulps=100)[1] == 2
    assert check(kernel, TALL, sample(6, 2), 0.5, ulps=100)[1] == 0


def test_scipys_functions():
    scipy = require_module("scipy.linalg")

    def solutions(a, b):
        factor = scipy.cho_factor(a + 9 * np.eye(5))
        return (
            scipy.cho_solve(factor, b),
            np.triu(factor[0]),
            scipy.solve_triangular(a, b, trans="C", lower=True),
            scipy.solve_triangular(a, b[:, 0], unit_diagonal=True),
        )

    kernel = fm.kernel(solutions)
    check(kernel, SQUARE, sample(5, 2), ulps=100)
    check(kernel, SQUARE * (1 - np.eye(5)), sample(5, 2), raises=la.LinAlgError)
    check(kernel, SQUARE, sample(5, 2) * np.inf, raises=ValueError)
    check(lambda a: scipy.expm(a), sample(5, 5, dtype="f4"), ulps=100)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda a: la.eigh(a, "lower"), "`UPLO` must be one of"),
        (lambda a: la.norm(a, 3), "`ord` must be one of"),
        (lambda a: la.norm(a[0], "fro"), "no norm of a vector"),
        (lambda a: la.pinv(a, 0.1, rtol=0.1), "can't be both set"),
        (lambda a: la.svd(a[0]), "two axes"),
    ],
)
def test_what_numpy_rejects_is_refused(call, message):
    with pytest.raises(ValueError, match=message):
        fm.kernel(call)(sample(2, 2))


def test_a_determinant_does_not_overflow_on_the_way():
    det = fm.kernel(lambda a: la.det(a))
    for diagonal in ([1e200, 1e200, 1e-200, 1e-200], [1e-200, -1e-120, 1e200, 1e120]):
        assert_same(det(np.diag(diagonal)), np.sign(diagonal[1]), ulps=2000)
    assert det(np.diag([1e200, 1e200, 1, 0])) == 0
    assert det(np.diag([1e200, -1e200, 1, 1])) == -np.inf


@pytest.mark.parametrize("scale", [1e-310, 1e-310j, 2e307 + 2e307j])
def test_pivots_at_the_ends_of_the_range(scale):
    a = np.array([[2.0, 1], [1, 3]])
    x = fm.kernel(lambda a, b: la.solve(a, b))(a * scale, a @ [1, -1] * scale)
    np.testing.assert_allclose(x, [1, -1], rtol=1e-12)


def test_a_pivot_that_is_only_rounding_error_is_singular():
    """Whether NumPy finds an exact zero in these depends on the order of its sums."""
    inv, cholesky = fm.kernel(lambda a: la.inv(a)), fm.kernel(lambda a: la.cholesky(a))
    for a in (np.arange(1.0, 10).reshape(3, 3), np.arange(1, 10).reshape(3, 3) / 10):
        with pytest.raises(la.LinAlgError):
            inv(a)
    for v in sample(50, 3):
        for function in (inv, cholesky):
            with pytest.raises(la.LinAlgError):
                function(np.outer(v, v))
    check(inv, np.diag([1, 1e-20, 1e20]) @ sample(3, 3), ulps=100)


@pytest.mark.parametrize("options", [{}, {"out": np.zeros((400, 2))}])
def test_an_error_names_its_item(options):
    kernel = fm.kernel(lambda a, b: la.solve(a, b), signature="(n,n),(n)->(n)")
    stack = sample(400, 2, 2)
    for _ in range(3):
        kernel(stack, b=np.ones(2), **options)
    stack[123] = 1
    with pytest.raises(la.LinAlgError, match=r"^Singular matrix \(item \[123\] of the stack\)"):
        kernel(stack, b=np.ones(2), **options)


def test_a_kernel_that_draws_is_not_run_again_to_find_the_item():
    kernel = fm.kernel(lambda a: la.inv(a * np.random.random()), signature="(n,n)->(n,n)")
    for _ in range(3):
        np.random.seed(0)
        with pytest.raises(la.LinAlgError):
            kernel(np.zeros((9, 2, 2)))
        assert np.random.random() == np.random.RandomState(0).random(2)[1]


def test_an_iteration_in_lanes_on_each_target(target):
    kernel = fm.kernel(lambda a: la.eigvalsh(a), signature="(n,n)->(n)")
    stack = sample(37, 4, 4)
    values = run_program(kernel.program(["f64[n,4,4]"]), target, stack)
    assert_same(values, la.eigvalsh(stack), ulps=10)


def test_large_matrices_go_by_blocks():
    def results(a, b):
        return la.solve(a, b), la.slogdet(a), la.cholesky(a @ a.T + np.eye(len(a)))

    kernel = fm.kernel(results)
    for n in (97, 128):
        check(kernel, a := sample(n, n), sample(n, 5), ulps=5000)
    a[100] = a[3]
    with pytest.raises(la.LinAlgError):
        kernel(a, sample(128, 5))
