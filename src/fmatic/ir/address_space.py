"""The interpreter's memory: the process's own, reached only inside the blocks that it was given."""

from __future__ import annotations

import ctypes
from dataclasses import dataclass

import numpy as np
from numpy.lib.array_utils import byte_bounds

from fmatic.ir.evaluate import Lanes
from fmatic.ir.ops import BUFFER_ALIGNMENT

POISON = 0xFF  # a NaN in every float type


class Fault(Exception):
    """The program did something that the IR leaves undefined."""


@dataclass(frozen=True, slots=True)
class _Block:
    array: Lanes
    start: int
    end: int
    occupied: Lanes | None  # for each byte, whether it is an element's; None without gaps

    def allows(self, address: int, size: int, writing: bool) -> bool:
        if address < self.start or address + size > self.end:
            return False
        if not writing:
            return True
        at = address - self.start
        in_gap = self.occupied is not None and not self.occupied[at : at + size].all()
        return self.array.flags.writeable and not in_gap


class Memory:
    def __init__(self) -> None:
        self._blocks: list[_Block] = []

    def add(self, array: Lanes) -> int:
        """Makes `array` reachable, and gives its address. Its gaps may be read but not written."""
        start, end = byte_bounds(array)
        if array.size:
            self._blocks.append(_Block(array, start, end, _occupied(array, start, end)))
        return array.ctypes.data

    def allocate(self, size: int) -> int:
        if size < 0:
            raise Fault(f"a buffer of {size} bytes")
        spare = np.full(size + BUFFER_ALIGNMENT, POISON, "u1")
        skip = -spare.ctypes.data % BUFFER_ALIGNMENT
        array = spare[skip : skip + size]
        start = spare.ctypes.data + skip
        self._blocks.append(_Block(array, start, start + size, None))
        return start

    def add_table(self, data: bytes) -> int:
        address = self.allocate(len(data))
        self.write(address, data)
        self._blocks[-1].array.flags.writeable = False
        return address

    def release(self, address: int) -> None:
        self._blocks = [block for block in self._blocks if block.start != address]

    def read(self, address: int, size: int) -> bytes:
        self._require(address, size, writing=False)
        return ctypes.string_at(address, size)

    def write(self, address: int, data: bytes) -> None:
        self._require(address, len(data), writing=True)
        ctypes.memmove(address, data, len(data))

    def _require(self, address: int, size: int, writing: bool) -> None:
        for block in self._blocks:
            if block.allows(address, size, writing):
                return
        kind, where = ("write", "writable array") if writing else ("read", "array")
        raise Fault(f"a {kind} of {size} bytes at {address:#x} lies outside every {where}")


def _occupied(array: Lanes, start: int, end: int) -> Lanes | None:
    if array.flags.c_contiguous or array.flags.f_contiguous:
        return None
    occupied = np.zeros(end - start, bool)
    shape, strides = (*array.shape, array.itemsize), (*array.strides, 1)
    np.ndarray(shape, bool, occupied, array.ctypes.data - start, strides)[...] = True
    return occupied
