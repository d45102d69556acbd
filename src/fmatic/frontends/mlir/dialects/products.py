"""The `vector` operations that multiply and reduce. Each takes its terms in order, row by row."""

from __future__ import annotations

from collections.abc import Sequence
from math import prod

import numpy as np
from xdsl.ir import Operation, SSAValue

from fmatic.frontends.mlir import attributes as attrs
from fmatic.frontends.mlir.formulas import Calculator, combiner, identity
from fmatic.frontends.mlir.lanes import Places, Rows, Shuffler, spread
from fmatic.frontends.mlir.translation import Data, Handler, Translation
from fmatic.ir import ops
from fmatic.ir.core import Flags, Value
from fmatic.ir.errors import CompileError
from fmatic.ir.types import F32, Type

MAX_TERMS = 1 << 18  # products in one operation

Factor = tuple[SSAValue, Sequence[int]]  # and the axes of the whole space that its own lie along


def summing_type(element: Type) -> Type:
    """A sum of 16-bit products is taken in f32, and rounded once."""
    return F32 if element.is_float and element.bits == 16 else element


def accumulate(
    b: Calculator, kind: str, factors: Sequence[Value], total: Value | None, flags: Flags
) -> Value:
    """Combines `total` with the product of one or two factors."""
    element = factors[0].type.element
    if total and factors[1:] and kind == "add" and element.is_float:
        return b.apply(ops.FMULADD, *factors, total, flags=flags)
    term = b.compute(combiner("mul", element), *factors, flags=flags) if factors[1:] else factors[0]
    return b.compute(combiner(kind, element), total, term, flags=flags) if total else term


def _reduce(
    t: Translation,
    op: Operation,
    factors: Sequence[Factor],
    kept: Sequence[int],
    start: Sequence[SSAValue],
) -> Rows:
    """Reduces the factors' product along every axis but those `kept`, from `start` if given."""
    b, shuffler = t.b, Shuffler(t.b)
    extents: dict[int, int] = {}
    for value, axes in factors:
        for axis, extent in zip(axes, attrs.shape_of(value.type), strict=True):
            if extents.setdefault(axis, extent) != extent:
                raise CompileError(f"the extents {extents[axis]} and {extent} must be equal")
    space = [extents[axis] for axis in range(len(extents))]
    if prod(space) > MAX_TERMS:
        raise CompileError(f"there are over {MAX_TERMS:,} terms", None, "Use `linalg`, or loops.")
    element = attrs.element_of(op.results[0].type)
    wide = summing_type(element) if factors[1:] else element
    order = [*(axis for axis in range(len(space)) if axis not in kept), *kept]

    def terms(rows: Rows, value: SSAValue, axes: Sequence[int]) -> Places:
        places = spread(shuffler.places(rows, attrs.shape_of(value.type)), axes, space)
        return places.transpose(order).reshape(-1, *attrs.shape_of(op.results[0].type))

    sources = [terms([b.cast(x, wide) for x in t.rows(v)], v, axes) for v, axes in factors]
    masks = [terms(t.rows(mask), mask, range(len(space))) for mask in t.mask[:1]]
    totals = [b.cast(row, wide) for value in start for row in t.rows(value)]
    kind, flags = _kind(op), attrs.flags_of(op)
    if masks and not totals:
        totals = [identity(kind, row.type) for row in shuffler.rows(sources[0][0, ...])]
    for step in range(len(sources[0])):
        rows = zip(*(shuffler.rows(source[step, ...]) for source in sources), strict=True)
        after = [
            accumulate(b, kind, row, totals[i] if totals else None, flags)
            for i, row in enumerate(rows)
        ]
        for mask in masks:
            after = list(map(b.choose, shuffler.rows(mask[step, ...]), after, totals))
        totals = after
    return [b.cast(total, element) for total in totals]


def _kind(op: Operation) -> str:
    return (attrs.words(attrs.optional(op, "kind")) or ["add"])[-1]


def _contract(t: Translation, op: Operation) -> Data:
    left, right, kept = (map.eval(range(map.num_dims), ()) for map in attrs.affine_maps(op))
    x, y, start = op.operands
    return [_reduce(t, op, [(x, left), (y, right)], kept, [start])]


def _outer_product(t: Translation, op: Operation) -> Data:
    x, y, *start = op.operands
    right = [1] * len(attrs.shape_of(y.type))
    return [_reduce(t, op, [(x, [0]), (y, right)], [0, *right], start)]


def _multi_reduction(t: Translation, op: Operation) -> Data:
    x, start = op.operands
    axes = range(len(attrs.shape_of(x.type)))
    reduced = attrs.listed(op, "reduction_dims")
    return [_reduce(t, op, [(x, axes)], [a for a in axes if a not in reduced], [start])]


def _reduction(t: Translation, op: Operation) -> Data:
    b, (x, *start), flags = t.b, op.operands, attrs.flags_of(op)
    kind, row = _kind(op), t.scalar(x)
    ordered = row.type.is_float and kind in ("add", "mul") and not flags & Flags.REASSOC
    if ordered or t.mask:
        return [_reduce(t, op, [(x, range(len(attrs.shape_of(x.type))))], (), start)]
    leftovers = t.scalars(start)
    while row.type.lanes > 1:
        half, shuffler = row.type.lanes // 2, Shuffler(b)
        places = shuffler.places([row], [row.type.lanes])
        leftovers += [b.extract(row, int(lane)) for lane in places[2 * half :]]
        low, high = shuffler.rows(np.reshape(places[: 2 * half], (2, half)))
        row = accumulate(b, kind, [high], low, flags)
    for other in leftovers:
        row = accumulate(b, kind, [row], other, flags)
    return [[row]]


def _scan(t: Translation, op: Operation) -> Data:
    """Only an exclusive scan uses its initial value. The second result is the last slice."""
    b, shuffler, (x, start) = t.b, Shuffler(t.b), op.operands
    axis, shape = attrs.integer(op, "reduction_dim"), attrs.shape_of(x.type)
    slices = np.moveaxis(shuffler.places(t.rows(x), shape), axis, 0)
    terms = [shuffler.rows(slices[step, ...]) for step in range(len(slices))]
    first, *rest = terms if attrs.integer(op, "inclusive") else [t.rows(start), *terms[:-1]]
    totals = [first]
    for term in rest:
        pairs = zip(term, totals[-1], strict=True)
        totals.append(
            [accumulate(b, _kind(op), [y], total, attrs.flags_of(op)) for y, total in pairs]
        )
    places = np.stack([shuffler.places(total, slices.shape[1:]) for total in totals], axis)
    return [shuffler.rows(places), totals[-1]]


HANDLERS: dict[str, Handler] = {
    "vector.contract": _contract,
    "vector.outerproduct": _outer_product,
    "vector.multi_reduction": _multi_reduction,
    "vector.scan": _scan,
    "vector.reduction": _reduction,
}
