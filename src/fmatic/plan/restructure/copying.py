"""Copies pieces of a nest into new loops. The nest stays as it was, in case other steps win."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from typing import NamedTuple

from fmatic.analysis.linear import Address, Linear, atom
from fmatic.ir import ops
from fmatic.ir.builder import Builder
from fmatic.ir.clone import Cloner
from fmatic.ir.core import Access, Op, Region, Value, i64, known_int
from fmatic.plan.nest.band import Axis, Nest


class Span(NamedTuple):
    """The iterations of an axis that the loops entered so far leave to those inside."""

    first: Value
    length: Value
    typical: int
    most: int | None  # of the length
    stride: Value = i64(1)


class Copier:
    def __init__(self, nest: Nest) -> None:
        self.nest = nest
        self.builder = Builder(Region(), next(iter(nest.axes)).location)
        self.block = self.builder.region.ops
        self.block += nest.prologue
        self.values: dict[Value, Value] = {}  # the new index of each axis that has been entered
        self.spans: dict[Axis, Span] = {}  # of each axis that has been cut into blocks
        self.moved: dict[Op, Address] = {}  # accesses that go to a buffer instead
        self.origins: dict[Op, Op] = {}  # the loop that each new one is as independent as
        self.independent: list[Op] = []  # new loops that are so whatever they came from
        self.plain: dict[Op, float] = {}  # new loops that only hold nests, with their usual trips
        self._widened: dict[Value, Value] = {}  # the load that stands for a conversion

    def span(self, axis: Axis) -> Span:
        if axis in self.spans:
            return self.spans[axis]
        return Span(i64(0), self._computed(axis.loop.operands[0]), axis.extent, axis.count)

    def _computed(self, value: Value) -> Value:
        """A formula of the indices that have been entered, built here."""
        if value not in self.nest.varies or value.op is None:
            return self.values.get(value, value)
        op = Cloner({x: self._computed(x) for x in value.op.operands}).op(value.op)
        self.builder.region.ops.append(op)
        return op.result

    @contextmanager
    def loop(self, axis: Axis, span: Span, *, plain: bool = False) -> Iterator[None]:
        """A loop over a span of independent iterations, or else a `plain` one."""
        builder = self.builder
        loop = builder.for_(span.length, (), replace(axis.loop.attr, estimate=span.typical, ways=0))
        if plain:
            self.plain[loop] = span.typical
        else:
            self.origins[loop] = self.nest.band[0].loop
        with builder.inside(loop.regions[0]) as (index,):
            self.values[axis.index] = builder.add(span.first, builder.mul(index, span.stride))
            yield

    @contextmanager
    def over(self, spans: Mapping[Axis, Span], *, plain: bool = False) -> Iterator[None]:
        with ExitStack() as stack:
            for axis, span in spans.items():
                stack.enter_context(self.loop(axis, span, plain=plain))
            yield

    def buffer(self, axes: Sequence[Axis], size: int, pad: int = 0) -> Address:
        """With `size` bytes for each point that is left of these axes, and `pad` after each row."""
        builder, distance = self.builder, Linear()
        pitch: Value = i64(size)
        for axis in reversed(axes):
            span, number = self.span(axis), known_int(pitch)
            place = atom(axis.index) - self.nest.facts.forms.integer(span.first)
            distance += place * (atom(pitch) if number is None else Linear(number))
            length = builder.integer(ops.SMAX, span.length, 0) if span.most is None else span.most
            pitch, pad = builder.add(builder.mul(pitch, length), pad), 0
        return Address(builder.buffer(pitch), distance)

    def copy(self, block: Sequence[Op], cloner: Cloner | None = None) -> Cloner:
        """Emits `block` here. A load that widens and has moved finds an f32 in its new place."""
        cloner = cloner or Cloner(dict(self.values))
        copies = [cloner.op(op) for op in block]
        self.origins.update({copy: original for original, copy in cloner.targets.items()})
        self._place(block, copies, cloner.values)
        return cloner

    def _place(self, block: Sequence[Op], copies: Sequence[Op], values: dict[Value, Value]) -> None:
        for original, copy in zip(block, copies, strict=True):
            copy.operands = tuple([self._widened.get(value, value) for value in copy.operands])
            if copy.code is ops.FCONVERT and copy.operands[0].type is copy.result.type:
                values[original.result] = self._widened[copy.result] = copy.operands[0]
                continue
            if original in self.moved:
                for result in copy.results:
                    result.type = self.nest.references[original].held
                copy.operands = (self.pointer(self.moved[original], values), *copy.operands[1:])
                copy.attr = Access()
            self.builder.region.ops.append(copy)
            for region, copied in zip(original.regions, copy.regions, strict=True):
                inner, copied.ops = copied.ops, []
                with self.builder.inside(copied):
                    self._place(region.ops, inner, values)

    def pointer(self, address: Address, values: Mapping[Value, Value] | None = None) -> Value:
        values = self.values if values is None else values
        distance = Linear(address.distance.offset)
        for term, coefficient in address.distance.terms.items():
            product = Linear(coefficient)
            for value in term:
                product *= atom(values.get(value, value))
            distance += product
        return self.builder.offset(address.root, distance.build(self.builder))
