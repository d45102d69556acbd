"""Recurrences through memory are carried in registers, and give Python's bits."""

from functools import partial

import numpy as np
import pytest

import fmatic as fm
from fmatic.ir import ops
from fmatic.opt.scalar.simplify import simplify
from tests.harness.guarded import guarded
from tests.harness.passes import prepare_nests
from tests.harness.running import run_program


def two_poles(x, y):
    for i in range(2, len(y)):
        y[i] = x[i] + 0.5 * y[i - 1] - 0.25 * y[i - 2]


def backwards(x, y):
    for i in range(len(y) - 4, -1, -1):
        y[i] = x[i] - 0.5 * y[i + 3]


def read_after_the_store(x, y):
    for i in range(1, len(y)):
        y[i] = x[i] * 2
        x[i] = y[i - 1] + x[i - 1]


def written_twice(x, y):
    for i in range(1, len(y)):
        y[i] = y[i - 1] + 1
        if x[i] > 0.5:
            y[i] = 0


def ahead(x, y):
    for i in range(len(y) - 1):
        y[i] = y[i + 1] + x[i]


def program_of(function):
    return fm.kernel(function).program(["f64[n]", "f64[n]"])


FUNCTIONS = [two_poles, backwards, read_after_the_store, written_twice, ahead]
SIZES = (0, 1, 2, 3, 4, 5, 30)


def check(function, compiled, size, shift):
    expected = np.random.default_rng(size).random(size + shift)
    both = guarded(expected, "end")
    compiled(both[:size], both[shift:])
    function(expected[:size], expected[shift:])
    np.testing.assert_array_equal(both, expected)


@pytest.mark.parametrize("function", FUNCTIONS)
def test_short_and_long_arrays(function, target):
    for size in SIZES:
        check(function, partial(run_program, program_of(function), target), size, size)


@pytest.mark.parametrize("function", FUNCTIONS)
def test_overlapping_arrays(function):
    """A program's arrays are `noalias`, so these go through a call, which sees the overlap."""
    kernel = fm.kernel(function)
    for size in SIZES:
        check(function, kernel, size, 1)


@pytest.mark.parametrize("function", [two_poles, backwards])
def test_only_the_input_is_loaded(function):
    (code,) = program_of(function).module.functions.values()
    simplify(code)
    prepare_nests(code)
    (loop,) = [op for op in code.body.walk() if op.code is ops.FOR and not op.attr.cold]
    assert sum(op.code is ops.LOAD for op in loop.regions[0].walk()) == 1
