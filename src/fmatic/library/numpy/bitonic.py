"""Batcher's bitonic sort, laid out so that nearly every step works on whole vectors.

The elements lie in a table of `LANES` columns, and end up in order down one column after another.
So the columns are sorted side by side, and only six steps compare within a row. A pass over the
table takes eight rows at a time through three steps.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from fmatic.library.numpy.networks import comparators

LANES = 8
LONGEST = 1 << 16  # elements, whose table stays in the second cache
_ROWS = tuple(range(8))

_CLEANING = tuple((i, i + gap) for gap in (4, 2, 1) for i in _ROWS if not i & gap)
_MERGING = (*((i, 7 - i) for i in range(4)), *_CLEANING[4:])


def table_for(x: Any) -> Any:
    """Room for sorting any part of `x`. Narrow types are widened, since all targets have those."""
    is_whole = x.dtype.kind in ("b", "i", "u")
    dtype = x.dtype if x.itemsize >= 4 else np.int32 if is_whole else np.float32
    return np.empty(min(2 * len(x), LONGEST) + LANES * len(_ROWS), dtype)


def sort(x: Any, room: Any) -> None:
    """In place, for up to `LONGEST` elements of which none is a NaN."""
    n = len(x)
    filled = (n + LANES - 1) // LANES
    height = max(1 << (filled - 1).bit_length(), len(_ROWS))
    line = room[: height * LANES]
    line[:n] = x
    line[n:] = np.inf if room.dtype.kind == "f" else np.iinfo(room.dtype).max
    _pass(line, filled, len(_ROWS), comparators(len(_ROWS)), False)
    run = len(_ROWS)
    while run < height * LANES:
        run *= 2
        if run <= height:
            _pass(line, filled, run, _MERGING, True)
            span = run // len(_ROWS)
        else:
            _merge_columns(line, height, run // height)
            filled = span = height
        while span > 1:
            # A step that has been taken changes nothing, so the last pass may repeat some.
            _pass(line, filled, max(span, len(_ROWS)), _CLEANING, False)
            span //= len(_ROWS)
    table = line.reshape(height, LANES)
    for lane in range((n + height - 1) // height):
        part = x[lane * height : (lane + 1) * height]
        for row in range(len(part)):
            part[row] = table[row, lane]


def _ordered(a: Any, b: Any) -> tuple[Any, Any]:
    """Zeros of both signs survive."""
    if a.dtype.kind != "f":
        return np.minimum(a, b), np.maximum(a, b)
    return b if b < a else a, a if a > b else b


def _pass(line: Any, filled: Any, span: Any, network: Any, is_mirrored: bool) -> None:
    """In each block of `span` rows that is not all padding, on eight evenly spaced ones."""
    count = (filled + span - 1) >> (span.bit_length() - 1)
    blocks = line[: count * span * LANES].reshape(count, len(_ROWS), span // len(_ROWS), LANES)
    upper = blocks[:, :, ::-1] if is_mirrored else blocks
    for block, row, lane in np.ndindex(count, blocks.shape[2], LANES):
        _apply(network, blocks[block, :4, row, lane], upper[block, 4:, row, lane])


def _apply(network: Any, lower: Any, upper: Any) -> None:
    values = np.empty(len(_ROWS), lower.dtype)
    for k in _ROWS[:4]:
        values[k], values[4 + k] = lower[k], upper[k]
    for i, j in network:
        values[i], values[j] = _ordered(values[i], values[j])
    for k in _ROWS[:4]:
        lower[k], upper[k] = values[k], values[4 + k]


def _merge_columns(line: Any, height: Any, width: Any) -> None:
    """The steps within rows, of a merge whose runs come to fill `width` columns."""
    for gap in (4, 2, 1):
        if width == 2 * gap:
            top, bottom = line.reshape(2, height // 2, LANES // (2 * gap), 2 * gap)
            _exchange(top, bottom[::-1, :, ::-1], gap)
        elif 2 * gap < min(width, LANES):
            halves = line.reshape(height, LANES // (2 * gap), 2, gap)
            _exchange(halves[:, :, 0], halves[:, :, 1], gap)


def _exchange(first: Any, second: Any, gap: int) -> None:
    """Of each pair, `first` gets the lesser in its first `gap` columns, and else the greater."""
    for row, group, lane in np.ndindex(first.shape):
        less, more = _ordered(first[row, group, lane], second[row, group, lane])
        first[row, group, lane] = less if lane < gap else more
        second[row, group, lane] = more if lane < gap else less
