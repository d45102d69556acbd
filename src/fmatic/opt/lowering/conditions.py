"""Short-circuit lowering: tests the halves of a condition one after the other.

    if (0 < x) & (x < 1): A   →   if 0 < x:
                                      if x < 1: A

A comparison fuses with its branch, while two that meet in an `and` must each become a number first.
"""

from __future__ import annotations

from fmatic.ir import ops
from fmatic.ir.core import Function, Op, Region


def split_conditions(function: Function) -> None:
    """Only where the other arm is bare, so that nothing is copied."""
    for op in list(function.body.walk()):
        while op.code is ops.IF and (both := op.operands[0].op) and both.code is ops.AND:
            taken, other = op.regions
            if (
                op.results
                or op.attr is not None
                or len(other.ops) > 1
                or other.ops[0].code is not ops.YIELD
            ):
                break
            first, second = both.operands
            inner = Op(ops.IF, [second], location=op.location, regions=(taken, _holding()))
            op.operands, op.regions = (first,), (_holding(inner), other)


def _holding(*members: Op) -> Region:
    region = Region()
    region.ops = [*members, Op(ops.YIELD)]
    return region
