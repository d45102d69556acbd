"""Gaussian elimination, Cholesky's factorisation, and solving with their triangles."""

from __future__ import annotations

import numpy as np

from fmatic.library.linalg.elements import (
    Matrix,
    Number,
    exchange,
    quotient,
    real,
    size,
    squared,
    times,
)
from fmatic.library.primitives import fence


def eliminate(m: Matrix, rhs: Matrix) -> Number:
    """LU with row pivoting, in place. Exchanges the rows of `rhs` too, and gives the parity."""
    n = len(m)
    is_odd: Number = np.False_
    for k in range(n - 1):
        best, largest = k, size(m[k, k])
        for i in range(k + 1, n):
            if size(m[i, k]) > largest:
                best, largest = i, size(m[i, k])
        for i in range(k + 1, n):
            if i == best:
                exchange(m, k, i)
                exchange(rhs, k, i)
        is_odd ^= best != k
        pivot = m[k, k] if largest != 0 else m.dtype.type(1)
        for i in range(k + 1, n):
            # A reciprocal or an FMA would leave rounding errors of a row that should vanish.
            factor = m[i, k] = quotient(m[i, k], pivot)
            for j in range(k + 1, n):
                m[i, j] -= fence(factor * m[k, j])
    return is_odd


def has_lost_pivot(lu: Matrix) -> Number:
    """Whether a pivot is zero, or no larger than the rounding errors that went into it.

    LAPACK calls a matrix singular when such a pivot happens to come out as zero, which depends on
    the order of its sums. This test covers the other orders too.
    """
    is_lost = np.False_
    for k in range(len(lu)):
        noise = real(lu, 0)
        for j in range(k):
            noise += size(lu[k, j]) * size(lu[j, k] * _noise_level(lu))
        is_lost |= (lu[k, k] == 0) | (size(lu[k, k]) < noise)
    return is_lost


def _noise_level(m: Matrix) -> Number:
    return np.finfo(m.dtype).eps * real(m, 4 * len(m))


def substitute(lower: Matrix, x: Matrix, has_unit_diagonal: bool) -> None:
    """Solves with a lower triangle, in place."""
    for i in range(len(lower)):
        for k in range(i):
            factor = lower[i, k]
            for j in range(x.shape[1]):
                x[i, j] -= factor * x[k, j]
        if not has_unit_diagonal:
            pivot = lower[i, i]
            for j in range(x.shape[1]):
                x[i, j] = quotient(x[i, j], pivot)


def substitute_back(upper: Matrix, x: Matrix, has_unit_diagonal: bool) -> None:
    substitute(upper[::-1, ::-1], x[::-1], has_unit_diagonal)


def solved(a: Matrix, b: Matrix) -> tuple[Matrix, Number]:
    """The solution, and whether `a` is singular."""
    lu, x = a.copy(), b.copy()
    eliminate(lu, x)
    substitute(lu, x, True)
    substitute_back(lu, x, False)
    return x, has_lost_pivot(lu)


def cholesky_lower(a: Matrix) -> tuple[Matrix, Number]:
    """From the lower triangle. Also gives whether a pivot is negative, or lost in rounding."""
    lower = np.zeros(a.shape, a.dtype)
    is_indefinite = np.False_
    for j in range(len(a)):
        square = a[j, j].real
        for k in range(j):
            square -= squared(lower[j, k])
        is_indefinite |= (square <= 0) | (square < a[j, j].real * _noise_level(a))
        root = np.sqrt(square)
        shrink = 1 / root
        lower[j, j] = root
        for i in range(j + 1, len(a)):
            rest = a[i, j]
            for k in range(j):
                rest -= lower[i, k] * lower[j, k].conjugate()
            lower[i, j] = times(rest, shrink)
    return lower, is_indefinite
