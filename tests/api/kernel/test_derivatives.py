import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import fmatic as fm
from fmatic.ir.parser import parse_program
from tests.harness.kernels import sample
from tests.harness.needs import require_module
from tests.harness.running import run_program


def bilinear(x, y, scale=2.0, *, shift=0.0):
    return scale * (x * (y + shift)).sum()


@fm.kernel(signature="(n,n),(n)->()")
def form(a, x):
    return x @ a @ x


@fm.kernel(signature="(n),()->()")
def loss(x, y, weights):
    w, b = weights
    return (w @ x + b - y) ** 2


def test_argnums_defaults_and_keywords():
    x, y = sample(5), sample(5, seed=1)
    assert_array_equal(fm.grad(bilinear)(x, y), 2 * y)
    assert_array_equal(fm.grad(bilinear, 1)(x, y=y, scale=3.0), 3 * x)
    assert_array_equal(fm.grad(bilinear)(x, y, shift=1.0), 2 * (y + 1))
    value, (along_x, along_scale) = fm.value_and_grad(bilinear, (0, 2))(x, y, 1.5)
    assert_allclose([value, along_scale], [1.5 * x @ y, x @ y])
    assert_array_equal(along_x, 1.5 * y)


def test_one_array_as_two_arguments():
    x = sample(200)
    assert_array_equal(fm.grad(bilinear)(x, x), 2 * x)


@pytest.mark.parametrize("dtype", ["f2", "f4", "f8"])
def test_a_gradient_has_the_type_of_its_argument(dtype):
    x = sample(4, 6, dtype=dtype).T[::2]
    assert_array_equal(fm.grad(lambda x: (x * x).sum())(x), 2 * x, strict=True)


def test_a_signature_gives_the_derivative_of_each_item():
    a, x = sample(150, 5, 5), sample(150, 5)
    both = a + a.mT
    assert fm.grad(form).signature == "(n,n),(n)->(n,n)"
    assert_allclose(fm.grad(form)(a, x), x[:, :, None] * x[:, None])
    assert_allclose(fm.hessian(form, 1)(a, x), both, atol=1e-14)
    value, (along_a, along_x) = fm.value_and_grad(form, (0, 1))(a[0], x)
    assert_allclose(value, form(a[0], x))
    assert_allclose(along_x, x @ both[0], atol=1e-14)
    assert along_a.shape == a.shape
    assert_array_equal(fm.grad(form, 1)(a, x)[77], fm.grad(form, 1)(a[77], x[77]))


@pytest.mark.parametrize("count", [3, 1003])
def test_the_gradient_of_what_all_items_share_is_a_sum(count):
    x, y, w = sample(count, 12), sample(count), sample(12)
    misses = x @ w + 0.5 - y
    along_w, along_b = fm.grad(loss, 2)(x, y, (w, 0.5))
    assert_allclose(along_w, 2 * misses @ x)
    assert_allclose(along_b, 2 * misses.sum())
    assert_allclose(fm.jacobian(loss, 2)(x, y, (w, 0.5))[0], 2 * misses[:, None] * x)


def test_a_shared_gradient_has_the_same_bits_at_any_thread_count():
    x, y, w, before = sample(400_000, 8), sample(400_000), sample(8), fm.get_num_threads()
    try:
        found = []
        for threads in (1, 2):
            fm.set_num_threads(threads)
            found.append(fm.grad(loss, 2)(x, y, (w, 0.5))[0])
    finally:
        fm.set_num_threads(before)
    assert_array_equal(*found)


@pytest.mark.parametrize(("inputs", "outputs"), [(2, 5), (5, 2), (40, 130), (130, 40)])
def test_a_jacobian_in_either_mode(inputs, outputs):
    a, x = sample(outputs, inputs), sample(inputs)
    assert_allclose(
        fm.jacobian(lambda x, a: np.sin(a @ x))(x, a), np.cos(a @ x)[:, None] * a, atol=1e-13
    )


def test_a_jacobian_has_a_block_for_each_result_and_argument():
    (first, second), (third, fourth) = fm.jacobian(lambda x, s: (x * s, x.sum()), (0, 1))(
        np.ones(2), 3.0
    )
    for found, expected in zip(
        (first, second, third, fourth), (3 * np.eye(2), [1, 1], [1, 1], 0), strict=True
    ):
        assert_array_equal(found, expected)


def test_a_pullback_sums_over_broadcast_axes_and_keeps_its_primals():
    a, x = sample(3, 3), sample(9, 3)
    expected = x.T @ x
    value, pullback = fm.vjp(form, a, x)
    assert_allclose(value, form(a, x))
    x[:] = 0
    assert_allclose(pullback(np.ones(9))[0], expected)


def test_a_kernel_with_an_output_parameter():
    @fm.kernel(signature="(n)->()")
    def cubes(x, total):
        total[0] = (x**3).sum()

    x = sample(9, 4)
    assert_allclose(fm.grad(cubes)(x), 3 * x**2)


def test_stop_gradient():
    assert fm.grad(lambda x: x * fm.stop_gradient(x))(3.0) == 3
    assert fm.hessian(lambda x: x * fm.stop_gradient(x))(3.0) == 0
    assert fm.stop_gradient(2.5) == 2.5


@fm.kernel(signature="(2)->(2)")
def newton(target):
    def miss(p):
        return np.array([p[0] * p[1], p[0] + p[1] ** 3]) - target

    p = np.ones(2)
    for _ in range(30):
        p -= np.linalg.solve(fm.jacobian(miss)(p), miss(p))
    return p


def test_a_kernel_can_take_derivatives():
    targets = np.array([1, 2]) + sample(20, 2) / 20
    x, y = newton(targets).T
    assert_allclose(np.stack([x * y, x + y**3], 1), targets)

    @fm.kernel
    def products(x):
        y, pullback = fm.vjp(lambda x: x * x, x)
        return y, pullback(y)[0], fm.jvp(np.sin, (x,), (x,))[1]

    assert_allclose(products(x), [x * x, 2 * x**3, x * np.cos(x)])


def test_ahead_of_time_and_as_text(target):
    a, x = sample(11, 3, 3), sample(11, 3)
    made = fm.compile(fm.grad(form, 1), "f64[n,3,3]", "f64[n,3]", target=target.name)
    assert "reverse" in made.ir
    found = run_program(parse_program(made.ir), target, a, x)
    assert_allclose(found, ((a + a.mT) @ x[..., None])[..., 0], atol=1e-14)


def test_it_can_be_pickled():
    require_module("cloudpickle")
    assert pickle.loads(pickle.dumps(fm.grad(lambda x: x**3)))(2.0) == 12


def test_a_failed_check_raises_as_in_the_function():
    with pytest.raises(IndexError):
        fm.grad(lambda x, k: x[k])(np.ones(3), 3)


TOTAL = np.zeros(100)


def writes_outside(x):
    TOTAL[:] = x[0]
    return TOTAL.sum()


@pytest.mark.parametrize(
    ("function", "argument", "words"),
    [
        (lambda x: x * 2, np.ones(3), "returns one float, not an array"),
        (lambda x: x.sum() * 1.0, np.arange(3), "along real floats"),
        (lambda x: abs(x).sum(), np.ones(3, complex), "complex numbers"),
        (lambda x: abs(np.exp(1j * x)).sum(), np.ones(3), "complex numbers"),
        (lambda x: None, np.ones(3), "returns None"),
        (writes_outside, np.ones(3), "array from outside the function"),
    ],
)
def test_what_has_no_derivative_is_refused_at_the_users_line(function, argument, words):
    with pytest.raises(fm.CompileError, match=words) as caught:
        fm.grad(function)(argument)
    assert caught.value.location.file == __file__


def test_argnums_are_checked():
    with pytest.raises(TypeError, match="tuple of different ones"):
        fm.grad(bilinear, (0, 0))
    with pytest.raises(TypeError, match="has 3 positional arguments"):
        fm.grad(bilinear, 5)(np.ones(2), np.ones(2))


def test_a_kernel_with_output_parameters():
    def squares(x, total):
        total[0] = x @ x

    kernel, x = fm.kernel(squares, signature="(n)->()"), np.arange(6.0).reshape(2, 3)
    np.testing.assert_array_equal(fm.grad(kernel)(x), 2 * x)
    for derivative in (fm.grad, fm.hessian):
        with pytest.raises(TypeError, match="no argument for the output parameter `total`"):
            derivative(kernel)(x, np.zeros(2))
    with pytest.raises(TypeError, match="Return the arrays that it writes"):
        fm.grad(squares)(x[0], np.zeros(1))


def test_random_numbers():
    def noisy(x):
        return (x + x[0] * fm.random.normal(1, np.arange(len(x)))).sum()

    noise = fm.random.normal(1, np.arange(3)).sum()
    np.testing.assert_allclose(fm.grad(noisy)(np.ones(3)), [1 + noise, 1, 1])
    with pytest.raises(fm.CompileError, match="cannot draw from a NumPy generator"):
        fm.grad(lambda x, source: x * source.random())(1.0, np.random.default_rng(0))


def test_a_wrong_shape_is_reported_at_the_function_that_the_user_wrote():
    with pytest.raises(fm.CompileError, match="matching sizes") as caught:
        fm.grad(form)(np.ones((3, 3)), np.ones(2))
    assert caught.value.location.file == __file__
