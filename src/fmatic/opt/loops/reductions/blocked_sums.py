"""Blocked summation: takes long float sums in blocks, and those in blocks, to keep the error small.

    for i in range(n):   →   for start in range(0, n, B):
        s += x[i]                s += sum(x[start : start + B])

A running sum of n terms has an error that grows with n. With three levels, no sum has more than a
few hundred terms in each lane until the whole has a billion. Each block starts from zero, so it is
still a plain reduction to the planner.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from fmatic.analysis.dependence import Dependences
from fmatic.analysis.reductions import Reduction, reductions
from fmatic.ir import ops
from fmatic.ir.builder import Builder
from fmatic.ir.clone import Cloner
from fmatic.ir.core import Flags, Function, Op, Value, i64, known_int
from fmatic.ir.loops import strip_mined
from fmatic.ir.signature import LONG_EXTENT
from fmatic.opt.loops.editing import fill, instead_of, splice, substitute
from fmatic.opt.loops.survey import may_be_long_sum, most_trips, terms_per_iteration, typical_extent

_BLOCK = 8192  # terms, which the planner spreads over 16 or more partial sums
_FAN = 128  # sums of one level in a sum of the next


def block_long_sums(function: Function) -> bool:
    loops = [op for op in function.body.walk() if op.code is ops.FOR and may_be_long_sum(op)]
    analysis = Dependences(function)
    plans = [
        (loop, _sums(loop), terms_per_iteration(loop))
        for loop in loops
        if _is_extent(loop, analysis)
    ]
    values: dict[Value, Value] = {}
    # Inner loops go first, since blocking a loop moves the operations in it.
    for loop, sums, terms in reversed(plans):
        if not sums:
            continue
        substitute(loop.regions[0].ops, values)  # before it may be copied
        with instead_of(analysis.nesting.home[loop], loop) as builder:
            blocks = _Blocks(builder, loop, sums, terms)
            results = blocks.emit_if_long() if _may_be_short(loop, analysis) else blocks.emit()
            values.update(zip(loop.results, results, strict=True))
    substitute(function.body.ops, values)
    return bool(values)


def _is_extent(loop: Op, analysis: Dependences) -> bool:
    """False for the rows of a sparse or triangular matrix, and in a product of matrices.

    Those sums are many and mostly short, and NumPy takes none of them pairwise.
    """
    nesting = analysis.nesting
    if known_int(loop.operands[0]) is not None or typical_extent(loop) is not None:
        return True
    if any(map(nesting.in_any_loop, analysis.ranges.count(loop).atoms())):
        return False
    return sum(op.code is ops.FOR and not op.results for op in nesting.around(loop)) < 2


def _may_be_short(loop: Op, analysis: Dependences) -> bool:
    """Whether it is one of many sums of unknown length, which two more loops would slow down."""
    outer = analysis.nesting.parent[loop]
    unknown = known_int(loop.operands[0]) is None and typical_extent(loop) is None
    return (
        unknown
        and outer is not None
        and outer.code is ops.FOR
        and not outer.results
        and terms_per_iteration(loop) == 1
    )


def _sums(loop: Op) -> dict[int, Reduction]:
    return {
        slot: found
        for slot, found in enumerate(reductions(loop))
        if found is not None and found.reorderable and found.combine is ops.FADD
    }


class _Blocks:
    def __init__(self, builder: Builder, loop: Op, sums: dict[int, Reduction], terms: int) -> None:
        self.builder = builder
        self.loop = loop
        self.sums = sums
        self.terms = terms
        self.deep = terms * _FAN > _BLOCK  # each iteration is a block by itself

    def emit_if_long(self) -> Sequence[Value]:
        builder, loop = self.builder, self.loop
        short = builder.integer(ops.SLE, loop.operands[0], LONG_EXTENT)
        choice = builder.if_(short, [result.type for result in loop.results])
        fill(choice.regions[0], Cloner().op(loop))
        with builder.inside(choice.regions[1]):
            builder.yield_(*self.emit())
        return choice.results

    def emit(self) -> Sequence[Value]:
        block = _FAN if self.deep else _BLOCK >> (self.terms - 1).bit_length()
        count = known_int(self.loop.operands[0])
        sizes = [size for size in (block * _FAN, block) if most_trips(self.loop) > 2 * size]
        total = self.loop.operands[0]
        if count is None:
            total = self.builder.integer(ops.SMAX, total, 0)
        return self._level(
            [*sizes, 1], i64(0), total, count or self.loop.attr.estimate, self.loop.operands[1:]
        )

    def _level(
        self,
        sizes: list[int],
        start: Value,
        count: Value,
        usual: int | None,
        first: Sequence[Value],
    ) -> Sequence[Value]:
        """The `count` iterations from `start`, in blocks of `sizes[0]`."""
        builder, size, attr = self.builder, sizes[0], replace(self.loop.attr, estimate=usual)
        with strip_mined(builder, count, size, attr, first) as (loop, done, length, carried):
            position = builder.add(start, done)
            fresh = [self.sums[s].identity if s in self.sums else v for s, v in enumerate(carried)]
            if size > 1:
                parts = self._level(sizes[1:], position, length, min(usual or size, size), fresh)
                builder.yield_(*self._gathered(carried, parts))
            elif self.deep:
                parts = splice(builder, self.loop.regions[0], [position, *fresh])
                builder.yield_(*self._gathered(carried, parts))
            else:
                builder.yield_(*splice(builder, self.loop.regions[0], [position, *carried]))
        return loop.results

    def _gathered(self, totals: Sequence[Value], parts: Sequence[Value]) -> list[Value]:
        return [
            self.builder.apply(ops.FADD, total, part, flags=Flags.REASSOC)
            if s in self.sums
            else part
            for s, (total, part) in enumerate(zip(totals, parts, strict=True))
        ]
