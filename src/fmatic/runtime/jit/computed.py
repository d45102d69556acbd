"""Results whose shape the code computes, and whose memory it takes from `malloc`."""

from __future__ import annotations

import ctypes
from functools import cache
from math import prod
from typing import Any

import numpy as np

from fmatic.ir.signature import ArrayType
from fmatic.runtime.arrays import Array, dtype_of
from fmatic.runtime.platform.pages import symbol_address


@cache
def _free() -> Any:
    return ctypes.CFUNCTYPE(None, ctypes.c_void_p)(symbol_address("free"))


class Holder:
    """The record that the code fills in. It frees the elements, whether the call fails or not."""

    def __init__(self, type: ArrayType) -> None:
        self._free, self._dtype = _free(), dtype_of(type.element)
        self._record = (ctypes.c_int64 * (1 + len(type.shape)))()
        self.address = ctypes.addressof(self._record)

    def __del__(self) -> None:
        self._free(self._record[0])

    @property
    def __array_interface__(self) -> dict[str, object]:
        data, *shape = self._record
        size = prod(shape) * self._dtype.itemsize
        return {"data": (data, False), "shape": (size,), "typestr": "|u1", "version": 3}

    def array(self) -> Array:
        return np.ndarray(self._record[1:], self._dtype, np.asarray(self))
