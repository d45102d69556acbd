"""Builds the code of a step: straight from global memory, or by tiles."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import AbstractContextManager
from functools import reduce
from typing import NamedTuple

from fmatic.analysis.dependence import Dependences
from fmatic.analysis.linear import Address, Linear, atom
from fmatic.analysis.nesting import index_of
from fmatic.ir import ops
from fmatic.ir.core import Op, Value, constant, i64, known_int
from fmatic.ir.types import I32, I64, PTR
from fmatic.machine.gpu import AWAIT, BARRIER, FETCH, FLUSH, WIDEST, WORD
from fmatic.plan.gpu.arrays import Piece
from fmatic.plan.gpu.steps import Step, between
from fmatic.plan.gpu.tiling import Share, Tiling
from fmatic.plan.gpu.writer import Writer, unrolled_size

_SHORT_BODY = 48  # operations; a thread takes several such points, to have more loads in flight
_POINTS_AT_ONCE = 4


class Grid(NamedTuple):
    """Where a thread is. The values are i32."""

    thread: Value
    block: Value
    blocks: Value
    threads: int


def points_per_thread(step: Step) -> int:
    inside = [op for op in step.band[0].regions[0].walk() if op not in step.band]
    is_straight = not any(op.regions or op.code is ops.CHECK for op in inside)
    return _POINTS_AT_ONCE if is_straight and unrolled_size(step.body) <= _SHORT_BODY else 1


def by_stride(band: Sequence[Op], analysis: Dependences) -> list[Op]:
    """The loops in the order that puts neighbouring threads on neighbouring elements."""
    footprints = analysis.footprints(band[0].regions[0].walk())

    def spread(loop: Op) -> tuple[int, float]:
        strides = [(f, f.distance.split(index_of(loop))[0]) for f in footprints]
        lengths = [(f, float("inf") if s.terms else abs(s.offset)) for f, s in strides]
        scattered = sum(1 + f.writes for f, length in lengths if length > 2 * f.size)
        return scattered, min((length for f, length in lengths if f.writes), default=0)

    return sorted(band, key=spread, reverse=True)


def expand_alone(writer: Writer, grid: Grid, step: Step) -> None:
    builder = writer.builder
    with builder.when(builder.integer(ops.EQ, builder.apply(ops.OR, grid.thread, grid.block), 0)):
        writer.write(step.body)


def expand_points(writer: Writer, grid: Grid, step: Step, loops: Sequence[Op]) -> None:
    """A point of the band to a thread. `loops` is the band in the order to run it."""
    builder, several = writer.builder, points_per_thread(step)
    counts = [_count(writer, loop) for loop in loops]
    total, span = reduce(builder.mul, counts), several * grid.threads

    def point(number: Value) -> None:
        writer.values.update(zip(map(index_of, loops), writer.digits(number, counts), strict=True))
        with writer.point():
            writer.write([*between(step.band), *step.body])

    first = builder.add(builder.mul(writer.wide(grid.block), span), writer.wide(grid.thread))
    with writer.strided(first, total, builder.mul(writer.wide(grid.blocks), span)) as number:
        if several == 1:
            point(number)
            return
        numbers = [builder.add(number, turn * grid.threads) for turn in range(several)]
        whole, ragged = builder.if_(builder.integer(ops.SLT, numbers[-1], total)).regions
        with builder.inside(whole):
            for each in numbers:
                point(each)
        with builder.inside(ragged), writer.strided(number, total, i64(grid.threads)) as each:
            point(each)


def _count(writer: Writer, loop: Op) -> Value:
    return writer.builder.integer(ops.SMAX, writer.value(loop.operands[0]), 0)


class Tiles:
    """For each tile a block copies in, works through the rounds, and copies out."""

    def __init__(self, writer: Writer, grid: Grid, tiling: Tiling, arrays: Sequence[Value]) -> None:
        """`arrays` are the kernel's pointer parameters."""
        self.writer = writer
        self.builder = writer.builder
        self.grid = grid
        self.tiling = tiling
        self.copies = {root: Value(PTR) for root in tiling.pitches}
        self.arrays = [*arrays, *self.copies.values()]
        sizes = {root: pitch.start(tiling.items) for root, pitch in tiling.pitches.items()}
        sizes |= {piece.root: piece.size for piece in tiling.pieces if piece.is_common}
        self.shared = {self.copies[root]: size for root, size in sizes.items()}

    def expand(self) -> None:
        writer, builder, tiling = self.writer, self.builder, self.tiling
        *outer, count = (_count(writer, loop) for loop in tiling.band)
        counts = [
            *outer,
            builder.integer(ops.UDIV, builder.add(count, tiling.items - 1), tiling.items),
        ]
        tiles, block = reduce(builder.mul, counts), writer.wide(self.grid.block)
        with builder.when(builder.integer(ops.SLT, block, tiles)):
            for piece in tiling.pieces:
                if piece.is_common:
                    self._copy_narrowly(
                        piece, writer.pointer(piece.root, piece.start), i64(1), True
                    )
        with writer.strided(block, tiles, writer.wide(self.grid.blocks)) as number:
            *indices, tile = writer.digits(number, counts)
            first = builder.mul(tile, tiling.items)
            writer.values.update(zip(map(index_of, tiling.band), [*indices, first], strict=True))
            writer.write(between(tiling.band))
            self._tile(first, builder.integer(ops.SMIN, builder.sub(count, first), tiling.items))
        writer.moved.clear()

    def _tile(self, first: Value, items: Value) -> None:
        own = [piece for piece in self.tiling.pieces if not piece.is_common]
        starts = [self.writer.pointer(piece.root, piece.start) for piece in own]
        for piece, start in zip(own, starts, strict=True):
            if piece.is_read:
                self._copy(piece, start, items, inwards=True)
        self.builder.call(AWAIT, self.arrays)
        self.builder.call(BARRIER, self.arrays)
        for shares in self.tiling.rounds:
            for share in shares:
                self._step(share, first, items)
            self.builder.call(BARRIER, self.arrays)
        for piece, start in zip(own, starts, strict=True):
            if piece.is_written:
                self._copy(piece, start, items, inwards=False)
        if any(piece.is_read and piece.is_written for piece in own):
            self.builder.call(BARRIER, self.arrays)

    def _step(self, share: Share, first: Value, items: Value) -> None:
        writer, builder, step = self.writer, self.builder, share.step
        counts = [constant(I32, known_int(loop.operands[0]) or 0) for loop in share.across]
        points = builder.mul(builder.convert(ops.NARROW, items, I32), share.threads)
        turns: AbstractContextManager[Value | None]
        if self.tiling.items * share.threads <= self.grid.threads:
            turns = builder.when(builder.integer(ops.SLT, self.grid.thread, points))
        else:
            turns = writer.strided(self.grid.thread, points, constant(I32, self.grid.threads))
        with turns as number:
            slot, *indices = writer.digits(number or self.grid.thread, [points, *counts])
            writer.values.update(zip(map(index_of, share.across), indices, strict=True))
            writer.values[index_of(self.tiling.band[-1])] = builder.add(first, slot)
            self._move_arrays(slot)
            own = [loop for loop in step.band if loop not in share.across]
            with writer.point(), writer.within(step.context):
                writer.write_nest(own, [*between(step.band), *step.body])

    def _move_arrays(self, slot: Value) -> None:
        starts = {piece.root: piece.start for piece in self.tiling.pieces}
        narrow = self.builder.convert(ops.NARROW, slot, I32)
        for root, pitch in self.tiling.pitches.items():
            copy, place = self.copies[root], atom(slot).scaled(pitch.size)
            if pitch.padding:
                groups = self.builder.integer(ops.UDIV, narrow, pitch.group)
                place += atom(self.writer.wide(groups)).scaled(pitch.padding)
            self.writer.moved[root] = Address(copy, place - starts.get(root, Linear()))
            if root not in starts:
                self.writer.values[root] = self.writer.pointer(copy, place)

    def _copy(self, piece: Piece, start: Value, items: Value, inwards: bool) -> None:
        builder, grid = self.builder, self.grid
        odd = builder.integer(ops.AND, builder.convert(ops.BITCAST, start, I64), WIDEST - 1)
        is_full = builder.integer(ops.EQ, items, self.tiling.items)
        wide, narrow = builder.if_(
            builder.apply(ops.AND, is_full, builder.integer(ops.EQ, odd, 0))
        ).regions

        def chunk(turn: int) -> None:
            near, far = self._ends(piece, start, grid.thread, WIDEST, turn * grid.threads)
            callee, ends = (FETCH, (near, far)) if inwards else (FLUSH, (far, near))
            builder.call(callee, (*ends, i64(WIDEST)))

        with builder.inside(wide):
            turns, left = divmod(self.tiling.items * piece.size // WIDEST, grid.threads)
            for turn in range(turns):
                chunk(turn)
            if left:
                with builder.when(builder.integer(ops.ULT, grid.thread, left)):
                    chunk(turns)
        with builder.inside(narrow):
            self._copy_narrowly(piece, start, items, inwards)

    def _copy_narrowly(self, piece: Piece, start: Value, items: Value, inwards: bool) -> None:
        builder, unit = self.builder, piece.unit
        units = builder.mul(builder.convert(ops.NARROW, items, I32), piece.size // unit.size)
        with self.writer.strided(self.grid.thread, units, constant(I32, self.grid.threads)) as n:
            near, far = self._ends(piece, start, n, unit.size)
            if inwards and unit.size >= WORD:  # a load would wait for memory on every turn
                builder.call(FETCH, (near, far, i64(unit.size)))
            else:
                target, source = (near, far) if inwards else (far, near)
                builder.store(target, builder.load(unit, source))

    def _ends(
        self, piece: Piece, start: Value, number: Value, size: int, skipped: int = 0
    ) -> tuple[Value, Value]:
        """Where part `skipped + number` of a tile lies in shared memory, and in global memory.

        Constants are added last, so that a thread's parts share their address registers.
        """
        builder, wide = self.builder, self.writer.wide
        near = far = builder.mul(wide(number), size)
        pitch, padding = self.tiling.pitches[piece.root], 0
        if pitch.padding:
            group = pitch.group * pitch.size // size
            groups = builder.integer(ops.UDIV, builder.add(number, skipped % group), group)
            near = builder.add(near, builder.mul(wide(groups), pitch.padding))
            padding = skipped // group * pitch.padding
        near, far = builder.offset(self.copies[piece.root], near), builder.offset(start, far)
        return builder.offset(near, skipped * size + padding), builder.offset(far, skipped * size)
