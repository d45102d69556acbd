"""Tiles a large product through shared memory. Any long sum whose terms have two sides will do.

    for i, k:                                  for each block's rectangle of points (i, k):
        s = first(i, k)                            for each strip of j:
        for j: s = f(s, left(i, j),      →             the block puts left(i, j) and right(j, k)
                        right(j, k))                       in shared memory, as two panels
        use(i, k, s)                                   each thread adds the strip to its points

Each point takes its terms in the order that a thread of its own would, so no bit changes.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from itertools import product
from math import prod
from typing import NamedTuple

from fmatic.analysis.nesting import index_of
from fmatic.ir import ops
from fmatic.ir.core import TRUE, Value, constant, i64, known_int
from fmatic.ir.loops import strip_mined
from fmatic.ir.types import I32, PTR
from fmatic.machine.gpu import BARRIER, MOST_LANES, MOST_SHARED, WIDEST
from fmatic.plan.gpu.lanes import LaneWriter, Turns
from fmatic.plan.gpu.points import THREADS, Axis, Grid, Points, ceiling
from fmatic.plan.gpu.sides import Sides
from fmatic.plan.gpu.steps import Step, between
from fmatic.plan.gpu.writer import EXISTS, Point, both, gathered, scatter, unrolled_size

_DEPTH = 16  # terms in a strip
_ACROSS = 16, 8, 32  # threads of a block along the columns
_TILES = (8, 4), (4, 4), (4, 2), (2, 2)  # rows and columns of a thread's points
_FETCH = 10  # instructions that put an element in a panel
_MOST_SUMS = 128  # bytes of them that a thread keeps
_MOST_WORK = 256  # operations of a thread for one term


class Panels(NamedTuple):
    axes: tuple[Axis, ...]  # which end with the rows and the columns
    threads: int
    sides: Sides
    depth: int

    def pitch(self, side: int, value: Value) -> int:
        """Bytes from term to term. With the padding, threads can store along either axis."""
        return self.axes[side - 2].span * value.type.size + WIDEST

    @property
    def is_legal(self) -> bool:
        *outer, rows, columns = self.axes
        numbers = self.depth, rows.unroll, rows.threads, columns.unroll, columns.threads
        size = sum(self.pitch(n, x) for n in range(2) for x in self.sides.values[n]) * self.depth
        return (
            all(axis.span == 1 for axis in outer)
            and not (rows.apart or columns.apart)
            and all(number.bit_count() == 1 for number in numbers)
            and rows.threads * columns.threads == self.threads
            and min(rows.span, columns.span) * self.depth >= self.threads
            and min(rows.span, columns.span) >= WIDEST
            and size <= MOST_SHARED
        )


def choose_panels(points: Points, sides: Sides) -> Panels | None:
    """Large tiles load least. With few points, smaller ones leave less of the GPU idle."""
    outer = [Axis(axis.loop) for axis in points.axes if axis.loop not in sides.loops]
    rows, columns = sides.loops
    sums, work = sum(x.type.size for x in sides.sum.results), unrolled_size(sides.rest)
    plans = (
        Panels(
            (*outer, Axis(rows, height, THREADS // across), Axis(columns, width, across)),
            THREADS,
            sides,
            _DEPTH,
        )
        for height, width in _TILES[not points.group.is_vast :]
        for across in _ACROSS
        if height * width <= min(_MOST_SUMS // sums, _MOST_WORK // max(work, 1))
    )
    return min((plan for plan in plans if plan.is_legal), key=_price, default=None)


def _price(plan: Panels) -> float:
    """Of a point, with its share of the loads and of the points that lie past the edges."""
    price = 1 + sum(1 / axis.unroll + _FETCH / axis.span for axis in plan.axes[-2:])
    for axis in plan.axes[-2:]:
        count = known_int(axis.loop.operands[0]) or axis.span
        price *= 1 + -count % axis.span / count
    return price


def expand_panels(writer: LaneWriter, grid: Grid, step: Step, plan: Panels) -> None:
    builder, axes, loop = writer.builder, plan.axes, plan.sides.sum
    counts = [writer.count(axis.loop) for axis in axes]
    tiles = [ceiling(writer, count, axis.span) for count, axis in zip(counts, axes, strict=True)]
    first, stop = writer.wide(grid.block), builder.c_order(tiles, 1)[0]
    with writer.strided(first, stop, writer.wide(grid.blocks)) as number:
        origins = list(map(builder.mul, writer.digits(number, tiles), [x.span for x in axes]))
        writer.values.update(zip([index_of(x.loop) for x in axes[:-2]], origins, strict=False))
        strips = _Strips(writer, grid, plan, origins[-2:], counts[-2:])
        points, place = strips.points, step.body.index(loop)
        writer.lockstep([*between(step.band), *step.body[:place]], points)
        initial = gathered(points, loop.operands[1:])
        totals = strips.blocks(writer.count(loop), writer.sums_of(loop) * len(points), initial)
        scatter(points, loop.results, totals)
        for point, exists in zip(points, strips.conditions(), strict=True):
            point.update({} if exists is TRUE else {EXISTS: exists})
        with writer.catching():
            writer.lockstep(step.body[place + 1 :], points)


class _Strips(Turns):
    """One thread's part in a block's rectangle.

    Every thread has to reach every barrier. So a row, column or term that lies past the end repeats
    the last one, and only the stores of the results are left out.
    """

    def __init__(
        self,
        writer: LaneWriter,
        grid: Grid,
        plan: Panels,
        origins: Sequence[Value],
        counts: Sequence[Value],
    ) -> None:
        self.writer, self.builder = writer, writer.builder
        self.grid, self.plan, self.origins, self.counts = grid, plan, origins, counts
        self.axes, self.sides = plan.axes[-2:], plan.sides
        self.staged = [(side, value) for side in range(2) for value in self.sides.values[side]]
        self.arrays = [Value(PTR) for _ in self.staged]
        for array, (side, value) in zip(self.arrays, self.staged, strict=True):
            writer.shared[array] = plan.depth * plan.pitch(side, value)
        places = writer.digits(grid.thread, [constant(I32, axis.threads) for axis in self.axes])
        self.own = [self._own(side, place) for side, place in enumerate(places)]
        self.cells = list(product(*(range(axis.unroll) for axis in self.axes)))
        rows, columns = (
            [self._at(side, self.builder.add(*each)) for each in self.own[side]]
            for side in range(2)
        )
        points = [writer.values | rows[i] | columns[k] for i, k in self.cells]
        super().__init__(writer, self.sides.sum, points, i64(0), 1)

    def _own(self, side: int, place: Value) -> list[tuple[Value, int]]:
        """The thread's rows or columns in the rectangle, in runs that one wide load gives."""
        axis, size = self.axes[side], max(value.type.size for value in self.sides.values[side])
        run = min(axis.unroll, MOST_LANES, WIDEST // size)
        first = self.builder.mul(place, run)
        return [(first, n // run * run * axis.threads + n % run) for n in range(axis.unroll)]

    def _overhangs(self, side: int) -> bool:
        known = known_int(self.counts[side])
        return known is None or known % self.axes[side].span > 0

    def _at(self, side: int, place: Value) -> Point:
        builder = self.builder
        index = builder.add(self.origins[side], place)
        if self._overhangs(side):
            index = builder.integer(ops.SMIN, index, builder.sub(self.counts[side], 1))
        return {index_of(self.axes[side].loop): index}

    def conditions(self) -> list[Value]:
        """That each point exists."""
        builder, found = self.builder, list[list[Value]]()
        for side, own in enumerate(self.own):
            left = builder.sub(self.counts[side], self.origins[side])
            tests = (builder.integer(ops.SLT, builder.add(*each), left) for each in own)
            found.append(list(tests) if self._overhangs(side) else [TRUE] * len(own))
        return [both(builder, found[0][i], found[1][k]) for i, k in self.cells]

    def run(self, first: Value, length: Value, carried: Sequence[Value]) -> Sequence[Value]:
        """The next strip is fetched into registers while the threads work on this one."""
        builder, depth = self.builder, self.plan.depth
        last = builder.sub(builder.add(first, length), 1)

        def strips() -> Sequence[Value]:
            initial = [*carried, *self._fetched(first, last)]
            with strip_mined(builder, length, depth, self.loop.attr, initial) as strip:
                sums, start = strip.carried[: len(carried)], builder.add(first, strip.first)
                builder.call(BARRIER, self.arrays)
                self._store(strip.carried[len(carried) :])
                builder.call(BARRIER, self.arrays)
                fetched = self._fetched(builder.add(start, depth), last)
                builder.yield_(*self._strip(start, strip.length, sums), *fetched)
            return strip.loop.results[: len(carried)]

        return self.choose(builder.integer(ops.SLT, 0, length), strips, lambda: carried)

    def _strip(self, start: Value, length: Value, sums: Sequence[Value]) -> Sequence[Value]:
        builder = self.builder

        def whole() -> Sequence[Value]:
            totals = sums
            for term in range(self.plan.depth):
                totals = self._term(start, i64(term), totals)
            return totals

        def partly() -> Sequence[Value]:
            return builder.counted(length, sums, lambda n, so_far: self._term(start, n, so_far))

        return self.choose(builder.integer(ops.EQ, length, self.plan.depth), whole, partly)

    def _shares(self, side: int) -> list[tuple[tuple[Value, int], tuple[Value, int]]]:
        """The places and terms of a panel that the thread fills, each as a base and a number."""
        builder, threads, is_along_terms = self.builder, self.grid.threads, self.sides.dense[side]
        counts = self.axes[side].span, self.plan.depth
        fastest = counts[is_along_terms]
        slow = self.writer.wide(builder.integer(ops.UDIV, self.grid.thread, fastest))
        fast = self.writer.wide(builder.integer(ops.AND, self.grid.thread, fastest - 1))
        numbers = (divmod(n, fastest) for n in range(0, prod(counts), threads))
        pairs = [((slow, m), (fast, n)) for m, n in numbers]
        return pairs if is_along_terms else [(place, term) for term, place in pairs]

    def _fetched(self, start: Value, last: Value) -> list[Value]:
        builder, values = self.builder, list[Value]()
        for side in range(2):
            points = [
                self.writer.values
                | self._at(side, builder.add(*place))
                | {index_of(self.loop): self._least(builder.add(start, builder.add(*term)), last)}
                for place, term in self._shares(side)
            ]
            self.writer.lockstep(self.sides.runs[side], points)
            values += (point[value] for value in self.sides.values[side] for point in points)
        return values

    def _least(self, a: Value, b: Value) -> Value:
        return self.builder.integer(ops.SMIN, a, b)

    def _store(self, fetched: Iterable[Value]) -> None:
        supply = iter(fetched)
        for array, (side, value) in zip(self.arrays, self.staged, strict=True):
            pitch, size = self.plan.pitch(side, value), value.type.size
            shares = self._shares(side)
            (place, _), (term, _) = shares[0]
            pointer = self.builder.element(array, [(term, pitch), (place, size)])
            for (_, across), (_, along) in shares:
                self.builder.store(pointer, next(supply), along * pitch + across * size)

    def _term(self, start: Value, term: Value, sums: Sequence[Value]) -> Sequence[Value]:
        builder, body, known = self.builder, self.loop.regions[0], known_int(term)
        for array, (side, value) in zip(self.arrays, self.staged, strict=True):
            pitch, size = self.plan.pitch(side, value), value.type.size
            terms = [(self.own[side][0][0], size), *[(term, pitch)] * (known is None)]
            pointer, skipped = builder.element(array, terms), (known or 0) * pitch
            loads = [
                builder.load(value.type, pointer, skipped + n * size) for _, n in self.own[side]
            ]
            scatter(self.points, [value], [loads[cell[side]] for cell in self.cells])
        scatter(self.points, body.params[:1], [builder.add(start, term)] * len(self.points))
        scatter(self.points, body.params[1:], sums)
        self.writer.lockstep(self.sides.rest, self.points)
        return gathered(self.points, body.ops[-1].operands)
