"""Each array function and kind of subscript, against NumPy."""

import numpy as np
import pytest

import fmatic as fm
from tests.harness.kernels import check, sample

A, B, V, T = sample(3, 4), sample(3, 4, seed=1), sample(4), sample(2, 3, 4)
SQUARE, LONG, Z = sample(3, 3), sample(70, dtype="f4"), sample(3, 3, dtype="c16")
PICKS = np.array([2, -1, 0, 2])
WITH_NAN = np.array([[1.0, np.nan, -3.0, np.nan], [2.0, 2.0, -np.inf, -np.inf]])

EXACT = {
    "broadcasting": (lambda a, v: (a * v - 1) / a[:, :1] + v[None], A, V),
    "comparisons": (lambda a, b: ((a < b) & (a >= 0) | ~(b != a), a > 1), A, B),
    "slices": (lambda a: (a[1:, ::2], a[::-1, -2:], a[5:], a[-9:2, 3:0:-2], a[..., 1]), A),
    "long slices": (lambda x: (x[1:] - x[:-1], x[::3], x[-2::-4], x[60:99], x[:-80]), LONG),
    "run-time slices": (lambda x, i, j: (x[i:j].max(), len(x[j:i]), len(x[j:i:-2])), LONG, 3, -9),
    "run-time steps": (
        lambda x, k: [x[3 :: k * s].max() + x[:: k * s][1] for s in (1, -1)],
        LONG,
        7,
    ),
    "the start of a long array": (lambda x: (x[:1] * x, np.cross(x[:3], x[-3:])), LONG),
    "triangles": (lambda a: (np.triu(a), np.tril(a, -1), np.subtract.outer(a[0], a)), A),
    "axes": (lambda t: (t.T, t.transpose(1, 0, 2), t.mT, np.moveaxis(t, 0, -1)), T),
    "unit axes": (lambda a: (np.expand_dims(a, 1), a[:, None, :1].squeeze(), np.flip(a, 0)), A),
    "a scalar's axes": (lambda v: (v / v.max()[..., None], v[0][None, None], v[1][()]), V),
    "reshapes": (lambda t: (t.reshape(6, -1), t.T.ravel(), t[1].reshape(2, 2, 3), t.flatten()), T),
    "long reshapes": (lambda x: (x.reshape(-1, 7)[1], np.reshape(x[::2], (5, -1))), LONG),
    "diagonals": (lambda a, v: (np.diag(a), np.diag(v), a.diagonal(1), a.diagonal(-1)), A, V),
    "gathers": (lambda a, i: (a[i], a[:, i], a[i, i], a[[0, 1], 1:], a.take(i, 1)), A, PICKS),
    "parted gathers": (lambda t, i: (t[1, :, i], t[:, i[:, None], i], t[[1], ..., i]), T, PICKS),
    "masks": (lambda a: (a[a > 0].max(), len(a[a[:, 0] > 0]), np.nonzero(a > 1)[1][0]), A),
    "where": (lambda a, v: (np.where(a > v, a, 0), np.where(v, 1, 2.5)), A, V),
    "clip": (lambda a, v: (np.clip(a, -1, v), a.clip(0), a.clip(max=1)), A, V),
    "extremes": (lambda a: (a.min(), np.max(a, axis=0), a.max(1, keepdims=True)), WITH_NAN),
    "their places": (lambda a: (a.argmin(), a.argmax(axis=1), np.argmin(a, 0)), WITH_NAN),
    "any and all": (lambda a: ((a > 1).any(), np.all(a > -1, 0), np.count_nonzero(a > 0)), A),
    "integer sums": (lambda n: (n.sum(), n.prod(0), (n > 4).sum(1)), sample(3, 4, dtype="u1")),
    "integer products": (lambda n: (n @ n.T, (n > 4) @ (n.T > 6)), sample(3, 4, dtype="i2")),
    "running totals": (lambda a: (a.cumsum(), np.cumprod(a, axis=0), np.diff(a, 2)), A),
    "joins": (lambda a, b: (np.stack((a, b), 1), np.concatenate([a, b[:1] > 0])), A, B),
    "named joins": (lambda v: (np.hstack((v, 1)), np.vstack([v, v]), np.column_stack((v, v))), V),
    "long joins": (lambda x: (np.concatenate((x, x[2:])), np.roll(x, -3)), LONG),
    "outer and cross": (lambda m, v: (np.outer(m[0], v), np.cross(m, v[1:])), SQUARE, V),
    "astype": (lambda a: (a.astype(np.int8), a.astype("f4"), a.astype(bool), a.copy()), A),
    "complex parts": (lambda z: (z.real, z.imag * 2, z.conj(), np.conj(z[0, 0]).imag), Z),
    "attributes": (lambda t: (t.shape, t.size, t.ndim, t.dtype, len(t), np.result_type(t, 1j)), T),
    "filled": (lambda a: (np.zeros((2, 3)), np.ones(2, int), np.full(a.shape, a[0, 0])), A),
    "filled alike": (lambda x: (np.zeros_like(x), np.ones_like(x, bool), np.full_like(x, 2)), LONG),
    "eyes": (lambda x: (np.eye(3), np.eye(2, 3, 1, "f4"), np.eye(len(x))[-1]), LONG),
    "ranges": (lambda x: (np.arange(len(x)), np.arange(7, 0, step=-2), np.arange(0, 1, 0.3)), LONG),
    "linspace": (lambda v: (np.linspace(v[0], 1, 7), np.linspace(0, 1, 4, endpoint=False)), V),
    "literals": (lambda v: (np.array([[v[0], 1], [0, -v[1]]]), np.array([v, 2 * v])), V),
    "long literals": (lambda v: np.array([0.5, 1.5] * 10)[:4] * v + [1, 2, 3, 4], V),
    "rounding": (lambda a: (np.round(a), a.round(2), np.floor(a), np.sign(a), a // 0.3), A),
    "empty": (lambda a: (a.sum(), a.sum(0), a * 2, a.T @ a), np.zeros((0, 3))),
    "no axes": (lambda a: (a + 1, a[()], a.sum()), np.array(1.5)),
}

CLOSE = {
    "products": (lambda a, v: (a @ a.T, a @ v, v @ v, a.dot(v), np.inner(a, a)), A, V),
    "stacked products": (lambda t, a: (t @ a.T, fm.matmul(a, t.mT)), T, A),
    "complex products": (lambda z, m: (z @ z.conj().T, m @ z, np.vdot(z, z)), Z, SQUARE),
    "einsum": (lambda t, a, v: (np.einsum("bij,ij,j->b", t, a, v), np.trace(a)), T, A, V),
    "sums": (lambda t: (t.sum(), t.sum((0, 2)), np.prod(t, -1), t.mean(1, keepdims=True)), T),
    "long sums": (lambda x: (np.sum(x * x), np.abs(x).mean(), x @ x), LONG),
    "spread": (lambda a: (a.var(), a.std(axis=0, ddof=1)), A),
    "norms": (lambda a: [np.linalg.norm(a, n, 1) for n in (None, 1, 3, np.inf)], A),
    "complex sums": (lambda z: (z.sum(0), z.mean(), np.linalg.norm(z), abs(z), z / z.T), Z),
    "complex functions": (lambda z: (np.exp(z), np.sqrt(z), np.log(z), z**3, z**z), Z),
}


@pytest.mark.parametrize("name", EXACT)
def test_gives_numpys_bits(name):
    check(*EXACT[name])


@pytest.mark.parametrize("name", CLOSE)
def test_is_close_to_numpy(name):
    check(*CLOSE[name], ulps=16)


def updates(a, v):
    a += v
    a[0] *= 2
    a[1:, 1] = v[:2]
    a.T[0].fill(7)
    np.multiply(a, a, out=a)
    a.reshape(-1)[5] = -1
    np.einsum("ii->i", a[:, 1:])[:] += 1
    np.fill_diagonal(a, 3)
    return a


def shifts(x):
    x[1:] += x[:-1]
    x[:-2] = x[2:] * 2
    x[::-1] = x


def rows_against_rows(a):
    a -= a[0]
    a[:, :3] = a[:, :3].T
    for i in range(3):
        a[i] -= 2 * a[1]
        a *= a[:, i : i + 1] + a[i : i + 1]


def flat_and_square(a):
    flat = a.ravel()
    for i in range(1, len(a)):
        for j in range(a.shape[1]):
            a[i, j] = flat[i * a.shape[1] + j - 3] + 1
    flat[1:] -= a.reshape(-1)[:-1]


def scatters(a, picks):
    a[picks] += 1
    a[picks, picks] = a[0]
    a[a > 1] = 0
    a[a < 0] *= 3


def complex_parts(z):
    z.real *= 2
    z.imag[0] = z.real[1]
    z[2, 2] = 1


def read_before_a_write(a, b):
    doubled = a * 2
    more = doubled + b
    a[0] = 0
    doubled[1] = 5
    return more, doubled


def read_in_a_loop_that_writes(a):
    before = a + 1
    for i in range(3):
        a[(i + 1) % 3] = before[i]


def views_of_a_temporary(a):
    t = a + 1
    column = t[:, 0]
    same = t
    t *= 2
    column[0] = 9
    return same, column.sum() > 0


def copies_only_if_needed(a):
    np.ascontiguousarray(a)[0] = 1
    np.ascontiguousarray(a.T)[0] = 2
    a.conj()[1] += 3
    a[np.where(a < 0)] = 4


@pytest.mark.parametrize(
    "case",
    [
        (updates, A, V),
        (copies_only_if_needed, A),
        (shifts, LONG),
        (rows_against_rows, A),
        (flat_and_square, sample(9, 70)),
        (flat_and_square, sample(70, 16)),
        (scatters, A, PICKS),
        (complex_parts, Z),
        (read_before_a_write, A, B),
        (read_in_a_loop_that_writes, A),
        (views_of_a_temporary, A),
    ],
    ids=lambda case: case[0].__name__,
)
def test_writes(case):
    check(*case)


@pytest.mark.parametrize("dtype", ["f4", "f8", "i2"])
def test_a_long_search_finds_the_first_extreme_or_nan(dtype):
    kernel = fm.kernel(lambda a: (a.argmax(), np.abs(a).argmin(axis=1), a[2, ::-1].argmax()))
    a = (sample(3, 131) * 3).round().astype(dtype)
    check(kernel, a)
    a[1:, [70, 130]] = np.nan if a.dtype.kind == "f" else 99
    check(kernel, a)


def test_a_bad_index_array_is_found_before_anything_is_written():
    check(scatters, A, np.array([0, 1, 3, 0]), raises=IndexError)


@pytest.mark.parametrize("ends", [(2**63 - 1, -(2**63)), (-(2**63), 2**63 - 1), (5, -(2**63))])
def test_slices_with_extreme_ends(ends):
    check(extreme_slices, LONG, *ends)


@fm.kernel
def extreme_slices(x, i, j):
    return len(x[i:j]), len(x[i:j:-1]), len(x[max(i, 0) : -99]), len(x[::i]), len(x[::j])


def windows(x, taps, n):
    for i in range(n):
        x[i] = x[i : i + 4] @ taps


def test_sizes_that_differ_at_run_time():
    check(lambda x, n: x + x[:n], LONG, 69, raises=ValueError)
    check(windows, LONG, V, 67, ulps=4)
    check(windows, LONG, V, 68, ulps=4, raises=ValueError)
    check(lambda x, n: x[:n].min(), LONG, 0, raises=ValueError)


def count(function, code, *types):
    program = fm.kernel(function).program(types)
    (body,) = (function.body for function in program.module.functions.values())
    return sum(op.code.name == code for op in body.walk())


def test_an_elementwise_chain_is_one_loop_and_computes_each_part_once():
    def chain(x, y):
        t = np.exp(x * y)
        return t / (1 + t) + x

    assert [count(chain, code, "f32[n]", "f32[n]") for code in ("for", "buffer", "math")] == [
        1,
        0,
        1,
    ]


def test_a_costly_array_that_two_passes_read_is_computed_once():
    def softmax(x):
        e = np.exp(x - x.max())
        return e / e.sum()

    assert count(softmax, "math", "f32[n]") == 1
    check(softmax, LONG, ulps=8)


def test_a_local_result_is_made_in_place():
    def doubled(x):
        out = np.empty_like(x)
        for i in range(len(x)):
            out[i] = 2 * x[i]
        return out

    assert count(doubled, "store", "f32[n]") == 1
    check(doubled, LONG)


def test_a_function_under_a_short_product_stays_in_vectors():
    kernel = fm.kernel(lambda a, x: np.sin(a) @ x)
    assert "vectorise" in fm.compile(kernel, "f64[50,50]", "f64[50]", target="avx2").schedule


def test_a_large_product_is_blocked_between_a_prologue_and_an_epilogue():
    kernel = fm.kernel(lambda a, b, c: (2 * a) @ b + c)
    assert "stage b" in fm.compile(kernel, *["f64[500,500]"] * 3, target="avx2").schedule
