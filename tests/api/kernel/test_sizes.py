"""Sizes that keep changing stop costing compiles, and no bit shows when they do."""

import itertools
import math

import numpy as np
import pytest

import fmatic as fm
from fmatic.runtime.jit import specialisation
from tests.harness.kernels import assert_same, sample

X, Y = sample(400), sample(400, seed=1)
WIDE = sample(60, 60, dtype="f4")


@pytest.fixture
def compiles(monkeypatch):
    made, compile_program = [], specialisation.compile_program
    monkeypatch.setattr(
        specialisation, "compile_program", lambda *args: made.append(1) or compile_program(*args)
    )
    return made


def warping(a, b):
    cost = np.full((len(a) + 1, len(b) + 1), np.inf)
    cost[0, 0] = 0.0
    for i in range(len(a)):
        for j in range(len(b)):
            cost[i + 1, j + 1] = abs(a[i] - b[j]) + min(cost[i, j], cost[i + 1, j], cost[i, j + 1])
    return cost[-1, -1]


def grid(shape, value):
    return np.full(shape, value)


def smoothed(m):
    return 0.5 * (m[1:] + m[:-1])


def spread(x):
    return np.sum(x * x) - x.mean()


def relaxed_table(n):
    return np.arange(n) / np.arange(1.0, n + 2).sum()


PAIRS = [(X[:m], Y[:n]) for m, n in itertools.product(range(5, 30), repeat=2)]
SWEEPS = {
    "pairs of lengths": (warping, PAIRS, 0),
    "arange": (lambda n: np.arange(n), [(n,) for n in range(1, 301)], 0),
    "zeros": (lambda n: np.zeros(n), [(np.int64(n),) for n in range(300, -1, -1)], 0),
    "a shape": (grid, [((m, n), 1.5) for m in range(2, 12) for n in range(2, 12)], 0),
    "views of a matrix": (smoothed, [(WIDE[:n, : n + 1],) for n in range(2, 59)], 0),
    "sums": (spread, [(X[:n],) for n in range(1, 301)], 64),
    "an integer beside a sum": (relaxed_table, [(n,) for n in range(1, 301)], 4),
}


@pytest.mark.parametrize("name", SWEEPS)
def test_a_sweep_compiles_at_most_eight_times(name, compiles):
    function, calls, ulps = SWEEPS[name]
    kernel = fm.kernel(function)
    for number, args in enumerate(calls):
        found = kernel(*args)
        if number % 7 == 0 or number < 10:
            assert_same(found, function(*args), ulps)
    assert len(compiles) <= 8


def decay(x):
    return x * math.exp(-1 / len(x)) + x ** len(x)


@pytest.mark.parametrize(
    ("function", "fastmath"),
    [(spread, False), (decay, False), (lambda x: warping(x, x[::-1]) / 3, True)],
)
def test_earlier_sizes_change_no_bit(function, fastmath):
    sizes = [3, 5, 8, 13, 16, 21, 40, 100]
    forwards, backwards = (fm.kernel(function, fastmath=fastmath) for _ in range(2))
    first = [forwards(X[:n]).tobytes() for n in sizes]
    assert [backwards(X[:n]).tobytes() for n in sizes[::-1]] == first[::-1]


def test_equal_lengths_have_their_own_bits_after_unequal_ones():
    def dots(a, b):
        return (a * a).sum() + (b * b).sum()

    kernel = fm.kernel(dots)
    for _ in range(3):
        kernel(X[:300], Y[:310])
    assert kernel(X[:333], Y[:333]) == fm.kernel(dots)(X[:333], Y[:333])


def test_a_size_that_must_be_known_stays_compiled_in():
    kernel = fm.kernel(lambda x, axis: (sum([v for v in x[0]]), x.max(axis)))  # noqa: C416
    for n, axis in zip(range(2, 9), itertools.cycle([0, 1]), strict=False):
        assert_same(kernel(WIDE[:2, :n], axis), kernel.py_func(WIDE[:2, :n], axis))


def test_an_integer_out_of_its_range_is_noticed():
    kernel = fm.kernel(lambda n: np.zeros(n - 3))
    assert [len(kernel(n)) for n in range(3, 40)] == [*range(37)]
    for n in (2, -1):
        with pytest.raises((ValueError, fm.CompileError), match="negative"):
            kernel(n)
