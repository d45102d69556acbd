"""The implicitly shifted QR iteration, for tridiagonal and for bidiagonal matrices.

`d` is the diagonal, and `e[i]` couples `d[i - 1]` with `d[i]`. Both come from a matrix that has
been through `normalise`. Each sweep chases a bulge down the last block that has not yet split off,
until `e[last]` is negligible. Vectors are rows, and may have no elements if they are not wanted.
"""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from fmatic.library.linalg.elements import Matrix, Number, Vector, exchange, headroom, real

_MOST_SWEEPS = 30  # for one value; it takes two or three
_SWEEPS_A_ROW = 3  # more, where a graded matrix loses the shift until its top has split off
_PATIENCE = 4  # sweeps, after which more counts as negligible


def _rotation(f: Number, g: Number) -> tuple[Number, Number, Number]:
    """The cosine and sine that turn `(f, g)` into `(r, 0)`, and `r`."""
    square, kind = f * f + g * g, np.finfo(f.dtype)
    r = np.sqrt(square)
    shrink = r * (1 / square)  # whose division need not wait for the root
    cosine, sine = f * shrink, g * shrink
    if square < kind.tiny / kind.eps:
        cosine, sine, r = f.dtype.type(1), f.dtype.type(0), f
    return cosine, sine, r


def _rotate(vectors: Matrix, i: int, cosine: Number, sine: Number) -> None:
    # Just above a power of two a square root rounds down, which a cluster would add up.
    excess = (cosine * cosine - 1 + sine * sine) / 2
    cosine, sine = cosine - cosine * excess, sine - sine * excess
    for j in range(vectors.shape[1]):
        x, y = vectors[i, j], vectors[i + 1, j]
        vectors[i, j], vectors[i + 1, j] = cosine * x + sine * y, cosine * y - sine * x


def _tolerance(d: Vector, sweep: int) -> Number:
    """Squared. In a cluster, the shift's own rounding can hold `e` at a few ulps, so it widens."""
    ulps = real(d, 0.5) if sweep < _PATIENCE else real(d, min(sweep, _MOST_SWEEPS) - _PATIENCE + 1)
    return np.square(ulps * np.finfo(d.dtype).eps)


def _couples(d: Vector, e: Vector, i: int, tolerance: Number) -> Number:
    """Whether `e[i]` matters beside its neighbours. The floor keeps a bulge from underflowing."""
    return e[i] * e[i] > abs(d[i - 1] * d[i]) * tolerance + 1 / headroom(d)


def _block_start(d: Vector, e: Vector, last: int, tolerance: Number) -> tuple[int, Number, Number]:
    """Where the block that ends at `last` starts, and its first `d` and `e`. Splits it off."""
    start, diagonal, coupling = 0, d[0], e[1]
    for i in range(1, last):
        if not _couples(d, e, i, tolerance):
            start, diagonal, coupling = i, d[i], e[i + 1]
            e[i] = 0
    return start, diagonal, coupling


def _tridiagonal_sweep(d: Vector, e: Vector, last: int, sweep: int, vectors: Matrix) -> None:
    """With Wilkinson's shift, which finishes a block of two at once."""
    start, first, _ = _block_start(d, e, last, _tolerance(d, sweep))
    half, square = (d[last - 1] - d[last]) / 2, e[last] * e[last]
    g = (first - d[last]) + square / (half + np.copysign(np.sqrt(half * half + square), half))
    cosine, sine, moved = real(d, 1), real(d, 1), real(d, 0)
    for i in range(last):
        if i >= start:
            coupling = cosine * e[i + 1]
            cosine, sine, r = _rotation(g, sine * e[i + 1])
            e[i] = r if i > start else real(d, 0)
            diagonal = d[i] - moved
            r = (d[i + 1] - diagonal) * sine + 2 * coupling * cosine
            moved, g = sine * r, cosine * r - coupling
            d[i] = diagonal + moved
            _rotate(vectors, i, cosine, sine)
    d[last] -= moved
    e[last] = g if start < last - 1 else real(d, 0)


def _iterate(run_sweep: Callable[..., None], d: Vector, e: Vector, *vectors: Matrix) -> Number:
    """Leaves the values in `d`. Gives whether they all converged."""
    has_converged = np.True_
    for step in range(len(d) - 1):
        last = len(d) - 1 - step
        for sweep in range(_MOST_SWEEPS + _SWEEPS_A_ROW * len(d)):
            if not _couples(d, e, last, _tolerance(d, sweep)):
                break
            run_sweep(d, e, last, sweep, *vectors)
        has_converged &= ~_couples(d, e, last, _tolerance(d, _MOST_SWEEPS))
    return has_converged


def diagonalise_tridiagonal(d: Vector, e: Vector, vectors: Matrix) -> Number:
    return _iterate(_tridiagonal_sweep, d, e, vectors)


def _is_near_singular(d: Vector, e: Vector, start: int, last: int, clears: bool) -> Number:
    """Whether an element of the block's diagonal is lost beside the rest, which stops a bulge."""
    largest = abs(d[last])
    for i in range(last):
        larger = abs(d[i]) + abs(e[i + 1])
        if i >= start and larger > largest:
            largest = larger
    is_found = np.False_
    for i in range(last + 1):
        is_lost = (abs(d[i]) <= largest * np.finfo(d.dtype).eps) & (i >= start)
        is_found |= is_lost
        d[i] = real(d, 0) if is_lost & clears else d[i]
    return is_found


def _least_singular_value(f: Number, g: Number, h: Number) -> Number:
    """Of `[[f, g], [0, h]]`."""
    total, difference = abs(f) + abs(h), abs(f) - abs(h)
    twice_largest = np.sqrt(total * total + g * g) + np.sqrt(difference * difference + g * g)
    return 2 * abs(f * h) / twice_largest


def _bidiagonal_sweep(
    d: Vector, e: Vector, last: int, sweep: int, left: Matrix, right: Matrix
) -> None:
    """Golub and Kahan's sweep, or for a nearly singular block Demmel and Kahan's without a shift.

    That one knows which element cancels exactly, and keeps the next rotation's direction apart from
    its `weight`, which may be zero.
    """
    start, f, g = _block_start(d, e, last, _tolerance(d, sweep))
    is_unshifted = _is_near_singular(d, e, start, last, sweep >= _PATIENCE)
    shift = _least_singular_value(d[last - 1], e[last], d[last])
    shifted = abs(f) - shift, g * f / (abs(f) + shift)
    if not is_unshifted:
        f, g = shifted
    weight = real(d, 0)
    for i in range(last):
        if i >= start:
            cosine, sine, r = _rotation(f, g)
            _rotate(right, i, cosine, sine)
            e[i] = r * weight
            above, below = cosine * e[i + 1] - sine * d[i], cosine * d[i + 1]
            above = real(d, 0) if is_unshifted else above
            cosine, sine, d[i] = _rotation(cosine * d[i] + sine * e[i + 1], sine * d[i + 1])
            _rotate(left, i, cosine, sine)
            d[i + 1] = cosine * below - sine * above
            f, g, weight = cosine * above + sine * below, sine * e[i + 2], real(d, 1)
            if is_unshifted:
                f, g, weight = below, e[i + 2], sine
            e[i + 2] *= cosine
    e[last] = f * weight


def diagonalise_bidiagonal(d: Vector, e: Vector, left: Matrix, right: Matrix) -> Number:
    """Leaves the singular values in `d`, with any signs. `e` has a spare element at its end."""
    return _iterate(_bidiagonal_sweep, d, e, left, right)


def sort(keys: Vector, vectors: Matrix) -> None:
    """A selection sort, upwards, which moves each key's row of `vectors` with it."""
    for k in range(len(keys) - 1):
        best, least = k, keys[k]
        for i in range(k + 1, len(keys)):
            if keys[i] < least:
                best, least = i, keys[i]
        for i in range(k + 1, len(keys)):
            if i == best:
                keys[i], keys[k] = keys[k], least
                exchange(vectors, k, i)
