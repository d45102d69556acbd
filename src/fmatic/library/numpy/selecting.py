"""Elements picked by a condition or by their places, and the places themselves."""

from __future__ import annotations

from typing import Any

import numpy as np


def flatnonzero(a: Any) -> Any:
    return np.nonzero(np.asarray(a).flatten())[0]


def argwhere(a: Any) -> Any:
    if np.ndim(a) == 0:
        return np.empty((int(bool(a)), 0), np.int64)
    return np.stack(np.nonzero(a)).T


def extract(condition: Any, arr: Any) -> Any:
    return np.asarray(arr).flatten()[flatnonzero(condition)]


def _first_that_holds(conditions: Any, choices: Any, default: Any) -> Any:
    if not conditions:
        return default
    rest = _first_that_holds(conditions[1:], choices[1:], default)
    return np.where(conditions[0], choices[0], rest)


def select(condlist: Any, choicelist: Any, default: Any = 0) -> Any:
    conditions, choices = tuple(condlist), tuple(choicelist)
    if len(conditions) != len(choices) or not conditions:
        raise ValueError("`select` needs a choice for each condition, and at least one")
    if any(np.asarray(condition).dtype != np.bool_ for condition in conditions):
        raise TypeError("the conditions of `select` must be of bools")
    dtype = np.result_type(*choices, default)
    typed = tuple([np.asarray(choice, dtype) for choice in choices])
    return _first_that_holds(conditions, typed, np.asarray(default, dtype)).copy()


def _along(count: Any, axis: Any, rank: Any) -> Any:
    return np.arange(count).reshape((1,) * axis + (count,) + (1,) * (rank - axis - 1))


def take_along_axis(arr: Any, indices: Any, axis: Any = -1) -> Any:
    source = arr.flatten() if axis is None else arr
    rank = np.moveaxis(source, axis or 0, 0).ndim
    if indices.dtype.kind not in ("i", "u"):
        raise IndexError("`indices` must be an array of integers")
    if indices.ndim != rank:
        raise ValueError("`indices` must have as many axes as the array")
    along = (axis or 0) % rank
    key = [indices if k == along else _along(n, k, rank) for k, n in enumerate(source.shape)]
    return source[tuple(key)]


def _rows(arr: Any, axis: Any) -> Any:
    """With the axis first, and that axis's number."""
    source = np.asarray(arr).flatten() if axis is None else np.asarray(arr)
    return np.moveaxis(source, axis or 0, 0), (axis or 0) % source.ndim


def _resized(rows: Any, count: Any, axis: Any) -> Any:
    others = rows.shape[1:]
    return np.empty((*others[:axis], count, *others[axis:]), rows.dtype)


def delete(arr: Any, obj: Any, axis: Any = None) -> Any:
    rows, along = _rows(arr, axis)
    is_kept = np.ones(len(rows), np.bool_)
    is_kept[obj] = False
    result = _resized(rows, np.count_nonzero(is_kept), along)
    np.moveaxis(result, along, 0)[...] = rows[is_kept]
    return result


def insert(arr: Any, obj: Any, values: Any, axis: Any = None) -> Any:
    rows, along = _rows(arr, axis)
    n, given = len(rows), np.array(values, rows.dtype, ndmin=rows.ndim)
    places = np.arange(n)[obj] if isinstance(obj, slice) else np.array(obj, ndmin=1)
    if places.ndim != 1 or places.dtype.kind not in ("i", "u"):
        raise ValueError("the places must be an integer, a slice or a vector of integers")
    if ((places < -n) | (places > n)).any():
        raise IndexError("a place is out of bounds")
    is_number = not isinstance(obj, slice) and np.ndim(obj) == 0
    new = given if is_number else np.moveaxis(given, along, 0)
    count = len(new) if len(places) == 1 else len(places)
    starts = np.broadcast_to(np.where(places < 0, n + places.astype(np.int64), places), count)
    ends = np.empty(count, np.int64)
    ends[np.argsort(starts, kind="stable")] = np.sort(starts) + np.arange(count)
    result, is_old = _resized(rows, n + count, along), np.ones(n + count, np.bool_)
    is_old[ends] = False
    np.moveaxis(result, along, 0)[ends] = new
    np.moveaxis(result, along, 0)[is_old] = rows
    return result


def trim_zeros(filt: Any, trim: Any = "fb") -> Any:
    if filt.ndim != 1 or trim not in ("f", "b", "fb", "bf"):
        raise ValueError("in a kernel, a vector is trimmed at 'f', 'b' or 'fb'")
    first, end = 0, len(filt)
    while trim != "b" and first < end and filt[first] == 0:
        first += 1
    while trim != "f" and first < end and filt[end - 1] == 0:
        end -= 1
    return filt[first:end]


def indices(dimensions: Any, dtype: Any = int) -> Any:
    shape = tuple(dimensions)
    result = np.empty((len(shape), *shape), dtype)
    for axis, count in enumerate(shape):
        result[axis] = _along(count, axis, len(shape))
    return result


def tri(N: Any, M: Any = None, k: Any = 0, dtype: Any = float) -> Any:
    return (np.arange(N)[:, None] + k >= np.arange(N if M is None else M)).astype(dtype)


def _places(mask: Any) -> Any:
    rows, columns = np.nonzero(mask)
    return rows.copy(), columns.copy()


def tril_indices(n: Any, k: Any = 0, m: Any = None) -> Any:
    return _places(tri(n, m, k, np.bool_))


def triu_indices(n: Any, k: Any = 0, m: Any = None) -> Any:
    return _places(~tri(n, m, k - 1, np.bool_))


def tril_indices_from(arr: Any, k: Any = 0) -> Any:
    rows, columns = arr.shape
    return tril_indices(rows, k, columns)


def triu_indices_from(arr: Any, k: Any = 0) -> Any:
    rows, columns = arr.shape
    return triu_indices(rows, k, columns)
