"""Convolutions, polynomials and windows."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from fmatic.library.primitives import each

_ASYMPTOTIC_FROM = 20.0  # where that series' least term is under an ulp


def _convolved(a: Any, v: Any, mode: Any, is_late: Any) -> Any:
    """With `is_late`, the middle of an even length is taken one place later."""
    if mode not in ("full", "same", "valid"):
        raise ValueError("`mode` must be 'full', 'same' or 'valid'")
    if a.ndim != 1 or v.ndim != 1 or len(a) == 0 or len(v) == 0:
        raise ValueError("both arrays must be vectors, and not empty")
    n, m, taps = len(a), len(v), v[::-1].copy()
    short = min(n, m)
    first = 0 if mode == "full" else short - 1 if mode == "valid" else (short - 1 + is_late) // 2
    count = n + m - 1 if mode == "full" else max(n, m) - (short - 1 if mode == "valid" else 0)
    result = np.empty(count, np.result_type(a, v))
    # Between these, every tap meets an element, and neighbouring sums go in lanes together.
    start, whole = m - 1 - first, max(n - m + 1, 0)
    for i in range(whole):
        result[start + i] = np.dot(a[i : i + m], taps)
    for edge in range(count - whole):
        at = edge if edge < start else edge + whole
        shift = at - start
        low, high = max(shift, 0), min(shift + m, n)
        result[at] = np.dot(a[low:high], taps[low - shift : high - shift])
    return result


def convolve(a: Any, v: Any, mode: Any = "full") -> Any:
    return _convolved(np.atleast_1d(a), np.atleast_1d(v), mode, 0)


def correlate(a: Any, v: Any, mode: Any = "valid") -> Any:
    signal, pattern = np.asarray(a), np.asarray(v)
    return _convolved(signal, np.flip(pattern).conj(), mode, int(pattern.size > signal.size))


def polyval(p: Any, x: Any) -> Any:
    coefficients, points = np.asarray(p), np.asarray(x)
    if coefficients.ndim != 1:
        raise ValueError("in a kernel, the coefficients must be a vector")
    result = np.empty_like(points, np.result_type(points, coefficients))
    for index in np.ndindex(points.shape):
        y = result.dtype.type(0)
        for coefficient in coefficients:
            y = np.add(np.multiply(y, points[index]), coefficient)
        result[index] = y
    return result[()]


def _positions(M: Any) -> tuple[Any, Any]:
    """Of a window's points from its middle, and of its ends."""
    return np.arange(max(M, 0)) * 2.0 + (1 - M), max(M - 1, 1)


def hanning(M: Any) -> Any:
    n, end = _positions(M)
    return 0.5 + 0.5 * np.cos(np.pi * n / end)


def hamming(M: Any) -> Any:
    n, end = _positions(M)
    return 0.54 + 0.46 * np.cos(np.pi * n / end)


def blackman(M: Any) -> Any:
    n, end = _positions(M)
    return 0.42 + 0.5 * np.cos(np.pi * n / end) + 0.08 * np.cos(2.0 * np.pi * n / end)


def bartlett(M: Any) -> Any:
    n, end = _positions(M)
    return 1 - np.abs(n) / end


def kaiser(M: Any, beta: Any) -> Any:
    n, end = _positions(M)
    shape = float(beta) if len(n) > 1 else 0.0
    return i0(shape * np.sqrt(1 - np.square(n / end))) / _i0(shape)


def i0(x: Any) -> Any:
    values = np.asarray(x)
    if values.dtype.kind == "c":
        raise TypeError("`i0` takes real numbers")
    return np.asarray(each(_i0, values.dtype if values.dtype.kind == "f" else float, values))


def _i0(x: Any) -> Any:
    """The modified Bessel function, by its power series or else its asymptotic one."""
    size = abs(float(x))
    is_large = size > _ASYMPTOTIC_FROM
    term = total = 1.0
    k = 1
    while term > total * 2.0**-54:
        term *= (2 * k - 1) ** 2 / (8 * k * size) if is_large else (size / (2 * k)) ** 2
        total, k = total + term, k + 1
    return math.exp(size) * (total / math.sqrt(math.tau * size)) if is_large else total
