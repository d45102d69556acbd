"""Splits a sum that has few points around it into parts, so that a whole GPU can work on it.

    for j in range(m):                     for p in range(parts):
        y[j] = sum(x[i, j] for i)    →         for j in range(m):
                                                   t[j, p] = sum(x[i, j] for i in part p)
                                           for j in range(m):
                                               y[j] = sum(t[j, p] for p)

The parts follow from the counts alone, so the result is the same on every GPU.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from typing import NamedTuple

from fmatic.analysis.nesting import index_of
from fmatic.analysis.reductions import Reduction
from fmatic.ir import ops
from fmatic.ir.builder import Builder, saved_type
from fmatic.ir.clone import Cloner
from fmatic.ir.core import STRICT, Flags, Function, Loop, Op, Region, Value, i64, known_int
from fmatic.ir.loops import write_out_ways
from fmatic.ir.types import PTR
from fmatic.plan.gpu.spreading import LONGEST_SERIAL, free_sums
from fmatic.plan.gpu.steps import between

_LEAST_PART = 2048  # neighbouring terms; a block of threads takes that many in one turn
_LEAST_CYCLIC = 64


def keep_sums_unblocked(function: Function) -> None:
    """Blocks would hide the terms from the planner, whose own parts bound the error as well."""
    if any(param.type is PTR for param in function.params):
        for op in function.body.walk():
            if op.code is ops.FOR and op.results:
                op.attr = replace(op.attr, unblocked=True)


def write_out_sums(function: Function) -> bool:
    """So that a GPU has the CPU's bits where the front end has fixed the partial sums."""
    return write_out_ways(function.body)


class Stage(NamedTuple):
    band: tuple[Op, ...]
    sum: Op


class Partials:
    """An array of partial results for each value that a loop carries."""

    def __init__(self, builder: Builder, loop: Op, counts: Sequence[Value]) -> None:
        self.builder = builder
        self.sums: list[Reduction] = free_sums(loop) or []
        self.identities = [each.identity for each in self.sums]
        self.attr = Loop(loop.attr.name)
        layouts = [builder.c_order(counts, saved_type(x.type).size) for x in self.identities]
        self._arrays = [(builder.buffer(size), strides) for size, *strides in layouts]

    def _places(self, indices: Sequence[Value]) -> list[Value]:
        element = self.builder.element
        return [element(base, zip(indices, s, strict=True)) for base, s in self._arrays]

    def store(self, indices: Sequence[Value], totals: Sequence[Value]) -> None:
        for place, total in zip(self._places(indices), totals, strict=True):
            self.builder.save(place, total)

    def total(self, indices: Sequence[Value], count: Value, initial: Sequence[Value]) -> Op:
        """A loop that combines `count` neighbours, from those at `indices` and then 0."""
        builder, loop = self.builder, self.builder.for_(count, initial, self.attr)
        with builder.inside(loop.regions[0]) as (index, *carried):
            zeros = [i64(0)] * (len(self._arrays[0][1]) - len(indices) - 1)
            places = self._places([*indices, *zeros, index])
            builder.yield_(
                *[
                    builder.apply(
                        each.combine, x, builder.restore(x.type, place), flags=_flags(each)
                    )
                    for each, x, place in zip(self.sums, carried, places, strict=True)
                ]
            )
        return loop


def _flags(reduction: Reduction) -> Flags:
    return Flags.REASSOC if reduction.identity.type.is_float else STRICT


def count_of(builder: Builder, loop: Op) -> Value:
    known = known_int(loop.operands[0])
    return builder.integer(ops.SMAX, loop.operands[0], 0) if known is None else i64(max(known, 0))


def points_of(builder: Builder, band: Sequence[Op]) -> Value:
    return builder.c_order([count_of(builder, loop) for loop in band], 1)[0]


@contextmanager
def _copy_of(builder: Builder, band: Sequence[Op], cloner: Cloner) -> Iterator[list[Op]]:
    """Builds meanwhile inside loops that count as those of `band`, and carry nothing."""
    with ExitStack() as stack:
        copies = []
        for loop in band:
            copies.append(builder.for_(loop.operands[0], loop=loop.attr))
            (index,) = stack.enter_context(builder.inside(copies[-1].regions[0]))
            cloner.values[index_of(loop)] = index
        builder.region.ops += map(cloner.op, between(band))
        yield copies


def _with_term(
    builder: Builder, cloner: Cloner, loop: Op, index: Value, totals: Sequence[Value]
) -> Sequence[Value]:
    body = loop.regions[0]
    cloner.values.update(zip(body.params, (index, *totals), strict=True))
    builder.region.ops += map(cloner.op, body.ops[:-1])
    return cloner.mapped(body.ops[-1].operands)


def sum_by_rows(builder: Builder, chain: Sequence[Op]) -> None:
    """Stores each term of a sum over nested loops, where a term is a long sum itself."""
    cloner, last = Cloner(), chain[-1]
    partials = Partials(builder, last, [count_of(builder, loop) for loop in chain])
    with _copy_of(builder, chain, cloner) as copies:
        indices = list(map(index_of, copies))
        partials.store(indices, _with_term(builder, cloner, last, indices[-1], partials.identities))
    total = partials.total([], points_of(builder, chain), chain[0].operands[1:])
    total.take_over(chain[0].results)


def split_sum(
    builder: Builder, band: Sequence[Op], loop: Op, budget: int, *, cyclic: bool
) -> tuple[Stage, Stage]:
    """`loop` is in the body of `band`, which may be empty. There are about `budget` parts in all.

    A part is a run of terms, or if `cyclic`, every so many.
    """
    body = band[-1].regions[0].ops[:-1] if band else [loop]
    before, after = body[: body.index(loop)], body[body.index(loop) + 1 :]
    count = count_of(builder, loop)
    short: Value = i64(0)
    most = _quotient(builder, i64(budget), points_of(builder, band))
    least = _LEAST_CYCLIC if cyclic else _LEAST_PART
    size = builder.mul(_quotient(builder, _quotient(builder, count, most), i64(least)), least)
    parts = _quotient(builder, count, size)
    if not band:  # where there is a band, a guard has sent short sums elsewhere
        is_short = builder.integer(ops.SLE, count, LONGEST_SERIAL)
        short = builder.apply(ops.SELECT, is_short, count, i64(0))
    partials = Partials(builder, loop, [*(count_of(builder, each) for each in band), most])
    cloner, outer = (
        Cloner(),
        builder.for_(parts, loop=Loop(f"{loop.attr.name}/part", cold=loop.attr.cold)),
    )
    with builder.inside(outer.regions[0]) as (part,), _copy_of(builder, band, cloner) as copies:
        builder.region.ops += map(cloner.op, before)
        first, step = (part, parts) if cyclic else (builder.mul(part, size), i64(1))
        left = builder.sub(builder.sub(count, short), first)
        length = (
            _quotient(builder, left, parts) if cyclic else builder.integer(ops.SMIN, left, size)
        )
        terms = builder.for_(length, partials.identities, replace(loop.attr, estimate=None))
        with builder.inside(terms.regions[0]) as (turn, *carried):
            index = builder.add(first, builder.mul(turn, step))
            builder.yield_(*_with_term(builder, cloner, loop, index, carried))
        partials.store([*map(index_of, copies), part], terms.results)
    cloner = Cloner()
    with _copy_of(builder, band, cloner) as again:
        builder.region.ops += map(cloner.op, before)
        total = partials.total(list(map(index_of, again)), parts, cloner.mapped(loop.operands[1:]))
        cloner.values.update(zip(loop.results, total.results, strict=True))
        builder.region.ops += map(cloner.op, after)
    if not band:
        whole = builder.for_(short, total.results, replace(loop.attr, cold=True))
        with builder.inside(whole.regions[0]) as (index, *carried):
            builder.yield_(*_with_term(builder, cloner, loop, index, carried))
        whole.take_over(loop.results)
    return Stage((outer, *copies), terms), Stage(tuple(again), total)


def _quotient(builder: Builder, dividend: Value, divisor: Value) -> Value:
    """Rounded up, and at least 1."""
    a, b = known_int(dividend), known_int(divisor)
    if a is not None and b is not None:
        return i64(max(1, -(-a // max(b, 1))))
    divisor = builder.integer(ops.SMAX, divisor, 1) if b is None else i64(max(b, 1))
    above = builder.add(dividend, builder.sub(divisor, 1))
    return builder.integer(ops.SMAX, builder.integer(ops.SDIV, above, divisor), 1)


def results_through_buffers(region: Region, holds: Callable[[Op], bool]) -> None:
    """An `if` around a loop that `holds` can be cut into kernels only if it gives no values."""
    old, builder = region.ops, Builder(region)
    region.ops = []
    for op in old:
        branches = op.regions if op.code is ops.IF else ()
        if not any(holds(inner) for branch in branches for inner in branch.walk()):
            region.ops.append(op)
            continue
        results, op.results = op.results, ()
        buffers = [builder.buffer(saved_type(result.type).size) for result in results]
        for branch in branches:
            results_through_buffers(branch, holds)
            if results and branch.ops[-1].code is ops.YIELD:
                with builder.inside(branch):
                    for buffer, value in zip(buffers, branch.ops.pop().operands, strict=True):
                        builder.save(buffer, value)
        region.ops.append(op)
        for buffer, result in zip(buffers, results, strict=True):
            builder.restore(result.type, buffer)
            region.ops[-1].take_over([result])
