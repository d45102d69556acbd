"""macOS. This follows Apple's published sources of XNU and libpthread, and has never run there.

Its `sem_init` always fails. Mach's semaphores stand in, and not libdispatch's, whose first sleep
leaves that library unusable in a forked child.
"""

from __future__ import annotations

import ctypes
import mmap
import os
from collections.abc import Mapping
from threading import get_ident
from typing import ClassVar

from fmatic.runtime.platform.posix import Posix, region_of
from fmatic.runtime.platform.system import BRIEF_WAIT, FIRST, CCall, Region

_MAP_JIT = 0x800
_SYNC_POLICY_FIFO = 0


class Darwin(Posix):
    calls: ClassVar[Mapping[str, CCall]] = {
        **Posix.calls,
        "post": CCall("semaphore_signal", FIRST),
        "wait": CCall("semaphore_wait", FIRST),
        # The time is seconds and nanoseconds in one register, and none means not to sleep.
        "try_wait": CCall("semaphore_timedwait", FIRST, 0),
        "brief_wait": CCall("semaphore_timedwait", FIRST, BRIEF_WAIT * 10**6 << 32),
    }

    def map_code(self, image: bytes, function_table: int | None = None) -> Region:
        """With the Hardened Runtime, running any other page would kill the process, so a refusal
        of `MAP_JIT` is final."""
        everything = mmap.PROT_READ | mmap.PROT_WRITE | mmap.PROT_EXEC
        mapping = mmap.mmap(-1, len(image) or 1, mmap.MAP_PRIVATE | _MAP_JIT, everything)
        region = region_of(mapping)
        start, size = ctypes.c_void_p(region.start), ctypes.c_size_t(len(mapping))
        if self.machine != "arm64":
            mapping[: len(image)] = image
            self.libc.mprotect(start, size, everything & ~mmap.PROT_WRITE)
            return region
        # These pages are writable or executable for each thread, and never change protection.
        protect = self.libc.pthread_jit_write_protect_np
        try:
            protect(0)
            mapping[: len(image)] = image
        finally:
            protect(1)
        self.libc.sys_icache_invalidate(start, size)
        return region

    def stack_bounds(self) -> tuple[int, int]:
        query = ctypes.CFUNCTYPE(ctypes.c_size_t, ctypes.c_void_p)
        names = ("pthread_get_stackaddr_np", "pthread_get_stacksize_np")
        top, size = (query((name, self.libc))(get_ident()) for name in names)
        return top - size, top

    def semaphore(self) -> int:
        task, port = ctypes.c_uint.in_dll(self.libc, "mach_task_self_"), ctypes.c_uint()
        if error := self.libc.semaphore_create(task, ctypes.byref(port), _SYNC_POLICY_FIFO, 0):
            raise OSError(f"cannot make a semaphore: Mach's error {error}")
        return port.value

    def cache_root(self) -> str:
        return os.path.expanduser("~/Library/Caches")
