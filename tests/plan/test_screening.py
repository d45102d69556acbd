"""A screened loop does what the plain one does, and is chosen where its iterations mostly idle."""

import ctypes

import numpy as np
import pytest

import fmatic as fm
from fmatic.ir.parser import parse_module
from tests.fuzz.machines import Machine
from tests.fuzz.programs import search_kernel
from tests.harness import clang
from tests.harness.guarded import guarded
from tests.harness.running import compiled, run_program


def index_of_largest(x):
    at = 0
    for i in range(len(x)):
        if x[i] > x[at]:
            at = i
    return at


def two_least(x):
    a = b = np.inf
    for v in x:
        if v < a:
            a, b = v, a
        elif v < b:
            b = v
    return b - a


def first_large(x):
    for i in range(len(x) + 99):
        if x[i] > 2.5 or i == len(x) - 1:
            return i
    return -1


def first_large_without_end(x):
    for i in range(2**63 - 1):
        if i == len(x) or x[i] > 2.5:
            return i
    return -1


def sum_of_large(x):
    s = -0.0
    for v in x:
        if v > 2:
            s += v
    return s


def largest(x):
    m = -np.inf
    for v in x:
        m = max(m, v)
    return m


def running_sum(x):
    s = 0.0
    for v in x:
        s = s + v if v > 0 else s * 0.5
    return s


WAITING = [index_of_largest, two_least, first_large, first_large_without_end, sum_of_large, largest]


@pytest.mark.parametrize("function", WAITING)
def test_a_loop_that_waits_is_screened_and_keeps_its_answer(function, target):
    kernel = fm.kernel(function)
    if target.vector_sizes[-1] > 16:
        assert "screen" in fm.compile(kernel, "f64[n]", target=target.name).schedule
    program, numbers = kernel.program(["f64[n]"]), np.random.default_rng(0)
    x = numbers.standard_normal(333)
    for data in x[:1], x[:31], x[:32], x, np.sort(x), np.array([-1.0, -0.0, 0.0, np.nan] * 20):
        found = run_program(program, target, guarded(data, "end"))
        assert repr(float(found)) == repr(float(function(data)))


@pytest.mark.parametrize(
    ("function", "step", "reason"),
    [
        (running_sum, "screen v 32", "every iteration has an effect"),
        (largest, "screen v 12", "power of two"),
        (largest, "screen v 64", "from 2 to 32"),
        (largest, "screen v 8\n unroll v 2", "stands alone"),
    ],
)
def test_an_illegal_screen_says_why(function, step, reason):
    with pytest.raises(fm.CompileError, match=reason):
        fm.compile(fm.kernel(function), "f64[n]", schedule=f"nest 1\n {step}")


C_SOURCE = """
long length(const int *x, long most) {
    long i = 0;
    for (; i < most; i++) if (!x[i]) break;
    return i;
}
long first_few(const int *x, long most) {
    long taken = 0;
    for (long i = 0; i < most; i++) if (taken < 3 && x[i]) taken++;
    return taken;
}
long largest_at(const int *x, long n) {
    long at = 0;
    for (long i = 0; i < n; i++) if (x[i] > x[at]) at = i;
    return at;
}
"""


def test_c_is_screened_only_where_it_reads_every_element(tmp_path):
    (source := tmp_path / "searches.c").write_text(C_SOURCE)
    library = clang.load_c(tmp_path, source, "-O1")
    x = guarded(np.array([5, 6, 7, 0], "i4"), "end")
    pointer = ctypes.c_void_p(x.ctypes.data)
    assert library["length"].ctypes(pointer, 1000) == 3
    assert library["first_few"].ctypes(pointer, 1000) == 3
    x = guarded(np.random.default_rng(0).permutation(500).astype("i4"), "end")
    assert library["largest_at"].ctypes(ctypes.c_void_p(x.ctypes.data), 500) == x.argmax()
    assert "screen" in library["largest_at"].schedule


@pytest.mark.parametrize("seed", range(30))
def test_random_searches_match_python(seed):
    with Machine.random(seed, "cpus").installed() as machine:
        search_kernel(seed, machine)


VECTOR_COUNTS = """
function @f(%x: ptr, %y: ptr, %n: i64) {
  %counts: i32x4 = for %n, i32x4 0 (%i: i64, %old: i32x4) {
    %p: ptr = element %x, %i, 8
    %v: f64 = load %p
    %is_large: bool = flt f64 0.5, %v
    %new: i32x4 = if %is_large {
      %more: i32x4 = add %old, i32x4 1
      yield %more
    } else {
      yield %old
    }
    yield %new
  }
  store %y, %counts
  return
}"""


def test_a_loop_may_carry_vectors(target):
    counts = np.zeros(4, "i4")
    compiled(parse_module(VECTOR_COUNTS), target)(np.arange(200.0), counts, 200)
    assert counts.tolist() == [199] * 4
