"""Loop interchange: moves the loops that sum into an element inside those that choose the element.

    for i in range(m):            for j in range(n):
        for j in range(n):    →       for i in range(m):
            y[j] += a[i, j]               y[j] += a[i, j]

Each element still gets its updates in the order written, so no rounding changes.
"""

from __future__ import annotations

from dataclasses import replace

from fmatic.analysis.dependence import Dependences, Footprint, Sweep
from fmatic.analysis.linear import Linear
from fmatic.analysis.nesting import index_of
from fmatic.ir import ops, remarks
from fmatic.ir.builder import Builder
from fmatic.ir.core import Function, Op, Region, Value
from fmatic.ir.loops import strip_mined
from fmatic.ir.types import I64
from fmatic.opt.loops.editing import instead_of, substitute
from fmatic.opt.loops.rounds import transform_loops
from fmatic.opt.loops.structure import is_pure, runs_to_end, spine
from fmatic.opt.loops.survey import most_trips

_MOST_REPEATED = 2  # float operations between two loops, which move into the innermost
_STRIP = 8  # rows that hardware can prefetch side by side
_NARROW_ROW = 512  # bytes
_CHEAP = (ops.FMUL, ops.FADD, ops.FSUB, ops.FNEG, ops.FCONVERT)


def sink_summed_loops(function: Function) -> bool:
    return transform_loops(function, _sink)


def _sink(loop: Op, analysis: Dependences) -> bool:
    chain = _perfect_chain(loop, analysis)
    if len(chain) < 2:
        return False
    inner = analysis.footprints(chain[-1].regions[0].walk())
    order = next(filter(None, (_order(chain, f, analysis) for f in inner if f.writes)), None)
    if order is None or not runs_to_end(loop):
        return False
    passed = [op for level in chain[:-1] for op in level.regions[0].ops[:-2]]
    loads = [Sweep(footprint, loop) for footprint in analysis.footprints(passed)]
    obstacle = analysis.between(loads, [Sweep(footprint, loop) for footprint in inner])
    for free in order[: order.index(loop)]:
        obstacle = obstacle or analysis.carried_by(free, within=loop)
    if obstacle is not None:
        if remarks.wanted():
            text = f"the sum over `{loop.attr.name}` stays in memory: {obstacle.reason}"
            remarks.record(remarks.Remark("plan", text, loop.location))
        return False
    body = passed + chain[-1].regions[0].ops
    disjoint = loop.attr.disjoint
    with instead_of(analysis.nesting.home[loop], loop) as builder:
        counts = [analysis.ranges.count(level).build(builder) for level in order]
        if order[-1] is loop and _streams(inner, order, analysis):
            counts[-1] = _strip(builder, loop, counts[-1], body)
            disjoint = False
            builder.region.ops[-1:-1] = [order[0]]
        else:
            builder.region.ops.append(order[0])
    for level, count, below in zip(order, counts, [*order[1:], None], strict=True):
        level.operands = (count,)
        level.attr = replace(level.attr, disjoint=disjoint and level is order[0])
        level.regions[0].ops = body if below is None else [below, Op(ops.YIELD)]
    return True


def _streams(inner: list[Footprint], order: list[Op], analysis: Dependences) -> bool:
    """Whether some matrix is streamed. One that several rows of the result share is not."""
    written = {value for f in inner if f.writes for value in f.distance.atoms()}
    outer = [op for op in analysis.nesting.around(order[-1]) if op.code is ops.FOR]
    loops = [op for op in outer if index_of(op) in written] + order
    return any(_is_streamed(f, loops) for f in inner)


def _is_streamed(access: Footprint, order: list[Op]) -> bool:
    """Whether it reads a large matrix once, row by row, and would now go down its columns."""
    summed, along = order[-1], order[-2]
    if access.writes or not set(access.distance.atoms()).issuperset(map(index_of, order)):
        return False
    row, _ = access.distance.split(index_of(summed))
    step, _ = access.distance.split(index_of(along))
    wide = bool(row.terms) or abs(row.offset) > _NARROW_ROW
    return wide and step == Linear(access.size) and most_trips(summed) > 2 * _STRIP


def _strip(builder: Builder, loop: Op, count: Value, body: list[Op]) -> Value:
    """Goes on building in a new loop over strips of `loop`, and gives the count of one strip."""
    with strip_mined(builder, count, _STRIP, loop.attr) as strip:
        pass
    builder.region = strip.loop.regions[0]
    inside = Builder(Region(), loop.location)
    position = inside.add(strip.first, fresh := Value(I64))
    substitute(body, {index_of(loop): position})
    body[:0] = inside.region.ops
    loop.regions[0].params = (fresh,)
    loop.attr = replace(loop.attr, estimate=_STRIP)
    return strip.length


def _perfect_chain(loop: Op, analysis: Dependences) -> list[Op]:
    """The loops from `loop` inwards that carry nothing, with fixed counts and little between."""
    chain: list[Op] = []
    for level in spine(loop):
        if level.results or analysis.ranges.varies(analysis.ranges.count(level), loop):
            break
        if chain and not _only_leads_to(chain[-1].regions[0].ops, level):
            break
        chain.append(level)
    return chain


def _only_leads_to(run: list[Op], inner: Op) -> bool:
    others = [op for op in run[:-2] if op.code is not ops.LOAD]
    if run[-2] is not inner or not all(map(is_pure, others)):
        return False
    floats = [op.code for op in others if op.result.type.is_float]
    return len(floats) <= _MOST_REPEATED and all(code in _CHEAP for code in floats)


def _order(chain: list[Op], store: Footprint, analysis: Dependences) -> list[Op] | None:
    """The loops with those that `store` sums over last, if that puts the first further in."""
    head = chain[0]
    moving = {v for v in (store.root, *store.distance.atoms()) if analysis.nesting.inside(v, head)}
    free = [level for level in chain if index_of(level) in moving]
    if not free or free[0] is head or not moving <= analysis.nesting.loops.keys():
        return None
    return free + [level for level in chain if level not in free]
