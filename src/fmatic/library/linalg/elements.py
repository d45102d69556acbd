"""Arithmetic on single elements and rows, the same for real and complex matrices."""

from __future__ import annotations

from typing import Any

import numpy as np

from fmatic.library.primitives import binade

Matrix = np.ndarray[Any, np.dtype[Any]]
Vector = np.ndarray[Any, np.dtype[Any]]
Number = Any  # a NumPy scalar


def real(like: Matrix, value: float) -> Number:
    """`value` in the precision of `like`."""
    return like.real.dtype.type(value)


def size(x: Number) -> Number:
    """Within a factor of two of `abs(x)`, and cheaper. LAPACK chooses pivots by it."""
    return abs(x.real) + abs(x.imag) if x.dtype.kind == "c" else abs(x)


def larger_part(x: Number) -> Number:
    """Like `size`, but it cannot overflow."""
    return np.maximum(abs(x.real), abs(x.imag)) if x.dtype.kind == "c" else abs(x)


def squared(x: Number) -> Number:
    return x.real * x.real + x.imag * x.imag if x.dtype.kind == "c" else x * x


def times(x: Number, factor: Number) -> Number:
    """By a real factor, which NumPy would first make complex."""
    if x.dtype.kind == "c":
        return x.dtype.type(complex(x.real * factor, x.imag * factor))
    return x * factor


def over(x: Number, divisor: Number) -> Number:
    """By a real divisor."""
    if x.dtype.kind == "c":
        return x.dtype.type(complex(x.real / divisor, x.imag / divisor))
    return x / divisor


def quotient(x: Number, divisor: Number) -> Number:
    """`x / divisor`. NumPy's complex division overflows for a subnormal divisor."""
    if divisor.dtype.kind != "c":
        return x / divisor
    shrink = 1 / unit_of(larger_part(divisor))
    scaled = times(divisor, shrink)
    return times(x * times(scaled.conjugate(), 1 / squared(scaled)), shrink)


def unit_of(magnitude: Number) -> Number:
    """A power of two near `magnitude`, whose reciprocal is exact."""
    unit, least = binade(magnitude), np.finfo(magnitude.dtype).tiny
    return unit if unit > least else least


def headroom(like: Matrix) -> Number:
    """The largest power of two of which a billion squares can be summed."""
    return real(like, 2.0 ** (np.finfo(like.dtype).maxexp // 2 - 16))


def normalise(m: Matrix) -> tuple[Number, Number]:
    """Scales `m` exactly, so that its largest element is near `headroom`.

    No square overflows then, and as few as possible underflow. Gives the factor that undoes it, and
    that largest element as it was, which is NaN if any is.
    """
    largest = real(m, 0)
    for i in range(len(m)):
        row = real(m, 0)
        for j in range(m.shape[1]):
            row = np.maximum(row, larger_part(m[i, j]))
        largest = np.maximum(largest, row)
    unit = unit_of(largest * (1 / headroom(m)))
    shrink = 1 / unit
    for i in range(len(m)):
        for j in range(m.shape[1]):
            m[i, j] = times(m[i, j], shrink)
    return unit, largest


def exchange(m: Matrix, upper: int, lower: int) -> None:
    for j in range(m.shape[1]):
        m[upper, j], m[lower, j] = m[lower, j], m[upper, j]


def mirrored(a: Matrix) -> Matrix:
    """The Hermitian matrix that has the lower triangle of `a`."""
    m = np.empty(a.shape, a.dtype)
    for i in range(len(a)):
        for j in range(i):
            m[i, j], m[j, i] = a[i, j], a[i, j].conjugate()
        m[i, i] = a[i, i].real
    return m
