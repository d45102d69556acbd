"""Sums down the columns of a matrix in memory a few rows at a time, with the totals in buffers.

A register tile would go down all the rows for a few cache lines of each, and memory is slow to
serve that. Here the loop over columns moves inside the sums' loops, so rows are read as they lie.
Each column still has its own operations in their own order.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from math import prod

from fmatic.ir import ops
from fmatic.ir.builder import Builder
from fmatic.ir.clone import Cloner
from fmatic.ir.core import Op, Region, Value
from fmatic.ir.ops import Effect
from fmatic.machine.target import Target
from fmatic.plan.nest.band import Axis, Nest, Reference, fields
from fmatic.plan.nest.rewrite import Rewrite

_ROWS = 8  # that hardware can prefetch side by side
_COLUMNS = 4096  # at a time, whose totals stay in the cache
_NARROW_ROW = 512  # bytes, which a tile takes whole
_SPARSEST = 32  # bytes from one column to the next


def in_strips(nest: Nest, target: Target) -> Rewrite | None:
    """None unless a matrix far larger than the second cache is read just once, down its columns."""
    if not nest.band or nest.checks or nest.masked:
        return None
    if any(axis.loop.attr.ways for axis in nest.splittable):  # strips would sum in plain order
        return None
    loads = [x for x in nest.references.values() if _is_long_and_read_once(nest, x, target)]
    across = next(filter(None, [_row_of(nest, load) for load in loads]), None)
    if not across or not _is_chain(nest, across[0], nest.body):
        return None
    rewrite, outer = Rewrite(nest), [axis for axis in nest.band if axis not in across]
    size = _COLUMNS // prod([axis.extent for axis in across[1:]])
    with rewrite.over(outer, frames=True), rewrite.groups(across[0], size) as group:
        _Strips(rewrite, across, group).block(nest.body, [], ())
    return rewrite


def _is_long_and_read_once(nest: Nest, load: Reference, target: Target) -> bool:
    axes = (*nest.band, *load.path)
    if load.stores or not load.path or any(axis not in load.steps for axis in axes):
        return False
    size = prod([axis.extent for axis in axes]) * load.type.size
    return load.path[-1].extent > 2 * _ROWS and size > 4 * target.cpu.levels[1].capacity


def _row_of(nest: Nest, load: Reference) -> list[Axis]:
    """The band's axes that make a row too wide for a tile, outermost first; or none."""
    known = [axis for axis in nest.band if not load.steps[axis].terms]
    across: list[Axis] = []
    reach, elements = _SPARSEST, 1
    for axis in sorted(known, key=lambda axis: abs(load.steps[axis].offset)):
        if abs(load.steps[axis].offset) > reach or elements > _COLUMNS:
            break
        across.insert(0, axis)
        reach = max(reach, abs(load.steps[axis].offset) * axis.extent)
        elements *= axis.extent
        if axis.count is None:
            break
    down = load.steps[load.path[-1]]
    if not down.terms and 2 * abs(down.offset) < reach:  # the rows overlap, as a filter's do
        return []
    totals = elements * load.type.size * len(load.path)  # each level of a sum may have its own
    return across if totals > _NARROW_ROW else []


def _is_chain(nest: Nest, columns: Axis, block: Sequence[Op]) -> bool:
    """Whether each level has at most one loop, of float sums, after only pure operations."""
    loops = [op for op in block if op.regions or op.code is ops.BUFFER]
    if not loops:
        return True
    loop = loops[0]
    return (
        len(loops) == 1
        and loop.code is ops.FOR
        and all(op.code.effect is Effect.PURE for op in block[: block.index(loop)])
        and bool(loop.results)
        and all(x.type.is_float and nest.varies[x] & columns.field for x in loop.results)
        and _is_chain(nest, columns, loop.regions[0].ops)
    )


class _Strips:
    def __init__(
        self, rewrite: Rewrite, across: Sequence[Axis], group: tuple[Value, Value, int]
    ) -> None:
        self.across = across
        self.rewrite = rewrite
        self.builder = rewrite.builder
        self.nest = rewrite.nest
        self.group = group
        self.homes: dict[Value, Value] = {}  # a buffer with each column's value

    def block(self, block: Sequence[Op], before: list[Op], carried: Sequence[Value]) -> None:
        """`before` is what each pass over the columns computes again. The end goes to `carried`."""
        loop = next(op for op in block if op.regions)
        at, axis, columns = block.index(loop), self.nest.axes[loop], fields(self.across)
        shared = [op for op in block[:at] if not self.nest.varying(op.results) & columns]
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
        columns, *parts = self.across
        with rewrite.stretch(columns, *self.group) as place, rewrite.over(parts):
            for axis in parts:
                place = builder.add(builder.mul(place, axis.extent), rewrite.values[axis.index])

            def home(value: Value) -> Value:
                return builder.element(self.homes[value], [(place, value.type.size)])

            for value in filter(used.__contains__, self.homes):
                rewrite.values[value] = builder.load(value.type, home(value))
            for param, value in zip(carried, rewrite.copy(block).mapped(values), strict=True):
                builder.store(home(param), value)
