"""Operations on masks and across lanes, and the last resort of one lane at a time."""

from __future__ import annotations

from collections.abc import Iterable

from fmatic.ir import ops
from fmatic.ir.core import Constant, Op, Value, constant, constant_from_bytes
from fmatic.ir.ops import Opcode
from fmatic.ir.types import BOOL, INTEGERS, Type, vector
from fmatic.opt.lowering.legalise.recipes import Recipe, Writer, is_mask

_MOVES_LANES = (ops.SPLAT, ops.EXTRACT, ops.INSERT, ops.SHUFFLE)
_ON_BITS = (*_MOVES_LANES, ops.AND, ops.OR, ops.XOR, ops.SELECT, ops.EQ, ops.NE)


def _carrier(w: Writer, lanes: int) -> Type:
    """The integer that stands for each lane of a mask."""
    return INTEGERS[min(32, 8 * w.target.vector_sizes[-1] // lanes)]


def on_integers(w: Writer, op: Op) -> Value | None:
    """An operation on masks, done by logic on them, or else on integers that are 0 or -1."""
    result = op.result.type
    if op.code not in _ON_BITS or op.operands[-1].type.element is not BOOL:
        return None
    if op.code is ops.SELECT:
        return _blend(w, *op.operands)
    if op.code in (ops.EQ, ops.NE):
        differ = w(ops.XOR, *op.operands)
        return differ if op.code is ops.NE else w.invert(differ)
    carrier = _carrier(w, max(value.type.lanes for value in op.operands + op.results))
    operands = [w.to(ops.SEXT, operand, carrier) for operand in op.operands]
    return w(ops.NE, w.op(op.code, operands, [vector(carrier, result.lanes)], op.attr).result, 0)


def lane_of(w: Writer, value: Value, lane: int) -> Value:
    if isinstance(value, Constant):
        return constant_from_bytes(value.type.element, value.lanes[lane].tobytes())
    return w.extract(value, lane)


def _assembled(w: Writer, type: Type, scalars: Iterable[tuple[int, Value]]) -> Value:
    element = _carrier(w, type.lanes) if is_mask(type) else type.element
    value: Value = constant(vector(element, type.lanes), 0)
    for lane, scalar in scalars:
        value = w.insert(value, w.to(ops.SEXT, scalar, element), lane)
    return w(ops.NE, value, 0) if is_mask(type) else value


def by_lane(w: Writer, op: Op) -> Value | None:
    type = op.result.type
    if type.lanes == 1 or op.code is ops.BITCAST or op.code in _MOVES_LANES:
        return None

    def one(lane: int) -> tuple[int, Value]:
        operands = [lane_of(w, operand, lane) for operand in op.operands]
        return lane, w.op(op.code, operands, [type.element], op.attr, op.flags).result

    return _assembled(w, type, map(one, range(type.lanes)))


def _blend(w: Writer, ones: Value, a: Value, b: Value) -> Value:
    return w(ops.XOR, w(ops.AND, w(ops.XOR, a, b), ones), b)


def _select(w: Writer, op: Op) -> Value:
    mask, a, b = op.operands
    ones = w.to(ops.SEXT, mask, INTEGERS[a.type.bits])
    return w.cast(_blend(w, ones, w.bits(a), w.bits(b)), a.type)


def _splat(w: Writer, op: Op) -> Value:
    first = w.insert(constant(op.result.type, 0), op.operands[0], 0)
    return w.shuffle(first, first, [0] * first.type.lanes)


def _shuffle(w: Writer, op: Op) -> Value:
    lanes = op.operands[0].type.lanes
    picks = [(lane, pick) for lane, pick in enumerate(op.attr) if pick >= 0]
    scalars = ((lane, lane_of(w, op.operands[pick // lanes], pick % lanes)) for lane, pick in picks)
    return _assembled(w, op.result.type, scalars)


def _any(w: Writer, op: Op) -> Value:
    (mask,) = op.operands
    lanes = mask.type.lanes
    if lanes == 1:
        return mask
    total = w.to(ops.SEXT, mask, _carrier(w, lanes))
    while lanes := lanes // 2:
        halves = (w.shuffle(total, total, range(start, start + lanes)) for start in (0, lanes))
        total = w(ops.OR, *halves)
    return w(ops.NE, total, 0)


def _bitcast(w: Writer, op: Op) -> Value | None:
    """Between a scalar and a vector, as the lower half of a cast between vectors."""
    (x,), result = op.operands, op.result.type
    if (x.type.lanes == 1) == (result.lanes == 1):
        return None
    doubled = w.splat(x, 2) if x.type.lanes == 1 else w.shuffle(x, x, range(2 * x.type.lanes))
    cast = w.convert(ops.BITCAST, doubled, vector(result.element, 2 * result.lanes))
    return w.shuffle(cast, cast, range(result.lanes))


RECIPES: dict[Opcode, Recipe] = {
    ops.SELECT: _select,
    ops.SPLAT: _splat,
    ops.SHUFFLE: _shuffle,
    ops.ANY: _any,
    ops.BITCAST: _bitcast,
}
