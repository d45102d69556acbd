"""The output side of an expansion: loops and branches around segments of straight code."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace

from fmatic.analysis.linear import Linear, atom
from fmatic.ir import ops
from fmatic.ir.builder import Builder
from fmatic.ir.core import Value, constant, i64, known_int
from fmatic.ir.types import BOOL, I32, I64, vector
from fmatic.machine.target import Target
from fmatic.plan.nest.band import Axis, Nest
from fmatic.plan.schedule.tile import Plan, Tile
from fmatic.plan.vectorise.instances import Instances
from fmatic.plan.vectorise.segment import Segment

State = Sequence[Value]
Step = Callable[[Linear, State], State]


_TAIL_STEPS = 1  # of a loop that starts where the whole tiles ended


class Emitter:
    """`builder` takes straight code, and `out` what is nested, once the segment is flushed."""

    def __init__(self, nest: Nest, plan: Plan, target: Target, out: Builder) -> None:
        self.nest = nest
        self.target = target
        self.out = out
        self.segment = Segment(plan, target, self._may_alias)
        self.builder = self.segment.builder
        self.instances = Instances(nest, self.segment)
        self.buffers: set[Value] = set()  # the copies of private ones

    def _may_alias(self, a: Value, b: Value) -> bool:
        # A pointer that the body loads or selects is new to the analyses.
        if a is b or not all(r in self.buffers or r in self.nest.outer_roots for r in (a, b)):
            return True
        return a not in self.buffers and b not in self.buffers and self.nest.facts.may_alias(a, b)

    def flushed(self, values: State = ()) -> list[Value]:
        self.segment.flush(self.out)
        return self.segment.real(values)

    @contextmanager
    def on(self, tile: Tile) -> Iterator[None]:
        outer, self.instances.tile = self.instances.tile, tile
        yield
        self.instances.tile = outer

    def repeat(
        self, axis: Axis, count: Value, start: Linear, size: int, state: State, step: Step
    ) -> State:
        """`count` steps along `axis`, each `size` further on."""
        if known_int(count) in (0, 1):
            return step(start, state) if known_int(count) else state
        count, *state = self.flushed([count, *state])
        self.out.location = axis.loop.location
        disjoint = self.nest.facts.disjoint or axis.loop.attr.disjoint
        typical = _TAIL_STEPS if start.terms else max(1, axis.extent // size)
        attr = axis.loop.attr
        recovered = attr.recovered and size == 1  # and else it is our own
        attr = replace(attr, disjoint=disjoint, estimate=typical, ways=0, recovered=recovered)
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
        count = self.out.integer(ops.SMAX, self.flushed([count])[0], 0)
        if size & (size - 1):
            steps = self.out.integer(ops.UDIV, count, size)
        else:
            steps = self.out.integer(ops.LSHR, count, size.bit_length() - 1)
        return steps, atom(steps).scaled(size), self.out.sub(count, self.out.mul(steps, size))

    def masked_tail(
        self, axis: Axis, width: int, rest: Value, start: Linear, state: State, step: Step
    ) -> State:
        """The last `rest` points along the lanes, a vector at a time, under a mask."""
        builder, element = self.builder, self.nest.element
        # Masks are cut like the widest vectors beside them, so bytes are numbered in bytes.
        is_narrow = element.is_int and element.bits < 32 and width < 1 << element.bits - 1
        counter = element if is_narrow else I64 if element.bits == 64 else I32

        def masked(origin: Linear, carried: State) -> State:
            left = builder.sub(rest, (origin - start).build(builder))
            left = builder.integer(ops.SMIN, left, width) if is_narrow else left
            limit = builder.splat(builder.convert(ops.NARROW, left, counter), width)
            lanes = constant(vector(counter, width), list(range(width)))
            outer, self.instances.mask = self.instances.mask, builder.apply(ops.SLT, lanes, limit)
            carried = step(origin, carried)
            self.instances.mask = outer
            return carried

        vectors = self.divide(builder.add(rest, width - 1), width)[0]
        return self.repeat(axis, vectors, start, width, state, masked)

    def choose(
        self,
        condition: Value,
        then: Callable[[], State],
        other: Callable[[], State],
        attr: object = None,
    ) -> State:
        branch = self.out.if_(self.flushed([condition])[0])
        branch.attr = attr
        for region, arm in zip(branch.regions, (then, other), strict=True):
            with self.out.inside(region):
                values = self.flushed(arm())
                if not self.out.terminated:
                    self.out.yield_(*values)
        branch.set_result_types(value.type for value in values)
        return branch.results

    def any(self, mask: Value) -> Value:
        return mask if mask.type is BOOL else self.builder.op(ops.ANY, [mask], [BOOL]).result

    def busy(self, lanes: tuple[int | None, ...]) -> Value:
        """The mask of those lanes that hold a point and are running."""
        filled = constant(vector(BOOL, len(lanes)), [point is not None for point in lanes])
        mask = self.instances.mask
        if mask is None or None not in lanes:
            return mask or filled
        return self.builder.apply(ops.AND, mask, filled)
