"""Kernels on a GPU give the bits that they give on the CPU."""

import ml_dtypes
import numpy as np
import pytest

import fmatic as fm
from benchmarks.contractions import infer, predict
from tests.harness.kernels import assert_same, sample
from tests.test_docs import ROOT, run_page

SCALES = np.arange(3.0)


def agree(gpu, function, *args, **options):
    kernel = fm.kernel(function, **options)
    copies = [x.copy() if isinstance(x, np.ndarray) else x for x in args]
    expected = kernel(*copies)
    answer, after = gpu.call(kernel, *args)
    assert_same(answer, expected, types=False)
    assert_same(after, copies)


@pytest.mark.parametrize(
    ("extent", "dtype"), [(6, "f4"), (6, "f8"), (3, "c8"), (4, ml_dtypes.bfloat16)]
)
def test_a_chain_with_a_shared_operand(gpu, extent, dtype):
    a, p = (sample(150, extent, extent, dtype=dtype, seed=seed) for seed in (1, 2))
    agree(
        gpu,
        predict,
        a,
        p,
        sample(extent, extent, dtype=dtype),
        signature="(n,n),(n,n),(n,n)->(n,n)",
    )


@pytest.mark.parametrize("each_gpu", ["cupy"], indirect=True)
def test_the_manuals_example(each_gpu, tmp_path):
    """The page marks it `py`, so that it is not run where there is no GPU."""
    page = (ROOT / "docs/gpu.md").read_text(encoding="utf-8")
    assert "```py\n" in page
    run_page(page.replace("```py\n", "```python\n"), tmp_path)


def test_a_network(gpu):
    shapes = [(300, 6), (6, 8), (8,), (8, 8), (8,), (8, 4), (4,)]
    arrays = [sample(*shape, dtype="f4") for shape in shapes]
    agree(gpu, infer, *arrays, signature="(i),(i,j),(j),(j,k),(k),(k,l),(l)->(l)")


def test_a_team_passes_numbers_between_its_steps(gpu):
    def normalised(a, b):
        product = a @ b
        trace = np.trace(product)
        if trace > 0:
            product = product.T / trace
        return product @ a, trace > 1

    agree(
        gpu,
        normalised,
        sample(30, 7, 7),
        sample(30, 7, 7, seed=1),
        signature="(n,n),(n,n)->(n,n),()",
    )


@pytest.mark.parametrize("dtype", ["f4", "f8"])
def test_strict_arithmetic_and_elementary_functions(gpu, dtype):
    def formula(x, y):
        z = x * y - y * y / (1 + abs(x))
        return np.maximum(z, y) + np.floor(x), np.exp(x) * np.sin(y * 1e6), np.minimum(x, -y)

    x, y = sample(1100, dtype=dtype), sample(1100, dtype=dtype, seed=1)
    x[:5], y[:5] = [0, -0.0, np.nan, np.inf, 1e-42], [0, -0.0, 1, 1, 1]
    agree(gpu, formula, x, y, signature="(),()->(),(),()")


@pytest.mark.parametrize("dtypes", [("f2", ml_dtypes.bfloat16), (ml_dtypes.bfloat16, "f2")])
def test_one_16_bit_float_is_stored_as_the_other(gpu, dtypes):
    def store(x, y):
        for i in range(len(x)):
            y[i] = x[i]

    x, y = sample(70, dtype=dtypes[0]), np.zeros(70, dtypes[1])
    agree(gpu, store, x, y)
    assert_same(gpu.call(fm.kernel(store), x, y)[1][1], x.astype("f4").astype(y.dtype))


def test_a_constant_is_built_in_but_cannot_be_passed(gpu):
    matrix = fm.constant(np.eye(12, 12, 1) - np.eye(12), sparse=True)
    agree(gpu, lambda x: matrix @ x, sample(70, 12), signature="(n)->(n)")
    with pytest.raises(TypeError, match="use it as a global of a kernel"):
        fm.einsum("ij,nj->ni", matrix, gpu.put(sample(70, 12)))


def test_factorisations_and_their_errors(gpu):
    def solve(a, b):
        return np.linalg.solve(a, b)

    a, b = sample(140, 4, 4), sample(140, 4)
    agree(gpu, solve, a, b, signature="(n,n),(n)->(n)")
    a[77] = 0
    with pytest.raises(np.linalg.LinAlgError):
        gpu.call(fm.kernel(solve, signature="(n,n),(n)->(n)"), a, b)


def fir(x, taps, out):
    for i in range(out.shape[0]):
        s = 0.0
        for k in range(taps.shape[0]):
            s += taps[k] * x[i + k]
        out[i] = s


def stencil(u, v):
    for j in range(1, u.shape[1] - 1):
        for i in range(1, u.shape[0] - 1):
            v[i, j] = u[i - 1, j] + u[i, j + 1] - 2 * u[i, j]


def gather(x, index, out):
    for i in range(len(out)):
        out[i] = x[index[i]]


def advance(position, velocity, dt):
    for i in range(len(position)):
        for axis in range(3):
            position[i, axis] += dt * velocity[i, axis] * SCALES[axis]


def rescale(x, y, count):
    first = x[0]
    if count < 0:
        return
    for i in range(count):
        x[i] = x[i] / first
    for i in range(1, len(y)):
        y[i] = x[i - 1] * x[0]


def escape_time(c, steps):
    for i in range(len(c)):
        z, n = c[i], 0
        while n < 9 and z.real * z.real + z.imag * z.imag < 4:
            z = z * z + c[i]
            n += 1
        steps[i] = n


def differences(x):
    squares = x * x
    return squares[1:] - squares[:-1], squares[::-1] + np.exp(x)[0]


@pytest.mark.parametrize(
    ("function", "args"),
    [
        (fir, (sample(1111, dtype="f4"), sample(12, dtype="f4"), np.zeros(1100, "f4"))),
        (stencil, (sample(70, 67), np.zeros((70, 67)))),
        (gather, (sample(90), -sample(300, dtype="i2"), np.zeros(300))),
        (advance, (sample(700, 3), sample(700, 3, seed=1), 0.125)),
        (rescale, (sample(600), np.zeros(500), 550)),
        (rescale, (sample(600), np.zeros(500), -1)),
        (escape_time, (sample(300, dtype="c8"), np.zeros(300, "u1"))),
        (differences, (sample(1500),)),
    ],
)
def test_loop_kernels(gpu, function, args):
    agree(gpu, function, *args)


def test_a_sum_over_a_whole_array(gpu):
    def spread(x):
        return np.sum((x - x.mean()) ** 2)

    x = np.tile([1.0, 2.0, 6.0], 1500)
    assert gpu.call(fm.kernel(spread), x)[0] == 14 * 1500


@pytest.mark.parametrize("length", [0, 5000])
def test_sums_in_a_checked_loop(gpu, length):
    def moments(x, y):
        total, count = 3.0, 0
        for i in range(len(x)):
            total += x[i] * y[i]
            count += x[i] > 4
        return total, count

    x, y = (sample(n, dtype="i4").astype("f4") for n in (length, length + 1))
    agree(gpu, moments, x, y, fastmath=True)
    with pytest.raises(IndexError):
        gpu.call(fm.kernel(moments, fastmath=True), y, x)


def test_an_index_out_of_range(each_gpu):
    index = np.arange(300)
    with pytest.raises(IndexError, match="out of bounds") as caught:
        each_gpu.call(fm.kernel(gather), sample(299), index, np.zeros(300))
    assert "x[index[i]]" in caught.value.__notes__[0]
    with pytest.raises(IndexError):
        each_gpu.call(fm.kernel(fir), sample(100), sample(4), np.zeros(98))
    agree(each_gpu, gather, sample(300), index, np.zeros(300))


def test_a_failed_check_stops_later_kernels(gpu):
    def twice(x, index, out, done):
        gather(x, index, out)
        for i in range(len(done)):
            done[i] = out[i % len(out)] + 1

    done = gpu.put(np.zeros(90))
    with pytest.raises(IndexError):
        fm.kernel(twice)(*map(gpu.put, (sample(70), np.arange(80), np.zeros(80))), done)
    assert not gpu.get(done).any()


def test_changed_globals_and_scalars_are_seen(each_gpu, monkeypatch):
    kernel, velocity = fm.kernel(advance), np.ones((70, 3))
    for dt, scales in [(1.0, np.ones(3)), (2.0, np.ones(3)), (2.0, np.arange(6.0)[::-2])]:
        monkeypatch.setitem(globals(), "SCALES", scales)
        for _ in range(2):
            scales += 1
            _, (position, *_) = each_gpu.call(kernel, np.zeros((70, 3)), velocity, dt)
            assert (position == dt * scales).all()


def test_out_may_be_an_input(each_gpu):
    kernel, a = fm.kernel(lambda a: a @ a.T, signature="(n,n)->(n,n)"), sample(200, 3, 3)
    x = each_gpu.put(a)
    assert kernel(x, out=x) is x
    assert_same(each_gpu.get(x), kernel(a))


def test_overlapping_arguments_are_refused(each_gpu):
    u = each_gpu.put(sample(9, 9))
    with pytest.raises(ValueError, match="`v` and `u` must not share memory"):
        fm.kernel(stencil)(u, u)
    assert_same(each_gpu.get(u), sample(9, 9))


def test_an_array_on_the_host_is_refused(each_gpu):
    x = each_gpu.put(sample(9))
    for host in (np.arange(9), list(range(9))):
        with pytest.raises(ValueError, match="must be on one device"):
            fm.kernel(gather)(x, host, each_gpu.put(sample(9)))
