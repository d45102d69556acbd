"""The elementwise functions that take more than one operation, each with NumPy's special cases."""

from __future__ import annotations

import math

from fmatic.frontends.python.values.emitter import Emitter
from fmatic.ir import ops
from fmatic.ir.core import STRICT, TRUE, Constant, Flags, Value, constant, known_int
from fmatic.ir.types import F32, F64, I64, INTEGERS

Pair = tuple[Value, Value]

MOST_PRODUCTS = 32  # the largest constant exponent that is multiplied out


def like(x: Value, number: float) -> Value:
    return constant(x.type, number)


def is_nan(e: Emitter, x: Value) -> Value:
    return e.real(ops.FNE, x, x)


def is_finite(e: Emitter, x: Value) -> Value:
    return e.real(ops.FLT, e.real(ops.FABS, x), like(x, math.inf))


def is_infinite(e: Emitter, x: Value) -> Value:
    return e.real(ops.FEQ, e.real(ops.FABS, x), like(x, math.inf))


def sign_bit(e: Emitter, x: Value) -> Value:
    return e.integer(ops.SLT, e.convert(ops.BITCAST, x, INTEGERS[x.type.bits]), 0)


def float_sign(e: Emitter, x: Value) -> Value:
    zero = like(x, 0)
    unsigned = e.select(is_nan(e, x), x, zero)
    below = e.select(e.real(ops.FLT, x, zero), like(x, -1), unsigned)
    return e.select(e.real(ops.FLT, zero, x), like(x, 1), below)


def float_divmod(e: Emitter, a: Value, b: Value) -> Pair:
    """The remainder has the divisor's sign, and the quotient is the whole number that fits it."""
    zero, one = like(a, 0), like(a, 1)
    rest = e.math("fmod", a, b)
    quotient = e.real(ops.FDIV, e.real(ops.FSUB, a, rest), b)
    exact = e.real(ops.FEQ, rest, zero)
    signs_differ = e.apply(ops.XOR, e.real(ops.FLT, b, zero), e.real(ops.FLT, rest, zero))
    adjust = e.apply(ops.AND, e.invert(exact), signs_differ)
    rest = e.select(adjust, e.real(ops.FADD, rest, b), rest)
    rest = e.select(exact, e.real(ops.COPYSIGN, zero, b), rest)
    quotient = e.select(adjust, e.real(ops.FSUB, quotient, one), quotient)
    floor = e.real(ops.FLOOR, quotient)
    fell_short = e.real(ops.FLT, like(a, 0.5), e.real(ops.FSUB, quotient, floor))
    floor = e.select(fell_short, e.real(ops.FADD, floor, one), floor)
    ratio = e.real(ops.FDIV, a, b)
    floor = e.select(e.real(ops.FEQ, quotient, zero), e.real(ops.COPYSIGN, zero, ratio), floor)
    return e.select(e.real(ops.FEQ, b, zero), ratio, floor), rest


def float_power(e: Emitter, x: Value, exponent: Value) -> Value:
    n = exponent.values[0] if isinstance(exponent, Constant) else math.nan
    if n == 0:
        return like(x, 1)
    if n == 0.5:
        return e.real(ops.SQRT, x)
    is_loose = bool(e.flags & (Flags.AFN | Flags.REASSOC))
    if (is_loose or n in (-0.5, 1.5)) and abs(n) <= MOST_PRODUCTS and n % 1 == 0.5:
        if not is_loose:  # two roundings are within 1.5 ulp, but -0 and -inf need their signs off
            is_below = e.real(ops.FLT, x, like(x, 0))
            x = e.select(e.apply(ops.AND, is_below, is_finite(e, x)), x, e.real(ops.FABS, x))
        root, whole = e.real(ops.SQRT, x), int(abs(n))
        return _inverse_if(e, n < 0, e.real(ops.FMUL, root, _multiplied(e, x, whole)))
    if not (abs(n) <= MOST_PRODUCTS and n % 1 == 0):
        return e.math("power", x, exponent)
    if n in (-1, 1, 2) or is_loose:
        return _inverse_if(e, n < 0, _multiplied(e, x, int(abs(n))))
    if x.type is F32:
        wide = _multiplied(e, e.convert(ops.FCONVERT, x, F64), int(abs(n)))
        return e.convert(ops.FCONVERT, _inverse_if(e, n < 0, wide), F32)
    return _compensated_power(e, x, int(n)) if n > 0 else e.math("power", x, exponent)


def _inverse_if(e: Emitter, wanted: bool, x: Value) -> Value:
    return e.real(ops.FDIV, like(x, 1), x) if wanted else x


def _multiplied(e: Emitter, x: Value, n: int) -> Value:
    total = x if n else like(x, 1)
    for bit in f"{n:b}"[1:]:
        total = e.mul(total, total) if x.type.is_int else e.real(ops.FMUL, total, total)
        if bit == "1":
            total = e.mul(total, x) if x.type.is_int else e.real(ops.FMUL, total, x)
    return total


def _compensated_power(e: Emitter, x: Value, n: int) -> Value:
    """Carries each product's rounding error along, so that the result is rounded only once."""
    flags, e.flags = e.flags, STRICT

    def times(a: Value, b: Value, low: Value | None, low_factor: Value) -> Pair:
        high = e.real(ops.FMUL, a, b)
        error = e.real(ops.FMA, a, b, e.real(ops.FNEG, high))
        return high, error if low is None else e.real(ops.FMA, low, low_factor, error)

    high, low = x, None
    for bit in f"{n:b}"[1:]:
        high, low = times(high, high, low, e.real(ops.FADD, high, high))
        if bit == "1":
            high, low = times(high, x, low, x)
    assert low is not None
    total = e.real(ops.COPYSIGN, e.real(ops.FADD, high, low), high)
    total = e.select(is_finite(e, high), total, high)
    e.flags = flags
    return total


def unsigned_power(e: Emitter, x: Value, exponent: Value) -> Value:
    known = known_int(exponent)
    if known is not None and known >= 0:
        return _multiplied(e, x, known)
    rest = e.convert(ops.ZEXT, exponent, I64)
    loop = e.counting(e.sub(64, e.apply(ops.CLZ, rest)), (like(x, 1), x), "bit")
    with e.inside(loop.regions[0]) as (bit, total, square):
        is_set = e.integer(ops.NE, e.integer(ops.AND, e.apply(ops.LSHR, rest, bit), 1), 0)
        e.yield_(e.select(is_set, e.mul(total, square), total), e.mul(square, square))
    return loop.results[0]


def signed_power(e: Emitter, x: Value, exponent: Value) -> Value:
    is_natural = e.compare(ops.SLE, like(x, 0), exponent)
    e.require(is_natural, "ValueError", "integers to negative integer powers are not allowed")
    return unsigned_power(e, x, exponent)


def require_divisor(e: Emitter, b: Value) -> Value:
    is_nonzero = e.compare(ops.NE, b, like(b, 0))
    e.require(is_nonzero, "ZeroDivisionError", "integer division or modulo by zero")
    return b if is_nonzero is TRUE or known_int(b) is None else like(b, 1)


def truncated_divmod(e: Emitter, a: Value, b: Value) -> Pair:
    """The least integer over -1 wraps, where the machine's own division would fault."""
    b = require_divisor(e, b)
    is_minus_one = e.compare(ops.EQ, b, like(b, -1))
    if b.type is I64 and e.is_nonnegative(b):
        return e.apply(ops.SDIV, a, b), e.apply(ops.SREM, a, b)
    safe = e.select(is_minus_one, like(b, 1), b)
    quotient = e.select(is_minus_one, e.sub(0, a), e.apply(ops.SDIV, a, safe))
    return quotient, e.apply(ops.SREM, a, safe)


def floored_divmod(e: Emitter, a: Value, b: Value) -> Pair:
    known = known_int(b) or 0
    if known > 0 and known.bit_count() == 1:
        return e.integer(ops.ASHR, a, known.bit_length() - 1), e.integer(ops.AND, a, known - 1)
    quotient, rest = truncated_divmod(e, a, b)
    if b.type is I64 and e.is_nonnegative(b):
        if e.is_nonnegative(a):
            return quotient, rest
        adjust = e.integer(ops.ASHR, rest, 63)
    else:
        signs_differ = e.integer(ops.ASHR, e.apply(ops.XOR, rest, b), a.type.bits - 1)
        adjust = e.select(e.integer(ops.EQ, rest, 0), like(a, 0), signs_differ)
    return e.add(quotient, adjust), e.add(rest, e.apply(ops.AND, adjust, b))


def logical_shift(e: Emitter, code: ops.Opcode, a: Value, count: Value) -> Value:
    known = known_int(count)
    if known is not None:
        return e.apply(code, a, count) if 0 <= known < a.type.bits else like(a, 0)
    return e.select(e.integer(ops.ULT, count, a.type.bits), e.apply(code, a, count), like(a, 0))


def arithmetic_shift(e: Emitter, a: Value, count: Value) -> Value:
    if known_int(count) not in range(a.type.bits):
        count = e.integer(ops.UMIN, count, a.type.bits - 1)
    return e.apply(ops.ASHR, a, count)


def complex_product(e: Emitter, a: Value, b: Value, c: Value, d: Value) -> Pair:
    real = e.real(ops.FSUB, e.real(ops.FMUL, a, c), e.real(ops.FMUL, b, d))
    return real, e.real(ops.FADD, e.real(ops.FMUL, a, d), e.real(ops.FMUL, b, c))


def complex_quotient(e: Emitter, a: Value, b: Value, c: Value, d: Value) -> Pair:
    """Smith's method, which divides through by the larger part of the divisor."""
    abs_c, abs_d = e.real(ops.FABS, c), e.real(ops.FABS, d)
    is_flat = e.real(ops.FLE, abs_d, abs_c)
    large, small = e.select(is_flat, c, d), e.select(is_flat, d, c)
    ratio = e.real(ops.FDIV, small, large)
    scale = _inverse_if(e, True, e.real(ops.FADD, large, e.real(ops.FMUL, small, ratio)))
    a_scaled, b_scaled = e.real(ops.FMUL, a, ratio), e.real(ops.FMUL, b, ratio)
    real = e.real(ops.FADD, e.select(is_flat, a, a_scaled), e.select(is_flat, b_scaled, b))
    imag = e.real(ops.FSUB, e.select(is_flat, b, b_scaled), e.select(is_flat, a_scaled, a))
    by_zero = e.real(ops.FEQ, e.real(ops.FADD, abs_c, abs_d), like(c, 0))
    real, imag = (
        e.select(by_zero, e.real(ops.FMUL, top, like(c, math.inf)), e.real(ops.FMUL, part, scale))
        for top, part in ((a, real), (b, imag))
    )
    return real, imag


def complex_exp(e: Emitter, x: Value, y: Value) -> Pair:
    size = e.math("exp", x)
    imag = e.select(e.real(ops.FEQ, y, like(y, 0)), y, e.real(ops.FMUL, size, e.math("sin", y)))
    return e.real(ops.FMUL, size, e.math("cos", y)), imag


def complex_sinh(e: Emitter, x: Value, y: Value) -> Pair:
    return _turned(e, e.math("sinh", x), e.math("cosh", x), y)


def complex_cosh(e: Emitter, x: Value, y: Value) -> Pair:
    return _turned(e, e.math("cosh", x), e.math("sinh", x), y)


def _turned(e: Emitter, a: Value, b: Value, y: Value) -> Pair:
    """`a cos y + i b sin y`. On the real axis an infinite `b` leaves the imaginary part 0."""
    b = e.select(e.real(ops.FEQ, y, like(y, 0)), e.real(ops.COPYSIGN, like(b, 1), b), b)
    return e.real(ops.FMUL, a, e.math("cos", y)), e.real(ops.FMUL, b, e.math("sin", y))


def complex_tanh(e: Emitter, x: Value, y: Value) -> Pair:
    """Divided through by cosh(x) squared, so that nothing cancels and an overflow gives 0."""
    slope, size = e.math("tanh", x), _inverse_if(e, True, e.math("cosh", x))
    sine, cosine = (e.real(ops.FMUL, size, e.math(name, y)) for name in ("sin", "cos"))
    below = e.real(ops.FADD, _multiplied(e, slope, 2), _multiplied(e, cosine, 2))
    return e.real(ops.FDIV, slope, below), e.real(ops.FDIV, e.real(ops.FMUL, sine, cosine), below)


def complex_sin(e: Emitter, x: Value, y: Value) -> Pair:
    imag, real = complex_sinh(e, y, x)
    return real, imag


def complex_cos(e: Emitter, x: Value, y: Value) -> Pair:
    return complex_cosh(e, e.real(ops.FNEG, y), x)


def complex_tan(e: Emitter, x: Value, y: Value) -> Pair:
    imag, real = complex_tanh(e, y, x)
    return real, imag


def complex_log(e: Emitter, x: Value, y: Value) -> Pair:
    return e.math("log", e.math("hypot", x, y)), e.math("arctan2", y, x)


def complex_sqrt(e: Emitter, x: Value, y: Value) -> Pair:
    zero, half = like(x, 0), like(x, 0.5)
    halves = [e.real(ops.FMUL, half, term) for term in (e.math("hypot", x, y), e.real(ops.FABS, x))]
    large = e.real(ops.SQRT, e.real(ops.FADD, *halves))
    small = e.real(ops.FDIV, e.real(ops.FMUL, half, e.real(ops.FABS, y)), large)
    small = e.select(e.real(ops.FEQ, large, zero), zero, small)
    small = e.select(is_infinite(e, y), like(x, math.inf), small)
    is_left = e.real(ops.FLT, x, zero)
    return e.select(is_left, small, large), e.real(ops.COPYSIGN, e.select(is_left, large, small), y)


def complex_power(e: Emitter, x: Value, y: Value, c: Value, d: Value) -> Pair:
    is_real = isinstance(d, Constant) and d.values[0] == 0
    n = c.values[0] if is_real and isinstance(c, Constant) else math.nan
    one, zero = like(x, 1), like(x, 0)
    if n == 0.5:
        return complex_sqrt(e, x, y)
    if abs(n) <= MOST_PRODUCTS and n % 1 == 0:
        total = (x, y) if n else (one, zero)
        for bit in f"{int(abs(n)):b}"[1:]:
            total = complex_product(e, *total, *total)
            total = complex_product(e, *total, x, y) if bit == "1" else total
        return complex_quotient(e, one, zero, *total) if n < 0 else total
    real, imag = complex_exp(e, *complex_product(e, *complex_log(e, x, y), c, d))
    at_origin = e.apply(ops.AND, e.real(ops.FEQ, x, zero), e.real(ops.FEQ, y, zero))
    vanishes = e.apply(ops.AND, at_origin, e.real(ops.FLT, zero, c))
    is_one = e.apply(ops.AND, e.real(ops.FEQ, c, zero), e.real(ops.FEQ, d, zero))
    real = e.select(is_one, one, e.select(vanishes, zero, real))
    return real, e.select(e.apply(ops.OR, is_one, vanishes), zero, imag)
