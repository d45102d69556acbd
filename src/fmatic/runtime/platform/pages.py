"""Mapped memory. That for machine code is writable and then executable, never both."""

from __future__ import annotations

import ctypes
import mmap
import os
import sys
from collections.abc import Callable
from functools import cache

from fmatic.ir.errors import CompileError
from fmatic.machine.code import MachineCode

_MAP_JIT = 0x800
_MAP_NORESERVE = 0x4000 if sys.platform == "linux" else 0  # which `mmap` names from Python 3.13


@cache
def c_library() -> ctypes.CDLL:
    """The symbols of the whole process: the C library's and Python's."""
    return ctypes.CDLL(None, use_errno=True)


def symbol_address(name: str) -> int:
    try:
        address = ctypes.cast(c_library()[name], ctypes.c_void_p).value
    except AttributeError:
        raise CompileError(f"the function `{name}` is neither defined nor in libc") from None
    return address or 0


def reserved(size: int) -> mmap.mmap:
    """Zeros that take addresses, but no memory until they are written."""
    return mmap.mmap(-1, size or 1, flags=mmap.MAP_PRIVATE | _MAP_NORESERVE)


class Pages:
    """Executable bytes, unmapped with the last reference. Whoever runs them holds one."""

    def __init__(self, image: bytes | bytearray) -> None:
        system, _, _, _, machine = os.uname()
        is_jit = (system, machine) == ("Darwin", "arm64")
        flags = mmap.MAP_PRIVATE | _MAP_JIT * is_jit
        protection = mmap.PROT_READ | mmap.PROT_WRITE | mmap.PROT_EXEC * is_jit
        self._mapping = mmap.mmap(-1, len(image) or 1, flags, protection)
        self.start = ctypes.addressof(ctypes.c_char.from_buffer(self._mapping))
        start, size = ctypes.c_void_p(self.start), ctypes.c_size_t(len(self._mapping))
        if is_jit:
            # Apple's pages are writable or executable for each thread, and never change protection.
            protect = c_library().pthread_jit_write_protect_np
            try:
                protect(0)
                self._mapping[: len(image)] = image
            finally:
                protect(1)
            c_library().sys_icache_invalidate(start, size)
            return
        self._mapping[: len(image)] = image
        if c_library().mprotect(start, size, mmap.PROT_READ | mmap.PROT_EXEC):
            error = ctypes.get_errno()
            raise OSError(error, f"cannot make memory executable: {os.strerror(error)}")
        if machine == "aarch64" and (clear := _cache_clearer()):
            clear(self.start, self.start + len(self._mapping))


@cache
def _cache_clearer() -> Callable[[int, int], None] | None:
    """Arm's instruction cache does not follow writes, and GCC's run-time library brings it in line.

    Linux does that too for a new page that it makes executable, which must do without the library.
    """
    prototype = ctypes.CFUNCTYPE(None, ctypes.c_void_p, ctypes.c_void_p)
    try:
        return prototype(("__clear_cache", ctypes.CDLL("libgcc_s.so.1")))
    except (OSError, AttributeError):
        return None


class Executable(Pages):
    """A compiled module with its imports resolved."""

    def __init__(self, code: MachineCode, resolve: Callable[[str], int] = symbol_address) -> None:
        image = bytearray(code.image)
        for name, place in code.imports.items():
            image[place : place + 8] = resolve(name).to_bytes(8, "little")
        super().__init__(image)
        self._entries = code.entries

    def address(self, name: str) -> int:
        return self.start + self._entries[name]
