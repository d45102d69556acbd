"""One step of a contraction, where a factor is a sparse constant.

The constant is a matrix: its rows are the result's indices that it has, and its columns the other
factor's. The remaining axes are dense, and go in lanes. A small matrix is straight-line code, and
a large one a few loops that tables drive. Either way each row sums its own terms from +0 in the
order of its columns, so no bit depends on the dense axes.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from functools import cache, partial
from math import prod
from typing import NamedTuple

import numpy as np

from fmatic.frontends.einsum.blocks import Group, Matrix, compressed, groups
from fmatic.frontends.einsum.subscripts import Label, Term, loop_name
from fmatic.ir import ops
from fmatic.ir.builder import Builder, Operand
from fmatic.ir.core import Flags, Loop, Table, Value, constant, i64, known_int
from fmatic.ir.evaluate import DTYPES
from fmatic.ir.known import Known, Numbers
from fmatic.ir.types import I32, I64, Type

PART, FACTOR_PART = "part", "factor's part"  # the axes of complex numbers' two parts

_MOST_WRITTEN_OUT = 96  # entries and rows
_PANEL_ROW = 256  # bytes: enough vectors to hide the latency of a sum
_STRIP_ROW = 2048  # bytes: enough to repay the reading of a block's tables
_LONG_ROW = 128  # bytes of the dense axis, from which it fills vectors as it lies
_PACKING_REUSE = 8  # loads of each element, from which an aligned copy in the first cache pays
_PACKING_ROOM = 32 << 10
_LANE = "lane"  # the place in a panel's row

Point = Mapping[Label, Value]


class Entries(NamedTuple):
    """A sparse tensor, with each entry's coordinate on each label."""

    coordinates: Mapping[Label, Numbers]
    values: Numbers

    @staticmethod
    def of(known: Known, term: Term) -> Entries:
        """A repeated label keeps the diagonal, and an axis of extent 1 has no label."""
        assert known.coordinates is not None
        found: dict[Label, Numbers] = {}
        kept = np.ones(len(known.values), bool)
        for label, extent, along in zip(term, known.shape, known.coordinates, strict=True):
            if extent != 1:
                kept &= found.setdefault(label, along) == along
        return Entries({x: along[kept] for x, along in found.items()}, known.values[kept])

    def real(self, by_complex: bool) -> Entries:
        """A complex entry as two real ones, or as four if it multiplies complex numbers."""
        re, im = self.values.real, self.values.imag
        pieces = [(0, 0, re), (1, 0, im), (0, 1, -im), (1, 1, re)][: 4 if by_complex else 2]
        outputs, inputs, values = zip(*pieces, strict=True)
        coordinates = {x: np.tile(along, len(pieces)) for x, along in self.coordinates.items()}
        coordinates[PART] = np.repeat(outputs, len(re))
        if by_complex:
            coordinates[FACTOR_PART] = np.repeat(inputs, len(re))
        return Entries(coordinates, np.concatenate(values))


class Product(NamedTuple):
    """`inputs` and `outputs` are the labels of the other factor and the result, outermost first."""

    entries: Entries
    inputs: Term
    read: Callable[[Point], Value]
    outputs: Term
    write: Callable[[Point, Value], None]


class _Strip(NamedTuple):
    """The points of the dense axes that are done together: some along one, and all of others."""

    labels: Term
    counts: Sequence[Value]
    most: Sequence[int]
    start: Value
    outer: Point


Read = Callable[[Value, Point], Value]  # of a column, at a point of the dense axes
Write = Callable[[Value, Point, Value], None]


class SparseNests:
    def __init__(
        self,
        builder: Builder,
        part: Type,
        extents: Mapping[Label, Value],
        sizes: Mapping[Label, int],
        product: Product,
    ) -> None:
        """`sizes` has each extent, or its typical value."""
        self.builder, self.part, self.product = builder, part, product
        self.extents = {**extents, PART: i64(2), FACTOR_PART: i64(2)}
        self.sizes = {**sizes, PART: 2, FACTOR_PART: 2}
        own = product.entries.coordinates
        self.rows = tuple(label for label in product.outputs if label in own)
        # Not in the factor's order, which depends on how it lies in memory.
        self.columns = tuple(label for label in own if label in product.inputs)
        self.table = cache(Table)  # the last strip has code of its own, but the same tables
        self.dense = tuple(label for label in product.outputs if label not in own)

    def build(self) -> None:
        values = self.product.entries.values.astype(DTYPES[self.part])
        height = self._volume(self.rows)
        matrix = compressed(height, self._numbers(self.rows), self._numbers(self.columns), values)
        if len(values) + height <= _MOST_WRITTEN_OUT:
            self._written_out(matrix)
        else:
            self._in_blocks(list(groups(matrix)))

    def _volume(self, labels: Term) -> int:
        return prod(self.sizes[label] for label in labels)

    def _numbers(self, labels: Term) -> Numbers:
        """Each entry's place in C order along those labels."""
        entries = self.product.entries
        numbers = np.zeros(len(entries.values), np.int64)
        for label in labels:
            numbers = numbers * self.sizes[label] + entries.coordinates[label]
        return numbers

    def _written_out(self, matrix: Matrix) -> None:
        def at(labels: Term, number: int) -> Point:
            index = np.unravel_index(number, [self.sizes[label] for label in labels] or [1])
            return {**point, **{x: i64(int(n)) for x, n in zip(labels, index, strict=False)}}

        read = cache(lambda column: self.product.read(at(self.columns, column)))
        terms = list(zip(matrix.columns.tolist(), matrix.values.tolist(), strict=True))
        with self._loops(self.dense) as point:
            totals = []
            for start, end in zip(matrix.starts, matrix.starts[1:], strict=False):
                total: Value = constant(self.part, 0)
                for column, value in terms[start:end]:
                    total = self._add(constant(self.part, value), read(column), total)
                totals.append(total)
            for row, total in enumerate(totals):
                self.product.write(at(self.rows, row), total)

    def _in_blocks(self, blocks: Sequence[Group]) -> None:
        """Rows that lie along the dense axis are used in place, and others through a panel."""
        product, size = self.product, self.part.size
        along = self.dense[-2:] if self.dense[-1:] == (PART,) else self.dense[-1:]
        is_long = self._volume(along) * size >= _LONG_ROW

        def lies_along(labels: Term, own: Term) -> bool:
            return is_long and labels[-len(along) :] == along and len(own) == 1

        width = self._volume(self.columns)
        is_reused = sum(len(group.columns) for group in blocks) >= _PACKING_REUSE * width
        packs = is_reused and width * _PANEL_ROW <= _PACKING_ROOM
        reads_in_place = lies_along(product.inputs, self.columns) and not packs
        writes_in_place = lies_along(product.outputs, self.rows)
        room = _STRIP_ROW if reads_in_place and writes_in_place else _PANEL_ROW
        if not (reads_in_place or writes_in_place):  # two panels share the first cache
            room //= 2
        multiply = partial(self._multiply, blocks, reads_in_place, writes_in_place)
        self._in_strips(room // size, multiply)

    def _multiply(
        self, blocks: Sequence[Group], reads_in_place: bool, writes_in_place: bool, strip: _Strip
    ) -> None:
        read = self._read_in_place if reads_in_place else self._packed(strip)
        if writes_in_place:
            for group in blocks:
                self._group(group, strip, read, self._write_in_place, flat=False)
            return
        results = _Panel(self.builder, self.part, self._volume(self.rows), strip)
        for group in blocks:
            self._group(group, strip, read, results.store, flat=not reads_in_place)
        with self._whole_strip(self.rows, strip) as (row, point):
            self.product.write(point, results.load(row, point))

    def _read_in_place(self, column: Value, point: Point) -> Value:
        return self.product.read({**point, self.columns[0]: column})

    def _write_in_place(self, row: Value, point: Point, value: Value) -> None:
        self.product.write({**point, self.rows[0]: row}, value)

    def _packed(self, strip: _Strip) -> Read:
        panel = _Panel(self.builder, self.part, self._volume(self.columns), strip)
        with self._whole_strip(self.columns, strip) as (column, point):
            panel.store(column, point, self.product.read(point))
        return panel.load

    def _group(self, group: Group, strip: _Strip, read: Read, write: Write, flat: bool) -> None:
        with self._loop("block", i64(len(group.rows))) as block:
            rows = self._record(I64, group.rows, block)
            if group.is_unrolled:
                sums = self._unrolled_sums(group, block, read)
            else:
                sums = self._looped_sums(group, block, read)
            with self._lanes(strip, flat) as point:
                for row, total in zip(rows, sums(point), strict=True):
                    write(row, point, total)

    def _unrolled_sums(
        self, group: Group, block: Value, read: Read
    ) -> Callable[[Point], Sequence[Value]]:
        length, (count, height) = group.length or 0, group.rows.shape
        columns = self._record(I64, group.columns.reshape(count, length), block)
        flat = self._record(self.part, group.values.reshape(count, length * height), block)
        values = [flat[term * height : (term + 1) * height] for term in range(length)]

        def sums(point: Point) -> Sequence[Value]:
            totals: list[Value] = [constant(self.part, 0)] * height
            for column, factors in zip(columns, values, strict=True):
                totals = list(map(self._add, factors, [read(column, point)] * height, totals))
            return totals

        return sums

    def _looped_sums(
        self, group: Group, block: Value, read: Read
    ) -> Callable[[Point], Sequence[Value]]:
        builder, (count, height) = self.builder, group.rows.shape
        spans = np.stack([group.starts[:-1], np.diff(group.starts)], axis=1)
        start, length = self._record(I64, spans, block)
        loop = Loop("term", estimate=len(group.columns) // count, unblocked=True)

        def sums(point: Point) -> Sequence[Value]:
            def step(index: Value, totals: Sequence[Value]) -> Sequence[Value]:
                term = builder.add(start, index)
                x = read(self._record(I64, group.columns[:, None], term)[0], point)
                factors = self._record(self.part, group.values, term)
                return list(map(self._add, factors, [x] * height, totals))

            return builder.counted(length, [constant(self.part, 0)] * height, step, loop)

        return sums

    def _record(self, type: Type, numbers: Numbers, index: Value) -> list[Value]:
        """`numbers[index, :]`, from one table. A field that never changes is a constant."""
        builder, bits = self.builder, numbers.view(f"u{numbers.itemsize}")
        fields: list[Value] = [constant(type, number) for number in numbers[0].tolist()]
        varying = np.flatnonzero((bits != bits[0]).any(axis=0)).tolist()
        if not varying:
            return fields
        stored = I32 if type is I64 and np.abs(numbers).max() < 2**31 else type
        table = self.table(numbers[:, varying].astype(DTYPES[stored]).tobytes())
        record = builder.element(table, [(index, len(varying) * stored.size)])
        for place, field in enumerate(varying):
            value = builder.load(stored, record, place * stored.size)
            fields[field] = builder.convert(ops.SEXT, value, type)
        return fields

    def _add(self, a: Value, b: Value, total: Value) -> Value:
        if self.part.is_int:
            return self.builder.add(total, self.builder.mul(a, b))
        return self.builder.apply(ops.FMULADD, a, b, total, flags=Flags.CONTRACT)

    def _in_strips(self, room: int, body: Callable[[_Strip], None]) -> None:
        """Covers the dense axes, with about `room` of their points at a time."""
        builder, cut = self.builder, len(self.dense)
        while cut and known_int(self.extents[self.dense[cut - 1]]) is not None:
            if self._volume(self.dense[cut - 1 :]) > room:
                break
            cut -= 1
        whole = self.dense[cut:]
        counts, most = [self.extents[x] for x in whole], [self.sizes[x] for x in whole]
        if not cut:
            body(_Strip(whole, counts, most, i64(0), {}))
            return
        label, span = self.dense[cut - 1], -(-room // max(prod(most), 1))
        extent, typical = self.extents[label], self.sizes[label] // span
        number: Value = i64(typical)
        if known_int(extent) is None:
            number = builder.integer(ops.SDIV, extent, span)
        done = builder.mul(number, span)
        left = builder.sub(extent, done)
        with self._loops(self.dense[: cut - 1]) as outer:
            strip = _Strip((label, *whole), [i64(span), *counts], [span, *most], done, outer)
            with self._loop("strip", number, max(typical, 1)) as index:
                body(strip._replace(start=builder.mul(index, span)))
            if known_int(left) != 0:
                with builder.when(builder.integer(ops.SLT, 0, left)):
                    body(strip._replace(counts=[left, *counts]))

    @contextmanager
    def _lanes(self, strip: _Strip, flat: bool = False) -> Iterator[Point]:
        """Loops over the points of a strip. Where only panels are used, one `flat` loop will do."""
        builder, point = self.builder, dict(strip.outer)
        with ExitStack() as loops:
            lane: Value = i64(0)
            if flat and strip.labels:
                count = builder.mul(strip.counts[0], prod(strip.most[1:]))
                lane = loops.enter_context(self._loop(_LANE, count, prod(strip.most)))
            else:
                for label, count, most in zip(strip.labels, strip.counts, strip.most, strict=True):
                    index = loops.enter_context(self._loop(label, count, most))
                    lane = builder.add(builder.mul(lane, most), index)
                    point[label] = builder.add(
                        index, strip.start if label == strip.labels[0] else 0
                    )
            yield {**point, _LANE: lane}

    @contextmanager
    def _whole_strip(self, own: Term, strip: _Strip) -> Iterator[tuple[Value, Point]]:
        """Loops over a strip of every row or column, whose number it gives."""
        with self._loops(own) as outer, self._lanes(strip) as point:
            number: Value = i64(0)
            for label in own:
                number = self.builder.add(self.builder.mul(number, self.sizes[label]), outer[label])
            yield number, {**outer, **point}

    @contextmanager
    def _loops(self, labels: Term) -> Iterator[Point]:
        with ExitStack() as loops:
            yield {
                x: loops.enter_context(self._loop(x, self.extents[x], self.sizes[x]))
                for x in labels
            }

    @contextmanager
    def _loop(self, name: str, count: Operand, estimate: int | None = None) -> Iterator[Value]:
        op = self.builder.for_(count, loop=Loop(loop_name(name), estimate=estimate))
        with self.builder.inside(op.regions[0]) as (index,):
            yield index


class _Panel:
    """A buffer with a strip's points side by side, for each row or column of the matrix."""

    def __init__(self, builder: Builder, part: Type, height: int, strip: _Strip) -> None:
        self.builder, self.part = builder, part
        self.pitch = prod(strip.most) * part.size
        self.pointer = builder.buffer(height * self.pitch)

    def load(self, row: Value, point: Point) -> Value:
        return self.builder.load(self.part, self._address(row, point))

    def store(self, row: Value, point: Point, value: Value) -> None:
        self.builder.store(self._address(row, point), value)

    def _address(self, row: Value, point: Point) -> Value:
        terms = [(row, self.pitch), (point[_LANE], self.part.size)]
        return self.builder.element(self.pointer, terms)
