"""Gives the points of a band to threads, or to groups of them, that go straight to global memory.

A thread takes a register tile: several points in lockstep, which share their loads and the
divisions that find their indices. Where a load serves the next row too, a block is a rectangle.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from itertools import combinations, product
from math import prod
from typing import NamedTuple

from fmatic.analysis.dependence import Dependences, Footprint
from fmatic.analysis.linear import Linear
from fmatic.analysis.nesting import index_of, walk
from fmatic.ir import ops
from fmatic.ir.core import TRUE, Op, Value, constant, i64, known_int
from fmatic.ir.types import I32
from fmatic.machine.gpu import WARP, WORD
from fmatic.plan.gpu.groups import Group
from fmatic.plan.gpu.lanes import LaneWriter
from fmatic.plan.gpu.spreading import accesses_in, by_stride, is_long, stride
from fmatic.plan.gpu.steps import Step, between
from fmatic.plan.gpu.writer import both, is_straight, unrolled_size

THREADS = 256
_SHORT_BODY = 64  # operations; a thread takes several such points, to have more loads in flight
_POINTS_AT_ONCE = 4
_POINTS_THAT_SHARE = 8
_MOST_JAMMED = 2000  # operations of a register tile that takes whole loops
_MOST_HELD = 128  # words that its points share
_BLOCK_BYTES = 20 << 10  # of shared memory, so that little is left over on a multiprocessor
_WIDE_ROW = 256  # from which a rectangle is two warps wide


class Grid(NamedTuple):
    """Where a thread is. The values are i32."""

    thread: Value
    block: Value
    blocks: Value
    threads: int


class Axis(NamedTuple):
    loop: Op
    unroll: int = 1  # points of a thread
    threads: int = 1  # of a block that lie along it; if 1 on all axes, threads are numbered flat
    apart: bool = False  # a thread's points are as far apart as can be

    @property
    def span(self) -> int:
        return self.unroll * self.threads


class Points(NamedTuple):
    axes: tuple[Axis, ...]  # the fastest last
    threads: int
    group: Group
    unrolls: Mapping[Op, int] = {}  # of spread loops, where a schedule has chosen them

    @property
    def groups(self) -> int:
        """That a block has, each with tiles of its own."""
        return self.threads // self.group.lanes if self.is_flat else 1

    @property
    def is_flat(self) -> bool:
        return all(axis.threads == 1 for axis in self.axes)


def choose_points(step: Step, group: Group, analysis: Dependences) -> Points:
    loops = by_stride(step.band, analysis)
    if group.lanes > 1 or not loops:
        jammed = (Axis(x, known_int(x.operands[0]) or 1 if x in group.jammed else 1) for x in loops)
        threads = max(group.lanes, THREADS) if loops else group.lanes
        while threads > WARP and not group.fits(threads, _BLOCK_BYTES):
            threads //= 2
        return Points(tuple(jammed), threads, group)
    if loops[0].attr.cold:
        return Points(tuple(map(Axis, loops)), THREADS, group)
    footprints = accesses_in(step.band[:1], analysis)
    whole = _whole_loops(loops, step, footprints, analysis)
    *others, last = free = [loop for loop in loops if loop not in whole]
    axes = {loop: Axis(loop, whole.get(loop, 1)) for loop in loops}
    body = [*between(step.band), *step.body]
    is_short = not whole and is_straight(body) and unrolled_size(body) <= _SHORT_BODY
    if not others:
        axes[last] = Axis(last, _POINTS_AT_ONCE if is_short else 1, THREADS)
        return Points(tuple(axes.values()), THREADS, group)
    slowest = free[0]
    if is_short:
        shares = _shares_data(slowest, footprints) or _is_stencil(slowest, footprints)
        unroll = _POINTS_THAT_SHARE if shares else _POINTS_AT_ONCE
        axes[slowest] = Axis(slowest, min(unroll, _usual(slowest, unroll)), apart=not shares)
    elif not whole and _shares_in_loops(slowest, step, analysis):
        axes[slowest] = Axis(slowest, min(_POINTS_AT_ONCE, _usual(slowest, _POINTS_AT_ONCE)))
    if _usual(last, _WIDE_ROW) > 3 * WARP and _shares_data(others[-1], footprints):
        width = 2 * WARP if _usual(last, _WIDE_ROW) >= _WIDE_ROW else WARP
        rows = THREADS // width
        while rows > _usual(others[-1], THREADS) // axes[others[-1]].unroll and rows > 1:
            rows //= 2
        axes[others[-1]] = axes[others[-1]]._replace(threads=rows)
        axes[last] = Axis(last, threads=THREADS // rows)
    return Points(tuple(axes.values()), THREADS, group)


def _usual(loop: Op, otherwise: int) -> int:
    return known_int(loop.operands[0]) or loop.attr.estimate or otherwise


def _shares_data(loop: Op, footprints: Sequence[Footprint]) -> bool:
    """Whether a load reads the same element, or the next, for neighbours along `loop`."""
    steps = ((stride(f, loop), f.size) for f in footprints if not f.writes and f.distance.terms)
    return any(not step.terms and abs(step.offset) <= size for step, size in steps)


def _is_stencil(loop: Op, footprints: Sequence[Footprint]) -> bool:
    """Whether one load reads what another does for the next point along `loop`."""
    places = {(f.root, f.distance) for f in footprints if not f.writes}
    steps = ((f, stride(f, loop)) for f in footprints if not f.writes)
    return any(step != Linear() and (f.root, f.distance + step) in places for f, step in steps)


def _shares_in_loops(loop: Op, step: Step, analysis: Dependences) -> bool:
    inner = [op for op in walk(step.body) if op.regions]
    index = index_of(loop)
    is_plain = all(
        op.code is ops.FOR and not analysis.nesting.inside(op.operands[0], step.band[0])
        for op in inner
    )
    is_shared = any(index not in f.distance.atoms() for f in accesses_in(inner[:1], analysis))
    return is_plain and is_shared and unrolled_size(step.body) <= _MOST_JAMMED // _POINTS_AT_ONCE


def _whole_loops(
    loops: Sequence[Op], step: Step, footprints: Sequence[Footprint], analysis: Dependences
) -> dict[Op, int]:
    """The small loops that a thread takes whole, since their points use the same operands.

    That is how an item goes to one thread where its batch is the fastest axis.
    """
    counts = {loop: known_int(loop.operands[0]) or 0 for loop in loops[:-1]}
    reads = [f for f in footprints if not f.writes]
    small = [
        x for x in counts if counts[x] and any(index_of(x) not in f.distance.atoms() for f in reads)
    ]
    if (
        known_int(loops[-1].operands[0])
        or not is_straight(step.body)
        or len(small) > _POINTS_AT_ONCE
    ):
        return {}

    def held(chosen: Sequence[Op]) -> int:
        words = 0
        for f in reads:
            around = [x for x in analysis.nesting.around(f.op) if x in chosen or x not in loops]
            moving = [x for x in around if x.code is ops.FOR and index_of(x) in f.distance.atoms()]
            if not set(chosen) <= set(moving):
                words += prod(known_int(x.operands[0]) or 1 for x in moving) * -(-f.size // WORD)
        return words

    for number in range(len(small), 0, -1):
        for chosen in combinations(small[::-1], number):
            size = prod(counts[loop] for loop in chosen) * unrolled_size(step.body)
            if size <= _MOST_JAMMED and held(chosen) <= _MOST_HELD:
                return {loop: counts[loop] for loop in chosen}
    return {}


def expand_points(writer: LaneWriter, grid: Grid, step: Step, plan: Points) -> None:
    builder, axes = writer.builder, plan.axes
    writer.join(plan.group, step.body, grid.thread, plan.groups, plan.unrolls)
    counts = [writer.count(axis.loop) for axis in axes]
    tiles = [ceiling(writer, count, axis.span) for count, axis in zip(counts, axes, strict=True)]
    first, stop = writer.wide(grid.block), builder.c_order(tiles, 1)[0]
    groups = plan.groups
    if groups > 1:
        group = writer.wide(builder.integer(ops.UDIV, grid.thread, plan.group.lanes))
        first = builder.add(builder.mul(first, groups), group)
    places = writer.digits(grid.thread, [constant(I32, axis.threads) for axis in axes])
    with writer.strided(first, stop, builder.mul(writer.wide(grid.blocks), groups)) as number:
        # Small axes go round fastest, so that their blocks find in the cache what they all read.
        order = sorted(
            range(len(axes)), key=lambda n: not plan.is_flat and not is_long(axes[n].loop)
        )
        digits = dict(zip(order, writer.digits(number, [tiles[n] for n in order]), strict=True))
        starts = [
            builder.add(builder.mul(digits[n], axis.threads if axis.apart else axis.span), place)
            for n, (axis, place) in enumerate(zip(axes, places, strict=True))
        ]
        gaps = [
            builder.mul(n if x.apart else 1, x.threads) for x, n in zip(axes, tiles, strict=True)
        ]
        _Tile(writer, step, axes, counts, starts, gaps).write()


def ceiling(writer: LaneWriter, count: Value, span: int) -> Value:
    builder, known = writer.builder, known_int(count)
    if known is None and span > 1:
        return builder.integer(ops.UDIV, builder.add(count, span - 1), span)
    return count if known is None else i64(-(-known // span))


class _Tile(NamedTuple):
    """One thread's points: along each axis they begin at `starts`, and lie `gaps` apart."""

    writer: LaneWriter
    step: Step
    axes: Sequence[Axis]
    counts: Sequence[Value]
    starts: Sequence[Value]
    gaps: Sequence[Value]

    def write(self) -> None:
        """In lockstep if all of them exist, and otherwise one by one."""
        builder, unrolls = self.writer.builder, [axis.unroll for axis in self.axes]
        turns = list(product(*(map(i64, range(unroll)) for unroll in unrolls)))
        is_whole = self._exists(turns[-1])
        if is_whole is TRUE or len(turns) == 1:
            with builder.when(is_whole):
                self._points(turns)
            return
        whole, ragged = builder.if_(is_whole).regions
        with builder.inside(whole):
            self._points(turns)
        with builder.inside(ragged), builder.when(self._exists(turns[0])):
            ragged_unrolls = [1 if self._divides(n) else each for n, each in enumerate(unrolls)]
            kept = list(
                product(*(range(a // b) for a, b in zip(unrolls, ragged_unrolls, strict=True)))
            )
            with builder.inside(builder.for_(prod(ragged_unrolls)).regions[0]) as (number,):
                turn = self.writer.digits(number, list(map(i64, ragged_unrolls)))
                with builder.when(self._exists(turn)):
                    self._points([list(map(builder.add, turn, each)) for each in kept])

    def _divides(self, number: int) -> bool:
        known, span = known_int(self.counts[number]), self.axes[number].span
        return span == 1 or (known is not None and not known % span)

    def _indices(self, turn: Sequence[Value]) -> list[Value]:
        builder = self.writer.builder
        return list(map(builder.add, self.starts, map(builder.mul, turn, self.gaps)))

    def _exists(self, turn: Sequence[Value]) -> Value:
        builder = self.writer.builder
        exists: Value = TRUE
        for number, index in enumerate(self._indices(turn)):
            if not self._divides(number):
                exists = both(builder, exists, builder.integer(ops.SLT, index, self.counts[number]))
        return exists

    def _points(self, turns: Sequence[Sequence[Value]]) -> None:
        writer, indices = self.writer, [index_of(axis.loop) for axis in self.axes]
        with writer.catching():
            points = [
                writer.values | dict(zip(indices, self._indices(x), strict=True)) for x in turns
            ]
            writer.lockstep([*between(self.step.band), *self.step.body], points)
