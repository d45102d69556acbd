"""Recursion, and helpers that are called."""

import ctypes
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import fmatic as fm
from fmatic.frontends.python.subroutines import choice
from fmatic.numba import njit
from tests.harness.heap import assert_no_leak
from tests.harness.kernels import assert_same, check, sample
from tests.harness.random_kernels import from_text

VISITS = np.zeros(8, np.int64)


def fibonacci(n):
    return n if n < 2 else fibonacci(n - 1) + fibonacci(n - 2)


def is_even(n):
    return True if n == 0 else is_odd(n - 1)


def is_odd(n):
    return False if n == 0 else is_even(n - 1)


def numbers(x):
    n = int(abs(x[0]) * 5)
    return fibonacci(n), is_even(n), fibonacci(18)


def halves(x):
    return x[0] if len(x) == 1 else halves(x[: len(x) // 2]) + halves(x[len(x) // 2 :])


def quicksort(x, low=0, high=None):
    high = len(x) - 1 if high is None else high
    if low < high:
        edge = low
        for i in range(low, high + 1):
            if x[i] <= x[high]:
                x[i], x[edge] = x[edge], x[i]
                edge += 1
        quicksort(x, low, edge - 2)
        quicksort(x, edge, high)


def sorts_in_place(x):
    before = x * 2
    quicksort(x)
    return before - x


def pivoted(x):
    if len(x) < 2:
        return x
    return np.concatenate((pivoted(x[x < x[0]]), x[:1], pivoted(x[x > x[0]])))


def trimmed(x):
    return trimmed(x[1:-1]) if len(x) > 2 and x[0] < 1.5 else x


def search(x, low=0, high=100):
    if low >= high:
        return None
    middle = (low + high) // 2
    if x[middle] > 1.5:
        return middle, x[middle]
    return search(x, low, middle) or search(x, middle + 1, high)


def with_closures(x):
    found, floor = [], x[0]

    def visit(node, depth):
        if node < len(x) and is_wanted(node):
            found.append((node, depth))
            visit(2 * node + 1, depth + 1)
            visit(2 * node + 2, depth + 1)

    def is_wanted(node):
        return x[node] >= floor - 2

    visit(0, 0)
    floor = -9.0
    visit(20, 0)
    return found


def digits(n):
    if n < 10:
        return [n]
    return digits(n // 10) + [n % 10]  # noqa: RUF005


def lists(x):
    return digits(int(abs(x[0]) * 1e6))


FUNCTIONS = [numbers, halves, sorts_in_place, pivoted, trimmed, search, with_closures, lists]


@pytest.mark.parametrize("function", FUNCTIONS)
def test_as_in_python(function):
    kernel = fm.kernel(function)
    for seed in range(3):
        check(kernel, sample(150, seed=seed))


def test_short_arrays_and_code_ahead_of_time():
    check(pivoted, sample(40))
    assert_same(fm.compile(fm.kernel(pivoted), "f64[n]")(x := sample(99)), pivoted(x))


def test_a_result_is_a_view_where_pythons_is():
    x = np.array([0.0, 1, 2, 3, 4, 5] * 20)
    fm.kernel(trimmed)(x)[:] = -1
    assert x[:4].tolist() == [0, 1, -1, -1] and x[-3:].tolist() == [-1, 4, 5]
    lone = np.ones(1)
    assert fm.kernel(pivoted)(lone) is lone


def count_down(n, narrow):
    if n:
        VISITS[n % 8] += 1
        return count_down(n - 1, narrow + narrow)
    return narrow


def test_globals_and_warnings():
    @fm.kernel
    def twice(n):
        before = VISITS * 1
        count_down(n, np.int8(1))
        between = VISITS * 1
        count_down(n, np.int8(1))
        return (between - before).sum(), (VISITS - between).sum()

    assert twice(3) == (3, 3)
    with pytest.warns(RuntimeWarning, match="overflow"):
        assert twice(9) == (9, 9)


def factorial(n):
    return 1 if n < 2 else n * factorial(n - 1)


@njit
def wrapping(n):
    return 1 if n < 2 else n * wrapping(n - 1)


def test_integers_follow_the_dialect():
    assert fm.kernel(factorial)(20) == factorial(20)
    with pytest.raises(OverflowError):
        fm.kernel(factorial)(21)
    assert wrapping(21) == (factorial(21) + 2**63) % 2**64 - 2**63


def endless(x, depth):
    scratch = np.cumsum(x)
    scratch[depth % 2] = 0
    return endless(scratch, depth + 1) + 1 if depth >= 0 else 0


@pytest.mark.parametrize("length", [2, 90, 200])
def test_endless_recursion_raises_and_frees_its_memory(length):
    kernel, outcomes = fm.kernel(endless), []

    def call():
        with pytest.raises(RecursionError):
            kernel(np.zeros(length), 0)
        outcomes.append(True)

    call()
    usual = threading.stack_size(256 << 10)
    try:
        (thread := threading.Thread(target=lambda: assert_no_leak(call, rounds=20))).start()
    finally:
        threading.stack_size(usual)
    thread.join()
    assert len(outcomes) == 25


def test_exported_recursion_has_a_budget():
    pointer, status = fm.compile(fm.kernel(fibonacci), "i64").ctypes, ctypes.c_int32()
    assert pointer(10, status) == 55 and status.value == 0
    pointer(10**9, status)
    assert status.value != 0


def test_compiled_recursion_stops_at_the_end_of_a_small_stack():
    compiled = fm.compile(fm.kernel(fibonacci), "i64")
    assert compiled(10) == 55
    usual = threading.stack_size(128 << 10)
    try:
        with ThreadPoolExecutor(1) as pool:
            error = pool.submit(compiled, 10**9).exception()
    finally:
        threading.stack_size(usual)
    assert isinstance(error, RecursionError)


def test_where_there_are_no_calls():
    with pytest.raises(fm.CompileError, match="a GPU cannot call `halves`"):
        fm.compile(fm.kernel(halves), "f64[n]", target="sm_80")
    with pytest.raises(fm.CompileError, match="Under a derivative"):
        fm.grad(lambda x: x * factorial(int(x)))(3.0)


def test_large_helpers_of_a_large_kernel_are_called(monkeypatch):
    monkeypatch.setattr(choice, "LARGE_KERNEL", 1500)
    steps = "".join(f"    t = t * x[{n % 3}] + a\n    y[{n % 2}] += t\n" for n in range(10))
    text = f"def step(x, y, a, t=0.5):\n{steps}    return t, y * 2\n"
    text += f"def along(x, y, a, axis, t=0.5):\n{steps}    return np.ones((2, 3)).sum(axis).sum()\n"
    text += "def f(x, y):\n    a = 0.0\n"
    for n in range(8):
        text += f"    a, z = step(x, y, a / {n + 9})\n    y[0] = z[1] + along(x, y, a, {n % 2})\n"
    kernel = fm.kernel(from_text(text + "    return a\n"))
    check(kernel, sample(3), sample(2))
    names = kernel.program([sample(3), sample(2)]).module.functions
    assert {name.partition(".")[0] for name in names} == {"f", "step"} and len(names) < 5
