"""Builds the code by which a block takes a large product, a strip of terms at a time."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from itertools import product
from math import prod

from fmatic.analysis.nesting import index_of
from fmatic.ir import ops
from fmatic.ir.core import TRUE, Value, constant, i64, known_int
from fmatic.ir.loops import strip_mined
from fmatic.ir.types import F32, I32, PTR
from fmatic.machine.gpu import BARRIER, LOAD_TRANSPOSED, MMA, MOST_LANES, WARP, WIDEST
from fmatic.plan.gpu.lanes import LaneWriter, Turns
from fmatic.plan.gpu.points import Grid, ceiling
from fmatic.plan.gpu.staging.panels import Panels
from fmatic.plan.gpu.staging.products import SIDE
from fmatic.plan.gpu.steps import Step, between
from fmatic.plan.gpu.writer import EXISTS, Point, both, gathered, scatter


def expand_panels(writer: LaneWriter, grid: Grid, step: Step, plan: Panels) -> None:
    builder, axes, loop = writer.builder, plan.axes, plan.sides.sum
    counts = [writer.count(axis.loop) for axis in axes]
    tiles = [ceiling(writer, count, axis.span) for count, axis in zip(counts, axes, strict=True)]
    first, stop = writer.wide(grid.block), builder.c_order(tiles, 1)[0]
    with writer.strided(first, stop, writer.wide(grid.blocks)) as number:
        origins = list(map(builder.mul, writer.digits(number, tiles), [x.span for x in axes]))
        writer.values.update(zip([index_of(x.loop) for x in axes[:-2]], origins, strict=False))
        kind = WarpStrips if plan.fixes_bits else Strips
        strips = kind(writer, grid, plan, origins[-2:], counts[-2:])
        points, place = strips.points, step.body.index(loop)
        writer.lockstep([*between(step.band), *step.body[:place]], points)
        initial = gathered(points, loop.operands[1:])
        (count,) = gathered(points[:1], loop.operands[:1])
        totals = strips.blocks(count, writer.sums_of(loop) * len(points), initial)
        scatter(points, loop.results, totals)
        for point, exists in zip(points, strips.conditions(), strict=True):
            point.update({} if exists is TRUE else {EXISTS: exists})
        with writer.catching():
            writer.lockstep(step.body[place + 1 :], points)


class Strips(Turns):
    """One thread's part in a block's rectangle.

    Every thread has to reach every barrier. So a point past the edge takes part, with the last
    row's or column's index, and only what follows its sum is left out.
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
        self.own = [self._own(side) for side in range(2)]
        self.cells = list(product(*(range(axis.unroll) for axis in self.axes)))
        rows, columns = (
            [self._at(side, self.builder.add(*each)) for each in self.own[side]]
            for side in range(2)
        )
        points = [writer.values | rows[i] | columns[k] for i, k in self.cells]
        super().__init__(writer, self.sides.sum, points, i64(0), 1)

    def _own(self, side: int) -> list[tuple[Value, int]]:
        """The thread's rows or columns in the rectangle, in runs that one wide load gives."""
        axis, size = self.axes[side], max(value.type.size for value in self.sides.values[side])
        run = min(axis.unroll, MOST_LANES, WIDEST // size)
        threads = [constant(I32, each.threads) for each in self.axes]
        first = self.builder.mul(self.writer.digits(self.grid.thread, threads)[side], run)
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
        rows, columns = ([self._exists(side, *x) for x in self.own[side]] for side in range(2))
        return [both(self.builder, rows[i], columns[k]) for i, k in self.cells]

    def run(self, first: Value, length: Value, carried: Sequence[Value]) -> Sequence[Value]:
        """The next strip is fetched into registers while the threads work on this one."""
        builder, depth = self.builder, self.plan.depth
        stop = builder.add(first, length)
        initial = [*carried, *self._fetched(first, stop)]
        with strip_mined(builder, length, depth, self.loop.attr, initial) as strip:
            sums, start = strip.carried[: len(carried)], builder.add(first, strip.first)
            builder.call(BARRIER, self.arrays)
            self._store(strip.carried[len(carried) :])
            builder.call(BARRIER, self.arrays)
            fetched = self._fetched(builder.add(start, depth), stop)
            builder.yield_(*self._strip(start, strip.length, sums), *fetched)
        return strip.loop.results[: len(carried)]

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

    def _fetched(self, start: Value, stop: Value) -> list[Value]:
        builder, values = self.builder, list[Value]()
        for side in range(2):
            points = []
            for place, term in self._shares(side):
                exists = both(builder, self._exists(side, *place), self._below(start, stop, *term))
                point = {
                    index_of(self.axes[side].loop): self._index(self.origins[side], *place),
                    index_of(self.loop): self._index(start, *term),
                }
                points.append(self.writer.values | point | {EXISTS: exists})
            self.writer.lockstep(self.sides.runs[side], points)
            values += (point[value] for value in self.sides.values[side] for point in points)
        return values

    def _index(self, start: Value, base: Value, number: int) -> Value:
        """The number is added last, so that a thread's addresses lie whole strides apart."""
        return self.builder.add(self.builder.add(start, base), number)

    def _below(self, start: Value, stop: Value, base: Value, number: int) -> Value:
        left = self.builder.sub(stop, self.builder.add(start, base))
        return self.builder.integer(ops.SLT, number, left)

    def _exists(self, side: int, base: Value, number: int) -> Value:
        if not self._overhangs(side):
            return TRUE
        return self._below(self.origins[side], self.counts[side], base, number)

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


class WarpStrips(Strips):
    """For tensor cores. Lane 4r + c has columns 2c and 2c + 1 of row r, in each 8×8 block."""

    def _places(self) -> list[Value]:
        """Where the warp's rectangle begins along each side, and the lane's number."""
        rows, columns = self.axes
        warps = rows.threads // SIDE, columns.threads * 2 // SIDE, WARP
        *numbers, lane = self.writer.digits(self.grid.thread, [constant(I32, n) for n in warps])
        sizes = rows.span // warps[0], columns.span // warps[1]
        return [*map(self.builder.mul, numbers, sizes), lane]

    def _own(self, side: int) -> list[tuple[Value, int]]:
        builder, places, run = self.builder, self._places(), 1 + side
        within = builder.integer(*((ops.AND, places[2], 3) if side else (ops.LSHR, places[2], 2)))
        first = builder.add(places[side], builder.mul(within, run))
        return [(first, n // run * SIDE + n % run) for n in range(self.axes[side].unroll)]

    def _fetched(self, start: Value, stop: Value) -> list[Value]:
        """A strip is always taken whole, so past the end its factors have the product -0."""
        builder, values = self.builder, list[Value]()
        terms = [(side, term) for side in range(2) for _, term in self._shares(side)]
        for (side, term), value in zip(terms, super()._fetched(start, stop), strict=True):
            exists = self._below(start, stop, *term)
            zero = constant(value.type, [-0.0, 0.0][side])
            values.append(builder.apply(ops.SELECT, exists, value, zero))
        return values

    def _strip(self, start: Value, length: Value, sums: Sequence[Value]) -> Sequence[Value]:
        mma, totals = MMA[self.staged[0][1].type], dict(zip(self.cells, sums, strict=True))
        for depth in range(0, self.plan.depth, mma.depth):
            left, right = (self._blocks(side, depth) for side in range(2))
            for (i, rows), (k, columns), n in product(enumerate(left), enumerate(right), range(2)):
                cells = list(product((2 * i, 2 * i + 1), (4 * k + 2 * n, 4 * k + 2 * n + 1)))
                operands = [*rows, *columns[n::2], *(totals[cell] for cell in cells)]
                new = self.builder.call(mma.callee, operands, [F32] * len(cells))
                totals.update(zip(cells, new, strict=True))
        return list(totals.values())

    def _blocks(self, side: int, depth: int) -> list[Sequence[Value]]:
        """For each 16 of the warp's rows or columns: two blocks of 8 terms, and two of the next."""
        builder, value, places = self.builder, self.staged[side][1], self._places()
        pitch, size = self.plan.pitch(side, value), value.type.size
        half, block, row = self.writer.digits(places[2], [i64(2), i64(2), i64(SIDE)])
        terms = [(half, SIDE * pitch), (row, pitch), (block, SIDE * size), (places[side], size)]
        pointer = builder.element(self.arrays[side], terms)
        return [
            builder.call(
                LOAD_TRANSPOSED, [builder.offset(pointer, depth * pitch + n * size)], [I32] * 4
            )
            for n in range(0, self.own[side][-1][1], 2 * SIDE)
        ]
