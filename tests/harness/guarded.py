"""Arrays beside inaccessible pages, so that touching a byte outside them faults."""

import ctypes
import mmap
import sys

import numpy as np
from numpy.lib.array_utils import byte_bounds

from fmatic.runtime.platform.pages import reserved
from fmatic.runtime.platform.system import system

SIDES = ("start", "end")
PAGE = mmap.PAGESIZE
_PROT_NONE, _PAGE_NOACCESS = 0, 1


def _forbid(address):
    page = ctypes.c_void_p(address), ctypes.c_size_t(PAGE)
    if sys.platform == "win32":
        old = ctypes.c_uint32()
        assert ctypes.windll.kernel32.VirtualProtect(*page, _PAGE_NOACCESS, ctypes.byref(old))
    else:
        assert system().libc.mprotect(*page, _PROT_NONE) == 0


def guarded_bytes(size, side="end"):
    """Zeros that touch an inaccessible page on that side, and take no room until they are used."""
    room = -(-size // PAGE) * PAGE
    memory = reserved(room + 2 * PAGE)
    for fence in (0, PAGE + room):
        _forbid(memory.ctypes.data + fence)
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
