"""Moves the loops that sum into an element inside the loops that choose the element.

Each element still gets its updates in the order written, so no rounding changes.
"""

from __future__ import annotations

from dataclasses import replace

from fmatic.analysis.dependence import Dependences, Footprint, Sweep
from fmatic.ir import ops, remarks
from fmatic.ir.core import Function, Op
from fmatic.opt.loops.editing import instead_of
from fmatic.opt.loops.rounds import transform_loops
from fmatic.opt.loops.shapes import index_of, is_pure, runs_to_end, spine

_MOST_REPEATED = 2  # float operations between two loops, which move into the innermost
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
    with instead_of(analysis.nesting.home[loop], loop) as builder:
        counts = [analysis.ranges.count(level).build(builder) for level in order]
        builder.region.ops.append(order[0])
    disjoint = loop.attr.disjoint
    for level, count, below in zip(order, counts, [*order[1:], None], strict=True):
        level.operands = (count,)
        level.attr = replace(level.attr, disjoint=disjoint and level is order[0])
        level.regions[0].ops = body if below is None else [below, Op(ops.YIELD)]
    return True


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
