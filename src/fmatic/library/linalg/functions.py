"""One entry for each function that users call, with its keywords, for one matrix.

Matrices arrive in the precision to work in. `eps` is that of the precision which the user gave.
"""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.linalg import LinAlgError
from numpy.linalg._linalg import EighResult, QRResult, SlogdetResult, SVDResult

from fmatic.library.linalg import derivatives, householder, triangular
from fmatic.library.linalg.elements import Matrix, Number, Vector, mirrored, over, real, size
from fmatic.library.linalg.exponential import exponential
from fmatic.library.primitives import derivative_order, no_derivative, steered, stop_gradient

NAMED_RESULTS = {"eigh": EighResult, "qr": QRResult, "slogdet": SlogdetResult, "svd": SVDResult}

_NOT_FINITE = "array must not contain infs or NaNs"


def _as_columns(b: Matrix) -> Matrix:
    return b[:, None] if b.ndim == 1 else b


def _shaped_like(b: Matrix, x: Matrix) -> Matrix:
    return x[:, 0] if b.ndim == 1 else x


def solve(a: Matrix, b: Matrix) -> Matrix:
    x, is_singular = derivatives.solved(a, _as_columns(b))
    if is_singular:
        raise LinAlgError("Singular matrix")
    return _shaped_like(b, x)


def inv(a: Matrix) -> Matrix:
    return solve(a, np.eye(len(a), dtype=a.dtype))


def _pivots(a: Matrix, sides: Matrix | None = None) -> tuple[Number, Vector]:
    """Also solves for any `sides`, in place."""
    lu = stop_gradient(a).copy()
    is_odd = triangular.eliminate(lu, lu[:, :0] if sides is None else sides)
    if sides is not None:
        triangular.substitute(lu, sides, True)
        triangular.substitute_back(lu, sides, False)
    return real(a, -1) if is_odd else real(a, 1), np.diagonal(lu)


def _sign_and_logarithm(sign: Number, pivots: Vector) -> tuple[Number, Number]:
    sign, logarithm, is_zero = pivots.dtype.type(sign), real(pivots, 0), np.False_
    for pivot in pivots:
        magnitude = abs(pivot)
        is_zero |= magnitude == 0
        logarithm += np.log(magnitude)
        if pivots.dtype.kind == "c":
            sign *= over(pivot, magnitude)
        elif pivot < 0:
            sign = -sign
    if is_zero:
        sign, logarithm = pivots.dtype.type(0), real(pivots, -np.inf)
    return sign, logarithm


def slogdet(a: Matrix) -> Any:
    inverse = np.eye(len(a), dtype=a.dtype) if derivative_order() else None
    sign, logarithm = _sign_and_logarithm(*_pivots(a, inverse))
    if inverse is not None:
        logarithm = derivatives.log_determinant(a, logarithm, inverse)
    return SlogdetResult(sign, logarithm)


def det(a: Matrix) -> Number:
    sign, pivots = _pivots(a)
    product, is_in_range, kind = a.dtype.type(sign), np.True_, np.finfo(a.dtype)
    for k in range(len(a)):
        if k:
            is_in_range &= size(product) >= kind.tiny / kind.eps
        product *= pivots[k]
    if len(a) > 1 and not is_in_range & (size(product) < np.inf):
        sign, logarithm = _sign_and_logarithm(sign, pivots)
        product = sign * np.exp(logarithm)
    return derivatives.determinant(a, product + 0) if derivative_order() else product + 0


def cholesky(a: Matrix, /, *, upper: bool = False) -> Matrix:
    lower, is_indefinite = derivatives.cholesky_lower(a.T if upper else a)
    if is_indefinite:
        raise LinAlgError("Matrix is not positive definite")
    return lower.T if upper else lower


def qr(a: Matrix, mode: str = "reduced") -> Any:
    h = stop_gradient(a).copy()
    taus = householder.triangularise(h)
    if mode == "raw":
        no_derivative("`qr` with mode='raw'")
        return h.T, taus
    count = len(a) if mode == "complete" else len(taus)
    r = np.triu(h[:count])
    if mode == "r" and not derivative_order():
        return r
    q = np.eye(len(a), count, dtype=a.dtype)
    householder.unreduce(h, taus, 0, q, True)
    if derivative_order():
        q, r = derivatives.qr(a, q, r)
    return r if mode == "r" else QRResult(q, r)


def _hermitian(a: Matrix, triangle: str, has_vectors: bool, eps: float) -> tuple[Vector, Matrix]:
    lower = a if triangle in ("L", "l") else a.T.conj()
    values, vectors, has_failed = derivatives.hermitian(lower, has_vectors, eps)
    if has_failed:
        raise LinAlgError("Eigenvalues did not converge")
    return values, vectors


def eigh(a: Matrix, UPLO: str = "L", *, eps: float = 0) -> Any:
    return EighResult(*_hermitian(a, UPLO, True, eps))


def eigvalsh(a: Matrix, UPLO: str = "L", *, eps: float = 0) -> Vector:
    return _hermitian(a, UPLO, False, eps)[0]


def svd(
    a: Matrix,
    full_matrices: bool = True,
    compute_uv: bool = True,
    hermitian: bool = False,
    *,
    eps: float = 0,
) -> Any:
    tall = mirrored(a) if hermitian else a.T if len(a) < a.shape[1] else a
    count = (len(tall) if full_matrices else tall.shape[1]) if compute_uv else 0
    u, s, vh, has_failed = derivatives.singular(tall, count, eps)
    if has_failed:
        raise LinAlgError("SVD did not converge")
    if not compute_uv:
        return s
    return SVDResult(vh.T, s, u.T) if len(a) < a.shape[1] else SVDResult(u, s, vh)


def svdvals(x: Matrix, /, *, eps: float = 0) -> Vector:
    values: Vector = svd(x, False, False, eps=eps)
    return values


def _largest(values: Vector) -> Number:
    """Of numbers that are not negative, of which there may be none."""
    largest = real(values, 0)
    for value in values:
        largest = np.maximum(largest, value)
    return largest


def _divided(rows: Matrix, s: Vector, tolerance: Number) -> Matrix:
    """Each row over its singular value, or zero where that is within `tolerance` of none."""
    cutoff, scaled = tolerance * _largest(s), np.empty(rows.shape, rows.dtype)
    for i in range(len(s)):
        factor = 1 / s[i] if s[i] > cutoff else real(s, 0)
        for j in range(rows.shape[1]):
            scaled[i, j] = rows[i, j] * factor
    return scaled


def pinv(
    a: Matrix, rcond: Any = None, hermitian: bool = False, *, rtol: Any = ..., eps: float
) -> Matrix:
    if rcond is None:
        rcond = 1e-15 if rtol is ... else max(a.shape) * eps if rtol is None else rtol
    u, s, vh = svd(stop_gradient(a), False, True, hermitian)
    inverse: Matrix = vh.T.conj() @ _divided(u.T.conj(), s, rcond)
    if derivative_order():
        return derivatives.pseudoinverse(mirrored(a) if hermitian else a, inverse)
    return inverse


def lstsq(a: Matrix, b: Matrix, rcond: Any = None, *, eps: float) -> Any:
    """The residuals are given whatever the rank."""
    tolerance = max(a.shape) * eps if rcond is None else rcond
    tolerance = np.float64(tolerance) if 0 < tolerance < 1 else np.float64(2.0**-53)  # as LAPACK
    u, s, vh = svd(a, False)
    columns = _as_columns(b)
    x = (vh.T.conj() @ _divided(u.T.conj() @ columns, s, tolerance)).copy()
    if derivative_order():
        x = steered(x, pinv(a, tolerance, eps=eps) @ columns)
    misses = columns - a @ x
    rank = np.int32(np.count_nonzero(s > tolerance * _largest(s)))
    return _shaped_like(b, x), (misses * misses.conj()).real.sum(axis=0), rank, s


def matrix_rank(
    A: Matrix, tol: Any = None, hermitian: bool = False, *, rtol: Any = None, eps: float
) -> Number:
    s = svd(A, False, False, hermitian)
    if tol is None:
        tol = _largest(s) * (max(A.shape) * eps if rtol is None else rtol)
    return (s > tol).sum()


def vector_norm(x: Matrix, ord: Any, axis: Any, keepdims: bool) -> Any:
    """Of any array, along some of its axes."""
    sizes = abs(x)
    if ord == np.inf:
        if x.size == 0:
            return sizes.sum(axis, keepdims=keepdims)
        return sizes.max(axis, keepdims=keepdims)
    if ord == -np.inf:
        return sizes.min(axis, keepdims=keepdims)
    if ord == 0:
        return (x != 0).astype(sizes.dtype).sum(axis, keepdims=keepdims)
    if ord == 1:
        return sizes.sum(axis, keepdims=keepdims)
    return (sizes ** real(x, ord)).sum(axis, keepdims=keepdims) ** (1 / real(x, ord))


def matrix_norm(x: Matrix, ord: Any) -> Number:
    if ord is None or ord in ("fro", "f"):
        return np.linalg.norm(x)
    if ord in ("nuc", 2, -2):
        s = np.linalg.svdvals(x)
        return s.sum() if ord == "nuc" else _extreme(s, ord)
    if ord in (1, -1):
        return _extreme(abs(x).sum(0), ord)
    if ord in (np.inf, -np.inf):
        return _extreme(abs(x).sum(1), ord)
    raise ValueError("Invalid norm order for matrices.")


def _extreme(values: Vector, sign: Any) -> Number:
    return _largest(values) if sign > 0 else values.min()


def cond(x: Matrix, p: Any = None) -> Number:
    if p is None or p in (2, -2):
        s = svdvals(x)
        ratio = s[-1] / s[0] if p == -2 else s[0] / s[-1]
    else:
        inverse = derivatives.solved(x, np.eye(len(x), dtype=x.dtype))[0]
        ratio = matrix_norm(x, p) * matrix_norm(inverse, p)
    return real(x, np.inf) if np.isnan(ratio) and not np.isnan(x).any() else ratio


def natural_power(a: Matrix, n: int) -> Matrix:
    power = np.eye(len(a), dtype=a.dtype) if n == 0 else a.copy()
    steps = n.bit_length() - 1
    for step in range(steps):
        power[:] = power @ power
        if n >> (steps - 1 - step) & 1:
            power[:] = power @ a
    return power


def matrix_power(a: Matrix, n: int) -> Matrix:
    return natural_power(np.linalg.inv(a) if n < 0 else a, abs(n))


def expm(A: Matrix) -> Matrix:
    return exponential(A)


def solve_triangular(
    a: Matrix,
    b: Matrix,
    trans: Any = 0,
    lower: bool = False,
    unit_diagonal: bool = False,
    overwrite_b: bool = False,
    check_finite: bool = True,
) -> Matrix:
    t = a if trans in (0, "N") else a.T if trans in (1, "T") else a.T.conj()
    x = _as_columns(b).copy()
    if lower if trans in (0, "N") else not lower:
        triangular.substitute(t, x, unit_diagonal)
    else:
        triangular.substitute_back(t, x, unit_diagonal)
    if check_finite and not np.isfinite(a).all() & np.isfinite(b).all():
        raise ValueError(_NOT_FINITE)
    if not unit_diagonal and (np.diagonal(a) == 0).any():
        raise LinAlgError("singular matrix: the diagonal has a zero")
    return _shaped_like(b, x)


def cho_factor(
    a: Matrix, lower: bool = False, overwrite_a: bool = False, check_finite: bool = True
) -> Matrix:
    """As in SciPy, the other triangle keeps the elements of `a`."""
    if check_finite and not np.isfinite(a).all():
        raise ValueError(_NOT_FINITE)
    factor = cholesky(a, upper=not lower)
    rows, columns = np.arange(len(a))[:, None], np.arange(len(a))
    return np.where(rows >= columns if lower else rows <= columns, factor, a)


def cho_solve(
    a: Matrix, b: Matrix, lower: bool = False, overwrite_b: bool = False, check_finite: bool = True
) -> Matrix:
    t, x = a if lower else a.T.conj(), _as_columns(b).copy()
    triangular.substitute(t, x, False)
    triangular.substitute_back(t.T.conj(), x, False)
    if check_finite and not np.isfinite(a).all() & np.isfinite(b).all():
        raise ValueError(_NOT_FINITE)
    return _shaped_like(b, x)
