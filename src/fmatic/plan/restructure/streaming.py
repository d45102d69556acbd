"""`stream`: non-temporal stores, which write a result to memory without reading it first.

Such stores must fill whole aligned lines. So a few items at a time are computed into a buffer, and
copied out line by line. The buffer starts with the last bytes of the items before, which complete
the line that those left open. The first and last lines of all are written by ordinary stores.
"""

from __future__ import annotations

from typing import NamedTuple

from fmatic.analysis.linear import Address, Linear, atom
from fmatic.ir import ops
from fmatic.ir.builder import Builder
from fmatic.ir.core import Access, Loop, Value
from fmatic.ir.types import I8, I64, Type, vector
from fmatic.machine.cpu import CACHE_LINE
from fmatic.machine.target import Target
from fmatic.plan.cost.lanes import spread_offsets
from fmatic.plan.nest.band import Nest, Reference
from fmatic.plan.restructure.copying import Copier
from fmatic.plan.schedule.steps import Stream, require

_LARGEST_ITEM = 16 << 10  # bytes, so that the buffer stays in the first cache


class Streamed(NamedTuple):
    stores: list[Reference]
    item: int  # bytes that each iteration of the outermost loop writes
    items: int  # in a block


def item_size(root: Value, nest: Nest) -> int:
    """The next stretch of an array that each iteration of the outermost loop fills; or else 0."""
    stores = [r for r in nest.references.values() if nest.facts.may_alias(r.root, root)]
    size = stores[0].steps.get(nest.band[0], Linear())
    if size.terms or not 0 < size.offset <= _LARGEST_ITEM or root in nest.varies:
        return 0
    return size.offset * (all(r.stores and r.root is root for r in stores) and _fills(nest, stores))


def streamed_by(step: Stream, nest: Nest, items: int) -> Streamed:
    root = nest.array_names.find(step.array, step)
    item = item_size(root, nest)
    require(item, step, "each iteration must fill the array's next few bytes, and none read it")
    require(item * items >= 2 * CACHE_LINE, step, "a block must write at least two cache lines")
    return Streamed([r for r in nest.references.values() if r.root is root], item, items)


def _fills(nest: Nest, stores: list[Reference]) -> bool:
    """Whether the stores write every byte of one item, and no other."""
    first, outer = stores[0], nest.band[0]
    size, offsets = first.steps[outer].offset, set()
    for store in stores:
        axes = [*nest.band[1:], *store.path]
        steps = [store.steps.get(axis, Linear()) for axis in axes]
        if store.conditional or store.irregular.terms or store.fixed.terms != first.fixed.terms:
            return False
        if store.type is not first.type or store.steps.get(outer) != first.steps[outer]:
            return False
        if any(axis.count is None for axis in axes) or any(step.terms for step in steps):
            return False
        spread = tuple((s.offset, a.extent) for s, a in zip(steps, axes, strict=True) if s.offset)
        if any(abs(step) * (count - 1) >= size for step, count in spread):
            return False
        offsets |= spread_offsets([store.fixed.offset - _start(stores).offset], spread)
    return offsets == set(range(0, size, first.type.size))


def _start(stores: list[Reference]) -> Linear:
    return min([store.fixed for store in stores], key=lambda fixed: fixed.offset)


class Streamer:
    """Builds what goes before the loop over blocks, around its body, and after it."""

    def __init__(self, copier: Copier, streamed: Streamed, target: Target) -> None:
        self.copier = copier
        self.stores, self.item, self.items = streamed
        builder, type = copier.builder, self.stores[0].type
        self.axis = copier.nest.band[0]
        self.length = self.items * self.item
        self.piece = vector(type, target.vector_sizes[-1] // type.size)
        self.buffer = builder.buffer(CACHE_LINE + self.length)
        self.result = builder.offset(self.stores[0].root, _start(self.stores).build(builder))

    def start_block(self) -> None:
        copier, first = self.copier, atom(self.copier.span(self.axis).first)
        shift = Linear(CACHE_LINE) - _start(self.stores) - first.scaled(self.item)
        for store in self.stores:
            distance = copier.nest.facts.forms.access(store.op).distance + shift
            copier.moved[store.op] = Address(self.buffer, distance)

    def end_block(self) -> None:
        builder, span = self.copier.builder, self.copier.span(self.axis)
        with builder.when(builder.integer(ops.EQ, span.length, self.items)):
            to = builder.offset(self.result, builder.mul(span.first, self.item))
            _flush(builder, self.piece, self.buffer, to, self.length, span.first)

    def finish(self) -> None:
        builder, buffer = self.copier.builder, self.buffer
        count = builder.integer(ops.SMAX, self.axis.loop.operands[0], 0)
        done = builder.mul(builder.integer(ops.UDIV, count, self.items), self.length)
        end = builder.offset(self.result, done)
        with builder.when(builder.integer(ops.SLT, 0, done)):
            _copy_line(builder, self.piece, buffer, builder.offset(end, -CACHE_LINE))
        left = builder.sub(builder.mul(count, self.item), done)  # of a last, short block
        with builder.inside(builder.for_(left, (), Loop("byte", cold=True)).regions[0]) as (byte,):
            value = builder.load(I8, builder.offset(buffer, byte), CACHE_LINE)
            builder.store(builder.offset(end, byte), value)
        builder.op(ops.DRAIN)


def _flush(
    builder: Builder, piece: Type, buffer: Value, to: Value, length: int, first: Value
) -> None:
    """Copies out the lines that a group has completed, and keeps its end for the next."""
    skew = builder.integer(ops.AND, builder.convert(ops.BITCAST, to, I64), CACHE_LINE - 1)
    is_first = builder.integer(ops.EQ, first, 0)
    with builder.when(is_first):
        _copy_line(builder, piece, builder.offset(buffer, CACHE_LINE), to)
    skipped = builder.convert(ops.ZEXT, is_first, I64)
    whole = builder.integer(ops.LSHR, builder.add(skew, length), CACHE_LINE.bit_length() - 1)
    lines = builder.sub(whole, skipped)
    loop = builder.for_(lines, (), Loop("line", estimate=length // CACHE_LINE))
    with builder.inside(loop.regions[0]) as (line,):
        at = builder.sub(builder.mul(builder.add(line, skipped), CACHE_LINE), skew)
        source = builder.offset(buffer, builder.add(at, CACHE_LINE))
        _copy_line(builder, piece, source, builder.offset(to, at), streaming=True)
    _copy_line(builder, piece, builder.offset(buffer, length), buffer)


def _copy_line(
    builder: Builder, piece: Type, source: Value, to: Value, streaming: bool = False
) -> None:
    for at in range(0, CACHE_LINE, piece.size):
        value = builder.load(piece, source, at)
        builder.op(ops.STORE, [to, value], (), Access(at, streaming=streaming))
