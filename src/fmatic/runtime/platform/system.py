"""What the runtime asks of an operating system. `posix`, `darwin` and `windows` answer."""

from __future__ import annotations

import ctypes
import os
import sys
from abc import ABC, abstractmethod
from collections.abc import Mapping
from functools import cache
from typing import BinaryIO, ClassVar

from fmatic.late import load

BRIEF_WAIT = 50  # milliseconds


class Given:
    """Stands for an operand of a `CCall` that its user gives, by position."""

    def __init__(self, position: int) -> None:
        self.position = position


FIRST, SECOND = Given(0), Given(1)


class CCall:
    """A call that compiled code makes, whose operands are all words."""

    def __init__(self, name: str, *operands: int | Given, zero_is_success: bool = True) -> None:
        self.name = name
        self.operands = operands
        self.zero_is_success = zero_is_success  # as an `int`


class Region:
    """Mapped bytes, which are unmapped with the last reference to `owner`."""

    def __init__(self, owner: object, start: int, size: int) -> None:
        self.owner = owner
        self.start = start
        # NumPy makes an array of these bytes that keeps this alive.
        self.__array_interface__ = {"data": (start, False), "shape": (size,), "typestr": "|u1"}


class System(ABC):
    """`calls` has what compiled code does differently on each system:

    post, wait, try_wait   (semaphore)          only `try_wait` never sleeps; `wait` may fail
    brief_wait             (semaphore, end)     `end` is a `timespec`, `BRIEF_WAIT` from now
    clock                  (timespec)           the time of day
    start_thread           (function, scratch)  with a word of memory for the system to write
    yield                  ()
    aligned_malloc         (size)               on a cache line; the size is a multiple of one
    aligned_calloc         (count, size)        these three go with it, but may align less
    aligned_realloc        (pointer, size)
    aligned_free           (pointer)
    """

    calls: ClassVar[Mapping[str, CCall]]
    has_huge_pages: ClassVar[bool] = False  # which `madvise` asks for

    @property
    @abstractmethod
    def machine(self) -> str:
        """The architecture of this process, as `uname` names it."""

    @property
    @abstractmethod
    def libraries(self) -> tuple[ctypes.CDLL, ...]:
        """Those that have the symbols of Python, the C library and the system."""

    @abstractmethod
    def map_code(self, image: bytes, function_table: int | None = None) -> Region:
        """Writable and then executable, never both. Raises `OSError` where that is forbidden.

        Windows unwinds by a table of the functions, from that offset to the image's end.
        """

    @abstractmethod
    def reserve(self, size: int) -> Region:
        """Addresses, which take no memory until they are committed and written."""

    @abstractmethod
    def commit(self, region: Region, size: int) -> None:
        """Makes the first bytes of a reservation usable, or raises `OSError`. They start as 0."""

    @abstractmethod
    def stack_bounds(self) -> tuple[int, int]:
        """The lowest address that the calling thread's frames may take, and its stack's top."""

    @abstractmethod
    def semaphore(self) -> int:
        """A new one at zero, as `calls` take it. It is never freed. Raises `OSError`."""

    def usable_cores(self) -> int:
        """Those of the process's affinity, but no more than its container's quota of time buys."""
        return os.cpu_count() or 1

    @abstractmethod
    def cache_root(self) -> str:
        """Where this user's programs keep their caches."""

    @abstractmethod
    def open_own(self, path: str) -> BinaryIO:
        """Opens a plain file to read, or raises `OSError` if another user may have written it."""

    def symbol(self, name: str) -> int | None:
        for library in self.libraries:
            try:
                return ctypes.cast(library[name], ctypes.c_void_p).value
            except AttributeError:
                continue
        return None


@cache
def system() -> System:
    """Each module works only on its own system, so no other is imported."""
    name = {"win32": "Windows", "darwin": "Darwin"}.get(sys.platform, "Posix")
    made: System = load(f"runtime.platform.{name.lower()}:{name}")()
    return made
