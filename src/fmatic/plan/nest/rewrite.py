"""Builds a nest anew in another shape, whose parts are then planned on their own."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import replace

from fmatic.analysis.linear import Address, Linear, atom
from fmatic.ir import ops
from fmatic.ir.builder import Builder
from fmatic.ir.clone import Cloner
from fmatic.ir.core import Access, Op, Region, Value, i64
from fmatic.plan.nest.band import Axis, Nest


class Rewrite:
    """The nest itself is left as it was, in case another way to run it wins."""

    def __init__(self, nest: Nest) -> None:
        self.nest = nest
        self.builder = Builder(Region(), nest.band[0].loop.location)
        self.builder.region.ops += nest.prologue
        self.block = self.builder.region.ops
        self.values: dict[Value, Value] = {}  # the new index for each axis entered
        self.origins: dict[Op, Op] = {}  # the loop that each new one is as independent as
        self.frames: set[Op] = set()  # new loops that only hold the parts
        self.always_wins = False  # so the nest as it was need not be priced
        self._widened: dict[Value, Value] = {}  # the load that stands for a conversion

    def _count(self, axis: Axis) -> Value:
        return self.values.get(axis.loop.operands[0], axis.loop.operands[0])

    @contextmanager
    def frame(self, axis: Axis, count: Value, estimate: int) -> Iterator[Value]:
        loop = self.builder.for_(
            count, (), replace(axis.loop.attr, estimate=max(estimate, 1), ways=0)
        )
        self.frames.add(loop)
        with self.builder.inside(loop.regions[0]) as (index,):
            yield index

    @contextmanager
    def groups(self, axis: Axis, size: int) -> Iterator[tuple[Value, Value, int]]:
        """A frame over groups of steps. Gives each one's first step, count and typical count."""
        builder, count, typical = self.builder, self._count(axis), min(size, axis.extent)
        if axis.count is not None and axis.count <= size:
            yield i64(0), count, typical
            return
        groups = builder.integer(ops.SDIV, builder.add(count, size - 1), size)
        with self.frame(axis, groups, -(-axis.extent // size)) as group:
            first = builder.mul(group, size)
            whole = size == 1 or (axis.count is not None and axis.count % size == 0)
            left = (
                i64(size) if whole else builder.integer(ops.SMIN, builder.sub(count, first), size)
            )
            yield first, left, typical

    @contextmanager
    def stretch(self, axis: Axis, first: Value, count: Value, estimate: int) -> Iterator[Value]:
        """An independent loop over `count` steps of `axis` from `first`. Gives its own index."""
        loop = self.builder.for_(count, (), replace(axis.loop.attr, estimate=estimate, ways=0))
        self.origins[loop] = self.nest.band[0].loop
        with self.builder.inside(loop.regions[0]) as (index,):
            self.values[axis.index] = self.builder.add(first, index)
            yield index

    @contextmanager
    def over(self, axes: Sequence[Axis], *, frames: bool = False) -> Iterator[None]:
        """Loops over the whole of each axis."""
        with ExitStack() as stack:
            for axis in axes:
                count = self._count(axis)
                if frames:
                    self.values[axis.index] = stack.enter_context(
                        self.frame(axis, count, axis.extent)
                    )
                else:
                    stack.enter_context(self.stretch(axis, i64(0), count, axis.extent))
            yield

    def copy(self, block: Sequence[Op], moved: Mapping[Op, Address] = {}) -> Cloner:
        """Emits `block` here, with the accesses in `moved` going to other addresses.

        A load that widens finds an f32 there.
        """
        cloner = Cloner(dict(self.values))
        copies = [cloner.op(op) for op in block]
        self.origins.update({copy: original for original, copy in cloner.targets.items()})
        self._place(block, copies, moved, cloner.values)
        return cloner

    def _place(
        self,
        originals: Sequence[Op],
        copies: Sequence[Op],
        moved: Mapping[Op, Address],
        values: Mapping[Value, Value],
    ) -> None:
        for original, copy in zip(originals, copies, strict=True):
            copy.operands = tuple([self._widened.get(value, value) for value in copy.operands])
            if copy.code is ops.FCONVERT and copy.operands[0].type is copy.result.type:
                self._widened[copy.result] = copy.operands[0]
                continue
            if original in moved:
                for result in copy.results:
                    result.type = self.nest.references[original].held
                copy.operands = (self.pointer(moved[original], values), *copy.operands[1:])
                copy.attr = Access()
            self.builder.region.ops.append(copy)
            for region, copied in zip(original.regions, copy.regions, strict=True) if moved else ():
                inner, copied.ops = copied.ops, []
                with self.builder.inside(copied):
                    self._place(region.ops, inner, moved, values)

    def pointer(self, address: Address, values: Mapping[Value, Value]) -> Value:
        distance = Linear(address.distance.offset)
        for term, coefficient in address.distance.terms.items():
            product = Linear(coefficient)
            for value in term:
                product *= atom(values.get(value, value))
            distance += product
        return self.builder.offset(address.root, distance.build(self.builder))
