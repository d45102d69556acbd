"""Scatter-adds, merged checks, register tiles and approximate instructions."""

import numpy as np
import pytest

import fmatic as fm
from benchmarks.gpu_jobs import laplacian, scatter_add, sparse_rows
from tests.gpu.test_groups import SCALE, check, whole
from tests.harness.kernels import assert_same, sample


def places(bound, *shape):
    return np.random.default_rng(1).integers(-bound, bound, shape)


@pytest.mark.parametrize("dtype", ["f4", "f8"])
def test_a_scatter_add_under_reassoc(gpu, dtype):
    arrays = places(37, 3000 * SCALE), whole(3000 * SCALE, dtype=dtype), whole(37, dtype=dtype)
    check(gpu, scatter_add.py_func, *arrays, fastmath={"reassoc"})
    arrays[0][1234] = 37
    with pytest.raises(IndexError):
        gpu.call(scatter_add, *arrays)


def test_integer_updates_need_no_flag(gpu):
    def histogram(index, counts, bits):
        for i in range(len(index)):
            counts[index[i]] += 1
            bits[index[i]] |= i

    check(gpu, histogram, places(20, 1500), np.zeros(20, "i8"), np.zeros(20, "i8"))


def test_pairs_that_update_both_ends(gpu):
    def pushes(x, out):
        for i in range(len(x)):
            for j in range(i):
                d = x[i] - x[j]
                out[i] += d * x[j]
                out[j] -= d

    check(gpu, pushes, whole(100), whole(100), fastmath=True)


def test_a_failed_point_stores_nothing_and_reports_its_first_fault(gpu):
    arrays = whole(600, 9), places(50, 600, 9), whole(50), np.full(600, 999, "f4")
    check(gpu, sparse_rows.py_func, *arrays)
    arrays[1][77, 4] = 2**40
    moved = list(map(gpu.put, arrays))
    with pytest.raises(IndexError):
        sparse_rows(*moved)
    assert gpu.get(moved[-1])[77] == 999

    @fm.kernel
    def twice(x, index, out):
        for i in range(len(out)):
            inner = index[index[i]]
            out[i] = x[inner]

    for index, x, line in ([1, 9], [], "x[inner]"), ([9, 9], [], "index[index[i]]"):
        with pytest.raises(IndexError) as caught:
            gpu.call(twice, np.array(x), np.array(index), np.zeros(1))
        assert line in caught.value.__notes__[0]


@pytest.mark.parametrize("shape", [(11, 7, 5), (19, 6, 131), (3, 100, 3), (2, 2, 2)])
def test_a_stencil_with_ragged_tiles(gpu, shape):
    check(gpu, laplacian.py_func, sample(*shape, dtype="f4"), np.zeros(shape, "f4"))


def test_transposes_and_products_in_register_tiles(gpu):
    check(gpu, lambda a, b: a.T + b, whole(101, 130), whole(130, 101))
    check(gpu, lambda a, b: a @ b, whole(102, 40), whole(40, 99))


@pytest.mark.parametrize("extent", [3, 6, 12])
def test_a_stack_whose_batch_is_last(gpu, extent):
    a, b = whole(extent, extent, 300), whole(extent, extent, 300)[::-1].copy()
    text = "ijn,jkn->ikn"
    assert_same(gpu.call(fm.einsum, text, a, b)[0], np.einsum(text, a, b) + 0)


@pytest.mark.parametrize("dtype", ["f4", "f8"])
def test_afn_stays_within_two_ulp(gpu, dtype):
    def roots(x):
        return 1 / x, np.sqrt(x), 1 / np.sqrt(x)

    kind = np.finfo(dtype)
    x = np.exp2(np.linspace(kind.minexp - 20, kind.maxexp - 1, 4000 * SCALE)).astype(dtype)
    x[:4] = 0, np.inf, -1, np.nan
    kernel = fm.kernel(roots, fastmath={"afn"})
    assert "rsqrt.approx" in fm.compile(kernel, x, target="sm_90").asm
    assert "approx" not in fm.compile(fm.kernel(roots), x, target="sm_90").asm
    with np.errstate(all="ignore"):
        for got, exact in zip(gpu.call(kernel, x)[0], roots(x.astype(np.longdouble)), strict=True):
            rounded = exact.astype(dtype)
            is_close = abs(got - exact) <= 2 * np.spacing(abs(rounded))
            assert (is_close | (got == rounded) | (np.isnan(got) & np.isnan(exact))).all()
