"""Linux, and what other POSIX systems share with it."""

from __future__ import annotations

import ctypes
import errno
import mmap
import os
import stat
import sys
from collections.abc import Callable, Mapping
from functools import cached_property
from threading import get_ident
from typing import TYPE_CHECKING, BinaryIO, ClassVar

from fmatic.late import Late
from fmatic.machine.cpu import CACHE_LINE
from fmatic.runtime.platform.system import FIRST, SECOND, CCall, Region, System

if TYPE_CHECKING:
    from fmatic.runtime.platform import cgroups
else:
    cgroups = Late("fmatic.runtime.platform.cgroups")

_MAP_NORESERVE = 0x4000 if sys.platform == "linux" else 0  # which `mmap` names from Python 3.13
_Opaque = ctypes.c_uint64 * 32  # more than any C library's `pthread_attr_t` or `sem_t`


def region_of(mapping: mmap.mmap) -> Region:
    return Region(mapping, ctypes.addressof(ctypes.c_char.from_buffer(mapping)), len(mapping))


def _failure(what: str) -> OSError:
    error = ctypes.get_errno()
    return OSError(error, f"cannot {what}: {os.strerror(error)}")


class Posix(System):
    calls: ClassVar[Mapping[str, CCall]] = {
        "post": CCall("sem_post", FIRST),
        "wait": CCall("sem_wait", FIRST),
        "try_wait": CCall("sem_trywait", FIRST),
        "brief_wait": CCall("sem_timedwait", FIRST, SECOND),
        "clock": CCall("clock_gettime", 0, FIRST),
        "start_thread": CCall("pthread_create", SECOND, 0, FIRST, 0),
        "yield": CCall("sched_yield"),
        "aligned_malloc": CCall("aligned_alloc", CACHE_LINE, FIRST),
        "aligned_calloc": CCall("calloc", FIRST, SECOND),
        "aligned_realloc": CCall("realloc", FIRST, SECOND),
        "aligned_free": CCall("free", FIRST),
    }
    has_huge_pages = sys.platform == "linux"

    def __init__(self) -> None:
        self.libc = ctypes.CDLL(None, use_errno=True)  # the whole process, Python included

    @property
    def machine(self) -> str:
        return os.uname().machine

    @property
    def libraries(self) -> tuple[ctypes.CDLL, ...]:
        return (self.libc,)

    def map_code(self, image: bytes, function_table: int | None = None) -> Region:
        mapping = mmap.mmap(-1, len(image) or 1, mmap.MAP_PRIVATE)
        mapping[: len(image)] = image
        region = region_of(mapping)
        start, size = ctypes.c_void_p(region.start), ctypes.c_size_t(len(mapping))
        if self.libc.mprotect(start, size, mmap.PROT_READ | mmap.PROT_EXEC):
            raise _failure("make memory executable")
        if self.machine == "aarch64" and self._clear_cache:
            self._clear_cache(region.start, region.start + len(mapping))
        return region

    @cached_property
    def _clear_cache(self) -> Callable[[int, int], None] | None:
        """Arm's instruction cache does not follow writes, and GCC's library brings it in line.

        Linux does that too for a new page that it makes executable, which must do without that.
        """
        prototype = ctypes.CFUNCTYPE(None, ctypes.c_void_p, ctypes.c_void_p)
        try:
            return prototype(("__clear_cache", ctypes.CDLL("libgcc_s.so.1")))
        except (OSError, AttributeError):
            return None

    def reserve(self, size: int) -> Region:
        return region_of(mmap.mmap(-1, size or 1, flags=mmap.MAP_PRIVATE | _MAP_NORESERVE))

    def commit(self, region: Region, size: int) -> None:
        """The system does that by itself, page by page."""

    def stack_bounds(self) -> tuple[int, int]:
        attributes = _Opaque()
        if error := self.libc.pthread_getattr_np(ctypes.c_void_p(get_ident()), attributes):
            raise OSError(error, "cannot find the bounds of this thread's stack")
        bottom, size = ctypes.c_size_t(), ctypes.c_size_t()
        self.libc.pthread_attr_getstack(attributes, ctypes.byref(bottom), ctypes.byref(size))
        self.libc.pthread_attr_destroy(attributes)
        return bottom.value, bottom.value + size.value

    def semaphore(self) -> int:
        memory = _Opaque()
        if self.libc.sem_init(memory, 0, 0):
            raise _failure("make a semaphore")
        ctypes.pythonapi.Py_IncRef(ctypes.py_object(memory))
        return ctypes.addressof(memory)

    def usable_cores(self) -> int:
        affine = hasattr(os, "sched_getaffinity")
        cores = len(os.sched_getaffinity(0)) if affine else super().usable_cores()
        return min(cores, cgroups.quota_in_cores() or cores)

    def cache_root(self) -> str:
        return os.path.expanduser("~/.cache")

    def open_own(self, path: str) -> BinaryIO:
        descriptor = os.open(path, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK)
        found = os.fstat(descriptor)
        if not stat.S_ISREG(found.st_mode) or found.st_uid != os.geteuid() or found.st_mode & 0o022:
            os.close(descriptor)
            raise PermissionError(errno.EACCES, "another user may have written it", path)
        return open(descriptor, "rb")
