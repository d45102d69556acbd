"""Sums along the rows of a matrix in memory, taking each tile's rows from far apart.

Neighbouring rows are short streams, which end before the CPU's prefetcher has caught up. Here the
matrix is cut into a few parts and a tile takes one row of each, so every part is one long stream.
The parts overlap by a few rows, which saves a tail with an order of summing of its own.
"""

from __future__ import annotations

from math import prod

from fmatic.analysis.linear import Linear
from fmatic.ir import ops
from fmatic.ir.core import i64
from fmatic.machine.target import Target
from fmatic.plan.nest.band import Axis, Nest, Reference
from fmatic.plan.nest.rewrite import Rewrite

_PARTS = 4
_FEWEST = 64  # terms of a row; shorter rows may share vectors
_LONGEST = 16 << 10  # bytes of a row; a longer one is a long stream already
_SMALLEST, _LARGEST = 256, 2 << 10  # bytes of a stack's item that stands for a row


def with_rows_spread(nest: Nest, target: Target) -> Rewrite | None:
    """None unless the rows of a matrix too large for the caches, or a stack's, are summed."""
    references = nest.references.values()
    stores = [reference for reference in references if reference.stores]
    summed = [axis for axis in nest.axes.values() if axis not in nest.band]
    if not nest.band or len(summed) != 1 or len(stores) != 1 or nest.masked:
        return None
    (rows, *inner), (store,) = nest.band, stores
    loads = [reference for reference in references if not reference.stores]
    # A row that two parts share is run twice, which must change nothing.
    if nest.checks or store.path or any(nest.facts.may_alias(x.root, store.root) for x in loads):
        return None
    if not any(_is_streamed(load, nest, summed[0], target) for load in loads):
        return None
    rewrite = Rewrite(nest)
    builder = rewrite.builder
    count = builder.integer(ops.SMAX, rows.loop.operands[0], 0)
    apart = builder.integer(ops.UDIV, count, _PARTS)
    length = builder.sub(count, builder.mul(apart, _PARTS - 1))
    with (
        rewrite.frame(rows, length, rows.extent // _PARTS) as row,
        rewrite.stretch(rows, row, i64(_PARTS), _PARTS) as part,
        rewrite.over(inner),
    ):
        rewrite.values[rows.index] = builder.add(row, builder.mul(part, apart))
        rewrite.copy(nest.body)
    return rewrite


def _is_streamed(load: Reference, nest: Nest, summed: Axis, target: Target) -> bool:
    """Whether every term reads an element of its own, along rows of a suitable size."""
    rows, *inner = nest.band
    size = load.type.size * summed.extent * prod([axis.extent for axis in inner])
    fits = _SMALLEST <= size <= _LARGEST if inner else summed.extent > _FEWEST and size < _LONGEST
    return (
        fits
        and load.path == (summed,)
        and load.steps.get(summed) == Linear(load.type.size)
        and all(axis in load.steps for axis in nest.band)
        and size * rows.extent > target.cpu.last_cache.capacity
    )
