"""Divisors and multiples."""

from __future__ import annotations

from typing import Any

import numpy as np


def _divisor(a: Any, b: Any) -> Any:
    """On magnitudes, which uint64 holds for any signed integer."""
    x, y = _magnitude(a), _magnitude(b)
    while y:
        x, y = y, x % y
    return x


def _magnitude(value: Any) -> Any:
    bits = value.astype(np.uint64)
    return np.negative(bits) if value < 0 else bits


def _multiple(a: Any, b: Any) -> Any:
    divisor = _divisor(a, b)
    return np.multiply(_magnitude(a) // divisor, _magnitude(b)) if divisor else divisor


def _each(function: Any, x1: Any, x2: Any) -> Any:
    if np.bitwise_and(x1, x2).dtype.kind == "b":  # which itself refuses floats
        raise TypeError("`gcd` and `lcm` take integers")
    result = np.asarray(np.bitwise_and(x1, x2) & 0)
    a, b = np.asarray(result + x1), np.asarray(result + x2)
    for index in np.ndindex(result.shape):
        result[index] = function(a[index], b[index]).astype(result.dtype)
    return result[()]


def gcd(x1: Any, x2: Any, /) -> Any:
    return _each(_divisor, x1, x2)


def lcm(x1: Any, x2: Any, /) -> Any:
    return _each(_multiple, x1, x2)
