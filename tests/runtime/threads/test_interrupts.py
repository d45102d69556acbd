"""Ctrl-C stops running code. Each call here would run for hours."""

import _thread
import gc
import signal
import sys
import threading
import time
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pytest

import fmatic as fm
from fmatic.ir.parser import parse_program
from fmatic.runtime.platform.host import host_target
from tests.harness import clang, wasm

VAST = 10**15


@contextmanager
def interrupted_by(send=_thread.interrupt_main):
    """Once this process has used 30 ms more, which a warm call needs only if it runs on."""
    start = time.process_time()

    def wait_and_send():
        while time.process_time() < start + 0.03:
            time.sleep(0.005)
        send()

    sender = threading.Thread(target=wait_and_send)
    sender.start()
    try:
        yield
    finally:
        sender.join()


def assert_stops(function, short, endless, **sending):
    """Both while Python serves the call, and once the entry does."""
    expected = function(*short)
    for _ in range(3):
        with pytest.raises(KeyboardInterrupt), interrupted_by(**sending):
            function(*endless)
    np.testing.assert_array_equal(function(*short), expected)


@fm.kernel
def orbit(x):
    while x != 0.5:
        x = np.sqrt(x)
    return x


@fm.kernel
def series(n):
    total = 0.0
    for i in range(n):
        total += 1.0 / (i + 1)
    return total


@fm.kernel
def steps(u, n):
    for _ in range(n):
        for i in range(1, len(u)):
            u[i] = 0.5 * (u[i] + u[i - 1])


@fm.kernel
def deep(n):
    h = 1.0
    for a in range(n):
        for b in range(n):
            for c in range(n):
                for d in range(n):
                    h = np.sqrt(h + a + b + c + d)
    return h


@fm.kernel
def with_temporary(x, n):
    work = np.zeros(int(x[0]))
    while n != 0:
        work[n % 7] += 1.0
        n += 1
    return work[:7].sum()


@fm.kernel(signature="()->()")
def each_orbit(x):
    while x != 0.5:
        x = np.sqrt(x)
    return x


def ending_in(value, position=-1):
    items = np.full(400_000, 0.5)
    items[position] = value
    return (items,)


KERNELS = {
    "while": (orbit, (0.5,), (2.0,)),
    "for": (series, (10**8 // 4,), (VAST,)),
    "the longest for": (series, (10**8 // 4,), (2**63 - 2,)),
    "short inner loops": (steps, (np.ones(200), 10**4), (np.ones(200), VAST)),
    "no long loop": (deep, (40,), (3000,)),
    "a vast broadcast array": (
        fm.kernel(lambda x: x.max() + np.sqrt(x).sum()),
        (np.broadcast_to(1.0, 10**7),),
        (np.broadcast_to(1.0, VAST),),
    ),
    "threads, in the first chunk": (each_orbit, ending_in(0.5), ending_in(2, 0)),
    "threads, in the last chunk": (each_orbit, ending_in(0.5), ending_in(2)),
    "threads, in every chunk": (each_orbit, ending_in(0.5), ending_in(2, slice(None))),
    "einsum": (
        fm.einsum,
        ("ij,ij->", *[np.broadcast_to(1.0, (40_000, 40_000))] * 2),
        ("ij,ij->", *[np.broadcast_to(1.0, (10**8, 10**8))] * 2),
    ),
}


@pytest.mark.parametrize("name", KERNELS)
def test_a_kernel_stops(name):
    assert_stops(*KERNELS[name])


@pytest.mark.skipif(sys.platform == "win32", reason="a process cannot send itself Ctrl-C there")
def test_a_real_signal_stops_it():
    assert_stops(*KERNELS["while"], send=lambda: signal.raise_signal(signal.SIGINT))


def test_c_stops(tmp_path):
    source = tmp_path / "spin.c"
    source.write_text("""
    void spin(volatile int *flag) { while (*flag) {} }
    long calls(int n) { return n < 2 ? n : calls(n - 1) + 3 * calls(n - 2) % 5; }
    """)
    library = clang.load_c(tmp_path, source, "-O2")
    assert_stops(library["spin"], (np.zeros(1, "i4"),), (np.ones(1, "i4"),))
    assert_stops(library["calls"], (10,), (200,))


def test_webassembly_stops():
    module = wasm.load('(module (func (export "f") (param i32) (loop (br_if 0 (local.get 0)))))')
    assert_stops(module["f"], (0,), (1,))


def test_a_handler_that_returns_lets_the_code_go_on():
    flag, seen = np.ones(1, "i4"), []
    spin = fm.Compiled(parse_program(SPIN), host_target())

    def handler(number, frame):
        seen.append(series(10))
        flag[0] = 0

    before = signal.signal(signal.SIGINT, handler)
    try:
        with interrupted_by():
            spin(flag)
    finally:
        signal.signal(signal.SIGINT, before)
    assert seen == [series.py_func(10)]


def test_another_threads_call_goes_on():
    flag, ended = np.ones(1, "i4"), []
    spin = fm.Compiled(parse_program(SPIN), host_target())
    other = threading.Thread(target=lambda: ended.append(spin(flag)))
    orbit(0.5)
    other.start()
    try:
        with pytest.raises(KeyboardInterrupt), interrupted_by():
            orbit(2.0)
        assert other.is_alive()
    finally:
        flag[0] = 0
        other.join()
    assert ended == [None]


@pytest.mark.skipif(sys.platform != "linux", reason="memory is measured through /proc")
def test_nothing_leaks():
    def mapped():
        return int(Path("/proc/self/statm").read_text().split()[0]) * 4096

    size = np.array([10e6])
    assert_stops(with_temporary, (size, 0), (size, 1))
    before = mapped(), sys.getrefcount(size)
    assert_stops(with_temporary, (size, 0), (size, 1))
    gc.collect()
    assert mapped() < before[0] + 160e6 and sys.getrefcount(size) == before[1]


def test_code_for_export_has_no_polls():
    compiled = fm.compile(orbit, "f64")
    assert "poll" not in compiled.asm and compiled.ctypes(0.5) == 0.5


SPIN = """
signature @spin(flag: i32[1])
function @spin(%flag: ptr) {
  loop ^again {
    %value: i32 = load %flag [volatile]
    %set: bool = ne %value, i32 0
    if %set {
      jump ^again
    }
  }
}
"""
