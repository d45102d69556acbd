"""Tests of numbers, and elementwise functions that are a few steps of others."""

from __future__ import annotations

from typing import Any

import numpy as np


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


def _as_floats(x1: Any, x2: Any) -> Any:
    """Both in the type that a ufunc of floats computes in, and the type of its result."""
    dtype = np.hypot(x1, x2).dtype
    wide = np.promote_types(dtype, np.float32)
    return np.asarray(x1, dtype).astype(wide), np.asarray(x2, dtype).astype(wide), dtype


def logaddexp(x1: Any, x2: Any) -> Any:
    a, b, dtype = _as_floats(x1, x2)
    gap = np.where(a == b, 0, -np.abs(a - b))  # of equal infinities too
    return (np.maximum(a, b) + np.log1p(np.exp(gap))).astype(dtype)


def logaddexp2(x1: Any, x2: Any) -> Any:
    a, b, dtype = _as_floats(x1, x2)
    gap = np.where(a == b, 0, -np.abs(a - b))
    return (np.maximum(a, b) + np.log1p(np.exp2(gap)) * 1.4426950408889634).astype(dtype)


def float_power(x1: Any, x2: Any) -> Any:
    dtype = np.result_type(x1, x2, np.float64)
    return np.power(np.asarray(x1, dtype), np.asarray(x2, dtype))


def divmod(x1: Any, x2: Any) -> Any:
    return np.floor_divide(x1, x2), np.remainder(x1, x2)


def sinc(x: Any) -> Any:
    angle = np.pi * np.asarray(x)
    return np.where(angle == 0, 1, np.sin(angle) / angle)[()]
