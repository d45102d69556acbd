"""Index-set splitting: takes out the one iteration that writes an element which all others read.

    for j in range(n):                    for j in range(k):         d[i, j] -= d[i, k] * e[j]
        d[i, j] -= d[i, k] * e[j]    →    j = k;                     d[i, j] -= d[i, k] * e[j]
                                          for j in range(k + 1, n):  d[i, j] -= d[i, k] * e[j]

The iterations on either side of that pivot are independent. Gauss-Jordan elimination and the
shortest paths of Floyd and Warshall are such loops.
"""

from __future__ import annotations

from fmatic.analysis.dependence import Dependences, Footprint
from fmatic.analysis.linear import Linear
from fmatic.analysis.nesting import index_of
from fmatic.analysis.residues import quotient
from fmatic.ir import ops
from fmatic.ir.core import Function, Op, Value, i64, known_int
from fmatic.opt.loops.editing import instead_of, mark_cold, paste
from fmatic.opt.loops.rounds import transform_loops
from fmatic.opt.loops.structure import has_loops, runs_to_end, size

_FEWEST = 24  # iterations, of which fewer leave too little on either side for vectors
_LARGEST_BODY = 100


def split_at_pivots(function: Function) -> bool:
    return transform_loops(function, _split)


def _split(loop: Op, analysis: Dependences) -> bool:
    body, (count, *carried) = loop.regions[0], loop.operands
    if carried or (known_int(count) or loop.attr.estimate or _FEWEST) < _FEWEST:
        return False
    if has_loops(body) or size(body.ops) > _LARGEST_BODY or not runs_to_end(loop):
        return False
    footprints = analysis.footprints(body.walk())
    found = {f: _pivot(s, f, loop, analysis) for s in footprints if s.writes for f in footprints}
    pivots = set(found.values()) - {None}
    others = [footprint for footprint in footprints if found.get(footprint) is None]
    if len(pivots) != 1 or (pivot := pivots.pop()) is None or not analysis.carried_by(loop):
        return False
    if analysis.between(analysis.sweeps(others, loop)):
        return False
    with instead_of(analysis.nesting.home[loop], loop) as builder:

        def part(start: Value, stop: Value) -> Op:
            made = builder.for_(builder.sub(stop, start), (), loop.attr)
            with builder.inside(made.regions[0]) as (index,):
                paste(builder, body, [builder.add(index, start)])
            return made

        count = builder.integer(ops.SMAX, count, 0)  # or the lengths of the parts could wrap
        at = pivot.build(builder)
        after = builder.integer(ops.SMAX, builder.add(at, 1), 0)
        part(i64(0), builder.integer(ops.SMIN, at, count))
        mark_cold([part(builder.integer(ops.SMAX, at, 0), builder.integer(ops.SMIN, after, count))])
        part(after, count)
    return True


def _pivot(store: Footprint, load: Footprint, loop: Op, analysis: Dependences) -> Linear | None:
    """The iteration in which `store` reaches `load`, if that stays put in the same row."""
    if load.writes or load.root is not store.root or not load.size == store.size > 0:
        return None
    step, start = store.distance.split(index_of(loop))
    gap = load.distance - start
    if step != Linear(store.size) or analysis.ranges.varies(gap, loop):
        return None
    pivot = quotient(gap, store.size)
    is_plain = pivot is not None and abs(pivot.offset) < 1 << 31 and len(pivot.terms) <= 2
    loops = analysis.nesting.loops
    terms = pivot.terms.items() if pivot is not None else ()
    is_index = all(len(term) == abs(factor) == 1 and term[0] in loops for term, factor in terms)
    return pivot if is_plain and is_index else None
