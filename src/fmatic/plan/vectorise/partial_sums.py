"""Runs a loop whose iterations join the tile, each with partial results of its own."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial, reduce
from itertools import groupby
from operator import and_

from fmatic.analysis.linear import Linear
from fmatic.analysis.reductions import Reduction
from fmatic.ir import ops
from fmatic.ir.core import FALSE, STRICT, TRUE, Flags, Value, i64, known_int
from fmatic.ir.loops import by_halves
from fmatic.machine.patterns import is_zero
from fmatic.plan.nest.band import Axis
from fmatic.plan.schedule.tile import Key, Plan, written_turns
from fmatic.plan.vectorise.emitter import Emitter, State, Step
from fmatic.plan.vectorise.horizontal import combined


class JoinedLoop:
    def __init__(self, emitter: Emitter, plan: Plan, axis: Axis, step: Step) -> None:
        self.emitter = emitter
        self.instances = emitter.instances
        self.outer = emitter.instances.tile
        self.axis = axis
        self.step = step
        self.lanes = plan.lanes if plan.lanes and axis in plan.lanes.axes else None
        self.masks_tail = plan.tails.masked
        self.factor = plan.factors.get(axis, 1)

    def run(self) -> None:
        instances, axis, lanes = self.instances, self.axis, self.lanes
        count, *firsts = axis.loop.operands
        count = instances.get(count, 0)
        # Every partial sum may as well start from a zero that the whole starts from.
        starts = [
            first if r.combine is ops.FADD and is_zero(first) else r.identity
            for r, first in zip(axis.reductions, firsts, strict=True)
        ]
        # A mask from outside has the outer tile's one lane, which is running.
        outer_mask, instances.mask = instances.mask, None if lanes else instances.mask
        state, end, rest = self._partials(count, starts)
        instances.mask = outer_mask
        pairs = zip(axis.reductions, axis.carried, strict=True)
        each = [reduction for reduction, param in pairs for _ in instances.keys(param)]
        if lanes:
            runs = groupby(zip(each, state, strict=True), key=lambda pair: pair[0])
            state = [x for r, run in runs for x in self._across_lanes(r, [v for _, v in run])]
        if starts != firsts:
            initial = instances.flatten(tuple(firsts), axis.loop.results)
            state = [self._merger(r)(a, b) for r, a, b in zip(each, initial, state, strict=True)]
        instances.bind(axis.loop.results, self._repeat(rest, end, 1, state))

    def _partials(self, count: Value, starts: list[Value]) -> tuple[State, Linear, Value]:
        """One partial result in each lane, where they end, and how many iterations are left."""
        emitter, axis, lanes, factor = self.emitter, self.axis, self.lanes, self.factor
        builder, outer = emitter.builder, self.outer
        # The last element is the one just written, which only a scalar load can take at once.
        spares_last = lanes is not None and emitter.nest.rereads and known_int(count) is None
        early = builder.sub(builder.integer(ops.SMAX, count, 0), 1) if spares_last else count
        whole, end, rest = emitter.divide(early, factor)
        with emitter.on(outer.in_lanes(lanes, factor) if lanes else outer.unrolled(axis, factor)):
            state: State = self.instances.flatten(tuple(starts), axis.carried)
            state = self._merge_instances(self._repeat(whole, Linear(), factor, state))
        if lanes and self.masks_tail:
            with emitter.on(outer.in_lanes(lanes, lanes.width)):
                state = emitter.masked_tail(axis, lanes.width, rest, end, state, self._masked)
            return state, end, i64(0)
        if lanes and spares_last:
            whole, further, _ = emitter.divide(rest, lanes.width)
            with emitter.on(outer.in_lanes(lanes, lanes.width)):
                state = self._repeat(whole, end, lanes.width, state)
            end += further
            rest = builder.sub(count, end.build(builder))
        return state, end, rest

    def _repeat(self, count: Value, start: Linear, size: int, state: State) -> State:
        if not (turns := written_turns(self.axis, known_int(count))):
            return self.emitter.repeat(self.axis, count, start, size, state, self.step)
        for turn in range(turns):
            state = self.step(start + Linear(turn * size), state)
        return state

    def _masked(self, origin: Linear, state: State) -> State:
        mask, pairs = self.instances.mask, zip(self.step(origin, state), state, strict=True)
        assert mask is not None
        return [self.emitter.builder.apply(ops.SELECT, mask, *pair) for pair in pairs]

    def _across_lanes(self, reduction: Reduction, vectors: list[Value]) -> list[Value]:
        emitter, invert = self.emitter, self.emitter.builder.invert
        if reduction.identity is FALSE and reduction.combine is ops.OR:
            return [emitter.any(mask) for mask in vectors]
        if reduction.identity is TRUE:
            return [invert(emitter.any(invert(mask))) for mask in vectors]
        return combined(emitter.builder, emitter.target, self._merger(reduction), vectors)

    def _merger(self, reduction: Reduction) -> Callable[[Value, Value], Value]:
        links = [op.flags for op in reduction.chain if op.code in (ops.FMIN, ops.FMAX)]
        flags = reduce(and_, links, Flags.NNAN | Flags.NSZ) if links else STRICT
        return partial(self.emitter.builder.apply, reduction.combine, flags=flags)

    def _merge_instances(self, state: State) -> list[Value]:
        """Combines the partial results that differ only along the axis: by halves, as lanes are."""
        instances, axis = self.instances, self.axis
        instances.bind(axis.carried, state)
        merged = []
        for reduction, param in zip(axis.reductions, axis.carried, strict=True):
            varies = self.emitter.nest.varies[param] & ~axis.field
            shares: dict[Key, list[Value]] = {key: [] for key in self.outer.project(varies).firsts}
            owners = instances.tile.project(varies).keys
            for key, number in instances.keys(param).items():
                shares[owners[number]].append(instances.values[param][key])
            merged += [by_halves(parts, self._merger(reduction)) for parts in shares.values()]
        return merged
