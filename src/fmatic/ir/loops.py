"""The two ways to take a loop apart that passes and planners share: strips and partial sums."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from typing import NamedTuple, TypeVar

from fmatic.ir import ops
from fmatic.ir.builder import Builder
from fmatic.ir.clone import Cloner
from fmatic.ir.core import Loop, Op, Region, Value, i64, known_int

T = TypeVar("T")

_NEVER_REACHED = 1 << 62  # iterations


class Strip(NamedTuple):
    """Inside the loop over strips: the iterations that one of them has."""

    loop: Op
    first: Value
    length: Value
    carried: Sequence[Value]


@contextmanager
def strip_mined(
    builder: Builder, count: Value, size: int, attr: Loop, initial: Sequence[Value] = ()
) -> Iterator[Strip]:
    """Strip-mining: builds meanwhile in a loop over strips of `size` iterations.

    for i in range(count)    →    for first in range(0, count, size):
                                      for i in range(first, min(first + size, count))

    `attr` is that of the whole loop. With `initial`, the caller yields what is carried on.
    """
    known = known_int(count)
    usual = attr.estimate if known is None else known
    strips = count
    if known is not None:
        strips = i64(-(-known // size))
    elif size.bit_count() > 1:
        strips = builder.integer(ops.SDIV, builder.add(count, size - 1), size)
    elif size > 1:
        strips = builder.integer(ops.ASHR, builder.add(count, size - 1), size.bit_length() - 1)
    attr = replace(attr, estimate=usual and max(-(-usual // size), 1), ways=0)
    loop = builder.for_(strips, initial, attr)
    with builder.inside(loop.regions[0]) as (index, *carried):
        first = builder.mul(index, size)
        length: Value = i64(size)
        if size > 1 and (known is None or known % size):
            length = builder.integer(ops.SMIN, builder.sub(count, first), size)
        yield Strip(loop, first, length, carried)


def reachable(builder: Builder, count: Value) -> Value:
    """For a loop that may leave early, whose count can be so large that its strips would wrap."""
    known = known_int(count)
    if known is None:
        return builder.integer(ops.SMIN, count, _NEVER_REACHED)
    return i64(min(known, _NEVER_REACHED))


def by_halves(parts: Sequence[T], combine: Callable[[T, T], T]) -> T:
    """The one order in which partial results meet, be they values, registers or lanes."""
    while half := len(parts) // 2:
        parts = [*map(combine, parts[:half], parts[-half:]), *parts[half:-half]]
    return parts[0]


def write_out_ways(region: Region) -> bool:
    """Makes each loop with `ways` one that carries a value for each of its partial sums."""
    block, region.ops = region.ops, []
    builder, found = Builder(region), False
    for op in block:
        for inner in op.regions:
            found |= write_out_ways(inner)
        if op.code is ops.FOR and op.attr.ways:
            builder.location, found = op.location, True
            # A block that gives the total keeps the loop's result for its users.
            total = builder.block([op.result.type])
            with builder.inside(total.regions[0]):
                builder.yield_(_in_partial_sums(builder, op))
            total.take_over(op.results)
        else:
            region.ops.append(op)
    return found


def _in_partial_sums(builder: Builder, loop: Op) -> Value:
    ways, count, body = loop.attr.ways, loop.operands[0], loop.regions[0]

    def with_term(index: Value, total: Value) -> Value:
        cloner = Cloner(dict(zip(body.params, (index, total), strict=True)))
        builder.region.ops += map(cloner.op, body.ops[:-1])
        return cloner.mapped(body.ops[-1].operands)[0]

    if (known := known_int(count)) is None:
        whole = builder.integer(ops.AND, builder.integer(ops.SMAX, count, 0), -ways)
    else:
        whole = i64(max(known, 0) & -ways)
    with strip_mined(builder, whole, ways, loop.attr, loop.operands[1:] * ways) as turn:
        sums = enumerate(turn.carried)
        builder.yield_(*[with_term(builder.add(turn.first, way), each) for way, each in sums])
    total = by_halves(turn.loop.results, partial(builder.apply, ops.FADD))
    if known is None:
        return builder.counted(
            builder.sub(count, whole),
            [total],
            lambda index, carried: [with_term(builder.add(whole, index), *carried)],
            replace(loop.attr, estimate=ways // 2, ways=0),
        )[0]
    for index in range(max(known, 0) & -ways, known):
        total = with_term(i64(index), total)
    return total
