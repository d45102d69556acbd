"""Finds the two sides of a long sum: what a row of points shares, and what a column shares."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import NamedTuple

from fmatic.analysis.dependence import Dependences
from fmatic.analysis.nesting import index_of, walk
from fmatic.ir import ops
from fmatic.ir.core import Op, Value, known_int
from fmatic.ir.ops import Effect
from fmatic.ir.types import BOOL, PTR
from fmatic.plan.gpu.spreading import by_stride, is_long, making, stride
from fmatic.plan.gpu.steps import between

_NARROWEST = 32  # rows or columns that are worth sharing


class Sides(NamedTuple):
    """Each pair has what belongs to the rows, and then to the columns."""

    loops: tuple[Op, Op]
    sum: Op
    values: tuple[list[Value], ...]  # of a term, which do not vary along the other loop
    runs: tuple[list[Op], ...]  # that make those
    dense: tuple[bool, ...]  # whether their loads run along the terms
    rest: list[Op]  # of the sum's body, given those values


def find_sides(band: Sequence[Op], analysis: Dependences) -> Sides | None:
    body = band[-1].regions[0].ops[:-1] if len(band) > 1 else []
    loop = next((op for op in body if op.regions), None)
    if not (loop and loop.code is ops.FOR and loop.results and is_long(loop)):
        return None
    *inside, end = loop.regions[0].ops
    run = [*between(band), *body[: body.index(loop)], *inside]
    if (
        end.code is not ops.YIELD
        or any(op.code.effect not in (Effect.PURE, Effect.READ) for op in run)
        or any(op.code is ops.BUFFER or op.code is ops.JUMP for op in walk(body))
    ):
        return None
    wide = [x for x in by_stride(band, analysis) if _is_wide(x)]
    found = (_sides((rows, wide[-1]), loop, run, analysis) for rows in wide[-2::-1])
    return next(filter(None, found), None)


def _is_wide(loop: Op) -> bool:
    known = known_int(loop.operands[0])
    return known is None or known >= _NARROWEST


def _sides(loops: tuple[Op, Op], loop: Op, run: list[Op], analysis: Dependences) -> Sides | None:
    body = loop.regions[0]
    *inside, end = body.ops
    loaded = _reached([op.result for op in inside if op.code.effect is Effect.READ], run)
    loaded &= _reached(body.params[:1], run)
    carried = _reached(body.params[1:], run)
    varying = [_reached([index_of(x)], run) for x in loops]
    if any(loop.operands[0] in each for each in varying):
        return None
    sided = [(loaded & varying[n]) - varying[1 - n] - carried for n in range(2)]
    shared = {x for x in sided[0] | sided[1] if x.type.lanes == 1 and x.type not in (BOOL, PTR)}
    rest = making(end.operands, [op for op in inside if op.result not in shared])
    used = dict.fromkeys(value for op in (*rest, end) for value in op.operands)
    values = tuple([x for x in used if x in shared and x in side] for side in sided)
    # Past an edge the shared values mean nothing, so no address may come from one.
    gathered = _reached(shared, rest)
    if not all(values) or any(
        op.code.effect is Effect.READ and op.result in gathered for op in rest
    ):
        return None
    runs = tuple(making(each, run) for each in values)
    dense = tuple(_runs_along(each, loop, analysis) for each in runs)
    return Sides(loops, loop, values, runs, dense, rest)


def _runs_along(run: Sequence[Op], loop: Op, analysis: Dependences) -> bool:
    steps = ((stride(f, loop), f.size) for f in analysis.footprints(run))
    return any(not step.terms and abs(step.offset) == size for step, size in steps)


def _reached(sources: Iterable[Value], run: Sequence[Op]) -> set[Value]:
    """Those values, and all that `run` makes from them."""
    found = set(sources)
    for op in run:
        if not found.isdisjoint(op.operands):
            found.update(op.results)
    return found
