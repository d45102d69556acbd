"""Which inner loops a group of threads can share, and how their accesses lie in memory."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

from fmatic.analysis.dependence import Dependences, Footprint
from fmatic.analysis.linear import Linear
from fmatic.analysis.nesting import escapes, index_of
from fmatic.analysis.reductions import Reduction, reductions
from fmatic.ir import ops
from fmatic.ir.core import Op, Value, known_int
from fmatic.machine.gpu import SECTOR

LONGEST_SERIAL = 64  # iterations of a loop that one thread takes whole, in their written order


def is_long(loop: Op) -> bool:
    count = known_int(loop.operands[0])
    return count is None or count > LONGEST_SERIAL


def free_sums(loop: Op) -> list[Reduction] | None:
    """What a `for` carries, if each is a scalar reduction that may be taken in any order."""
    found = [each for each in reductions(loop) if each and each.reorderable]
    is_scalar = all(result.type.lanes == 1 for result in loop.results)
    return found if is_scalar and len(found) == len(loop.results) and not escapes([loop]) else None


def can_spread(loop: Op, analysis: Dependences) -> bool:
    return free_sums(loop) is not None and not analysis.carried_by(loop)


def is_long_sum(loop: Op, analysis: Dependences) -> bool:
    """Whether it can be spread, and writes nothing that outlasts an iteration."""
    written = (f.root for f in accesses_in([loop], analysis) if f.writes)
    is_pure = all(analysis.nesting.inside(root, loop) for root in written)
    return is_long(loop) and not loop.attr.cold and is_pure and can_spread(loop, analysis)


def spread_loops(run: Iterable[Op], analysis: Dependences) -> list[Op] | None:
    """The loops to share. None if a long one is left, which every thread would repeat."""
    found: list[Op] = []
    for op in run:
        inner = spread_loops((x for region in op.regions for x in region.ops), analysis)
        if op.code is ops.FOR and is_long(op):
            prefers_inner = inner and (
                all(is_dense(x, [x], analysis) for x in inner) or not is_dense(op, [op], analysis)
            )
            if not prefers_inner:
                inner = [op] if can_spread(op, analysis) else inner or None
        if inner is None:
            return None
        found += inner
    return found


def making(values: Iterable[Value], run: Sequence[Op]) -> list[Op]:
    """The operations of `run` that those values need."""
    wanted, needed = set(values), list[Op]()
    for op in reversed(run):
        if wanted.intersection(op.results):
            wanted.update(op.operands)
            needed.append(op)
    return needed[::-1]


def accesses_in(loops: Iterable[Op], analysis: Dependences) -> list[Footprint]:
    return [f for loop in loops for f in analysis.footprints(loop.regions[0].walk())]


def stride(footprint: Footprint, loop: Op) -> Linear:
    return footprint.distance.split(index_of(loop))[0]


def by_stride(band: Sequence[Op], analysis: Dependences) -> list[Op]:
    """The loops in the order that puts neighbouring threads on neighbouring elements."""
    footprints = accesses_in(band[:1], analysis)
    inner = [f for f in footprints if analysis.nesting.parent[f.op] not in band]

    def spread(loop: Op) -> tuple[int, int, float]:
        strides = [(f, stride(f, loop)) for f in footprints]
        lengths = [(f, float("inf") if s.terms else abs(s.offset)) for f, s in strides]
        scattered = [f for f, length in lengths if length > 2 * f.size]
        written = min((length for f, length in lengths if f.writes), default=0)
        return sum(f in inner for f in scattered), sum(1 + f.writes for f in scattered), written

    return sorted(band, key=spread, reverse=True)


def is_dense(loop: Op, hot: Sequence[Op], analysis: Dependences) -> bool:
    """Whether neighbouring iterations of `loop` touch neighbouring bytes, inside the `hot` loops.

    A gather is scattered whichever way it is taken, and so does not count.
    """
    for footprint in accesses_in(hot, analysis):
        loaded = [x for x in footprint.distance.atoms() if _is_loaded(x, loop, analysis)]
        if not any(analysis.nesting.inside(x, inner) for x in loaded for inner in hot):
            step = stride(footprint, loop)
            if loaded or step.terms or abs(step.offset) > SECTOR:
                return False
    return True


def _is_loaded(value: Value, loop: Op, analysis: Dependences) -> bool:
    pending, seen = [value], {value}
    for each in pending:
        if each.op and analysis.nesting.inside(each, loop):
            if each.op.code.effect is ops.Effect.READ:
                return True
            pending += (x for x in each.op.operands if x not in seen)
            seen.update(each.op.operands)
    return False


def lane_place(footprint: Footprint, loop: Op, band: Sequence[Op], analysis: Dependences) -> object:
    """The same for two accesses in spread loops, if only their iterations of the same number can
    touch the same bytes. Those then never pass from one thread to another. None if unknown."""
    step, rest = footprint.distance.split(index_of(loop))
    if not band or step.terms or not abs(step.offset) >= footprint.size > 0:
        return None
    row = abs(step.offset) * (known_int(loop.operands[0]) or 0)
    if row > 0:  # a column is the same lane's in every row
        rest = Linear(rest.offset % row, {term: c for term, c in rest.terms.items() if c % row})
    inside = {x for x in rest.atoms() if analysis.nesting.inside(x, band[0])}
    return (
        (footprint.root, step, rest, row, footprint.type)
        if inside <= {*map(index_of, band)}
        else None
    )
