"""Operands that are rearranged alike are combined first, and rearranged once."""

import numpy as np
import pytest

import fmatic as fm
from tests.harness.guarded import guarded
from tests.harness.running import run_program


def distances(x, y, out):
    for i in range(len(out)):
        total = 0.0
        for k in range(x.shape[1]):
            total += (x[i, k] - y[i, k]) * (x[i, k] - y[i, k])
        out[i] = total


def with_own_length(x, y, out):
    for i in range(len(out)):
        total = 0.0
        for k in range(x.shape[1]):
            total += (x[i, k] - y[i, k]) * x[i, k] - y[i, k]
        out[i] = total


@pytest.mark.parametrize("function", [distances, with_own_length])
@pytest.mark.parametrize("columns", [2, 3, 5])
def test_no_bit_changes(function, columns, target):
    x, y = (guarded(a, "end") for a in np.random.default_rng(0).random((2, 37, columns)))
    found, expected = np.empty((2, 37))
    program = fm.kernel(function).program([f"f64[n,{columns}]"] * 2 + ["f64[n]"])
    run_program(program, target, x, y, found)
    function(x, y, expected)
    np.testing.assert_array_equal(found, expected)


@pytest.mark.parametrize(("function", "permutes"), [(distances, 6), (with_own_length, 12)])
def test_only_the_difference_is_transposed_if_nothing_else_is_needed(function, permutes):
    types = "f64[64,3]", "f64[64,3]", "f64[64]"
    steps = "nest 1\nvectorise i 8\nunroll k 3"
    made = fm.compile(fm.kernel(function), *types, target="znver5", schedule=steps)
    assert made.asm.count("vperm") == permutes
