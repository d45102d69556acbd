"""Counts bytes in 16 bits, a strip at a time, so that the counts take no more lanes than they do.

for c in text:        →    for strip in strips(text, 16384):
    n += c == 32               part = int16(0)
                               for c in strip: part += c == 32
                               n += part
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from math import inf

from fmatic.analysis.nesting import Nesting
from fmatic.analysis.reductions import Reduction, reductions
from fmatic.ir import ops
from fmatic.ir.builder import Builder
from fmatic.ir.core import STRICT, Function, Op, Value, constant, known_int
from fmatic.ir.loops import strip_mined
from fmatic.ir.types import BOOL, I16, I32, I64
from fmatic.opt.loops.editing import before, instead_of, splice
from fmatic.opt.loops.structure import has_loops, runs_to_end

_MOST = (1 << 15) - 1
_LARGEST_STEP = 16
_FEWEST = 64  # iterations
_LINKS = (ops.ADD, ops.SUB)


def narrow_counts(function: Function) -> bool:
    nesting, changed = Nesting(function), False
    for loop in filter(_reads_bytes, nesting.loops.values()):
        sums = [each for each in reductions(loop) if each and each.combine is ops.ADD]
        step = max(map(_largest_step, sums), default=inf)
        if len(sums) == len(loop.results) and 0 < step <= _LARGEST_STEP:
            for each in sums:
                _narrow(each, nesting)
            with instead_of(nesting.home[loop], loop) as builder:
                _in_strips(builder, loop, 1 << (_MOST // int(step)).bit_length() - 1)
            changed = True
    return changed


def _reads_bytes(loop: Op) -> bool:
    """And no wider data, into nothing but wide integers."""
    body, attr = loop.regions[0], loop.attr
    if attr.cold or attr.ways or any(result.type not in (I32, I64) for result in loop.results):
        return False
    if (known_int(loop.operands[0]) or attr.estimate or _FEWEST) < _FEWEST or has_loops(body):
        return False
    accesses = [op for op in body.walk() if op.code in ops.ACCESSES]
    is_narrow = all(op.code is ops.LOAD and op.result.type.size <= 2 for op in accesses)
    return bool(accesses) and is_narrow and runs_to_end(loop)


def _terms(reduction: Reduction) -> list[tuple[Op, Value]]:
    links = [op for op in reduction.chain if op.code in _LINKS]
    return [(op, op.operands[op.operands[0] in reduction.partial]) for op in links]


def _largest_step(reduction: Reduction) -> float:
    return sum([_magnitude(term) for _, term in _terms(reduction)])


def _magnitude(term: Value) -> float:
    op = term.op
    if op is not None and op.code is ops.SELECT:
        return max(map(_magnitude, op.operands[1:]))
    if op is not None and op.code in (ops.ZEXT, ops.SEXT):
        return 1 if op.operands[0].type is BOOL else inf
    known = known_int(term)
    return inf if known is None else abs(known)


def _narrowed(builder: Builder, term: Value) -> Value:
    if term.op is None:
        return constant(I16, known_int(term) or 0)
    first, *sides = term.op.operands
    if sides:
        return builder.apply(ops.SELECT, first, *[_narrowed(builder, side) for side in sides])
    return builder.convert(term.op.code, first, I16)


def _narrow(reduction: Reduction, nesting: Nesting) -> None:
    for link, term in _terms(reduction):
        with before(nesting.home[link], link) as builder:
            link.operands = link.operands[link.operands[0] is term], _narrowed(builder, term)
        link.flags = STRICT
    for value in reduction.partial:
        value.type = I16


def _in_strips(builder: Builder, loop: Op, size: int) -> None:
    count, *initial = loop.operands
    usual = known_int(count) or loop.attr.estimate
    attr = replace(loop.attr, estimate=usual and min(usual, size))
    with strip_mined(builder, count, size, loop.attr, initial) as strip:

        def step(index: Value, parts: Sequence[Value]) -> Sequence[Value]:
            return splice(builder, loop.regions[0], [builder.add(strip.first, index), *parts])

        parts = builder.counted(strip.length, [constant(I16, 0)] * len(initial), step, attr)
        pairs = zip(strip.carried, parts, strict=True)
        builder.yield_(*[builder.add(n, builder.convert(ops.SEXT, x, n.type)) for n, x in pairs])
    strip.loop.take_over(loop.results)
