"""A plan in words and figures, for `explain`."""

from __future__ import annotations

from dataclasses import KW_ONLY, field

from fmatic.analysis.nesting import walk
from fmatic.ir.core import Op, Region
from fmatic.ir.records import record
from fmatic.ir.remarks import Remark
from fmatic.plan.nest.band import Nest
from fmatic.plan.schedule.search import Ranked
from fmatic.plan.schedule.tile import Plan


@record
class PlanRemark(Remark):
    """Figures are for one run of the nest, with run-time extents at their typical values."""

    _: KW_ONLY
    cycles: float
    bounds: dict[str, float]  # cycles that each resource of the core would take
    memory: dict[str, float]  # and each level that the data comes from
    runs: float  # of the nest in one call
    names: tuple[str, ...]  # of its loops
    counts: dict[Op, float] = field(repr=False)  # that the figures assume for those loops
    loop: Op = field(repr=False)  # the nest as it was
    region: Region = field(repr=False)  # where it stood
    expansion: frozenset[Op] = field(repr=False)  # all that took its place


@record
class PartsRemark(Remark):
    """A nest whose parts were planned on their own. The text says how it was rebuilt, if it was."""

    _: KW_ONLY
    memory: dict[str, float]  # cycles that one run takes to fetch its data, by level
    runs: float
    expansion: frozenset[Op] = field(repr=False)


def describe_parts(how: str, memory: dict[str, float], runs: float, parts: list[Op]) -> PartsRemark:
    return PartsRemark("plan", how, memory=memory, runs=runs, expansion=frozenset(walk(parts)))


def describe(
    nest: Nest, ranked: Ranked, runs: float, loop: Op, region: Region, start: int
) -> PlanRemark:
    """The expansion of `loop` is what `region` holds from `start` on."""
    estimate = ranked.estimate
    return PlanRemark(
        "plan",
        "; ".join(_phrases(estimate.plan)),
        next(reversed(nest.axes)).location,
        cycles=ranked.cycles,
        bounds={name: n * estimate.tiles for name, n in estimate.cost.bounds.items()},
        memory=ranked.memory,
        runs=runs,
        names=tuple(dict.fromkeys(axis.name for axis in nest.axes.values())),
        counts={axis.loop: axis.extent for axis in nest.axes.values()},
        loop=loop,
        region=region,
        expansion=frozenset(walk(region.ops[start:])),
    )


def _phrases(plan: Plan) -> list[str]:
    phrases = []
    if plan.order[1:]:
        phrases.append("in the order " + ", ".join(axis.name for axis in plan.order))
    if lanes := plan.lanes:
        span = f", {lanes.span} of {lanes.axes[-1].name} at a time" if lanes.axes[1:] else ""
        padding = f", in blocks of {lanes.pitch} columns" if lanes.pitch else ""
        padding += f" after the first {lanes.whole}" if lanes.whole else ""
        padding += ", even and odd apart" if lanes.alternate else ""
        names = " and ".join(axis.name for axis in lanes.axes)
        phrases.append(f"{lanes.width} lanes over {names}{span}{padding}")
    else:
        phrases.append("scalar")
    if plan.factors:
        phrases.append("tile " + " × ".join(f"{n} {axis.name}" for axis, n in plan.factors.items()))
    phrases += [f"{axis.name} split among lanes or registers" for axis in plan.joined]
    if unrolled := [f"{axis.name} by {n}" for axis, n in plan.unroll.items() if n > 1]:
        phrases.append("unrolled " + ", ".join(unrolled))
    phrases += [f"{percent}% of broadcasts loaded" for percent in plan.broadcasts.values()]
    return phrases
