"""Builds the loops of an `Outline`: outer loops, around smaller nests that are not yet planned.

A loop that moves out of the body leaves its carried values in buffers, with a cell for each point:

    for j in range(n):                  for j in range(n):  t[j] = 0
        s = 0                           for k0 in range(0, p, 8):
        for k in range(p):      →           for j in range(n):
            s += a[k, j]                        for k in range(k0, k0 + 8):  t[j] += a[k, j]
        y[j] = s                        for j in range(n):  y[j] = t[j]
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import partial, reduce

from fmatic.analysis.linear import Address
from fmatic.ir import ops
from fmatic.ir.clone import Cloner
from fmatic.ir.core import Flags, Op, Region, Value, i64
from fmatic.ir.loops import strip_mined
from fmatic.machine.target import Target
from fmatic.plan.cost.traffic import NEARLY, row_gap
from fmatic.plan.nest.band import Axis, Nest
from fmatic.plan.restructure.copying import Copier, Span
from fmatic.plan.restructure.distribution import Cut, between_nests, inputs
from fmatic.plan.restructure.outline import Outline, Piece
from fmatic.plan.restructure.staging import through_buffers
from fmatic.plan.restructure.streaming import Streamer
from fmatic.plan.restructure.terms import separate_terms
from fmatic.plan.schedule.steps import IfCount, IfCrowded, Split, Steps, require


class Rebuilt:
    def __init__(self, nest: Nest, steps: Steps, target: Target) -> None:
        self.outline = Outline(nest, steps)
        self.nest = nest
        self.target = target
        self.copier = Copier(nest)
        self.builder = self.copier.builder
        self.results: list[Value] = []  # what stands for those of the nest's loop
        self.fallback: Region | None = None  # runs the nest as it was, where the steps do not apply
        self._left = [*nest.axes.values()]  # that no loop over single iterations has entered yet
        self._cells: dict[Value, Address] = {}  # of the values and buffers that parts share
        self._repeatable: dict[Value, Op] = {}
        if conditions := [*self._conditions()]:
            self._both_ways(reduce(partial(self.builder.apply, ops.AND), conditions))
        else:
            self._level(0, None)
        if self.outline.distributed:
            self._separate_terms(self.builder.region)

    def _conditions(self) -> Iterator[Value]:
        """Under which the steps apply."""
        builder, nest = self.builder, self.nest
        for step in self.outline.steps:
            if isinstance(step, IfCrowded):
                root = nest.array_names.find(step.array, step)
                first = next(each for each in nest.references.values() if each.root is root)
                skew = builder.add(row_gap(first.steps).build(builder), NEARLY)
                skew = builder.integer(ops.AND, skew, self.target.cpu.crowding - 1)
                yield builder.integer(ops.SLE, skew, 2 * NEARLY)
            elif isinstance(step, IfCount):
                loop = nest.loop_names.find(step.loop, step).loop
                is_fixed = loop.code is ops.FOR and loop.operands[0] not in nest.varies
                require(is_fixed, step, "that count is not known before the nest")
                yield builder.integer(ops.SLE, step.least, loop.operands[0])
                if step.most:
                    yield builder.integer(ops.SLE, loop.operands[0], step.most)
        for axis, split in self.outline.splits:
            if split and split.overlap and axis.count is None:
                yield builder.integer(ops.SLE, split.size, axis.loop.operands[0])

    def _both_ways(self, applies: Value) -> None:
        builder, copier = self.builder, self.copier
        choice = builder.if_(applies)
        rebuilt, self.fallback = choice.regions
        with builder.inside(rebuilt):
            self._level(0, None)
        copier.moved.clear()
        with builder.inside(self.fallback), copier.over(self._spans(self.nest.band)):
            copier.copy(self.nest.body)
        _keep_order([choice])  # or the data would decide which of two orders a sum gets

    def _spans(self, axes: Sequence[Axis]) -> dict[Axis, Span]:
        return {axis: self.copier.span(axis) for axis in axes}

    def _level(self, depth: int, inside: Axis | None) -> None:
        """All from the outer loop at `depth` inwards, for the body of the nest or of one loop."""
        outline, stages = self.outline, self.outline.stages.get(depth, [])
        with through_buffers(self.copier, stages, self._left):
            if depth == len(outline.outer):
                self._innermost(inside)
            elif (axis := outline.outer[depth].axis) in self.nest.band or axis is inside:
                self._outer_loop(depth, inside)
            else:
                self._move_out(depth, inside)

    def _outer_loop(self, depth: int, inside: Axis | None) -> None:
        streamed = self.outline.streamed
        streamer = streamed and Streamer(self.copier, streamed, self.target)
        with self._entered(self.outline.outer[depth]):
            if streamer:
                streamer.start_block()
            self._level(depth + 1, inside)
            if streamer:
                streamer.end_block()
        if streamer:
            streamer.finish()

    @contextmanager
    def _entered(self, piece: Piece) -> Iterator[None]:
        copier, (axis, split), left = self.copier, piece, self._left
        span, spans = copier.span(axis), copier.spans
        if split is None:
            self._left = [other for other in left if other is not axis]
            with copier.loop(axis, span, plain=True):
                yield
        elif span.most is not None and span.most <= split.size:
            yield
        else:
            with self._blocks(axis, span, split) as block:
                copier.spans = spans | {axis: block}
                yield
        self._left, copier.spans = left, spans

    @contextmanager
    def _blocks(self, axis: Axis, span: Span, split: Split) -> Iterator[Span]:
        builder, size, count = self.builder, split.size, span.length
        attr = replace(axis.loop.attr, name=split.blocks, estimate=span.typical)
        apart: Value = i64(1)
        if split.spread:  # the parts overlap by a few iterations, so that there is no tail
            count = builder.integer(ops.SMAX, count, 0)
            apart = builder.integer(ops.UDIV, count, size)
            count = builder.sub(count, builder.mul(apart, size - 1))
            attr = replace(attr, estimate=span.typical // size)
        with strip_mined(builder, count, 1 if split.spread else size, attr) as strip:
            self.copier.plain[strip.loop] = max(span.typical / size, 1)
            first, length = (
                strip.first,
                i64(size) if split.overlap or split.spread else strip.length,
            )
            if split.overlap:
                first = builder.integer(ops.SMIN, first, builder.sub(count, size))
            yield Span(builder.add(span.first, first), length, min(size, span.typical), size, apart)

    def _body(self, inside: Axis | None) -> tuple[list[Op], dict[Value, Value]]:
        """Its operations, and the next value of each that it carries."""
        if inside is None:
            return self.nest.body, {}
        *block, end = inside.loop.regions[0].ops
        return block, dict(zip(inside.carried, end.operands, strict=True))

    def _move_out(self, depth: int, inside: Axis | None) -> None:
        axis, (block, ends) = self.outline.outer[depth].axis, self._body(inside)
        cut = Cut(self.nest, block, lambda a, b: axis.loop in (a, b))
        at = cut.parts.index([axis.loop])
        cut.parts += [[]] * (at + 1 == len(cut.parts))
        before, after = cut.parts[0] if at else [], cut.parts[-1]
        passed = [x for x in cut.passed(ends.values()) if x.op is not axis.loop]
        self._make_cells(cut, [*passed, *axis.carried])
        self._cells |= zip(axis.loop.results, [self._cells[x] for x in axis.carried], strict=True)
        self._part(before, dict(zip(axis.carried, axis.loop.operands[1:], strict=True)))
        self._outer_loop(depth, axis)
        self._part(after, ends)

    def _innermost(self, inside: Axis | None) -> None:
        block, ends = self._body(inside)
        if inside in self._left:
            self._strip(inside)
        elif any(axis in self.nest.band for axis in self.outline.distributed):
            cut = Cut(self.nest, block, between_nests)
            self._make_cells(cut, cut.passed())
            for part in cut.parts:
                self._part(part, {})
        elif self.nest.band:
            self._part(block, ends)
        else:
            self.results = self.copier.copy(block).mapped(block[-1].results)

    def _make_cells(self, cut: Cut, values: Sequence[Value]) -> None:
        axes = self._points()
        self._repeatable |= cut.repeatable
        for value, size in cut.cell_sizes(values).items():
            self._cells[value] = self.copier.buffer(axes, size)

    def _points(self) -> list[Axis]:
        """The band's axes that are left, in their new order."""
        axes = [piece.axis for piece in self.outline.order if not piece.split]
        return [axis for axis in axes if axis in self.nest.band and axis in self._left]

    @contextmanager
    def _each_point(self, wanted: set[Value]) -> Iterator[Cloner]:
        """Loops over what is left of the band, in which these values are at hand."""
        copier = self.copier
        with copier.over(self._spans(self._points())):
            cloner = Cloner(dict(copier.values))
            for value in filter(wanted.__contains__, self._cells):
                cell = copier.pointer(self._cells[value])
                is_buffer = value.op is not None and value.op.code is ops.BUFFER
                cloner.values[value] = cell if is_buffer else self.builder.restore(value.type, cell)
            yield copier.copy([op for x, op in self._repeatable.items() if x in wanted], cloner)

    def _part(self, part: Sequence[Op], saved: Mapping[Value, Value]) -> None:
        """Runs `part` for each point, and then sets each key of `saved` to its value."""
        saved = {x: x for op in part for x in op.results if x in self._cells} | {**saved}
        if part or saved:
            with self._each_point(inputs(part, self._repeatable, saved.values())) as cloner:
                self._save(saved, self.copier.copy(part, cloner).mapped(saved.values()))

    def _save(self, keys: Iterable[Value], values: Sequence[Value]) -> None:
        for key, value in zip(keys, values, strict=True):
            self.builder.save(self.copier.pointer(self._cells[key]), value)

    def _strip(self, axis: Axis) -> None:
        """For each point, one block of a loop that has moved out. It goes on from the cells."""
        builder, span, (block, ends) = self.builder, self.copier.span(axis), self._body(axis)
        wanted = inputs(block, self._repeatable, [*ends, *ends.values()])
        with self._each_point(wanted) as cloner:
            attr = replace(axis.loop.attr, estimate=span.typical)
            loop = builder.for_(span.length, cloner.mapped(ends), attr)
            with builder.inside(loop.regions[0]) as (index, *carried):
                cloner.values[axis.index] = builder.add(span.first, index)
                cloner.values |= zip(ends, carried, strict=True)
                builder.yield_(*self.copier.copy(block, cloner).mapped(ends.values()))
            self.copier.origins[loop] = axis.loop
            _keep_order([loop])  # partial sums for each block would round in a way of their own
            self._save(ends, loop.results)

    def _separate_terms(self, region: Region) -> None:
        """In each copy of a sum that is to be distributed, inner ones first."""
        for op in [*region.ops]:
            for inner in op.regions:
                self._separate_terms(inner)
            axis = self.nest.axes.get(self.copier.origins.get(op, op))
            if axis in self.outline.distributed and axis not in self.nest.band:
                size = next(
                    (piece.size for piece in self.outline.splits if piece.axis is axis), None
                )
                _keep_order([op])
                separate_terms(self.copier, region, op, size)


def _keep_order(block: Sequence[Op]) -> None:
    """Leaves no sum free to be reordered, but those whose order the program has fixed."""
    for op in block:
        op.flags &= ~Flags.REASSOC
        for region in op.regions if op.code is not ops.FOR or not op.attr.ways else ():
            _keep_order(region.ops)
