"""Scalar code finds every index that Python does, and refuses every other."""

from contextlib import nullcontext

import numpy as np
import pytest

import fmatic as fm
from tests.harness.guarded import guarded
from tests.harness.running import CheckFailed, run_program


def tally(rows, columns, counts):
    for i in range(len(rows)):
        counts[rows[i], columns[i]] += 1
        if 0 <= columns[i] < rows[i]:
            counts[0, 0] += 100


@pytest.mark.parametrize("bad", [None, (3, 0), (-4, 0), (0, 5), (0, -6), (-(2**63), 0)])
def test_negative_and_outlying_indices(bad, target):
    program = fm.kernel(tally).program(["i64[k]", "i64[k]", "i64[n,m]"])
    pairs = [(row, column) for row in range(-3, 3) for column in range(-5, 5)]
    expected, counts = np.zeros((3, 5), int), guarded(np.zeros((3, 5), int), "end")
    tally(*np.array(pairs).T, expected)
    indices = np.array([*pairs, bad, (1, 1)] if bad else pairs).T.copy()
    if bad:
        with pytest.raises(CheckFailed):
            run_program(program, target, *indices, counts)
    else:
        run_program(program, target, *indices, counts)
    np.testing.assert_array_equal(counts, expected)


def scatter(places, weights, out):
    for i in range(len(places)):
        out[places[i]] += weights[i]


@pytest.mark.parametrize("stop", [0, 501, 1002, 1003])
def test_a_long_scatter_stops_at_its_first_bad_index(stop):
    rng = np.random.default_rng(stop)
    places, weights = rng.integers(-9, 9, 1003), rng.random(1003)
    places[stop:] = 9
    expected, out = np.zeros((2, 9))
    scatter(places[:stop], weights, expected)
    with pytest.raises(IndexError) if stop < len(places) else nullcontext():
        fm.kernel(scatter)(places, weights, out)
    np.testing.assert_array_equal(out, expected)
