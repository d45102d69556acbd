"""Arrays that are made of another's elements: repeated, tiled, padded or spread over a grid."""

from __future__ import annotations

from typing import Any

import numpy as np


def _each(function: Any, arrays: Any) -> Any:
    results = tuple([function(np.asarray(array)) for array in arrays])
    return results[0] if len(results) == 1 else results


def atleast_1d(*arys: Any) -> Any:
    return _each(lambda a: np.array(a, copy=None, ndmin=1), arys)


def atleast_2d(*arys: Any) -> Any:
    return _each(lambda a: np.array(a, copy=None, ndmin=2), arys)


def atleast_3d(*arys: Any) -> Any:
    return _each(lambda a: a if a.ndim > 2 else np.array(a, copy=None, ndmin=2)[..., None], arys)


def append(arr: Any, values: Any, axis: Any = None) -> Any:
    return np.concatenate((arr, values), axis)


def _interleaved(outer: Any, inner: Any) -> Any:
    return tuple([extent for pair in zip(outer, inner, strict=True) for extent in pair])


def _products(outer: Any, inner: Any) -> Any:
    return tuple([m * n for m, n in zip(outer, inner, strict=True)])


def kron(a: Any, b: Any) -> Any:
    rank = max(np.ndim(a), np.ndim(b))
    left, right = np.array(a, copy=None, ndmin=rank), np.array(b, copy=None, ndmin=rank)
    product = np.empty(_products(left.shape, right.shape), np.result_type(left, right))
    blocks, ones = product.reshape(_interleaved(left.shape, right.shape)), (1,) * rank
    blocks[...] = left.reshape(_interleaved(left.shape, ones)) * right.reshape(
        _interleaved(ones, right.shape)
    )
    return product[()]


def tile(A: Any, reps: Any) -> Any:
    given = (reps,) if np.ndim(reps) == 0 else tuple(reps)
    source = np.array(A, copy=None, ndmin=len(given))
    counts, ones = (1,) * (source.ndim - len(given)) + given, (1,) * source.ndim
    result = np.empty(_products(counts, source.shape), source.dtype)
    blocks = result.reshape(_interleaved(counts, source.shape))
    blocks[...] = source.reshape(_interleaved(ones, source.shape))
    return result


def repeat(a: Any, repeats: Any, axis: Any = None) -> Any:
    source = np.asarray(a).flatten() if axis is None else np.atleast_1d(a)
    length = len(np.moveaxis(source, 0 if axis is None else axis, 0))
    along = 0 if axis is None else axis % source.ndim
    before, after = source.shape[:along], source.shape[along + 1 :]
    if np.ndim(repeats) == 0:
        result = np.empty((*before, length * repeats, *after), source.dtype)
        result.reshape((*before, length, repeats, *after))[...] = np.expand_dims(source, along + 1)
        return result
    counts = np.broadcast_to(repeats, length)
    if (counts < 0).any():
        raise ValueError("`repeats` must not be negative")
    result, end = np.empty((*before, counts.sum(), *after), source.dtype), 0
    for i in range(length):
        start, end = end, end + int(counts[i])
        np.moveaxis(result, along, 0)[start:end] = np.moveaxis(source, along, 0)[i]
    return result


def _pairs(given: Any, rank: Any) -> Any:
    """Before and after each axis, from a number, a pair, or a pair for each axis."""
    if np.ndim(given) == 0:
        return ((given, given),) * rank
    if np.ndim(given) == 1 and len(given) in (1, 2):
        return ((given[0], given[-1]),) * rank
    if np.ndim(given) != 2 or len(given) not in (1, rank) or len(given[0]) not in (1, 2):
        raise ValueError("a number, a pair, or a pair for each axis is needed")
    return tuple([(pair[0], pair[-1]) for pair in given]) * (rank // len(given))


def _source(at: Any, n: Any, mode: Any) -> Any:
    """The element that padding takes for a place outside `range(n)`."""
    if mode == "edge":
        return min(max(at, 0), n - 1)
    if mode == "wrap":
        return at % n
    period = 2 * n if mode == "symmetric" else max(2 * n - 2, 1)
    phase = at % period
    return phase if phase < n else period - phase - (mode == "symmetric")


def pad(array: Any, pad_width: Any, mode: Any = "constant", *, constant_values: Any = None) -> Any:
    if mode not in ("constant", "edge", "wrap", "reflect", "symmetric"):
        raise ValueError("kernels have the modes constant, edge, wrap, reflect and symmetric")
    if mode != "constant" and constant_values is not None:
        raise ValueError("only the mode 'constant' takes `constant_values`")
    source = np.asarray(array)
    widths = _pairs(pad_width, source.ndim)
    values = _pairs(0 if constant_values is None else np.array(constant_values)[()], source.ndim)
    axes = [(n, *widths[axis]) for axis, n in enumerate(source.shape)]
    if any(before < 0 or after < 0 for _, before, after in axes):
        raise ValueError("the widths of padding must not be negative")
    result = np.empty([before + n + after for n, before, after in axes], source.dtype)
    inside = tuple([slice(before, before + n) for n, before, _ in axes])
    result[inside] = source
    for axis, (n, before, after) in enumerate(axes):
        rows = np.moveaxis(result[(slice(None),) * (axis + 1) + inside[axis + 1 :]], axis, 0)
        if mode == "constant":
            rows[:before], rows[before + n :] = values[axis]
        elif n == 0 and before + after:
            raise ValueError("an empty axis can only be padded with a constant")
        else:
            for k in range(before + after):
                at = k if k < before else k + n
                rows[at] = rows[before + _source(at - before, n, mode)]
    return result


def meshgrid(*xi: Any, copy: Any = True, sparse: Any = False, indexing: Any = "xy") -> Any:
    if indexing not in ("xy", "ij"):
        raise ValueError("`indexing` must be 'xy' or 'ij'")
    rank, lines = len(xi), [np.asarray(x).reshape(-1) for x in xi]
    axes = [1 - k if indexing == "xy" and k < 2 <= rank else k for k in range(rank)]
    shape = [len(lines[k]) for k in axes]
    grids = [
        np.moveaxis(np.array(x, copy=None, ndmin=rank), -1, axes[k]) for k, x in enumerate(lines)
    ]
    whole = grids if sparse else [np.broadcast_to(grid, shape) for grid in grids]
    return tuple([grid.copy() if copy else grid for grid in whole])


def _grid_line(start: Any, stop: Any, step: Any, dtype: Any) -> Any:
    """An imaginary step is a count of points, the last of them at `stop`."""
    if isinstance(step, complex):
        count = int(abs(step))
        return np.arange(count, dtype=dtype) * ((stop - start) / max(count - 1, 1)) + start
    return np.arange(len(np.arange(start, stop, step)), dtype=dtype) * step + start


def mgrid(key: Any) -> Any:
    """`np.mgrid[...]`, with each slice as its start, stop and step."""
    is_single = not isinstance(key[0], tuple)
    slices = (key,) if is_single else key
    filled = [(0 if a is None else a, b, 1 if step is None else step) for a, b, step in slices]
    if is_single and not isinstance(filled[0][2], complex):
        return np.arange(*filled[0])
    dtype = np.result_type(0, *[abs(part) for parts in filled for part in parts])
    lines = [_grid_line(start, stop, step, dtype) for start, stop, step in filled]
    return lines[0] if is_single else np.stack(meshgrid(*lines, indexing="ij", copy=False)).copy()


def asfortranarray(a: Any, dtype: Any = None) -> Any:
    return np.array(a, dtype, copy=None, order="F", ndmin=1)


def dstack(tup: Any) -> Any:
    return np.concatenate([atleast_3d(array) for array in tup], 2)


def flipud(m: Any) -> Any:
    return np.flip(m, 0)


def fliplr(m: Any) -> Any:
    return np.flip(m, 1)


def rot90(m: Any, k: Any = 1, axes: Any = (0, 1)) -> Any:
    first, second = axes
    both = np.flip(m, (first, second))
    if k % 2 == 0:
        return both if k % 4 else m[:]
    return np.swapaxes(np.flip(m, second if k % 4 == 1 else first), first, second)


def resize(a: Any, new_shape: Any) -> Any:
    source, result = np.asarray(a).flatten(), np.zeros(new_shape, np.asarray(a).dtype)
    line = result.reshape(-1)
    for start in range(0, len(line) if len(source) else 0, max(len(source), 1)):
        line[start : start + len(source)] = source[: len(line) - start]
    return result


def diagflat(v: Any, k: Any = 0) -> Any:
    return np.diag(np.asarray(v).flatten(), k)


def array_split(ary: Any, indices_or_sections: Any, axis: Any = 0) -> Any:
    rows = np.swapaxes(ary, axis, 0)
    if np.ndim(indices_or_sections):
        ends = [0, *indices_or_sections, len(rows)]
    elif indices_or_sections <= 0:
        raise ValueError("there must be at least one section")
    else:
        each, longer = len(rows) // indices_or_sections, len(rows) % indices_or_sections
        ends = [k * each + min(k, longer) for k in range(indices_or_sections + 1)]
    return [np.swapaxes(rows[ends[k] : ends[k + 1]], axis, 0) for k in range(len(ends) - 1)]


def split(ary: Any, indices_or_sections: Any, axis: Any = 0) -> Any:
    if np.ndim(indices_or_sections) == 0 and ary.shape[axis] % indices_or_sections:
        raise ValueError("the array does not split into equal sections")
    return array_split(ary, indices_or_sections, axis)


def _with_axes(ary: Any, least: Any) -> Any:
    if np.ndim(ary) < least:
        raise ValueError("the array has too few axes to be split along that one")
    return ary


def hsplit(ary: Any, indices_or_sections: Any) -> Any:
    return split(_with_axes(ary, 1), indices_or_sections, min(np.ndim(ary) - 1, 1))


def vsplit(ary: Any, indices_or_sections: Any) -> Any:
    return split(_with_axes(ary, 2), indices_or_sections, 0)


def dsplit(ary: Any, indices_or_sections: Any) -> Any:
    return split(_with_axes(ary, 3), indices_or_sections, 2)
