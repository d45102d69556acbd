"""Stacks of matrices that are hard to factorise, and the errors of their factorisations."""

from unittest import mock

import numpy as np

import fmatic as fm


def hard_matrices(m, n, dtype, count=24, seed=0):
    """`count` matrices of each kind, by its name. A square one of chosen values is Hermitian."""
    random, k, limits = np.random.default_rng(seed), min(m, n), np.finfo(dtype)

    def normal(rows=m, columns=n):
        real, imag = random.standard_normal((2, count, rows, columns))
        return real + 1j * imag if np.dtype(dtype).kind == "c" else real

    u = np.linalg.qr(normal(m, k)).Q
    v = u if m == n else np.linalg.qr(normal(n, k)).Q

    def with_values(values):
        return u * values[..., None, :] @ v.conj().mT

    grades = np.logspace(0, -7 if limits.bits == 32 else -60, max(m, n))
    graded = normal() * grades[:m, None] * grades[:n]
    kinds = {
        "normal": normal(),
        "repeated": with_values(random.integers(1, 3, (count, k))),
        "clustered": with_values(1 + 1e-13 * random.random((count, k))),
        "ill-conditioned": with_values(np.logspace(0, -18, k)),
        "rank one": with_values(np.arange(k) == 0),
        "half rank": with_values(np.arange(k) % 2 * random.random((count, k))),
        "zero": 0 * normal(),
        "ones": 0 * normal() + 1,
        "graded down": graded,
        "graded up": graded[:, ::-1, ::-1],
        "graded rows": normal() * random.permutation(grades[:m])[:, None],
        "any sizes": normal() * 10 ** (random.uniform(-0.27, 0.27, (count, m, n)) * limits.maxexp),
        "sparse": random.integers(-1, 2, (count, m, n)) * (random.random((count, m, n)) < 0.3),
        "bidiagonal": np.triu(np.tril(random.integers(0, 2, (count, m, n)), 1)),
        "uneven band": np.triu(np.tril(10 ** random.uniform(-30, 0, (count, m, n)), 1), -1),
        "near overflow": normal() * (float(limits.max) / 16 / max(m, n)),
        "near underflow": normal() * (float(limits.tiny) * 1e3),
    }
    return {name: np.ascontiguousarray(stack, dtype) for name, stack in kinds.items()}


def hermitian(a):
    """From the lower triangle."""
    below = np.tril(a, -1)
    return below + below.conj().mT + a.real * np.eye(a.shape[-1], dtype=a.real.dtype)


def _norms(stack):
    return np.linalg.norm(stack, axis=(-2, -1))


def residual(a, left, scaled, right):
    """The largest `‖left scaled right - a‖ / ‖a‖`, in ulps. `scaled` is as large as `a` is."""
    unit = abs(a).max((-2, -1), keepdims=True).astype("f8")
    unit = np.ldexp(1.0, np.frexp(unit)[1] - 1)
    exact, left, scaled, right = (x.astype("G") for x in (a, left, scaled, right))
    errors = _norms(left @ (scaled / unit) @ right - exact / unit)
    return float((errors / np.maximum(_norms(exact / unit), 1)).max() / np.finfo(a.dtype).eps)


def loss_of_orthogonality(q):
    """The largest `‖qᴴ q - I‖`, in ulps."""
    exact = q.astype("G")
    errors = _norms(exact.conj().mT @ exact - np.eye(q.shape[-1]))
    return float(errors.max() / np.finfo(q.dtype).eps)


def _diagonal(values):
    return values[..., None] * np.eye(values.shape[-1])


def eigh_errors(library, a):
    a = hermitian(a)
    values, vectors = library.eigh(a)
    assert (values[:, :-1] <= values[:, 1:]).all()
    return residual(a, vectors, _diagonal(values), vectors.conj().mT), loss_of_orthogonality(
        vectors
    )


def svd_errors(library, a):
    u, s, vh = library.svd(a)
    assert (s[:, :-1] >= s[:, 1:]).all() and (s >= 0).all()
    k, losses = s.shape[-1], map(loss_of_orthogonality, (u, vh.mT))
    return residual(a, u[..., :k], _diagonal(s), vh[:, :k]), max(losses)


def qr_errors(library, a):
    q, r = library.qr(a)
    assert not np.tril(r, -1).any()
    return residual(a, q, r, np.eye(r.shape[-1])), loss_of_orthogonality(q)


ERRORS = {"eigh": eigh_errors, "svd": svd_errors, "qr": qr_errors}


def assert_as_accurate_as_lapack(name, m, n, dtype, count=24):
    """Within 4 n ulps, and within four times LAPACK's error unless that is under n / 4 ulps."""
    size = max(m, n)
    for kind, stack in hard_matrices(m, n, dtype, count).items():
        with mock.patch.object(getattr(fm.linalg, name).convention, "reference", None):
            ours = np.array(ERRORS[name](fm.linalg, stack))  # which NumPy cannot help with
        theirs = np.array(ERRORS[name](np.linalg, stack))
        assert (ours <= np.clip(4 * theirs, size, 4 * size)).all(), (kind, ours, theirs)
