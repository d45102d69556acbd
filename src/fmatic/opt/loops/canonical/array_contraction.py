"""Array contraction: shrinks a buffer to what one iteration uses, where none needs another's part.

t = buffer(n)                for i in range(n):
for i in range(n):       →       t = buffer(1)
    t[i] = x[i] * x[i]           t[0] = x[i] * x[i]
    y[i] = t[i] + 1              y[i] = t[0] + 1
"""

from __future__ import annotations

from collections import defaultdict
from dataclasses import replace

from fmatic.analysis.dependence import Dependences, Footprint, is_buffer
from fmatic.analysis.linear import Linear
from fmatic.analysis.nesting import index_of
from fmatic.ir import ops
from fmatic.ir.core import Function, Op, Value
from fmatic.ir.types import PTR
from fmatic.opt.loops.editing import before

_LARGEST = 16 * 1024  # bytes; more would come from the heap in every iteration


def shrink_buffers(function: Function) -> bool:
    analysis = Dependences(function)
    accesses: dict[Value, list[Footprint]] = defaultdict(list)
    for footprint in analysis.footprints(function.body.walk()):
        accesses[footprint.root].append(footprint)
    escaped = set()
    for op in function.body.walk():
        derives = op.code in (ops.LOAD, ops.STORE, ops.ELEMENT, ops.OFFSET)
        for value in op.operands[derives:]:
            if value.type is PTR:
                escaped.add(analysis.forms.pointer(value).root)
    buffers = [root for root in accesses if is_buffer(root) and root not in escaped]
    return any([_shrink(buffer, accesses[buffer], analysis) for buffer in buffers])  # noqa: C419


def _shrink(buffer: Value, footprints: list[Footprint], analysis: Dependences) -> bool:
    nesting, first, last = analysis.nesting, footprints[0].op, footprints[-1].op
    around = [op for op in nesting.around(first) if not nesting.inside(buffer, op)]
    distances, owner = [f.distance for f in footprints], None
    for level in reversed(around):
        if not nesting.encloses(level, last) or level.code is ops.LOOP:
            break
        if level.code is not ops.FOR:
            continue
        steps, rests = zip(*(form.split(index_of(level)) for form in distances), strict=True)
        if len(set(steps)) > 1 or analysis.between(analysis.sweeps(footprints, level)):
            break
        distances, owner = list(rests), level
    span = _span(footprints, distances, owner, analysis) if owner else None
    if owner is None or span is None:
        return False
    least, size = span
    with before(owner.regions[0], owner.regions[0].ops[0]) as builder:
        small = builder.buffer(size)
    for footprint, distance in zip(footprints, distances, strict=True):
        op = footprint.op
        with before(nesting.home[op], op) as builder:
            pointer = builder.offset(small, (distance - least).build(builder))
        op.operands, op.attr = (pointer, *op.operands[1:]), replace(op.attr, offset=0)
    return True


def _span(
    footprints: list[Footprint], distances: list[Linear], owner: Op, analysis: Dependences
) -> tuple[Linear, int] | None:
    """Where the bytes at `distances` start and how many they are, if that is a small number."""
    lows, highs = [], []
    for footprint, distance in zip(footprints, distances, strict=True):
        extent = analysis.ranges.extent(distance, footprint.op, owner)
        if extent is None:
            return None
        lows.append(extent.low)
        highs.append(extent.high + Linear(footprint.size))
    if any(form.terms != lows[0].terms for form in lows + highs):
        return None
    start = min(form.offset for form in lows)
    size = max(form.offset for form in highs) - start
    return (Linear(start, lows[0].terms), size) if 0 < size <= _LARGEST else None
