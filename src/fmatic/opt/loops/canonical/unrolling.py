"""Full unrolling of the loops over little vectors in a larger loop, whose elements become values.

    for i in range(n):                 for i in range(n):
        for k in range(2):         →       v[0] = x[i, 0] ** 2
            v[k] = x[i, k] ** 2            v[1] = x[i, 1] ** 2
        y[i] = sqrt(v[0] + v[1])           y[i] = sqrt(v[0] + v[1])

Nests of small loops are matrices, and stay for the planner, unless they only copy to or from one
that is otherwise worked on element by element.
"""

from __future__ import annotations

from collections import defaultdict
from math import inf

from fmatic.analysis.dependence import Dependences, Footprint, is_buffer
from fmatic.analysis.nesting import Nesting, index_of
from fmatic.ir import ops
from fmatic.ir.core import Function, Op, Value, i64, known_int
from fmatic.opt.loops.editing import instead_of, paste, substitute
from fmatic.opt.loops.structure import has_loops, is_loop, size
from fmatic.opt.loops.survey import LITTLE_VECTOR, is_formula, is_tiny

_LARGEST_BODY = 64
_LARGEST_COPY = 256  # operations, once unrolled
_LITTLE_MATRIX = 256  # bytes


def unroll_vectors(function: Function) -> bool:
    """Unrolls tiny loops that stand among formulas, and all that index a small buffer."""
    analysis = Dependences(function)
    users: dict[Value, list[Footprint]] = defaultdict(list)
    for footprint in analysis.footprints(function.body.walk()):
        if is_buffer(footprint.root):
            users[footprint.root].append(footprint)
    nesting = analysis.nesting
    chosen = {
        loop: None
        for loop in nesting.loops.values()
        if _is_vector(loop, analysis) and any(map(is_loop, nesting.around(loop)))
        if is_formula(nesting.home[loop])
    }
    for buffer, footprints in users.items():
        assert buffer.op
        chosen.update(dict.fromkeys(_copies(buffer.op, footprints, nesting)))
        bytes = known_int(buffer.op.operands[0])
        if bytes is None or bytes > LITTLE_VECTOR:
            continue
        indices = dict.fromkeys(value for f in footprints for value in f.distance.atoms())
        loops = [analysis.nesting.loops[i] for i in indices if i in analysis.nesting.loops]
        whole = len(loops) == len(indices) and all(_is_vector(loop, analysis) for loop in loops)
        if whole and any(is_loop(op) for loop in loops for op in analysis.nesting.around(loop)):
            chosen.update(dict.fromkeys(loops))
    inner_first = sorted(chosen, key=nesting.end.__getitem__)
    return _unroll(function, inner_first, analysis)


def _copies(buffer: Op, footprints: list[Footprint], nesting: Nesting) -> list[Op]:
    """The loops that fill and empty a small matrix whose elements straight code works on."""
    fixed, bytes = [f for f in footprints if not f.distance.terms], known_int(buffer.operands[0])
    if bytes is None or bytes > min(sum([f.size for f in fixed]), _LITTLE_MATRIX):
        return []
    # A loop that carried all of the matrix would have no registers left.
    around = {op for f in fixed for op in nesting.around(f.op) if is_loop(op)}
    if not all(nesting.encloses(loop, buffer) for loop in around):
        return []
    loops = dict.fromkeys(nesting.loops.get(x) for f in footprints for x in f.distance.atoms())
    small = [loop for loop in loops if loop and _unrolled_size(loop) <= _LARGEST_COPY]
    return small if len(small) == len(loops) else []


def _unrolled_size(op: Op) -> float:
    """Infinite for all but nests of constant counts that carry nothing."""
    if not op.regions:
        return 1
    count = known_int(op.operands[0]) if op.code is ops.FOR and not op.results else None
    return inf if count is None else count * sum(map(_unrolled_size, op.regions[0].ops))


def unroll_accumulating(function: Function) -> bool:
    """Unrolls a tiny loop that updates the same few elements each time the outer loop runs it."""
    analysis = Dependences(function)
    chosen = []
    for loop in analysis.nesting.loops.values():
        if loop.attr.cold or not _is_vector(loop, analysis):
            continue
        outer = next(filter(is_loop, analysis.nesting.around(loop)), None)
        if outer is not None and outer.code is ops.FOR:
            for store in analysis.footprints(loop.regions[0].ops):
                values = (store.root, *store.distance.atoms())
                moving = {value for value in values if analysis.nesting.inside(value, outer)}
                if store.writes and moving == {index_of(loop)}:
                    chosen.append(loop)
                    break
    return _unroll(function, chosen, analysis)


def _is_vector(loop: Op, analysis: Dependences) -> bool:
    body, outer = loop.regions[0], analysis.nesting.parent[loop]
    if not is_tiny(loop) or body.ops[-1].code is not ops.YIELD:
        return False
    in_matrix = (
        outer is not None and is_tiny(outer) and sum(map(is_loop, outer.regions[0].ops)) == 1
    )
    return not in_matrix and not has_loops(body) and size(body.ops) <= _LARGEST_BODY


def _unroll(function: Function, loops: list[Op], analysis: Dependences) -> bool:
    values: dict[Value, Value] = {}
    for loop in loops:
        with instead_of(analysis.nesting.home[loop], loop) as builder:
            carried = list(loop.operands[1:])
            for index in range(known_int(loop.operands[0]) or 0):
                carried = paste(builder, loop.regions[0], [i64(index), *carried])
            values.update(zip(loop.results, carried, strict=True))
    substitute(function.body.ops, values)
    return bool(loops)
