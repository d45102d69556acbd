"""Counts of bytes pass through 16 bits, and are right however large they get."""

import numpy as np
import pytest

import fmatic as fm


def spaces(text):
    count = 0
    for c in text:
        count += c == 32
    return count


def balance(text):
    score, others = 2**40, 0
    for c in text:
        if c == 32:
            score -= 7
        elif c > 32:
            score, others = score + 3, others + 1
    return score, others


@pytest.mark.parametrize("dtype", ["u1", "i2"])
@pytest.mark.parametrize("length", [0, 100, 16384, 70001])
def test_counts_do_not_wrap(length, dtype):
    for codes in ([32], [33], [31, 32, 33]):
        text = np.random.default_rng(0).choice(codes, length).astype(dtype)
        blank, other = np.sum(text == 32), np.sum(text > 32)
        assert fm.kernel(spaces)(text) == blank
        assert fm.kernel(balance)(text) == (2**40 - 7 * blank + 3 * other, other)
