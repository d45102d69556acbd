"""Exact rewrites of operations that move lanes.

Two shuffles become one only where nothing is left of either: whoever chose them knew their cost.
"""

from __future__ import annotations

from collections.abc import Callable

from fmatic.ir import ops
from fmatic.ir.core import Op, Value
from fmatic.ir.ops import Opcode
from fmatic.ir.types import BOOL, PTR, vector
from fmatic.opt.rules.pattern import Emit

_FARTHEST = 64  # operations to follow a lane through, which keeps a long chain linear


def _extract(op: Op, emit: Emit) -> Value | None:
    """Reads the lane where it was made."""
    value, lane = op.operands[0], op.attr
    for _ in range(_FARTHEST):
        source = value.op
        if source is None:
            break
        if source.code is ops.SPLAT or (source.code is ops.INSERT and source.attr == lane):
            return source.operands[-1]
        if source.code is ops.INSERT:
            value = source.operands[0]
        elif source.code is ops.SHUFFLE and source.attr[lane] >= 0:
            value, lane = _picked(source, lane)
        else:
            break
    else:
        return None
    if value is op.operands[0]:
        return None
    return emit(Op(ops.EXTRACT, (value,), (op.result.type,), lane, location=op.location))


def _picked(shuffle: Op, lane: int) -> tuple[Value, int]:
    side, lane = divmod(shuffle.attr[lane], shuffle.operands[0].type.lanes)
    return shuffle.operands[side], lane


def _insert(op: Op, emit: Emit) -> Value | None:
    """Putting a lane back changes nothing."""
    vector, source = op.operands[0], op.operands[1].op
    if (
        source
        and source.code is ops.EXTRACT
        and (*source.operands, source.attr) == (vector, op.attr)
    ):
        return vector
    return None


def _splat(op: Op, emit: Emit) -> Value | None:
    """A lane is spread from its own vector, and bits as the type that they first had."""
    source, type = op.operands[0].op, op.result.type
    if source is not None and source.code is ops.BITCAST:
        original = source.operands[0].type
        if original.lanes == 1 and original is not PTR:
            wide = vector(original, type.lanes)
            spread = emit(Op(ops.SPLAT, source.operands, (wide,), location=op.location))
            return emit(Op(ops.BITCAST, (spread,), (type,), location=op.location))
    if source is None or source.code is not ops.EXTRACT or type.element is BOOL:
        return None
    picks = (source.attr,) * type.lanes
    return emit(Op(ops.SHUFFLE, source.operands * 2, (type,), picks, location=op.location))


def _shuffle(op: Op, emit: Emit) -> Value | None:
    a, b = op.operands
    lanes = a.type.lanes
    if max(op.attr) < lanes:
        op.operands = a, a
    elif a is b or all(pick < 0 or pick >= lanes for pick in op.attr):
        op.operands, op.attr = (b, b), tuple([p - lanes if p >= lanes else p for p in op.attr])
    else:
        return None
    value, type, picks = op.operands[0], op.result.type, op.attr
    source = value.op
    if value.type is type and (_is_identity(picks, 0) or (source and source.code is ops.SPLAT)):
        return value
    if source and source.code is ops.SHUFFLE and source.operands[0].type is type:
        composed = tuple([source.attr[pick] if pick >= 0 else -1 for pick in picks])
        for side, original in enumerate(source.operands):
            if _is_identity(composed, side * type.lanes):
                return original
    return None


def _is_identity(picks: tuple[int, ...], first: int) -> bool:
    return all(pick in (lane, -1) for lane, pick in enumerate(picks, first))


LANE_RULES: dict[Opcode, Callable[[Op, Emit], Value | None]] = {
    ops.EXTRACT: _extract,
    ops.INSERT: _insert,
    ops.SPLAT: _splat,
    ops.SHUFFLE: _shuffle,
}
