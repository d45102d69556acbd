"""Takes a condition off the recurrence of a sum that must stay in order.

    for v in x:          →    for v in x:
        if v > 0: s += v          s += v if v > 0 else -0.0

Adding a negative zero changes no float, but for a signalling NaN, which only WebAssembly shows.
Each step then waits for an addition alone, and the terms can be computed in vectors.
"""

from __future__ import annotations

from collections import Counter
from math import isnan

from fmatic.analysis.nesting import falls_through, walk
from fmatic.analysis.reductions import reductions
from fmatic.ir import ops
from fmatic.ir.builder import Builder
from fmatic.ir.core import Constant, Function, Op, Value, constant
from fmatic.opt.loops.editing import before


def select_terms(function: Function) -> bool:
    uses = Counter(value for op in function.body.walk() for value in op.operands)
    loops = [op for op in function.body.walk() if op.code is ops.FOR and not op.attr.cold]
    changed = False
    for loop in [loop for loop in loops if falls_through(loop.regions[0])]:
        body = loop.regions[0]
        slots = [slot for slot, x in enumerate(body.ops[-1].operands) if _is_float_select(x)]
        if not slots or (all(x and x.reorderable for x in reductions(loop))):
            continue  # in vectors, a select is just the mask of the addition
        tied = set(body.params[1:])
        for op in body.ops:
            if any(not tied.isdisjoint(each.operands) for each in walk([op])):
                tied.update(op.results)
        for slot in slots:
            total, later = body.params[slot + 1], body.ops[-1].operands[slot]
            start = loop.operands[slot + 1]
            is_quiet = isinstance(start, Constant) and not any(map(isnan, start.values))
            adds = later.op in body.ops and _adds(later, total, tied, uses, is_last=True)
            if later.op and adds and (is_quiet or function.bounds_checked):
                with before(body, later.op) as builder:
                    term = _term(builder, later, total)
                later.op.code, later.op.operands = ops.FADD, (total, term)
                changed = True
    return changed


def _is_float_select(value: Value) -> bool:
    return value.type.is_float and value.op is not None and value.op.code is ops.SELECT


def _adds(
    value: Value, total: Value, tied: set[Value], uses: Counter[Value], *, is_last: bool = False
) -> bool:
    """Whether `value` is `total` and at most one term, which waits for no carried value."""
    op = value.op
    if value is total or op is None or not (is_last or uses[value] == 1):
        return value is total
    if op.code is ops.SELECT:
        condition, *sides = op.operands
        return condition not in tied and all(_adds(x, total, tied, uses) for x in sides)
    if op.code is ops.FADD or op.code is ops.FSUB:
        first, second = op.operands[:: -1 if op.code.commutes and op.operands[1] is total else 1]
        return first is total and second not in tied
    return False


def _term(builder: Builder, value: Value, total: Value) -> Value:
    op: Op | None = value.op
    if op is None:
        return constant(total.type, -0.0)
    if op.code is ops.SELECT:
        sides = [_term(builder, side, total) for side in op.operands[1:]]
        return builder.apply(ops.SELECT, op.operands[0], *sides)
    term = op.operands[op.operands[0] is total]
    return builder.apply(ops.FNEG, term) if op.code is ops.FSUB else term
