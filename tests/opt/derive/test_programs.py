"""Each kind of control flow and each way to overwrite memory, in both modes and to second order."""

import numpy as np
import pytest

import fmatic as fm
from tests.harness.derivatives import check_derivatives, differences
from tests.harness.kernels import sample

INDEX = np.array([3, 0, 3, 1, 4, 4, 2])
STARTS = np.array([0, 1, 1, 4, 5])


def formula(x):
    return np.sin(x[0]) * x[1] / (2 + x[2] ** 2) - np.exp(x[-1] * x[0])


def product(x):
    p = 1.0
    for v in x:
        p *= 1 + v / 4
    return p


def branches(x):
    s = 0.0
    for v in x:
        if v > 0.5:
            s += np.log(v) * s
        elif v < -1:
            continue
        else:
            s -= v * v
        s += x[0]
    return s


def early_return(x):
    s = x[0]
    for i in range(len(x)):
        for j in range(i):
            s += np.cos(x[i] * x[j] + s)
            if i + j == 6:
                return s * x[j]
    return -s


def breaks(x):
    y = x.copy()
    for _ in range(10**12):
        y[1:] = 0.5 * np.sin(y[:-1]) * y[1:]
        y[0] *= 0.5
        if abs(y[0]) < 0.05:
            break
    return (y * x).sum()


def newton(x):
    s = 0.0
    for v in x:
        r = 1.0
        while abs(r * r * r + r - v) > 1e-14:
            r -= (r * r * r + r - v) / (3 * r * r + 1)
        s += r * v
    return s


def in_place(x):
    for i in range(1, len(x)):
        x[i] = np.sin(x[i]) * x[i - 1] + x[i]
    return x[-1] * x[1]


def sweeps(x):
    a = np.outer(x[:6], x[-5:])
    for i in range(1, len(a)):
        for j in range(1, min(i + 1, a.shape[1])):
            a[i, j] = np.tanh(a[i - 1, j] * a[i, j - 1]) + a[i, j]
    return (a * a).sum()


def time_steps(x):
    u = x / 2
    for _ in range(7):
        u[1:-1] += 0.1 * u[1:-1] * (u[2:] - 2 * u[1:-1] + u[:-2])
    return u @ x


def swaps(x):
    u, v = x / 2, np.zeros(len(x))
    for _ in range(5):
        for i in range(len(x)):
            v[i] = np.sin(u[i] * u[i - 1]) + v[i] / 2
        u, v = v, u
    return u @ v


def filter_steps(x):
    f = np.outer(x[:5], x[-5:]) / 8 + np.eye(5) / 2
    p, s = np.eye(5), 0.0
    for t in range(6):
        p = f @ p @ f.T + np.diag(x[:5] ** 2)
        s += np.log(p[t % 5, t % 5])
    return s


def eliminates(x):
    a = np.outer(x[:5], x[-5:] ** 2) / 9 + 3 * np.eye(5)
    for k in range(5):
        for i in range(k + 1, 5):
            a[i, k:] -= a[i, k] / a[k, k] * a[k, k:]
    return np.prod(np.diag(a)) / 100


def gathers(x):
    y = np.zeros(5)
    for k in range(len(INDEX)):
        y[INDEX[k]] += x[INDEX[k - 1]] * x[k % 5]
    y[INDEX[:2]] = y[INDEX[2:4]] ** 2
    np.add.at(y, INDEX, np.cos(x[INDEX]))
    return y @ y


def ragged(x):
    y = x.copy()
    for row in range(len(STARTS) - 1):
        for k in range(STARTS[row], STARTS[row + 1]):
            y[row] = y[row] * np.cos(y[k]) + y[k]
    return (y**3).sum()


def overwritten_later(x):
    y = np.exp(x / 3)
    s = (y * y[::-1]).sum()
    y[1] = s
    if s > 0:
        y[:] = y * np.sin(y[0])
    return s + y @ y / 100


def reductions(x):
    m = x[:6].reshape(2, 3)
    return (
        x.var() + m.max(0) @ m.min(0) + np.cumsum(x)[-2] * np.linalg.norm(x) + x[x > 0].sum() ** 2
    )


def nested(x):
    return (fm.grad(product)(x) ** 2).sum() + fm.jacobian(lambda y: y * np.sin(x[:3]))(x[1:4]).sum()


def raises(x):
    assert len(x) > 2
    for v in x:
        if v > 100:
            raise ValueError("too large")
    return x[0] * x[1] ** 3


def settles(x):
    y = x * 2
    for i in range(1, len(y)):
        while abs(y[i]) > 0.7:
            y[i] = y[i] * 0.5 + 0.01 * np.sin(y[i - 1])
    return y @ y


def inserts(x):
    """An insertion sort, within a `while` of its own."""
    y, i = x.copy(), 1
    while i < len(y) and y[i] < 1e9:
        v, j = y[i], i
        while j > 0 and y[j - 1] > v + 1.5:
            y[j] = np.sin(y[j - 1])
            j -= 1
        y[j] = v * np.cos(y[0])
        i += 1
    return y @ y


def counts_down(x):
    """Its `while` has no derivative, and its `for` a `break`."""
    y, left = x.copy(), np.arange(len(x)) % 5
    for i in range(len(y)):
        while left[i] > 0:
            left[i] -= 2
        for k in range(3):
            if y[i] * k < -0.57:
                break
            y[i] = np.sin(y[i]) + left[i]
    return y @ y


def with_a_temporary(x):
    y = x.copy()
    for i in range(len(y)):
        last, k = np.zeros(20), 0
        while k < 19 and last[k] + y[i] > 0.23:
            k += 1
            y[i] = last[k] = np.sin(y[i]) / 2
        y[i] += last[k // 2]
    return y @ y


def banded(x):
    y, width = x.copy(), len(x) % 3 + 2
    for i in range(len(y)):
        for k in range(max(0, i - width), i):
            y[i] -= np.sin(y[k] * y[i]) / 9
    return y @ y


PROGRAMS = [formula, product, branches, early_return, breaks, newton, in_place, sweeps, time_steps]
PROGRAMS += [swaps, filter_steps, eliminates, gathers, ragged, overwritten_later, reductions]
PROGRAMS += [raises, settles, inserts, counts_down, with_a_temporary, banded]


@pytest.mark.parametrize("length", [7, 130])
@pytest.mark.parametrize("function", PROGRAMS)
def test_first_derivatives(function, length):
    check_derivatives(function, sample(length), step=1e-4, tolerance=1e-7)


@pytest.mark.parametrize("function", [settles, inserts, counts_down, with_a_temporary, banded])
def test_an_inner_loop_that_writes_in_place_saves_only_what_it_touches(function):
    """A copy of the array for each element would take 8 TB."""
    x = np.linspace(0.1, 0.9, 10**6)
    x[-1], direction = -3, sample(len(x))
    expected = fm.jvp(function, [x], [direction])[1]
    assert fm.grad(function)(x) @ direction == pytest.approx(expected)


@pytest.mark.parametrize(
    "function", [formula, branches, newton, in_place, time_steps, gathers, nested, settles]
)
def test_second_derivatives(function):
    x, gradient = sample(7), fm.grad(function)
    expected = differences(gradient, [x], 0, 1e-4)
    slack = 1e-7 * max(abs(expected).max(), 1)
    np.testing.assert_allclose(fm.hessian(function)(x), expected, atol=slack)
    direction = sample(7, seed=3)
    (twice_reversed,) = fm.vjp(gradient, x)[1](direction)
    np.testing.assert_allclose(twice_reversed, direction @ expected, atol=10 * slack)


def test_a_long_sort_is_undone_by_its_order():
    x, weights = np.cos(np.arange(40.0)), np.arange(40.0)
    gradient = fm.grad(lambda x, weights: np.sort(x) @ weights)(x, weights)
    np.testing.assert_array_equal(gradient[np.argsort(x)], weights)


def test_print_is_refused():
    with pytest.raises(fm.CompileError, match="differentiated cannot `print`"):
        fm.grad(lambda x: print(x) or x)(1.0)
