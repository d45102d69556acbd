"""`numpy.linalg` for one small matrix, written in the kernel language.

Rows are exchanged by selects and errors are raised only at the end, so that every item of a stack
runs the same instructions, and items can share a vector.
"""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.linalg import LinAlgError

Matrix = np.ndarray[Any, np.dtype[Any]]


def fence(x: Any) -> Any:
    """`fmatic.fence`, which the translator knows by its package and name."""
    return x


def _size(x: Any) -> Any:
    """What LAPACK compares to choose a pivot."""
    return abs(x.real) + abs(x.imag) if x.dtype.kind == "c" else abs(x)


def _exchange(m: Matrix, wanted: Any, upper: int, lower: int, first: int) -> None:
    for j in range(first, m.shape[1]):
        x, y = m[upper, j], m[lower, j]
        m[upper, j] = y if wanted else x
        m[lower, j] = x if wanted else y


def _eliminate(m: Matrix, rhs: Matrix) -> Any:
    """Makes `m` upper triangular, doing the same to `rhs`. Gives whether the sign has changed."""
    is_odd = np.False_
    for k in range(len(m)):
        for i in range(k + 1, len(m)):
            is_larger = _size(m[i, k]) > _size(m[k, k])
            _exchange(m, is_larger, k, i, k)
            _exchange(rhs, is_larger, k, i, 0)
            is_odd ^= is_larger
        pivot = m[k, k] if m[k, k] != 0 else 1
        for i in range(k + 1, len(m)):
            # A reciprocal or an FMA would leave rounding errors of a row that should vanish.
            factor = m[i, k] / pivot
            for j in range(k + 1, len(m)):
                m[i, j] -= fence(factor * m[k, j])
            for j in range(rhs.shape[1]):
                rhs[i, j] -= factor * rhs[k, j]
    return is_odd


def solve(a: Matrix, b: Matrix) -> Matrix:
    m, x = a.copy(), b.copy()
    _eliminate(m, x)
    is_singular = np.False_
    for k in range(len(m) - 1, -1, -1):
        is_singular |= m[k, k] == 0
        scale = 1 / m[k, k]
        for j in range(x.shape[1]):
            x[k, j] *= scale
        for i in range(k):
            for j in range(x.shape[1]):
                x[i, j] -= m[i, k] * x[k, j]
    if is_singular:
        raise LinAlgError("Singular matrix")
    return x


def solve_one(a: Matrix, b: Matrix) -> Matrix:
    return solve(a, b[:, None])[:, 0]


def inv(a: Matrix) -> Matrix:
    return solve(a, np.eye(len(a), dtype=a.dtype))


def det(a: Matrix) -> Any:
    m = a.copy()
    is_odd = _eliminate(m, m[:, :0])
    product = a.dtype.type(1)
    for k in range(len(m)):
        product *= m[k, k]
    return (-product if is_odd else product) + 0


def cholesky(a: Matrix) -> Matrix:
    lower = np.zeros_like(a)
    is_indefinite = np.False_
    for j in range(len(a)):
        square = a[j, j].real
        for k in range(j):
            square -= (lower[j, k] * lower[j, k].conjugate()).real
        is_indefinite |= square <= 0
        root = np.sqrt(square)
        scale = 1 / root
        lower[j, j] = root
        for i in range(j + 1, len(a)):
            rest = a[i, j]
            for k in range(j):
                rest -= lower[i, k] * lower[j, k].conjugate()
            lower[i, j] = rest * scale
    if is_indefinite:
        raise LinAlgError("Matrix is not positive definite")
    return lower
