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
from fmatic.library.primitives import at_most, fence, has_second_opinion

_LARGEST_UNBLOCKED = 96  # rows; up to here a matrix stays in the nearer caches
_LARGEST_UNBLOCKED_CHOLESKY = 48  # whose sums, outside lanes, wait for one term at a time
_BLOCK = 32  # columns
_WIDE = 1 << 12  # rounding errors for each row, under which a drop-in asks NumPy about a pivot


def _subtract_product(c: Matrix, a: Matrix, b: Matrix) -> None:
    """Neither factor shares memory with `c`."""
    if c.dtype.kind == "c":  # for which `@` has better code than these loops, despite its temporary
        c -= a @ b
        return
    for i in range(len(c)):
        for j in range(c.shape[1]):
            total = c[i, j]
            for k in range(len(b)):
                total -= a[i, k] * b[k, j]
            c[i, j] = total


def _by_columns(m: Matrix) -> Matrix:
    """A copy in which the long columns of a block lie along the vectors."""
    return m.T.copy().T


def eliminate(m: Matrix, rhs: Matrix) -> Number:
    """LU with row pivoting, in place. Exchanges the rows of `rhs` too, and gives the parity."""
    if at_most(len(m), _LARGEST_UNBLOCKED):
        return _eliminate_columns(m, rhs)
    is_odd: Number = np.False_
    for start in range(0, len(m), _BLOCK):
        stop = min(start + _BLOCK, len(m))
        block = _by_columns(m[start:, start:stop])
        is_odd ^= _eliminate_columns(block, m[start:], rhs[start:])
        upper = m[start:stop, stop:].copy()
        _substitute_rows(block, upper, True)
        m[start:, start:stop], m[start:stop, stop:] = block, upper
        _subtract_product(m[stop:, stop:], block[stop - start :].copy(), upper)
    return is_odd


def _eliminate_columns(m: Matrix, *others: Matrix) -> Number:
    n, width = m.shape
    is_odd: Number = np.False_
    for k in range(min(n - 1, width)):
        best, largest = k, size(m[k, k])
        for i in range(k + 1, n):
            if size(m[i, k]) > largest:
                best, largest = i, size(m[i, k])
        for i in range(k + 1, n):
            if i == best:
                for each in (m, *others):
                    exchange(each, k, i)
        is_odd ^= best != k
        pivot = m[k, k] if largest != 0 else m.dtype.type(1)
        for i in range(k + 1, n):
            # A reciprocal or an FMA would leave rounding errors of a row that should vanish.
            factor = m[i, k] = quotient(m[i, k], pivot)
            for j in range(k + 1, width):
                m[i, j] -= fence(factor * m[k, j])
    return is_odd


def has_lost_pivot(lu: Matrix) -> Number:
    """Whether a pivot is zero, or no larger than the rounding errors that went into it.

    LAPACK calls a matrix singular when such a pivot happens to come out as zero, which depends on
    the order of its sums. This test covers the other orders too. A pivot that has lost some digits
    passes its likely relative error on to the terms that were divided by it.
    """
    if has_second_opinion():
        return _has_small_pivot(lu)
    is_lost, level = np.False_, _noise_level(lu)
    errors = np.empty(len(lu), lu.real.dtype)
    for k in range(len(lu)):
        own = inherited = real(lu, 0)
        for j in range(k):
            factor, above = size(lu[k, j]), size(lu[j, k])
            own += factor * (above * level)
            inherited += factor * (above * errors[j])
        is_lost |= (lu[k, k] == 0) | (size(lu[k, k]) < own + inherited)
        errors[k] = own / (size(lu[k, k]) * len(lu)) if k else own
    return is_lost


def _has_small_pivot(lu: Matrix) -> Number:
    """A wider and cheaper test. No factor is above 1, so a column's errors scale with its top."""
    is_small = np.False_
    for k in range(len(lu)):
        top = real(lu, 0)
        for j in range(k):
            top += size(lu[j, k])
        is_small |= (lu[k, k] == 0) | (size(lu[k, k]) < top * _noise_level(lu))
    return is_small


def _noise_level(m: Matrix) -> Number:
    return np.finfo(m.dtype).eps * real(m, (_WIDE if has_second_opinion() else 4) * len(m))


def substitute(lower: Matrix, x: Matrix, has_unit_diagonal: bool) -> None:
    """Solves with a lower triangle, in place."""
    if at_most(len(x), _LARGEST_UNBLOCKED):
        _substitute_rows(lower, x, has_unit_diagonal)
        return
    for start in range(0, len(x), _BLOCK):
        stop = min(start + _BLOCK, len(x))
        _substitute_rows(lower[start:, start:], x[start:stop], has_unit_diagonal)
        _subtract_product(x[stop:], lower[stop:, start:stop], x[start:stop].copy())


def _substitute_rows(lower: Matrix, x: Matrix, has_unit_diagonal: bool) -> None:
    for i in range(len(x)):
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
    n, lower = len(a), np.zeros(a.shape, a.dtype)
    if at_most(n, _LARGEST_UNBLOCKED_CHOLESKY):
        return lower, _cholesky_columns(a, lower, a, 0)
    is_indefinite: Number = np.False_
    for start in range(0, n, _BLOCK):
        stop = min(start + _BLOCK, n)
        rest, across = a[start:, start:stop].copy(), lower[start:stop, :start].T.conj().copy()
        _subtract_product(rest, lower[start:, :start], across)
        block = np.zeros(rest.shape[::-1], a.dtype).T
        is_indefinite |= _cholesky_columns(_by_columns(rest), block, a, start)
        lower[start:, start:stop] = block
    return lower, is_indefinite


def _cholesky_columns(rest: Matrix, lower: Matrix, a: Matrix, start: int) -> Number:
    """`rest` is some columns of `a` from `start` on, less what the earlier ones account for."""
    is_indefinite = np.False_
    for j in range(rest.shape[1]):
        square = rest[j, j].real
        for k in range(j):
            square -= squared(lower[j, k])
        is_indefinite |= (square <= 0) | (square < a[start + j, start + j].real * _noise_level(a))
        root = np.sqrt(square)
        shrink = 1 / root
        lower[j, j] = root
        for i in range(j + 1, len(rest)):
            total = rest[i, j]
            for k in range(j):
                total -= lower[i, k] * lower[j, k].conjugate()
            lower[i, j] = times(total, shrink)
    return is_indefinite
