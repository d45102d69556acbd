"""The matrix exponential, by a Taylor series and repeated squaring.

The identity is kept apart from the rest for as long as that is the smaller way to write an element,
as `expm1` does. A matrix that is scaled down more than it needs then loses no digits, so its norm
alone can choose the scaling.
"""

from __future__ import annotations

import math

import numpy as np

from fmatic.library.linalg.elements import Matrix, Number, real, size, times
from fmatic.library.primitives import steered, stop_gradient

_STRIDE = 4  # powers that are kept, for Paterson and Stockmeyer's evaluation
_TERMS = tuple(1 / math.factorial(k) for k in range(1, _STRIDE * _STRIDE + 1))
_RADIUS = 0.78  # of the norm, within which those terms leave an error of under half an ulp


def _shrinking(a: Matrix) -> Number:
    """A power of two that takes `a` within the radius, or NaN if none does."""
    share = real(a, 2.0**-32)  # so that no sum overflows
    norm = real(a, 0)
    for i in range(len(a)):
        row = real(a, 0)
        for j in range(len(a)):
            row += size(times(a[i, j], share))
        norm = np.maximum(norm, row)
    shrink = 1 + norm * 0
    while norm * shrink > _RADIUS * share:
        shrink *= 0.5
    return shrink


def _series(a: Matrix, shrink: Number) -> Matrix:
    """`exp(a * shrink) - I`."""
    n = len(a)
    powers = np.empty((_STRIDE, n, n), a.dtype)
    for i in range(n):
        for j in range(n):
            powers[0, i, j] = times(a[i, j], shrink)
    for k in range(1, _STRIDE):
        powers[k] = powers[k - 1] @ powers[0]
    terms, total = np.array(_TERMS, a.real.dtype), np.zeros((n, n), a.dtype)
    for step in range(_STRIDE):
        first = (_STRIDE - 1 - step) * _STRIDE
        if step:
            total[:] = total @ powers[_STRIDE - 1]
        for i in range(n):
            for j in range(n):
                x = total[i, j]
                for k in range(_STRIDE):
                    x += times(powers[_STRIDE - 1 - k, i, j], terms[first + _STRIDE - 1 - k])
                total[i, j] = x
    return total


def _is_triangular(a: Matrix) -> Number:
    is_lower = is_upper = np.True_
    for i in range(len(a)):
        for j in range(i):
            is_lower &= a[j, i] == 0
            is_upper &= a[i, j] == 0
    return is_lower | is_upper


def exponential(a: Matrix) -> Matrix:
    n, shrink = len(a), _shrinking(stop_gradient(a))
    rest = _series(a, shrink)
    ones = np.ones(n, a.real.dtype)  # the power so far is `rest + diag(ones)`
    while shrink < 1:
        shrink *= 2
        for i in range(n):
            if rest[i, i].real < -0.5:
                rest[i, i], ones[i] = rest[i, i] + ones[i], 0
        square = (rest @ rest).copy()
        for i in range(n):
            for j in range(n):
                rest[i, j] = square[i, j] + times(rest[i, j], ones[i] + ones[j])
    for i in range(n):
        rest[i, i] += ones[i]
    if _is_triangular(a):  # whose diagonal is known to the last digit
        for i in range(n):
            rest[i, i] = steered(np.exp(a[i, i]), rest[i, i])
    return rest
