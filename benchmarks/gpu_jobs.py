"""The GPU's other rows: loops, reductions, factorisations and tensor cores."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial

import numpy as np

import fmatic as fm

STACK_BYTES = 200_000_000


@dataclass(frozen=True)
class Job:
    """`arrays` has the dtype and shape of each argument; an integer's dtype comes with its bound.

    `ours` gives its result or writes it to argument `written`. Each of `peers` takes PyTorch and
    the same arguments, and gives the result.
    """

    name: str
    ours: Callable
    arrays: list
    peers: list[Callable]
    written: int | None = None
    tolerance: float = 1e-4  # of the largest result
    # The time of the same plan written by hand in CUDA C, on an H200, in µs.
    by_hand: float | None = None
    is_on_chip: bool = False  # it is not bound by memory, so an H100 takes as long
    prepare: Callable = field(default=lambda torch, *arrays: None)
    compiles: bool = True  # whether `torch.compile` could gain anything


@fm.kernel(fastmath=True)
def forces(p, m, out):
    for i in range(len(p)):
        ax = ay = az = np.float32(0)
        for j in range(len(p)):
            dx, dy, dz = p[j, 0] - p[i, 0], p[j, 1] - p[i, 1], p[j, 2] - p[i, 2]
            r = dx * dx + dy * dy + dz * dz + 0.01
            s = m[j] / (r * np.sqrt(r))
            ax += dx * s
            ay += dy * s
            az += dz * s
        out[i, 0], out[i, 1], out[i, 2] = ax, ay, az


def forces_of_tensors(torch, p, m, _):
    d = p[None] - p[:, None]
    r = (d * d).sum(2) + 0.01
    return (d * (m / (r * torch.sqrt(r)))[..., None]).sum(1)


@fm.kernel
def laplacian(u, v):
    for i in range(1, u.shape[0] - 1):
        for j in range(1, u.shape[1] - 1):
            for k in range(1, u.shape[2] - 1):
                along = u[i - 1, j, k] + u[i + 1, j, k] + u[i, j - 1, k] + u[i, j + 1, k]
                v[i, j, k] = along + u[i, j, k - 1] + u[i, j, k + 1] - 6 * u[i, j, k]


def laplacian_of_tensors(torch, u, v):
    c = slice(1, -1)
    along = u[:-2, c, c] + u[2:, c, c] + u[c, :-2, c] + u[c, 2:, c]
    v[c, c, c] = along + u[c, c, :-2] + u[c, c, 2:] - 6 * u[c, c, c]
    return v


@fm.kernel(signature="(n)->(n)")
def softmax(x):
    e = np.exp(x - x.max())
    return e / e.sum()


@fm.kernel
def sparse_rows(v, c, x, y):
    for i in range(len(y)):
        total = 0.0
        for k in range(v.shape[1]):
            total += v[i, k] * x[c[i, k]]
        y[i] = total


@fm.kernel(fastmath={"reassoc"})
def scatter_add(index, w, out):
    for i in range(len(index)):
        out[index[i]] += w[i]


layer = fm.kernel(lambda a, b, c: np.maximum(a @ b + c, 0))
squares = fm.kernel(lambda x: np.sum(x * x))
column_sums = fm.kernel(lambda x: x.sum(axis=0))
row_sums = fm.kernel(lambda x: x.sum(axis=1))


@fm.kernel(signature="(3,3)->()")
def energy(f):
    """A neo-Hookean solid's."""
    log_volume = np.log(_determinant(f))
    return ((f * f).sum() - 3) / 2 - log_volume + log_volume**2


def _determinant(f):
    minors = [
        f[1, (j + 1) % 3] * f[2, (j + 2) % 3] - f[1, (j + 2) % 3] * f[2, (j + 1) % 3]
        for j in range(3)
    ]
    return f[0, 0] * minors[0] + f[0, 1] * minors[1] + f[0, 2] * minors[2]


def stress_of_tensors(torch, f):
    def one(f):
        log_volume = torch.log(_determinant(f))
        return ((f * f).sum() - 3) / 2 - log_volume + log_volume**2

    return torch.func.vmap(torch.func.grad(one))(f)


def _make_definite(torch, a):
    a.copy_(a @ a.mT / a.shape[-1] + torch.eye(a.shape[-1], device=a.device))


def _factorisation(name, extent, by_hand=None):
    def peer(torch, a):
        return getattr(torch.linalg, name)(a)

    # PyTorch's eigensolver refuses longer stacks.
    count = min(10_000_000 // extent**2, 20_000 if name == "eigvalsh" else 10**9)
    arrays = [("float64", (count, extent, extent))]
    function = getattr(fm.linalg, name)
    return Job(
        f"{name}-{extent}",
        function,
        arrays,
        [peer],
        None,
        1e-9,
        by_hand,
        False,
        _make_definite,
        False,
    )


def _stack(dtype, size, extent):
    arrays = [(dtype, (STACK_BYTES // 3 // size // extent**2, extent, extent))] * 2
    peers = [lambda torch, a, b: a @ b]
    return Job(f"{dtype}-stack-{extent}", fm.matmul, arrays, peers, tolerance=0.01, compiles=False)


def _product(dtype, extent):
    """Inside a kernel, which is never handed over. It is bound by arithmetic, not by a copy."""
    peers = [lambda torch, a, b, c: torch.clamp_min(a @ b + c, 0)]
    arrays = [(dtype, (extent, extent))] * 2 + [(dtype, (extent,))]
    name = f"{dtype}-layer-{extent}"
    return Job(name, layer, arrays, peers, tolerance=0.01, is_on_chip=True)


def _einsum(name, text, shapes, *others, by_hand=None):
    peers = [lambda torch, *arrays: torch.einsum(text, *arrays), *others]
    arrays = [("float32", shape) for shape in shapes]
    return Job(name, partial(fm.einsum, text), arrays, peers, by_hand=by_hand)


def _floats(*shapes):
    return [("float32", shape) for shape in shapes]


def _softmax(rows, length, by_hand=None):
    peers = [lambda torch, x: torch.softmax(x, 1)]
    return Job(f"softmax-{length}", softmax, _floats((rows, length)), peers, by_hand=by_hand)


JOBS = [
    Job(
        "n-body",
        forces,
        _floats((8192, 3), (8192,), (8192, 3)),
        [forces_of_tensors],
        written=2,
        by_hand=55,
        is_on_chip=True,
    ),
    Job("stencil", laplacian, _floats(*[(400,) * 3] * 2), [laplacian_of_tensors], 1, by_hand=154),
    Job("squares", squares, _floats((50_000_000,)), [lambda _, x: (x * x).sum()], by_hand=48),
    Job("row-sums", row_sums, _floats((20_000, 2500)), [lambda _, x: x.sum(1)]),
    Job("column-sums", column_sums, _floats((50_000, 1000)), [lambda _, x: x.sum(0)]),
    _softmax(50_000, 1000, by_hand=99),
    _softmax(500_000, 100),
    _softmax(250_000, 200),
    _softmax(25_000, 2000),
    _softmax(1600, 32_000),
    _softmax(250, 200_000),
    Job(
        "sparse-rows",
        sparse_rows,
        [
            *_floats((2_000_000, 9)),
            (("int32", 2_000_000), (2_000_000, 9)),
            *_floats(*[(2_000_000,)] * 2),
        ],
        [lambda _, v, c, x, y: (v * x[c]).sum(1)],
        written=3,
        by_hand=159,
        is_on_chip=True,
    ),
    Job(
        "scatter-add",
        scatter_add,
        [(("int32", 100_000), (10_000_000,)), *_floats((10_000_000,), (100_000,))],
        [lambda _, index, w, out: out.index_add_(0, index, w)],
        written=2,
        by_hand=127,
        is_on_chip=True,
        compiles=False,
    ),
    *map(partial(_factorisation, "inv"), (3, 6, 12, 16), (41, 49, 81, 86)),
    *(
        _factorisation(name, getattr(fm.linalg, name).largest_on_gpu)
        for name in ("inv", "det", "cholesky")
    ),
    *(_factorisation(name, n) for name in ("det", "cholesky", "eigvalsh") for n in (3, 12)),
    Job(
        "stress",
        fm.grad(energy),
        _floats((2_800_000, 3, 3)),
        [stress_of_tensors],
        prepare=_make_definite,
    ),
    Job(
        "points-3x3",
        fm.matmul,
        _floats((8_000_000, 3), (3, 3)),
        [lambda _, x, r: x @ r, lambda _, x, r: (x[..., None] * r).sum(1)],
        by_hand=48,
    ),
    _einsum(
        "batch-last-6x6",
        "ijn,jkn->ikn",
        [(6, 6, 460_000)] * 2,
        lambda _, a, b: (a[:, :, None] * b).sum(1),
    ),
    _einsum("tall-8x8", "ni,nj->ij", [(4_000_000, 8)] * 2),
    *(_product(dtype, 1000) for dtype in ("float32", "float64", "float16")),
    _product("float32", 4000),
    *(_stack("float64", 8, extent) for extent in (16, 20, 24, 32, 48, 64)),
    *(_stack("bfloat16", 2, extent) for extent in (20, 24, 32, 48, 64)),
    _stack("float16", 2, 32),
]
