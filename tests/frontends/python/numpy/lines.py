"""A line of code for each of NumPy's functions that kernels have, and each of its keywords."""

import numpy as np

from fmatic.frontends.python.numpy import rules, table
from tests.harness.numpy_calls import Line


def lines(text, **options):
    return [Line(line.strip(), **options) for line in text.strip().splitlines()]


def both(text, **options):
    """Each `a.f(...)` as a method and as a function."""
    found = lines(text, **options)
    for line in found[:]:
        owner, call = line.text.split(".", 1)
        found.append(line._replace(text="np." + call.replace("(", f"({owner}, ", 1)))
    return found


UFUNCS = sorted({f.__name__ for f in table.FUNCTIONS if isinstance(f, np.ufunc)} & rules.NAMES)
_INEXACT = {*rules.ELEMENTARY, "power"}
_FORMULAS = {*_INEXACT, "absolute", "sqrt"}
_EXTREMES = {"minimum", "maximum", "fmin", "fmax"}


def _ufunc_line(name):
    ufunc = getattr(np, name)
    refused = "".join(k for k in "biufc" if (rules.MIRRORED.get(name, name), k) not in rules.RULES)
    return Line(
        f"np.{name}({'x, y' if ufunc.nin == 2 else 'x'})",
        ulps=4 if name in _INEXACT else 0,
        inexact="c" if name in _FORMULAS else "",
        refused=refused,
        any_zero=name in {*_EXTREMES, "sign"},
    )


ELEMENTWISE = [
    *map(_ufunc_line, UFUNCS),
    *lines("""
        np.add(m, n), np.add(m, r), np.add(m.T, m.T), m * 2, -t, t + m, t[:, :1] + t
        m + np.ascontiguousarray(n), t.T + 1, m[:, :1] + r, m[::-1] + n
        np.add(v, w, out=v)
        np.add(v, w, v)
        np.add(v[1:], v[:-1], out=(v[1:],))
        np.add(r, r, out=m)
        np.add(m, m, out=r)
        np.add(r[None], r, out=r)
        np.add(v, w, v, out=w)
        np.add(v, r)
        np.add(z, z), np.add(s, z)
        np.add.outer(v, m)
        np.add.at(v, i, r[:4])
        np.add.at(m, (i, i), s)
    """),
    *lines("""
        np.where(x, x, y), np.where(m == n, m, r), np.where(s, u, z)
        np.where(m, 1, 0.5)
        np.where(m), np.nonzero(v)[0].sum(), m.nonzero()[1].sum()
        np.where(m, n)
    """),
    *lines("""
        np.clip(x, y, y[::-1]), np.clip(m, s, None), m.clip(None, s), m.clip(min=n), m.clip(max=r)
        np.clip(x, -1, 300), np.clip(x, low, big)
        np.clip(x, 300, 2.5), np.clip(x, 1, 0), np.clip(s, 0, 1)
        np.clip(x, big, None)
        np.clip(x, None, low)
        np.clip(x, min=1, max=3), np.clip(x, a_min=1, a_max=None)
        np.clip(v, 1, 2, out=w), v.clip(1, 2, out=v)
        np.clip(x, None, None)
        np.clip(x, 1)
        np.clip(x, 1, 2, min=0)
    """, refused="c", any_zero=True),
    *lines("x.clip(-(10**30), 10**30)", refused="c", skipped="bV"),
    *both("""
        x.round()
        m.round(2)
        x.round(decimals=-1)
        s.round(1)
        v.round(400)
    """, plain="iu"),
    *lines("np.around(m, decimals=1)"),
    *lines("np.angle(x), np.angle(m, deg=True)", ulps=4),
    *lines("""
        np.isclose(x, y), np.isclose(x, y, 0.5, 0, True), np.isclose(m, 1, atol=h)
        np.allclose(v, w), np.allclose(v, v, equal_nan=True), np.allclose(v, w, rtol=1, atol=9)
    """),
    *lines("""
        m.conj(), m.conjugate(), m.real, m.imag, np.real(m), np.imag(m), s.real, s.imag
    """, skipped="V"),
    *lines("np.matmul(m, q)", ulps=16, sums=True),
]  # fmt: skip

CREATION = [
    *lines("""
        np.zeros(3), np.zeros((2, k), v.dtype), np.zeros((2, 3), order="F"), np.zeros(())
        np.ones(3), np.ones([2, 3], dtype=v.dtype, order="F")
        np.empty((2, 3), v.dtype, "F").T.ravel()[:0], np.empty(3).shape
        np.full((2, 3), s), np.full(3, 2.5, v.dtype), np.full(m.shape, m)
        np.full((3, 4), r[0], order="F")
        np.full(2, 300, v.dtype)
        np.ndarray((2, 3), v.dtype).shape
        np.zeros(-1)
        np.zeros(low)
        np.zeros(True)
        np.zeros(2.0)
        np.zeros(2, order="K")
        np.zeros_like(t), np.zeros_like(t, float, "C"), np.zeros_like(m, shape=(2, 5))
        np.zeros_like(s)
        np.ones_like(t), np.ones_like(m, dtype=int, order="A", shape=(2, 2, 2))
        np.full_like(t, 2), np.full_like(m, r, v.dtype, order="F"), np.full_like(m, s, shape=3)
        a = np.empty_like(t); a[...] = 1; a
        a = np.empty_like(m, bool, order="F", shape=(2, 3)); a.fill(1); a
        np.eye(3), np.eye(2, 4, 1, v.dtype, "F"), np.eye(len(v), k=-k), np.identity(2, v.dtype)
        np.eye(-1)
        np.array(t), np.array(m, order="C"), np.array(m, order="F"), np.array(t, order="A")
        np.array(s)
        np.array(m, copy=None), np.array(v, ndmin=3), np.array(m, complex)
        np.array(m, complex, order="A")
        np.array(m, copy=False, order="C")
        np.array([v, w]), np.array([[s, u], [1, 2]]), np.array([m, n], order="F"), np.array([])
        np.array([1, 300], v.dtype)
        np.array([v, r])
        np.asarray(m), np.asarray(m, m.dtype, "C"), np.asarray(t, order="F")
        np.asarray(m, order="A")
        np.asarray(m, complex), np.asarray(m, copy=True), np.asarray(s), np.asarray([s, u])
        np.ascontiguousarray(m), np.ascontiguousarray(m[0]), np.ascontiguousarray(t, complex)
        np.ascontiguousarray(z), np.ascontiguousarray(m[:1]), np.ascontiguousarray(m.T)
        t.copy(), t.copy("K"), m.copy(order="F"), m.copy("A"), s.copy(), z.copy()
        np.copy(t), np.copy(m, order="C"), np.copy(s), np.copy(np.broadcast_to(r, m.shape))
        m.copy("X")
        t.astype(complex), m.astype(m.dtype, copy=False)
        m.astype(bool, order="F"), s.astype(complex)
        m.astype(m.dtype, "C", copy=False), m.astype(m.dtype, "A", copy=False)
        np.astype(m, complex), np.astype(m, m.dtype, copy=False)
        x.real.astype(np.float32), x.real.astype(np.float16), x.real.astype(float), x.astype(bool)
    """),
    *lines("""
        a = np.zeros(2, np.int8); a.fill(u.real); a
        np.array([u.real, s.real], np.int8)
    """, skipped="V"),
    *lines("x.real.astype(np.int8), x.real.astype(np.uint32), x.real.astype(int)", plain="fcV"),
    *lines("""
        np.arange(5), np.arange(2, 9, 3), np.arange(9, k, -2), np.arange(len(v)), np.arange(stop=3)
        np.arange(0.1, 1, 0.3), np.arange(1, 2, h)[-1], np.arange(5, 1), np.arange(0, 1, -0.1)
        np.arange(1, 2, 0)
        np.arange(0, np.nan)
        np.arange(0, np.inf)
        np.arange(np.int8(3)), np.arange(np.uint64(3)), np.arange(np.float32(2.5))
    """),
    *lines("""
        np.arange(5, dtype=v.dtype), np.arange(0.1, 7, 1.7, v.dtype), np.arange(1, 3000, 1, v.dtype)
        np.arange(300, 303, dtype=v.dtype)
        np.arange(100, 0, -30, dtype=v.dtype)
    """, refused="b", skipped="V"),
    *lines("""
        np.linspace(0, 1), np.linspace(h, 3, 7, False), np.linspace(1, 2, 1), np.linspace(1, 2, 0)
        np.linspace(-10, 10, 7, dtype=np.int64), np.linspace(low, big, 8, dtype=np.int16)
        np.linspace(0, 5e-324 * 2, 9), np.linspace(0, np.inf, 3), np.linspace(0, np.inf, 1)
        np.linspace(0, 1, 5, retstep=True), np.linspace(0, 1, k, endpoint=False, retstep=True)
        np.linspace(0, 1, -1)
        np.linspace(0, 1, 2.0)
        np.linspace(0, 9, 5, dtype=v.dtype)
    """),
    *lines("np.linspace(s, u, 7), np.linspace(s, 2, 5)", skipped="V"),
]  # fmt: skip

SHAPES = [
    *lines("""
        t.shape, t.size, t.ndim, t.itemsize, t.dtype == v.dtype, np.shape(m), np.size(m), np.ndim(s)
        t.T, t.mT, s.T, np.matrix_transpose(t)
        v.mT
        s.squeeze(), s.reshape(()), s.transpose(), s.reshape(1), np.squeeze(s), np.transpose(s)
        np.ones((1,) * 70).ndim
        v[0] = w[:1]; v
        np.array([a for a in m[:2, :3].flat]), m.flat[5], m.T.flat[-2]
        t.reshape(-1), t.reshape(2, -1), t.reshape((-1, t.shape[2])), t.reshape(1, 2, -1, 2)
        m.reshape(-1, order="F"), np.reshape(m, (2, -1), "F"), np.reshape(m, shape=-1, order="A")
        m[::2].reshape(-1), m[:, ::2].reshape(-1), m[:1].reshape(-1), m[:, :1].reshape(-1)
        z.reshape(1, 1)
        t[:, 1:].reshape(2, -1), t[..., :2].reshape(-1, 2), m.T.reshape(2, -2), void.reshape(3, 0)
        m.reshape(-1, -1)
        m.reshape(11)
        m.reshape(-1, order="K")
        m.reshape()
        void.reshape(0, -1)
        np.reshape(m, 2, -1)
        m[::2].ravel(), m[:1].ravel(), m[:, 0].ravel(), (m.T * 2).ravel(), z.ravel()
        t.flatten(), m.flatten("F"), t.flatten(order="K"), m.flatten("A"), v.flatten()
        t.transpose(), t.transpose(1, 0, 2), t.transpose((0, -1, 1))
        np.transpose(t, axes=[2, 0, 1])
        t.transpose(0, 1)
        t.transpose(0, 1, 1)
        np.transpose(m, 1, 0)
        np.moveaxis(t, 0, -1), np.moveaxis(t, (0, 1), [2, 0])
        np.moveaxis(t, (0, 1), 2)
        np.moveaxis(t, None, None)
        np.expand_dims(m, 1), np.expand_dims(v, (0, -1))
        np.expand_dims(m, 3)
        np.expand_dims(m, None)
        t[:, -1:].squeeze(), t[:, 1::200].squeeze(), np.squeeze(t[:1], axis=0)
        m[None].squeeze((0,))
        m.squeeze(0)
        np.flip(t), np.flip(t, 1), np.flip(t, axis=(0, 2)), np.flip(z)
        np.broadcast_to(r, m.shape), np.broadcast_to(m, m.shape)
        np.broadcast_to(r + r, (2, len(r)))
        np.broadcast_to(r[None], r.shape)
        np.broadcast_to(v, 4)
        [a + 0 for a in np.broadcast_arrays(m, r, s)], np.broadcast_shapes(m.shape, (2, 1, 1), 1)
        np.broadcast_arrays(v, r)
        m.flags.c_contiguous, m.T.flags.f_contiguous, m[:, 1:].flags.contiguous, v.view()
        v.view(v.dtype), np.float32(h).view(np.int32), np.int64(low).view(dtype='u8')
        np.broadcast_to(v, v.shape).fill(0)
        np.diag(v), np.diag(v, -2), np.diag(m), np.diag(m, k=1)
        np.diag(t)
        q.diagonal().fill(0)
        np.tril(m), np.tril(t, -1), np.triu(v), np.triu(m, k=k)
        np.tril(z)
        np.concatenate((m, n)), np.concatenate([t, t], axis=-1), np.concatenate((m, v), None)
        np.concatenate((v, [0.5])), np.concatenate(t), np.concatenate((m, np.ascontiguousarray(n)))
        np.concatenate((m, v))
        np.concatenate((m, m.T))
        np.concatenate((s, s))
        np.concatenate(())
        np.stack((m, n)), np.stack((m, n), 1), np.stack([v, w], axis=-1), np.stack((s, u))
        np.stack((v, r))
        np.stack((v, w), 2)
        np.hstack((v, s)), np.hstack((m, n)), np.vstack((m, r)), np.column_stack((m.T, r))
        np.roll(m, 1), np.roll(t, -k, 2), np.roll(m, (1, 2), axis=(0, 1)), np.roll(void, 1, 0)
        np.roll(m, (1, 2), 1), np.roll(v, (1, 2)), np.roll(m, 1, (0, 1))
        np.roll(m, (1, 2, 3), (0, 1))
        np.diff(t), np.diff(m, 2, 0), np.diff(v, n=0), np.diff(v[:2], 3)
        np.diff(m, prepend=s, append=n), np.diff(v, axis=0, append=0)
        np.diff(v, n=-1)
        np.diff(v, low)
        np.diff(z)
        np.diff(v, axis=1)
        np.take(v, np.array([True, False])), np.take(m, 1, 1), np.take(m, [[0, 1]], 0)
        np.take(v, np.array([0.5]))
        np.take(v, 200)
        np.array([a * 10 + b for a, b in np.ndindex(2, 3)]), [a for (a,) in np.ndindex((2,))]
        v.fill(s)
        np.copyto(m, r), np.copyto(v, 1), np.copyto(w, v[None])
        np.copyto(v, 0.5)
        np.copyto(r, m)
        np.fill_diagonal(m, s), np.fill_diagonal(q, r)
        np.fill_diagonal(v, 1)
        m[i], m[:, i], t[:, i], t[:, i, i], t[i % 2, :, i], m[i[:, None], i], m[np.array(1)]
        t[1], t[..., 1], t[:, None, ::-2], m[k:], m[:low], v[len(v) :], z[...], z[()]
    """),
    *both("""
        t.ravel()
        t.ravel("F")
        t.ravel(order="K")
        m.ravel("A")
        t.swapaxes(0, -1)
        t.swapaxes(0, 3)
        m.diagonal()
        t.diagonal(1, 2, axis2=0)
        m.diagonal(offset=-200)
        m.diagonal(0, 1, 1)
        v.diagonal()
        m.take(i)
        t.take(i, axis=1)
    """),
]  # fmt: skip

_AXES = ["", "1", "axis=(0, -1), keepdims=True", "None, keepdims=True", "()"]
_BAD_AXES = ["3", "(0, 0)", "[0]", "True", "0.0"]


def _folds(names, axes=(*_AXES, *_BAD_AXES), **options):
    found = []
    for name in names.split():
        good = [f"t.{name}({axis})" for axis in axes if axis not in _BAD_AXES]
        found += lines(", ".join(good), **options)
        found += lines(
            f"np.{name}(m, axis=0, keepdims=True), np.{name}(z), np.{name}(s)", **options
        )
        found += lines(f"void.{name}(1)\nvoid.{name}(0)\nz.{name}(0)", **options)
        found += [Line(f"t.{name}({axis})", **options) for axis in axes if axis in _BAD_AXES]
    return found


_SUMS = {"ulps": 16, "sums": True}

REDUCTIONS = [
    *_folds("sum mean var std", **_SUMS),
    *_folds("prod", ["0", "axis=(0,), keepdims=True"], **_SUMS),
    *_folds("min max", refused="c", any_zero=True),
    *_folds("any all"),
    *_folds("argmin argmax", ["", "0", "axis=-1, keepdims=True", "(0, 1)", "3"], refused="c"),
    *both("""
        m.sum(0, complex)
        m.sum(axis=0, dtype=m.dtype, out=r)
        m.sum(0, out=q)
        t.prod(0, m.dtype, m)
        m.mean(0, dtype=complex, out=np.zeros(len(r), complex))
        m.var(0, ddof=1)
        v.var(ddof=200)
        m.std(axis=1, ddof=h)
        m.trace()
        t.trace(-1, axis1=2, axis2=1)
    """, **_SUMS),
    *both("m.min(0, r)\nm.max(axis=0, out=r)", refused="c", any_zero=True),
    *lines("""
        np.amin(m), np.amin(m, 0, r, False), np.amax(m), np.amax(m, 0, r, False)
    """, refused="c", any_zero=True),
    *lines("np.count_nonzero(t, 0), np.count_nonzero(t, axis=(0, 1), keepdims=True)"),
    *both("""
        v.cumsum()
        m.cumsum(axis=0, dtype=complex)
        t.cumsum(-1)
        t.cumsum()
        z.cumsum(0)
        m.cumsum(2)
    """),
    *both("r.cumprod()\nt.cumprod(0, dtype=complex)", ulps=4, plain="c"),
]  # fmt: skip

PRODUCTS = lines("""
    m @ q, r @ q, m @ r, r @ r, np.matmul(m, q, dtype=m.dtype)
    np.matmul(m, q, out=n)
    m @ m
    np.dot(m, q), m.dot(r), np.dot(s, v), np.dot(t, q)
    a = np.zeros(m.shape, m.dtype); np.dot(m, q, out=a)
    a = np.zeros(len(m), m.dtype); m.dot(r, a)
    np.dot(m, r, out=np.zeros(len(m), complex)[::-1])
    np.matmul(m, r, out=np.zeros(1, complex))
    np.vdot(m, n), np.inner(m, n), np.inner(s, v), np.outer(m[:2, :2], v)
    np.outer(m[:, 0], r, out=n)
    np.cross(m[:3, :3], n[:3, :3]), np.cross(m[:3], n[:3, 0], axis=0)
    np.einsum("ij->ji", m), np.einsum("ii->i", q), np.einsum("ii", q), np.einsum("i,i", v, w)
    np.einsum("ij,jk->ik", m, q, out=n, dtype=m.dtype, optimize=False)
""", skipped="V", **_SUMS) + lines("""
    t @ q, t[:1] @ np.stack((q, q)), np.einsum("ij,jk->ki", m, q), np.dot(s, m)
""", skipped="V", any_order=True, **_SUMS)  # fmt: skip

_WRITTEN = {"any_order": True, "any_zero": True, "skipped": "V"}

ORDER = lines("""
    np.sort(x), np.sort(m, 0), np.sort(t, None, "stable"), np.sort(v, stable=True), np.sort(void)
    m.sort(); v.sort(0, "quicksort"); w.sort(stable=True); m
    np.sort(v, kind="bubble")
    np.sort(m, 2)
    np.argsort(x, kind="stable"), np.argsort(m, 0, stable=True), t.argsort(None, "stable")
    np.partition(x, 300)[300], np.sort(np.partition(m, -2, axis=0)[-2:], 0)
    v.partition((1, 4), 0); a = v[1], v[4]; v.sort(); a
    np.partition(v, 200)
    np.take_along_axis(m, np.argpartition(m, 1, axis=0), 0)[1], v[v.argpartition(-2)[-2]]
    np.argpartition(v, 200)
    np.unique(x), np.unique(m, True, True, True), np.unique(v, return_counts=True), np.unique(void)
    np.searchsorted(np.sort(v), x), np.searchsorted(np.sort(x), m, "right")
    np.searchsorted(v[:0], s)
    np.sort(x).searchsorted(s, side="right")
    np.searchsorted(v, s, side="middle")
    np.digitize(x, np.array([0, 1, 3])), np.digitize(m, [3, 1, 1, 0], True), np.digitize(s, [1.5])
    np.digitize(v, [0, 2, 1])
    np.interp(x, [0, 1, 3], [5, 1, np.inf]), np.interp(m, [0.5, 2], r[:2], -1, 9)
    np.interp(s.real, [1], [2])
    np.interp(v, [0, 1], [1])
""", refused="c", **_WRITTEN) + lines("""
    np.median(v), np.median(t, 1), np.median(t, (0, 2), keepdims=True), np.median(void, 0)
    np.nanmedian(x), np.nanmedian(m, axis=0, keepdims=True)
    np.quantile(v, h), np.quantile(m, [0, 0.3, 1], 1, keepdims=True), np.quantile(v, 1)
    np.quantile(m, 0.4, method="nearest"), np.quantile(x, 0.3, method="midpoint")
    np.percentile(x, 30), np.percentile(t, (10, 95), 2, method="lower", keepdims=True)
    np.nanquantile(v, h), np.nanquantile(m, 0.5, 0, method="higher", keepdims=True)
    np.nanpercentile(x, [5, 50]), np.nanpercentile(m, 25, 1, method="linear", keepdims=True)
    np.percentile(v, 101)
""", refused="cb", **_WRITTEN, **_SUMS)  # fmt: skip

EVERYDAY = lines("""
    np.nansum(v), np.nansum(t, 1, complex, keepdims=True)
    np.nanprod(m[:3], 0, complex, keepdims=True)
    np.nancumsum(m, 0, complex), np.nancumprod(r[:4], 0, r.dtype)
    np.nanmean(v), np.nanmean(t, (0, 2), keepdims=True), np.nanvar(m, 0, ddof=1, keepdims=True)
    np.nanstd(v), np.nanstd(t, 0, ddof=1, keepdims=True)
    np.average(v), np.average(m, 1, np.arange(len(r)), keepdims=True), np.average(v, None, w == w)
    np.average(v, weights=np.zeros(len(v)))
    np.average(m, weights=v)
    np.cov(v), np.cov(m, n, True, True), np.cov(m, rowvar=False, ddof=2), np.cov(v, w)
    np.corrcoef(m), np.corrcoef(v, w, False)
    np.convolve(v, r[:4]), np.convolve(r[:4], v, "same"), np.convolve(v, r[:3], mode="valid")
    np.correlate(v, r[:4]), np.correlate(r[:4], v, "same"), np.correlate(v, w[:2], "same")
    np.correlate(r[:3], v, "full"), np.correlate(r[:3], v, "same"), np.convolve(s, v)
    np.convolve(v, v[:0])
    np.polyval(r[:3], m), np.polyval([1, 0.5], s)
    np.kaiser(7, 14), np.kaiser(len(v), 30 * h), np.kaiser(1, 5), np.kaiser(0, 5), np.i0(v)
    np.hanning(7), np.hamming(len(v)), np.blackman(1), np.bartlett(6), np.hanning(0)
""", **_WRITTEN, **_SUMS) + lines("""
    np.nanmin(v), np.nanmin(m, 0, keepdims=True), np.nanmax(v), np.nanmax(t, (0, 1), keepdims=True)
    np.nanargmin(v), np.nanargmin(m, 1, keepdims=True), np.nanargmax(m, axis=0, keepdims=True)
    np.nanargmax(np.full(3, np.nan))
    np.ptp(v), np.ptp(t, 1, keepdims=True)
    np.histogram(m, 4, (0, 3)), np.histogram(x, [0, 1, 1.5, 3]), np.histogram(v, 3, (-1, 2), True)
    np.histogram(v, [0, 1, 4], weights=np.arange(len(v)))
    np.histogram(v, [2, 1])
    np.histogram(v, 0)
""", refused="c", **_WRITTEN) + lines("""
    np.histogram(v), np.histogram(v[:1], 2)
    np.bincount(v).sum(), np.bincount(v, w / 2, 9)[2], len(np.bincount(v[:0], minlength=3))
    np.bincount(np.array([1, -1]))[0]
""", refused="c", plain="biufc", **_WRITTEN) + lines("""
    np.atleast_1d(s, v), np.atleast_2d(v), np.atleast_3d(z, v, m, t)
    np.gcd(x, y), np.lcm(x, y), np.gcd(m, 6), np.lcm(s, 4)
    np.mgrid[0:3, 1:7:2], np.mgrid[:4], np.mgrid[0:1:5j], np.mgrid[0:1:3j, -1 : len(v)]
    np.append(m, v), np.append(m, n, 0)
    np.kron(m[:2, :3], r), np.kron(s, v), np.tile(v, 2), np.tile(m, (2, 1, k)), np.tile(t, 0)
    np.repeat(v, k), np.repeat(m, 3, -1), m.repeat(2, axis=0), np.repeat(r[:4], i % 3)[-1]
    np.repeat(v, -1)
    np.pad(v, 2), np.pad(m, ((1, 2), (0, 3)), constant_values=(1, 2)), np.pad(t, (1, 0), "edge")
    np.pad(m, 9, "reflect"), np.pad(v[:3], (7, 1), "symmetric"), np.pad(m, k, mode="wrap")
    np.pad(v, -1)
    np.meshgrid(v, r), np.meshgrid(r, w[:2], v[:3], indexing="ij", sparse=True, copy=True)
""", plain="c", **_WRITTEN)  # fmt: skip

SELECTING = lines("""
    np.flatnonzero(m), np.argwhere(t), np.argwhere(v != 1), np.argwhere(z), np.extract(m != 1, n)
    np.select([v == 1, w != 0], [v, w]), np.select((m != n, m == 0), (w[0], r), default=s)
    np.select([v], [w])
    np.take_along_axis(m[:3], i[None] % 2, 1), np.take_along_axis(m, i, axis=None)
    np.delete(v, 1), np.delete(m, i, 1), np.delete(m, slice(1, None, 2), axis=0), np.delete(m, k)
    np.delete(v, 999)
    np.insert(v, k, s), np.insert(v, i, w[:4]), np.insert(m, 1, n[0], 0), np.insert(v, [1], w)
    np.insert(m, -1, n[:, 0], axis=1), np.insert(m, [1, 0], n[:, :2], 1)
    np.insert(v, 999, 0)
    np.trim_zeros(v * (np.arange(len(v)) % 5 > 1)), np.trim_zeros(v[:0], "f")
    np.trim_zeros(v, "b")
    np.indices((2, k)), np.indices(m.shape, np.int8), np.tri(3), np.tri(k, 4, -1, v.dtype)
    np.tril_indices(4, -1, 3), np.triu_indices(len(r), 1, 5)
    np.tril_indices_from(m, 1), np.triu_indices_from(q, k)
""", plain="c", **_WRITTEN) + lines("""
    np.maximum.accumulate(v), np.minimum.accumulate(m, 1), np.fmax.accumulate(t, axis=-1)
    np.maximum.reduce(m), np.logical_or.reduce(t, (0, 2), keepdims=True), np.minimum.reduce(m, None)
    np.isin(m, v[:3]), np.isin(v, [1, 2.5], invert=True), np.isin(v, v[:0])
    np.union1d(v, m), np.intersect1d(x, v), np.setxor1d(v, w), np.setdiff1d(x, v)
""", refused="c", **_WRITTEN) + lines("""
    np.asfortranarray(m), np.asfortranarray(t.T), np.asfortranarray(z, complex)
    np.dstack((m, n)), np.dstack([v, w]), np.flipud(m), np.fliplr(t), np.diagflat(m[:2, :2], 1)
    np.rot90(m), np.rot90(t, 2), np.rot90(t, -1, (2, 0)), np.rot90(m, 4)
    np.resize(v, 15), np.resize(m, (2, k)), np.resize(v[:0], 3)
    np.split(v, 2), np.split(m, [1, 3], 1), np.array_split(v, 4), np.array_split(t, (k,), axis=-1)
    np.split(v, 5)
    np.hsplit(v, 2), np.hsplit(m, [1]), np.vsplit(t, 2), np.dsplit(t, 2)
    np.vsplit(v, 2)
    np.lib.stride_tricks.sliding_window_view(v, 3)
    np.lib.stride_tricks.sliding_window_view(m, (2, k))
    np.lib.stride_tricks.sliding_window_view(t, 2, axis=-1).sum(-1, dtype=bool)
    np.lib.stride_tricks.sliding_window_view(v, 999)
    np.array_equal(v, v), np.array_equal(v, v, True), np.array_equal(v, m), np.array_equal(v, v[1:])
    np.iscomplexobj(v), np.isrealobj(s), np.iscomplex(v), np.isreal(v)
    np.isposinf(x), np.isneginf(x)
    np.nan_to_num(x), np.nan_to_num(s), np.nan_to_num(y, False, 1, 2, 3)
    np.ediff1d(m), np.ediff1d(v, w[:2], s)
""", **_WRITTEN) + lines("""
    np.divmod(x, y)
    np.add.accumulate(m), np.add.reduce(t, 1), np.multiply.reduce(m[:3])
    np.logaddexp(x, y), np.logaddexp2(x, y), np.logaddexp(v, 1.5)
    np.float_power(x, 2), np.float_power(h, v)
    np.sinc(v), np.sinc(h)
    np.logspace(0, k, 5, False, 2), np.logspace(-1, h)
    np.geomspace(1, 8, 4), np.geomspace(-2, -h, 3, False)
    np.geomspace(0, 1)
    np.vander(r[:4]), np.vander(v, 3, True), np.vander(v, 0)
    np.gradient(v), np.gradient(m, h), np.gradient(t, np.arange(len(r)) ** 2, axis=-1)
    np.gradient(v[:1])
    np.trapezoid(v), np.trapezoid(m, r), np.trapezoid(m, n, axis=0), np.trapezoid(t, dx=h)
    np.unwrap(3 * v), np.unwrap(m, 1, 0, period=2.5)
""", **_WRITTEN, **_SUMS)  # fmt: skip

LINES = [*ELEMENTWISE, *CREATION, *SHAPES, *REDUCTIONS, *PRODUCTS, *ORDER, *EVERYDAY, *SELECTING]
