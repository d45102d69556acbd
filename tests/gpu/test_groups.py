"""Long inner loops, which the threads of a warp or a block share, and sums that are split."""

import numpy as np
import pytest

import fmatic as fm
from tests.harness.cuda import ON_REAL_GPU
from tests.harness.kernels import assert_same, sample
from tests.harness.random_kernels import from_text
from tests.harness.random_row_kernels import random_row_kernel

SCALE = 50 if ON_REAL_GPU else 1  # the evaluator is slow


def whole(*shape, dtype="f4"):
    """Numbers that no order of summing rounds."""
    return np.random.default_rng(sum(shape)).integers(-4, 5, shape).astype(dtype)


def check(gpu, function, *args, **options):
    kernel = fm.kernel(function, **options)
    copies = [x.copy() if isinstance(x, np.ndarray) else x for x in args]
    expected = kernel(*copies)
    answer, after = gpu.call(kernel, *args)
    assert_same(answer, expected, types=False)
    assert_same(after, copies)


def softmax(x):
    e = np.exp(x - x.max())
    return e / e.sum()


def softmax_of_rows(x):
    e = np.exp(x - x.max(axis=1, keepdims=True))
    return e / e.sum(axis=1, keepdims=True)


@pytest.mark.parametrize("length", [65, 97, 256, 1000, 1025, 5000])
def test_a_softmax_over_rows_of_any_length(gpu, length):
    x = sample(3 * SCALE, length, dtype="f4")
    expected = softmax_of_rows(x.astype("f8"))
    for kernel in (fm.kernel(softmax, signature="(n)->(n)"), fm.kernel(softmax_of_rows)):
        np.testing.assert_allclose(gpu.call(kernel, x)[0], expected, rtol=2e-6)


def test_a_softmax_of_one_long_row(gpu):
    x = sample(9000 * SCALE, dtype="f4")
    np.testing.assert_allclose(
        gpu.call(fm.kernel(softmax), x)[0], softmax(x.astype("f8")), rtol=2e-6
    )


@pytest.mark.parametrize("length", [1, 64, 65, 300, 1024, 1500, 4097])
def test_a_length_that_is_compiled_in_changes_no_bit(gpu, length):
    x = sample(2, length, dtype="f4")
    for kernel in (
        fm.kernel(softmax, signature="(n)->(n)"),
        fm.kernel(lambda x: (x.sum(axis=1), x[0].sum())),
    ):
        fixed, free = (fm.compile(kernel, f"f32[b,{n}]", target="sm_80") for n in (length, "n"))
        assert_same(gpu.call(fixed, x)[0], gpu.call(free, x)[0])


@pytest.mark.parametrize("axis", [0, 1, None])
@pytest.mark.parametrize("shape", [(5000, 3), (3, 5000), (130, 110), (300, 40)])
def test_reductions_along_each_axis(gpu, shape, axis):
    def statistics(x):
        return x.sum(axis=axis), x.max(axis=axis), (x > 3).any(axis=axis), (x < 0).sum(axis=axis)

    rows, columns = shape
    check(gpu, statistics, whole(rows * SCALE if rows > 100 else rows, columns))


@pytest.mark.parametrize("dtype", ["f8", "i1", "i8", "c8", "f2"])
def test_every_type_passes_between_lanes(gpu, dtype):
    check(gpu, lambda x: (x.sum(axis=1), x.real.min(axis=1)), whole(5, 100, dtype=dtype))


def test_a_sum_over_three_long_axes(gpu):
    check(gpu, lambda x: x[:, 1:, 1:].sum(), whole(2, 70, 70))


@pytest.mark.parametrize(
    ("text", "extent"), [("ni,nj->ij", 8), ("in,jn->ij", 3), ("ni,nj->ij", 20)]
)
def test_a_tall_product_is_split_over_blocks(gpu, text, extent):
    sizes = {"n": 4500 * SCALE, "i": extent, "j": extent}
    a, b = (whole(*(sizes[x] for x in term)) for term in text[:5].split(","))
    types = [f"f32[{','.join('n' if n > 100 else str(n) for n in x.shape)}]" for x in (a, b)]
    compiled = fm.compile(text, *types, target="sm_80")
    assert_same(gpu.call(compiled, a, b)[0], np.einsum(text, a, b) + 0)


def attraction(p, m, out):
    for i in range(len(p)):
        ax = ay = np.float32(0)
        for j in range(len(p)):
            dx, dy = p[j, 0] - p[i, 0], p[j, 1] - p[i, 1]
            r = dx * dx + dy * dy + 0.01
            s = m[j] / (r * np.sqrt(r))
            ax += dx * s
            ay += dy * s
        out[i, 0], out[i, 1] = ax, ay


def test_pairwise_forces(gpu):
    p, m = sample(150, 2, dtype="f4"), abs(sample(150, dtype="f4"))
    expected = np.zeros((150, 2))
    fm.kernel(attraction)(p.astype("f8"), m.astype("f8"), expected)
    _, (*_, out) = gpu.call(fm.kernel(attraction, fastmath=True), p, m, np.zeros_like(p))
    np.testing.assert_allclose(out, expected, atol=1e-6 * abs(expected).max())


def sparse_product(starts, columns, values, x, y):
    for i in range(len(y)):
        total = 0.0
        for k in range(starts[i], starts[i + 1]):
            total += values[k] * x[columns[k]]
        y[i] = total


def test_rows_of_their_own_lengths_and_an_error_in_one_lane(gpu):
    starts = np.cumsum([0, *np.random.default_rng(0).integers(0, 50, 40 * SCALE)])
    columns = np.arange(starts[-1]) % 77
    arrays = starts, columns, whole(starts[-1]), whole(77), np.full(len(starts) - 1, 99, "f4")
    check(gpu, sparse_product, *arrays, fastmath=True)
    columns[starts[9] - 3] = 77
    moved = list(map(gpu.put, arrays))
    with pytest.raises(IndexError):
        fm.kernel(sparse_product, fastmath=True)(*moved)
    assert gpu.get(moved[-1])[np.searchsorted(starts, starts[9] - 3, "right") - 1] == 99


@pytest.mark.parametrize("length", [100, 2000])
def test_lanes_see_what_other_lanes_stored(gpu, length):
    def folded(x):
        x[0] = x.sum()
        t = 2 * x
        t[1] = t[-1] + t[0]
        return t[::-1] + t

    def rows(x, out):
        for i in range(len(x)):
            out[i] = folded(x[i])

    check(gpu, rows, whole(5, length), np.zeros((5, length), "f4"))


def test_a_sum_inside_a_loop_that_runs_once(gpu):
    def halvings(x):
        scale, count = 1.0, 0
        while np.sum(np.abs(x) * scale) > 10:
            scale, count = scale / 2, count + 1
        return count

    check(gpu, halvings, whole(3000, dtype="f8"))


def test_the_error_of_a_long_sum_is_small(gpu):
    x = np.full(40_000_000 if ON_REAL_GPU else 60_000, 0.1, "f4")
    total = gpu.call(fm.kernel(lambda x: x.sum()), x)[0]
    assert abs(total / x.sum(dtype="f8") - 1) < 1e-6


def test_counts_that_only_the_device_knows(gpu):
    def some(x, counts, out):
        for i in range(counts[0]):
            out[i] = (2 * x[i])[::-1].sum()
        total = 0.0
        for j in range(counts[1]):
            total += x[0, j]
        return total

    check(gpu, some, whole(3, 5000), np.array([2, 4500]), whole(3), fastmath=True)


@pytest.mark.parametrize("seed", range(6 * SCALE))
def test_random_kernels_over_rows(gpu, seed):
    text, arguments = random_row_kernel(seed)
    arguments[3] %= max(len(arguments[3]), 1)
    try:
        check(gpu, from_text(text), *map(np.ascontiguousarray, arguments), fastmath={"reassoc"})
    except fm.CompileError as error:
        assert "cannot run in parallel" in str(error) or "temporary arrays" in str(error)
