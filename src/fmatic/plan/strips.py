"""Sums down the columns of a large array a few rows at a time, so that memory is read in order.

The partial sums of a stretch of columns wait in a buffer. Each keeps its own order, so it is exact.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from math import prod

from fmatic.analysis.linear import Linear
from fmatic.ir import ops
from fmatic.ir.core import Value, i64
from fmatic.ir.types import BOOL
from fmatic.machine.target import Target
from fmatic.plan.nest import Axis, Nest, Reference, fields
from fmatic.plan.rewrite import Rewrite

_ROWS = 8  # streams that the CPU can prefetch side by side
_COLUMNS = 2048
_LONG_ROW = 1 << 10  # bytes; a register tile spans a shorter one whole


def in_strips(nest: Nest, target: Target) -> Rewrite | None:
    loops = [op for op in nest.body if op.regions]
    if len(loops) != 1 or loops[0].code is not ops.FOR or nest.masked or nest.checks:
        return None
    (loop,) = loops
    before = nest.body[: nest.body.index(loop)]
    if any(op.code in (ops.STORE, ops.BUFFER) for op in (*before, *loop.regions[0].walk())):
        return None
    if (
        loop.operands[0] in nest.varies
        or not loop.results
        or any(result.type is BOOL for result in loop.results)
    ):
        return None
    for load in nest.references.values():
        if load.path and (across := _columns(nest, load, target)):
            return _Strips(nest, nest.axes[loop], across).build()
    return None


def _columns(nest: Nest, load: Reference, target: Target) -> Axis | None:
    """The band's axis along the rows that `load` walks down, if they are long and many."""
    size, down = load.type.size, load.steps.get(load.path[-1])
    rows = prod([axis.extent for axis in load.path])
    if down is None or not (down.terms or abs(down.offset) >= _LONG_ROW) or rows < 4 * _ROWS:
        return None
    if fields(nest.band) & ~load.varies:  # it is used again, and a register tile serves it better
        return None
    total = size * rows * prod([axis.extent for axis in nest.band])
    for axis in nest.band if total > 4 * target.cpu.levels[-3].capacity else ():
        if load.steps.get(axis) == Linear(size) and axis.extent * size >= _LONG_ROW:
            return axis
    return None


class _Strips:
    def __init__(self, nest: Nest, down: Axis, across: Axis) -> None:
        self.nest, self.down, self.across = nest, down, across
        self.rewrite = Rewrite(nest)
        self.builder = self.rewrite.builder
        at = nest.body.index(down.loop)
        self.before, self.after = nest.body[:at], nest.body[at + 1 :]

    def build(self) -> Rewrite:
        rewrite, loop = self.rewrite, self.down.loop
        others = [axis for axis in self.nest.band if axis is not self.across]
        with rewrite.over(others, frames=True), rewrite.groups(self.across, _COLUMNS) as columns:
            sums = [self.builder.buffer(_COLUMNS * result.type.size) for result in loop.results]
            with rewrite.stretch(self.across, *columns) as column:
                self._put(sums, column, rewrite.copy(self.before).mapped(loop.operands[1:]))
            nested = any(op.regions for op in loop.regions[0].ops)
            with (
                rewrite.groups(self.down, 1 if nested else _ROWS) as (first, count, _),
                rewrite.stretch(self.across, *columns) as column,
            ):
                self._put(sums, column, self._rows(first, count, self._get(sums, column), nested))
            with rewrite.stretch(self.across, *columns) as column:
                rewrite.values.update(zip(loop.results, self._get(sums, column), strict=True))
                rewrite.copy(self.before + self.after)
        return rewrite

    def _rows(self, first: Value, count: Value, sums: list[Value], nested: bool) -> list[Value]:
        """A sum that is itself taken in blocks goes a block at a time, and is cut again inside."""
        rewrite, builder, down = self.rewrite, self.builder, self.down
        *body, end = down.loop.regions[0].ops
        outer = rewrite.values
        rewrite.values = rewrite.copy(self.before).values

        def step(row: Value, carried: Sequence[Value]) -> list[Value]:
            rewrite.values[down.index] = builder.add(first, row)
            rewrite.values.update(zip(down.carried, carried, strict=True))
            return rewrite.copy(body).mapped(end.operands)

        if nested:
            sums = step(i64(0), sums)
        else:
            attr = replace(down.loop.attr, estimate=_ROWS)
            sums = list(builder.counted(count, sums, step, attr))
            rewrite.origins[builder.region.ops[-1]] = down.loop
        rewrite.values = outer
        return sums

    def _homes(self, sums: list[Value], column: Value) -> list[Value]:
        sizes = [result.type.size for result in self.down.loop.results]
        return [self.builder.element(s, [(column, n)]) for s, n in zip(sums, sizes, strict=True)]

    def _get(self, sums: list[Value], column: Value) -> list[Value]:
        pairs = zip(self.down.loop.results, self._homes(sums, column), strict=True)
        return [self.builder.load(result.type, home) for result, home in pairs]

    def _put(self, sums: list[Value], column: Value, values: list[Value]) -> None:
        for home, value in zip(self._homes(sums, column), values, strict=True):
            self.builder.store(home, value)
