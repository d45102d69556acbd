"""Loops whose iterations are tied together in ways that still leave room for vectors."""

from contextlib import nullcontext

import numpy as np
import pytest

import fmatic as fm
from tests.harness.guarded import guarded
from tests.harness.running import run_program


def reads_ahead(a, b):
    for i in range(len(a) - 2):
        a[i] = a[i + 1] * a[i + 2] + b[i]
    return a[0]


def reads_ahead_backwards(a, b):
    for i in range(len(a) - 1, 0, -1):
        a[i] = a[i - 1] + b[i]
    return a[0]


def hands_on(a, b):
    p, q = 1.0, 2.0
    for i in range(len(a)):
        a[i] = b[i] + p * q
        p, q = b[i] * 3, p
    return p - q


def ordered_sum(a, b):
    s = t = 0.0
    for i in range(len(a)):
        s += np.sqrt(a[i] * a[i] + 1) / (b[i] * b[i] + 2)
        t += s
    return t


def reads_behind(a, b):
    for i in range(1, len(a) - 1):
        a[i] = a[i + 1] + a[i - 1]
    return a[0]


def reads_after_writing(a, b):
    for i in range(len(a) - 1):
        a[i + 1] = b[i]
        b[i] = a[i] + a[i + 1] * 2 + b[i + 1]
    return a[0]


def hands_on_what_changes(a, b):
    p = 1.0
    for i in range(len(a)):
        x = a[i]
        a[i] = x + p
        p = x
    return p


def strided(a, b, step):
    for i in range(len(b)):
        a[i * step] += b[i]


@pytest.mark.parametrize("step", [1, 0, 2, -1, 5])
def test_a_stride_of_one_gets_vectors_and_any_other_its_answer(step):
    made = fm.compile(fm.kernel(strided), "f64[m]", "f64[n]", "i64")
    assert "vectorise" in made.schedule
    found, expected, b = np.arange(100.0), np.arange(100.0), np.arange(45.0) ** 2
    for function, a in [(made, found), (strided, expected)]:
        with pytest.raises(IndexError) if step == 5 else nullcontext():
            function(a, b, step)
    np.testing.assert_array_equal(found, expected)


IN_LANES = [reads_ahead, reads_ahead_backwards, hands_on, ordered_sum]


@pytest.mark.parametrize(
    "function", [*IN_LANES, reads_behind, reads_after_writing, hands_on_what_changes]
)
def test_they_give_pythons_bits(function, target):
    made = fm.compile(fm.kernel(function), "f64[n]", "f64[n]", target=target.name)
    assert "vectorise" in made.schedule or function not in IN_LANES
    for count in (1, 2, 3, 9, 64, 150):
        expected = [*np.random.default_rng(count).standard_normal((2, count))]
        found = [guarded(array, "end") for array in expected]
        assert run_program(made.program, target, *found) == function(*expected)
        np.testing.assert_array_equal(found, expected)
