"""Numba's decorators and types, compiled by fmatic. Change the import, and nothing else.

from fmatic.numba import njit, prange
"""

from types import SimpleNamespace
from typing import Any

import numpy as np

from fmatic.ir.errors import CompileError
from fmatic.numba import typed, types
from fmatic.numba.decorators import guvectorize, jit, stencil, vectorize
from fmatic.numba.types import from_dtype, typeof
from fmatic.runtime.threads.workers import get_num_threads, set_num_threads

njit = jit
pndindex = np.ndindex
TypingError = CompileError
config = SimpleNamespace(DISABLE_JIT=False, NUMBA_NUM_THREADS=get_num_threads())

__all__ = [
    "TypingError", "config", "from_dtype", "get_num_threads", "guvectorize", "jit",
    "literal_unroll", "njit", "pndindex", "prange", "set_num_threads", "stencil", "typed",
    "typeof", "types", "vectorize",
]  # fmt: skip

_LEFT_OUT = {
    "cfunc": "use `fmatic.compile(...).ctypes`",
    "cuda": "call a kernel with a GPU's arrays",
    "experimental": "use a named tuple for a `jitclass`",
    "extending": "call a plain function, and use `isinstance` in it for an `overload`",
    "jitclass": "use a named tuple",
    "objmode": "call Python before or after the compiled function",
    "overload": "use `isinstance` in a plain function",
}


def prange(*bounds: int) -> range:
    """Under `parallel=True`, a loop whose iterations may run in any order."""
    return range(*bounds)


def literal_unroll(items: Any) -> Any:
    """Every loop over a tuple is written out anyway."""
    return items


def __getattr__(name: str) -> Any:
    if name in _LEFT_OUT:
        raise ImportError(f"fmatic.numba has no `{name}`: {_LEFT_OUT[name]}", name=__name__)
    if name not in types.NAMED:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return types.NAMED[name]
