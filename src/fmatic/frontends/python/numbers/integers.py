"""Python's operators on its own integers: each is exact, or raises `OverflowError`.

An operation is the machine's, with a note in the ledger of how to tell that it overflowed.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import partial

from fmatic.analysis.intervals import Interval, arithmetic, signed_limits
from fmatic.frontends.python.numpy import formulas
from fmatic.frontends.python.values.either import as_minor, either, only_if
from fmatic.frontends.python.values.emitter import Emitter
from fmatic.frontends.python.values.kinds import ONE, ZERO, Scalar
from fmatic.frontends.python.values.ledger import Reduction, Risk
from fmatic.frontends.python.values.scalars import (
    EXACT_IN_FLOAT,
    as_scalar,
    interval_of,
    known_integer,
    limits,
    recast,
    surely_fits,
)
from fmatic.ir import ops
from fmatic.ir.builder import Builder
from fmatic.ir.core import FALSE, Site, Value, known_int
from fmatic.ir.ops import Opcode
from fmatic.ir.signature import Element
from fmatic.ir.terms import Term, on_values, rarely, select
from fmatic.ir.types import F64, I64

SIGNED, UNSIGNED = Element.i64, Element.u64
LEAST = -(1 << 63)
_TOO_LARGE = "a Python integer needs more than 64 bits here"
_QUOTIENT_BITS = 56  # those of a float64, and enough more to round by
_IN_FLOATS = {ops.ADD: ops.FADD, ops.SUB: ops.FSUB, ops.MUL: ops.FMUL}

Test = Callable[[Builder], Value]


def python(value: Value, element: Element = SIGNED) -> Scalar:
    return Scalar(element, value, weak=True)


def note_risk(e: Emitter, result: Value, operands: tuple[Value, ...], risk: Risk) -> Value:
    """`result`, as a value of its own that the ledger knows."""
    if result.op is None or result in operands or result in e.ledger.risks:
        result = e.integer(ops.OR, result, 0)
    e.ledger.risks[result] = risk
    return result


def _risky(
    e: Emitter, result: Value, fits: Test, *exact: Value, code: Opcode | None = None
) -> Value:
    site = Site("OverflowError", _TOO_LARGE, e.location)
    result = note_risk(
        e, result, exact, Risk(site, fits, (code, exact[0], exact[1]) if code else None)
    )
    e.ledger.modular[result] = exact
    return result


def wrapping(e: Builder, code: Opcode, a: Value, b: Value) -> Value:
    if code is ops.SUB and known_int(b) == signed_limits(b.type).low:  # which has no negative
        return e.apply(code, a, b)
    return {ops.ADD: e.add, ops.SUB: e.sub, ops.MUL: e.mul}[code](a, b)


def fits_signed(code: Opcode, a: Value, b: Value, result: Value, builder: Builder) -> Value:
    """Whether a sum, difference or product of any width has not wrapped."""
    if code.commutes and known_int(a) is not None:
        a, b = b, a
    x, y, r = (Term(builder, value) for value in (a, b, result))
    known, (least, most) = known_int(b), signed_limits(a.type)
    if known is not None and code is ops.MUL:
        ends = (least, most) if known > 0 else (most, least)
        low, high = -(-ends[0] // known), min(ends[1] // known, most)
        return x.apply(ops.ULE, x - low, high - low).value
    if known is not None:
        step = known if code is ops.ADD else -known
        return (x <= most - step if step > 0 else x >= least - step).value
    if code is not ops.MUL:
        return ((x ^ r) & (y ^ r if code is ops.ADD else x ^ y) >= 0).value
    if a.type is I64:
        return _fits_by_floats(code, python(a), python(b), python(result), builder)
    x, y, r = (term.convert(ops.SEXT, I64) for term in (x, y, r))
    return (x * y).equals(r).value


def _fits_by_floats(code: Opcode, a: Scalar, b: Scalar, result: Scalar, builder: Builder) -> Value:
    """A result that wrapped is off by 2**64 or more, which even a float shows."""
    x, y, r = (
        Term(builder, n.value).convert(ops.SITOFP if n.element is SIGNED else ops.UITOFP, F64)
        for n in (a, b, result)
    )
    return (abs(x.apply(_IN_FLOATS[code], x, y) - r) < 2.0**63).value


def _narrowed(e: Emitter, x: Scalar) -> Scalar:
    return python(x.value) if x.element is UNSIGNED and surely_fits(e, x, SIGNED) else x


def _ring(code: Opcode, e: Emitter, a: Scalar, b: Scalar) -> Scalar:
    found = arithmetic(code, interval_of(e, a), interval_of(e, b))
    result = wrapping(e, code, a.value, b.value)
    for element in (SIGNED, UNSIGNED)[
        : 1 + (UNSIGNED in (a.element, b.element) or found.low == found.high)
    ]:
        if all(end in limits(element) for end in found):
            return python(result, element)
    if a.element is b.element is SIGNED:
        fits = partial(fits_signed, code, a.value, b.value, result)
        return python(_risky(e, result, fits, a.value, b.value, code=code))
    is_signed = code is ops.SUB or any(interval_of(e, x).high < 0 for x in (a, b))
    wrapped = python(result, SIGNED if is_signed else UNSIGNED)
    fits = partial(_fits_by_floats, code, a, b, wrapped)
    return python(_risky(e, result, fits, a.value, b.value), wrapped.element)


add, subtract, multiply = (partial(_ring, code) for code in (ops.ADD, ops.SUB, ops.MUL))


def _as(e: Emitter, x: Scalar, element: Element) -> Value:
    """The same bits, which have to mean the same number with or without a sign."""
    if surely_fits(e, x, element):
        return x.value
    return _risky(e, x.value, lambda b: b.integer(ops.SLE, 0, x.value), x.value)


def _modular(e: Emitter, code: Opcode, a: Value, b: Value, *exact: Value) -> Value:
    result = e.apply(code, a, b)
    e.ledger.modular[result] = exact
    return result


def _reduced(e: Emitter, x: Value, reduction: Reduction) -> Value:
    if x not in e.ledger.modular and (x.op is None or not x.op.regions):
        return x
    copy = _modular(e, ops.OR, x, ZERO, x)
    e.ledger.reductions[copy] = reduction
    return copy


def bitwise_and(e: Emitter, a: Scalar, b: Scalar) -> Scalar:
    """A mask that is not negative drops the high bits, so the other operand may have wrapped."""
    if masks := [x for x in (b, a) if interval_of(e, x).low >= 0]:
        mask = min(masks, key=lambda x: (x.value in e.ledger.modular, interval_of(e, x).high))
        return _narrowed(
            e, python(_modular(e, ops.AND, a.value, b.value, mask.value), mask.element)
        )
    x, mask = (b, a) if b.value in e.ledger.modular and a.value not in e.ledger.modular else (a, b)
    value = _reduced(e, x.value, Reduction(mask.value, on_values(lambda m: m >= 0)))
    return python(_modular(e, ops.AND, value, mask.value, value, mask.value))


def _bitwise(code: Opcode, e: Emitter, a: Scalar, b: Scalar) -> Scalar:
    element = UNSIGNED if UNSIGNED in (a.element, b.element) else SIGNED
    x, y = _as(e, a, element), _as(e, b, element)
    return python(_modular(e, code, x, y, x, y), element)


def invert(e: Emitter, a: Scalar) -> Scalar:
    return _bitwise(ops.XOR, e, python(_as(e, a, SIGNED)), as_scalar(-1))


def negative(e: Emitter, a: Scalar) -> Scalar:
    return subtract(e, python(ZERO), a)


def absolute(e: Emitter, a: Scalar) -> Scalar:
    if interval_of(e, a).low >= 0:
        return a
    size = e.apply(ops.SMAX, a.value, negative(e, a).value)
    e.ledger.bounds[size] = Interval(0, interval_of(e, a).magnitude)
    return python(size)


def _count(e: Emitter, count: Scalar) -> Value:
    if interval_of(e, count).low < 0:
        e.require(e.compare(ops.SLE, ZERO, count.value), "ValueError", "negative shift count")
    return count.value


def left_shift(e: Emitter, a: Scalar, count: Scalar) -> Scalar:
    places, most = _count(e, count), interval_of(e, count).high
    known = known_integer(count)
    if known is not None and 0 <= known < 64:
        return multiply(e, a, as_scalar(1 << known))
    shifted = formulas.logical_shift(e, ops.SHL, a.value, places)
    found = arithmetic(ops.SHL, interval_of(e, a), Interval(0, max(most, 0)))
    if all(end in limits(a.element) for end in found):
        return python(shifted, a.element)

    def fits(builder: Builder) -> Value:
        x, n, r = (Term(builder, value) for value in (a.value, places, shifted))
        back = x.apply(ops.ASHR if a.element is SIGNED else ops.LSHR, r, n.apply(ops.UMIN, n, 63))
        return back.equals(x).value

    if shifted.op and shifted.op.code is ops.SELECT:  # whose test needs all of the count
        e.ledger.modular[shifted.op.operands[1]] = (a.value,)
        shifted = e.integer(ops.OR, shifted, 0)
    return python(_risky(e, shifted, fits, a.value), a.element)


def right_shift(e: Emitter, a: Scalar, count: Scalar) -> Scalar:
    places = _count(e, count)
    if a.element is SIGNED:
        return python(formulas.arithmetic_shift(e, a.value, places))
    return _narrowed(e, python(formulas.logical_shift(e, ops.LSHR, a.value, places), UNSIGNED))


def _divisor(e: Emitter, b: Scalar, message: str = "integer division or modulo by zero") -> Value:
    low, high = interval_of(e, b)
    if low <= 0 <= high:
        e.require(e.compare(ops.NE, b.value, ZERO), "ZeroDivisionError", message)
    return ONE if b.value is ZERO else b.value


def floor_divide(e: Emitter, a: Scalar, b: Scalar) -> Scalar:
    divisor = _divisor(e, b)
    if UNSIGNED in (a.element, b.element):
        quotient = e.apply(
            ops.UDIV, _as(e, a, UNSIGNED), _as(e, python(divisor, b.element), UNSIGNED)
        )
        return _narrowed(e, python(quotient, UNSIGNED))
    (low, high), by = interval_of(e, a), interval_of(e, b)
    if low == LEAST and by.low <= -1 <= by.high:
        x, y = Term(e, a.value), Term(e, divisor)
        e.require((x.differs(LEAST) | y.differs(-1)).value, "OverflowError", _TOO_LARGE)
    quotient = formulas.floored_divmod(e, a.value, divisor)[0]
    if by.low > 0:
        e.ledger.bounds[quotient] = Interval(min(low // by.low, 0), max(high // by.low, 0))
    return python(quotient)


def remainder(e: Emitter, a: Scalar, b: Scalar) -> Scalar:
    known = known_integer(b) or 0
    if known > 0 and known.bit_count() == 1:
        return bitwise_and(e, a, as_scalar(known - 1))
    divisor, by = _divisor(e, b), interval_of(e, b)
    if UNSIGNED in (a.element, b.element):
        rest = e.apply(ops.UREM, _as(e, a, UNSIGNED), _as(e, python(divisor, b.element), UNSIGNED))
        return python(rest, b.element)
    value = a.value
    if not known:
        is_power_of_two = on_values(lambda m: (m > 0) & (m & m - 1).equals(0))
        value = _reduced(e, value, Reduction(divisor, is_power_of_two))
    rest = formulas.floored_divmod(e, value, divisor)[1]
    e.ledger.bounds[rest] = Interval(min(by.low + 1, 0), max(by.high - 1, 0))
    return python(rest)


def divide(e: Emitter, a: Scalar, b: Scalar) -> Scalar:
    """Rounded once, even where a float64 holds neither operand."""
    _divisor(e, b, "division by zero")
    usual = Term(e, e.real(ops.FDIV, *(recast(e, x, Element.f64)[0] for x in (a, b))))
    long = [x for x in (a, b) if not interval_of(e, x).within(EXACT_IN_FLOAT)]
    if not long or (known_integer(b) or 3).bit_count() == 1:
        return Scalar(Element.f64, usual.value, weak=True)
    sizes = [
        size.apply(ops.ULT, EXACT_IN_FLOAT.high, size) for size in map(partial(size_of, e), long)
    ]

    def slow() -> list[Term]:
        with e.strictly():
            return [usual.apply(ops.COPYSIGN, _long_division(size_of(e, a), size_of(e, b)), usual)]

    (exact,) = rarely(sizes[0] | sizes[1] if sizes[1:] else sizes[0], slow, [usual])
    return Scalar(Element.f64, exact.value, weak=True)


def size_of(e: Emitter, x: Scalar) -> Term:
    """The absolute value, without a sign."""
    return abs(Term(e, x.value)) if x.element is SIGNED else Term(e, x.value)


def _long_division(a: Term, b: Term) -> Term:
    """A bit at a time. The last bit is set if anything is left, so that a tie is a true one."""
    builder = a.builder
    zeros = [x.apply(ops.CLZ, x | 1) for x in (a, b)]
    top, bottom = (x.apply(ops.SHL, x, count) for x, count in zip((a, b), zeros, strict=True))
    loop = builder.for_(_QUOTIENT_BITS, [ZERO, top.value, FALSE])
    with builder.inside(loop.regions[0]) as (_, *carried):
        quotient, rest, carry = (Term(builder, value) for value in carried)
        goes = carry | rest.apply(ops.ULE, bottom, rest)
        rest = select(goes, rest - bottom, rest)
        quotient = quotient << 1 | goes.convert(ops.ZEXT, I64)
        builder.yield_(quotient.value, (rest << 1).value, (rest < 0).value)
    quotient, rest, carry = (Term(builder, value) for value in loop.results)
    quotient |= (carry | rest.differs(0)).convert(ops.ZEXT, I64)
    scale = (zeros[1] - zeros[0] + (1023 - _QUOTIENT_BITS + 1) << 52).real()
    return quotient.convert(ops.SITOFP, F64) * scale


def power(e: Emitter, base: Scalar, exponent: Scalar) -> Scalar:
    """A float where the exponent is negative."""

    def fraction() -> Scalar:
        _divisor(e, base, "0 cannot be raised to a negative power")
        x, n = (Term(e, recast(e, number, Element.f64)[0]) for number in (base, exponent))
        return Scalar(Element.f64, formulas.float_power(x, n).value, weak=True)

    low, high = interval_of(e, exponent)
    if high < 0:
        return fraction()
    if low >= 0 or e.is_nonnegative(exponent.value):
        return _natural_power(e, base, exponent.value)
    whole = _natural_power(e, base, e.integer(ops.SMAX, exponent.value, 0))
    is_negative = e.integer(ops.SLT, exponent.value, 0)
    return either(e, is_negative, as_minor(only_if(e, is_negative, fraction)), whole)


def _natural_power(e: Emitter, base: Scalar, n: Value) -> Scalar:
    """By squaring from the highest bit down, so that no step is larger than the result."""
    known = known_int(n)
    if known is not None and known >= 0:
        total = base if known else python(ONE)
        for bit in f"{known:b}"[1:]:
            total = multiply(e, total, total)
            total = multiply(e, total, base) if bit == "1" else total
        return total
    if known_integer(base) == 2:
        return left_shift(e, python(ONE), python(n, UNSIGNED))
    if known_integer(base) == -1:
        return python(e.sub(1, e.mul(e.integer(ops.AND, n, 1), 2)))
    factor, zeros = _as(e, base, SIGNED), e.apply(ops.CLZ, n)
    loop = e.counting(e.sub(64, zeros), [ONE], "bit")
    with e.inside(loop.regions[0]) as (place, so_far):
        is_set = e.integer(ops.SLT, e.apply(ops.SHL, n, e.add(zeros, place)), 0)
        square = multiply(e, python(so_far), python(so_far))
        e.yield_(multiply(e, square, python(e.select(is_set, factor, ONE))).value)
    return python(loop.result)


def modular_power(e: Emitter, base: Scalar, exponent: Scalar, modulus: Scalar) -> Scalar:
    """`pow` of three arguments."""
    is_modulus = e.compare(ops.NE, modulus.value, ZERO)
    e.require(is_modulus, "ValueError", "pow() 3rd argument cannot be 0")
    if interval_of(e, exponent).low < 0:
        is_natural = e.compare(ops.SLE, ZERO, exponent.value)
        e.require(is_natural, "ValueError", "in a kernel, pow() finds no modular inverse")
    m = absolute(e, python(ONE) if modulus.value is ZERO else modulus)
    size, x = Term(e, m.value), Term(e, remainder(e, base, m).value)
    is_small = e.integer(ops.ULE, m.value, 1 << 32)

    def times(a: Term, b: Term) -> Term:
        small = a.apply(ops.UREM, a * b, size)
        if interval_of(e, m).high <= 1 << 32:
            return small
        return rarely(~Term(e, is_small), lambda: [_by_bits(b, a.like(0), a, plus)], [small])[0]

    def plus(a: Term, b: Term) -> Term:
        return select(a.apply(ops.ULT, a, size - b), a + b, a - (size - b))

    found = _by_bits(Term(e, exponent.value), size.apply(ops.UREM, 1, size), x, times)
    if interval_of(e, modulus).low < 0:
        found = select((Term(e, modulus.value) < 0) & found.differs(0), found - size, found)
    return python(found.value, modulus.element)


def _by_bits(count: Term, neutral: Term, x: Term, combine: Callable[[Term, Term], Term]) -> Term:
    """`x` combined with itself `count` times, by doubling."""
    builder = x.builder
    loop = builder.for_((64 - count.apply(ops.CLZ, count)).value, [neutral.value, x.value])
    with builder.inside(loop.regions[0]) as params:
        bit, total, doubled = (Term(builder, value) for value in params)
        is_set = (count.apply(ops.LSHR, count, bit) & 1).differs(0)
        total = select(is_set, combine(total, doubled), total)
        builder.yield_(total.value, combine(doubled, doubled).value)
    return Term(builder, loop.results[0])


def gcd(e: Emitter, a: Scalar, b: Scalar) -> Scalar:
    """By Euclid's algorithm."""
    loop = e.loop([size_of(e, a).value, size_of(e, b).value], [I64])
    with e.inside(loop.regions[0]) as (x, y):
        with e.when(e.integer(ops.NE, y, 0)):
            e.jump(loop, y, e.apply(ops.UREM, x, y))
        e.yield_(x)
    result = python(loop.result, UNSIGNED)
    return result if UNSIGNED in (a.element, b.element) else python(_as(e, result, SIGNED))


OPERATORS: dict[str, Callable[..., Scalar]] = {
    "absolute": absolute,
    "add": add,
    "bitwise_and": bitwise_and,
    "bitwise_or": partial(_bitwise, ops.OR),
    "bitwise_xor": partial(_bitwise, ops.XOR),
    "conjugate": lambda e, a: a,
    "divide": divide,
    "floor_divide": floor_divide,
    "invert": invert,
    "left_shift": left_shift,
    "multiply": multiply,
    "negative": negative,
    "positive": lambda e, a: a,
    "power": power,
    "remainder": remainder,
    "right_shift": right_shift,
    "subtract": subtract,
}
