"""Operators of the user's own classes, and constants that would take for ever to compute."""

from typing import NamedTuple

import numpy as np
import pytest

import fmatic as fm
from tests.harness.kernels import check, sample
from tests.harness.random_kernels import from_text


class Vector(NamedTuple):
    x: float
    y: float

    def __add__(self, other):
        return Vector(self.x + other.x, self.y + other.y)

    def __mul__(self, other):
        if isinstance(other, Vector):
            return NotImplemented
        return Vector(self.x * other, self.y * other)

    __rmul__ = __mul__

    def __matmul__(self, other):
        return self.x * other.x + self.y * other.y

    def __neg__(self):
        return self * -1

    def __isub__(self, other):
        return self + -other

    def __abs__(self):
        return abs(self.x) + abs(self.y)

    def __lt__(self, other):
        return abs(self) < abs(other)

    def __bool__(self):
        return bool(self.x)

    def __contains__(self, value):
        return self.x <= value <= self.y


def walk(start, steps):
    place = start
    for i in range(len(steps)):
        step = Vector(float(steps[i, 0]), float(steps[i, 1]))
        place += 0.5 * step * 2
        if place < step or not place:
            place -= step
    return place, place @ start, abs(-place), 0.5 in start, Vector(1.0, 2.0) * 2


@pytest.mark.parametrize("start", [Vector(0.25, 1.0), Vector(0.0, 0.0)])
def test_operators_of_a_named_tuple(start):
    check(walk, start, sample(9, 2))


def test_an_operator_that_declines_is_refused():
    with pytest.raises(fm.CompileError, match="has no `multiply`"):
        fm.kernel(lambda v: v * v)(Vector(1.0, 2.0))


@pytest.mark.parametrize(
    "line",
    [
        "y = math.factorial(10**9)",
        "y = math.comb(10**9, 10**8)",
        "y = 'text' * 10**12",
        "y = (0,) * 4000 * 4000 * 4000",
        "y = (1,)" + "; y = y + y" * 40,
        "y = (n,)" + "; y = (y, y)" * 40,
        "y = 'a'" + "; y = y + y" * 40,
        "y = n is 5",
    ],
    ids=lambda line: line[:30],
)
@pytest.mark.filterwarnings("ignore::SyntaxWarning")
def test_what_would_take_for_ever_is_refused_at_once(line):
    with pytest.raises(fm.CompileError) as caught:
        fm.kernel(from_text(f"def f(n):\n    {line}\n"))(1)
    assert caught.value.location.line == 2 and caught.value.__cause__ is None


@pytest.mark.parametrize("expression", ["round(5, -10**9)", "pow(10, 10**12)", "7 ** 10**12"])
def test_a_vast_integer_overflows_at_run_time(expression):
    with pytest.raises(OverflowError):
        fm.kernel(from_text(f"def f():\n    return {expression}\n"))()


def test_membership_of_a_range_takes_no_search():
    kernel = fm.kernel(lambda n, k: (n in range(10**15), n in range(9, k, -3), n / 2 in range(k)))
    for n, k in [(n, k) for n in (-3, 0, 3, 4, 9, 12) for k in (-4, 3, 20)]:
        check(kernel, n, k)


class Faulty:
    @property
    def gain(self):
        raise KeyError("gain")


def test_an_error_in_the_users_object_is_reported_at_the_line_that_met_it():
    with pytest.raises(fm.CompileError, match=r"(?s)KeyError.*source\.gain"):
        fm.kernel(lambda x, source: x * source.gain)(np.ones(2), Faulty())
