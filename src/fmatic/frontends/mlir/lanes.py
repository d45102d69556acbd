"""Moves the lanes of n-D vectors, by doing to an array of their places what NumPy would do."""

from __future__ import annotations

from collections.abc import Sequence
from math import prod

import numpy as np
from numpy.typing import NDArray

from fmatic.ir.builder import Builder
from fmatic.ir.core import Value, constant
from fmatic.ir.types import vector

Rows = list[Value]
Places = NDArray[np.int64]


class Shuffler:
    """Numbers the lanes of the vectors that it is given, and builds new vectors from them."""

    def __init__(self, builder: Builder) -> None:
        self.builder = builder
        self.lanes: list[tuple[Value, int]] = []

    def places(self, rows: Rows, shape: Sequence[int]) -> Places:
        start = len(self.lanes)
        self.lanes += [(row, lane) for row in rows for lane in range(row.type.lanes)]
        return np.arange(start, len(self.lanes)).reshape(shape)

    def rows(self, places: Places) -> Rows:
        """The vector whose lanes come from `places`."""
        wanted = list(map(tuple, places.reshape(-1, prod(places.shape[-1:])).tolist()))
        built = {row: self._row([self.lanes[p] for p in row]) for row in dict.fromkeys(wanted)}
        return [built[row] for row in wanted]

    def _row(self, picks: Sequence[tuple[Value, int]]) -> Value:
        b, count = self.builder, len(picks)
        if len(set(picks)) == 1:
            return b.splat(b.extract(*picks[0]), count)
        # A part is a vector, and for some lanes of the row, the lane of it that goes there.
        parts: dict[Value, dict[int, int]] = {}
        for position, (source, lane) in enumerate(picks):
            if source.type.lanes > 1:
                parts.setdefault(source, {})[position] = lane
        if parts:
            row = self._placed(*self._merged(list(parts.items()), count), count)
        else:
            row = constant(vector(picks[0][0].type, count), 0)
        for position, (source, _) in enumerate(picks):
            if source.type.lanes == 1:
                row = b.insert(row, source, position)
        return row

    def _placed(self, source: Value, lanes: dict[int, int], count: int) -> Value:
        if source.type.lanes == count and all(a == b for a, b in lanes.items()):
            return source
        return self.builder.shuffle(source, source, [lanes.get(i, -1) for i in range(count)])

    def _merged(
        self, parts: Sequence[tuple[Value, dict[int, int]]], count: int
    ) -> tuple[Value, dict[int, int]]:
        if len(parts) == 1:
            return parts[0]
        half = len(parts) // 2
        (a, left), (b, right) = self._merged(parts[:half], count), self._merged(parts[half:], count)
        if a.type is not b.type:
            a, b = self._placed(a, left, count), self._placed(b, right, count)
            left, right = {i: i for i in left}, {i: i for i in right}
        picks = left | {position: lane + a.type.lanes for position, lane in right.items()}
        merged = self.builder.shuffle(a, b, [picks.get(i, -1) for i in range(count)])
        return merged, {position: position for position in picks}


def spread(places: Places, axes: Sequence[int | None], shape: Sequence[int]) -> Places:
    """Broadcasts to `shape`, along whose `axes` those of `places` lie. None marks a unit axis."""
    grid = np.indices(shape, sparse=True)
    chosen = places[tuple(0 if axis is None else grid[axis] for axis in axes)]
    return np.broadcast_to(chosen, shape)
