"""What each system must give the runtime, asked of this one, and of a stand-in for macOS."""

import ctypes
import gc
import subprocess
import sys
import threading

import pytest

import fmatic as fm
from fmatic.codegen.generate import generate
from fmatic.ir.core import Module, Symbol
from fmatic.ir.types import I64, PTR
from fmatic.runtime.cbuilder import CBuilder
from fmatic.runtime.platform.cgroups import quota_in_cores
from fmatic.runtime.platform.host import host_target
from fmatic.runtime.platform.pages import Executable, reserved, symbol_address
from fmatic.runtime.platform.system import BRIEF_WAIT, system
from tests.harness.dispatching import in_new_process
from tests.harness.needs import require_tool
from tests.test_docs import EXAMPLE, ROOT

on_linux = pytest.mark.skipif(sys.platform != "linux", reason="a stand-in is built on Linux")


def executable(build, *params):
    module = Module()
    build(CBuilder(module, "f", params, I64))
    return Executable(generate(module, host_target(), check=True))


def test_the_readme_runs_compiled(tmp_path):
    example = EXAMPLE.search((ROOT / "README.md").read_text(encoding="utf-8"))[1]
    ending = "from fmatic.runtime.entry.native import native\nprint(native() is not None)"
    (tmp_path / "example.py").write_text(f"{example}\n{ending}", encoding="utf-8")
    command = [sys.executable, "-W", "error", tmp_path / "example.py"]
    done = subprocess.run(command, capture_output=True, text=True)
    assert (done.stderr, done.stdout.split()[-1:]) == ("", ["True"])


def test_every_call_of_the_table_exists():
    assert all(symbol_address(call.name) for call in system().calls.values())
    assert symbol_address("hypotf") and symbol_address("Py_IncRef")


def test_reserved_memory_is_zeros_that_outlive_their_first_array():
    last = reserved(1 << 20)[-5:]
    gc.collect()
    last += 1
    assert last.tolist() == [1] * 5


def test_a_brief_wait_takes_a_post_or_else_ends():
    def build(b):
        b.system("post", *b.params)
        start = b.nanoseconds()
        b.return_if(b.equal(b.waits_briefly(*b.params), False), b.add(start, 0))
        b.return_if(b.waits_briefly(*b.params), b.add(start, 0))
        b.return_(b.sub(b.nanoseconds(), start))

    code = executable(build, I64)
    took = ctypes.CFUNCTYPE(ctypes.c_int64, ctypes.c_int64)(code.address("f"))(system().semaphore())
    assert BRIEF_WAIT / 2 < took / 1e6 < 1e6


def test_each_threads_frames_lie_within_its_stack():
    code = executable(lambda b: b.return_(b.c("llabs", b.buffer(8), gives=I64)))
    found = []

    def look():
        bottom, top = system().stack_bounds()
        found.append(bottom < ctypes.CFUNCTYPE(ctypes.c_int64)(code.address("f"))() < top)

    look()
    (thread := threading.Thread(target=look)).start()
    thread.join()
    assert found == [True, True]


@pytest.mark.skipif(sys.platform != "win32", reason="asks Windows")
def test_windows_unwinds_through_compiled_code_while_it_lives():
    frames = (ctypes.c_uint64 * 8)()

    def build(b):
        b.store(b.buffer(20_000), b.params[0])
        words = [b.sub(b.params[1], n) for n in (8, 0, 8)]  # frames to skip, to take, and no hash
        b.call(Symbol("RtlCaptureStackBackTrace"), [*words[:2], b.params[0], words[2]])
        b.return_(b.params[1])

    code = executable(build, PTR, I64)
    start, find = code.address("f"), ctypes.windll.kernel32.RtlLookupFunctionEntry
    ctypes.CFUNCTYPE(ctypes.c_int64, ctypes.c_void_p, ctypes.c_int64)(start)(frames, 8)

    def is_known(address):
        return find(ctypes.c_uint64(address), ctypes.byref(ctypes.c_uint64()), None) != 0

    assert start < frames[0] < start + 256 and all(frames) and is_known(frames[-1])
    assert is_known(start)
    del code
    assert not is_known(start)


V1, V2 = "sys/fs/cgroup/cpu,cpuacct/", "sys/fs/cgroup/"


@pytest.mark.parametrize(
    ("groups", "files", "cores"),
    [
        ("0::/", {V2 + "cpu.max": "150000 100000"}, 2),
        ("0::/", {V2 + "cpu.max": "max 100000"}, None),
        ("0::/a/b", {V2 + "a/cpu.max": "300000 100000", V2 + "a/b/cpu.max": "max 100000"}, 3),
        ("0::/a/b", {V2 + "a/cpu.max": "300000 100000", V2 + "a/b/cpu.max": "5000 10000"}, 1),
        ("0::/a", {V2 + "other/cpu.max": "100000 100000"}, None),
        *[
            (
                "5:cpuset:/\n4:cpu,cpuacct:/docker/1f\n0::/",
                {V1 + at + "cpu.cfs_quota_us": quota, V1 + at + "cpu.cfs_period_us": "100000"},
                cores,
            )
            for at, quota, cores in [
                ("", "400000", 4),
                ("docker/1f/", "250000", 3),
                ("", "-1", None),
            ]
        ],
    ],
)
def test_quotas_of_either_version_and_of_outer_groups(groups, files, cores, tmp_path):
    for name, text in {"proc/self/cgroup": groups, **files}.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_bytes(f"{text}\n".encode())
    assert quota_in_cores(str(tmp_path)) == cores


AS_MACOS = """
    import ctypes, errno, mmap, os, warnings
    import numpy as np
    from fmatic.runtime.platform import darwin, system
    mac = darwin.Darwin()
    system.system = lambda: mac
    import fmatic as fm
"""
# Mach's semaphores, with the types that Apple declares.
MACH = """
#include <semaphore.h>
#include <time.h>
typedef struct { unsigned tv_sec; int tv_nsec; } mach_timespec_t;
unsigned mach_task_self_ = 259, made, sleeps;
static sem_t all[8];
int semaphore_create(unsigned task, unsigned *port, int policy, int value) {
    return task != 259 || policy || sem_init(all + (*port = ++made), 0, value);
}
int semaphore_signal(unsigned port) { return sem_post(all + port); }
int semaphore_wait(unsigned port) { return sleeps++, sem_wait(all + port) ? 14 : 0; }
int semaphore_timedwait(unsigned port, mach_timespec_t time) {
    struct timespec end;
    clock_gettime(CLOCK_REALTIME, &end);
    end.tv_sec += time.tv_sec + (end.tv_nsec += time.tv_nsec) / 1000000000;
    end.tv_nsec %= 1000000000;
    return sem_timedwait(all + port, &end) ? 49 : 0;
}
"""


@on_linux
def test_the_pool_runs_on_machs_semaphores(tmp_path):
    library = tmp_path / "mach.so"
    command = [require_tool("gcc"), "-shared", "-fPIC", "-x", "c", "-", "-o", library]
    subprocess.run(command, input=MACH, text=True, check=True)
    script = f"""{AS_MACOS}
    import time
    from tests.harness.dispatching import Adder, warmed
    mach = ctypes.CDLL({str(library)!r}, ctypes.RTLD_GLOBAL)
    x, before = np.ones(1_000_003), len(os.listdir("/proc/self/task"))
    add, sleeps = Adder(), ctypes.c_uint.in_dll(mach, "sleeps")
    while sleeps.value < 6:
        assert (warmed(add, x, x) == 2).all()
        time.sleep(0.02)
    print(len(os.listdir("/proc/self/task")) - before)
    """
    assert in_new_process(script, FMATIC_NUM_THREADS="3") == "2"


@fm.kernel(signature="(n)->()")
def squared_length(x):
    return x @ x


@on_linux
@pytest.mark.parametrize("allowed", [0, 1])
def test_calls_fall_back_after_one_warning_where_map_jit_is_refused(allowed):
    script = f"""{AS_MACOS}
    granted = []
    def refusing(*arguments, real=mmap.mmap):
        if len(granted) == {allowed}:
            raise OSError(errno.EINVAL, "Invalid argument")
        granted.append(real(*arguments))
        return granted[-1]
    mmap.mmap = refusing
    from tests.runtime.platform.test_system import squared_length
    x = np.ones((2, 3))
    with warnings.catch_warnings(record=True, action="always") as caught:
        print(fm.einsum("ij,ij", x, x), fm.matmul(x, x.T)[0, 0], squared_length(x))
    print(*[warning.message for warning in caught], sep="\\n")
    """
    results, warning = in_new_process(script).splitlines()
    assert results == "6.0 3.0 [3. 3.]"
    assert "forbids executable memory" in warning and "plain Python" in warning
