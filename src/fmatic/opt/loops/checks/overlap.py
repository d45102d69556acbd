"""The part of a guard that shows a loop's arrays, or the rows of one, not to overlap."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from functools import reduce
from itertools import combinations
from math import gcd

from fmatic.analysis.dependence import Dependences, Footprint, is_buffer, is_opaque
from fmatic.analysis.linear import Linear, Term, atom
from fmatic.analysis.nesting import is_disjoint, walk
from fmatic.analysis.ranges import Extent, Ranges
from fmatic.ir import ops
from fmatic.ir.builder import Builder
from fmatic.ir.core import Op, Value
from fmatic.ir.ops import Opcode
from fmatic.ir.types import I32, PTR
from fmatic.opt.loops.checks.guard import Guard
from fmatic.opt.loops.editing import build

_MOST_ARRAYS = 16
_MOST_PAIRS = 48
_SHORTEST_ROW = 64  # bytes; a shorter step is as likely that of windows which overlap


@dataclass(frozen=True, slots=True)
class _Array:
    """In a flat memory, what tells two arrays apart is a 32-bit `base` added to the one root."""

    root: Value
    base: Linear


@dataclass(frozen=True, slots=True)
class Separation:
    """`Loop.disjoint` speaks of roots, so arrays that share one are each given their own."""

    loop: Op
    rebased: dict[Op, tuple[_Array, Linear]]

    def apply(self, builder: Builder) -> None:
        roots = {
            array: builder.convert(ops.BITCAST, build(builder, atom(array.root) + array.base), PTR)
            for array in dict.fromkeys(array for array, _ in self.rebased.values())
        }
        for region in [region for op in walk([self.loop]) for region in op.regions]:
            old, region.ops = region.ops, []
            for op in old:
                if op in self.rebased:
                    array, distance = self.rebased[op]
                    here = Builder(region, op.location)
                    op.operands = (
                        here.offset(roots[array], distance.build(here)),
                        *op.operands[1:],
                    )
                    op.attr = replace(op.attr, offset=0)
                region.ops.append(op)


def separate(loop: Op, analysis: Dependences, ranges: Ranges, guard: Guard) -> Separation | None:
    """Adds to `guard` the tests that make `loop` disjoint. None if it needs or can have none."""
    if any(map(is_disjoint, (loop, *ranges.nesting.around(loop)))):
        return None
    arrays: dict[_Array, list[Footprint]] = defaultdict(list)
    for op in loop.regions[0].walk():
        # A block is mostly a vectorised loop's remainder, whose range would reach past its array.
        if is_opaque(op) or op.code is ops.BLOCK:
            return None
        if op.code in ops.ACCESSES and op.code is not ops.PREFETCH:
            footprint = Footprint(op, ranges.forms)
            if footprint.type.lanes > 1:
                return None  # vector code is not planned, so nothing would be gained
            arrays[_Array(footprint.root, _base(footprint, loop, ranges))].append(footprint)
    if len(arrays) > _MOST_ARRAYS:
        return None
    written = {array for array, found in arrays.items() if any(f.writes for f in found)}
    pairs = [
        (a, b)
        for a, b in combinations(arrays, 2)
        if (a in written or b in written) and analysis.may_alias(a.root, b.root, loop)
    ]
    if not pairs or len(pairs) > _MOST_PAIRS:
        return None
    spans = {}
    for array in dict.fromkeys(array for pair in pairs for array in pair):
        span = _span(arrays[array], loop, ranges, guard)
        if span is None:
            return None
        spans[array] = span
    for a, b in pairs:
        _require_gap(guard, spans[a], spans[b])
    sharing = {array for a, b in pairs if a.root is b.root for array in (a, b) if array.base.terms}
    return Separation(
        loop,
        {
            footprint.op: (array, footprint.distance - array.base)
            for array, found in arrays.items()
            if array in sharing
            for footprint in found
        },
    )


def require_apart(
    written: list[Footprint], read: list[Footprint], loop: Op, ranges: Ranges, guard: Guard
) -> bool:
    """Adds to `guard` that one array's `written` bytes are none of those `read`, if it can."""
    arrays: dict[object, list[Footprint]] = defaultdict(list)
    for footprint in read:
        arrays[footprint.root, footprint.shape].append(footprint)
    if len(arrays) > _MOST_ARRAYS:
        return False
    own = _span(written, loop, ranges, guard)
    for footprints in arrays.values():
        other = _span(footprints, loop, ranges, guard)
        if own is None or other is None:
            return False
        _require_gap(guard, own, other)
    return True


def _require_gap(guard: Guard, a: tuple[Value, Value], b: tuple[Value, Value]) -> None:
    builder = guard.builder
    below, above = builder.apply(ops.SLE, a[1], b[0]), builder.apply(ops.SLE, b[1], a[0])
    guard.require(builder.apply(ops.OR, below, above))


def row_gaps(store: Op, loop: Op, ranges: Ranges) -> Iterator[Linear]:
    """The bytes between the rows of a matrix whose row length is a value of its own, as in BLAS,
    or a constant, as in `float a[][480]`.

    A guard that finds them not negative gives the dependence analysis the fact that it needs.
    """
    pointer, footprint = store.operands[0].op, Footprint(store, ranges.forms)
    if pointer is None or pointer.code is not ops.OFFSET:
        return
    yield from _fixed_row_gaps(store, footprint.size, loop, ranges)
    for index in dict.fromkeys(footprint.distance.atoms()):
        row, rest = footprint.distance.split(index)
        if index not in ranges.nesting.loops or not ranges.nesting.inside(index, loop):
            continue
        extent = ranges.extent(rest, store, loop)
        if extent is not None and len(row.terms) == 1 and not ranges.varies(row, loop):
            width = extent.high - extent.low + Linear(footprint.size)
            if set(row.atoms()).isdisjoint(width.atoms()):
                yield row - width


def _fixed_row_gaps(store: Op, size: int, loop: Op, ranges: Ranges) -> Iterator[Linear]:
    """Each subscript of such an array is an `offset` of its own, by a multiple of its stride."""
    subscripts: dict[int, Linear] = defaultdict(Linear)
    step = store.operands[0].op
    while step is not None and step.code is ops.OFFSET:
        form = ranges.forms.integer(step.operands[1])
        if form.terms and all(len(term) == 1 for term in form.terms):
            subscripts[gcd(*form.terms.values())] += form
        step = step.operands[0].op
    within = Linear()
    for stride, subscript in sorted(subscripts.items()):
        is_row = stride >= _SHORTEST_ROW and within.terms and ranges.varies(subscript, loop)
        if is_row and (extent := ranges.extent(within, store, loop)):
            yield Linear(stride - size) - (extent.high - extent.low)
        within += subscript


def _base(footprint: Footprint, loop: Op, ranges: Ranges) -> Linear:
    pointer = footprint.op.operands[0].op
    if is_buffer(footprint.root) or pointer is None or pointer.code is not ops.OFFSET:
        return Linear()
    terms: dict[Term, int] = {
        term: 1
        for term, coefficient in footprint.distance.terms.items()
        if coefficient == 1 and len(term) == 1 and _is_address(term[0])
        if not ranges.nesting.inside(term[0], loop)
    }
    return Linear(0, terms)


def _is_address(value: Value) -> bool:
    return value.type is I32 or (value.op is not None and value.op.code is ops.ZEXT)


def _span(
    footprints: list[Footprint], loop: Op, ranges: Ranges, guard: Guard
) -> tuple[Value, Value] | None:
    """The address of the first byte that they may touch, and that past the last."""
    extents = []
    for footprint in footprints:
        if not footprint.size or ranges.nesting.inside(footprint.root, loop):
            return None
        extent = ranges.extent(footprint.distance, footprint.op, loop, guard.positive_part)
        if extent is None:
            return None
        root = atom(footprint.root)
        extents.append(Extent(root + extent.low, root + extent.high + Linear(footprint.size)))
    return (
        _extreme(guard.builder, ops.SMIN, (extent.low for extent in extents)),
        _extreme(guard.builder, ops.SMAX, (extent.high for extent in extents)),
    )


def _extreme(builder: Builder, code: Opcode, forms: Iterable[Linear]) -> Value:
    offsets = defaultdict(list)
    for form in forms:
        offsets[Linear(0, form.terms)].append(form.offset)
    pick = min if code is ops.SMIN else max
    values = [build(builder, terms + Linear(pick(found))) for terms, found in offsets.items()]
    return reduce(lambda a, b: builder.apply(code, a, b), values)
