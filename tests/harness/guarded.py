"""Arrays beside inaccessible pages, so that touching a byte outside them faults."""

import ctypes
import mmap

import numpy as np
from numpy.lib.array_utils import byte_bounds

SIDES = ("start", "end")
PAGE = mmap.PAGESIZE
PROT_NONE = 0

_mprotect = ctypes.CDLL(None, use_errno=True).mprotect
_mprotect.argtypes = ctypes.c_void_p, ctypes.c_size_t, ctypes.c_int


def guarded(array, side="end"):
    """A copy of `array`, with its strides, that touches an inaccessible page on that side."""
    array = np.asarray(array)
    low, high = byte_bounds(array) if array.size else (array.ctypes.data,) * 2
    room = -(-(high - low) // PAGE) * PAGE
    memory = np.frombuffer(mmap.mmap(-1, room + 2 * PAGE), np.uint8)
    for fence in (0, PAGE + room):
        if _mprotect(memory.ctypes.data + fence, PAGE, PROT_NONE):
            raise OSError(ctypes.get_errno(), "mprotect failed")
    start = {"start": PAGE, "end": PAGE + room - (high - low)}[side]
    first = start + array.ctypes.data - low
    copy = np.ndarray(array.shape, array.dtype, memory, first, array.strides)
    copy[...] = array
    return copy
