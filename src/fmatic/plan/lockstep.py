"""Runs a nest's body for all points of a tile at once.

Each operation is emitted once for each distinct instance, so a value that does not vary along an
axis is shared along it. Each point still performs its own operations in their own order: only a
split reduction, which the flags must allow, changes any rounding.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace

from fmatic.analysis.linear import Linear, atom
from fmatic.analysis.reductions import Reduction
from fmatic.ir import ops
from fmatic.ir.builder import Builder
from fmatic.ir.core import Op, Region, Value, constant, i64, known_int
from fmatic.ir.ops import Effect
from fmatic.ir.types import BOOL, I32, I64, vector
from fmatic.machine.target import Target
from fmatic.plan.addresses import Accesses
from fmatic.plan.instances import Instances, type_at
from fmatic.plan.nest import Axis, Nest
from fmatic.plan.segment import Segment
from fmatic.plan.tile import Key, Lanes, Plan, Tile

Step = Callable[[Linear, Sequence[Value]], Sequence[Value]]

_CHEAP_BRANCH = 16  # operations that cost less than asking whether any lane wants them


def masks_tail(nest: Nest, lanes: Lanes, target: Target) -> bool:
    """Whether the last few points along the lanes run under a mask, and not one by one."""
    if not target.has_masks or len(lanes.axes) > 1:
        return False
    (axis,) = lanes.axes
    return all(
        nest.is_private(reference.root)
        or reference.is_scattered(lanes.axes)
        or axis not in reference.steps
        or reference.steps[axis].offset == reference.type.size
        for reference in nest.references.values()
    )


class Lockstep:
    def __init__(self, nest: Nest, plan: Plan, target: Target, out: Builder) -> None:
        self.nest = nest
        self.plan = plan
        self.target = target
        self.out = out
        self.segment = Segment(target, self._may_alias)
        self.instances = Instances(nest, self.segment)
        self.unroll: Mapping[Axis, int] = plan.unroll
        self._buffers: set[Value] = set()

    def _may_alias(self, a: Value, b: Value) -> bool:
        if a is b or a in self._buffers or b in self._buffers:
            return a is b or not (self._is_known(a) and self._is_known(b))
        return not (self._is_known(a) and self._is_known(b)) or self.nest.facts.may_alias(a, b)

    def _is_known(self, root: Value) -> bool:
        """False of a pointer that the body loads or selects, which the analyses have not seen."""
        return root in self._buffers or root in self.nest.outer_roots

    def run(self, block: Sequence[Op]) -> None:
        for op in block:
            if not self.nest.runs(op):
                continue
            self.segment.builder.location = self.out.location = op.location
            if op.code is ops.LOAD:
                accesses = Accesses(self.nest.references[op], self.instances)
                self.instances.values[op.result] = accesses.load()
            elif op.code is ops.STORE:
                Accesses(self.nest.references[op], self.instances).store()
            elif op.code is ops.FOR:
                axis = self.nest.axes[op]
                self._split(axis) if axis is self.plan.split else self._sequence(axis)
            elif op.code is ops.IF:
                self._branch(op)
            elif op.code is ops.BUFFER:
                self._buffer(op)
            else:
                self._compute(op)

    def flushed(self, values: Sequence[Value] = ()) -> list[Value]:
        self.segment.flush(self.out)
        return self.segment.real(values)

    def repeat(
        self, axis: Axis, count: Value, start: Linear, size: int, state: Sequence[Value], step: Step
    ) -> Sequence[Value]:
        """`count` steps along `axis`, each `size` further on."""
        if known_int(count) in (0, 1):
            return step(start, state) if known_int(count) else state
        count, *state = self.flushed([count, *state])
        self.out.location = axis.loop.location
        disjoint = self.nest.facts.disjoint or axis.loop.attr.disjoint
        attr = replace(axis.loop.attr, disjoint=disjoint, estimate=max(1, axis.extent // size))
        loop = self.out.for_(count, state, attr)
        with self.out.inside(loop.regions[0]) as (index, *carried):
            self.out.yield_(*self.flushed(step(start + atom(index).scaled(size), carried)))
        return loop.results

    def divide(self, count: Value, size: int) -> tuple[Value, Linear, Value]:
        """How many whole steps of `size` fit in `count`, where they end, and what is left."""
        if size == 1:
            return count, Linear(), i64(0)
        number = known_int(count)
        if number is not None:
            whole, rest = divmod(max(number, 0), size)
            return i64(whole), Linear(whole * size), i64(rest)
        (count,) = self.flushed([count])
        count = self.out.integer(ops.SMAX, count, 0)
        if size & (size - 1):
            steps = self.out.integer(ops.UDIV, count, size)
        else:
            steps = self.out.integer(ops.LSHR, count, size.bit_length() - 1)
        return steps, atom(steps).scaled(size), self.out.sub(count, self.out.mul(steps, size))

    def masked_tail(
        self, axis: Axis, rest: Value, start: Linear, state: Sequence[Value], step: Step
    ) -> Sequence[Value]:
        """The last `rest` points along the lanes, a vector at a time, under a mask."""
        assert self.plan.lanes is not None
        width = self.plan.lanes.width
        counter = I64 if self.nest.element.bits == 64 else I32

        def masked(origin: Linear, carried: Sequence[Value]) -> Sequence[Value]:
            builder = self.segment.builder
            left = builder.sub(rest, (origin - start).build(builder))
            limit = builder.splat(builder.convert(ops.NARROW, left, counter), width)
            lanes = constant(vector(counter, width), list(range(width)))
            with self._under(builder.apply(ops.SLT, lanes, limit)):
                return step(origin, carried)

        number = known_int(rest)
        if number is None:
            vectors = self.divide(self.segment.builder.add(rest, width - 1), width)[0]
        else:
            vectors = i64(-(-number // width))
        return self.repeat(axis, vectors, start, width, state, masked)

    @contextmanager
    def _under(self, mask: Value) -> Iterator[None]:
        outer, self.instances.mask = self.instances.mask, mask
        yield
        self.instances.mask = outer

    @contextmanager
    def on(self, tile: Tile) -> Iterator[None]:
        outer, self.instances.tile = self.instances.tile, tile
        yield
        self.instances.tile = outer

    def _compute(self, op: Op) -> None:
        instances, builder, result = self.instances, self.segment.builder, op.result
        made: dict[Key, Value] = {}
        for key, number in instances.keys(result).items():
            operands = [instances.fitted(value, number, key) for value in op.operands]
            type = type_at(result.type, key)
            if op.code.effect is Effect.PARTIAL and not isinstance(key, int):
                # An idle lane must not divide by zero.
                operands[1] = builder.apply(
                    ops.SELECT, self._busy(key), operands[1], constant(type, 1)
                )
            made[key] = builder.op(op.code, operands, (type,), op.attr, op.flags).results[0]
        instances.values[result] = made

    def _busy(self, key: tuple[int | None, ...]) -> Value:
        filled = constant(vector(BOOL, len(key)), [point is not None for point in key])
        mask = self.instances.mask
        return filled if mask is None else self.segment.builder.apply(ops.AND, mask, filled)

    def _buffer(self, op: Op) -> None:
        instances, builder = self.instances, self.segment.builder
        made = instances.values[op.result] = {}
        for key, number in instances.keys(op.result).items():
            size = instances.get(op.operands[0], number)
            made[key] = builder.buffer(
                size if isinstance(key, int) else builder.mul(size, len(key))
            )
        self._buffers.update(made.values())

    def _iteration(self, axis: Axis, origin: Linear, state: Sequence[Value]) -> Sequence[Value]:
        body = axis.loop.regions[0]
        self.instances.enter(axis, origin)
        self.instances.bind(body.params[1:], state)
        self.run(body.ops)
        return self.instances.flatten(body.ops[-1].operands, body.params[1:])

    def _sequence(self, axis: Axis) -> None:
        """A loop whose iterations stay in order."""
        loop, factor = axis.loop, self.unroll.get(axis, 1)

        def step(origin: Linear, state: Sequence[Value], times: int = 1) -> Sequence[Value]:
            for number in range(times):
                state = self._iteration(axis, origin + Linear(number), state)
            return state

        state: Sequence[Value] = self.instances.flatten(loop.operands[1:], loop.results)
        whole, end, rest = self.divide(self.instances.get(loop.operands[0], 0), factor)
        state = self.repeat(axis, whole, Linear(), factor, state, lambda o, s: step(o, s, factor))
        left = known_int(rest)
        state = (
            self.repeat(axis, rest, end, 1, state, step) if left is None else step(end, state, left)
        )
        self.instances.bind(loop.results, state)

    def _split(self, axis: Axis) -> None:
        """A loop whose iterations join the tile, each with partial results of its own."""
        instances, loop, outer = self.instances, axis.loop, self.instances.tile
        lanes = self.plan.lanes if self.plan.lanes and axis in self.plan.lanes.axes else None
        factor, carried = self.plan.factors.get(axis, 1), loop.regions[0].params[1:]

        def step(origin: Linear, state: Sequence[Value]) -> Sequence[Value]:
            return self._iteration(axis, origin, state)

        def guarded(origin: Linear, state: Sequence[Value]) -> Sequence[Value]:
            pairs = zip(step(origin, state), state, strict=True)
            assert instances.mask is not None
            return [self.segment.builder.apply(ops.SELECT, instances.mask, *pair) for pair in pairs]

        whole, end, rest = self.divide(instances.get(loop.operands[0], 0), factor)
        with self.on(outer.in_lanes(lanes, factor) if lanes else outer.unrolled(axis, factor)):
            identities = tuple(reduction.identity for reduction in axis.reductions)
            state = self.repeat(
                axis, whole, Linear(), factor, instances.flatten(identities, carried), step
            )
            state = self._merge_instances(axis, state, outer)
        if lanes and masks_tail(self.nest, lanes, self.target):
            with self.on(outer.in_lanes(lanes, lanes.width)):
                state = self.masked_tail(axis, rest, end, state, guarded)
            rest = i64(0)
        each = [r for r, p in zip(axis.reductions, carried, strict=True) for _ in instances.keys(p)]
        if lanes:
            state = [self._merge_lanes(r, partial) for r, partial in zip(each, state, strict=True)]
        initial = instances.flatten(loop.operands[1:], loop.results)
        state = [self._merge(*parts) for parts in zip(each, initial, state, strict=True)]
        instances.bind(loop.results, self.repeat(axis, rest, end, 1, state, step))

    def _merge(self, reduction: Reduction, a: Value, b: Value) -> Value:
        return self.segment.builder.apply(reduction.combine, a, b)

    def _merge_instances(self, axis: Axis, state: Sequence[Value], outer: Tile) -> list[Value]:
        """Combines, pairwise, the partial results that differ only along `axis`."""
        instances, carried = self.instances, axis.loop.regions[0].params[1:]
        instances.bind(carried, state)
        merged = []
        for reduction, param in zip(axis.reductions, carried, strict=True):
            varies = self.nest.varies[param] & ~axis.field
            shares: dict[Key, list[Value]] = {key: [] for key in outer.project(varies).firsts}
            for key, number in instances.keys(param).items():
                shares[instances.tile.project(varies).keys[number]].append(
                    instances.values[param][key]
                )
            for parts in shares.values():
                while len(parts) > 1:
                    parts.append(self._merge(reduction, parts.pop(0), parts.pop(0)))
                merged += parts
        return merged

    def _merge_lanes(self, reduction: Reduction, partial: Value) -> Value:
        builder = self.segment.builder
        while (lanes := partial.type.lanes) > 1:
            low = builder.shuffle(partial, partial, range(lanes // 2))
            high = builder.shuffle(partial, partial, range(lanes // 2, lanes))
            partial = self._merge(reduction, low, high)
        return partial

    def _arm(self, region: Region, results: tuple[Value, ...]) -> list[Value]:
        self.run(region.ops)
        return self.instances.flatten(region.ops[-1].operands, results)

    def _choose(
        self, condition: Value, op: Op, arms: Sequence[Callable[[], Sequence[Value]]]
    ) -> tuple[Value, ...]:
        branch = self.out.if_(self.flushed([condition])[0], self.instances.types(op.results))
        for region, arm in zip(branch.regions, arms, strict=True):
            with self.out.inside(region):
                self.out.yield_(*self.flushed(arm()))
        return branch.results

    def _branch(self, op: Op) -> None:
        instances, builder = self.instances, self.segment.builder
        condition = instances.get(op.operands[0], 0)
        taken, other = op.regions
        if condition.type is BOOL:
            arms = [lambda: self._arm(taken, op.results), lambda: self._arm(other, op.results)]
            instances.bind(op.results, self._choose(condition, op, arms))
            return
        busy = self._busy(instances.tile.vectors[0])
        ones = self._masked_arm(op, taken, builder.apply(ops.AND, busy, condition))
        others = self._masked_arm(
            op, other, builder.apply(ops.AND, busy, builder.invert(condition))
        )
        pairs = zip(ones, others, strict=True)
        instances.bind(op.results, [builder.apply(ops.SELECT, condition, *pair) for pair in pairs])

    def _masked_arm(self, op: Op, region: Region, mask: Value) -> Sequence[Value]:
        with self._under(mask):
            cheap = len(region.ops) <= _CHEAP_BRANCH and all(
                inner.code.effect in (Effect.PURE, Effect.TERMINATOR) for inner in region.ops
            )
            if cheap:
                return self._arm(region, op.results)
            wanted = self.segment.builder.op(ops.ANY, [mask], [BOOL]).result
            zeros = [constant(type, 0) for type in self.instances.types(op.results)]
            return self._choose(wanted, op, [lambda: self._arm(region, op.results), lambda: zeros])
