"""Sorting, order statistics and searching."""

from __future__ import annotations

from typing import Any

import numpy as np

from fmatic.library.numpy.sorting import arrange, precedes, stable_order
from fmatic.library.primitives import derivative_order, steered

_KINDS = (None, "quicksort", "mergesort", "heapsort", "stable")
# Elements, up to which comparing with all beats bisection: for one value, and for many at once.
_COUNTED_ALONE, _COUNTED_IN_LANES = 128, 32


def _require_kind(kind: Any, stable: Any) -> None:
    if kind not in _KINDS:
        raise ValueError("`kind` must be 'quicksort', 'mergesort', 'heapsort' or 'stable'")
    if kind is not None and stable is not None:
        raise ValueError("`kind` and `stable` cannot both be given")


def _arrange_along(a: Any, axis: Any, first: Any = None, last: Any = None) -> None:
    rows = np.moveaxis(a, axis, -1)
    for index in np.ndindex(rows.shape[:-1]):
        arrange(rows[index], first, last)


def sort_in_place(a: Any, axis: Any = -1, kind: Any = None, *, stable: Any = None) -> None:
    _require_kind(kind, stable)
    _arrange_along(a, axis)


def sort(a: Any, axis: Any = -1, kind: Any = None, *, stable: Any = None) -> Any:
    result = np.asarray(a).flatten() if axis is None else np.copy(a)
    sort_in_place(result, -1 if axis is None else axis, kind, stable=stable)
    return result


def argsort(a: Any, axis: Any = -1, kind: Any = None, *, stable: Any = None) -> Any:
    _require_kind(kind, stable)
    source = np.asarray(a).flatten() if axis is None else np.array(a, copy=None, ndmin=1)
    result, along = np.empty(source.shape, np.int64), -1 if axis is None else axis
    rows, places = np.moveaxis(source, along, -1), np.moveaxis(result, along, -1)
    for index in np.ndindex(rows.shape[:-1]):
        stable_order(rows[index], places[index])
    return result


def _ranks(kth: Any, length: Any) -> tuple[Any, Any]:
    """The least and the greatest."""
    given = np.array(kth, ndmin=1)
    if given.dtype.kind not in ("i", "u"):
        raise TypeError("`kth` must be an integer, or several")
    ranks = np.where(given < 0, given.astype(np.int64) + length, given.astype(np.int64))
    if length and (ranks.min() < 0 or ranks.max() >= length):
        raise ValueError("`kth` is out of bounds")
    return int(ranks.min()), int(ranks.max())


def partition_in_place(a: Any, kth: Any, axis: Any = -1) -> None:
    _arrange_along(a, axis, *_ranks(kth, np.moveaxis(a, axis, 0).shape[0]))


def partition(a: Any, kth: Any, axis: Any = -1) -> Any:
    result = np.asarray(a).flatten() if axis is None else np.copy(a)
    partition_in_place(result, kth, -1 if axis is None else axis)
    return result


def argpartition(a: Any, kth: Any, axis: Any = -1) -> Any:
    """A whole sort in vectors is about as fast as a scalar selection."""
    source = np.asarray(a).flatten() if axis is None else np.asarray(a)
    along = -1 if axis is None else axis
    _ranks(kth, np.moveaxis(source, along, 0).shape[0])
    return argsort(source, along)


def _as_rows(a: Any, axis: Any, keepdims: Any) -> tuple[Any, Any]:
    """A view or copy whose last axis holds all those that are folded, and the result's shape."""
    axes = tuple(range(a.ndim)) if axis is None else axis if isinstance(axis, tuple) else (axis,)
    moved = np.moveaxis(a, axes, tuple(range(-len(axes), 0)))
    kept = moved.shape[: a.ndim - len(axes)]
    length = moved[(slice(0),) * len(kept)].sum(tuple(range(len(kept)))).size
    rows = moved if len(axes) == 1 else moved.copy().reshape((*kept, length))
    return rows, a.sum(axes, keepdims=True).shape if keepdims else kept


def _count(row: Any, skips_nan: Any) -> Any:
    """Of the elements that count. It is 0 where the answer is a NaN."""
    nans = int(np.count_nonzero(row != row))
    return len(row) - nans if skips_nan else 0 if nans else len(row)


def _median(a: Any, axis: Any, keepdims: Any, skips_nan: Any) -> Any:
    rows, shape = _as_rows(np.asarray(a), axis, keepdims)
    result = np.empty(rows.shape[:-1], np.zeros(1, rows.dtype).mean().dtype)
    for index in np.ndindex(result.shape):
        row = rows[index].copy()
        count = _count(row, skips_nan)
        size = count if skips_nan else len(row)
        low, high = max(size - 1, 0) // 2, size // 2
        arrange(row, low, high)
        result[index] = row[low : high + 1].mean() if count else np.nan
    return result.reshape(shape)[()]


def median(a: Any, axis: Any = None, *, keepdims: Any = False) -> Any:
    return _median(a, axis, keepdims, False)


def nanmedian(a: Any, axis: Any = None, *, keepdims: Any = False) -> Any:
    return _median(a, axis, keepdims, True)


def _between(row: Any, count: Any, q: Any, method: Any) -> Any:
    """The quantile of a row whose elements around that place are in order."""
    place = (count - 1) * q
    low = int(place)
    high = min(low + 1, count - 1)
    if method == "lower":
        return row[low]
    if method in ("higher", "nearest"):
        return row[int(np.ceil(place) if method == "higher" else np.rint(place))]
    weight = place - low if method == "linear" else 0.5 * (place > low) + 0 * q
    gap = row[high] - row[low]
    return row[high] - gap * (1 - weight) if weight >= 0.5 else row[low] + gap * weight


def _quantile(a: Any, q: Any, axis: Any, method: Any, keepdims: Any, skips_nan: Any) -> Any:
    if method not in ("linear", "lower", "higher", "nearest", "midpoint"):
        raise ValueError("kernels have the methods linear, lower, higher, nearest and midpoint")
    fractions, is_single = np.asarray(q), np.ndim(q) == 0
    if not ((fractions >= 0) & (fractions <= 1)).all():
        raise ValueError("quantiles must be between 0 and 1, and percentiles between 0 and 100")
    way = "lower" if fractions.dtype.kind != "f" and method == "linear" else method
    rows, shape = _as_rows(np.asarray(a), axis, keepdims)
    model = _between(np.zeros(1, rows.dtype), 1, 0 * (q if is_single else fractions.sum()), way)
    result = np.empty(fractions.shape + rows.shape[:-1], model.dtype)
    for index in np.ndindex(rows.shape[:-1]):
        row = rows[index].copy()
        count = _count(row, skips_nan)
        low = int((count - 1) * q) if is_single else 0
        arrange(row, *((low, low + 1) if is_single else ()))
        for at in np.ndindex(fractions.shape):
            fraction = q if is_single else fractions[at]
            result[at + index] = _between(row, count, fraction, way) if count else np.nan
    return result.reshape(fractions.shape + shape)[()]


def _hundredths(q: Any) -> Any:
    return q / 100 if np.ndim(q) == 0 else np.asarray(q) / 100


def quantile(
    a: Any, q: Any, axis: Any = None, *, method: Any = "linear", keepdims: Any = False
) -> Any:
    return _quantile(a, q, axis, method, keepdims, False)


def nanquantile(
    a: Any, q: Any, axis: Any = None, *, method: Any = "linear", keepdims: Any = False
) -> Any:
    return _quantile(a, q, axis, method, keepdims, True)


def percentile(
    a: Any, q: Any, axis: Any = None, *, method: Any = "linear", keepdims: Any = False
) -> Any:
    return _quantile(a, _hundredths(q), axis, method, keepdims, False)


def nanpercentile(
    a: Any, q: Any, axis: Any = None, *, method: Any = "linear", keepdims: Any = False
) -> Any:
    return _quantile(a, _hundredths(q), axis, method, keepdims, True)


def unique(
    ar: Any, return_index: Any = False, return_inverse: Any = False, return_counts: Any = False
) -> Any:
    line = np.asarray(ar).flatten()
    n, has_places = len(line), return_index or return_inverse
    order = argsort(line) if has_places else None
    values = line[order] if has_places else sort(line)
    first, counts, inverse = np.empty(n, np.int64), np.empty(n, np.int64), np.empty(n, np.int64)
    count = 0
    for i in range(n):
        if i == 0 or precedes(values[count - 1], values[i]):
            values[count], counts[count] = values[i], 0
            first[count] = 0 if order is None else order[i]
            count += 1
        counts[count - 1] += 1
        if order is not None:
            inverse[order[i]] = count - 1
    extras: tuple[Any, ...] = (first[:count],) if return_index else ()
    extras += (inverse.reshape(np.shape(ar)),) if return_inverse else ()
    extras += (counts[:count],) if return_counts else ()
    return (values[:count], *extras) if extras else values[:count]


def place_in(a: Any, value: Any, is_right: Any, is_alone: Any = False) -> Any:
    """By counting, or by bisection in as many steps for any value, so that lanes can share them."""
    is_nan = value != value

    def is_before(x: Any) -> Any:
        return (x <= value) | is_nan if is_right else (x < value) | (is_nan & (x == x))

    if len(a) <= (_COUNTED_ALONE if is_alone else _COUNTED_IN_LANES):
        return int(np.count_nonzero(is_before(a)))
    low = 0
    for step in range(len(a).bit_length()):
        size = len(a) >> step
        probe = a[max(min(low + size // 2, len(a) - 1), 0)]  # the same, but plainly inside
        low = low + size - size // 2 if is_before(probe) else low
    return low


def searchsorted(a: Any, v: Any, side: Any = "left") -> Any:
    if side not in ("left", "right"):
        raise ValueError("`side` must be 'left' or 'right'")
    if np.ndim(a) != 1:
        raise ValueError("the sorted array must have one axis")
    table, values = np.asarray(a), np.asarray(v)
    result = np.empty(values.shape, np.int64)
    for index in np.ndindex(values.shape):
        result[index] = place_in(table, values[index], side == "right", values.ndim == 0)
    return result[()]


def digitize(x: Any, bins: Any, right: Any = False) -> Any:
    edges, side = np.asarray(bins), "left" if right else "right"
    if not precedes(edges[1:], edges[:-1]).any():
        return searchsorted(edges, x, side)
    if precedes(edges[:-1], edges[1:]).any():
        raise ValueError("the bins must rise or fall throughout")
    return len(edges) - searchsorted(edges[::-1], x, side)


def interp(x: Any, xp: Any, fp: Any, left: Any = None, right: Any = None) -> Any:
    if "c" in (np.asarray(x).dtype.kind, np.asarray(xp).dtype.kind):
        raise TypeError("`x` and `xp` must be real")
    points, knots, heights = np.asarray(x, float), np.asarray(xp, float), np.asarray(fp)
    if knots.ndim != 1 or heights.ndim != 1 or len(knots) != len(heights) or len(knots) == 0:
        raise ValueError("`xp` and `fp` must be vectors of one length, and not empty")
    result = np.empty(points.shape, np.result_type(heights, np.float64))
    levels, last = np.asarray(heights, result.dtype), len(knots) - 1
    for index in np.ndindex(points.shape):
        point = points[index]
        j = place_in(knots, point, True, points.ndim == 0) - 1
        if point != point and last:
            result[index] = point
        elif j < 0:
            result[index] = levels[0] if left is None else left
        elif point > knots[last]:
            result[index] = levels[last] if right is None else right
        elif j == last or point == knots[j]:
            result[index] = levels[j]
            if derivative_order() and last:
                result[index] = _on_knot(point, knots, levels, j)
        else:
            result[index] = _on_line(point, knots[j], knots[j + 1], levels[j], levels[j + 1])
    return result[()]


def _on_knot(x: Any, knots: Any, levels: Any, j: Any) -> Any:
    """The slope is that of the segment to the right, or at the last knot of that to the left."""
    k = min(j, len(knots) - 2)
    width = knots[k + 1] - knots[k]
    slope = (levels[k + 1] - levels[k]) / width if width else 0.0
    return steered(levels[j], levels[j] + slope * (x - knots[j]))


def _on_line(x: Any, x0: Any, x1: Any, y0: Any, y1: Any) -> Any:
    """Where an infinity spoils the way from one end, the other is tried."""
    slope = (y1 - y0) / (x1 - x0)
    y = slope * (x - x0) + y0
    if y != y:
        y = slope * (x - x1) + y1
    return y0 if y != y and y0 == y1 else y
