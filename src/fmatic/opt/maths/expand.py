"""Replaces each `math` operation by the basic operations that compute it.

It runs before planning, so the planner vectorises and costs them like any other code. They are
strict whatever the flags, and the same for every target, so their results are too.
"""

from __future__ import annotations

from fmatic.ir import ops
from fmatic.ir.builder import Builder
from fmatic.ir.core import Function, Op, Region, Value
from fmatic.ir.errors import CompileError
from fmatic.machine.target import Target


def expand_maths(function: Function, target: Target) -> None:
    if any(op.code is ops.MATH for op in function.body.walk()):
        _expand_region(function.body, {})


def _expand_region(region: Region, replaced: dict[Value, Value]) -> None:
    before, region.ops = region.ops, []
    for op in before:
        op.operands = tuple([replaced.get(operand, operand) for operand in op.operands])
        if op.code is ops.MATH:
            replaced[op.result] = _expand(op, Builder(region, op.location))
            continue
        region.ops.append(op)
        for inner in op.regions:
            _expand_region(inner, replaced)


def _expand(op: Op, builder: Builder) -> Value:
    # Imported late, since most programs have no use for them.
    from fmatic.opt.maths.functions import FUNCTIONS
    from fmatic.opt.maths.terms import Term

    function = FUNCTIONS.get(op.attr)
    if function is None or function.__code__.co_argcount != len(op.operands):
        cause = f"no function `{op.attr}` takes {len(op.operands)} operands"
        raise CompileError(cause, op.location, f"The functions are {', '.join(FUNCTIONS)}.")
    return function(*(Term(builder, operand) for operand in op.operands)).value
