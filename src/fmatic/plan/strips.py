"""Sums down the columns of a matrix in memory a few rows at a time, with the totals in buffers.

A register tile would go down all the rows for a few cache lines of each, and memory is slow to
serve that. Here the loop over columns moves inside the sums' loops, so rows are read as they lie.
Each column still has its own operations in their own order.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from math import prod

from fmatic.analysis.linear import Linear
from fmatic.ir import ops
from fmatic.ir.builder import Builder
from fmatic.ir.clone import Cloner
from fmatic.ir.core import Op, Region, Value
from fmatic.ir.ops import Effect
from fmatic.machine.target import Target
from fmatic.plan.nest import Axis, Nest, Reference
from fmatic.plan.rewrite import Rewrite

_ROWS = 8  # that hardware can prefetch side by side
_COLUMNS = 4096  # at a time, whose totals stay in the cache
_NARROW_ROW = 512  # bytes, which a tile takes whole


def in_strips(nest: Nest, target: Target) -> Rewrite | None:
    """None unless a matrix too large for the caches is read just once, down its columns."""
    if not nest.band or nest.checks or nest.masked or not _is_chain(nest, nest.body):
        return None
    if not any(_goes_down_columns(nest, load, target) for load in nest.references.values()):
        return None
    rewrite, (*outer, columns) = Rewrite(nest), nest.band
    with rewrite.over(outer, frames=True), rewrite.groups(columns, _COLUMNS) as group:
        _Strips(rewrite, group).block(nest.body, [], ())
    return rewrite


def _goes_down_columns(nest: Nest, load: Reference, target: Target) -> bool:
    axes, size = (*nest.band, *load.path), load.type.size
    if load.stores or not load.path or any(axis not in load.steps for axis in axes):
        return False
    columns, rows = nest.band[-1], load.path[-1]
    return (
        load.steps[columns] == Linear(size)
        and columns.extent * size > _NARROW_ROW
        and rows.extent > 2 * _ROWS
        and prod([axis.extent for axis in axes]) * size > target.cpu.levels[-2].capacity // 2
    )


def _is_chain(nest: Nest, block: Sequence[Op]) -> bool:
    """Whether each level has at most one loop, of float sums, and only pure operations before it."""
    loops = [op for op in block if op.regions or op.code is ops.BUFFER]
    if not loops:
        return True
    loop = loops[0]
    return (
        len(loops) == 1
        and loop.code is ops.FOR
        and all(op.code.effect is Effect.PURE for op in block[: block.index(loop)])
        and bool(loop.results)
        and all(x.type.is_float and nest.varies[x] & nest.band[-1].field for x in loop.results)
        and _is_chain(nest, loop.regions[0].ops)
    )


class _Strips:
    def __init__(self, rewrite: Rewrite, group: tuple[Value, Value, int]) -> None:
        self.rewrite = rewrite
        self.builder = rewrite.builder
        self.nest = rewrite.nest
        self.group = group
        self.homes: dict[Value, Value] = {}  # a buffer with each column's value

    def block(self, block: Sequence[Op], before: list[Op], carried: Sequence[Value]) -> None:
        """`before` is what each pass over the columns computes again. The end goes to `carried`."""
        loop = next(op for op in block if op.regions)
        at, axis, columns = block.index(loop), self.nest.axes[loop], self.nest.band[-1]
        shared = [op for op in block[:at] if not self.nest.varying(op.results) & columns.field]
        self.rewrite.values.update(self.rewrite.copy(shared).values)
        before = before + [op for op in block[:at] if op not in shared]
        for param, result in zip(axis.carried, loop.results, strict=True):
            self.homes[param] = self.homes[result] = self.builder.buffer(_COLUMNS * param.type.size)
        self._pass(before, loop.operands[1:], axis.carried)
        if any(op.regions for op in loop.regions[0].ops):
            with self.rewrite.over([axis], frames=True):
                self.block(loop.regions[0].ops, before, axis.carried)
        else:
            with self.rewrite.groups(axis, _ROWS) as rows:
                strip = self._strip(axis, *rows)
                self._pass([*before, strip], strip.results, axis.carried)
        rest = list(block[at + 1 :])
        ends = rest.pop().operands if carried else ()
        self._pass(before + rest, ends, carried)

    def _strip(self, axis: Axis, first: Value, count: Value, estimate: int) -> Op:
        """The loop over some of its steps, going on from the totals so far."""
        builder, loop = Builder(Region(), axis.loop.location), axis.loop
        strip = builder.for_(count, loop.results, replace(loop.attr, estimate=estimate))
        with builder.inside(strip.regions[0]) as (index, *carried):
            cloner = Cloner(dict(zip(axis.carried, carried, strict=True)))
            cloner.values[axis.index] = builder.add(first, index)
            builder.region.ops += map(cloner.op, loop.regions[0].ops)
        self.rewrite.origins[strip] = loop
        return strip

    def _pass(self, block: list[Op], values: Sequence[Value], carried: Sequence[Value]) -> None:
        """Runs `block` for each column, and makes `values` its `carried` ones."""
        rewrite, builder = self.rewrite, self.builder
        used = {*values, *[value for op in block for value in op.operands]}
        used.update(x for op in block for r in op.regions for y in r.ops for x in y.operands)
        with rewrite.stretch(self.nest.band[-1], *self.group) as column:

            def home(value: Value) -> Value:
                return builder.element(self.homes[value], [(column, value.type.size)])

            for value in filter(used.__contains__, self.homes):
                rewrite.values[value] = builder.load(value.type, home(value))
            for param, value in zip(carried, rewrite.copy(block).mapped(values), strict=True):
                builder.store(home(param), value)
