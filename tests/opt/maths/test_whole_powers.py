"""A run-time integer exponent gives the power within an ulp, and C's special values."""

import math
from fractions import Fraction

import numpy as np
import pytest

import fmatic as fm
from tests.harness.running import run_program


def powers(x, n, out):
    for i in range(len(x)):
        out[i] = x[i] ** int(n)


def each_its_own(x, n, out):
    for i in range(len(x)):
        out[i] = x[i] ** int(n[i])


@pytest.mark.parametrize("real", ["f32", "f64"])
def test_one_exponent_and_one_for_each_element_agree_with_the_exact_power(real, target):
    dtype = np.dtype(real.replace("f", "float"))
    limits, numbers = np.finfo(dtype), np.random.default_rng(0)
    special = [0.0, -0.0, np.inf, -np.inf, np.nan, -1, limits.max, -limits.smallest_subnormal]
    x = np.array([*special, *numbers.uniform(-4, 4, 29)], dtype)
    exponents = [0, 1, 2, 3, 7, 18, 31, 32, 45, -1, -2, -5, -31, -32]
    bases, every = np.tile(x, len(exponents)), np.repeat(exponents, len(x))
    found, array = np.zeros_like(bases), f"{real}[n]"
    run_program(
        fm.kernel(each_its_own).program([array, "i64[n]", array]), target, bases, every, found
    )
    with np.errstate(all="ignore"):
        plain = (bases.astype("f8") ** every).astype(dtype)
    for base, n, value, usual in zip(bases.tolist(), every.tolist(), found, plain, strict=True):
        if math.isfinite(usual) and usual and math.isfinite(base) and base:
            error = abs(Fraction(float(value)) - Fraction(base) ** n)
            assert error <= Fraction(float(abs(usual - np.nextafter(usual, 0)))), (base, n)
        else:
            assert repr(value) == repr(usual), (base, n)
    program = fm.kernel(powers).program([array, "i64", array])
    for n in 3, -5, 0, 45:
        run_program(program, target, x, n, out := np.zeros_like(x))
        np.testing.assert_array_equal(out, found[every == n])


def test_a_float_exponent_of_two_squares_wherever_it_comes_from():
    x, power = np.random.default_rng(0).standard_normal(999), fm.kernel(lambda x, y: x**y)
    for y in (2.0, np.full(999, 2.0)):
        assert (power(x, y) == x * x).all()
