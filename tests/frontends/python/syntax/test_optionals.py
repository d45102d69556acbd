"""Values that are None on some paths."""

import numpy as np
import pytest

import fmatic as fm
from fmatic.numba import njit
from tests.harness.kernels import assert_same, check, sample


def least_above(x, floor):
    best = None
    for value in x:
        if value > floor and (best is None or value < best):
            best = value
    return best


def first_rise(x, floor):
    for i in range(1, len(x)):
        if x[i] - x[i - 1] > floor:
            return i, x[i]


def through_a_helper(x, floor):
    found = first_rise(x, floor)
    if found is None:
        return -1
    at, _ = found
    return at + found[0]


def compared(x, floor):
    best = least_above(x, floor)
    return bool(best == x[0]), bool(best != None), best in (x[1], None), best or x[2]  # noqa: E711


def an_array(x, floor):
    row = None
    for i in range(len(x) - 2):
        if x[i] > floor:
            row = x[i : i + 2]
    if x[0] > 0:
        row = np.zeros(2)
    return row


def a_list(x, floor):
    found = None
    for value in x:
        if value > floor:
            if found is None:
                found = []
            found.append(value)
    return found


FUNCTIONS = [least_above, first_rise, through_a_helper, compared, an_array, a_list]


@pytest.mark.parametrize("function", FUNCTIONS)
def test_as_in_python(function):
    kernel = fm.kernel(function)
    for seed in range(4):
        for floor in (-9.0, 1.0, 9.0):
            check(kernel, sample(20, seed=seed), floor)


def test_ahead_of_time_and_under_numbas_rules():
    x = sample(9, dtype="f4")
    for kernel in (fm.compile(fm.kernel(least_above), "f32[n]", "f32"), njit(least_above)):
        assert kernel(x, np.float32(9)) is None
        assert_same(kernel(x, np.float32(0)), least_above(x, 0), types=False)


def test_using_none_as_a_number():
    kernel = fm.kernel(lambda x, floor: least_above(x, floor) + 1)
    check(kernel, sample(9), 0.0)
    with pytest.raises(TypeError, match="this is None, where a number"):
        kernel(sample(9), 9.0)


def test_an_unassigned_array_is_not_read_by_a_later_merge():
    def function(a, n):
        for i in range(n):
            row = a[i]
        if n > 1:
            row = np.zeros(3)
        return row.sum()

    check(function, sample(4, 3), 0, raises=UnboundLocalError)
