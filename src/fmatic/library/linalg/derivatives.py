"""The factorisations, with derivatives that come from formulas and never from their iterations.

Each function here stands for the one of its name in a sibling module. Under a derivative it runs
that on constants, and gives the results the derivatives of a *tangent* formula: the first-order
change of the outputs, from the inputs, the outputs and the inputs' changes.

Higher orders need no further formula. The change of `f` is the integral of its tangent on the way
from `a` to `a + δ`. To order k that takes `f` to order k - 1, and is a polynomial that Gauss's rule
integrates exactly. Eigenvalues and singular values have a formula for the second order, which also
holds where they repeat.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from fmatic.library.linalg import spectral, triangular
from fmatic.library.linalg.elements import Matrix, Number, Vector, mirrored, real
from fmatic.library.primitives import (
    derivative_order,
    no_derivative,
    pole,
    spread,
    steered,
    stop_gradient,
)

Tangent = Callable[..., Sequence[Any]]

# The points in [0, 1] and the weights of Gauss's rule with one, two and three of them.
_GAUSS = (
    ((0.5, 1.0),),
    ((0.5 - 12**-0.5, 0.5), (0.5 + 12**-0.5, 0.5)),
    ((0.5 - 0.15**0.5, 5 / 18), (0.5, 4 / 9), (0.5 + 0.15**0.5, 5 / 18)),
)
_MOST_BY_COFACTORS = 3  # rows of a determinant


def _with_tangent(tangent: Tangent, inputs: Sequence[Any], outputs: Sequence[Any]) -> Any:
    """`outputs` were computed from the values of `inputs`, taken as constants."""
    if derivative_order() > 2 * len(_GAUSS):
        no_derivative("a factorisation, beyond the sixth order")
    changes = [_change(x) for x in inputs]
    return _moved(tangent, stop_gradient(inputs), outputs, changes, derivative_order())


def _change(x: Any) -> Any:
    return steered(np.zeros_like(x), x)


def _moved(
    tangent: Tangent,
    inputs: Sequence[Any],
    outputs: Sequence[Any],
    changes: Sequence[Any],
    order: int,
) -> Any:
    if order == 1:
        terms = tangent(inputs, outputs, changes)
        return [steered(y, term) for y, term in zip(outputs, terms, strict=True)]
    totals: Sequence[Any] = [0 for _ in outputs]
    for point, weight in _GAUSS[(order - 1) // 2]:
        parts = [point * change for change in changes]
        between = [steered(x, part) for x, part in zip(inputs, parts, strict=True)]
        terms = tangent(between, _moved(tangent, inputs, outputs, parts, order - 1), changes)
        totals = [total + weight * term for total, term in zip(totals, terms, strict=True)]
    return [steered(y, total) for y, total in zip(outputs, totals, strict=True)]


def _triangle_inverse(lower: Matrix) -> Matrix:
    inverse = np.eye(len(lower), dtype=lower.dtype)
    triangular.substitute(lower, inverse, False)
    return inverse


def _solution_tangent(inputs: Any, outputs: Any, changes: Any) -> Any:
    (x, inverse), (da, db) = outputs, changes
    return inverse @ (db - da @ x), -(inverse @ da @ inverse)


def solved(a: Matrix, b: Matrix) -> tuple[Matrix, Number]:
    if not derivative_order():
        return triangular.solved(a, b)
    count = b.shape[1]
    sides = np.concatenate((stop_gradient(b), np.eye(len(a), dtype=b.dtype)), 1)
    both, is_singular = triangular.solved(stop_gradient(a), sides)
    outputs = both[:, :count], both[:, count:]
    return _with_tangent(_solution_tangent, (a, b), outputs)[0], is_singular


def _logarithm_tangent(inputs: Any, outputs: Any, changes: Any) -> Any:
    inverse, da = outputs[1], changes[0]
    return (inverse.T * da).sum(), -(inverse @ da @ inverse)


def log_determinant(a: Matrix, logarithm: Number, inverse: Matrix) -> Number:
    """`logarithm`, which is that of the size of the determinant of `a`, with its derivatives."""
    return _with_tangent(_logarithm_tangent, (a,), (logarithm, inverse))[0]


def _determinant_tangent(inputs: Any, outputs: Any, changes: Any) -> Any:
    along_logarithm, along_inverse = _logarithm_tangent(inputs, outputs, changes)
    return outputs[0] * along_logarithm, along_inverse


def determinant(a: Matrix, value: Number) -> Number:
    """`value`, which is the determinant of `a`, with its derivatives even if that is singular."""
    if len(a) <= _MOST_BY_COFACTORS:
        return steered(value, _by_cofactors(a))
    inverse, is_singular = triangular.solved(stop_gradient(a), np.eye(len(a), dtype=a.dtype))
    if is_singular or (derivative_order() > 1 and _cancels(stop_gradient(a), inverse, value)):
        return steered(value, _without_division(a))
    return _with_tangent(_determinant_tangent, (a,), (value, inverse))[0]


def _cancels(a: Matrix, inverse: Matrix, value: Number) -> Number:
    """Whether the inverse's formula has larger terms, and so errors, than one without division."""
    order = derivative_order()
    return abs(value) * abs(inverse).max() ** order > np.sqrt((a * a).sum()) ** (len(a) - order)


def _by_cofactors(a: Matrix) -> Number:
    if len(a) == _MOST_BY_COFACTORS:
        return a[0] @ np.cross(a[1], a[2])
    return a[0, 0] * a[1, 1] - a[0, 1] * a[1, 0] if len(a) == 2 else a.prod()


def _without_division(a: Matrix) -> Number:
    """The determinant by Bird's method, which takes a matrix product for each row."""
    n, x = len(a), a.copy()
    for _ in range(n - 1):
        factor, trace = np.triu(x, 1), real(a, 0)
        for i in range(n - 1, -1, -1):
            factor[i, i] = -trace
            trace += x[i, i]
        x[:] = factor @ a
    return x[0, 0] if n % 2 else -x[0, 0]


def _cholesky_tangent(inputs: Any, outputs: Any, changes: Any) -> Any:
    lower, inverse = outputs
    whole = inverse @ mirrored(changes[0]) @ inverse.T
    half = np.tril(whole) - np.diag(np.diagonal(whole)) / 2
    return lower @ half, -(half @ inverse)


def cholesky_lower(a: Matrix) -> tuple[Matrix, Number]:
    lower, is_indefinite = triangular.cholesky_lower(stop_gradient(a))
    if derivative_order():
        lower = _with_tangent(_cholesky_tangent, (a,), (lower, _triangle_inverse(lower)))[0]
    return lower, is_indefinite


def _qr_tangent(inputs: Any, outputs: Any, changes: Any) -> Any:
    q, r, inverse = outputs
    whole = changes[0] @ inverse
    within = q.T @ whole
    below = np.tril(within, -1)
    upper = within - below + below.T
    return whole - q @ upper, upper @ r, -(inverse @ upper)


def qr(a: Matrix, q: Matrix, r: Matrix) -> tuple[Matrix, Matrix]:
    """`q` and `r`, which are the factors of `a`, with their derivatives."""
    count = q.shape[1]
    if count > a.shape[1]:
        no_derivative("`qr` of a tall matrix with mode='complete'")
    square = r[:, :count]
    q, _, _ = _with_tangent(
        _qr_tangent, (a[:, :count],), (q, square, _triangle_inverse(square.T).T)
    )
    return q, steered(r, np.triu(q.T @ a))


def _over_gaps(m: Matrix, gaps: Matrix) -> Matrix:
    """Repeated values make this infinite. Behind a `where`, that spoils only what uses vectors."""
    quotients = np.where(gaps == 0, m * np.inf, m / gaps)
    return np.where(np.eye(len(m), dtype=np.bool_), 0, quotients)


def _eigen_tangent(inputs: Any, outputs: Any, changes: Any) -> Any:
    values, vectors = outputs
    applied = mirrored(changes[0]) @ vectors
    turn = _over_gaps(vectors.T @ applied, values - values[:, None])
    return (vectors * applied).sum(0), vectors @ turn


def _moving(values: Vector, changes: Vector, eps: float) -> tuple[Vector, Matrix]:
    """The values to first order, and how near each pair must be to count as repeated.

    `eps` is the caller's precision, where that is lower.
    """
    eps, sizes = max(eps, np.finfo(values.dtype).eps), abs(values)
    near = np.sqrt(eps) * np.maximum(sizes[:, None], sizes) + 16 * eps * sizes.sum()
    return spread(steered(values, changes), np.arange(1, len(values) + 1)), near


def _poles(m: Matrix, gaps: Matrix, near: Matrix, diagonal: int) -> Matrix:
    """`m² / gaps` on and below that diagonal."""
    is_taken = np.tril(np.ones(m.shape, np.bool_), diagonal)
    return np.where(is_taken, pole(m, np.where(is_taken, gaps, 1), near), 0)


def _eigenvalues_to_second_order(a: Matrix, values: Vector, vectors: Matrix, eps: float) -> Vector:
    within = vectors.T @ mirrored(_change(a)) @ vectors
    w, near = _moving(values, np.diagonal(within), eps)
    apart = _poles(within, w[:, None] - w, near, -1)
    found: Vector = steered(values, w + apart.sum(1) - apart.sum(0))
    return found


def hermitian(a: Matrix, has_vectors: bool, eps: float) -> tuple[Vector, Matrix, Number]:
    if not derivative_order():
        return spectral.hermitian(a, has_vectors)
    values, vectors, has_failed = spectral.hermitian(stop_gradient(a), True)
    w, v = _with_tangent(_eigen_tangent, (a,), (values, vectors))
    if derivative_order() == 2:
        w = _eigenvalues_to_second_order(a, values, vectors, eps)
    return w, v, has_failed


def _singular_tangent(inputs: Any, outputs: Any, changes: Any) -> Any:
    u, s, vh = outputs
    applied = changes[0] @ vh.T
    p, gaps = u.T @ applied, (s - s[:, None]) * (s + s[:, None])
    du = u @ _over_gaps(p * s + (p * s).T, gaps)
    if len(u) > len(s):
        du = du + (applied - u @ p) / s
    dv = _over_gaps(p.T * s + (p.T * s).T, gaps)
    return du, (u * applied).sum(0), dv.T @ vh


def _singular_values_to_second_order(
    a: Matrix, u: Matrix, values: Vector, vh: Matrix, eps: float
) -> Vector:
    """They are eigenvalues of `[[0, a], [a.T, 0]]`, whose others are their negatives and zeros."""
    applied = _change(a) @ vh.T
    within = u.T @ applied
    s, near = _moving(values, np.diagonal(within), eps)
    apart = _poles((within + within.T) / 2, s[:, None] - s, near, -1)
    up = _poles((within - within.T) / 2, s[:, None] + s, near, -1)
    total = s + (up + apart).sum(1) + (up - apart).sum(0)
    if len(u) > len(s):
        total = total + pole(applied - u @ within, 2 * s, np.diagonal(near)).sum(0)
    found: Vector = steered(values, total)
    return found


def singular(a: Matrix, left_count: int, eps: float) -> tuple[Matrix, Vector, Matrix, Number]:
    if not derivative_order():
        return spectral.singular(a, left_count)
    if left_count > a.shape[1]:
        no_derivative("`svd` of a matrix that is not square, unless full_matrices=False")
    u, s, vh, has_failed = spectral.singular(stop_gradient(a), a.shape[1])
    left, values, right = _with_tangent(_singular_tangent, (a,), (u, s, vh))
    if derivative_order() == 2:
        values = _singular_values_to_second_order(a, u, s, vh, eps)
    return left, values, right, has_failed


def _pseudoinverse_tangent(inputs: Any, outputs: Any, changes: Any) -> Any:
    (a,), (x,), (da,) = inputs, outputs, changes
    left, right = x @ x.T @ da.T, da.T @ x.T @ x
    return (left - left @ a @ x + right - x @ (a @ right) - x @ da @ x,)


def pseudoinverse(a: Matrix, x: Matrix) -> Matrix:
    """`x`, which is the pseudoinverse of `a`, with its derivatives at a constant rank."""
    found: Matrix = _with_tangent(_pseudoinverse_tangent, (a,), (x,))[0]
    return found
