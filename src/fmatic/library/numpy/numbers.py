"""Tests of numbers, and elementwise functions that are a few steps of others."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from fmatic.library.primitives import derivative_order, steered

# sin(x) / x in powers of x², highest first. Below 1, the quotient's own derivatives would cancel.
_SINC = tuple((-1) ** k / math.factorial(2 * k + 1) for k in range(11, -1, -1))


def array_equal(a1: Any, a2: Any, equal_nan: Any = False) -> Any:
    a, b = np.asarray(a1), np.asarray(a2)
    if a.shape != b.shape:
        return False
    return bool(((a == b) | (equal_nan & (a != a) & (b != b))).all())


def iscomplexobj(x: Any) -> Any:
    return np.asarray(x).dtype.kind == "c"


def isrealobj(x: Any) -> Any:
    return not iscomplexobj(x)


def iscomplex(x: Any) -> Any:
    return np.not_equal(np.imag(x), 0)


def isreal(x: Any) -> Any:
    return np.imag(x) == 0


def isposinf(x: Any) -> Any:
    return np.isinf(x) & ~np.signbit(x)


def isneginf(x: Any) -> Any:
    return np.isinf(x) & np.signbit(x)


def nan_to_num(
    x: Any, copy: Any = True, nan: Any = 0.0, posinf: Any = None, neginf: Any = None
) -> Any:
    result = np.array(x) if copy else np.asarray(x)
    if result.dtype.kind in ("f", "c"):
        largest = np.finfo(result.dtype).max
        high, low = largest if posinf is None else posinf, -largest if neginf is None else neginf
        for part in (result.real, result.imag) if iscomplexobj(result) else (result,):
            bounded = np.where(isposinf(part), high, np.where(isneginf(part), low, part))
            part[...] = np.where(part != part, nan, bounded)
    return result if result.ndim else result[()]


def _larger_and_gap(x1: Any, x2: Any) -> Any:
    """The gap is never positive, and is smooth where they tie. Last comes the result's dtype."""
    dtype = np.hypot(x1, x2).dtype
    wide = np.promote_types(dtype, np.float32)
    a, b = np.asarray(x1, dtype).astype(wide), np.asarray(x2, dtype).astype(wide)
    larger, smaller = np.where(a > b, a, b), np.where(a > b, b, a)
    return larger, np.where((a == b) & np.isinf(a), 0, smaller - larger), dtype


def logaddexp(x1: Any, x2: Any) -> Any:
    larger, gap, dtype = _larger_and_gap(x1, x2)
    return (larger + np.log1p(np.exp(gap))).astype(dtype)


def logaddexp2(x1: Any, x2: Any) -> Any:
    larger, gap, dtype = _larger_and_gap(x1, x2)
    return (larger + np.log1p(np.exp2(gap)) * 1.4426950408889634).astype(dtype)


def float_power(x1: Any, x2: Any) -> Any:
    dtype = np.result_type(x1, x2, np.float64)
    return np.power(np.asarray(x1, dtype), np.asarray(x2, dtype))


def divmod(x1: Any, x2: Any) -> Any:
    return np.floor_divide(x1, x2), np.remainder(x1, x2)


def sinc(x: Any) -> Any:
    angle = np.pi * np.asarray(x)
    result = np.where(angle == 0, 1, np.sin(angle) / angle)[()]
    if not derivative_order():
        return result
    series = _SINC[0]
    for coefficient in _SINC[1:]:
        series = series * (angle * angle) + coefficient
    return steered(result, np.where(abs(angle) < 1, series, result)[()])
