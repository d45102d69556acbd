"""Arrays past 32 bits of elements or bytes, small stacks, and results that cannot be allocated.

The large arrays are mappings that are hardly touched, so they take little real memory.
"""

import threading

import numpy as np
import pytest

import fmatic as fm
from tests.fuzz.machines import Machine
from tests.harness.guarded import guarded_bytes
from tests.harness.kernels import sample
from tests.harness.needs import require_module
from tests.harness.running import TARGETS
from tests.stress.confinement import GIB, MIB, capped, confined, only_at_full_size

LONG = 2**31 + 1001
MARKS = [0, 2**30 + 1, 2**31 - 1, 2**31, LONG - 1]
same = np.testing.assert_array_equal


def untouched(shape, dtype):
    size = int(np.prod(shape)) * np.dtype(dtype).itemsize
    return guarded_bytes(size).view(dtype).reshape(shape)


def marked(dtype):
    x = untouched(LONG, dtype)
    x[MARKS] = range(1, 6)
    return x


@only_at_full_size
@confined
def test_sums_over_more_than_2_to_the_31_elements():
    x = marked("f4")
    assert fm.einsum("i,i->", x, x) == 55
    assert fm.einsum("i->", x[::-1]) == 15
    rows = x[: LONG - LONG % 3].reshape(-1, 3)
    same(fm.einsum("ni,ni->i", rows, rows), sum(rows[n // 3] ** 2 for n in MARKS[:3]))
    largest = fm.kernel(lambda x: (x.argmax(), np.count_nonzero(x), len(x)))
    assert largest(x) == (LONG - 1, 5, LONG)


@only_at_full_size
@confined
def test_a_batch_of_more_than_2_to_the_31_items():
    x, step = marked("i1"), fm.kernel(lambda x: x + x + 1, signature="()->()")
    for _ in range(3):
        result = step(x)
        same(result[MARKS], [3, 5, 7, 9, 11])
        assert result.min() == 1
        del result


@only_at_full_size
@confined
def test_a_product_whose_result_has_more_than_2_to_the_31_elements():
    a = marked("f2")[: LONG - LONG % 4].reshape(-1, 2, 2)
    result = fm.matmul(a, np.float16([[0, 1], [1, 0]]))
    for item in (0, 2**28, 2**29 - 1, 2**29, -1):
        same(result[item], a[item, :, ::-1])
    assert np.count_nonzero(result.view("u2")) == 4


@pytest.mark.parametrize("index", ["i4", "u4", "i8"])
@confined
def test_subscripts_whose_bytes_pass_32_bits(index):
    @fm.kernel
    def move(x, sources, places, found):
        for i in range(len(sources)):
            found[i] = 2 * x[sources[i]]
        for i in range(len(sources)):
            x[places[i]] = found[i]

    x = untouched(2**32 + 9, "f4")
    places = min(np.iinfo(index).max, len(x) - 1) - 7 * np.arange(200)
    sources = places - 2**30 - 1 if index != "i4" else -places
    x[sources], found = np.arange(200), np.zeros(200, "f4")
    move(x, sources.astype(index), places.astype(index), found)
    same(x[places], 2 * np.arange(200))


@pytest.mark.parametrize("fixed", [False, True])
@pytest.mark.parametrize("name", TARGETS)
def test_strides_over_4_gigabytes(name, fixed):
    def spaced(x, stride):
        memory = untouched((len(x), abs(stride) // x.itemsize), x.dtype)
        view = memory[:: np.sign(stride), : x[0].size].reshape(x.shape)
        view[...] = x
        return view

    a, b = (sample(19, 3, 3, dtype="i4", seed=seed).astype("f4") for seed in (0, 1))
    arrays = spaced(a, 4 * GIB + 64), spaced(b, -(5 * GIB + 4))
    with Machine(name, general=True).installed() as machine:
        for text in ("nij,njk->nik", "nij,nij->ij"):
            call = fm.compile(text, *arrays) if fixed else machine.einsum(text)
            for result, _ in machine.outcomes(call, *arrays):
                same(result, np.einsum(text, a, b))


def on_small_stack(call, size=64 << 10):
    answers = []
    threading.stack_size(size)
    thread = threading.Thread(target=lambda: answers.append(call()))
    thread.start()
    thread.join()
    return answers[0]


@pytest.mark.parametrize("extent", [64, 200])
@confined
def test_large_temporaries_on_a_small_stack(extent):
    @fm.kernel(signature="(n,n)->(n,n)")
    def chain(a):
        b, c = a @ a, a.T @ a
        d = b @ c
        return d @ b + d.T @ c

    a = sample(2, extent, extent, dtype="i4") % 2 * 1.0
    product = fm.compile("nij,njk,nkl,nml->nim", a, a, a, a)
    for call in (lambda: chain(a), lambda: product(a, a, a, a)):
        expected = call()
        for _ in range(2):
            same(on_small_stack(call), expected)
    same(chain(a), chain.reference(a))


@confined
def test_compiling_on_a_small_stack():
    a, solve = sample(9, 4, 4), fm.kernel(lambda a: np.exp(np.linalg.inv(a)) @ a)
    np.testing.assert_allclose(on_small_stack(lambda: solve(a), 256 << 10), solve.py_func(a))


LOCAL_ARRAY = {
    ".ll": """define double @f(i64 %i, i64 %j) {
      %a = alloca [200000 x double]
      %p = getelementptr double, ptr %a, i64 %i
      %q = getelementptr double, ptr %a, i64 %j
      store double 7.0, ptr %p
      %x = load double, ptr %q
      ret double %x
    }""",
    ".mlir": """func.func @f(%i: index, %j: index) -> f64 {
      %a = memref.alloca() : memref<200000xf64>
      %seven = arith.constant 7.0 : f64
      memref.store %seven, %a[%i] : memref<200000xf64>
      %x = memref.load %a[%j] : memref<200000xf64>
      return %x : f64
    }""",
}


@pytest.mark.parametrize(("suffix", "reader"), [(".ll", "llvmlite"), (".mlir", "xdsl")])
def test_a_large_local_array_on_a_small_stack(suffix, reader, tmp_path):
    require_module(reader)
    path = tmp_path / f"local{suffix}"
    path.write_text(LOCAL_ARRAY[suffix])
    function = fm.load(path)["f"]

    @confined
    def run():
        assert on_small_stack(lambda: function(5, 5)) == 7

    run()


def repeated(*shape):
    return np.broadcast_to(np.float64(1), shape)


@pytest.mark.parametrize("length", [2**18, 2**30, 2**32, 2**59])
@confined
def test_a_result_too_large_to_allocate(length):
    """At the last two lengths its size wraps round in 64 bits."""
    outer = fm.kernel(lambda x, y: x[:, None] * y)
    stacked = fm.kernel(lambda x: x * np.eye(32), signature="()->(n,n)")
    calls = [
        lambda n: fm.einsum("i,j->ij", repeated(n), repeated(n)),
        lambda n: outer(repeated(n), repeated(n)),
        lambda n: stacked(repeated(n, n // 64 + 2) if n < 2**33 else repeated(n, 2)),
    ]
    for call in calls:
        for _ in range(3):
            expected = call(100)
        with capped(GIB):
            for _ in range(3):
                with pytest.raises((MemoryError, ValueError), match=r"allocate|too big"):
                    call(length)
        same(call(100), expected)


@pytest.mark.parametrize("length", [2**18, 2**31, 2**32, 2**59])
@confined
def test_a_temporary_too_large_to_allocate(length):
    @fm.kernel
    def corner(x, k):
        square = np.outer(x, x)
        square[k, 0] = 3
        return square[k, k]

    @fm.kernel
    def running(x, k):
        return np.cumsum(x[:, None] * x, axis=0)[k, 0]

    with capped(GIB, seconds=30):
        for kernel in (corner, running):
            for _ in range(3):
                with pytest.raises((MemoryError, ValueError), match=r"no memory|too big"):
                    kernel(repeated(length), 0)
            assert kernel(repeated(200), 0) == kernel.py_func(repeated(200), 0)
            with pytest.raises((MemoryError, fm.CompileError), match=r"no memory|too big"):
                fm.compile(kernel, repeated(length), 0)(repeated(length), 0)


@fm.kernel(signature="(n,n),(n,n)->(n,n)")
def predict(a, p):
    gain = np.linalg.solve(a @ p @ a.T + 99 * np.eye(len(a)), p)
    return gain @ gain.T


CUBIC = fm.kernel(lambda a: ((a * a + a) * a).sum())
OVER_A_BATCH = {
    "chain": lambda a, out: fm.einsum("nij,njk,nlk->nil", a, a, a, out=out),
    "shared factor": lambda a, out: fm.einsum("ij,njk,lk->nil", a[0], a, a[1], out=out),
    "batch last": lambda a, out: fm.einsum("ij...,jk...,kl...->il...", a.T, a.T, a.T, out=out.T),
    "weighted sum": lambda a, out: fm.einsum("ni,nj,n->ij", a[:, 0], a[:, 1], a[:, 2, 0]),
    "reversed": lambda a, out: fm.matmul(a[::-1], a.mT, out=out),
    "kernel": lambda a, out: predict(a, a, out=out),
    "array code": lambda a, out: CUBIC(a),
}


@pytest.mark.parametrize("name", OVER_A_BATCH)
@confined
def test_working_memory_does_not_grow_with_the_batch(name):
    fm.set_num_threads(1)
    a = untouched((400_000, 4, 4), "f4")  # 24 MiB
    OVER_A_BATCH[name](a[:-1], out := np.empty_like(a)[:-1])
    with capped(4 * MIB):
        OVER_A_BATCH[name](a[1:], out)
