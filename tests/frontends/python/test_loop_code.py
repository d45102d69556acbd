"""Statements, control flow and calls, against Python."""

import math
from functools import partial
from typing import NamedTuple

import numpy as np
import pytest

import fmatic as fm
from tests.harness.kernels import check, sample

X, Y, A = sample(70, dtype="f4"), sample(70, dtype="f4", seed=1), sample(4, 3)


class Point(NamedTuple):
    x: float
    y: float = 2.0

    @property
    def doubled(self):
        return Point(2 * self.x, y=2 * self.y)

    def scaled(self, by):
        return self._replace(x=self.x * by)


def ranges(n, step):
    total = 0
    for i in range(n, -n, step):
        for j in reversed(range(2, i, 3)):
            total = (total * 3 + i - j) % 1009
    return total, len(range(-n, n, step)), range(n, 50, 2)[-1]


def iterators(x, y, a):
    s = 0.0
    for i, (p, q) in enumerate(zip(x, y[5:], strict=False), 1):
        s += i * p * q
    for u, _, w in a:
        a[3, 0] += u * w
    for weight, array in ((1, x), (-2, y)):
        s += weight * array[0]
    return s


def jumps(x):
    count = 0
    for value in x:
        if value < 0:
            continue
        if value > 1.9:
            break
        for k in range(5):
            if k > 2 * value:
                if k == 3:
                    continue
                break
            count += 1
        else:
            count += 100
    else:
        count = -1
    return count


def first_above(x, limit):
    for i in range(len(x)):
        if x[i] > limit:
            return i, x[i]
    return -1, x[0]


def collatz(n):
    steps = 0
    while n != 1:
        n = n // 2 if n % 2 == 0 else 3 * n + 1
        steps += 1
    else:
        steps += 1000
    while True:
        last = steps
        steps >>= 1
        if steps < 10:
            break
    return steps, last


def logic(x, i):
    safe = i < len(x) and x[i] > 0
    return bool(safe), 0 <= i < 5, not i or i > 90, i in (1, 99), i or 7, x.shape == (70,)


def after_the_loop(x, n):
    for i in range(n):
        last = x[i]
    return i, last


def assigned_in_an_earlier_round(x):
    s = np.float32(0)
    for i in range(len(x)):
        if i:
            s += previous * x[i]  # noqa: F821
        previous = x[i]  # noqa: F841
    return s


def tuples(a, i):
    (p, q, r), *rest = a
    p, q = q, p
    pair = (p, 1)
    for k in range(3):
        pair = (pair[0] * r, pair[1] + k)
    return pair + (len(rest),) * 2, (1.5, 2.5, 3.5)[i], a.shape[::-1][i % 2]


def by_position(a, arrays):
    total = 0.0
    for axis in range(a.ndim):
        if a[axis, 0] > 5:
            break
        for k in range(len(arrays)):
            total += a.max(axis=axis)[0] * arrays[k][-1]
    return total


def named_tuples(point):
    other = Point(point.y).doubled
    if point.x > 0:
        other = other.scaled(point.x)
    return other


def comprehensions(a):
    squares = np.array([[a[i, j] ** 2 for j in range(3)] for i in range(4) if i != 1])
    return squares, sum(a[i, i] for i in range(3)), max(abs(v) for v in a[0])


def long_comprehensions(x):
    sizes = [abs(v) if v < 1 else v * v for v in x]
    x[0] = 9
    return sum(p * q for p, q in zip(x, sizes, strict=True)), np.array(sizes), sizes[-1]


def sum_of_rows(a):
    total = 0
    for row in a:
        total += row * row
    return total


def builtins(x, n):
    numbers = int(x[0] * 9), float(n), abs(-n), round(x[1] * 9), divmod(n, -4), complex(n, 2)
    return numbers, min(n, 3, 9), max(x), sum(x), any(x > 1.9), math.floor(x[2]), x[3].item()


def power(x, n):
    return 1.0 if n == 0 else x * power(x, n - 1)


def clamp(x, low=0.0, *, high=None):
    if x < low:
        return low
    if high is not None and x > high:
        return high
    return x


@fm.kernel
def add_to(target, *terms):
    for term in terms:
        target += term


def calls(x, function):
    def scaled(v, by=x[0]):
        return v * by + offset

    offset = x[1]
    out = np.zeros(3, x.dtype)
    add_to(out, clamp(x[0], high=1), clamp(x[2], -5), partial(clamp, high=0.5)(x[3]))
    return out, function(scaled(x[4])), (lambda v: v + 1)(power(x[5], 3))


def carried_arrays(a, steps):
    x, v = a[0], np.zeros(3)
    for _ in range(steps):
        x, v = x + v, v - 0.1 * x[::-1]
    a[0] = x
    return v


def swapped_arrays(u, steps):
    new = u.copy()
    for _ in range(steps):
        new[1:-1] = 0.5 * (u[2:] + u[:-2])
        u, new = new, u
    return u + new


def chosen_arrays(a, i):
    view = a[i] if i > 0 else a[1:, 0]
    view *= 2
    if i % 2:
        fresh = a[0] + 1
        fresh *= 2
    else:
        fresh = np.ones(3)
    fresh[0] = 5
    return fresh


def normalised(v):
    size = np.abs(v).max()
    if size < 1.5:
        return v
    return v / size


def bits(n, k):
    return n & 0xF0 | k, n ^ ~k, n << k, n >> k, -n // k, -n % k, n // -k, n**k, n / k, n**-2


CASES = [
    (ranges, 20, -3),
    (ranges, 20, 7),
    (iterators, X, Y, A),
    (jumps, X),
    (jumps, X / 2),
    (first_above, X, 1.5),
    (first_above, X, 5.0),
    (collatz, 27),
    (logic, X, 99),
    (logic, X, 0),
    (after_the_loop, X, 5),
    (assigned_in_an_earlier_round, X),
    (tuples, A, -1),
    (by_position, A, (X, A[0])),
    (named_tuples, Point(1.5, 3.0)),
    (comprehensions, A),
    (long_comprehensions, X),
    (sum_of_rows, A),
    (builtins, X, 7),
    (calls, X, np.abs),
    (carried_arrays, A, 5),
    (carried_arrays, A, 0),
    (swapped_arrays, X, 3),
    (chosen_arrays, A, 3),
    (chosen_arrays, A, 0),
    (lambda a: normalised(a[0]) + normalised(a[1]), A),
    (bits, 12345, 2),
]


@pytest.mark.parametrize("case", CASES, ids=lambda case: case[0].__name__)
def test_gives_pythons_answer(case):
    check(*case)


def test_a_variable_that_no_round_assigned():
    check(after_the_loop, X, 0, raises=UnboundLocalError)


def shifted(x, out):
    for i in range(len(x)):
        out[i] = 1
        out[i] = x[i + 1]


def test_an_index_out_of_range_leaves_what_python_would_have_written():
    check(shifted, X, Y, raises=IndexError)


@pytest.mark.parametrize("index", [70, -71, 2**62, -(2**63), np.uint64(2**64 - 1)])
def test_indices_out_of_range(index):
    with pytest.raises(IndexError):
        first(X, index)


@fm.kernel
def first(x, index):
    return x[index]


def test_integer_division_by_zero():
    check(bits, 5, 0, raises=ZeroDivisionError)
    check(lambda a: (7 % a, 7 // a, np.fmod(7, a), a[1] // a[0]), np.arange(3))


class TooLarge(Exception):
    pass


def test_raise_and_assert():
    @fm.kernel
    def guarded(x):
        for i in range(len(x)):
            assert x[i] >= 0, "negative"
            if x[i] > 10:
                raise TooLarge(f"x[{i}] is over {10}")
            x[i] = 0

    for values, kind, message in [
        ([1.0, -1.0], AssertionError, "negative"),
        ([1.0, 11.0], TooLarge, r"x\[{i}\] is over 10"),
    ]:
        x = np.array(values)
        with pytest.raises(kind, match=message):
            guarded(x)
        assert x.tolist() == [0, values[1]]
