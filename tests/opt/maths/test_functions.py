"""The elementary functions against MPFR, and compiled code against the interpreter."""

import math
from fractions import Fraction
from functools import cache

import numpy as np
import pytest

from fmatic.ir import ops
from fmatic.ir.core import Flags, constant
from fmatic.ir.parser import parse_module
from fmatic.opt.maths.expand import expand_maths
from scripts.measure_accuracy import TYPES, computed, elementwise, errors, inputs, interpreted
from tests.harness.needs import require_module
from tests.harness.running import compiled

gmpy2 = require_module("gmpy2")

every_function = pytest.mark.parametrize("name", ops.ELEMENTARY)
every_dtype = pytest.mark.parametrize("dtype", TYPES)


@cache
def sample(name, dtype):
    operands = inputs(name, dtype, 400 if name == "fmod" else 1200)
    return operands, interpreted(name, operands)


def assert_same_bits(actual, expected):
    """Any NaN will do for another."""
    np.testing.assert_array_equal(actual, expected)
    assert ((np.signbit(actual) == np.signbit(expected)) | np.isnan(expected)).all()


@every_dtype
@every_function
def test_within_two_ulp(name, dtype):
    operands, results = sample(name, dtype)
    error = errors(name, operands, results)
    assert error.max() <= (0 if name == "fmod" else 2), [x[error.argmax()] for x in operands]


@cache
def nearly_right_angles(dtype):
    """For each exponent, the multiple of its last place that comes closest to a multiple of π/2."""
    info = np.finfo(dtype)
    turns = 2 / Fraction(*map(int, gmpy2.const_pi(1300).as_integer_ratio()))
    places = [Fraction(2) ** k for k in range(-info.nmant, info.maxexp - info.nmant)]
    most = 2 ** (info.nmant + 1) - 1
    angles = [(place * turns % 1).limit_denominator(most).denominator * place for place in places]
    return np.array(list(map(float, angles)), dtype)


@every_dtype
@pytest.mark.parametrize("name", ["sin", "cos", "tan"])
def test_the_worst_cancellations_in_reducing_an_angle(name, dtype):
    operands = [nearly_right_angles(dtype)]
    assert errors(name, operands, interpreted(name, operands)).max() <= 2


@every_dtype
def test_the_measure_sees_errors(dtype):
    x = np.array([1, 1, 0, -0.0, np.inf, 2, -1], dtype)
    wrong = np.array([1, 1 + 3 * np.finfo(dtype).eps, 0, 0, 0, np.nan, -np.inf], dtype)
    assert errors("cbrt", [x], wrong).tolist() == [0, 3, 0, *[np.inf] * 4]


@every_dtype
@every_function
def test_every_target_gives_the_same_bits(name, dtype, target):
    operands, expected = sample(name, dtype)
    assert_same_bits(computed(name, operands, target), expected)


@pytest.mark.parametrize("name", ["tanh", "tan", "power"])
@pytest.mark.parametrize("lanes", [1, 4])
def test_neither_flags_nor_vector_operands_change_a_bit(name, lanes, target):
    operands, expected = sample(name, np.float32)
    results = np.empty_like(expected[: len(expected) // lanes * lanes])
    function = elementwise(name, np.float32, lanes, Flags.CONTRACT | Flags.REASSOC | Flags.NSZ)
    compiled(function, target)(results, *operands, len(results) // lanes)
    assert_same_bits(results, expected[: len(results)])


def exact_cases(dtype):
    info = np.finfo(dtype)
    twos = np.arange(info.minexp - info.nmant, info.maxexp)
    tens = np.arange(math.floor((info.nmant + 1) / math.log2(5)) + 1)
    whole = np.arange(-200.0, 200)
    powers = [(b, e, b**e) for b in range(-40, 41) for e in range(30) if abs(b**e) < 2**info.nmant]
    return {
        "exp2": (twos, 2.0**twos),
        "log2": (2.0**twos, twos),
        "log10": ([float(10 ** int(k)) for k in tens], tens),
        "cbrt": (whole * whole * whole, whole),
        "hypot": (3 * whole, 4 * whole, 5 * np.abs(whole)),
        "power": np.array([*powers, *((k * k, 0.5, k) for k in range(200))]).T,
    }


@every_dtype
@pytest.mark.parametrize("name", exact_cases(np.float32))
def test_whole_results_are_exact(name, dtype):
    *operands, expected = (np.array(row, dtype) for row in exact_cases(dtype)[name])
    assert_same_bits(interpreted(name, operands), expected)


@every_dtype
@pytest.mark.parametrize("exponent", [-1, 0, 1, 2, 3, 4])
def test_small_constant_powers_are_short(exponent, dtype):
    (x,) = inputs("exp", dtype, 800)
    function = elementwise("power", dtype, len(x))
    (op,) = (op for op in function.body.walk() if op.code is ops.MATH)
    op.operands = op.operands[0], constant(op.result.type, exponent)
    before = len(list(function.body.walk()))
    expand_maths(function)
    assert len(list(function.body.walk())) <= before + 1
    results = np.empty_like(x)
    compiled(function, None)(results, x, x, 1)
    assert errors("power", (x, np.full_like(x, exponent)), results).max() <= 2


def test_sine_and_cosine_share_a_reduction(target):
    module = parse_module("""
        function @f(%x: f64) -> f64 {
          %s: f64 = math %x [sin]
          %c: f64 = math %x [cos]
          %t: f64 = fdiv %s, %c
          return %t
        }""")
    function = module.functions["f"]
    expand_maths(function)
    assert sum(op.code is ops.IF for op in function.body.walk()) == 1
    for x in (-2.0, 1e22):
        assert compiled(module, target)(x) == pytest.approx(math.tan(x), rel=1e-15)
