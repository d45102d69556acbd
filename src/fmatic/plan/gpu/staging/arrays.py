"""Which of the arrays that a loop over items touches can be copied to shared memory.

A copy reads only between bytes that the loop is sure to touch, and writes only bytes that the loop
is sure to write unless a check fails.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from fmatic.analysis.dependence import Dependences, Footprint
from fmatic.analysis.linear import Linear
from fmatic.analysis.nesting import escapes, index_of, walk
from fmatic.ir import ops
from fmatic.ir.core import Op, Value, known_int
from fmatic.ir.types import Type
from fmatic.machine.gpu import MOST_SHARED
from fmatic.plan.gpu.updates import Analysis


class Piece(NamedTuple):
    """The bytes of one array that belong to an item."""

    root: Value
    start: Linear  # from the root
    size: int
    unit: Type  # what its address is sure to be aligned for
    is_common: bool  # the same for all items; otherwise each item's follows the last one's
    is_read: bool
    is_written: bool


def pieces(band: Sequence[Op], analysis: Analysis) -> list[Piece]:
    """The last loop of `band` runs over the items."""
    body = band[-1].regions[0]
    by_root: defaultdict[Value, list[Footprint]] = defaultdict(list)
    for footprint in analysis.footprints(body.walk()):
        by_root[footprint.root].append(footprint)
    certain = dict(_certain(body.ops))
    found = (
        _piece(footprints, certain, band, analysis)
        for root, footprints in by_root.items()
        if not analysis.nesting.inside(root, band[0]) and footprints[0].op not in analysis.updates
    )
    return [piece for piece in found if piece]


def _certain(run: Sequence[Op], is_checked: bool = False) -> Iterator[tuple[Op, bool]]:
    """The operations that run whenever `run` does, for every index of the loops around them.

    Each comes with whether that is so only if the checks pass.
    """
    for op in run:
        if escapes([op]):
            return
        is_checked |= any(inner.code is ops.CHECK for inner in walk([op]))
        yield op, is_checked
        if op.code is ops.FOR and known_int(op.operands[0]):
            yield from _certain(op.regions[0].ops, is_checked)


def _piece(
    footprints: list[Footprint], certain: dict[Op, bool], band: Sequence[Op], analysis: Dependences
) -> Piece | None:
    loop, first = band[-1], footprints[0]
    stride, rest = first.distance.split(index_of(loop))
    fixed = {
        t: c for t, c in rest.terms.items() if not analysis.ranges.varies(Linear(0, {t: 1}), loop)
    }
    origin = Linear(0, fixed) + stride * Linear(0, {(index_of(loop),): 1})
    if stride.terms or any(f.type is not first.type or not f.size for f in footprints):
        return None
    touched, written, ends = set[int](), set[int](), list[int]()
    for footprint in footprints:
        within = footprint.distance - origin
        extent = analysis.ranges.extent(within, footprint.op, loop)
        if index_of(loop) in within.atoms() or not extent or extent.low.terms or extent.high.terms:
            return None
        ends += extent.low.offset, extent.high.offset
        if max(ends) - min(ends) >= MOST_SHARED:
            return None
        if footprint.op in certain and footprint.op.code in (ops.LOAD, ops.STORE):
            offsets = _offsets(within, analysis)
            written.update(offsets if footprint.writes else ())
            touched.update(() if certain[footprint.op] else offsets)
    low, high, unit = min(ends), max(ends), first.type.element
    size, is_written = high + first.size - low, any(f.writes for f in footprints)
    is_read = not all(f.writes for f in footprints)
    if (is_read and not {low, high} <= touched) or size % unit.size:
        return None
    if is_written and not written.issuperset(range(low, high + 1, first.size)):
        return None
    is_common = not analysis.ranges.varies(origin, band[0])
    if is_written if is_common else size != stride.offset:
        return None
    return Piece(first.root, origin + Linear(low), size, unit, is_common, is_read, is_written)


def _offsets(form: Linear, analysis: Dependences) -> set[int]:
    """Every value of a form in the indices of loops of known length; none for any other form."""
    axes = []
    for term, coefficient in form.terms.items():
        loop = analysis.nesting.loops.get(term[0])
        count = loop and known_int(loop.operands[0])
        if not count or len(term) > 1:
            return set()
        axes.append((count, coefficient))
    return lattice(form.offset, axes)


def lattice(start: int, axes: Iterable[tuple[int, int]]) -> set[int]:
    """The points that axes of these counts and strides span."""
    points = {start}
    for count, stride in axes:
        points = {point + stride * index for point in points for index in range(count)}
    return points
