"""The call entry and its intrinsics, compiled once in a process and never freed."""

from __future__ import annotations

import ctypes
import sys
from functools import cache

import numpy as np

from fmatic.ir.core import Module
from fmatic.runtime.entry import objects
from fmatic.runtime.entry.intrinsics import add_intrinsics
from fmatic.runtime.entry.vectorcall import CALL_NAME, ENTRY, add_entry
from fmatic.runtime.jit.compiling import compile_plainly
from fmatic.runtime.platform.host import host_target
from fmatic.runtime.platform.pages import Executable, symbol_address
from fmatic.runtime.platform.system import system

_ALLOCATOR_FUNCTIONS = ("malloc", "calloc", "realloc", "free")


class _Handler(ctypes.Structure):
    """NumPy's `PyDataMem_Handler`."""

    _fields_ = (
        ("name", ctypes.c_char * 127),
        ("version", ctypes.c_uint8),
        ("context", ctypes.c_void_p),
        *((name, ctypes.c_void_p) for name in _ALLOCATOR_FUNCTIONS),
    )


class Native:
    def __init__(self, executable: Executable) -> None:
        self._executable = executable
        self.entry = executable.address(ENTRY)
        functions = (self.intrinsic(name) for name in _ALLOCATOR_FUNCTIONS)
        self._handler = _Handler(b"fmatic_aligned", 1, None, *functions)
        self._capsule_name = ctypes.create_string_buffer(b"mem_handler")
        prototype = ctypes.PYFUNCTYPE(ctypes.py_object, *[ctypes.c_void_p] * 3)
        self.allocator: object = prototype(("PyCapsule_New", ctypes.pythonapi))(
            ctypes.addressof(self._handler), ctypes.addressof(self._capsule_name), None
        )
        # Arrays are freed through this code until the very end of the process.
        ctypes.pythonapi.Py_IncRef(ctypes.py_object(self))

    def intrinsic(self, name: str) -> int:
        return self._executable.address(f"fmatic.{name}")


@cache
def c_address(name: str) -> int:
    """Of a function or object in the C interface of Python, NumPy or the system."""
    if name == CALL_NAME.name:
        return id(sys.intern(name))  # which lives as long as Python does
    return objects.numpy_api(name) if name in objects.NUMPY_API else symbol_address(name)


@cache
def native() -> Native | None:
    """None where calls must stay in Python. The caller holds the compile lock."""

    if host_target() is None or not objects.layouts_confirmed():
        return None
    module = Module()
    add_entry(module)
    wants_huge_pages = getattr(np._core.multiarray, "_get_madvise_hugepage", bool)  # type: ignore[attr-defined]
    add_intrinsics(module, huge_pages=system().has_huge_pages and wants_huge_pages())
    return Native(Executable(compile_plainly(module), c_address))
