"""NumPy's arrays, in the compiler's terms."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from fmatic.ir.dtypes import dtype_of as dtype_of
from fmatic.ir.dtypes import element_of as element_of
from fmatic.ir.signature import ArrayType, Element

Array = np.ndarray[Any, np.dtype[Any]]


def supported_element(array: Array) -> Element:
    element = element_of(array.dtype)
    if element is None:
        raise TypeError(f"arrays of dtype {array.dtype} cannot be passed to compiled code")
    return element


def type_of(array: Array) -> ArrayType:
    """The type that fixes every extent and stride."""
    strides = None if array.flags.c_contiguous else array.strides
    return ArrayType(supported_element(array), array.shape, strides)


def is_narrow(dtype: np.dtype[Any]) -> bool:
    return element_of(dtype) in (Element.f16, Element.bf16)


def blank(shape: Sequence[int], dtype: Any) -> Array:
    """Zeros that take no memory."""
    return np.broadcast_to(np.zeros((), dtype), shape)


def view_of(
    base: Array, start: int, shape: tuple[int, ...], strides: tuple[int, ...], dtype: Any
) -> Array:
    """Some of the elements of `base`, the first of them `start` bytes after its own first."""
    if 0 in shape:
        start = 0
    if base.flags.forc:
        return np.ndarray(shape, dtype, base, start, strides)
    memory = _Memory(base, start, shape, strides, np.dtype(dtype).itemsize)
    view: Array = np.asarray(memory).view(dtype)
    return view


class _Memory:
    """Describes part of an array that has gaps, and so is no buffer, and keeps it alive."""

    def __init__(
        self, base: Array, start: int, shape: tuple[int, ...], strides: tuple[int, ...], size: int
    ) -> None:
        self.base = base
        address, is_read_only = base.__array_interface__["data"]
        self.__array_interface__ = {
            "data": (address + start, is_read_only),
            "shape": shape,
            "strides": strides,
            "typestr": f"|V{size}",
            "version": 3,
        }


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


def device_library(value: object) -> str | None:
    """The name of the library whose array this is, if it lies on one GPU."""
    for kind in type(value).__mro__:
        if kind.__name__ == "ndarray" and kind.__module__.partition(".")[0] == "cupy":
            return "cupy"
        if kind.__name__ == "Tensor" and kind.__module__ == "torch":
            # A subclass with operations of its own, such as a fake tensor, may have no memory.
            is_own = type(value).__torch_dispatch__ is kind.__torch_dispatch__  # type: ignore[attr-defined]
            return "torch" if is_own and getattr(value, "is_cuda", False) else None
        if kind.__name__ == "ArrayImpl" and kind.__module__.startswith("jaxlib"):
            first, *others = value.devices()  # type: ignore[attr-defined]
            return "jax" if first.platform == "gpu" and not others else None
    return None


def has_device_array(values: Iterable[object]) -> bool:
    for value in values:
        if type(value) is not np.ndarray and (
            has_device_array(value) if isinstance(value, tuple) else device_library(value)
        ):
            return True
    return False
