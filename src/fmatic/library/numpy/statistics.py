"""Reductions that skip NaNs, averages, histograms and covariances."""

from __future__ import annotations

from typing import Any

import numpy as np

from fmatic.library.numpy.order import place_in


def _filled(a: Any, value: Any) -> Any:
    """With `value` for each NaN."""
    array = np.asarray(a)
    if array.dtype.kind in ("b", "i", "u"):
        return array
    return np.where(array != array, array.dtype.type(value), array)


def _count(a: Any, axis: Any, keepdims: Any) -> Any:
    return np.count_nonzero(np.equal(a, a), axis, keepdims=keepdims)


def nansum(a: Any, axis: Any = None, dtype: Any = None, *, keepdims: Any = False) -> Any:
    return _filled(a, 0).sum(axis, dtype, keepdims=keepdims)


def nanprod(a: Any, axis: Any = None, dtype: Any = None, *, keepdims: Any = False) -> Any:
    return _filled(a, 1).prod(axis, dtype, keepdims=keepdims)


def nancumsum(a: Any, axis: Any = None, dtype: Any = None) -> Any:
    return _filled(a, 0).cumsum(axis, dtype)


def nancumprod(a: Any, axis: Any = None, dtype: Any = None) -> Any:
    return _filled(a, 1).cumprod(axis, dtype)


def nanmean(a: Any, axis: Any = None, *, keepdims: Any = False) -> Any:
    dtype = np.result_type(np.asarray(a), 1.0)
    total = nansum(a, axis, np.promote_types(dtype, np.float32), keepdims=keepdims)
    return (total / _count(a, axis, keepdims)).astype(dtype)


def nanvar(a: Any, axis: Any = None, *, ddof: Any = 0, keepdims: Any = False) -> Any:
    array = np.asarray(a)
    if array.dtype.kind in ("b", "i", "u"):
        return array.var(axis, ddof=ddof, keepdims=keepdims)
    deviation = np.where(array != array, 0, array - nanmean(array, axis, keepdims=True))
    squares = (deviation * deviation.conj()).real
    total = squares.sum(axis, np.promote_types(squares.dtype, np.float32), keepdims=keepdims)
    freedom = _count(array, axis, keepdims) - ddof
    return np.where(freedom > 0, total / freedom, np.nan).astype(squares.dtype)[()]


def nanstd(a: Any, axis: Any = None, *, ddof: Any = 0, keepdims: Any = False) -> Any:
    return np.sqrt(nanvar(a, axis, ddof=ddof, keepdims=keepdims))


def _extreme(a: Any, axis: Any, keepdims: Any, is_greatest: bool) -> Any:
    array = np.asarray(a)
    reduce, worst = (np.max, -np.inf) if is_greatest else (np.min, np.inf)
    if array.dtype.kind in ("b", "i", "u"):
        return reduce(array, axis, keepdims=keepdims)
    extreme = np.array(reduce(_filled(array, worst), axis, keepdims=keepdims))
    if (extreme == worst).any():  # or else there is no need of a second pass
        extreme[...] = np.where(
            np.equal(array, array).any(axis, keepdims=keepdims), extreme, np.nan
        )
    return extreme[()]


def nanmin(a: Any, axis: Any = None, *, keepdims: Any = False) -> Any:
    return _extreme(a, axis, keepdims, False)


def nanmax(a: Any, axis: Any = None, *, keepdims: Any = False) -> Any:
    return _extreme(a, axis, keepdims, True)


def _require_numbers(a: Any, axis: Any) -> None:
    if not np.equal(a, a).any(axis).all():
        raise ValueError("a slice holds nothing but NaNs")


def nanargmin(a: Any, axis: Any = None, *, keepdims: Any = False) -> Any:
    _require_numbers(a, axis)
    return _filled(a, np.inf).argmin(axis, keepdims=keepdims)


def nanargmax(a: Any, axis: Any = None, *, keepdims: Any = False) -> Any:
    _require_numbers(a, axis)
    return _filled(a, -np.inf).argmax(axis, keepdims=keepdims)


def ptp(a: Any, axis: Any = None, *, keepdims: Any = False) -> Any:
    return np.subtract(np.max(a, axis, keepdims=keepdims), np.min(a, axis, keepdims=keepdims))


def average(a: Any, axis: Any = None, weights: Any = None, *, keepdims: Any = False) -> Any:
    array = np.asarray(a)
    if weights is None:
        return array.mean(axis, keepdims=keepdims)
    given = np.asarray(weights)
    if given.ndim != array.ndim and axis is None:
        raise TypeError("weights of another shape need an `axis`")
    along = given.ndim == 1 and array.ndim > 1
    if given.shape != ((np.moveaxis(array, axis, 0).shape[0],) if along else array.shape):
        raise ValueError("the weights must have the array's shape, or the length of `axis`")
    spread = np.moveaxis(np.array(given, ndmin=array.ndim), -1, axis) if along else given
    least = np.float64 if array.dtype.kind in ("b", "i", "u") else array.dtype
    dtype = np.result_type(array, given, least)
    scale = spread.sum(axis, dtype, keepdims=keepdims)
    if np.any(scale == 0):
        raise ZeroDivisionError("the weights sum to zero")
    return (array.astype(dtype) * spread).sum(axis, keepdims=keepdims) / scale


def bincount(x: Any, /, weights: Any = None, minlength: Any = 0) -> Any:
    bins = np.asarray(x)
    if bins.dtype.kind not in ("b", "i", "u"):
        raise TypeError("`bincount` takes integers")
    if bins.ndim != 1 or minlength < 0 or (len(bins) and bins.min() < 0):
        raise ValueError("`bincount` takes a vector, and no negative numbers")
    if weights is not None and np.shape(weights) != bins.shape:
        raise ValueError("the weights must have the array's length")
    length = max(int(bins.max()) + 1 if len(bins) else 0, minlength)
    counts = np.zeros(length, np.int64 if weights is None else np.float64)
    for i in range(len(bins)):
        counts[int(bins[i])] += 1 if weights is None else weights[i]
    return counts


def _even_edges(values: Any, count: Any, ends: Any) -> Any:
    if count < 1:
        raise ValueError("there must be at least one bin")
    kind = np.result_type(values, 1.0).type
    if ends is not None:
        low, high = ends
    elif len(values):
        low, high = kind(values.min()), kind(values.max())
    else:
        low, high = kind(0), kind(1)
    if not (np.isfinite(low) and np.isfinite(high) and low <= high):
        raise ValueError("the range of a histogram must be finite, and must not fall")
    margin = 0.5 if low == high else 0.0
    dtype = np.result_type(values, low, high, 1.0)
    edges = np.linspace(low - margin, high + margin, count + 1, dtype=dtype)
    if (edges[:-1] >= edges[1:]).any():
        raise ValueError("there are too many bins for this range")
    return edges


def _tally(values: Any, weights: Any, edges: Any, is_even: Any) -> Any:
    count = len(edges) - 1
    totals = np.zeros(count, np.int64 if weights is None else np.result_type(weights, np.float64))
    first, scale = float(edges[0]), count / (float(edges[count]) - float(edges[0]))
    for i in range(len(values)):
        value = values[i]
        if edges[0] <= value <= edges[count]:
            if is_even:  # a guess, which rounding may put one bin out
                at = min(int((float(value) - first) * scale), count - 1)
                at += int(value >= edges[at + 1]) - int(value < edges[at])
            else:
                at = place_in(edges, value, True) - 1
            totals[min(at, count - 1)] += 1 if weights is None else weights[i]
    return totals if weights is None else totals.astype(weights.dtype)


def histogram(
    a: Any, bins: Any = 10, range: Any = None, density: Any = None, weights: Any = None
) -> Any:
    values = np.asarray(a).flatten()
    if weights is not None and np.shape(weights) != np.shape(a):
        raise ValueError("the weights must have the array's shape")
    is_even = np.ndim(bins) == 0
    edges = _even_edges(values, bins, range) if is_even else np.asarray(bins)
    if edges.ndim != 1 or (edges[:-1] > edges[1:]).any():
        raise ValueError("the bins must be a vector that rises")
    totals = _tally(
        values, None if weights is None else np.asarray(weights).flatten(), edges, is_even
    )
    return totals / np.diff(edges).astype(float) / totals.sum() if density else totals, edges


def _variables(m: Any, rowvar: Any, dtype: Any) -> Any:
    """One to a row."""
    if np.ndim(m) > 2:
        raise ValueError("the observations must have at most two axes")
    rows = np.array(m, dtype, ndmin=2)
    return rows if rowvar or np.ndim(m) < 2 else rows.T


def cov(m: Any, y: Any = None, rowvar: Any = True, bias: Any = False, ddof: Any = None) -> Any:
    dtype = np.result_type(np.asarray(m), np.asarray(m if y is None else y), np.float64)
    rows = _variables(m, rowvar, dtype)
    if y is not None:
        rows = np.concatenate((rows, _variables(y, rowvar, dtype)))
    if ddof is not None and ddof != int(ddof):
        raise ValueError("`ddof` must be an integer")
    freedom = max(rows.shape[1] - ((0 if bias else 1) if ddof is None else ddof), 0)
    centred = rows - rows.mean(1, keepdims=True)
    return (centred @ centred.T.conj() * np.divide(1, freedom)).squeeze()


def corrcoef(x: Any, y: Any = None, rowvar: Any = True) -> Any:
    c = cov(x, y, rowvar)
    if c.ndim == 0:
        return c / c
    spread = np.sqrt(np.diag(c).real)
    c = c / spread[:, None] / spread
    c.real = np.clip(c.real, -1, 1)
    return c
