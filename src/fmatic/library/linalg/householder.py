"""Householder reflections, and the reductions that are made of them.

A reflection is `I - tau v vᴴ`, with LAPACK's signs and storage: `v` starts with a 1 that is not
stored, and its other elements take the place of the column that it clears.
"""

from __future__ import annotations

import numpy as np

from fmatic.library.linalg.elements import (
    Matrix,
    Number,
    Vector,
    larger_part,
    over,
    real,
    squared,
    times,
    unit_of,
)


def _reflections(m: Matrix, rows: int, columns: int) -> int:
    """How many it takes to clear `columns`. Reflecting one element only serves to make it real."""
    return min(columns, rows if m.dtype.kind == "c" else rows - 1)


def _reciprocal(x: Number) -> Number:
    """Of a number whose real part is the larger. Smith's way rounds only once if it is real."""
    if x.dtype.kind != "c":
        return 1 / x
    slope = x.imag / x.real
    part = 1 / (x.real + x.imag * slope)
    return x.dtype.type(complex(part, -slope * part))


def _clear_column(h: Matrix, column: int, first: int) -> Number:
    """Reflects the column, from row `first` down, onto a real first element. Gives `tau`."""
    head = h[first, column]
    rest = abs(head.imag)
    for i in range(first + 1, len(h)):
        rest = np.maximum(rest, larger_part(h[i, column]))
    unit = unit_of(np.maximum(rest, abs(head.real)))
    shrink = 1 / unit
    scaled = times(head, shrink)
    total = squared(scaled)
    for i in range(first + 1, len(h)):
        total += squared(times(h[i, column], shrink))
    is_clear = rest == 0
    # A clear column is not reflected. `scaled` is under 2, so 3 keeps its `gap` away from zero.
    beta = real(h, 3) if is_clear else -np.copysign(np.sqrt(total), scaled.real)
    gap = scaled - beta
    inverse = _reciprocal(gap)
    for i in range(first + 1, len(h)):
        h[i, column] = times(h[i, column], shrink) * inverse
    h[first, column] = head.real if is_clear else beta * unit
    tau = over(gap, -beta)
    return h.dtype.type(0) if is_clear else tau


def _reflect(h: Matrix, column: int, first: int, tau: Number, m: Matrix, start: int) -> None:
    """Applies the reflection in a column of `h` to the columns of `m` from `start` on."""
    for j in range(start, m.shape[1]):
        total = m[first, j]
        for i in range(first + 1, len(h)):
            total += h[i, column].conjugate() * m[i, j]
        total *= tau
        m[first, j] -= total
        for i in range(first + 1, len(h)):
            m[i, j] -= h[i, column] * total


def unreduce(h: Matrix, taus: Vector, offset: int, m: Matrix, is_identity: bool = False) -> None:
    """Multiplies `m` by the product of the reflections, which start `offset` below the diagonal."""
    count = _reflections(h, len(h) - offset, len(taus))
    for step in range(count):
        k = count - 1 - step
        _reflect(h, k, k + offset, taus[k], m, k + offset if is_identity else 0)


def triangularise(h: Matrix) -> Vector:
    """Leaves `R` of the QR factorisation on and above the diagonal. Gives each `tau`."""
    taus = np.zeros(min(h.shape), h.dtype)
    for k in range(_reflections(h, len(h), h.shape[1])):
        tau = taus[k] = _clear_column(h, k, k)
        _reflect(h, k, k, tau.conjugate(), h, k + 1)
    return taus


def bidiagonalise(h: Matrix) -> tuple[Vector, Vector]:
    """Makes a tall matrix `Q B Pᵀ`, with `B` real and upper bidiagonal.

    Gives each `tau` of `Q`, whose reflections are in `h`, and of `P`, whose are in `h.T`.
    """
    n = h.shape[1]
    left, right = np.zeros(n, h.dtype), np.zeros(n, h.dtype)
    for k in range(_reflections(h, len(h), n)):
        tau = left[k] = _clear_column(h, k, k)
        _reflect(h, k, k, tau.conjugate(), h, k + 1)
        if k < _reflections(h, n - 1, n):
            tau = right[k] = _clear_column(h.T, k, k + 1)
            _reflect(h.T, k, k + 1, tau.conjugate(), h.T, k + 1)
    return left, right


def tridiagonalise(h: Matrix) -> Vector:
    """Makes a Hermitian matrix `Q T Qᴴ`, with `T` real, using only its lower triangle."""
    n = len(h)
    taus, v, w = np.zeros(n, h.dtype), np.empty(n, h.dtype), np.empty(n, h.dtype)
    for k in range(_reflections(h, n - 1, n)):
        tau = taus[k] = _clear_column(h, k, k + 1)
        v[k + 1] = 1
        for i in range(k + 2, n):
            v[i] = h[i, k]
        for i in range(k + 1, n):
            along = v[i]
            total = times(along, h[i, i].real)
            for j in range(k + 1, i):
                total += h[i, j] * v[j]
                w[j] += h[i, j].conjugate() * along
            w[i] = total
        overlap = real(h, 0)
        for i in range(k + 1, n):
            overlap += (v[i].conjugate() * w[i]).real
        overlap *= squared(tau) / 2
        for i in range(k + 1, n):
            w[i] = tau * w[i] - times(v[i], overlap)
        for i in range(k + 1, n):
            along, across = v[i], w[i]
            for j in range(k + 1, i + 1):
                h[i, j] = h[i, j] - along * w[j].conjugate() - across * v[j].conjugate()
    return taus
