"""Partial unrolling of the short scalar recurrences that planning leaves.

    for i in range(16):    →   for i in range(0, 16, 2):
        p = p * x + c[i]           p = (p * x + c[i]) * x + c[i + 1]

Nothing shortens such a chain, but the fewer instructions each step takes, the further the CPU sees
past it, to the work that follows and that could start meanwhile.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

from fmatic.ir import ops
from fmatic.ir.builder import Builder
from fmatic.ir.core import Function, Op, Region, Value, known_int
from fmatic.late import Late

if TYPE_CHECKING:
    from fmatic.opt.loops import editing
else:
    editing = Late("fmatic.opt.loops.editing")

_SHIFT = 2
_FACTOR = 1 << _SHIFT
_LARGEST_BODY = 24
_LONG = 256  # iterations
_UNSUITED = (ops.FOR, ops.LOOP, ops.BLOCK, ops.JUMP, ops.RETURN, ops.UNREACHABLE, ops.CALL)


def unroll_recurrences(function: Function) -> None:
    _unroll_in(function.body)


def _unroll_in(region: Region) -> None:
    old, region.ops = region.ops, []
    for op in old:
        if op.code is ops.FOR and _is_short_recurrence(op):
            _unroll(Builder(region, op.location), op)
        elif op.code is not ops.FOR or not op.attr.cold:
            for inner in op.regions:
                _unroll_in(inner)
        region.ops.append(op)


def _is_short_recurrence(loop: Op) -> bool:
    """In a float that it carries, or in the memory that it updates."""
    body = loop.regions[0]
    if loop.attr.cold or known_int(loop.operands[0]) is not None or len(body.ops) > _LARGEST_BODY:
        return False
    inside = list(body.walk())
    codes = {op.code for op in inside}
    rare = sum(len(op.regions[1].ops) for op in inside if op.code is ops.IF and op.attr is not None)
    if len(inside) - rare > _LARGEST_BODY or not codes.isdisjoint(_UNSUITED):
        return False
    if any(value.type.lanes > 1 for op in inside for value in op.operands + op.results):
        return False
    if codes.isdisjoint((ops.IF, ops.CHECK)) and loop.results:
        return bool(loop.attr.recovered) and any(result.type.is_float for result in loop.results)
    return ops.STORE in codes and (loop.attr.estimate or 0) >= _LONG


def _unroll(builder: Builder, loop: Op) -> None:
    """Builds the whole groups of steps, and leaves the rest to `loop`."""
    body, (count, *initial) = loop.regions[0], loop.operands

    def group(index: Value, carried: Sequence[Value]) -> Sequence[Value]:
        first = builder.mul(index, _FACTOR)
        for step in range(_FACTOR):
            carried = editing.paste(builder, body, [builder.add(first, step), *carried])
        return carried

    count = builder.integer(ops.SMAX, count, 0)
    groups = builder.integer(ops.LSHR, count, _SHIFT)
    carried = builder.counted(groups, initial, group, replace(loop.attr, estimate=None))
    done = builder.mul(groups, _FACTOR)
    loop.operands = (builder.sub(count, done), *carried)
    rest = Region(param.type for param in body.params)
    with builder.inside(rest) as (index, *carried_on):
        builder.yield_(*editing.paste(builder, body, [builder.add(done, index), *carried_on]))
    loop.regions = (rest,)
