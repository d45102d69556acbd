"""How far the calling thread's stack reaches, so that recursion can stop short of its end."""

from __future__ import annotations

import ctypes
import sys
import threading

from fmatic.runtime.platform.pages import c_library

_MOST_USED = 64 << 20  # bytes; a stack without a limit would otherwise take all memory
_ATTRIBUTES_SIZE = 256  # more than any C library's `pthread_attr_t`

_known = threading.local()


def stack_end() -> int:
    """The lowest address that this thread's frames may take."""
    try:
        end: int = _known.end
    except AttributeError:
        top, size = _measure()
        end = _known.end = top - min(size, _MOST_USED)
    return end


def _measure() -> tuple[int, int]:
    """The address of the stack's top, and its size."""
    libc, thread = c_library(), ctypes.c_void_p(threading.get_ident())
    if sys.platform == "darwin":
        query = ctypes.CFUNCTYPE(ctypes.c_size_t, ctypes.c_void_p)
        names = ("pthread_get_stackaddr_np", "pthread_get_stacksize_np")
        top, size = (query((name, libc))(thread) for name in names)
        return top, size
    attributes = (ctypes.c_uint64 * (_ATTRIBUTES_SIZE // 8))()
    if error := libc.pthread_getattr_np(thread, attributes):
        raise OSError(error, "cannot find the bounds of this thread's stack")
    bottom, length = ctypes.c_size_t(), ctypes.c_size_t()
    libc.pthread_attr_getstack(attributes, ctypes.byref(bottom), ctypes.byref(length))
    libc.pthread_attr_destroy(attributes)
    return bottom.value + length.value, length.value
