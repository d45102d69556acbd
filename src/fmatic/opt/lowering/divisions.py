"""Integer division without the integer divider, which is slow and has no lanes.

By a constant, it is a multiplication by the reciprocal (Granlund and Montgomery):

    q = x / 10   →   q = (high half of x * 0x6666666666666667) >> 2, and one more if x < 0

With m the next integer above 2ᵏ/d, x m / 2ᵏ rounds down to the same integer as x/d, as long as
(m d - 2ᵏ) x stays within 2ᵏ.

Vectors are otherwise divided as floats. If the dividend has two bits fewer than the float, no
rounding takes a quotient up to the next integer.
"""

from __future__ import annotations

from itertools import count

from fmatic.ir import ops
from fmatic.ir.builder import Builder
from fmatic.ir.core import Function, Region, Value
from fmatic.ir.terms import Term, rarely, select
from fmatic.ir.types import F32, F64, I32, I64
from fmatic.machine.patterns import uniform

_SIGNED = (ops.SDIV, ops.SREM)
_EXACT_BITS = 50  # of a dividend that float64 serves


def divide_by_constants(function: Function) -> None:
    _divide_in(function.body, {})


def _divide_in(region: Region, replaced: dict[Value, Value]) -> None:
    block, region.ops = region.ops, []
    builder, quotients = Builder(region), dict[object, Term]()
    for op in block:
        op.operands = tuple([replaced.get(value, value) for value in op.operands])
        divides = op.code.effect is ops.Effect.PARTIAL
        divisor = (uniform(op.operands[1]) or 0) if divides else 0
        if divisor < 2 and not (divides and op.result.type.lanes > 1):
            region.ops.append(op)
            for inner in op.regions:
                _divide_in(inner, replaced)
            continue
        builder.location, is_signed = op.location, op.code in _SIGNED
        x, y = (Term(builder, value) for value in op.operands)
        if (key := (op.operands, is_signed)) not in quotients:
            divide = _signed_quotient if is_signed else _unsigned_quotient
            quotients[key] = divide(x, divisor) if divisor > 1 else _as_floats(x, y, is_signed)
        is_quotient = op.code is ops.SDIV or op.code is ops.UDIV
        replaced[op.result] = (quotients[key] if is_quotient else x - quotients[key] * y).value


def _as_floats(x: Term, y: Term, is_signed: bool) -> Term:
    """A divisor that a float rounds is larger than the dividend either way."""
    element, real = x.value.type.element, F32 if x.width <= 16 else F64
    convert = ops.SITOFP if is_signed else ops.UITOFP
    quotient = x.convert(convert, real) / y.convert(convert, real)
    if x.width < 64:
        return quotient.convert(ops.FPTOSI, I32 if real is F32 else I64).convert(
            ops.NARROW, element
        )
    span = 1 << _EXACT_BITS
    is_large = x.apply(ops.ULT, 2 * span, x + span) if is_signed else x.apply(ops.ULT, span, x)
    usual = select(is_large, 0, quotient).convert(ops.FPTOSI, I64)
    return rarely(is_large, lambda: [x.apply(ops.SDIV if is_signed else ops.UDIV, x, y)], [usual])[
        0
    ]


def _reciprocal(divisor: int, width: int, bits: int) -> tuple[int, int]:
    """The least m, and k less the `width`, that serve every x of so many `bits`."""
    shift = next(
        s for s in count() if divisor - (1 << width + s) % divisor <= 1 << width + s - bits
    )
    return (1 << width + shift) // divisor + 1, shift


def _signed_quotient(x: Term, divisor: int) -> Term:
    width, sign = x.width, x.apply(ops.ASHR, x, x.width - 1)
    if divisor.bit_count() == 1:
        places = divisor.bit_length() - 1
        return x.apply(ops.ASHR, x + (sign >> width - places), places)
    factor, shift = _reciprocal(divisor, width, width - 1)
    high = x.apply(ops.SMUL_HIGH, x, factor)
    if factor >> width - 1:  # which was read as negative
        high += x
    return (x.apply(ops.ASHR, high, shift) if shift else high) - sign


def _unsigned_quotient(x: Term, divisor: int) -> Term:
    factor, shift = _reciprocal(divisor, x.width, x.width)
    high = x.apply(ops.UMUL_HIGH, x, factor)
    if factor >> x.width:  # its top bit was dropped, and adding x for it must not wrap
        high, shift = (x - high >> 1) + high, shift - 1
    return high >> shift if shift else high
