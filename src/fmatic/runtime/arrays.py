"""NumPy's dtypes and arrays, in the compiler's terms."""

from __future__ import annotations

from functools import cache
from typing import Any

import numpy as np

from fmatic.ir.signature import ArrayType, Element

Array = np.ndarray[Any, np.dtype[Any]]

_BY_NAME = {element.numpy_name: element for element in Element}
_elements: dict[np.dtype[Any], Element] = {}


def element_of(dtype: np.dtype[Any]) -> Element | None:
    """None where compiled code cannot read the dtype as it lies, as when it is byte-swapped."""
    element = _elements.get(dtype)
    if element is None and dtype.isnative and dtype.name in _BY_NAME:
        element = _elements[dtype] = _BY_NAME[dtype.name]
    return element


@cache
def dtype_of(element: Element) -> np.dtype[Any]:
    if element is not Element.bf16:
        return np.dtype(element.numpy_name)
    try:
        import ml_dtypes
    except ImportError:
        raise ImportError("bf16 arrays need ml_dtypes: pip install ml_dtypes") from None
    dtype: np.dtype[Any] = np.dtype(ml_dtypes.bfloat16)
    return dtype


def supported_element(array: Array) -> Element:
    element = element_of(array.dtype)
    if element is None:
        raise TypeError(f"arrays of dtype {array.dtype} cannot be passed to compiled code")
    return element


def type_of(array: Array) -> ArrayType:
    """The type that fixes every extent and stride."""
    strides = None if array.flags.c_contiguous else array.strides
    return ArrayType(supported_element(array), array.shape, strides)


def overlap(a: Array, b: Array) -> bool:
    """Whether the ranges of bytes that they span meet."""
    return bool(np.may_share_memory(a, b))


def inner_first(array: Array) -> list[int]:
    """The axes with several elements, from the shortest stride to the longest."""
    axes = [axis for axis, extent in enumerate(array.shape) if extent > 1]
    return sorted(axes, key=lambda axis: abs(array.strides[axis]))


def self_overlapping(array: Array) -> bool:
    """Whether two of its elements may share a byte: some axis steps inside the inner ones."""
    if array.flags.forc or not array.size:
        return False
    span = array.itemsize
    for axis in inner_first(array):
        if abs(array.strides[axis]) < span:
            return True
        span += abs(array.strides[axis]) * (array.shape[axis] - 1)
    return False
