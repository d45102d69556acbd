"""Takes a condition off the recurrence of a sum that must stay in order.

    for v in x:          →    for v in x:
        if v > 0: s += v          s += v if v > 0 else -0.0

Adding a negative zero changes no float, but for a signalling NaN, which only WebAssembly shows.
Each step then waits for an addition alone, and the terms can be computed in vectors.
"""

from __future__ import annotations

from math import isnan

from fmatic.analysis.nesting import Nesting, falls_through, walk
from fmatic.analysis.reductions import reductions
from fmatic.ir import ops
from fmatic.ir.core import Constant, Function, Op, Value, constant
from fmatic.opt.loops.editing import before


def select_terms(function: Function) -> bool:
    nesting, changed = Nesting(function), False
    for loop in [loop for loop in nesting.loops.values() if not loop.attr.cold]:
        body = loop.regions[0]
        ends = body.ops[-1].operands if falls_through(body) else ()
        slots = [slot for slot, x in enumerate(ends) if x.type.is_float and _sides(x)]
        if not slots or all(x and x.reorderable for x in reductions(loop)):
            continue  # in vectors, a select is just the mask of the addition
        tied = set(body.params[1:])
        for op in body.walk():
            if any(not tied.isdisjoint(each.operands) for each in walk([op])):
                tied.update(op.results)
        for slot in slots:
            total, later, start = body.params[slot + 1], ends[slot], loop.operands[slot + 1]
            is_quiet = isinstance(start, Constant) and not any(map(isnan, start.values))
            if (is_quiet or function.bounds_checked) and _adds(later, total, tied, nesting):
                with before(body, end := body.ops[-1]) as builder:
                    later = builder.apply(ops.FADD, total, _term(later, total, nesting))
                end.operands = (*end.operands[:slot], later, *end.operands[slot + 1 :])
                changed = True
    return changed


def _sides(value: Value) -> list[tuple[Op, int]]:
    """Where a select or a branch takes `value` from: operations, and which of their operands."""
    op = value.op
    if op is not None and op.code is ops.IF and all(map(falls_through, op.regions)):
        return [(arm.ops[-1], op.results.index(value)) for arm in op.regions]
    return [(op, 1), (op, 2)] if op is not None and op.code is ops.SELECT else []


def _adds(value: Value, total: Value, tied: set[Value], nesting: Nesting) -> bool:
    """Whether `value` is `total` and at most one term, which waits for no carried value."""
    op = value.op
    if value is total or op is None or nesting.uses[value] > 1:
        return value is total
    if sides := _sides(value):
        chosen = [user.operands[place] for user, place in sides]
        return op.operands[0] not in tied and all(_adds(x, total, tied, nesting) for x in chosen)
    if op.code is ops.FADD or op.code is ops.FSUB:
        first, second = op.operands[:: -1 if op.code.commutes and op.operands[1] is total else 1]
        return first is total and second not in tied
    return False


def _term(value: Value, total: Value, nesting: Nesting) -> Value:
    """Makes the selects and branches on the way give the term, and no longer the sum."""
    op = value.op
    if op is None:
        return constant(total.type, -0.0)
    for user, place in (sides := _sides(value)):
        term = _term(user.operands[place], total, nesting)
        user.operands = (*user.operands[:place], term, *user.operands[place + 1 :])
    if op.code is ops.FSUB:
        op.code, op.operands = ops.FNEG, op.operands[1:]
    return value if sides or op.code is ops.FNEG else op.operands[op.operands[0] is total]
