"""Parallel reductions: gives each strip of a `parallel` loop a result of its own, in memory.

    for i in prange(n):   →   for k in prange(strips):
        s += f(i)                 parts[k] = sum(f(i) for i in strip(k))
                              s += sum(parts)

The first loop then carries nothing, so threads can share it. The strips depend on the program
alone, and so the result does not depend on the number of threads.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace

from fmatic.analysis.reductions import Reduction, reductions
from fmatic.ir import ops
from fmatic.ir.builder import Builder
from fmatic.ir.core import STRICT, Flags, Function, Loop, Op, Region, Value, known_int
from fmatic.ir.loops import strip_mined
from fmatic.opt.loops.editing import instead_of, splice, substitute
from fmatic.opt.loops.survey import terms_per_iteration

_STRIP = 8192  # terms, beside which a strip's own result costs nothing
_LEAST_STRIP = 16  # iterations, which may be a tile's lanes
_SLOT = 8  # bytes


def split_parallel_sums(function: Function) -> bool:
    values: dict[Value, Value] = {}
    for region, loop in list(_outermost(function.body)):
        found = [x for x in reductions(loop) if x and x.reorderable]
        size = max(_STRIP >> (terms_per_iteration(loop) - 1).bit_length(), _LEAST_STRIP)
        is_short = (known_int(loop.operands[0]) or size + 1) <= size
        if len(found) == len(loop.results) and not is_short:
            with instead_of(region, loop) as builder:
                values.update(zip(loop.results, _split(builder, loop, found, size), strict=True))
    substitute(function.body.ops, values)
    return bool(values)


def _outermost(region: Region) -> Iterator[tuple[Region, Op]]:
    for op in region.ops:
        if op.code is not ops.FOR or not (op.attr.parallel or op.attr.cold):
            for inner in op.regions:
                yield from _outermost(inner)
        elif op.results and not op.attr.cold:
            yield region, op


def _split(builder: Builder, loop: Op, found: Sequence[Reduction], size: int) -> Sequence[Value]:
    count, stride = builder.integer(ops.SMAX, loop.operands[0], 0), _SLOT * len(found)
    parts = builder.buffer(
        builder.mul(builder.add(builder.integer(ops.UDIV, count, size), 1), stride)
    )
    inner = replace(loop.attr, parallel=False, estimate=min(loop.attr.estimate or size, size))
    with strip_mined(builder, count, size, loop.attr) as (strips, first, length, _):
        results = builder.counted(
            length,
            [x.identity for x in found],
            lambda at, carried: splice(
                builder, loop.regions[0], [builder.add(first, at), *carried]
            ),
            inner,
        )
        for slot, result in enumerate(results):
            own = builder.element(parts, [(strips.regions[0].params[0], stride)])
            builder.save(own, result, _SLOT * slot)

    def gather(index: Value, totals: Sequence[Value]) -> Iterator[Value]:
        own = builder.element(parts, [(index, stride)])
        for slot, (total, reduction) in enumerate(zip(totals, found, strict=True)):
            flags = Flags.REASSOC if reduction.combine in (ops.FADD, ops.FMUL) else STRICT
            part = builder.restore(total.type, own, _SLOT * slot)
            yield builder.apply(reduction.combine, total, part, flags=flags)

    attr = Loop("strip", estimate=strips.attr.estimate)
    return builder.counted(strips.operands[0], loop.operands[1:], lambda *x: [*gather(*x)], attr)
