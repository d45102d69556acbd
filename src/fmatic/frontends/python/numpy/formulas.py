"""The real elementwise functions that take more than one operation, with NumPy's special cases."""

from __future__ import annotations

import math
from collections.abc import Callable

from fmatic.frontends import formulas
from fmatic.frontends.formulas import integer_power, is_finite, is_nan, multiplied_out
from fmatic.frontends.python.values.emitter import Emitter
from fmatic.ir import ops
from fmatic.ir.core import Constant, Flags, Value, constant, known_int
from fmatic.ir.pairs import exact_product
from fmatic.ir.terms import Term, copysign, elementary, fma, select, sqrt
from fmatic.ir.types import F32, F64, I64

Pair = tuple[Value, Value]

MOST_PRODUCTS = 32  # the largest constant exponent that is multiplied out


def like(x: Value, number: float) -> Value:
    return constant(x.type, number)


def float_sign(x: Term) -> Term:
    return select(x > 0, 1, select(x < 0, -1, select(is_nan(x), x, 0)))


def float_divmod(a: Term, b: Term) -> tuple[Term, Term]:
    """The remainder has the divisor's sign, and the quotient is the whole number that fits it."""
    rest = elementary("fmod", a, b)
    quotient, exact = (a - rest) / b, rest.equals(0)
    adjust = ~exact & ((b < 0) ^ (rest < 0))
    rest = select(exact, copysign(0, b), select(adjust, rest + b, rest))
    quotient = select(adjust, quotient - 1, quotient)
    floor, ratio = a.apply(ops.FLOOR, quotient), a / b
    floor = select(quotient - floor > 0.5, floor + 1, floor)
    floor = select(quotient.equals(0), copysign(0, ratio), floor)
    return select(b.equals(0), ratio, floor), rest


def float_power(x: Term, exponent: Term) -> Term:
    n = exponent.value.values[0] if isinstance(exponent.value, Constant) else math.nan
    if n == 0:
        return x.like(1)
    if n == 0.5:
        return sqrt(x)
    is_loose = bool(x.builder.flags & (Flags.AFN | Flags.REASSOC))
    if (is_loose or n in (-0.5, 1.5)) and abs(n) <= MOST_PRODUCTS and n % 1 == 0.5:
        if not is_loose:  # two roundings are within 1.5 ulp, but -0 and -inf need their signs off
            x = select((x < 0) & is_finite(x), x, abs(x))
        root, whole = sqrt(x), int(abs(n))
        return _inverse_if(n < 0, root * multiplied_out(x, whole) if whole else root)
    if not (abs(n) <= MOST_PRODUCTS and n % 1 == 0):
        return elementary("power", x, exponent)
    if n in (-1, 1, 2) or is_loose:
        return _inverse_if(n < 0, multiplied_out(x, int(abs(n))))
    if x.value.type is F32:
        wide = multiplied_out(x.convert(ops.FCONVERT, F64), int(abs(n)))
        return _inverse_if(n < 0, wide).convert(ops.FCONVERT, F32)
    return _compensated_power(x, int(n)) if n > 0 else elementary("power", x, exponent)


def smooth_remainder(a: Term, b: Term) -> Term:
    return a - a.apply(ops.FLOOR, float_divmod(a, b)[0]) * b


def smooth_power(x: Term, exponent: Term) -> Term:
    n = exponent.value.values[0] if isinstance(exponent.value, Constant) else math.nan
    if n in (0, 0.5, -0.5):
        return _inverse_if(n < 0, sqrt(x)) if n else x.like(1)
    if abs(n) <= MOST_PRODUCTS and n % 1 == 0:
        return _inverse_if(n < 0, multiplied_out(x, int(abs(n))))
    return elementary("power", x, exponent)


def _inverse_if(wanted: bool, x: Term) -> Term:
    return 1 / x if wanted else x


def _compensated_power(x: Term, n: int) -> Term:
    """Carries each product's rounding error along, so that the result is rounded only once."""

    def times(a: Term, b: Term, low: Term | None, low_factor: Term) -> tuple[Term, Term]:
        high, error = exact_product(a, b)
        return high, error if low is None else fma(low, low_factor, error)

    with x.builder.strictly():
        high, low = x, None
        for bit in f"{n:b}"[1:]:
            high, low = times(high, high, low, high + high)
            if bit == "1":
                high, low = times(high, x, low, x)
        assert low is not None
        return select(is_finite(high), copysign(high + low, high), high)


def unsigned_power(e: Emitter, x: Value, exponent: Value) -> Value:
    known = known_int(exponent)
    if known is None or known < 0:
        return integer_power(Term(e, x), Term(e, exponent)).value
    return multiplied_out(Term(e, x), known).value if known else like(x, 1)


def signed_power(e: Emitter, x: Value, exponent: Value) -> Value:
    is_natural = e.compare(ops.SLE, like(x, 0), exponent)
    e.require(is_natural, "ValueError", "integers to negative integer powers are not allowed")
    return unsigned_power(e, x, exponent)


def floored_divmod(e: Emitter, a: Value, b: Value) -> Pair:
    """`b` is not zero."""
    if _is_natural(e, a) and _is_natural(e, b) and (known_int(b) or 0).bit_count() != 1:
        return e.apply(ops.SDIV, a, b), e.apply(ops.SREM, a, b)
    quotient, rest = formulas.floored_divmod(Term(e, a), Term(e, b), positive=_is_natural(e, b))
    return quotient.value, rest.value


def truncated_remainder(e: Emitter, a: Value, b: Value) -> Value:
    return formulas.truncated_divmod(Term(e, a), Term(e, b), positive=_is_natural(e, b))[1].value


def zero_by_zero(divide: Callable[..., Value], is_remainder: bool = False) -> Callable[..., Value]:
    """`divide`, which like NumPy's gives 0 where the divisor is. So does a remainder by 1."""

    def rule(e: Emitter, a: Value, b: Value) -> Value:
        low, high = e.intervals.of(b)
        if not low <= 0 <= high:
            return divide(e, a, b)
        is_zero = e.compare(ops.EQ, b, like(b, 0))
        safe = e.integer(ops.SMAX, b, 1) if low == 0 else e.select(is_zero, like(b, 1), b)
        result = divide(e, a, safe)
        return result if is_remainder else e.select(is_zero, like(a, 0), result)

    return rule


def _is_natural(e: Emitter, x: Value) -> bool:
    return e.intervals.of(x).low >= 0 or (x.type is I64 and e.is_nonnegative(x))


def _is_in_range(e: Emitter, count: Value) -> bool:
    low, high = e.intervals.of(count)
    return low >= 0 and high < count.type.bits


def logical_shift(e: Emitter, code: ops.Opcode, a: Value, count: Value) -> Value:
    if _is_in_range(e, count):
        return e.apply(code, a, count)
    if known_int(count) is not None:
        return like(a, 0)
    return e.select(e.integer(ops.ULT, count, a.type.bits), e.apply(code, a, count), like(a, 0))


def arithmetic_shift(e: Emitter, a: Value, count: Value) -> Value:
    if not _is_in_range(e, count):
        count = e.integer(ops.UMIN, count, a.type.bits - 1)
    return e.apply(ops.ASHR, a, count)
