"""Runs a batch whose items lie along the fastest axis a group at a time, through compact buffers.

Each element of an item is then a row of its own, far from the next. A tile visits too many rows for
the prefetcher to follow, and rows that lie a multiple of a page apart evict each other before they
are used again. Here a stretch of each row is copied once, in or out. The last group overlaps the
one before it, so that all are whole.
"""

from __future__ import annotations

from math import prod

from fmatic.analysis.linear import Address, Linear, atom
from fmatic.ir import ops
from fmatic.ir.core import Access, Flags, Region, Value, i64
from fmatic.ir.types import vector
from fmatic.machine.cpu import CACHE_LINE
from fmatic.machine.target import Target
from fmatic.plan.nest.band import Axis, Nest, Reference
from fmatic.plan.nest.rewrite import Rewrite
from fmatic.plan.schedule.packing import can_copy

_FOLLOWED = 32  # rows, that need no help
_RUN = 256  # bytes of each row at a time
_MOST_ROWS = 1280  # whose buffers still fit the second cache
_PERIOD = 2 << 10  # bytes; rows that lie a multiple of it apart share two sets of the first cache
_NEARLY = 8  # bytes off such a multiple, that still crowd a set


def gathered(nest: Nest, target: Target) -> Rewrite | None:
    """None unless many rows are used again, and either lie in memory or may crowd the cache."""
    batch = _batch_axis(nest)
    if batch is None:
        return None
    references = [*nest.references.values()]
    store = next(reference for reference in references if reference.stores)
    rows = sum([prod([a.extent for a in _row_axes(nest, r, batch)]) for r in references])
    length = batch.extent * store.type.size
    if not _FOLLOWED < rows <= _MOST_ROWS or length < _PERIOD // 2:
        return None
    in_memory = rows > 2 * _FOLLOWED and rows * length > target.cpu.last_cache.capacity // 2
    gap = min([store.steps[axis] for axis in _row_axes(nest, store, batch)], key=_scale)
    phase = Linear() if in_memory else gap + Linear(_NEARLY)
    if not phase.terms and phase.offset % _PERIOD > 2 * _NEARLY:
        return None
    rewrite = Rewrite(nest)
    groups, builder = _Groups(rewrite, batch, target, in_memory), rewrite.builder
    if batch.count is not None and not phase.terms:
        groups.run()
        return rewrite
    skew = builder.integer(ops.AND, phase.build(builder), _PERIOD - 1)
    is_crowded = builder.integer(ops.SLE, skew, 2 * _NEARLY)
    is_long = builder.integer(ops.SLE, groups.items, batch.loop.operands[0])
    in_groups, in_place = builder.if_(builder.apply(ops.AND, is_crowded, is_long)).regions
    with builder.inside(in_groups):
        groups.run()
    with builder.inside(in_place), rewrite.over(nest.band):
        rewrite.copy(nest.body)
    _keep_order(builder.region)
    return rewrite


def _keep_order(region: Region) -> None:
    """Two plans could split a sum in two ways, and a thread's share decides which plan runs."""
    for loop in region.walk():
        if loop.code is ops.FOR and not loop.attr.ways:
            for op in loop.regions[0].ops:
                op.flags &= ~Flags.REASSOC


def _batch_axis(nest: Nest) -> Axis | None:
    """That along which every array is contiguous, if an item's other points share some loads."""
    references = [*nest.references.values()]
    stores = [reference for reference in references if reference.stores]
    if len(stores) != 1 or nest.checks or nest.masked:
        return None
    (store,), loads = stores, [reference for reference in references if not reference.stores]
    if store.path or store.conditional or store.irregular.terms or store.root in nest.varies:
        return None
    along = [a for a in nest.band if all(r.steps.get(a) == Linear(r.type.size) for r in references)]
    others = [axis for axis in nest.band if axis not in along]
    fits = (
        len(along) == 1
        and store.type.is_float
        and store.type.size >= 4
        and all(axis.count and axis in store.steps for axis in others)
        and all(can_copy(nest, load, store) and load.type is store.type for load in loads)
        and any(axis not in load.steps for load in loads for axis in others)
    )
    return along[0] if fits else None


def _row_axes(nest: Nest, reference: Reference, batch: Axis) -> list[Axis]:
    return [a for a in (*nest.band, *reference.path) if a in reference.steps and a is not batch]


def _scale(step: Linear) -> int:
    return abs(step.offset) + sum(map(abs, step.terms.values()))


class _Groups:
    def __init__(self, rewrite: Rewrite, batch: Axis, target: Target, prefetches: bool) -> None:
        self.rewrite = rewrite
        self.nest = rewrite.nest
        self.batch = batch
        self.prefetches = prefetches
        *self.loads, self.store = sorted(self.nest.references.values(), key=lambda r: r.stores)
        self.items = _RUN // self.store.type.size
        self.piece = vector(self.store.type, target.vector_sizes[-1] // self.store.type.size)

    def run(self) -> None:
        """The batch must have a whole group."""
        rewrite, builder, batch = self.rewrite, self.rewrite.builder, self.batch
        with rewrite.groups(batch, self.items) as (start, _, _):
            last = builder.sub(batch.loop.operands[0], self.items)
            first = builder.integer(ops.SMIN, start, last)
            places = {r.op: self._buffer(r, first) for r in (*self.loads, self.store)}
            for load in self.loads:
                self._copy(load, places[load.op], first)
            with (
                rewrite.stretch(batch, first, i64(self.items), self.items),
                rewrite.over(_row_axes(self.nest, self.store, batch)),
            ):
                rewrite.copy(self.nest.body, places)
            self._copy(self.store, places[self.store.op], first)

    def _buffer(self, reference: Reference, first: Value) -> Address:
        """A line between rows spreads them over the cache's sets."""
        distance = (atom(self.batch.index) - atom(first)).scaled(reference.type.size)
        step = _RUN + CACHE_LINE
        for axis in reversed(_row_axes(self.nest, reference, self.batch)):
            distance += atom(axis.index).scaled(step)
            step *= axis.extent
        return Address(self.rewrite.builder.buffer(step), distance)

    def _copy(self, reference: Reference, place: Address, first: Value) -> None:
        """The group's stretch of each row, into the buffer for a load and out of it for a store."""
        rewrite, builder = self.rewrite, self.rewrite.builder
        with rewrite.over(_row_axes(self.nest, reference, self.batch), frames=True):
            values = {**rewrite.values, self.batch.index: first}
            row = rewrite.pointer(self.nest.facts.forms.access(reference.op), values)
            buffer = rewrite.pointer(place, values)
            source, to = (buffer, row) if reference.stores else (row, buffer)
            for at in range(0, _RUN, self.piece.size):
                builder.store(to, builder.load(self.piece, source, at), at)
            for at in range(_RUN, 2 * _RUN, CACHE_LINE) if self.prefetches else ():
                builder.op(ops.PREFETCH, [row], (), Access(at))
