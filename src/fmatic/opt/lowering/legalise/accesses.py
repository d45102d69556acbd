"""Masked accesses, gathers and scatters as plain ones, which touch just the active lanes."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace

from fmatic.ir import ops
from fmatic.ir.core import FALSE, TRUE, Constant, Op, Value, constant
from fmatic.ir.ops import Effect
from fmatic.ir.types import I64, vector
from fmatic.opt.lowering.legalise.recipes import Writer
from fmatic.opt.lowering.legalise.vectors import lane_of

EMULATED = frozenset((ops.MASKED_LOAD, ops.MASKED_STORE, ops.GATHER, ops.SCATTER))
_INDEXED = (ops.GATHER, ops.SCATTER)


def emulate(w: Writer, op: Op) -> list[Value]:
    mask = op.operands[-1]
    loaded: list[Value] = [constant(result.type, 0) for result in op.results]
    if isinstance(mask, Constant) and op.code not in _INDEXED:
        for start, count in _runs(mask.values):
            loaded = _transfer(w, op, loaded, start, count)
        return loaded
    for lane in range(mask.type.lanes):
        active = lane_of(w, mask, lane)
        if active is TRUE:
            loaded = _transfer(w, op, loaded, lane, 1)
        elif active is not FALSE:
            branch = w.if_(active, [value.type for value in loaded])
            with w.inside(branch.regions[0]):
                w.yield_(*_transfer(w, op, loaded, lane, 1))
            with w.inside(branch.regions[1]):
                w.yield_(*loaded)
            loaded = list(branch.results)
    return loaded


def _runs(active: Sequence[bool]) -> Iterator[tuple[int, int]]:
    """The active lanes, as runs whose length is a power of two that divides their start."""
    start = 0
    while start < len(active):
        count = start & -start or len(active)
        while count and not all(active[start : start + count]):
            count //= 2
        if count:
            yield start, count
        start += count or 1


def _transfer(w: Writer, op: Op, loaded: list[Value], start: int, count: int) -> list[Value]:
    """Moves `count` lanes. `loaded` is the result so far, which a store does not have."""
    pointer, value = op.operands[0], (loaded or op.operands[1:])[0]
    element, lanes = value.type.element, value.type.lanes
    access = replace(op.attr, streaming=False)
    if op.code in _INDEXED:
        pointer = w.offset(pointer, w.to(ops.SEXT, lane_of(w, op.operands[-2], start), I64))
    else:
        access = replace(access, offset=access.offset + start * element.size)
    if op.code.effect is Effect.WRITE:
        run = value if count == lanes else w.shuffle(value, value, range(start, start + count))
        w.op(ops.STORE, [pointer, run], [], access)
        return []
    run = w.op(ops.LOAD, [pointer], [vector(element, count)], access).result
    if count in (1, lanes):
        return [run if count == lanes else w.insert(value, run, start)]
    if start == 0:
        return [w.shuffle(run, constant(run.type, 0), [*range(count), *[count] * (lanes - count)])]
    spread = w.shuffle(run, run, [lane % count for lane in range(lanes)])
    picks = [lane + lanes * (start <= lane < start + count) for lane in range(lanes)]
    return [w.shuffle(value, spread, picks)]
