"""Integer operations from simpler ones of the same width, or from the same one at a greater."""

from __future__ import annotations

from fmatic.ir import ops
from fmatic.ir.core import Op, Value
from fmatic.ir.ops import Opcode
from fmatic.ir.types import I32, INTEGERS
from fmatic.opt.lowering.legalise.recipes import Recipe, Writer, sign_bit

_SIGNED = frozenset((ops.SDIV, ops.SREM, ops.ASHR, ops.SLT, ops.SLE))
_WIDENS = ("I I -> I", "L L -> L", "I I -> M", "C C -> M")


def widened(w: Writer, op: Op) -> Value | None:
    type = op.operands[0].type
    if op.code.typing not in _WIDENS or type.bits >= 32:
        return None
    wider = INTEGERS[2 * type.bits] if type.lanes > 1 else I32
    extend = ops.SEXT if op.code in _SIGNED else ops.ZEXT
    result = w(op.code, *(w.to(extend, operand, wider) for operand in op.operands))
    return w.to(ops.NARROW, result, op.result.type.element)


def _extreme(test: Opcode, least: bool) -> Recipe:
    def recipe(w: Writer, op: Op) -> Value:
        a, b = op.operands
        return w(ops.SELECT, w(test, a, b) if least else w(test, b, a), a, b)

    return recipe


def _unsigned_less(w: Writer, op: Op) -> Value:
    return w(ops.SLT, *(w(ops.XOR, x, sign_bit(x.type)) for x in op.operands))


def _opposite(test: Opcode) -> Recipe:
    return lambda w, op: w.invert(w(test, *op.operands[::-1]))


def _arithmetic_shift(w: Writer, op: Op) -> Value:
    x, amount = op.operands
    sign = w(ops.LSHR, sign_bit(x.type), amount)
    return w(ops.SUB, w(ops.XOR, w(ops.LSHR, x, amount), sign), sign)


def _high_product(w: Writer, op: Op) -> Value:
    """In twice the width, or by long multiplication with two digits, none of whose sums wrap."""
    (x, y), bits, is_signed = op.operands, op.result.type.bits, op.code is ops.SMUL_HIGH
    if bits < 64:
        wide = [w.to(ops.SEXT if is_signed else ops.ZEXT, v, INTEGERS[2 * bits]) for v in (x, y)]
        return w.to(ops.NARROW, w(ops.LSHR, w(ops.MUL, *wide), bits), x.type.element)

    def digits(value: Value) -> tuple[Value, Value]:
        return w(ops.AND, value, (1 << 32) - 1), w(ops.LSHR, value, 32)

    (x0, x1), (y0, y1) = digits(x), digits(y)
    low, carry = digits(w(ops.ADD, w(ops.MUL, x1, y0), w(ops.LSHR, w(ops.MUL, x0, y0), 32)))
    middle = w(ops.LSHR, w(ops.ADD, w(ops.MUL, x0, y1), low), 32)
    high = w(ops.ADD, w(ops.ADD, w(ops.MUL, x1, y1), carry), middle)
    for a, b in ((x, y), (y, x)) if is_signed else ():
        high = w(ops.SUB, high, w(ops.AND, w(ops.ASHR, a, 63), b))
    return high


def _doublings(bits: int) -> list[int]:
    return [1 << power for power in range(bits.bit_length() - 1)]


def _population(w: Writer, op: Op) -> Value:
    """Adds neighbouring fields of 1, 2, 4... bits."""
    (x,) = op.operands
    ones = (1 << x.type.bits) - 1
    for field in _doublings(x.type.bits):
        lower = ones // ((1 << field) + 1)
        x = w(ops.ADD, w(ops.AND, x, lower), w(ops.AND, w(ops.LSHR, x, field), lower))
    return x


def _leading_zeros(w: Writer, op: Op) -> Value:
    (x,) = op.operands
    for distance in _doublings(x.type.bits):
        x = w(ops.OR, x, w(ops.LSHR, x, distance))
    return w(ops.POPCNT, w.invert(x))


def _trailing_zeros(w: Writer, op: Op) -> Value:
    (x,) = op.operands
    return w(ops.POPCNT, w(ops.AND, w.invert(x), w(ops.SUB, x, 1)))


RECIPES: dict[Opcode, Recipe] = {
    ops.SMIN: _extreme(ops.SLT, least=True),
    ops.SMAX: _extreme(ops.SLT, least=False),
    ops.UMIN: _extreme(ops.ULT, least=True),
    ops.UMAX: _extreme(ops.ULT, least=False),
    ops.EQ: _opposite(ops.NE),
    ops.SLE: _opposite(ops.SLT),
    ops.ULE: _opposite(ops.ULT),
    ops.ULT: _unsigned_less,
    ops.ASHR: _arithmetic_shift,
    ops.SMUL_HIGH: _high_product,
    ops.UMUL_HIGH: _high_product,
    ops.POPCNT: _population,
    ops.CLZ: _leading_zeros,
    ops.CTZ: _trailing_zeros,
}
