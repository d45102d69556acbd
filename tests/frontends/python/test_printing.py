"""`print` shows what Python's does."""

import sys
from collections import namedtuple

import numpy as np
import pytest

import fmatic as fm
from fmatic.numba import njit
from tests.harness.heap import assert_no_leak

Point = namedtuple("Point", "x y")


def report(x, label):
    total, kept, best = 0, [], None
    print()
    for i, value in enumerate(x):
        print("\t", i + 1, "é\0{}", total, best, f"{label}: {value:6.2f} {i!r}" + "%", sep="|")
        total += value
        best = value * 1j
        kept.append((i, value > 1))
    print(x[::-1] * 2, (total, None, label), Point(1, x[0]), kept, {3}, x.dtype, end=".\n")


def test_as_in_python(capsys):
    x, kernel = np.float32([0.1, 2.5]), fm.kernel(report)
    report(x, "step")
    wanted = capsys.readouterr().out
    for _ in range(3):
        kernel(x, "step")
        assert capsys.readouterr().out == wanted


def test_numba_prints_pythons_numbers(capsys):
    njit(lambda x: print((x[0], 1)))(np.float32([0.1]))
    assert capsys.readouterr().out == "(0.10000000149011612, 1)\n"


class Broken:
    def write(self, text):
        raise BrokenPipeError


def test_an_error_in_printing_stops_the_kernel(monkeypatch):
    @fm.kernel
    def noisy(x):
        print((x + 1)[:2], np.cumsum(x)[-1])
        x[0] = 1

    x = np.zeros(5000)
    with monkeypatch.context() as patch:
        patch.setattr(sys, "stdout", Broken())
        assert_no_leak(lambda: noisy(x), BrokenPipeError)
    assert not x.any()


def test_ahead_of_time_says_why_not():
    with pytest.raises(fm.CompileError, match="`print` needs Python"):
        fm.compile(fm.kernel(lambda x: print(x)), "f64")
