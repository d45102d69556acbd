"""Turns a long sum over whole arrays into independent partial sums, and a few rounds that add them.

Partial sum `p` takes every term whose index is `p` modulo their number. So neighbouring threads
read neighbouring elements, and the result does not depend on how many threads run.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial

from fmatic.analysis.dependence import Dependences, is_buffer, is_opaque
from fmatic.analysis.nesting import escapes
from fmatic.analysis.reductions import Reduction, reductions
from fmatic.ir import ops
from fmatic.ir.builder import Builder
from fmatic.ir.clone import Cloner
from fmatic.ir.core import Function, Loop, Op, Region, Value, i64, known_int
from fmatic.ir.types import BOOL, PTR

_PARTIAL_SUMS = (1 << 18, 1 << 12, 1 << 6)  # that are left after each round
_LONGEST_WHOLE = 4096

# From an index and the totals so far, to the totals with that term.
Term = Callable[[Builder, Value, Sequence[Value]], Sequence[Value]]


def keep_sums_unblocked(function: Function) -> None:
    """Blocks would hide the terms from `spread_sums`, whose rounds bound the error as well."""
    if any(param.type is PTR for param in function.params):
        for _, loop, _ in _long_sums(function):
            loop.attr = replace(loop.attr, running=True)


def write_out_sums(function: Function) -> bool:
    """A loop with `ways` becomes one that carries each partial sum, so a GPU has the CPU's bits."""
    found = any(op.code is ops.FOR and op.attr.ways for op in function.body.walk())
    _write_out_ways(function.body)
    return found


def _write_out_ways(region: Region) -> None:
    block, region.ops = region.ops, []
    builder = Builder(region)
    for op in block:
        for inner in op.regions:
            _write_out_ways(inner)
        if op.code is ops.FOR and op.attr.ways:
            builder.location = op.location
            # A block that gives the total keeps the loop's result for its users.
            total = builder.block([op.result.type])
            with builder.inside(total.regions[0]):
                builder.yield_(*_by_ways(builder, op))
            total.take_over(op.results)
        else:
            region.ops.append(op)


def _by_ways(builder: Builder, loop: Op) -> Sequence[Value]:
    term, ways, count = _copier(loop), loop.attr.ways, known_int(loop.operands[0]) or 0

    def turn(index: Value, sums: Sequence[Value]) -> list[Value]:
        first = builder.mul(index, ways)
        return [term(builder, builder.add(first, way), [s])[0] for way, s in enumerate(sums)]

    plain = replace(loop.attr, ways=0)
    sums: Sequence[Value] = builder.counted(count // ways, loop.operands[1:] * ways, turn, plain)
    while half := len(sums) // 2:
        sums = [*map(partial(builder.apply, ops.FADD), sums[:half], sums[half:])]
    for index in range(count - count % ways, count):
        sums = term(builder, i64(index), sums)
    return sums


def spread_sums(function: Function) -> None:
    found = list(_long_sums(function))
    _results_through_buffers(function.body, {loop for _, loop, _ in found})
    for region, loop, sums in found:
        builder = Builder(Region(), loop.location)
        count, term = builder.integer(ops.SMAX, loop.operands[0], 0), _copier(loop)
        for most in _PARTIAL_SUMS:
            count, term = _round(builder, sums, count, term, most, loop.attr)
        totals = builder.for_(count, loop.operands[1:], replace(loop.attr, cold=True))
        with builder.inside(totals.regions[0]) as (index, *carried):
            builder.yield_(*term(builder, index, carried))
        totals.take_over(loop.results)
        place = region.ops.index(loop)
        region.ops[place : place + 1] = builder.region.ops


def _results_through_buffers(region: Region, loops: set[Op]) -> None:
    """An `if` that holds one of the loops can be cut into kernels only if it gives no values."""
    old, builder = region.ops, Builder(region)
    region.ops = []
    for op in old:
        branches = op.regions if op.code is ops.IF else ()
        if all(loops.isdisjoint(branch.walk()) for branch in branches):
            region.ops.append(op)
            continue
        results = op.results if all(x.type.element is not BOOL for x in op.results) else ()
        buffers = [builder.buffer(result.type.size) for result in results]
        for branch in branches:
            _results_through_buffers(branch, loops)
            if results and branch.ops[-1].code is ops.YIELD:
                with builder.inside(branch):
                    for buffer, value in zip(buffers, branch.ops.pop().operands, strict=True):
                        builder.store(buffer, value)
        region.ops.append(op)
        op.results = op.results[len(results) :]
        for buffer, result in zip(buffers, results, strict=True):
            builder.load(result.type, buffer)
            region.ops[-1].take_over([result])


def _long_sums(function: Function) -> Iterator[tuple[Region, Op, list[Reduction]]]:
    """Those outside every other loop that do nothing but gather, in any order."""
    regions = [] if function.ordered_sums else [function.body]
    for region in regions:
        for op in region.ops:
            if op.code is ops.IF:
                regions += op.regions
            elif op.code is ops.FOR and op.results and not escapes([op]):
                sums = [each for each in reductions(op) if each and each.reorderable]
                is_long = (known_int(op.operands[0]) or _LONGEST_WHOLE + 1) > _LONGEST_WHOLE
                is_stored = all(result.type.element is not BOOL for result in op.results)
                if (
                    is_long
                    and is_stored
                    and len(sums) == len(op.results)
                    and _only_reads(op, function)
                ):
                    yield region, op, sums


def _only_reads(loop: Op, function: Function) -> bool:
    inside, analysis = list(loop.regions[0].walk()), Dependences(function)
    return not any(map(is_opaque, inside)) and all(
        is_buffer(footprint.root) and analysis.nesting.inside(footprint.root, loop)
        for footprint in analysis.footprints(inside)
        if footprint.writes
    )


def _copier(loop: Op) -> Term:
    def term(builder: Builder, index: Value, totals: Sequence[Value]) -> Sequence[Value]:
        body = loop.regions[0]
        cloner = Cloner(dict(zip(body.params, (index, *totals), strict=True)))
        builder.region.ops += map(cloner.op, body.ops[:-1])
        return cloner.mapped(body.ops[-1].operands)

    return term


def _round(
    builder: Builder, sums: Sequence[Reduction], count: Value, term: Term, most: int, source: Loop
) -> tuple[Value, Term]:
    """Stores at most that many partial sums, and gives them as the terms that are left."""
    identities = [each.identity for each in sums]
    buffers = [builder.buffer(most * identity.type.size) for identity in identities]
    parts = builder.integer(ops.SMIN, count, most)
    with builder.inside(builder.for_(parts, loop=Loop(source.name)).regions[0]) as (part,):
        totals = builder.counted(
            builder.integer(ops.UDIV, builder.add(builder.sub(count, part), most - 1), most),
            identities,
            lambda turn, so_far: term(builder, builder.add(builder.mul(turn, most), part), so_far),
            source,
        )
        for buffer, total in zip(buffers, totals, strict=True):
            builder.store(builder.element(buffer, [(part, total.type.size)]), total)
    return parts, partial(_stored_term, sums, buffers)


def _stored_term(
    sums: Sequence[Reduction],
    buffers: Sequence[Value],
    builder: Builder,
    index: Value,
    totals: Sequence[Value],
) -> Sequence[Value]:
    return [
        builder.apply(
            each.combine, x, builder.load(x.type, builder.element(buffer, [(index, x.type.size)]))
        )
        for each, buffer, x in zip(sums, buffers, totals, strict=True)
    ]
