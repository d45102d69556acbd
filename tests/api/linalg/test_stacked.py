"""`fm.linalg` as a drop-in. The algorithms' accuracy is tested in tests/library."""

import inspect
import pickle
from functools import partial

import numpy as np
import pytest
from numpy.linalg import LinAlgError
from numpy.testing import assert_allclose, assert_array_equal

import fmatic as fm
from fmatic.api.call.items import Items
from fmatic.api.linalg import doubts
from tests.harness.kernels import assert_same, sample
from tests.harness.needs import require_module

A = sample(300, 3, 3)
DEFINITE = A @ A.mT + np.eye(3)

# Each call has a unique answer.
CALLS = {
    "solve": lambda la, a: la.solve(a, a[0, 0]),
    "solve columns": lambda la, a: la.solve(a[:3], a[0]),
    "inv": lambda la, a: la.inv(a),
    "det": lambda la, a: la.det(a),
    "slogdet": lambda la, a: la.slogdet(a),
    "cholesky": lambda la, a: la.cholesky(a, upper=True),
    "qr": lambda la, a: la.qr(a),
    "qr r": lambda la, a: la.qr(a, mode="r"),
    "eigh": lambda la, a: la.eigh(a, "U").eigenvalues,
    "eigvalsh": lambda la, a: la.eigvalsh(a, UPLO="U"),
    "svd": lambda la, a: la.svd(a, full_matrices=False).S,
    "svd values": lambda la, a: la.svd(a, compute_uv=False),
    "svdvals": lambda la, a: la.svdvals(a),
    "pinv": lambda la, a: la.pinv(a, rtol=0.3),
    "matrix_power": lambda la, a: la.matrix_power(a, -3),
}


@pytest.mark.parametrize("call", CALLS.values(), ids=CALLS)
def test_numpys_results_on_the_first_call_and_on_later_ones(call):
    for _ in range(3):
        assert_same(call(fm.linalg, DEFINITE), call(np.linalg, DEFINITE), ulps=200)


def test_they_look_like_numpys_functions():
    assert inspect.signature(fm.linalg.svd) == inspect.signature(np.linalg.svd)
    assert pickle.loads(pickle.dumps(fm.linalg.eigh)) is fm.linalg.eigh
    assert_same(fm.linalg.det([[1, 2], [3, 4]]), np.float64(-2), ulps=2)
    assert_same(fm.linalg.solve(b=A[0, 0], a=DEFINITE), np.linalg.solve(DEFINITE, A[0, 0]), 200)


def test_small_matrices_are_compiled_and_large_ones_are_numpys():
    assert "lanes" in str(fm.linalg.inv.explain(A))
    large = sample(2, 260, 260)
    assert "LAPACK is faster" in str(fm.linalg.inv.explain(large))
    assert_same(fm.linalg.inv(large), np.linalg.inv(large))


def test_what_only_numpy_takes_is_numpys():
    assert type(fm.linalg.inv(DEFINITE.view(type("Mine", (np.ndarray,), {})))).__name__ == "Mine"
    assert_same(fm.linalg.pinv(A[:2], [0.5, 0]), np.linalg.pinv(A[:2], [0.5, 0]))
    assert fm.linalg.matrix_power(np.full((2, 2), 10**30, object), 2)[0, 0] == 2 * 10**60
    assert fm.linalg.eigh(np.ones((0, 3, 3))).eigenvectors.shape == (0, 3, 3)


@pytest.mark.parametrize(
    "call",
    [
        lambda la: la.inv(sample(4, 2, 3)),
        lambda la: la.matrix_power(sample(2, 1), 1),
        lambda la: la.det(sample(1, 3)),
        lambda la: la.solve(A[0], sample(1)),
        lambda la: la.det(sample(3)),
        lambda la: la.det(),
        lambda la: la.inv(A.astype("f2")),
        lambda la: la.solve(A, sample(4)),
        lambda la: la.eigh(A, "lower"),
        lambda la: la.qr(A, "thin"),
        lambda la: la.matrix_power(A, 1.5),
        lambda la: la.pinv(A, 0.1, rtol=0.1),
        lambda la: la.inv(np.zeros((3, 3))),
    ],
)
def test_numpys_errors(call):
    with pytest.raises((TypeError, ValueError)) as expected:
        call(np.linalg)
    with pytest.raises(expected.type) as actual:
        call(fm.linalg)
    assert actual.type is expected.type and str(actual.value) == str(expected.value)


@pytest.mark.parametrize(
    ("name", "value", "n", "message"),
    [
        ("inv", 0, 3, "Singular matrix"),
        ("svdvals", np.nan, 33, "SVD did not converge"),
        ("cholesky", -1, 3, "Matrix is not positive definite"),
        ("svdvals", np.nan, 3, "SVD did not converge"),
        ("eigvalsh", np.nan, 3, "Eigenvalues did not converge"),
    ],
)
def test_an_error_names_the_first_bad_item(name, value, n, message):
    stack = np.tile(np.eye(n), (5, 60 if n == 3 else 18, 1, 1))
    for _ in range(3):
        getattr(fm.linalg, name)(stack)
    stack[3, 17] = stack[4, 2] = value
    with pytest.raises(LinAlgError) as caught:
        getattr(fm.linalg, name)(stack)
    assert caught.type is LinAlgError
    assert str(caught.value) == f"{message} (item [3, 17] of the stack)"


def test_numpy_judges_a_nearly_singular_item_and_the_others_keep_their_bits():
    stack = DEFINITE.copy()
    stack[41] = [[1, 1, 0], [1, 1 + 2**-52, 0], [0, 0, 1]]
    expected = fm.linalg.inv(DEFINITE)
    expected[41] = np.linalg.inv(stack[41])
    assert_array_equal(fm.linalg.inv(stack), expected)
    assert_array_equal(fm.linalg.inv(stack[41]), expected[41])


@pytest.mark.parametrize(
    "call",
    [
        lambda la, a: la.solve(a[:, None], A[:2] * 1j),
        lambda la, a: la.cholesky(np.triu(a), upper=True),
    ],
)
def test_many_nearly_singular_items_are_found_without_a_search(call, monkeypatch):
    monkeypatch.delattr(Items, "failing")
    stack = DEFINITE.copy()
    stack[::2] = [[1, 1, 0], [1, 1 + 2**-52, 0], [0, 0, 1]]
    expected = call(fm.linalg, DEFINITE)
    expected[::2] = call(np.linalg, stack[::2])
    assert_array_equal(call(fm.linalg, stack), expected)


@pytest.mark.parametrize("kind", ["low rank", "integers", "repeated row"])
def test_every_matrix_that_numpy_finds_singular_is_put_to_it(kind):
    source = np.random.default_rng(0)
    if kind == "repeated row":
        stack = source.standard_normal((20_000, 6, 6, 2)) @ [1, 1j]
        stack[:, 4] = stack[:, 1]
    else:
        draw = source.standard_normal if kind == "low rank" else partial(source.integers, -3, 4)
        stack = draw((20_000, 6, 5)) @ draw((20_000, 5, 6)) * 1.0
    is_rejected = np.linalg.slogdet(stack).sign == 0
    assert is_rejected.sum() > 100 and doubts.doubtful("inv", {"a": stack})[is_rejected].all()


def test_numpy_is_asked_only_about_the_doubtful_items(monkeypatch):
    stack, asked = DEFINITE.copy(), []
    stack[41] = [[1, 1, 0], [1, 1 + 1e-13, 0], [0, 0, 1]]
    reference = lambda a: asked.append(len(a)) or np.linalg.inv(a)  # noqa: E731
    monkeypatch.setattr(fm.linalg.inv.convention, "reference", reference)
    assert_array_equal(fm.linalg.inv(stack)[41], np.linalg.inv(stack[41]))
    assert asked == [1]
    fm.kernel(lambda a: fm.linalg.inv(a))(stack[41])  # which has no one to ask, and is less strict


def test_a_fault_in_compiling_is_not_hidden(monkeypatch):
    def fail(*_):
        raise fm.CompileError("a fault")

    monkeypatch.setattr("fmatic.api.kernel.decision.translate", fail)
    with pytest.warns(UserWarning, match="could not compile this call.*a fault"):
        assert_same(fm.linalg.det(sample(2, 19, 19)), np.linalg.det(sample(2, 19, 19)))


@pytest.mark.filterwarnings("error")
def test_unusual_arguments_give_no_warning():
    swap = np.array([[0.0, 1], [1, 0]])
    assert_array_equal(fm.linalg.matrix_power(swap, 2**100 + 1), swap)
    assert_array_equal(fm.linalg.cholesky(np.eye(2), upper=1), np.eye(2))
    assert_array_equal(fm.linalg.svd(swap, 0, np.False_), [1, 1])


def test_short_stacks_have_their_own_code_and_the_same_bits():
    stack = sample(20, 8, 8)
    whole = fm.linalg.det(stack)
    for count in (5, 7, 6, 9, 3, 20):
        assert_array_equal(fm.linalg.det(stack[:count]), whole[:count])


@pytest.mark.parametrize("n", [3, 4, 5, 11, 16])
def test_powers_of_a_large_stack_have_numpys_bits(n):
    stack = sample(31, 2, 40, 40).mT
    assert_array_equal(fm.linalg.matrix_power(stack, n), np.linalg.matrix_power(stack, n))


def test_a_pivot_is_lost_through_the_error_of_an_earlier_one():
    stack = DEFINITE.copy()
    stack[7] = [[5, 8, -1], [6, 9, 9], [11, 17, 8]]
    with pytest.raises(LinAlgError, match=r"item \[7\]"):
        fm.kernel(lambda a: np.linalg.inv(a), signature="(n,n)->(n,n)")(stack)


def test_an_infinity_does_not_hang_the_svd_of_large_matrices():
    stack = np.ones((2, 70, 70))
    stack[1, 0, 0] = np.inf
    values = fm.linalg.svd(stack).S
    assert values[0, 0] == pytest.approx(70) and np.isnan(values[1]).all()


def test_any_layout_gives_the_same_bits():
    expected = fm.linalg.eigvalsh(DEFINITE)
    batch_last = np.moveaxis(np.moveaxis(DEFINITE, 0, -1).copy(), -1, 0)
    assert_array_equal(fm.linalg.eigvalsh(batch_last), expected)
    assert_array_equal(fm.linalg.eigvalsh(DEFINITE[::-3]), expected[::-3])
    assert_array_equal(fm.linalg.eigvalsh(DEFINITE.astype(">f8")), expected)


def test_one_routine_serves_every_exponent():
    for n in (0, 1, 2, 7, -2):
        assert_same(fm.linalg.matrix_power(DEFINITE, n), np.linalg.matrix_power(DEFINITE, n), 200)
    steps = np.array([[1, 1], [1, 0]])
    assert fm.linalg.matrix_power(steps, 90)[0, 1] == 2880067194370816120
    assert_same(fm.linalg.matrix_power(steps, -1), np.array([[0.0, 1], [1, -1]]), ulps=1)


def with_expm(library, expm):
    class Functions:
        def __getattr__(self, name):
            return expm if name == "expm" else getattr(library, name)

    return Functions()


def each_call(la, a):
    answers = [call(la, a) for call in (*CALLS.values(), lambda la, a: la.expm(a / 9))]
    return [x for answer in answers for x in (answer if isinstance(answer, tuple) else [answer])]


@pytest.fixture(scope="module")
def expected():
    return each_call(with_expm(np.linalg, require_module("scipy.linalg").expm), DEFINITE)


@pytest.mark.parametrize("has_gradient", [False, True])
def test_pytorch(expected, has_gradient):
    torch = require_module("torch")
    answers = each_call(fm.linalg, torch.tensor(DEFINITE, requires_grad=has_gradient))
    for answer, wanted in zip(answers, expected, strict=True):
        assert isinstance(answer, torch.Tensor)
        assert_allclose(answer.detach(), wanted, atol=1e-10)
    assert answers[0].requires_grad == has_gradient


def test_jax(expected):
    jax = require_module("jax")
    with jax.enable_x64():
        stack = jax.numpy.asarray(DEFINITE)
        assert isinstance(fm.linalg.slogdet(stack).sign, jax.Array)
        answers = jax.jit(lambda a: each_call(fm.linalg, a))(stack)
    for answer, wanted in zip(answers, expected, strict=True):
        assert_allclose(answer, wanted, atol=1e-10)


def test_dask():
    da = require_module("dask.array")
    lazy = da.from_array(DEFINITE, chunks=(150, 2, 3))
    assert isinstance(fm.linalg.qr(lazy).R, da.Array)
    assert_array_equal(fm.linalg.qr(lazy).R.compute(), fm.linalg.qr(DEFINITE).R)
    assert_array_equal(fm.linalg.solve(lazy, A[0, 0]).compute(), fm.linalg.solve(DEFINITE, A[0, 0]))
