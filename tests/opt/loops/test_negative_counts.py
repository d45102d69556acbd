"""A count near the least integer runs no iteration, however a loop is cut into parts."""

import numpy as np
import pytest

import fmatic as fm


def pivot(x, y, n):
    for k in range(len(x)):
        for j in range(n):
            x[j] -= x[k] * y[j]


def first_apart(x, y, n):
    for i in range(n):
        y[i] = x[i - 1] if i else 0.0


def both_ends_apart(x, y, n):
    for i in range(n):
        y[i] = 1.0 if i < 2 or i == n - 1 else x[i]


def handed_on(x, y, n):
    last = 0.0
    for i in range(n):
        y[i], last = x[i] + last, x[i]
    return last


def recurrence(x, y, n):
    for i in range(n):
        y[i + 2] = y[i] * 0.5 + y[i + 1] * x[i]


def flagged(x, y, n):
    best, is_first = 0.0, True
    for i in range(n):
        if is_first or x[i] > best:
            best, is_first = x[i], False
    return best


def search(x, y, n):
    for i in range(n):
        if x[i] > 2:
            return i
    return -1


def terms(x, y, n):
    total = 0.0
    for i in range(n):
        total += np.sqrt(x[i]) / y[i]
    return total


def columns(x, y, n):
    for i in range(len(x)):
        for k in range(n):
            y[i] += x[k]


@pytest.mark.parametrize(
    "function",
    [pivot, first_apart, both_ends_apart, handed_on, recurrence, flagged, search, terms, columns],
)
def test_the_least_counts_do_nothing(function):
    kernel = fm.compile(fm.kernel(function), "f64[m]", "f64[m]", "i64")
    for n in (-1, 2 - 2**63, 1 - 2**63, -(2**63)):
        x, y = np.ones((2, 100))
        assert kernel(x, y, n) == function(x, y, n)
        assert (x == 1).all()
        assert (y == 1).all()
