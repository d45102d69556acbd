"""A plan in words and figures, for `explain`."""

from __future__ import annotations

from dataclasses import dataclass, field

from fmatic.ir.remarks import Remark
from fmatic.plan.nest import Nest
from fmatic.plan.search import Ranked
from fmatic.plan.tile import Plan


@dataclass(frozen=True, slots=True)
class PlanRemark(Remark):
    """Figures are for one run of the nest, with run-time extents at their typical values."""

    cycles: float = 0.0
    bounds: dict[str, float] = field(default_factory=dict)  # cycles that each resource would take
    registers: float = 0.0
    runs: float = 1.0  # of the nest in one call


def describe(nest: Nest, ranked: Ranked, runs: float) -> PlanRemark:
    estimate = ranked.estimate
    bounds = {name: cycles * estimate.tiles for name, cycles in estimate.cost.bounds.items()}
    return PlanRemark(
        "plan",
        "; ".join(_phrases(estimate.plan)),
        next(iter(nest.axes)).location,
        ranked.cycles,
        bounds | ranked.memory,
        estimate.registers,
        runs,
    )


def _phrases(plan: Plan) -> list[str]:
    phrases = []
    if plan.order:
        phrases.append("loops " + ", ".join(axis.name for axis in plan.order))
    if lanes := plan.lanes:
        span = f", {lanes.span} of {lanes.axes[-1].name} at a time" if lanes.axes[1:] else ""
        padding = f", in blocks of {lanes.pitch} columns" if lanes.pitch else ""
        padding += f" after the first {lanes.whole}" if lanes.whole else ""
        names = " and ".join(axis.name for axis in lanes.axes)
        phrases.append(f"{lanes.width} lanes over {names}{span}{padding}")
    else:
        phrases.append("scalar")
    if plan.factors:
        phrases.append("tile " + " × ".join(f"{n} {axis.name}" for axis, n in plan.factors.items()))
    if plan.split:
        phrases.append(f"{plan.split.name} split among lanes or registers")
    if unrolled := [f"{axis.name} by {n}" for axis, n in plan.unroll.items() if n > 1]:
        phrases.append("unrolled " + ", ".join(unrolled))
    return phrases
