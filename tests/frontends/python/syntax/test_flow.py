"""Iterators that are kept in variables."""

import pytest

import fmatic as fm
from tests.harness.kernels import check, sample


def twice(x):
    pairs, total = 0, 0.0
    numbered = enumerate(x)
    for i, _ in numbered:
        pairs += i
    for _, value in numbered:
        total += value
    return pairs, total


def in_each_round(x):
    backwards, total = reversed(x), 0.0
    for _ in range(3):
        total += sum(backwards)
    return total


def in_one_line(x):
    squares = (value * value for value in x)
    return sum(squares) / max(squares)


@pytest.mark.parametrize("function", [twice, in_each_round, in_one_line])
def test_a_second_use_is_refused(function):
    with pytest.raises(fm.CompileError, match="is an iterator, which this uses up"):
        fm.kernel(function)(sample(5))


def test_one_that_is_made_anew_or_used_in_either_arm():
    def total(x):
        s = 0.0
        for i in range(3):
            pairs = zip(x, x, strict=True)
            if x[i] > 0:
                for a, b in pairs:
                    s += a * b
            else:
                s += sum(a + b for a, b in pairs)
        return s

    check(total, sample(5), ulps=16)
