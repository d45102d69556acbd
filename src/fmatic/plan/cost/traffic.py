"""The cycles that a nest spends moving data between levels of memory, in a given loop order."""

from __future__ import annotations

from collections.abc import Mapping
from itertools import pairwise
from math import prod

from fmatic.ir.core import Value
from fmatic.machine.cpu import CACHE_LINE
from fmatic.plan.nest.band import Axis
from fmatic.plan.nest.summary import FAR, Stream, Summary
from fmatic.plan.schedule.tile import Plan

_USABLE = 0.7  # of a cache, before conflicts evict what is wanted again
_FOLLOWED = 32  # runs, that the prefetcher can follow side by side
_RESTART = 96  # bytes' worth of time lost at each jump, until the prefetcher catches up


def footprint(stream: Stream, extents: Mapping[Axis, float]) -> tuple[float, float]:
    """The runs of neighbouring bytes that a stream touches: how many, and how long."""
    offsets = sorted(set(stream.offsets))
    gaps = [b - a for a, b in pairwise(offsets)]
    run: float = stream.first.type.size + sum([gap for gap in gaps if gap <= CACHE_LINE])
    runs = 1.0
    for step, axis in sorted(((abs(s), a) for a, s in stream.steps.items()), key=lambda s: s[0]):
        extent = extents.get(axis, 1)
        # A step that only the running program knows is taken to be one whole row.
        follows = step >= FAR and runs == 1 and run >= 4 * CACHE_LINE
        if step <= run + CACHE_LINE or follows:
            run += min(step, run + CACHE_LINE) * (extent - 1)
        else:
            runs *= extent
    wandering = [n for axis, n in extents.items() if axis.field & stream.first.wanders]
    return runs * prod(wandering) ** 0.8, run


def traffic(summary: Summary, plan: Plan) -> dict[str, float]:
    """Cycles for each level that the data comes from."""
    streams = [stream for stream in summary.streams if not stream.private]
    extents: dict[Axis, float] = {axis: axis.extent for axis in summary.nest.axes.values()}
    # From the whole nest inwards: what one run of each loop touches, and how many runs there are.
    scopes, repeats, scatter = [], 1.0, _scatter(streams, plan, extents)
    for axis in (*plan.order, *([plan.split] if plan.split else ()), None):
        shapes = [(footprint(stream, extents), stream) for stream in streams]
        held = {s.first.root: runs * max(run, CACHE_LINE) for (runs, run), s in shapes}
        moved = {
            (s.first.root, s.first.stores): runs * (max(run, CACHE_LINE) + _RESTART * (runs > 1))
            for (runs, run), s in shapes
        }
        far = sum([size * scatter.get(key, 1.0) for key, size in moved.items()])
        scopes.append((sum(held.values()), sum(moved.values()) * repeats, far * repeats))
        if axis is not None:
            extents[axis] = min(plan.factors.get(axis, 1), axis.extent)
            repeats *= axis.extent / extents[axis]
    cycles = {}
    for cache, source in pairwise(summary.target.cpu.levels):
        fitting = [n for n, (size, *_) in enumerate(scopes) if size <= cache.capacity * _USABLE]
        if fitting[:1] != [0]:
            # What fits is still there on the next step of the loop around it.
            scope = fitting[0] - 1 if fitting else -1
            _, near, far = scopes[scope]
            is_near = cache is summary.target.cpu.levels[0]
            cycles[source.name] = (near if is_near else far) / source.bytes_per_cycle
    return cycles


def _scatter(
    streams: list[Stream], plan: Plan, whole: Mapping[Axis, float]
) -> dict[tuple[Value, bool], float]:
    """How much longer stores take where the innermost loop visits too many rows to prefetch."""
    extents = {axis: n for axis, n in whole.items() if axis not in plan.order} | {**plan.factors}
    looped = [axis for axis in plan.order if axis.extent > extents.get(axis, 1)]
    extents.update({axis: axis.extent for axis in looped[-1:]})
    shapes = {s.first.root: footprint(s, extents) for s in streams if s.first.stores}
    return {
        (root, True): 1 + _RESTART / run for root, (runs, run) in shapes.items() if runs > _FOLLOWED
    }
