"""Sizes that keep changing stop costing compiles, and no bit shows when they do."""

import itertools
import math
from functools import partial

import numpy as np
import pytest

import fmatic as fm
from fmatic.runtime.jit import heat, specialisation
from tests.harness.kernels import assert_same, sample

X, Y = sample(400), sample(400, seed=1)
WIDE = sample(60, 60, dtype="f4")


@pytest.fixture
def compiles(monkeypatch):
    made, compile_program = [], specialisation.compile_program
    monkeypatch.setattr(
        specialisation, "compile_program", lambda *xs: made.append(xs[0]) or compile_program(*xs)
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


def softmax(m):
    e = np.exp(m - m.max(axis=1, keepdims=True))
    return e / e.sum(axis=1, keepdims=True)


def joined(m):
    return np.concatenate((m[0], m[-1, :2])).sum() + np.linalg.norm(m) + (m @ m[0])[1]


def squares(lengths, count, dtype="f8", batch=()):
    return [[sample(*batch, n, n, dtype=dtype, seed=k) for k in range(count)] for n in lengths]


def einsum(text):
    fm.einsum.forget()
    return partial(fm.einsum, text)


def matmul():
    fm.matmul.forget()
    return fm.matmul


LENGTHS = [*range(2, 18), 31, 64, 65, 95]
ROUNDING = {
    "matmul": (matmul, squares(LENGTHS, 2)),
    "columns": (matmul, [(a.T, a[:, 0]) for (a,) in squares(LENGTHS, 1)]),
    "matrix by vector": (matmul, [(a, a[0].copy()) for (a,) in squares(LENGTHS, 1, "f4")]),
    "tall": (matmul, [(sample(300, n), sample(n)) for n in LENGTHS]),
    "three lengths": (
        matmul,
        [(sample(m, k), sample(k, n)) for m, k, n in itertools.product((2, 3, 5, 9), repeat=3)],
    ),
    "stack": (partial(einsum, "nij,njk->nik"), squares(LENGTHS[:-2], 2, "c8", (9,))),
    "two sums": (partial(einsum, "ij,ji->"), squares(LENGTHS, 2)),
    "chain": (partial(einsum, "ij,jk,kl->il"), squares(LENGTHS, 3)),
    "softmax": (partial(fm.kernel, softmax), squares(LENGTHS, 1, "f4")),
    "sums in a kernel": (partial(fm.kernel, joined), squares(LENGTHS, 1)),
    "items": (
        partial(fm.kernel, lambda x: x / np.linalg.norm(x) - x.mean(), signature="(n)->(n)"),
        [(sample(30, n),) for n in LENGTHS],
    ),
}


@pytest.mark.parametrize("name", ROUNDING)
def test_sums_with_run_time_sizes_have_the_bits_of_those_with_constants(name, compiles):
    fresh, calls = ROUNDING[name]
    function = fresh()
    found = [function(*args).tobytes() for args in calls]
    assert len(compiles) <= 8
    assert [function(*args).tobytes() for args in calls] == found  # through the call entry
    for number in (4, 10, 13, -1):
        assert fresh()(*calls[number]).tobytes() == found[number]


@pytest.mark.parametrize("dtype", ["f4", "f8"])
def test_a_short_dot_product_has_the_bits_of_einsum(dtype):
    kernel, x, y = fm.kernel(lambda x, y: x @ y), X.astype(dtype), Y.astype(dtype)
    for n in range(2, 97):
        assert kernel(x[:n], y[:n]) == fm.einsum("i,i", x[:n], y[:n]) == fm.matmul(x[:n], y[:n])


def test_a_product_for_blas_goes_there_after_smaller_ones():
    function, calls = matmul(), [(sample(1000, n), sample(n, n)) for n in (2, 3, 4, 5, 6, 96)]
    for args in calls:
        found = function(*args)
    assert found.tobytes() == np.matmul(*calls[-1]).tobytes()


def test_sizes_that_are_repeated_get_code_of_their_own(compiles):
    function, calls = matmul(), squares(range(2, 9), 2)
    for args in calls * 50:
        function(*args)
    assert len(compiles) == 3
    found = {function(*calls[4]).tobytes() for _ in range(heat.MOST_REPEATS + 2)}
    assert len(found) == 1
    assert [x.type.shape for x in compiles[-1].signature.arguments] == [(6, 6)] * 2
    assert len(compiles) == 4


def test_sizes_that_take_turns_get_theirs_once_that_would_have_paid(compiles):
    function, calls = einsum("nij,njk->nik"), squares(range(2, 7), 2, batch=(20_000,))
    for args in calls * 60:
        function(*args)
    assert len({program.signature.arguments[0].type for program in compiles}) == len(calls) + 1
