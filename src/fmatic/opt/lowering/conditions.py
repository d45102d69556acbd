"""Short-circuit lowering: tests the halves of a condition one after the other.

    if (0 < x) & (x < 1): A   →   if 0 < x:
                                      if x < 1: A

So too for a check of `a or b`, which then looks at `b` only in its rare arm.

A comparison fuses with its branch, while two that meet in an `and` must each become a number first.
"""

from __future__ import annotations

from fmatic.ir import ops
from fmatic.ir.clone import Cloner
from fmatic.ir.core import Function, Op, Region
from fmatic.ir.ops import Effect
from fmatic.opt.scalar.dce import remove_dead_code


def split_conditions(function: Function) -> None:
    """Only where the other arm is bare, so that nothing is copied."""
    moved = False
    for op in list(function.body.walk()):
        while _is_check(op) and (either := op.operands[0].op) and either.code is ops.OR:
            first, second = either.operands
            passed, failed = op.regions
            # A copy of the second test, so that the usual path need not make it.
            again = (
                [Cloner().op(second.op)]
                if second.op and second.op.code.effect is Effect.PURE
                else []
            )
            tested = again[0].result if again else second
            inner = Op(
                ops.IF, [tested], (), op.attr, location=op.location, regions=(_holding(), failed)
            )
            op.operands, op.regions, moved = (first,), (passed, _holding(*again, inner)), True
        while op.code is ops.IF and (both := op.operands[0].op) and both.code is ops.AND:
            taken, other = op.regions
            if op.attr is not None or len(other.ops) > 1 or other.ops[0].code is not ops.YIELD:
                break
            first, second = both.operands
            types, regions = [x.type for x in op.results], (taken, Cloner().region(other))
            inner = Op(ops.IF, [second], types, location=op.location, regions=regions)
            op.operands, op.regions = (first,), (_holding(inner), other)
    if moved:
        remove_dead_code(function)


def _is_check(op: Op) -> bool:
    is_rare = op.code is ops.IF and op.attr is not None and not op.results
    return is_rare and op.regions[0].ops[0].code is ops.YIELD


def _holding(*members: Op) -> Region:
    region = Region()
    region.ops = [*members, Op(ops.YIELD, members[-1].results if members else ())]
    return region
