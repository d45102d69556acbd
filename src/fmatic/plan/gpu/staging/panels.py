"""Tiles a large product through shared memory. Any long sum whose terms have two sides will do.

    for i, k:                                  for each block's rectangle of points (i, k):
        s = first(i, k)                            for each strip of j:
        for j: s = f(s, left(i, j),      →             the block puts left(i, j) and right(j, k)
                        right(j, k))                       in shared memory, as two panels
        use(i, k, s)                                   each thread adds the strip to its points

Each point takes its terms in the order that a thread of its own would, so no bit changes; but
16-bit products go to tensor cores.
"""

from __future__ import annotations

from typing import NamedTuple

from fmatic.ir.core import Value, known_int
from fmatic.ir.types import F32
from fmatic.machine.gpu import MMA, MOST_SHARED, WARP, WIDEST
from fmatic.plan.gpu.points import THREADS, Axis, Points
from fmatic.plan.gpu.sides import Sides
from fmatic.plan.gpu.staging.products import is_open_product, narrowed
from fmatic.plan.gpu.writer import unrolled_size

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
    fixes_bits: bool = False  # tensor cores take it, and round in their own way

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
    if halves := _halves(sides):
        axes = *outer, Axis(rows, 4 if points.group.is_vast else 2, WARP), Axis(columns, 8, 8)
        return Panels(axes, THREADS, sides._replace(values=halves), _DEPTH, fixes_bits=True)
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


def _halves(sides: Sides) -> tuple[list[Value], ...] | None:
    """The 16-bit factors, if a term is their product and nothing else."""
    link, *others = sides.rest
    if others or not is_open_product(link) or list(map(len, sides.values)) != [1, 1]:
        return None
    left, right = (narrowed(value) for (value,) in sides.values)
    is_sum = sides.sum.regions[0].params[1:] == link.operands[2:] and link.result.type is F32
    return ([left], [right]) if is_sum and left.type is right.type and left.type in MMA else None


def _price(plan: Panels) -> float:
    """Of a point, with its share of the loads and of the points that lie past the edges."""
    price = 1 + sum(1 / axis.unroll + _FETCH / axis.span for axis in plan.axes[-2:])
    for axis in plan.axes[-2:]:
        count = known_int(axis.loop.operands[0]) or axis.span
        price *= 1 + -count % axis.span / count
    return price
