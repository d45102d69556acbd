"""Writes a result that would crowd the last cache straight to memory, without reading it first.

Such stores must fill whole aligned lines. So a few items at a time are computed into a buffer, and
copied out line by line. The buffer starts with the last bytes of the items before, which complete
the line that those left open. The first and last lines of all are written by ordinary stores.
"""

from __future__ import annotations

from fmatic.analysis.linear import Address, Linear, atom
from fmatic.ir import ops
from fmatic.ir.builder import Builder
from fmatic.ir.core import Access, Loop, Value
from fmatic.ir.types import I8, I64, Type, vector
from fmatic.machine.cpu import CACHE_LINE
from fmatic.machine.target import Target
from fmatic.plan.cost.lanes import spread_offsets
from fmatic.plan.nest.band import Nest, Reference
from fmatic.plan.nest.rewrite import Rewrite

_GROUP_BYTES = 1 << 10
_MOST_BYTES = 16 << 10  # of one item


def streamed(nest: Nest, target: Target) -> Rewrite | None:
    """None unless each step of the outermost loop fills the next stretch of a large result."""
    if not nest.band or nest.checks or nest.masked:
        return None
    axis = nest.band[0]
    for root in dict.fromkeys(r.root for r in nest.references.values() if r.stores):
        stores = [r for r in nest.references.values() if nest.facts.may_alias(r.root, root)]
        size = stores[0].steps.get(axis, Linear())
        if size.terms or not 0 < size.offset <= _MOST_BYTES or root in nest.varies:
            continue
        large = size.offset * axis.extent > target.cpu.last_cache.capacity // 2
        if large and all(r.stores and r.root is root for r in stores) and _fills(nest, stores):
            return _stream(nest, stores, size.offset, target)
    return None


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


def _stream(nest: Nest, stores: list[Reference], size: int, target: Target) -> Rewrite:
    rewrite, (axis, *inner) = Rewrite(nest), nest.band
    builder, count, start = rewrite.builder, axis.loop.operands[0], _start(stores)
    items = -(-_GROUP_BYTES // size)
    items += -items % 16 if items > 8 else 0  # whole vectors, should items go in lanes
    length = items * size
    piece = vector(stores[0].type, target.vector_sizes[-1] // stores[0].type.size)
    buffer = builder.buffer(CACHE_LINE + length)
    result = builder.offset(stores[0].root, start.build(builder))
    count = builder.integer(ops.SMAX, count, 0)
    with rewrite.groups(axis, items) as (first, taken, typical):
        with rewrite.stretch(axis, first, taken, typical) as item, rewrite.over(inner):
            shift = Linear(CACHE_LINE) - start + (atom(item) - atom(axis.index)).scaled(size)
            access = nest.facts.forms.access
            rewrite.copy(
                nest.body, {s.op: Address(buffer, access(s.op).distance + shift) for s in stores}
            )
        with builder.when(builder.integer(ops.EQ, taken, items)):
            to = builder.offset(result, builder.mul(first, size))
            _flush(builder, piece, buffer, to, length, first)
    done = builder.mul(builder.integer(ops.UDIV, count, items), length)
    end = builder.offset(result, done)
    with builder.when(builder.integer(ops.SLT, 0, done)):
        _copy_line(builder, piece, buffer, builder.offset(end, -CACHE_LINE))
    left = builder.sub(builder.mul(count, size), done)  # of a last, short group
    with builder.inside(builder.for_(left, (), Loop("byte", cold=True)).regions[0]) as (byte,):
        builder.store(
            builder.offset(end, byte), builder.load(I8, builder.offset(buffer, byte), CACHE_LINE)
        )
    builder.op(ops.DRAIN)
    return rewrite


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
