"""How many threads long calls use, and this process's pool of them."""

from __future__ import annotations

import ctypes
import operator
import os
import warnings
from typing import TYPE_CHECKING

from fmatic.late import Late
from fmatic.lock import LOCK
from fmatic.runtime.platform.system import system

if TYPE_CHECKING:
    from fmatic.runtime.jit import compiling
    from fmatic.runtime.platform import pages
    from fmatic.runtime.threads import interrupts, pool
else:
    compiling = Late("fmatic.runtime.jit.compiling")
    pages = Late("fmatic.runtime.platform.pages")
    pool, interrupts = (
        Late("fmatic.runtime.threads.pool"),
        Late("fmatic.runtime.threads.interrupts"),
    )

MOST_THREADS = 1024

_chosen: int | None = None
_pool: _Pool | None = None


def get_num_threads() -> int:
    """The number of threads that a long call is split among."""
    global _chosen
    if _chosen is None:
        _chosen = min(_from_environment() or system().usable_cores(), MOST_THREADS)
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


class _Pool:
    """The pool's code and state. Workers sleep in that code, so neither is ever freed."""

    def __init__(self) -> None:

        self._memory = ctypes.create_string_buffer(pool.STATE_SIZE + 64)
        self._state = ctypes.addressof(self._memory) + -ctypes.addressof(self._memory) % 64
        self._code = pages.Executable(
            compiling.compile_plainly(pool.pool_module()),
            lambda name: self._state if name == pool.STATE else interrupts.address(name),
        )
        self.entry = self._code.address(pool.ENTRY)
        ctypes.pythonapi.Py_IncRef(ctypes.py_object(self))
        self._start()
        if hasattr(os, "register_at_fork"):
            os.register_at_fork(after_in_child=self._start)

    def _start(self) -> None:
        """With no workers, as a forked child is too."""
        ctypes.memset(self._state, 0, pool.STATE_SIZE)
        for semaphore in (pool.OFFERED, pool.FINISHED):
            self._word(semaphore + pool.HANDLE).value = system().semaphore()
        self.use(get_num_threads())

    def use(self, count: int) -> None:
        self._word(pool.THREADS).value = count

    def _word(self, offset: int) -> ctypes.c_int64:
        return ctypes.c_int64.from_address(self._state + offset)


def resolve(name: str) -> int:
    """The address of an outside symbol of code that may use threads."""
    global _pool

    if name != pool.ENTRY:
        return pages.symbol_address(name)
    with LOCK:
        _pool = _pool or _Pool()
        return _pool.entry
