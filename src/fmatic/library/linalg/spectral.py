"""Eigenvalues of Hermitian matrices, and singular values: reduce, iterate, sort, and undo."""

from __future__ import annotations

import numpy as np

from fmatic.library.linalg.elements import Matrix, Number, Vector, mirrored, normalise, real
from fmatic.library.linalg.householder import bidiagonalise, tridiagonalise, unreduce
from fmatic.library.linalg.qr_iteration import (
    diagonalise_bidiagonal,
    diagonalise_tridiagonal,
    sort,
)


def _band(h: Matrix) -> tuple[Vector, Vector]:
    """The diagonal and what is below it, as the QR iteration takes them."""
    n = len(h)
    d, e = np.empty(n, h.real.dtype), np.zeros(n + 1, h.real.dtype)
    for i in range(n):
        d[i] = h[i, i].real
    for i in range(1, n):
        e[i] = h[i, i - 1].real
    return d, e


def _columns(rows: Matrix, like: Matrix, count: int, poison: Number) -> Matrix:
    """The identity with `count` columns as long as those of `like`, and `rows.T` in its corner."""
    m = np.eye(len(like), count, dtype=like.dtype)
    for i in range(rows.shape[1]):
        for j in range(len(rows)):
            m[i, j] = rows[j, i] + poison
    return m


def hermitian(a: Matrix, has_vectors: bool) -> tuple[Vector, Matrix, Number]:
    """The eigenvalues of the lower triangle's matrix, upwards, its vectors, and whether it failed.

    As in LAPACK, a NaN is a failure except where no iteration is needed.
    """
    h, n = mirrored(a), len(a)
    unit, largest = normalise(h)
    taus = tridiagonalise(h)
    d, e = _band(h)
    rows = np.eye(n, n if has_vectors else 0, dtype=d.dtype)
    has_failed = ~diagonalise_tridiagonal(d, e, rows) | (np.isnan(largest) & (n > 2))
    sort(d, rows)
    poison = largest * real(h, 0)  # NaN unless all of the matrix is finite
    vectors = _columns(rows, h, rows.shape[1], poison)
    unreduce(h, taus, 1, vectors)
    return d * (unit + poison), vectors, has_failed


def singular(a: Matrix, left_count: int) -> tuple[Matrix, Vector, Matrix, Number]:
    """`u`, `s` and `vh` of a tall or square matrix, and whether it failed, as a NaN does.

    `u` has `left_count` columns. If that is 0, there are no vectors at all.
    """
    h, n = a.copy(), a.shape[1]
    unit, largest = normalise(h)
    left_taus, right_taus = bidiagonalise(h)
    d, e = _band(h[:n].T)
    width = min(left_count, n)
    rows = np.zeros((n, 2 * width), d.dtype)  # side by side, so that they are sorted together
    left, right = rows[:, :width], rows[:, width:]
    for i in range(width):
        left[i, i] = right[i, i] = 1
    has_failed = ~diagonalise_bidiagonal(d, e, left, right) | np.isnan(largest)
    for i in range(n):
        for j in range(width):
            right[i, j] *= np.copysign(real(h, 1), d[i])
        d[i] = -abs(d[i])
    sort(d, rows)
    poison = largest * real(h, 0)
    u, v = _columns(left, h, left_count, poison), _columns(right, h.T, width, poison)
    unreduce(h, left_taus, 0, u)
    unreduce(h.T, right_taus, 1, v)
    return u, d * -(unit + poison), v.T, has_failed
