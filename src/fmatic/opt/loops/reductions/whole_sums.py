"""Counts in an integer what a program counts in a float, so that the sum may be reordered.

    n = 0.0                        n = 0
    for v in x: n += v > 0    →    for v in x: n += v > 0
                                   n = float(n)

Small whole numbers add up exactly in any order, and so no bit changes.
"""

from __future__ import annotations

from math import copysign, inf

from fmatic.analysis.intervals import Intervals
from fmatic.analysis.nesting import Nesting
from fmatic.analysis.reductions import Reduction, reductions
from fmatic.ir import ops
from fmatic.ir.builder import Builder
from fmatic.ir.core import STRICT, Constant, Function, Op, Value, i64
from fmatic.ir.terms import FORMATS
from fmatic.ir.types import F32, F64, I64
from fmatic.opt.loops.editing import before, instead_of
from fmatic.opt.loops.survey import most_trips

_MOST_TERMS = 1 << 44  # in one sum, which take a day to add up
_LINKS = {ops.FADD: ops.ADD, ops.FSUB: ops.SUB}


def count_in_integers(function: Function) -> bool:
    nesting, changed = Nesting(function), False
    for loop in [loop for loop in nesting.loops.values() if not (loop.attr.cold or loop.attr.ways)]:
        slots = [n for n, start in enumerate(loop.operands[1:]) if type(start) is Constant]
        if not any(loop.results[slot].type in (F32, F64) for slot in slots):
            continue
        found = reductions(loop)
        for slot in slots:
            if (each := found[slot]) and each.combine is ops.FADD and _is_exact(loop, slot, each):
                _convert(loop, slot, each, nesting)
                changed = True
    return changed


def _is_exact(loop: Op, slot: int, reduction: Reduction) -> bool:
    links = [op for op in reduction.chain if op.code is not ops.SELECT and not op.regions]
    start = loop.operands[slot + 1]
    if start.type not in (F32, F64) or any(op.code not in _LINKS for op in links):
        return False
    trips = most_trips(loop)
    for inner in [op for op in reduction.chain if op.code is ops.FOR]:
        trips *= most_trips(inner)
    step = sum([_magnitude(_term(op, reduction)) for op in links])
    most = _magnitude(start) + min(trips, _MOST_TERMS) * step
    return most <= 2 << FORMATS[start.type.bits].fraction


def _term(link: Op, reduction: Reduction) -> Value:
    return link.operands[link.operands[0] in reduction.partial]


def _magnitude(value: Value) -> float:
    """A bound on a whole number that is not -0, and infinity for any other."""
    if isinstance(value, Constant):
        number = float(value.values[0])
        is_whole = number.is_integer() and (number or copysign(1, number) > 0)
        return abs(number) if is_whole else inf
    op = value.op
    if op is not None and op.code is ops.SELECT:
        return max(map(_magnitude, op.operands[1:]))
    if op is None or op.code not in (ops.SITOFP, ops.UITOFP):
        return inf
    known = Intervals(lambda _: None).of(op.operands[0])
    return known.magnitude if op.code is ops.SITOFP or known.low >= 0 else inf


def _whole(builder: Builder, value: Value) -> Value:
    if isinstance(value, Constant):
        return i64(int(value.values[0]))
    assert value.op is not None
    first, *sides = value.op.operands
    if value.op.code is ops.SELECT:
        return builder.apply(ops.SELECT, first, *[_whole(builder, side) for side in sides])
    return builder.convert(ops.SEXT, first, I64)


def _convert(loop: Op, slot: int, reduction: Reduction, nesting: Nesting) -> None:
    for link in [op for op in reduction.chain if op.code in _LINKS]:
        term = _term(link, reduction)
        with before(nesting.home[link], link) as builder:
            link.operands = link.operands[link.operands[0] is term], _whole(builder, term)
        link.code, link.flags = _LINKS[link.code], STRICT
    for value in reduction.partial:
        value.type = I64
    count, *initial = loop.operands
    results, total = list(loop.results), loop.results[slot]
    with instead_of(nesting.home[loop], loop) as builder:
        initial[slot], results[slot] = _whole(builder, initial[slot]), Value(I64)
        loop.operands = count, *initial
        loop.take_over(results)
        builder.region.ops.append(loop)
        builder.op(ops.SITOFP, [results[slot]]).take_over([total])
