"""Jump threading: a branch that only makes a condition for the next goes straight to its arms.

    c = (x[i] < t) if ok[i] else False          if not ok[i]: goto no
    if c: A                                →    if not x[i] < t: goto no
    else: B                                     A; goto end
                                                no: B

That is how `and` and `or` arrive, where their second half reads memory.
"""

from __future__ import annotations

from collections import Counter

from fmatic.analysis.nesting import falls_through
from fmatic.ir import ops
from fmatic.ir.builder import Builder
from fmatic.ir.core import FALSE, TRUE, Function, Op, Region, Value
from fmatic.ir.ops import Effect


def thread_jumps(function: Function) -> None:
    branches = [op for op in function.body.walk() if op.code is ops.IF and op.attr is None]
    if any(op.operands[0].op and op.operands[0].op.code is ops.IF for op in branches):
        uses = Counter(value for op in function.body.walk() for value in op.operands)
        _thread_in(function.body, uses)


def _thread_in(region: Region, uses: Counter[Value]) -> None:
    block, region.ops = region.ops, []
    for op in block:
        for inner in op.regions:
            _thread_in(inner, uses)
        is_branch = op.code is ops.IF and op.attr is None
        if is_branch and (maker := _take_maker(region, op.operands[0], uses)):
            _thread(Builder(region, op.location), maker, op, uses)
        else:
            region.ops.append(op)


def _take_maker(region: Region, condition: Value, uses: Counter[Value]) -> Op | None:
    """Removes the `if` that gives only this condition, where just arithmetic has come since."""
    last = next((op for op in reversed(region.ops) if op.code.effect is not Effect.PURE), None)
    if last is None or last.code is not ops.IF or last.results != (condition,):
        return None
    if uses[condition] > 1:
        return None
    region.ops.remove(last)
    return last


def _thread(builder: Builder, maker: Op, branch: Op, uses: Counter[Value]) -> None:
    then, otherwise = branch.regions
    end = builder.block()
    end.take_over(branch.results)
    with builder.inside(end.regions[0]):
        no = builder.block()
        with builder.inside(no.regions[0]):
            yes = builder.block()
            _jump_from(yes.regions[0], maker, (yes, no), uses)
            builder.region.ops += then.ops
            if falls_through(then):
                builder.jump(end, *builder.region.ops.pop().operands)
        builder.region.ops += otherwise.ops


def _jump_from(region: Region, maker: Op, targets: tuple[Op, Op], uses: Counter[Value]) -> None:
    """Ends `region` with `maker`, which now jumps to the first target where it gave true."""
    maker.set_result_types(())
    region.ops += [maker, Op(ops.UNREACHABLE)]
    for arm in filter(falls_through, maker.regions):
        builder, (condition,) = Builder(arm, maker.location), arm.ops.pop().operands
        if condition is TRUE or condition is FALSE:
            builder.jump(targets[condition is FALSE])
        elif inner := _take_maker(arm, condition, uses):
            _jump_from(arm, inner, targets, uses)
        else:
            for side, target in zip(builder.if_(condition).regions, targets, strict=True):
                Builder(side).jump(target)
            builder.op(ops.UNREACHABLE)
