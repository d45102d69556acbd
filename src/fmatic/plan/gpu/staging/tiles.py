"""Builds the code by which a block takes tiles of items through shared memory."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import AbstractContextManager
from functools import partial, reduce

from fmatic.analysis.linear import Address, Linear, atom
from fmatic.analysis.nesting import index_of
from fmatic.ir import ops
from fmatic.ir.core import TRUE, Value, constant, i64
from fmatic.ir.types import I32, I64, PTR
from fmatic.machine.gpu import AWAIT, BARRIER, FETCH, FLUSH, WIDEST, WORD
from fmatic.plan.gpu.checks import SHARED_WORD
from fmatic.plan.gpu.points import Grid
from fmatic.plan.gpu.staging.arrays import Piece
from fmatic.plan.gpu.staging.padding import moved
from fmatic.plan.gpu.staging.products import ProductWriter
from fmatic.plan.gpu.staging.tiling import Share, Tiling
from fmatic.plan.gpu.steps import between
from fmatic.plan.gpu.writer import Writer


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
        sizes |= {
            piece.root: tiling.pitches[piece.root].padded(piece.size)
            for piece in tiling.pieces
            if piece.is_common
        }
        writer.bounded.update(piece.root for piece in tiling.pieces)
        self.shared = {self.copies[root]: size for root, size in sizes.items()}
        # A word that says whether an item has failed, whose results must then stay in the copy.
        may_fail = any(op.code is ops.CHECK for op in tiling.band[-1].regions[0].walk())
        self.flags = [Value(PTR)] * (may_fail and any(x.is_written for x in tiling.pieces))
        self.shared |= dict.fromkeys(self.flags, WORD)

    def expand(self) -> None:
        writer, builder, tiling = self.writer, self.builder, self.tiling
        *outer, count = map(writer.count, tiling.band)
        counts = [
            *outer,
            builder.integer(ops.UDIV, builder.add(count, tiling.items - 1), tiling.items),
        ]
        tiles, block = reduce(builder.mul, counts), writer.wide(self.grid.block)
        with builder.when(builder.integer(ops.SLT, block, tiles)):
            for flag in self.flags:
                with builder.when(builder.integer(ops.EQ, self.grid.thread, 0)):
                    builder.op(ops.STORE, (flag, constant(I32, 0)), (), SHARED_WORD)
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
        passed: Value = TRUE
        for flag in self.flags:
            failed = self.builder.op(ops.LOAD, (flag,), (I32,), SHARED_WORD).result
            passed = self.builder.integer(ops.EQ, failed, 0)
        with self.builder.when(passed):
            for piece, start in zip(own, starts, strict=True):
                if piece.is_written:
                    self._copy(piece, start, items, inwards=False)
        if any(piece.is_read and piece.is_written for piece in own):
            self.builder.call(BARRIER, self.arrays)

    def _step(self, share: Share, first: Value, items: Value) -> None:
        writer, builder, step = self.writer, self.builder, share.step
        counts = [constant(I32, count) for count in share.counts]
        points = builder.mul(builder.convert(ops.NARROW, items, I32), share.threads)
        turns: AbstractContextManager[Value | None]
        if self.tiling.items * share.threads <= self.grid.threads:
            turns = builder.when(builder.integer(ops.SLT, self.grid.thread, points))
        else:
            turns = writer.strided(self.grid.thread, points, constant(I32, self.grid.threads))
        with turns as number:
            slot, *indices = writer.digits(number or self.grid.thread, [points, *counts])
            writer.values.update(zip(map(index_of, share.across), indices, strict=False))
            writer.values[index_of(self.tiling.band[-1])] = builder.add(first, slot)
            self._move_arrays(slot)
            own = [loop for loop in step.band if loop not in share.across]
            with writer.catching(), writer.within(step.context):
                if share.product:
                    *tile, lane = indices[len(share.across) :]
                    ProductWriter(writer, share.product, tile, lane).write(step)
                else:
                    writer.write_nest(own, [*between(step.band), *step.body])

    def _move_arrays(self, slot: Value) -> None:
        starts = {piece.root: piece.start for piece in self.tiling.pieces}
        narrow = self.builder.convert(ops.NARROW, slot, I32)
        for root, pitch in self.tiling.pitches.items():
            copy, place = self.copies[root], atom(slot).scaled(pitch.whole)
            if pitch.padding and not pitch.row:
                groups = self.builder.integer(ops.UDIV, narrow, pitch.group)
                place += atom(self.writer.wide(groups)).scaled(pitch.padding)
            start = starts.get(root, Linear())
            self.writer.moved[root] = partial(moved, Address(copy, place), start, pitch)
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
            group = (pitch.row or pitch.group * pitch.size) // size
            groups = builder.integer(ops.UDIV, builder.add(number, skipped % group), group)
            near = builder.add(near, builder.mul(wide(groups), pitch.padding))
            padding = skipped // group * pitch.padding
        near, far = builder.offset(self.copies[piece.root], near), builder.offset(start, far)
        return builder.offset(near, skipped * size + padding), builder.offset(far, skipped * size)
