"""Loop distribution (fission): splits a loop in two, where one part only holds the other back.

    for i in range(1, n):       for i in range(1, n):
        s[i] += s[i - 1]    →       s[i] += s[i - 1]
        y[i] = sqrt(x[i])       for i in range(1, n):
                                    y[i] = sqrt(x[i])

That is so where a recurrence shares a loop with independent work, and where a loop that sums into
memory holds two nests, which it could be moved into one at a time.
"""

from __future__ import annotations

from fmatic.analysis.dependence import Dependences, Sweep
from fmatic.analysis.nesting import walk
from fmatic.ir import ops
from fmatic.ir.builder import Builder
from fmatic.ir.clone import Cloner
from fmatic.ir.core import Function, Op, Value
from fmatic.ir.ops import Effect
from fmatic.opt.loops.editing import instead_of
from fmatic.opt.loops.rounds import transform_loops
from fmatic.opt.loops.structure import WORTH_A_LOOP, float_work, runs_to_end, size

_LARGEST_BODY = 300
_MOST_CUTS = 6


def distribute_loops(function: Function) -> bool:
    return transform_loops(function, _distribute, rounds=2)


def _distribute(loop: Op, analysis: Dependences) -> bool:
    body = loop.regions[0]
    writers = [op for op in body.ops if any(i.code.effect is Effect.WRITE for i in walk([op]))]
    if loop.results or not 1 < len(writers) <= _MOST_CUTS + 1 or size(body.ops) > _LARGEST_BODY:
        return False
    if not runs_to_end(loop) or analysis.carried_by(loop) is None:
        return False
    for cut in range(1, len(writers)):
        first, second = (_slice(body.ops, part) for part in (writers[:cut], writers[cut:]))
        if _can_split(loop, first, second, analysis) and _gains(loop, first, second, analysis):
            with instead_of(analysis.nesting.home[loop], loop) as builder:
                for part in (first, second):
                    _emit(builder, loop, part)
            return True
    return False


def _slice(run: list[Op], wanted: list[Op]) -> list[Op]:
    """`wanted` and whatever in `run` they use."""
    used: set[Value] = set()
    found = []
    for op in reversed(run):
        if op in wanted or not used.isdisjoint(op.results):
            found.append(op)
            used.update(value for inner in walk([op]) for value in inner.operands)
    return found[::-1]


def _can_split(loop: Op, first: list[Op], second: list[Op], analysis: Dependences) -> bool:
    shared = [op for op in first if op in second]
    if (
        any(op.regions or op.code is ops.BUFFER for op in shared)
        or float_work(shared) >= WORTH_A_LOOP
    ):
        return False
    ones, others = (analysis.footprints(walk(part)) for part in (first, second))
    # What the second part reads ahead of the first one's last write must not see that write.
    start = analysis.nesting.start
    early = [Sweep(f, loop) for f in others if start[f.op] < start[first[-1]]]
    if analysis.between(early, [Sweep(f, loop) for f in ones]):
        return False
    return analysis.between(analysis.sweeps(ones, loop), analysis.sweeps(others, loop)) is None


def _gains(loop: Op, first: list[Op], second: list[Op], analysis: Dependences) -> bool:
    if all(any(op.code is ops.FOR for op in part) for part in (first, second)):
        return True
    return any(
        (float_work(part) >= WORTH_A_LOOP or any(op.code is ops.FOR for op in part))
        and analysis.between(analysis.sweeps(analysis.footprints(walk(part)), loop)) is None
        for part in (first, second)
    )


def _emit(builder: Builder, loop: Op, part: list[Op]) -> None:
    with builder.inside(builder.for_(loop.operands[0], (), loop.attr).regions[0]) as params:
        cloner = Cloner(dict(zip(loop.regions[0].params, params, strict=True)))
        builder.region.ops += map(cloner.op, part)
