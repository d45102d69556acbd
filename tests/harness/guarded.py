"""Arrays beside inaccessible pages, so that touching a byte outside them faults."""

import ctypes
import mmap
import sys

import numpy as np
from numpy.lib.array_utils import byte_bounds

SIDES = ("start", "end")
PAGE = mmap.PAGESIZE
PROT_NONE = 0
_FLAGS = mmap.MAP_PRIVATE | 0x4000 * (sys.platform == "linux")  # MAP_NORESERVE

_mprotect = ctypes.CDLL(None, use_errno=True).mprotect
_mprotect.argtypes = ctypes.c_void_p, ctypes.c_size_t, ctypes.c_int


def guarded_bytes(size, side="end"):
    """Zeros that touch an inaccessible page on that side, and take no room until they are used."""
    room = -(-size // PAGE) * PAGE
    memory = np.frombuffer(mmap.mmap(-1, room + 2 * PAGE, flags=_FLAGS), np.uint8)
    for fence in (0, PAGE + room):
        if _mprotect(memory.ctypes.data + fence, PAGE, PROT_NONE):
            raise OSError(ctypes.get_errno(), "mprotect failed")
    start = {"start": PAGE, "end": PAGE + room - size}[side]
    return np.ndarray(size, np.uint8, memory, start)


def guarded(array, side="end"):
    """A copy of `array`, with its strides, that touches an inaccessible page on that side."""
    return relocated([np.asarray(array)], lambda size: guarded_bytes(size, side))[0]


def relocated(values, allocate):
    """Copies of the arrays among `values` in bytes from `allocate`. They overlap as they did."""
    arrays = {n: x for n, x in enumerate(values) if isinstance(x, np.ndarray)}
    bounds = {n: byte_bounds(x) if x.size else (x.ctypes.data,) * 2 for n, x in arrays.items()}
    groups = []
    for n in sorted(bounds, key=bounds.get):
        if not groups or bounds[n][0] >= max(bounds[other][1] for other in groups[-1]):
            groups.append([])
        groups[-1].append(n)
    copies = list(values)
    for group in groups:
        low = bounds[group[0]][0]
        memory = allocate(max(bounds[n][1] for n in group) - low)
        for n in group:
            x = arrays[n]
            copies[n] = np.ndarray(x.shape, x.dtype, memory, x.ctypes.data - low, x.strides)
            copies[n][...] = x
    return copies
