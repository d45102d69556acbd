"""Every elementwise function and conversion at every type, on awkward values, against NumPy."""

import math
import warnings

import numpy as np
import pytest

import fmatic as fm
from fmatic.frontends.python.numpy import rules
from fmatic.ir import remarks
from tests.harness.kernels import check, sample
from tests.harness.needs import require_module

ml_dtypes = require_module("ml_dtypes")

REALS = [0.0, -0.0, 1.0, -2.5, 0.1, 7.0, -7.5, 1e-40, np.inf, -np.inf, np.nan]
WHOLE = [1, -1, 2, -7, 5, 64, 127, -128]
UFUNCS = [getattr(np, name) for name in sorted(rules.NAMES) if hasattr(np, name)]
INEXACT = {*rules.ELEMENTARY, "power"}


def operands(dtype, count):
    values = np.array(REALS if np.dtype(dtype).kind in "fV" else WHOLE).astype(dtype)
    return [np.roll(values, 3 * n) for n in range(count)]


def accepts(function, arguments):
    with warnings.catch_warnings(action="ignore"):
        try:
            return function(*arguments) is not None
        except (TypeError, ValueError):
            return False


def apply_all(functions, x, y):
    return [f(x) if f.nin == 1 else f(x, y) for f in functions]


@pytest.mark.parametrize("dtype", ["f8", "f4", "f2", "i1", "i8", "u2", "u8", "?"])
def test_exact_functions(dtype):
    x, y = operands(dtype, 2)
    exact = [f for f in UFUNCS if f.__name__ not in INEXACT and accepts(f, (x, y)[: f.nin])]
    if np.dtype(dtype).kind != "f":
        exact.remove(np.reciprocal)
    check(apply_all, tuple(exact), x, y, interpret=dtype not in ("f4", "i8"))


@pytest.mark.parametrize("dtype", ["f8", "f4"])
def test_elementary_functions(dtype):
    functions = tuple(f for f in UFUNCS if f.__name__ in INEXACT)
    check(apply_all, functions, *operands(dtype, 2), ulps=4, interpret=True)


def test_float_division_for_all_pairs():
    x = np.array(REALS)
    check(lambda x: (x[:, None] // x, x[:, None] % x), x, interpret=True)


@pytest.mark.parametrize("dtype", ["f8", "f4"])
def test_constant_powers_are_within_an_ulp_at_any_size(dtype):
    x = np.array([*REALS, *sample(5), 1e30, 1e-12, -1.1e38], dtype)
    powers = (0, 1, 2, 3, 6, 11, -1, -2, 1.5, -0.5)
    results = fm.kernel(lambda x: [x**n for n in powers])(x)
    with np.errstate(all="ignore"):
        for n, result in zip(powers, results, strict=True):
            np.testing.assert_array_max_ulp(result, (x.astype("f8") ** n).astype(dtype), 1)
            assert (np.signbit(result) == np.signbit(x**n))[result == 0].all()


TYPES = ("?", "i1", "u1", "i2", "u4", "i8", "u8", "f2", "f4", "f8")


@pytest.mark.parametrize("dtype", TYPES)
def test_conversions_and_promotion(dtype):
    def mixed(x):
        others = [x.astype(other) for other in TYPES]
        return others, [x * other for other in others], [x < other for other in others]

    values = np.array([0, 1, 100.5, 2.9]) if dtype[0] == "f" else np.array([0, 1, -1, -100])
    check(mixed, values.astype(dtype), interpret=True)


@pytest.mark.parametrize("dtype", ["f4", "i1", "u1", "c8", "f2", ml_dtypes.bfloat16])
def test_python_numbers_are_weak(dtype):
    def weak(x, n, r):
        return x * 3 + n, x[0] * (r * 2 + n), x * math.sqrt(r), x * np.sqrt(r), x == 1000 * n

    check(weak, sample(3).astype(dtype) if dtype != "u1" else sample(3, dtype="u1"), 2, 0.1)


def test_a_python_integer_has_to_fit():
    check(lambda x, n: x + n, sample(3, dtype="u1"), 256, raises=OverflowError)
    check(lambda x: x + -1, sample(3, dtype="u1"), raises=OverflowError)


def test_integers_wrap_where_the_machine_would_fault():
    least = np.array([np.iinfo("i8").min])
    check(lambda a, b: (a // b, a % b, -a, abs(a)), least, np.array([-1]))


def test_a_carried_variable_takes_the_type_of_its_arrays():
    def total(x):
        s = 0.0
        for i in range(len(x)):
            s += x[i]
        return s

    assert check(total, sample(70, dtype="f4")).dtype == "f4"
    assert check(total, sample(70, dtype="f2")).dtype == "f2"


@pytest.mark.parametrize("dtype", ["f2", ml_dtypes.bfloat16])
def test_sums_of_16_bit_floats_are_rounded_once(dtype):
    x = np.full(5000, 1, dtype)
    results = fm.kernel(lambda x: (x.sum(), x.dot(x), x.mean()))(x)
    assert results == (x.dtype.type(5000), x.dtype.type(5000), 1)
    assert {result.dtype for result in results} == {x.dtype}


def test_widening_to_float64_is_remarked_on():
    @fm.kernel
    def scaled(x, n):
        y = x * 2.0 * math.sqrt(2)
        return y * n

    with remarks.collecting() as found:
        scaled.program(["f32[n]", "i32[n]"])
    assert [(r.topic, r.location.text.strip()) for r in found] == [("widening", "return y * n")]
