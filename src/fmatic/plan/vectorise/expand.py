"""Builds the loops of a plan: whole tiles along each axis of the band, and then its tail."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from math import prod
from typing import TYPE_CHECKING

from fmatic.analysis.linear import Linear, atom
from fmatic.analysis.nesting import walk
from fmatic.ir import ops
from fmatic.ir.builder import Builder
from fmatic.ir.clone import Cloner
from fmatic.ir.core import Loop, Value, i64
from fmatic.ir.types import I64
from fmatic.late import Late
from fmatic.machine.target import Target
from fmatic.plan.nest.band import Axis, Nest
from fmatic.plan.schedule.tile import Lanes, Plan, blocks, single_point
from fmatic.plan.vectorise.emitter import Emitter, State, Step
from fmatic.plan.vectorise.network import power_of_two
from fmatic.plan.vectorise.tails import has_long_body
from fmatic.plan.vectorise.unroll_and_jam import Lockstep

if TYPE_CHECKING:
    from fmatic.plan.vectorise import shuffle_sinking
else:
    shuffle_sinking = Late("fmatic.plan.vectorise.shuffle_sinking")

_SHORT_LOOPS = 9  # iterations, all together
_CROWDED = 3  # registers for each vector of a tile: its sums, the next tile's, and operands


def expand(nest: Nest, plan: Plan, target: Target, out: Builder) -> list[Value]:
    """Emits the nest, and gives what stands for its loop's results."""
    out.region.ops += nest.prologue
    emitter, start = Emitter(nest, plan, target, out), len(out.region.ops)
    band = _Band(emitter, plan)
    band.until_a_check_fails() if nest.checks else band.level(0, {}, {}, tail=False)
    if plan.lanes and _combines_strided_loads(nest, plan.lanes):
        shuffle_sinking.sink_shuffles(out.region.ops[start:])
    results = () if nest.band else nest.body[-1].results
    return emitter.flushed([emitter.instances.get(result, 0) for result in results])


def _combines_strided_loads(nest: Nest, lanes: Lanes) -> bool:
    """Whether an operation takes two loads that are rearranged alike on their way into lanes."""
    loads = [each for each in nest.references.values() if not each.stores]
    steps = {
        x.op.result: x.steps
        for x in loads
        if x.steps.get(lanes.axes[0], Linear()).offset > x.type.size
    }
    pairs = [op.operands for op in walk(nest.body) if len(op.operands) == 2] if steps else []
    return any(a is not b and a in steps and steps[a] == steps.get(b) for a, b in pairs)


class _Band:
    def __init__(self, emitter: Emitter, plan: Plan) -> None:
        self.emitter = emitter
        self.plan = plan
        self.lockstep = Lockstep(emitter, plan)

    def level(
        self, depth: int, extents: Mapping[Axis, int], origins: Mapping[Axis, Linear], tail: bool
    ) -> None:
        """The loops from `depth` inwards, for tiles with the given extents and origins so far."""
        if depth == len(self.plan.order):
            self._tile(extents, origins, tail)
            return
        emitter, axis, lanes = self.emitter, self.plan.order[depth], self.plan.lanes
        factor = self.plan.factors.get(axis, 1)
        along = lanes if lanes and axis is lanes.axes[-1] else None

        def tiles(extent: int, tail: bool = tail) -> Step:
            def step(origin: Linear, state: State) -> State:
                self.level(depth + 1, {**extents, axis: extent}, {**origins, axis: origin}, tail)
                return state

            return step

        if axis.count is not None:
            start = 0
            for size, repeats in blocks(axis.count, factor, along.span if along else 1):
                emitter.repeat(axis, i64(repeats), Linear(start), size, (), tiles(size))
                emitter.flushed()  # or the next tile would start before this one's stores
                start += size * repeats
            return
        if along and self._repeats_points():
            end = atom(self._overlapping_tiles(axis, tiles(factor)))
            rest = emitter.out.sub(axis.loop.operands[0], end.build(emitter.out))
            emitter.repeat(axis, rest, end, 1, (), tiles(1, tail=True))
            return
        whole, end, rest = emitter.divide(axis.loop.operands[0], factor)
        emitter.repeat(axis, whole, Linear(), factor, (), tiles(factor))
        if along and (size := self.plan.tails.middle):
            whole, further, rest = emitter.divide(rest, size)
            emitter.repeat(axis, whole, end, size, (), tiles(size, tail=True))
            end += further
        if along and self.plan.tails.masked:
            emitter.masked_tail(axis, along.width, rest, end, (), tiles(along.width, tail=True))
        else:
            emitter.repeat(axis, rest, end, 1, (), tiles(1, tail=tail or along is not None))

    def _repeats_points(self) -> bool:
        """Whether the last tile should overlap the one before, where a scalar tail takes long."""
        nest, tails = self.emitter.nest, self.plan.tails
        if not self.plan.lanes or len(nest.band) > 1 or tails.masked or tails.middle:
            return False
        return has_long_body(nest) and nest.can_run_twice()

    def _overlapping_tiles(self, axis: Axis, step: Step) -> Value:
        """Whole tiles, and then one that ends at the last point. Gives how many points have run."""
        emitter, out, factor = self.emitter, self.emitter.out, self.plan.factors.get(axis, 1)
        whole, _, rest = emitter.divide(count := axis.loop.operands[0], factor)
        has_tiles = out.integer(ops.SLT, 0, whole)
        is_ragged = out.apply(ops.AND, has_tiles, out.integer(ops.SLT, 0, rest))
        rounds = out.add(out.convert(ops.ZEXT, is_ragged, I64), 1)
        with out.inside(out.for_(rounds, (), Loop("round", estimate=1)).regions[0]) as (is_last,):
            start = atom(out.mul(is_last, out.sub(count, factor)))
            steps = out.apply(ops.SELECT, out.integer(ops.EQ, is_last, 0), whole, i64(1))
            emitter.repeat(axis, steps, Linear(), factor, (), lambda at, s: step(at + start, s))
        return out.apply(ops.SELECT, has_tiles, count, i64(0))

    def until_a_check_fails(self) -> None:
        """Whole tiles while they pass, then the plain loop, which fails where the source does."""
        emitter, out, (axis,) = self.emitter, self.emitter.out, self.plan.order
        count, factor = axis.loop.operands[0], self.plan.factors.get(axis, 1)
        passed = out.block([I64])

        def step(origin: Linear, state: State) -> State:
            def give_up() -> State:
                out.jump(passed, origin.build(out))
                return ()

            self.lockstep.give_up = give_up
            self._tile({axis: factor}, {axis: origin}, tail=False)
            return state

        with out.inside(passed.regions[0]):
            if self._repeats_points():
                out.yield_(self._overlapping_tiles(axis, step))
            else:
                whole, _, _ = emitter.divide(count, factor)
                emitter.repeat(axis, whole, Linear(), factor, (), step)
                emitter.flushed()
                out.yield_(out.mul(whole, factor))
        rest = out.for_(out.sub(count, passed.result), (), replace(axis.loop.attr, estimate=factor))
        with out.inside(rest.regions[0]) as (index,):
            cloner = Cloner({axis.index: out.add(passed.result, index)})
            out.region.ops += map(cloner.op, axis.loop.regions[0].ops)

    def _tile(
        self, extents: Mapping[Axis, int], origins: Mapping[Axis, Linear], tail: bool
    ) -> None:
        emitter, lanes = self.emitter, self.plan.lanes
        tile = single_point()
        if lanes and lanes.axes[0] in extents:
            extent = extents[lanes.axes[-1]]
            if lanes.axes[-1].field & emitter.nest.divergent and extent > lanes.span:
                # One mask serves a tile, so its vectors are one wide one until they are legalised.
                lanes = Lanes(lanes.axes, power_of_two(extent), power_of_two(extent))
            tile = tile.in_lanes(lanes, extent)
        for axis in reversed(self.plan.order):
            if axis not in tile.lane_axes:
                tile = tile.unrolled(axis, extents[axis])
        # A tail runs seldom, so only its shortest loops are worth writing out.
        unroll = self.plan.unroll
        if tail and len(tile.lane_axes) < 2:
            unroll = {axis: n for axis, n in unroll.items() if n == axis.count}
            unroll = unroll if prod(unroll.values()) <= _SHORT_LOOPS else {}
        self.lockstep.unroll = unroll
        with emitter.on(tile):
            for axis, origin in origins.items():
                emitter.instances.enter(axis, origin)
            for op in emitter.nest.body:
                self.lockstep.run(op)
        # Stores that waited for the next tile's would keep the sums of both in registers.
        target, vectors = emitter.target, len(tile.project(-1).firsts)
        if target.multiplies_by_lane and _CROWDED * vectors > target.vector_registers:
            emitter.flushed()
