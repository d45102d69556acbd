"""Large products inside kernels, which go through shared memory a strip of terms at a time."""

import ml_dtypes
import numpy as np
import pytest

import fmatic as fm
from tests.gpu.test_groups import whole
from tests.harness.cuda import ON_REAL_GPU
from tests.harness.kernels import assert_same, sample

SCALE = 9 if ON_REAL_GPU else 1


def check(gpu, function, *arrays, **options):
    kernel, copies = fm.kernel(function, **options), [x.copy() for x in arrays]
    assert "stage" in fm.compile(kernel, *arrays, target="sm_80").schedule
    answer, after = gpu.call(kernel, *arrays)
    assert_same([answer, *after], [kernel(*copies), *copies], types=False)


@pytest.mark.parametrize(
    ("function", "shapes", "dtype"),
    [
        (lambda a, b: a @ b, [(131, 67), (67, 129)], "f4"),
        (lambda a, b: np.maximum(a @ b.T + b[:, 0], 0), [(130, 80), (129, 80)], "f8"),
        (lambda a, b: a.T[::-1] @ b, [(70, 520), (70, 33)], "f2"),
        (lambda a, b: a @ b, [(3, 100, 65), (65, 56)], "i4"),
    ],
)
def test_products_of_any_size_and_layout(gpu, function, shapes, dtype):
    arrays = [whole(*(n * SCALE if n > 64 else n for n in x), dtype=dtype) for x in shapes]
    check(gpu, function, *arrays)


def distances(a, b, index, out):
    for i in range(len(a)):
        for k in range(len(b)):
            total = out[i, k]
            for j in range(a.shape[1]):
                total += (np.sqrt(abs(a[i, j])) - b[k, j]) ** 2
            out[i, k] = total * a[index[i, k], 0]


def test_a_strict_sum_keeps_its_bits_and_its_errors(gpu):
    a, b, index = sample(70, 66), sample(40, 66), np.zeros((70, 40), int)
    check(gpu, distances, a, b, index, sample(70, 40))
    index[69, 3] = 70
    with pytest.raises(IndexError):
        gpu.call(fm.kernel(distances), a, b, index, sample(70, 40))


@pytest.mark.parametrize("terms", [0, 1, 16, 17])
def test_few_terms(gpu, terms):
    compiled = fm.compile("ij,jk->ik", "f32[130,n]", "f32[n,127]", target="sm_80")
    a, b = whole(130, terms), whole(terms, 127)
    assert_same(gpu.call(compiled, a, b)[0] + 0, a @ b + 0)


def test_no_schedule_changes_the_order_of_a_long_sum(gpu):
    a, b = sample(129, 530, dtype="f4"), sample(530, 128, dtype="f4")
    plain = "nest 1\n bind i, k threads count=1024\n unroll i 8"
    large = "split i 16\n split k 16\n unroll k 8\n split j 8\n stage x0 at=j/8"
    results = [
        gpu.call(fm.compile("ij,jk->ik", a, b, target="sm_80", schedule=text), a, b)[0]
        for text in (plain, f"{plain.replace('1024', '256')}\n {large}")
    ]
    assert_same(*results)
    np.testing.assert_allclose(results[0], a.astype("f8") @ b, atol=2e-4)


@pytest.mark.parametrize(
    ("dtype", "rows"), [("f2", 130), (ml_dtypes.bfloat16, 130), *[("f2", 4100)] * ON_REAL_GPU]
)
def test_16_bit_products_go_to_tensor_cores(gpu, dtype, rows):
    a, b = whole(rows, 9 if rows > 130 else 75, dtype=dtype) % 2, whole(129, 75, dtype=dtype)
    a, b = a.astype(dtype), b[:, : a.shape[1]].copy()
    b[-1, -1] = np.inf  # which must not reach the other columns
    name = "f16" if dtype == "f2" else "bf16"
    compiled = fm.compile("ij,kj->ik", f"{name}[{rows},n]", f"{name}[129,n]", target="sm_80")
    assert "tensor_cores" in compiled.schedule
    with np.errstate(invalid="ignore"):
        expected = (a.astype("f4")[:, None] * b.astype("f4")).sum(2)
    np.testing.assert_array_equal(gpu.call(compiled, a, b)[0].astype("f4"), expected)


def test_a_product_of_few_points_and_many_terms_is_taken_in_parts(gpu):
    x = whole(4100 * SCALE, 32)
    report = fm.compile("ni,nj->ij", x, x, target="sm_80").explain()
    assert "points of `i`, `j`" in str(report) and str(report).count("threads: bound by") == 2
    check(gpu, lambda x: x.T @ x, x)
