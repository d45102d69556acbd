"""Runs a test in a process of its own, under caps on CPU time and memory."""

import faulthandler
import functools
import os
import resource
import signal
import sys
import traceback
import warnings
from contextlib import contextmanager
from pathlib import Path

import pytest

if sys.platform != "linux":
    pytest.skip("memory is measured through /proc", allow_module_level=True)

FULL_SIZE = bool(os.environ.get("FMATIC_TEST_STRESS"))
only_at_full_size = pytest.mark.skipif(not FULL_SIZE, reason="`make stress` runs this")
MIB, GIB = 1 << 20, 1 << 30


def confined(test):
    """A crash then fails only this test, and the compiler runs as users have it."""

    @functools.wraps(test)
    def run(*args, **kwargs):
        reading, writing = os.pipe()
        with warnings.catch_warnings(action="ignore"):  # about the threads of other libraries
            child = os.fork()
        if not child:
            _run_child(functools.partial(test, *args, **kwargs), writing)
        os.close(writing)
        with open(reading, errors="replace") as pipe:
            report = pipe.read()
        code = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
        if code:
            cause = "ran out of time" if code == -signal.SIGPROF else f"ended with status {code}"
            pytest.fail(f"{report[-6000:]}the process {cause}", pytrace=False)

    return run


def _run_child(test, writing):
    code = 1
    try:
        faulthandler.enable(writing)
        faulthandler.register(signal.SIGPROF, writing, chain=True)
        os.environ["FMATIC_VERIFY"] = "0"
        test()
        code = 0
    except BaseException:
        os.write(writing, traceback.format_exc(limit=-12).encode())
    finally:
        os._exit(code)


def memory(field="VmRSS"):
    """This process's resident bytes, or with "VmSize" those of all its mappings."""
    lines = Path("/proc/self/status").read_text().splitlines()
    return next(int(line.split()[1]) << 10 for line in lines if line.startswith(field))


@contextmanager
def capped(more_memory, seconds=0):
    """Past the memory an allocation fails, and past the CPU time the process ends."""
    before = resource.getrlimit(resource.RLIMIT_AS)
    resource.setrlimit(resource.RLIMIT_AS, (memory("VmSize") + more_memory, before[1]))
    signal.setitimer(signal.ITIMER_PROF, seconds)
    try:
        yield
    finally:
        signal.setitimer(signal.ITIMER_PROF, 0)
        resource.setrlimit(resource.RLIMIT_AS, before)
