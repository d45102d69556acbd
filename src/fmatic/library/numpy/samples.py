"""Points to sample a function at, and differences and integrals of its samples."""

from __future__ import annotations

from typing import Any

import numpy as np


def logspace(start: Any, stop: Any, num: Any = 50, endpoint: Any = True, base: Any = 10.0) -> Any:
    return np.power(base, np.linspace(start, stop, num, endpoint))


def geomspace(start: Any, stop: Any, num: Any = 50, endpoint: Any = True) -> Any:
    first, last = float(start), float(stop)
    if first == 0 or last == 0:
        raise ValueError("a geometric sequence cannot include zero")
    sign = np.sign(first)
    result = logspace(np.log10(first * sign), np.log10(last * sign), num, endpoint) * sign
    if endpoint:
        result[-1:] = last
    result[:1] = first
    return result


def vander(x: Any, N: Any = None, increasing: Any = False) -> Any:
    points = np.asarray(x)
    if points.ndim != 1:
        raise ValueError("`x` must be a vector")
    result = np.ones(
        (len(points), len(points) if N is None else N), np.result_type(points, np.int64)
    )
    rising = result if increasing else result[:, ::-1]
    rising[:, 1:2] = points[:, None]
    for k in range(2, result.shape[1]):
        rising[:, k] = rising[:, k - 1] * points
    return result


def ediff1d(ary: Any, to_end: Any = None, to_begin: Any = None) -> Any:
    line = np.asarray(ary).flatten()
    parts = [
        np.asarray(x).flatten() for x in (to_begin, line[1:] - line[:-1], to_end) if x is not None
    ]
    result = np.empty(sum([len(part) for part in parts]), line.dtype)
    start = 0
    for part in parts:
        np.copyto(result[start : start + len(part)], part)
        start += len(part)
    return result


def _slopes(f: Any, spacing: Any, axis: Any) -> Any:
    result = np.empty_like(f)
    y, out = np.moveaxis(f, axis, 0), np.moveaxis(result, axis, 0)
    if len(y) < 2:
        raise ValueError("a gradient needs at least two points along each axis")
    if np.ndim(spacing) == 0:
        first = last = spacing
        out[1:-1] = (y[2:] - y[:-2]) / (2.0 * spacing)
    elif np.ndim(spacing) != 1 or len(spacing) != len(y):
        raise ValueError("the coordinates must be a vector of the axis's length")
    else:
        gaps = np.diff(np.asarray(spacing) * 1.0).reshape((-1,) + (1,) * (y.ndim - 1))
        a, b, first, last = gaps[:-1], gaps[1:], gaps[0], gaps[-1]
        outer = a / (b * (a + b)) * y[2:] - b / (a * (a + b)) * y[:-2]
        out[1:-1] = outer + (b - a) / (a * b) * y[1:-1]
    out[0], out[-1] = (y[1] - y[0]) / first, (y[-1] - y[-2]) / last
    return result


def gradient(f: Any, *varargs: Any, axis: Any = None) -> Any:
    values = np.asarray(f, np.float64) if np.asarray(f).dtype.kind in ("i", "u") else np.asarray(f)
    axes = tuple(range(values.ndim)) if axis is None else tuple(axis) if np.ndim(axis) else (axis,)
    is_shared = len(varargs) == 1 and np.ndim(varargs[0]) == 0
    spacings = (varargs or (1.0,)) * len(axes) if is_shared or not varargs else varargs
    if len(spacings) != len(axes):
        raise TypeError("`gradient` takes one spacing, or one for each axis")
    results = tuple([_slopes(values, h, k) for h, k in zip(spacings, axes, strict=True)])
    return results[0] if len(results) == 1 else results


def trapezoid(y: Any, x: Any = None, dx: Any = 1.0, axis: Any = -1) -> Any:
    rows = np.moveaxis(np.asarray(y), axis, -1)
    points = x if x is None or np.ndim(x) == 1 else np.moveaxis(x, axis, -1)
    gaps = dx if points is None else np.diff(points)
    return (gaps * (rows[..., 1:] + rows[..., :-1]) / 2.0).sum(-1)


def unwrap(p: Any, discont: Any = None, axis: Any = -1, *, period: Any = 2 * np.pi) -> Any:
    result = np.array(p, np.result_type(np.asarray(p), period))
    if result.dtype.kind != "f":
        raise TypeError("in a kernel, `unwrap` takes a float for its period, and real phases")
    jumps, half = np.diff(np.moveaxis(np.asarray(p), axis, -1)), period / 2
    wrapped = np.mod(jumps + half, period) - half
    change = np.where((wrapped == -half) & (jumps > 0), half, wrapped) - jumps
    is_small = np.abs(jumps) < (half if discont is None else discont)
    np.moveaxis(result, axis, -1)[..., 1:] += np.where(is_small, 0, change).cumsum(-1)
    return result
