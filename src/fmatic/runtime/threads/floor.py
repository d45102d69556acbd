"""Tells recursive code how far down the stack it may go.

Python finds the end of each thread's stack once. After that it is read without the GIL.
"""

from __future__ import annotations

import ctypes
from functools import cache
from typing import Any

from fmatic.ir.core import STACK_FLOOR, Module, Symbol, i64
from fmatic.ir.types import I64
from fmatic.runtime.cbuilder import CBuilder
from fmatic.runtime.jit.compiling import compile_plainly
from fmatic.runtime.platform.pages import Executable, symbol_address
from fmatic.runtime.platform.stack import stack_end

_MARGIN = 32 << 10  # for the C library, and for Python when it prints or handles a signal
_KEY, _ASK = "fmatic.key", "fmatic.ask"


@cache
def _symbols() -> dict[str, int]:
    def function(name: str, *types: type) -> Any:
        return ctypes.PYFUNCTYPE(ctypes.c_void_p, *types)((name, ctypes.pythonapi))

    key = function("PyThread_tss_alloc")()
    function("PyThread_tss_create", ctypes.c_void_p)(key)
    keep = function("PyThread_tss_set", ctypes.c_void_p, ctypes.c_void_p)
    ask = ctypes.CFUNCTYPE(None)(lambda: keep(key, stack_end()) and None)
    ctypes.pythonapi.Py_IncRef(ctypes.py_object(ask))  # a thread may outlive this module
    return {_KEY: key, _ASK: ctypes.cast(ask, ctypes.c_void_p).value or 0}


@cache
def _code(headroom: int) -> Executable:
    b = CBuilder(module := Module(), STACK_FLOOR, [], I64)
    with b.when(b.equal(b.c("PyThread_tss_get", Symbol(_KEY), gives=I64), 0)):
        b.do(_ASK)
    end = b.c("PyThread_tss_get", Symbol(_KEY), gives=I64)
    b.return_if(b.equal(end, 0), i64(-1))  # Python was interrupted, so no call may be made
    b.return_(b.add(end, headroom))
    code = Executable(
        compile_plainly(module), lambda name: _symbols().get(name) or symbol_address(name)
    )
    ctypes.pythonapi.Py_IncRef(ctypes.py_object(code))
    return code


def address(largest_frame: int) -> int:
    """A call is checked from anywhere in the caller's frame, and the callee's comes next."""
    return _code(_MARGIN + (2 << max(largest_frame.bit_length(), 10))).address(STACK_FLOOR)
