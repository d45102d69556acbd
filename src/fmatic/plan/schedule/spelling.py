"""The steps that stand for a `Plan`. `tiling.py` reads them back."""

from __future__ import annotations

from fmatic.plan.nest.band import Axis, Nest
from fmatic.plan.schedule.steps import (
    Broadcast,
    PartialSums,
    Reorder,
    Step,
    Steps,
    Tail,
    Unroll,
    Vectorise,
)
from fmatic.plan.schedule.tile import Lanes, Plan, Tails


def steps_of(plan: Plan, nest: Nest) -> Steps:
    names, lanes = nest.loop_names, plan.lanes
    steps: list[Step] = []
    if plan.order[1:]:
        steps.append(Reorder(tuple([names[axis] for axis in plan.order])))
    if lanes:
        loops, span = tuple([names[axis] for axis in lanes.axes]), lanes.span
        steps.append(Vectorise(loops, lanes.width, 0 if span == lanes.width else span, *lanes[3:]))
    for axis, factor in plan.factors.items():
        if axis.reductions:
            steps.append(PartialSums(names[axis], factor))
        elif (times := factor // unit_of(lanes, axis)) > 1:
            steps.append(Unroll(names[axis], times))
    unrolled = [(axis, times) for axis, times in plan.unroll.items() if times > 1]
    steps += [Unroll(names[axis], times, plan.apart.get(axis, 0)) for axis, times in unrolled]
    steps += [Broadcast(nest.array_names[root], n) for root, n in plan.broadcasts.items()]
    if lanes and plan.tails != Tails():
        steps.append(Tail(names[lanes.axes[-1]], *plan.tails))
    return tuple(steps)


def unit_of(lanes: Lanes | None, axis: Axis) -> int:
    """The iterations of `axis` that the lanes alone take."""
    if not lanes or axis not in lanes.axes:
        return 1
    return lanes.span if axis is lanes.axes[-1] else axis.extent
