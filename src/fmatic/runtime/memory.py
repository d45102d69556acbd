"""Machine code in memory, which is writable and then executable, never both."""

from __future__ import annotations

import ctypes
import mmap
import os
from collections.abc import Callable
from functools import cache

from fmatic.ir.errors import CompileError
from fmatic.machine.code import MachineCode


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


class Pages:
    """Executable bytes, unmapped with the last reference. Whoever runs them holds one."""

    def __init__(self, image: bytes | bytearray) -> None:
        self._mapping = mmap.mmap(-1, len(image) or 1, flags=mmap.MAP_PRIVATE)
        self._mapping[: len(image)] = image
        self.start = ctypes.addressof(ctypes.c_char.from_buffer(self._mapping))
        start, size = ctypes.c_void_p(self.start), ctypes.c_size_t(len(self._mapping))
        if c_library().mprotect(start, size, mmap.PROT_READ | mmap.PROT_EXEC):
            error = ctypes.get_errno()
            raise OSError(error, f"cannot make memory executable: {os.strerror(error)}")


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
