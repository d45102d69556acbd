"""The cycles that a nest spends moving data between levels of memory, in a given loop order."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from itertools import pairwise
from math import prod

from fmatic.analysis.linear import Linear
from fmatic.ir.core import Value
from fmatic.ir.records import NamedTuple
from fmatic.machine.cpu import CACHE_LINE, Cpu
from fmatic.plan.nest.band import Axis
from fmatic.plan.nest.summary import FAR, Stream, Summary
from fmatic.plan.schedule.tile import Plan

NEARLY = 8  # bytes off a distance that crowds a cache, that still crowd it
_USABLE = 0.7  # of a cache, before conflicts evict what is wanted again
_RESTART = 96  # bytes' worth of time lost at each jump, until the prefetcher catches up
_LONE_STREAM = 0.25  # how much longer memory takes to serve one stream than many
_WHOLE_ROW = 4 * CACHE_LINE  # from which a run is taken to be all that an unknown step passes
_FAR_ROW = 1 << 10  # bytes
_LATE = (1.0, 2.0)  # cycles that a line costs, unfetched, for missing the first and second cache
_FIRST_LINES = 8  # of a run, after which the prefetcher has caught up
_REVISITS = 0.8  # the power of their number, of irregular accesses that find a line of their own


class Walk(NamedTuple):
    """The way in which a schedule goes through memory."""

    loops: Sequence[tuple[Axis, float]]  # outermost first, with the iterations in one trip of each
    visit: Mapping[Axis, float]  # the iterations whose data is fetched side by side
    staged: frozenset[Value] = frozenset()  # arrays whose rows are copied one by one
    streamed: Value | None = None  # an array that is written without being read
    parts: int = 1  # far apart, that it goes through side by side


def walk_of(plan: Plan) -> Walk:
    visit: dict[Axis, float] = {axis: plan.factors.get(axis, 1) for axis in plan.order}
    looped = [axis for axis in plan.order if axis.extent > visit[axis]]
    loops = [(axis, plan.factors.get(axis, 1)) for axis in (*plan.order, *plan.joined)]
    return Walk(loops, visit | {**plan.factors} | {axis: axis.extent for axis in looped[-1:]})


def crowds(distance: int, period: int) -> bool:
    """Whether rows this far apart keep falling into the same few sets of a cache."""
    return (distance + NEARLY) % period <= 2 * NEARLY


def row_gap(steps: Mapping[Axis, Linear]) -> Linear:
    """The bytes from one row of an array to the next: its second shortest step."""

    def length(step: Linear) -> tuple[int, int]:
        return max(map(len, step.terms), default=0), abs(step.offset) + sum(
            map(abs, step.terms.values())
        )

    return sorted([*steps.values()] or [Linear()], key=length)[:2][-1]


def _footprint(
    stream: Stream, extents: Mapping[Axis, float], wary: bool
) -> tuple[float, float, int]:
    """The runs of neighbouring bytes that it touches: how many, how long, and how far apart."""
    run: float = stream.run
    runs, gap, partial = 1.0, 0, False
    for step, axis in stream.strides:
        extent = extents.get(axis, 1)
        # A step that only the running program knows is taken to be one whole row.
        follows = step >= FAR and runs == 1 and run >= _WHOLE_ROW and not (wary and partial)
        if step <= run + CACHE_LINE or follows:
            run += min(step, run + CACHE_LINE) * (extent - 1)
        else:
            runs, gap = runs * extent, gap or step * (extent > 1)
        partial |= extent < axis.extent
    if wanders := stream.first.wanders:
        runs *= prod([n for axis, n in extents.items() if axis.field & wanders]) ** _REVISITS
    return runs, run, gap


def traffic(summary: Summary, walk: Walk, *, wary: bool = False) -> dict[str, float]:
    """Cycles for each level that the data comes from.

    Tiles are ranked without being `wary`, since they meet the same memory. Restructuring is there
    to avoid what that adds: crowded sets, streams that the prefetcher loses, and lines that are
    read only to be overwritten.
    """
    cpu = summary.target.cpu
    streams = [stream for stream in summary.streams if not stream.private]
    extents: dict[Axis, float] = {axis: axis.extent for axis in summary.nest.axes.values()}
    slowness = _slowness(streams, walk, extents | {**walk.visit}, cpu, wary)
    # From the whole nest inwards: what one run of each loop touches, and how many runs there are.
    scopes, repeats = [], 1.0
    for axis, size in (*walk.loops, (None, 0)):
        held: dict[Value, float] = {}
        moved: dict[tuple[Value, bool], float] = {}
        for stream in streams:
            root, (runs, run, gap) = stream.first.root, _footprint(stream, extents, wary)
            is_crowded = wary and runs > 1 and root not in walk.staged
            held[root] = runs * max(run, _room(gap, cpu) if is_crowded else CACHE_LINE)
            moved[root, stream.first.stores] = runs * (max(run, CACHE_LINE) + _RESTART * (runs > 1))
        far = sum([size * slowness[key] for key, size in moved.items()])
        scopes.append((sum(held.values()), sum(moved.values()) * repeats, far * repeats))
        if axis is not None:
            repeats *= extents[axis] / min(size, extents[axis])
            extents[axis] = min(size, extents[axis])
    cycles = {}
    for cache, source in pairwise(cpu.levels):
        fitting = [n for n, (size, *_) in enumerate(scopes) if size <= cache.capacity * _USABLE]
        if fitting[:1] != [0]:
            # What fits is still there on the next step of the loop around it.
            _, near, far = scopes[fitting[0] - 1 if fitting else -1]
            cycles[source.name] = (near if cache is cpu.levels[0] else far) / source.bytes_per_cycle
    return cycles


def stalls(summary: Summary, plan: Plan) -> float:
    """The cycles that tiles wait, where their own loops go down many rows for a piece of each.

    No prefetcher follows that, so each line comes late. Packing such an operand avoids it.
    """
    cpu, nest, cycles = summary.target.cpu, summary.nest, 0.0
    whole: dict[Axis, float] = {axis: axis.extent for axis in nest.axes.values()}
    tile = whole | {axis: plan.factors.get(axis, 1) for axis in nest.band}
    for stream in summary.streams:
        if stream.first.path and not (stream.private or stream.first.stores):
            runs, run, gap = _footprint(stream, tile, True)
            if runs > cpu.strip and gap >= _FAR_ROW:
                size = prod(_footprint(stream, whole, True)[:2])
                late = sum(
                    [n for n, x in zip(_LATE, cpu.levels, strict=False) if size > x.capacity]
                )
                cycles += late * runs * min(max(run / CACHE_LINE, 1), _FIRST_LINES)
    return cycles * prod([whole[axis] / tile[axis] for axis in nest.band])


def _room(gap: int, cpu: Cpu) -> int:
    """The bytes of cache that each of many runs takes up, if they leave the other sets unused."""
    if gap >= FAR or crowds(gap, 2 * cpu.crowding):
        return 2 * cpu.crowding
    return cpu.crowding if crowds(gap, cpu.crowding) else CACHE_LINE


def _slowness(
    streams: list[Stream], walk: Walk, visit: Mapping[Axis, float], cpu: Cpu, wary: bool
) -> dict[tuple[Value, bool], float]:
    """How much longer than a steady stream the loads or the stores of each array take."""
    found = {}
    for stream in streams:
        root, stores, (runs, run, _) = (
            stream.first.root,
            stream.first.stores,
            _footprint(stream, visit, wary),
        )
        is_lost = runs > cpu.streams and (stores or wary) and root not in walk.staged
        slowness = 1 + _RESTART / run if is_lost else 1.0
        if wary and stores and root is not walk.streamed:
            slowness *= 2
        elif wary and not stores:
            slowness *= 1 + _LONE_STREAM / walk.parts
        found[root, stores] = slowness
    return found
