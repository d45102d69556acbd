"""Load speculation: moves loads out of a branch that only computes, so that it can be a select.

    for i in range(n):                     for i in range(n):
        y[i] = x[i] if ok[i] else 0    →       t = x[i]
                                               y[i] = t if ok[i] else 0

It needs a function whose subscripts are checked. There a load with no check left is in bounds
whatever a test of the loop's data says.
"""

from __future__ import annotations

from fmatic.analysis.nesting import falls_through, outermost_loops
from fmatic.ir import ops
from fmatic.ir.core import Constant, Function, Op, Region, Value
from fmatic.ir.ops import Effect

_FLOAT_TESTS = (ops.FEQ, ops.FNE, ops.FLT, ops.FLE)
_MOST_LOADS = 4  # of one branch
_LARGEST_ARM = 24


def speculate_loads(function: Function) -> bool:
    return function.bounds_checked and _speculate_within(function.body)


def _speculate_within(region: Region) -> bool:
    changes = []
    for loop in outermost_loops(region):
        body = loop.regions[0]
        if any(op.code is ops.FOR for op in body.walk()):
            changes.append(_speculate_within(body))
        else:
            own = {result for op in body.walk() for result in op.results}
            changes.append(_speculate(body, own, set(body.params[1:])))
    return any(changes)


def _speculate(region: Region, own: set[Value], data: set[Value]) -> bool:
    """`data` gathers what depends on memory or on carried values."""
    block, region.ops, changed = region.ops, [], False
    # What only decides another branch stays a branch, so its loads had best wait.
    conditions = {op.operands[0] for op in block if op.code is ops.IF}
    for op in block:
        if op.code is ops.IF and conditions.isdisjoint(op.results):
            for holds, arm in zip((True, False), op.regions, strict=True):
                changed |= _speculate(arm, own, data)
                if op.attr is None and op.operands[0] in own and _tests_data(op.operands[0], holds):
                    taken = _take_loads(arm, data)
                    region.ops += taken
                    changed |= bool(taken)
        if op.code.effect is not Effect.PURE or not data.isdisjoint(op.operands):
            data.update(op.results)
        region.ops.append(op)
    return changed


def _tests_data(condition: Value, holds: bool) -> bool:
    """Whether it says nothing of any subscript."""
    test = condition.op
    if test is None or test.code is not (ops.NE if holds else ops.EQ):
        return test is not None and test.code in _FLOAT_TESTS
    return all(isinstance(x, Constant) or (x.op and x.op.code is ops.LOAD) for x in test.operands)


def _take_loads(arm: Region, data: set[Value]) -> list[Op]:
    """With their addresses, unless one is a gather, or the arm does more than a little sum."""
    loads = [op for op in arm.ops if op.code is ops.LOAD]
    others = [op for op in arm.ops[:-1] if op.code is not ops.LOAD]
    if len(loads) > _MOST_LOADS or len(others) > _LARGEST_ARM or not falls_through(arm):
        return []
    if any(op.code.effect is not Effect.PURE or op.code in ops.SLOW for op in others):
        return []
    if any(op.attr.volatile or op.operands[0] in data for op in loads):
        return []
    wanted, taken = {op.result for op in loads}, list[Op]()
    for op in reversed(arm.ops[:-1]):
        if op.result in wanted:
            wanted.update(op.operands)
            taken.insert(0, op)
    arm.ops = [op for op in arm.ops if op not in taken]
    return taken
