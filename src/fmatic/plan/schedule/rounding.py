"""Holds every schedule of a program to one rounding.

A step moves operations, and copies them, but never changes one. So all that a schedule can do to a
result is to add up a sum in another order, where the sum's flags allow that. The planner's own
choice depends only on the program and the target, and sets each sum's order. A schedule that is
replayed or tuned must have the same orders.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping

from fmatic.analysis.nesting import walk
from fmatic.analysis.reductions import reductions
from fmatic.ir import ops
from fmatic.ir.core import Function, Op
from fmatic.ir.ops import Opcode
from fmatic.ir.records import NamedTuple
from fmatic.ir.types import Type
from fmatic.plan.nest.band import Nest
from fmatic.plan.schedule.steps import IllegalStepError
from fmatic.plan.schedule.tile import Plan

_ROUNDING = (ops.FADD, ops.FMUL)  # of the ways to combine partial results
_INEXACT = {*_ROUNDING, *ops.SLOW, ops.FSUB, ops.FMA, ops.FMULADD, ops.PAIR_DOT, ops.FCONVERT}


class Order(NamedTuple):
    """All that decides how a sum rounds, if its terms are not taken one after another."""

    partial_sums: int = 1
    lanes: int = 0  # where their number matters: to the order of halving, or to the tail
    masked: bool = False  # the last terms go into the partial sums, and not into their total
    alternate: bool = False  # even and odd terms have vectors of their own
    window: tuple[int, int] | None = None  # `times` and `apart` of an unrolled loop

    def __str__(self) -> str:
        if self.window:
            return "takes {} terms at a time, {} apart".format(*self.window)
        lanes = f" in vectors of {self.lanes}" if self.lanes else ""
        lanes += ", even and odd apart" * self.alternate
        tail = ", with a masked tail" if self.masked else ""
        return f"keeps {self.partial_sums} partial sums{lanes}{tail}"


Orders = Mapping[Op, Order]  # by the source's loop


def may_reorder(loop: Op, function: Function) -> bool:
    """Whether two schedules of this loop could round in two ways."""
    sums = [op for op in walk([loop]) if op.code is ops.FOR and op.results and not op.attr.ways]
    found = (each for op in sums for each in reductions(op))
    return not function.ordered_sums and any(
        each and each.reorderable and each.combine in _ROUNDING for each in found
    )


def orders_of(plan: Plan, nest: Nest, source_of: Callable[[Op], Op]) -> Orders:
    orders = {}
    for axis in nest.splittable:
        if axis.ways or all(each.combine not in _ROUNDING for each in axis.reductions):
            continue
        if axis in plan.apart:
            orders[source_of(axis.loop)] = Order(window=(plan.unroll[axis], plan.apart[axis]))
        elif count := plan.factors.get(axis):
            width = plan.lanes.width if plan.lanes and axis in plan.lanes.axes else 0
            has_tail = axis.count is None or axis.count % count
            masked = bool(width and has_tail and plan.tails.masked)
            matters = masked or count.bit_count() > 1 or (nest.rereads and axis.count is None)
            alternate = bool(width and plan.lanes and plan.lanes.alternate and count >= 2 * width)
            width *= bool(matters or alternate)
            orders[source_of(axis.loop)] = Order(count, width, masked, alternate)
    return orders


def require_same(found: Orders, wanted: Orders) -> None:
    for loop in [*wanted, *found]:
        if found.get(loop) != wanted.get(loop):
            usual = wanted.get(loop) or "adds its terms one after another"
            reason = (
                f"they would change the rounding, since the sum over `{loop.attr.name}` {usual}"
            )
            raise IllegalStepError(None, reason)


def arithmetic_of(function: Function) -> set[tuple[Opcode, Type]]:
    """The kinds of operation in it that round, whatever their lanes."""
    found = [op for op in function.body.walk() if op.code in _INEXACT]
    narrowing = (op for op in found if op.result.type.bits <= op.operands[0].type.bits)
    kinds = {(op.code, op.result.type.element) for op in narrowing}
    sums = [x for op in function.body.walk() if op.code is ops.FOR for x in reductions(op) if x]
    return kinds | {(x.combine, x.identity.type.element) for x in sums if x.combine in _ROUNDING}


def check_arithmetic(before: set[tuple[Opcode, Type]], after: set[tuple[Opcode, Type]]) -> None:
    """Guards against a new kind of step that computes, or stages in another precision."""
    if added := after - before:
        raise AssertionError(f"planning has added operations that round: {added}")
