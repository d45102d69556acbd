"""Sorting and selection, on the patterns and lengths that take each of their paths."""

import itertools

import numpy as np
import pytest

import fmatic as fm
from fmatic.library.numpy.networks import LONGEST_NETWORK, comparators
from fmatic.numba import njit
from tests.harness.running import run_program

PATTERNS = {
    "random": lambda n, source: source.random(n),
    "rising": lambda n, source: np.arange(n, dtype=float),
    "falling": lambda n, source: np.arange(n, 0, -1.0),
    "equal": lambda n, source: np.ones(n),
    "few": lambda n, source: source.integers(0, 3, n).astype(float),
    "peak": lambda n, source: abs(np.arange(n) - n / 2),
    "close": lambda n, source: source.integers(1, 9, n) * (1 + source.integers(0, 99, n) / 2**52),
    "zeros": lambda n, source: source.choice([-np.inf, -1e-320, -0.0, 0.0, np.inf], n),
    "gaps": lambda n, source: np.where(source.random(n) < 0.3, np.nan, source.random(n)),
}


@pytest.mark.parametrize("n", range(LONGEST_NETWORK + 1))
def test_a_network_sorts_zeros_and_ones(n):
    """One that sorts all of those sorts anything. Beyond 14 places, a sample has to do."""
    every = list(itertools.product([0, 1], repeat=min(n, 14)))
    rows = np.array(every, int) if n <= 14 else np.random.default_rng(n).integers(0, 2, (20_000, n))
    for i, j in comparators(n):
        rows[:, i], rows[:, j] = rows[:, i] & rows[:, j], rows[:, i] | rows[:, j]
    assert (np.diff(rows) >= 0).all()


@fm.kernel
def _all(x, n, k):
    part = x[:n]
    order = np.empty(len(x), np.int64)
    order[:n] = np.argsort(part)
    middle, ranked = np.nanmedian(part), np.partition(part, k)[k]
    part.sort()
    return order[:n], middle, ranked


@pytest.mark.parametrize("pattern", PATTERNS)
@pytest.mark.filterwarnings("ignore:All-NaN slice", "ignore:invalid value")
def test_each_length(pattern):
    source = np.random.default_rng(0)
    for n in (*range(2, 40), 64, 65, 100, 257, 512, 513, 1000, 4096, 9000, 150_000):
        x, k = np.zeros(150_000), int(source.integers(n))
        x[:n] = given = PATTERNS[pattern](n, source)
        order, middle, ranked = _all(x, n, k)
        expected = np.sort(given)
        np.testing.assert_array_equal(x[:n], expected)
        assert np.signbit(x).sum() == np.signbit(given).sum()
        np.testing.assert_array_equal(order, np.argsort(given, kind="stable"))
        np.testing.assert_array_equal((middle, ranked), (np.nanmedian(given), expected[k]))


@pytest.mark.parametrize("dtype", ["?", "u1", "i4", "f2", "f4"])
def test_a_block_holds_each_types_extremes(dtype):
    limits = np.iinfo(dtype) if dtype[0] in "ui" else None
    values = [limits.min, limits.max, 1] if limits else [-np.inf, np.inf, -0.0, 0.0, 1]
    kernel = fm.kernel(lambda x: np.sort(x))
    x = np.random.default_rng(0).choice(np.array(values, dtype), 300)
    assert (kernel(x) == np.sort(x)).all()
    assert np.signbit(kernel(x)).sum() == np.signbit(x).sum()


@pytest.mark.parametrize("side", ["left", "right"])
def test_a_search_counts_or_bisects_to_the_same_place(side):
    each = fm.kernel(lambda a, v: (np.searchsorted(a, v, side), np.searchsorted(a, v[0], side)))
    for n in (70, 128, 129, 32, 33):
        a = np.sort(np.append(np.arange(n - 3) // 2, [np.nan, np.nan, np.inf]))
        for shift in range(5):
            v = np.roll([np.nan, np.inf, 7, 7.5, -1], shift)
            places, first = each(a, v)
            assert [*places, first] == [*np.searchsorted(a, [*v, v[0]], side)]


@pytest.mark.parametrize("dtype", ["i8", "u8", "f4", "i1"])
def test_every_bit_pattern_of_other_types(dtype):
    source = np.random.default_rng(0)
    x = np.frombuffer(source.bytes(24_000), dtype).copy()
    x[:999] = x[999] // 2 + source.integers(0, 9, 999).astype(dtype)
    values, order = fm.kernel(lambda x: (np.sort(x), np.argsort(x)))(x)
    np.testing.assert_array_equal(values, np.sort(x))
    np.testing.assert_array_equal(order, np.argsort(x, stable=True))


def test_numbas_rules_sort_without_the_network(monkeypatch):
    monkeypatch.delattr("fmatic.library.numpy.bitonic.sort")
    x = PATTERNS["close"](5000, np.random.default_rng(0))
    values, order = njit(lambda x: (np.sort(x), np.argsort(x)))(x)
    assert (values == np.sort(x)).all() and (order == np.argsort(x, stable=True)).all()


def test_the_table_is_sorted_on_each_target(target):
    x = np.random.default_rng(0).random(70)
    program = fm.kernel(lambda x: np.sort(x)).program([x])
    assert (run_program(program, target, x) == np.sort(x)).all()


def test_small_items_are_sorted_in_lanes():
    kernel = fm.kernel(lambda v: np.sort(v), signature="(n)->(n)")
    x = np.random.default_rng(0).random((1000, 5), np.float32)
    assert (kernel(x) == np.sort(x)).all()
    assert "zmm" in fm.compile(kernel, "f32[b,5]", target="znver4").asm
