"""Integer division without the integer divider, which is slow and has no lanes.

By a constant, it is a multiplication by the reciprocal (Granlund and Montgomery):

    q = x / 10   →   q = (high half of x * 0x6666666666666667) >> 2, and one more if x < 0

With m the next integer above 2ᵏ/d, x m / 2ᵏ rounds down to the same integer as x/d, as long as
(m d - 2ᵏ) x stays within 2ᵏ.

Python's `//` divides ~x where x is negative, and inverts that quotient. A test of `x % d == 0`
needs no quotient: the inverse of an odd d modulo 2ᵏ takes just its multiples to small numbers.

Vectors are otherwise divided as floats. If the dividend has two bits fewer than the float, no
rounding takes a quotient up to the next integer.
"""

from __future__ import annotations

from itertools import count

from fmatic.ir import ops
from fmatic.ir.builder import Builder
from fmatic.ir.core import Function, Op, Region, Value
from fmatic.ir.terms import Term, rarely, select
from fmatic.ir.types import F32, F64, I32, I64
from fmatic.machine.patterns import is_zero, produced_by, uniform
from fmatic.opt.scalar.dce import remove_dead_code

_SIGNED, _REMAINDERS = (ops.SDIV, ops.SREM), (ops.SREM, ops.UREM)
_EXACT_BITS = 50  # of a dividend that float64 serves


def divide_by_constants(function: Function) -> None:
    divisions = {op: found for op in function.body.walk() if (found := _division_behind(op))}
    _divide_in(function.body, divisions, {})
    if any(op is not division for op, division in divisions.items()):
        remove_dead_code(function)


def _division_behind(op: Op) -> Op | None:
    """The division that `op` is, rounds down, or tests for a remainder."""
    if op.code.effect is ops.Effect.PARTIAL:
        return op if _divisor(op) > 1 or op.result.type.lanes > 1 else None
    if op.code is ops.ADD:
        return _floored(*op.operands) or _floored(*op.operands[::-1])
    if op.code not in (ops.EQ, ops.NE) or not is_zero(op.operands[1]):
        return None
    rest = op.operands[0].op
    found = rest and _division_behind(rest)
    return found if found and found.code in _REMAINDERS and _divisor(found) > 1 else None


def _divisor(division: Op) -> int:
    return uniform(division.operands[1]) or 0


def _floored(truncated: Value, fix: Value) -> Op | None:
    """The division in `q + (r >> 63)` or `r + (r >> 63 & d)`."""
    division = truncated.op
    if division is None or division.code not in _SIGNED or _divisor(division) < 2:
        return None
    if division.code is ops.SREM:
        mask = produced_by(fix, ops.AND)
        if mask is None or mask.operands[1] is not division.operands[1]:
            return None
        fix = mask.operands[0]
    sign = produced_by(fix, ops.ASHR)
    if sign is None or uniform(sign.operands[1]) != fix.type.element.bits - 1:
        return None
    rest = produced_by(sign.operands[0], ops.SREM)
    return division if rest and rest.operands == division.operands else None


def _divide_in(region: Region, divisions: dict[Op, Op], replaced: dict[Value, Value]) -> None:
    block, region.ops = region.ops, []
    builder, quotients = Builder(region), dict[object, Term]()
    for op in block:
        op.operands = tuple([replaced.get(value, value) for value in op.operands])
        if (division := divisions.get(op)) is None:
            region.ops.append(op)
            for inner in op.regions:
                _divide_in(inner, divisions, replaced)
            continue
        builder.location, is_signed = op.location, division.code in _SIGNED
        x, y = (Term(builder, value) for value in division.operands)
        divisor = _divisor(division)
        if op.code in (ops.EQ, ops.NE):
            test = _is_multiple(x, divisor, is_signed).value
            replaced[op.result] = test if op.code is ops.EQ else builder.invert(test)
            continue
        divide = _signed_quotient if is_signed else _unsigned_quotient
        divide = divide if op is division else _floored_quotient
        if (key := (division.operands, divide)) not in quotients:
            quotients[key] = divide(x, divisor) if divisor > 1 else _as_floats(x, y, is_signed)
        is_rest = division.code in _REMAINDERS
        replaced[op.result] = (x - quotients[key] * y if is_rest else quotients[key]).value


def _is_multiple(x: Term, divisor: int, is_signed: bool) -> Term:
    twos = divisor & -divisor
    odd, span = divisor // twos, 1 << x.width
    is_even_enough = (x & twos - 1).equals(0)
    if odd == 1:
        return is_even_enough
    scaled, most = x * pow(odd, -1, span), (span - 1) // odd
    if is_signed:
        scaled, most = scaled + most // 2, most // 2 * 2
    is_small = x.apply(ops.ULE, scaled, most)
    return is_small & is_even_enough if twos > 1 else is_small


def _floored_quotient(x: Term, divisor: int) -> Term:
    sign = x.apply(ops.ASHR, x, x.width - 1)
    return _unsigned_quotient(x ^ sign, divisor, x.width - 1) ^ sign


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


def _unsigned_quotient(x: Term, divisor: int, bits: int | None = None) -> Term:
    factor, shift = _reciprocal(divisor, x.width, bits or x.width)
    high = x.apply(ops.UMUL_HIGH, x, factor)
    if factor >> x.width:  # its top bit was dropped, and adding x for it must not wrap
        high, shift = (x - high >> 1) + high, shift - 1
    return high >> shift if shift else high
