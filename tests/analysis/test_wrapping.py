"""Integers near the ends of their type lose no bounds check, and no loop its count."""

import numpy as np
import pytest

import fmatic as fm
from tests.harness.kernels import check, sample

MOST = 2**63 - 1
EXTREMES = [MOST, MOST - 5, 2**62, 2**32, 3, 0, -3, -(2**62), 5 - MOST, -MOST - 1]
X = sample(200)


def window(x, k):
    s = 0.0
    for i in range(10):
        if k >= 0 and k + 10 <= len(x):
            s += x[k + i]
    return s


def shifted(x, k):
    s = 0.0
    for i in range(len(x)):
        if k >= 0 and i + k < len(x):
            s += x[i + k]
    return s


def clamped(x, k):
    s = 0.0
    for i in range(20 if k >= 0 else 0):
        s += x[min(max(i + k, 0), len(x) - 1)]
    return s


def greater(x, k):
    return max(k + 2, k)


def shortened(x, k):
    s = 0.0
    for i in range(len(x) - 2 * k if k >= 0 else 0):
        s += x[i + k]
    return s


def up_to(x, k):
    s = 0.0
    for i in range(5, k):
        s += x[i]
    return s


def down_from(x, k):
    s = 0.0
    for i in range(k, -1, -1):
        s += x[i]
    return s


def in_strides(x, k):
    s = 0.0
    for i in range(0, k, 4):
        s += x[i]
    return s


def while_at_most(x, k):
    s, i = 0.0, 5
    while i <= k:
        s += x[i]
        i += 2
    return s


@pytest.mark.parametrize(
    "function",
    [window, shifted, clamped, greater, shortened, up_to, down_from, in_strides, while_at_most],
)
def test_an_argument_of_any_size(function):
    kernel = fm.kernel(function)
    for k in EXTREMES:
        check(kernel, X, np.int64(k), raises=..., types=False)


def test_an_element_of_any_size():
    def picked(x, places):
        s = 0.0
        for j in places:
            if j >= 0 and j + 1 < len(x):
                s += x[j]
        return s

    def rows(x, starts):
        s = 0.0
        for i in range(len(starts) - 1):
            for j in range(starts[i], starts[i + 1]):
                s += x[j]
        return s

    for kernel in map(fm.kernel, (picked, rows)):
        for k in EXTREMES:
            check(kernel, X, np.array([5, k, 7]), raises=..., types=False)


def test_there_is_nothing_between_two_sentinels():
    def span(x):
        first, last, count = MOST, -MOST, 0
        for i in range(len(x)):
            if x[i] > 5:
                first, last = min(first, i), max(last, i)
        for _ in range(first, last):
            count += 1
        while first < last:
            first, count = first + 1, count + 1
        return count

    assert check(span, X) == 0
