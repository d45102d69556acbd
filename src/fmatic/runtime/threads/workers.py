"""How many threads long calls use, and this process's pool of them."""

from __future__ import annotations

import ctypes
import operator
import os
import warnings
from contextlib import suppress

from fmatic.runtime.jit.lock import LOCK

MOST_THREADS = 1024
_QUOTA_FILE = "/sys/fs/cgroup/cpu.max"

_chosen: int | None = None
_pool: _Pool | None = None


def get_num_threads() -> int:
    """The number of threads that a long call is split among."""
    global _chosen
    if _chosen is None:
        _chosen = min(_from_environment() or _usable_cores(), MOST_THREADS)
    return _chosen


def set_num_threads(count: int) -> None:
    """Sets the number of threads for the whole process. Results never depend on it."""
    global _chosen
    count = operator.index(count)
    if not 1 <= count <= MOST_THREADS:
        raise ValueError(f"the number of threads must be from 1 to {MOST_THREADS}, not {count}")
    with LOCK:
        _chosen = count
        if _pool:
            _pool.use(count)


def _from_environment() -> int | None:
    for variable in ("FMATIC_NUM_THREADS", "OMP_NUM_THREADS"):
        # OpenMP allows a list, whose first number is for the outermost level.
        text = os.environ.get(variable, "").partition(",")[0].strip()
        if text.isdecimal() and len(text) < 10 and int(text) > 0:
            return int(text)
        if text:
            message = f"{variable} is {text!r}, which is no positive integer; it is ignored"
            warnings.warn(message, RuntimeWarning, stacklevel=3)
    return None


def _usable_cores() -> int:
    """Those of the process's affinity, but no more than its container's quota of time buys."""
    affine = hasattr(os, "sched_getaffinity")
    cores = len(os.sched_getaffinity(0)) if affine else os.cpu_count() or 1
    with suppress(OSError, ValueError), open(_QUOTA_FILE, "rb") as file:
        quota, period = map(int, file.read().split())  # no number stands for no limit
        return min(cores, -(-quota // period))
    return cores


class _Pool:
    """The pool's code and state. Workers sleep in that code, so neither is ever freed."""

    def __init__(self) -> None:
        from fmatic.runtime.jit.compiling import compile_plainly
        from fmatic.runtime.platform.pages import Executable, c_library, symbol_address
        from fmatic.runtime.threads import pool

        self._layout = pool
        self._libc = c_library()
        self._memory = ctypes.create_string_buffer(pool.STATE_SIZE + 64)
        self._state = ctypes.addressof(self._memory) + -ctypes.addressof(self._memory) % 64
        self._code = Executable(
            compile_plainly(pool.pool_module()),
            lambda name: self._state if name == pool.STATE else symbol_address(name),
        )
        self.entry = self._code.address(pool.ENTRY)
        ctypes.pythonapi.Py_IncRef(ctypes.py_object(self))
        self._start()
        os.register_at_fork(after_in_child=self._start)

    def _start(self) -> None:
        """With no workers, as a forked child is too."""
        ctypes.memset(self._state, 0, self._layout.STATE_SIZE)
        places = (self._state + at for at in (self._layout.OFFERED, self._layout.FINISHED))
        self._has_semaphores = not any(
            self._libc.sem_init(ctypes.c_void_p(p), 0, 0) for p in places
        )
        self.use(get_num_threads())

    def use(self, count: int) -> None:
        threads = ctypes.c_int64.from_address(self._state + self._layout.THREADS)
        threads.value = count if self._has_semaphores else 1


def resolve(name: str) -> int:
    """The address of an outside symbol of code that may use threads."""
    global _pool
    from fmatic.runtime.platform.pages import symbol_address
    from fmatic.runtime.threads.pool import ENTRY

    if name != ENTRY:
        return symbol_address(name)
    with LOCK:
        _pool = _pool or _Pool()
        return _pool.entry
