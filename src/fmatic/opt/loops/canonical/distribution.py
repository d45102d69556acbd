"""Loop distribution (fission): splits a loop in two, where one part only holds the other back.

    for i in range(1, n):       for i in range(1, n):
        s[i] += s[i - 1]    →       s[i] += s[i - 1]
        y[i] = sqrt(x[i])       for i in range(1, n):
                                    y[i] = sqrt(x[i])

That is so where a recurrence shares a loop with independent work, and where a loop that sums into
memory holds two nests, which it could be moved into one at a time. A sum that the first nest hands
to the second goes through a buffer (scalar expansion), a strip of iterations at a time.
"""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace

from fmatic.analysis.dependence import Dependences, Sweep
from fmatic.analysis.nesting import walk
from fmatic.analysis.reductions import reductions
from fmatic.ir import ops
from fmatic.ir.builder import Builder
from fmatic.ir.clone import Cloner
from fmatic.ir.core import Function, Op, Value, i64
from fmatic.ir.loops import strip_mined
from fmatic.ir.ops import Effect
from fmatic.opt.loops.editing import instead_of
from fmatic.opt.loops.rounds import transform_loops
from fmatic.opt.loops.structure import WORTH_A_LOOP, float_work, runs_to_end, size
from fmatic.opt.loops.survey import most_trips

_LARGEST_BODY = 300
_MOST_CUTS = 6
_STRIP = 32  # rows, which fill a tile and are still in the cache for the second part
_LONG_ROW = 64


def distribute_loops(function: Function) -> bool:
    return transform_loops(function, _distribute, rounds=2)


def _distribute(loop: Op, analysis: Dependences) -> bool:
    body = loop.regions[0]
    writers = [op for op in body.ops if any(i.code.effect is Effect.WRITE for i in walk([op]))]
    if not writers or len(writers) > _MOST_CUTS + 1 or size(body.ops) > _LARGEST_BODY:
        return False
    if loop.results:
        return _part_from_sum(loop, writers, analysis)
    sums = [op for op in body.ops if op not in writers and _is_long_sum(op, analysis)]
    if len(writers) + len(sums) < 2 or not runs_to_end(loop) or analysis.carried_by(loop) is None:
        return False
    goals = [op for op in body.ops if op in writers or op in sums]
    for cut in range(1, len(goals)):
        first = _slice(body.ops, goals[:cut])
        done = [op for op in first if op in sums]
        second = _slice([op for op in body.ops if op not in done], goals[cut:])
        if _can_split(loop, first, second, analysis) and _gains(loop, first, second, analysis):
            used = {value for op in walk(second) for value in op.operands}
            handed = [result for op in done for result in op.results if result in used]
            with instead_of(analysis.nesting.home[loop], loop) as builder:
                _emit_both(builder, loop, first, second, handed)
            return True
    return False


def _is_long_sum(op: Op, analysis: Dependences) -> bool:
    if op.code is not ops.FOR or not op.results or analysis.function.ordered_sums:
        return False
    is_rectangular = (outer := analysis.nesting.parent[op]) and not analysis.ranges.varies(
        analysis.ranges.count(op), outer
    )
    is_real = all(result.type.is_float for result in op.results)
    return bool(is_rectangular) and is_real and most_trips(op) > _LONG_ROW


def _part_from_sum(loop: Op, writers: list[Op], analysis: Dependences) -> bool:
    """Frees a row's stores from its ordered sum. The loop over the rows can then be split too."""
    body, outer = loop.regions[0], analysis.nesting.parent[loop]
    if not outer or outer.code is not ops.FOR or any(op.regions for op in body.ops):
        return False
    if not _is_long_sum(loop, analysis) or not runs_to_end(loop) or analysis.carried_by(loop):
        return False
    if not all(found and not found.reorderable for found in reductions(loop)):
        return False
    first, second = _slice(body.ops, writers), _slice(body.ops, body.ops[-1:])
    if not _can_split(loop, first, second, analysis):
        return False
    with instead_of(analysis.nesting.home[loop], loop) as builder:
        _emit(builder, loop, first, i64(0), loop.operands[0], {})
        builder.region.ops.append(loop)
    body.ops = second
    return True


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


def _emit_both(
    builder: Builder, loop: Op, first: list[Op], second: list[Op], handed: Sequence[Value]
) -> None:
    if not handed:
        for part in (first, second):
            _emit(builder, loop, part, i64(0), loop.operands[0], {})
        return
    with strip_mined(builder, loop.operands[0], _STRIP, loop.attr) as strip:
        buffers = {value: builder.buffer(_STRIP * value.type.size) for value in handed}
        for part in (first, second):
            made = _emit(builder, loop, part, strip.first, strip.length, buffers)
            made.attr = replace(made.attr, estimate=_STRIP)


def _emit(
    builder: Builder,
    loop: Op,
    part: Collection[Op],
    start: Value,
    count: Value,
    buffers: Mapping[Value, Value],
) -> Op:
    """The part that computes a value with a buffer stores it, and the other loads it."""
    made = builder.for_(count, (), loop.attr)
    with builder.inside(made.regions[0]) as (index,):
        cloner = Cloner({loop.regions[0].params[0]: builder.add(start, index)})
        cells = {x: builder.element(at, [(index, x.type.size)]) for x, at in buffers.items()}
        for value in [value for value in cells if value.op not in part]:
            cloner.values[value] = builder.load(value.type, cells[value])
        builder.region.ops += map(cloner.op, part)
        for value in [value for value in cells if value.op in part]:
            builder.store(cells[value], cloner.values[value])
    return made
