"""Mapped memory: for machine code, and for arrays that are mostly never touched."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from fmatic.ir.errors import CompileError
from fmatic.machine.code import FUNCTION_TABLE, MachineCode
from fmatic.runtime.platform.system import system


def symbol_address(name: str) -> int:
    address = system().symbol(name)
    if address is None:
        raise CompileError(f"the function `{name}` is neither defined nor in libc")
    return address


def reserved(size: int) -> np.ndarray[tuple[int, ...], np.dtype[np.uint8]]:
    """Zeros that take addresses, but no memory until they are written."""
    region = system().reserve(size)
    system().commit(region, size)
    return np.asarray(region)


class Executable:
    """A compiled module with its imports resolved. Whoever runs it holds a reference."""

    def __init__(self, code: MachineCode, resolve: Callable[[str], int] = symbol_address) -> None:
        image = bytearray(code.image)
        for name, place in code.imports.items():
            image[place : place + 8] = resolve(name).to_bytes(8, "little")
        self._region = system().map_code(bytes(image), code.entries.get(FUNCTION_TABLE))
        self._entries = code.entries
        self.start = self._region.start

    def address(self, name: str) -> int:
        return self.start + self._entries[name]
