"""Every way to move numbers and vectors to and from memrefs."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
from xdsl.ir import Attribute, Operation, SSAValue
from xdsl.ir.affine import AffineDimExpr

from fmatic.frontends.mlir import attributes as attrs
from fmatic.frontends.mlir.formulas import Calculator
from fmatic.frontends.mlir.lanes import Rows, Shuffler, spread
from fmatic.frontends.mlir.translation import Data, Handler, Translation, groups
from fmatic.frontends.mlir.views import ZERO, View, stored
from fmatic.ir import ops
from fmatic.ir.builder import PLAIN
from fmatic.ir.core import TRUE, Value, constant, i64, known_int
from fmatic.ir.errors import CompileError
from fmatic.ir.types import BOOL, I32, I64, vector


class Span(NamedTuple):
    """One row in memory."""

    pointer: Value
    lanes: int = 1
    distances: Value | None = None  # of each lane in bytes, unless they are adjacent
    mask: Value | None = None


def read(b: Calculator, view: View, span: Span, padding: Value | None = None) -> Value:
    pointer, lanes, distances, mask = span
    type = vector(stored(view.element), lanes)
    if mask is None and distances is None:
        value = b.load(type, pointer)
    elif lanes == 1:
        branch = b.if_(mask or TRUE, [type])
        with b.inside(branch.regions[0]):
            b.yield_(b.load(type, b.offset(pointer, distances or 0)))
        with b.inside(branch.regions[1]):
            b.yield_(constant(type, 0))
        value = branch.result
    else:
        value = b.op(
            ops.GATHER if distances else ops.MASKED_LOAD, [pointer, *_lanes(span)], [type], PLAIN
        ).result
    value = b.cast(value, view.element)
    return b.choose(mask, value, padding) if mask and padding else value


def write(b: Calculator, view: View, span: Span, value: Value) -> None:
    pointer, lanes, distances, mask = span
    if value.type is not vector(view.element, lanes):
        raise CompileError(f"it cannot store {value.type.name} in a memref of {view.element.name}")
    value = b.cast(value, stored(view.element), signed=False)
    if mask is None and distances is None:
        b.store(pointer, value)
    elif lanes == 1:
        with b.when(mask or TRUE):
            b.store(b.offset(pointer, distances or 0), value)
    else:
        b.op(
            ops.SCATTER if distances else ops.MASKED_STORE,
            [pointer, value, *_lanes(span)],
            (),
            PLAIN,
        )


def _lanes(span: Span) -> list[Value]:
    mask = span.mask or constant(vector(BOOL, span.lanes), 1)
    return [span.distances, mask] if span.distances else [mask]


def lanes_below(b: Calculator, limit: Value, lanes: int) -> Value:
    """The mask of the first `limit` lanes."""
    if (known := known_int(limit)) is not None:
        return constant(vector(BOOL, lanes), [lane < known for lane in range(lanes)])
    limit = b.cast(b(ops.SMAX, b(ops.SMIN, limit, lanes), 0), I32)
    return b(ops.SLT, constant(vector(I32, lanes), [*range(lanes)]), b.splat(limit, lanes))


class Window(NamedTuple):
    """A block of a memref from `corner` on, whose axes lie along the memref's `axes`."""

    view: View
    corner: Sequence[Value]
    axes: Sequence[int]
    shape: Sequence[int]
    mask: Rows | None = None
    clipped: Sequence[int] = ()  # the axes of the memref that it may overrun

    def spans(self, b: Calculator) -> Iterator[Span]:
        view, lanes = self.view, self.shape[-1] if self.shape else 1
        distances = self._distances(b, lanes)
        for number, row in enumerate(np.ndindex(*self.shape[:-1])):
            indices = list(self.corner)
            for axis, step in zip(self.axes, row, strict=False):
                indices[axis] = b.add(indices[axis], step)
            mask = self.mask[number] if self.mask else None
            for axis in self.clipped:
                room = b.sub(view.shape[axis], indices[axis])
                if axis == self.axes[-1]:
                    inside = lanes_below(b, room, lanes)
                else:
                    inside = b.splat(b(ops.SLT, 0, room), lanes)
                mask = b(ops.AND, mask, inside) if mask else inside
            if mask is constant(vector(BOOL, lanes), 1):
                mask = None
            yield Span(view.address(b, indices, lanes == 1 and not mask), lanes, distances, mask)

    def _distances(self, b: Calculator, lanes: int) -> Value | None:
        if lanes == 1:
            return None
        stride = self.view.stride(b, self.axes[-1])
        known = known_int(stride)
        if known == self.view.size:
            return None
        if known is not None and abs(known) * lanes < 1 << 31:
            return constant(vector(I32, lanes), [known * lane for lane in range(lanes)])
        return b(ops.MUL, constant(vector(I64, lanes), [*range(lanes)]), b.splat(stride, lanes))


def _innermost(view: View, indices: Sequence[Value], type: Attribute, mask: Rows | None) -> Window:
    """A plain access. Subscripts are left out only for the axes of an element that is a vector."""
    shape, rank = attrs.shape_of(type), len(view.axes)
    if attrs.element_of(type) is not view.element:
        raise CompileError(f"`{type}` does not suit a memref of {view.element.name}")
    corner = [*indices, *[ZERO] * min(rank - len(indices), len(shape))]
    if not rank and np.prod(shape) == 1:
        shape = ()
    if len(shape) > rank:
        raise CompileError(f"`{type}` has more axes than the memref")
    return Window(view, corner, range(rank - len(shape), rank), shape, mask)


def load(t: Translation, view: View, indices: Sequence[Value], type: Attribute) -> Rows:
    return [read(t.b, view, span) for span in _innermost(view, indices, type, None).spans(t.b)]


def store(
    t: Translation,
    view: View,
    indices: Sequence[Value],
    value: SSAValue,
    mask: Rows | None = None,
) -> None:
    _write_all(t, _innermost(view, indices, value.type, mask), t.rows(value))


def _write_all(t: Translation, window: Window, rows: Rows) -> None:
    for span, row in zip(window.spans(t.b), rows, strict=True):
        write(t.b, window.view, span, row)


def _load(t: Translation, op: Operation) -> Data:
    return [load(t, t.view(op.operands[0]), t.scalars(op.operands[1:]), op.results[0].type)]


def _store(t: Translation, op: Operation) -> Data:
    store(t, t.view(op.operands[1], True), t.scalars(op.operands[2:]), op.operands[0])
    return ()


def _masked_load(t: Translation, op: Operation) -> Data:
    memref, *indices, mask, padding = op.operands
    window = _innermost(t.view(memref), t.scalars(indices), padding.type, t.rows(mask))
    spans = zip(window.spans(t.b), t.rows(padding), strict=True)
    return [[read(t.b, window.view, span, row) for span, row in spans]]


def _masked_store(t: Translation, op: Operation) -> Data:
    memref, *indices, mask, value = op.operands
    store(t, t.view(memref, True), t.scalars(indices), value, t.rows(mask))
    return ()


def _compacted(t: Translation, op: Operation, view: View) -> Iterator[tuple[Span, Value]]:
    """Each lane of a `compressstore` or `expandload`: those that are on lie side by side."""
    b, (_, *indices, mask, value) = t.b, op.operands
    pointer, (masks, lanes) = (
        view.address(b, t.scalars(indices), alone=False),
        t.scalars((mask, value)),
    )
    for lane in range(lanes.type.lanes):
        is_on = b.extract(masks, lane)
        yield Span(pointer, mask=is_on), b.extract(lanes, lane)
        pointer = b.offset(pointer, b.mul(b.cast(is_on, I64, signed=False), view.size))


def _compress(t: Translation, op: Operation) -> Data:
    view = t.view(op.operands[0], True)
    for span, value in _compacted(t, op, view):
        write(t.b, view, span, value)
    return ()


def _expand(t: Translation, op: Operation) -> Data:
    view, row = t.view(op.operands[0]), t.scalar(op.operands[-1])
    for lane, (span, padding) in enumerate(_compacted(t, op, view)):
        row = t.b.insert(row, read(t.b, view, span, padding), lane)
    return [[row]]


def _scattered(t: Translation, op: Operation, view: View) -> Iterator[tuple[Span, Value]]:
    b = t.b
    _, *indices, offsets, masks, values = op.operands
    pointer = view.address(b, t.scalars(indices), alone=False)
    for offset, mask, value in zip(*map(t.rows, (offsets, masks, values)), strict=True):
        stride = b.splat(view.stride(b, -1) if view.axes else i64(view.size), offset.type.lanes)
        yield Span(pointer, offset.type.lanes, b(ops.MUL, b.cast(offset, I64), stride), mask), value


def _gather(t: Translation, op: Operation) -> Data:
    view = t.view(op.operands[0])
    return [[read(t.b, view, span, padding) for span, padding in _scattered(t, op, view)]]


def _scatter(t: Translation, op: Operation) -> Data:
    view = t.view(op.operands[0], True)
    for span, value in _scattered(t, op, view):
        write(t.b, view, span, value)
    return ()


def _transferred(
    t: Translation,
    op: Operation,
    view: View,
    indices: Sequence[SSAValue],
    mask: Sequence[SSAValue],
    type: Attribute,
) -> tuple[Window, list[int]]:
    """What a transfer touches, in the memref's order, and the vector's axis for each of its own.

    A mask is in that order too, and like the window has no axis where the vector is broadcast.
    """
    shape, rank = attrs.shape_of(type), len(view.axes)
    if attrs.element_of(type) is not view.element or len(indices) != rank:
        raise CompileError(f"`{type}` and {len(indices)} subscripts do not suit the memref")
    along = dict(enumerate(range(rank - len(shape), rank)))
    if attrs.optional(op, "permutation_map"):
        results = enumerate(attrs.affine_map(op, "permutation_map").results)
        along = {i: result.position for i, result in results if isinstance(result, AffineDimExpr)}
    order = sorted(along, key=along.__getitem__)
    in_bounds = attrs.listed(op, "in_bounds") or [0] * len(shape)
    masks = [t.rows(value) for value in (*mask, *t.mask[:1])]
    return Window(
        view,
        t.scalars(indices),
        [along[axis] for axis in order],
        [shape[axis] for axis in order],
        masks[0] if masks else None,
        [along[axis] for axis in order if not in_bounds[axis]],
    ), order


def _transfer_read(t: Translation, op: Operation) -> Data:
    (memref,), indices, (padding,), mask = groups(op)
    b, type = t.b, op.results[0].type
    window, order = _transferred(t, op, t.view(memref), indices, mask, type)
    fill = t.scalar(padding)
    rows = [read(b, window.view, span, b.splat(fill, span.lanes)) for span in window.spans(b)]
    shuffler = Shuffler(b)
    return [shuffler.rows(spread(shuffler.places(rows, window.shape), order, attrs.shape_of(type)))]


def _transfer_write(t: Translation, op: Operation) -> Data:
    (value,), (memref,), indices, mask = groups(op)
    *updated, view = t.updated(op, 1) if op.results else (t.view(memref, True),)
    window, order = _transferred(t, op, view, indices, mask, value.type)
    shuffler = Shuffler(t.b)
    places = shuffler.places(t.rows(value), attrs.shape_of(value.type))
    _write_all(t, window, shuffler.rows(places.transpose(order)))
    return updated


HANDLERS: dict[str, Handler] = {
    "memref.load": _load,
    "memref.store": _store,
    "vector.load": _load,
    "vector.store": _store,
    "vector.maskedload": _masked_load,
    "vector.maskedstore": _masked_store,
    "vector.compressstore": _compress,
    "vector.expandload": _expand,
    "vector.gather": _gather,
    "vector.scatter": _scatter,
    "vector.transfer_read": _transfer_read,
    "vector.transfer_write": _transfer_write,
}
