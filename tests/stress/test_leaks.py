"""Many calls, and many kernels made and dropped, leave memory and reference counts as they were."""

import gc
import linecache
import sys
from contextlib import suppress
from pathlib import Path

import numpy as np
import pytest

import fmatic as fm
from tests.harness.kernels import sample
from tests.harness.random_kernels import from_text
from tests.harness.wasm import load
from tests.stress.confinement import FULL_SIZE, MIB, confined, memory

A, WIDE, X = sample(3, 3), sample(200, 3, 3), sample(40)
OUT, WHOLE, SWAPPED, SCALE = np.empty_like(A), sample(3, 3, dtype="i8"), A.astype(">f8"), 1.25
PAIRS = fm.kernel(lambda x, k: (x * k, x[0], len(x), x))
PICK = fm.kernel(lambda x, i: x[i] * x)
SCRATCH = fm.kernel(lambda x, n: np.cumsum(np.ones(n) * x[0])[n // 2])
CONSTANT = fm.constant(np.eye(3), sparse=True)


def failing():
    with suppress(IndexError):
        PICK(X, 1000)


# Each with its share of the calls. They differ in what the entry makes, owns and gives back.
CALLS = {
    "new result": (lambda: fm.einsum("ij,jk->ik", A, A), 1),
    "out": (lambda: fm.matmul(A, A, out=OUT), 1),
    "scalar": (lambda: fm.einsum("i,i", X, X), 1),
    "tuple": (lambda: PAIRS(X, SCALE), 1),
    "constant": (lambda: fm.matmul(CONSTANT, A), 1),
    "aligned result": (lambda: fm.matmul(WIDE, WIDE), 0.1),
    "heap temporary": (lambda: SCRATCH(X, 100), 0.1),
    "error": (failing, 0.1),
    "handed over": (lambda: fm.matmul(WHOLE, WHOLE), 0.1),
    "converted": (lambda: PAIRS(SWAPPED, SCALE), 0.002),
}


def settle():
    getattr(sys, "_clear_internal_caches", sys._clear_type_cache)()  # which keep names alive
    gc.collect()


def census():
    settle()
    mappings = len(Path("/proc/self/maps").read_text().splitlines())
    return np.array([memory(), sys.getallocatedblocks(), mappings])


def assert_flat(work, count, warm_up, most):
    for n in range(warm_up):
        work(n)
    before = census()
    for n in range(warm_up, warm_up + count):
        work(n)
    growth = census() - before
    assert (growth < most).all(), f"bytes, objects and mappings grew by {growth}"


@pytest.mark.parametrize("name", CALLS)
@confined
def test_many_calls(name):
    call, share = CALLS[name]
    shared = A, WIDE, X, OUT, WHOLE, SWAPPED, SCALE, A.dtype, WHOLE.dtype, np.ndarray, np.float64
    shared += CONSTANT, PAIRS, PICK, fm.einsum, fm.matmul, IndexError, None

    def references():
        settle()
        return np.array([sys.getrefcount(value) for value in shared])

    gc.freeze()  # so that counting is quick
    for _ in range(5):
        call()
    before, count = references(), int(max(share * (10_000_000 if FULL_SIZE else 20_000), 400))
    assert_flat(lambda _: call(), count, warm_up=200, most=[MIB, 100, 4])
    assert abs(references() - before).max() < 20


def _kernel(n):
    kernel = fm.kernel(from_text(f"def f(x):\n    return x[0] * {n}.5\n", f"<dropped {n}>"))
    for _ in range(3):
        assert kernel(X) == X[0] * (n + 0.5)
    del linecache.cache[f"<dropped {n}>"]


def _closure(n):
    kernel = fm.kernel(lambda x: x[0] + n)
    for _ in range(3):
        assert kernel(X) == X[0] + n


def _constant(n):
    constant = fm.constant(np.array([0, n + 1.0]), sparse=True)
    for _ in range(3):
        assert fm.einsum("i,i", constant, X[:2]) == (n + 1) * X[1]


def _compiled(n):
    compiled = fm.compile("i->", f"f64[{n % 3 + 1}]")
    assert compiled.ctypes(np.ones(3).ctypes.data) == compiled(np.ones(n % 3 + 1)) == n % 3 + 1


def _instance(n):
    instance = load(f'(module (memory 1) (func (export "f") (result i32) (i32.const {n})))')
    assert instance["f"]() == n


@pytest.mark.parametrize("make", [_kernel, _closure, _constant, _compiled, _instance])
@confined
def test_much_code_made_and_dropped(make):
    gc.freeze()
    count = 30 if not FULL_SIZE else 10_000 if make is _kernel else 1000
    assert_flat(make, count, warm_up=max(count // 4, 15), most=[4 * MIB, 150 + count // 10, 20])
