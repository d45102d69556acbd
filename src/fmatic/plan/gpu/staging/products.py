"""Finds the matrix products in an item, and writes them for tensor cores.

    for i, j:
        s = first(i, j)
        for k: s += left(i, k) * right(k, j)
        use(i, j, s)

`first`, `left`, `right` and `use` may be any code, so what surrounds a product stays fused with it.
A warp takes a tile of the result. Lane 4r + c holds columns 2c and 2c + 1 of row r, in each 8×8
block of it.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from itertools import product as pairs
from math import prod
from typing import NamedTuple

from fmatic.analysis.linear import Linear
from fmatic.analysis.nesting import index_of
from fmatic.ir import ops
from fmatic.ir.core import TRUE, Flags, Op, Value, constant, i64, known_int
from fmatic.ir.ops import Effect
from fmatic.ir.types import F32, F64, I16, I32, Type
from fmatic.machine.gpu import LOAD_BLOCKS, LOAD_TRANSPOSED, MMA, ROW, WIDEST
from fmatic.plan.gpu.spreading import LONGEST_SERIAL, making
from fmatic.plan.gpu.steps import Step, between
from fmatic.plan.gpu.writer import EXISTS, Point, Writer, both

SIDE = 8  # of a block
# Below this many multiplications, plain FMAs keep up with memory.
_LEAST_WORK = {16: 16**3 + 1, 64: 14**3}
_MOST_BLOCKS = {16: 18, 64: 8}  # in a warp's tile; each takes two of a lane's sums
_READS = (Effect.PURE, Effect.PARTIAL, Effect.READ)


class Factor(NamedTuple):
    value: Value  # of the type that the tensor cores take
    run: Sequence[Op]  # that makes it


class Product(NamedTuple):
    loops: tuple[Op, Op, Op]  # over rows, columns and terms
    factors: tuple[Factor, Factor]
    tile: tuple[int, int]  # rows and columns of one warp

    @property
    def type(self) -> Type:
        return self.factors[0].value.type

    @property
    def extents(self) -> list[int]:
        return [known_int(loop.operands[0]) or 0 for loop in self.loops]

    @property
    def tiles(self) -> list[int]:
        return [-(-extent // size) for extent, size in zip(self.extents, self.tile, strict=False)]

    @property
    def registers(self) -> int:
        """Of a lane: for its sums, and the factors of two steps."""
        return prod(self.tile) * self.loops[2].result.type.size // ROW + sum(self.tile) // 2

    @property
    def widest(self) -> Product:
        return self._replace(tile=(self.sizes(0)[0], self.sizes(1)[-1]))

    def sizes(self, axis: int) -> list[int]:
        """That a tile may have along the rows or the columns."""
        unit = SIDE if axis else MMA[self.type].rows
        blocks = -(-self.extents[axis] // unit)
        return [unit * n for n in range(1, blocks + 1) if not blocks % n]


def find_product(band: Sequence[Op]) -> Product | None:
    """The last two loops of `band` must run over the result."""
    body = band[-1].regions[0].ops[:-1] if len(band) > 1 else ()
    sums = [op for op in body if op.regions]
    if len(sums) != 1 or sums[0].code is not ops.FOR or len(sums[0].results) != 1:
        return None
    loops = band[-2], band[-1], sums[0]
    extents = [known_int(loop.operands[0]) or 0 for loop in loops]
    *inside, end = sums[0].regions[0].ops
    link, carried = end.operands[0].op if end.operands else None, sums[0].regions[0].params[1]
    if (
        not all(SIDE <= extent <= LONGEST_SERIAL for extent in extents)
        or link not in inside
        or link.code not in (ops.FMULADD, ops.FMA)
        or link.operands[2] is not carried
        or any(op.code.effect not in _READS for op in inside)
        or any(op.code is ops.CHECK for op in body)
    ):
        return None
    run = [*between(band), *body[: body.index(sums[0])], *inside]
    left, right = (_factor(value, run) for value in link.operands[:2])
    if index_of(loops[1]) in _inputs(left):
        left, right = right, left
    type = left.value.type
    if (
        type not in MMA
        or right.value.type is not type
        or carried.type is not (F64 if type is F64 else F32)
        or not (type is F64 or is_open_product(link))
        or prod(extents) < _LEAST_WORK[type.bits]
        or _inputs(left) & {index_of(loops[1]), carried}
        or _inputs(right) & {index_of(loops[0]), carried}
    ):
        return None
    found = Product(loops, (left, right), (0, 0))
    tiles = pairs(found.sizes(0), found.sizes(1))
    fitting = (x for x in tiles if prod(x) <= _MOST_BLOCKS[type.bits] * SIDE * SIDE)
    return found._replace(tile=min(fitting, key=lambda tile: sum(tile) / prod(tile)))


def is_open_product(link: Op) -> bool:
    """Whether it adds a product, in any order. `@` and `einsum` are `fmuladd` under `contract`."""
    needed = {ops.FMULADD: Flags.CONTRACT, ops.FMA: Flags.REASSOC}
    return link.code in needed and bool(link.flags & needed[link.code])


def narrowed(value: Value) -> Value:
    """The 16-bit float that a float32 was made from, or else itself."""
    is_converted = value.type is F32 and value.op and value.op.code is ops.FCONVERT
    source = value.op.operands[0] if value.op and is_converted else value
    return source if source.type.bits == 16 else value


def _factor(value: Value, run: Sequence[Op]) -> Factor:
    value = narrowed(value)
    return Factor(value, making([value], run))


def _inputs(factor: Factor) -> set[Value]:
    return {factor.value, *(operand for op in factor.run for operand in op.operands)}


class ProductWriter:
    """For one lane of the warp that has the tile with these two numbers."""

    def __init__(
        self, writer: Writer, product: Product, tile: Sequence[Value], lane: Value
    ) -> None:
        self.writer, self.builder, self.product = writer, writer.builder, product
        self.mma, self.extents = MMA[product.type], product.extents
        self.origin = [*map(self.builder.mul, tile, product.tile), i64(0)]
        self.lane = lane
        self.row = self.builder.integer(ops.LSHR, lane, 2)
        self.column = self.builder.integer(ops.AND, lane, 3)
        self.pair = self.builder.mul(self.column, 2)

    def write(self, step: Step) -> None:
        loop, (height, width) = self.product.loops[2], self.product.tile
        place = step.body.index(loop)
        cells = list(pairs(range(0, height, SIDE), range(0, width, SIDE), range(2)))
        points = [self._point({0: (self.row, i), 1: (self.pair, j + n)}) for i, j, n in cells]
        self.writer.lockstep([*between(step.band), *step.body[:place]], points)
        first = (point.get(loop.operands[1], loop.operands[1]) for point in points)
        sums = dict(zip(cells, first, strict=True))
        for depth in range(0, self.extents[2], self.mma.depth):
            self._multiply(sums, depth)
        for point, total in zip(points, sums.values(), strict=True):
            point[loop.result] = total
        self.writer.lockstep(step.body[place + 1 :], points)

    def _multiply(self, sums: dict[tuple[int, int, int], Value], depth: int) -> None:
        height, width = self.product.tile
        left, right = (self._fragments(axis, depth) for axis in range(2))
        for top, j in pairs(range(0, height, self.mma.rows), range(0, width, SIDE)):
            rows = range(top, top + self.mma.rows, SIDE)
            cells = [(i, j, n) for i in rows for n in range(2)]
            factors = [left[i][half] for half in range(len(right[j])) for i in rows] + right[j]
            old = [sums[cell] for cell in cells]
            new = self.builder.call(self.mma.callee, [*factors, *old], [x.type for x in old])
            sums.update(zip(cells, new, strict=True))

    def _fragments(self, axis: int, depth: int) -> dict[int, list[Value]]:
        """A lane's registers for each block of the tile's rows or columns, from term `depth`."""
        starts = range(0, self.product.tile[axis], SIDE)
        if self.product.type is F64:
            return {n: [self._element(axis, n, (self.column, depth))] for n in starts}
        blocks = list(pairs(starts, (depth, depth + SIDE)))
        load = self._block_loader(axis)
        there = [
            (n, k) for n, k in blocks if load and k < self.extents[2] and n < self.extents[axis]
        ]
        found: dict[tuple[int, int], Value] = {}
        while load and there:
            count = 4 if len(there) >= 4 else min(len(there), 2)
            found.update(zip(there[:count], load(there[:count]), strict=True))
            there = there[count:]
        for n, k in blocks:
            if (n, k) not in found:
                found[n, k] = constant(I32, 0) if load else self._packed(axis, n, k)
        return {n: [found[n, depth], found[n, depth + SIDE]] for n in starts}

    def _packed(self, axis: int, start: int, depth: int) -> Value:
        builder = self.builder
        low, high = (
            builder.convert(ops.ZEXT, builder.convert(ops.BITCAST, half, I16), I32)
            for half in [self._element(axis, start, (self.pair, depth + n)) for n in range(2)]
        )
        return builder.apply(ops.OR, low, builder.integer(ops.SHL, high, 16))

    def _element(self, axis: int, start: int, term: tuple[Value, int]) -> Value:
        """Past the edge it is a zero, whose product with the other factor's is -0."""
        factor, zero = self.product.factors[axis], constant(self.product.type, [-0.0, 0.0][axis])
        if term[1] >= self.extents[2]:
            return zero
        point = self._point({axis: (self.row, start), 2: term})
        self.writer.lockstep(factor.run, [point])
        value = point.get(factor.value, factor.value)
        return (
            self.builder.apply(ops.SELECT, point[EXISTS], value, zero) if EXISTS in point else value
        )

    def _point(self, places: dict[int, tuple[Value, int]]) -> Point:
        """For some of the three loops, a lane's own distance into the tile and a further number."""
        builder, point = self.builder, dict(self.writer.values)
        exists: Value = TRUE
        for axis, (own, number) in places.items():
            index = builder.add(builder.add(self.origin[axis], own), number)
            point[index_of(self.product.loops[axis])] = index
            last = (self.product.tiles[axis] - 1) * self.product.tile[axis] if axis < 2 else 0
            reach = self.mma.depth if own is self.column else SIDE
            if last + number - number % reach + reach > self.extents[axis]:
                exists = both(builder, exists, builder.integer(ops.SLT, index, self.extents[axis]))
        return point if exists is TRUE else point | {EXISTS: exists}

    def _block_loader(
        self, axis: int
    ) -> Callable[[Sequence[tuple[int, int]]], Sequence[Value]] | None:
        """None unless the factor lies in shared memory, in whole and aligned blocks."""
        writer, builder, load = self.writer, self.builder, self.product.factors[axis].value.op
        if load is None or load.code is not ops.LOAD:
            return None
        source = writer.analysis.forms.access(load)
        is_whole = not self.extents[axis] % SIDE and not self.extents[2] % SIDE
        is_inside = (
            self.product.tiles[axis] == 1 or not self.extents[axis] % self.product.tile[axis]
        )
        if source.root not in writer.moved or not (is_whole and is_inside):
            return None
        address = writer.moved[source.root](source.distance)
        across, rest = address.distance.split(index_of(self.product.loops[axis]))
        along, rest = rest.split(index_of(self.product.loops[2]))
        pitch = across if along == Linear(2) else along
        numbers = (pitch.offset, rest.offset, *rest.terms.values())
        if Linear(2) not in (along, across) or pitch.terms or any(n % WIDEST for n in numbers):
            return None
        if set(rest.atoms()) & {x for op in self.product.factors[axis].run for x in op.results}:
            return None
        origin = builder.mul(self.origin[axis], across.offset)
        row = builder.mul(builder.integer(ops.AND, self.lane, SIDE - 1), pitch.offset)
        base = builder.offset(writer.pointer(address.root, rest), builder.add(origin, row))
        block = builder.integer(ops.LSHR, self.lane, 3)

        def loaded(blocks: Sequence[tuple[int, int]]) -> Sequence[Value]:
            first, *others = (n * across.offset + k * along.offset for n, k in blocks)
            own: Value = i64(0)
            for number, offset in enumerate(others, 1):
                is_ours = builder.integer(ops.EQ, block, number)
                own = builder.apply(ops.SELECT, is_ours, i64(offset - first), own)
            callee = LOAD_BLOCKS if pitch is across else LOAD_TRANSPOSED
            pointer = builder.offset(builder.offset(base, own), first)
            return builder.call(callee, [pointer], [I32] * len(blocks))

        return loaded
