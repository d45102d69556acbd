"""Division by a constant, as a multiplication by its reciprocal (Granlund and Montgomery).

    q = x / 10   →   q = (high half of x * 0x6666666666666667) >> 2, and one more if x < 0

With m the next integer above 2ᵏ/d, x m / 2ᵏ rounds down to the same integer as x/d, as long as
(m d - 2ᵏ) x stays within 2ᵏ.
"""

from __future__ import annotations

from itertools import count

from fmatic.ir import ops
from fmatic.ir.builder import Builder
from fmatic.ir.core import Function, Region, Value
from fmatic.ir.terms import Term
from fmatic.machine.patterns import uniform

_SIGNED = (ops.SDIV, ops.SREM)


def divide_by_constants(function: Function) -> None:
    _divide_in(function.body, {})


def _divide_in(region: Region, replaced: dict[Value, Value]) -> None:
    block, region.ops = region.ops, []
    builder, quotients = Builder(region), dict[object, Term]()
    for op in block:
        op.operands = tuple([replaced.get(value, value) for value in op.operands])
        divisor = uniform(op.operands[1]) if op.code.effect is ops.Effect.PARTIAL else None
        if divisor is None or divisor < 2:
            region.ops.append(op)
            for inner in op.regions:
                _divide_in(inner, replaced)
            continue
        builder.location, x, is_signed = (
            op.location,
            Term(builder, op.operands[0]),
            op.code in _SIGNED,
        )
        if (key := (op.operands, is_signed)) not in quotients:
            divide = _signed_quotient if is_signed else _unsigned_quotient
            quotients[key] = divide(x, divisor)
        is_quotient = op.code is ops.SDIV or op.code is ops.UDIV
        replaced[op.result] = (
            quotients[key] if is_quotient else x - quotients[key] * divisor
        ).value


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
