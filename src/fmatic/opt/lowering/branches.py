"""Reverse if-conversion: makes branches of the selects that keep a record, where that is cheaper.

    for i in range(n):                         for i in range(n):
        at = i if x[i] > x[at] else at    →        if x[i] > x[at]:
                                                       at = i

A select must wait for its condition, and here the condition for the select before. A branch is
predicted, and so takes the condition off the recurrence. It costs a misprediction at each new
record, of which n values in random order have about 1 + ln n.
"""

from __future__ import annotations

from collections.abc import Iterator
from itertools import groupby
from math import log

from fmatic.analysis.nesting import falls_through
from fmatic.ir import ops
from fmatic.ir.builder import Builder
from fmatic.ir.core import Function, Op, Region, Value, known_int
from fmatic.ir.ops import Effect
from fmatic.machine.cpu import Kind
from fmatic.machine.target import Target

_USUAL_COUNT = 32  # of a loop that says nothing about its own
_BRANCH = 1.0  # cycles that an iteration takes even so
_EXPANDED = 4.0  # cycles, of an operation that the target makes from others


def restore_branches(function: Function, target: Target) -> None:
    for loop in [op for op in function.body.walk() if op.code is ops.FOR and op.results]:
        count = max(known_int(loop.operands[0]) or loop.attr.estimate or _USUAL_COUNT, 1)
        price = _BRANCH + target.cpu.misprediction * (1 + log(count)) / count
        body = loop.regions[0]
        carried = zip(body.params[1:], body.ops[-1].operands, strict=False)
        slow = {
            op.operands[0]
            for param, later in carried
            for op in _makers(later)
            if _keeps_record(op, param) and _wait(loop, param, op, target) > price
        }
        arms = (
            [arm for op in body.walk() if op.code is ops.IF for arm in op.regions] if slow else []
        )
        for region in [body, *arms] if slow else ():
            _branch_on(region, slow)


def _makers(value: Value) -> Iterator[Op]:
    """What computes `value`, in whichever arm of a branch."""
    op = value.op
    if op is not None and op.code is ops.IF:
        for arm in filter(falls_through, op.regions):
            yield from _makers(arm.ops[-1].operands[op.results.index(value)])
    elif op is not None:
        yield op


def _keeps_record(op: Op, param: Value) -> bool:
    """A minimum or maximum is one instruction, or two with no wait between them."""
    if op.code is not ops.SELECT or param not in op.operands[1:] or param.type.lanes > 1:
        return False
    test = op.operands[0].op
    return test is not None and set(test.operands) != set(op.operands[1:])


def _wait(loop: Op, param: Value, select: Op, target: Target) -> float:
    """The cycles from `param` through the condition to the select's result, if it leads there."""
    ready = {param: 0.0}
    for op in loop.regions[0].walk():
        inputs = op.operands[:1] if op is select else op.operands
        if waits := [ready[value] for value in inputs if value in ready]:
            ready.update(dict.fromkeys(op.results, max(waits) + _latency(op, target)))
    return ready.get(select.result, 0.0)


def _latency(op: Op, target: Target) -> float:
    if op.code.effect is Effect.READ:
        return target.cpu.timing(Kind.LOAD).latency
    if op.code.effect is not Effect.PURE or op.code is ops.ELEMENT or op.code is ops.OFFSET:
        return 0.0
    if not target.supports(op):
        return _EXPANDED
    return max([target.cpu.timing(kind).latency for kind in target.kinds(op)], default=0.0)


def _branch_on(body: Region, conditions: set[Value]) -> None:
    """Neighbouring selects on one condition share a branch."""
    block, body.ops = body.ops, []
    for condition, run in groupby(block, lambda op: op.code is ops.SELECT and op.operands[0]):
        selects = list(run)
        if not condition or condition not in conditions:
            body.ops += selects
            continue
        branch = Builder(body, selects[0].location).if_(condition)
        branch.take_over(select.result for select in selects)
        for side, arm in enumerate(branch.regions, 1):
            chosen: dict[Value, Value] = {}
            for select in selects:
                chosen[select.result] = chosen.get(select.operands[side], select.operands[side])
            Builder(arm).yield_(*chosen.values())
