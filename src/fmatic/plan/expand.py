"""Builds the loops of a plan: whole tiles along each axis of the band, and then its tail."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from fmatic.analysis.linear import Linear
from fmatic.ir.builder import Builder
from fmatic.ir.core import Value, i64
from fmatic.machine.target import Target
from fmatic.plan.lockstep import Lockstep, Step, masks_tail
from fmatic.plan.nest import Axis, Nest
from fmatic.plan.tile import Plan, blocks, single_point


def expand(nest: Nest, plan: Plan, target: Target, out: Builder) -> list[Value]:
    """Emits the nest, and gives what stands for its loop's results."""
    out.region.ops += nest.prologue
    lockstep = Lockstep(nest, plan, target, out)
    _Band(lockstep).level(0, {}, {}, tail=False)
    results = () if nest.band else nest.body[-1].results
    return lockstep.flushed([lockstep.instances.get(result, 0) for result in results])


class _Band:
    def __init__(self, lockstep: Lockstep) -> None:
        self.lockstep = lockstep
        self.nest, self.plan = lockstep.nest, lockstep.plan

    def level(
        self, depth: int, extents: Mapping[Axis, int], origins: Mapping[Axis, Linear], tail: bool
    ) -> None:
        """The loops from `depth` inwards, for tiles with the given extents and origins so far."""
        if depth == len(self.plan.order):
            self._tile(extents, origins, tail)
            return
        lockstep, axis, lanes = self.lockstep, self.plan.order[depth], self.plan.lanes
        factor = self.plan.factors.get(axis, 1)
        in_lanes = lanes is not None and axis is lanes.axes[-1]

        def tiles(extent: int, tail: bool = tail) -> Step:
            def step(origin: Linear, state: Sequence[Value]) -> Sequence[Value]:
                self.level(depth + 1, {**extents, axis: extent}, {**origins, axis: origin}, tail)
                return state

            return step

        if axis.count is not None:
            start = 0
            for size, repeats in blocks(
                axis.extent, factor, lanes.span if lanes and in_lanes else 1
            ):
                lockstep.repeat(axis, i64(repeats), Linear(start), size, (), tiles(size))
                start += size * repeats
            return
        whole, end, rest = lockstep.divide(axis.loop.operands[0], factor)
        lockstep.repeat(axis, whole, Linear(), factor, (), tiles(factor))
        if lanes and in_lanes and masks_tail(self.nest, lanes, lockstep.target):
            lockstep.masked_tail(axis, rest, end, (), tiles(lanes.width, tail=True))
        else:
            lockstep.repeat(axis, rest, end, 1, (), tiles(1, tail=in_lanes or tail))

    def _tile(
        self, extents: Mapping[Axis, int], origins: Mapping[Axis, Linear], tail: bool
    ) -> None:
        lockstep, lanes = self.lockstep, self.plan.lanes
        tile = single_point()
        if lanes and lanes.axes[0] in extents:
            tile = tile.in_lanes(lanes, extents[lanes.axes[-1]])
        for axis in reversed(self.plan.order):
            if axis not in tile.lane_axes:
                tile = tile.unrolled(axis, extents[axis])
        # A tail runs seldom, so its loops are not worth writing out.
        lockstep.unroll = {} if tail and len(tile.lane_axes) < 2 else self.plan.unroll
        with lockstep.on(tile):
            for axis, origin in origins.items():
                lockstep.instances.enter(axis, origin)
            lockstep.run(self.nest.body)
