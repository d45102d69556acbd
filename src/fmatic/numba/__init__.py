"""Numba's decorators and types, compiled by fmatic. Change the import, and nothing else.

from fmatic.numba import njit, prange
"""

from typing import Any

from fmatic.numba import typed, types
from fmatic.numba.decorators import guvectorize, jit, vectorize
from fmatic.numba.stencils import stencil
from fmatic.runtime.threads.workers import get_num_threads, set_num_threads

njit = jit
prange = range  # whichever loop is independent and long enough runs on threads

__all__ = [
    "get_num_threads", "guvectorize", "jit", "njit", "prange", "set_num_threads", "stencil",
    "typed", "types", "vectorize",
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


def __getattr__(name: str) -> Any:
    if name in _LEFT_OUT:
        raise ImportError(f"fmatic.numba has no `{name}`: {_LEFT_OUT[name]}", name=__name__)
    if name not in types.NAMED:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return types.NAMED[name]
