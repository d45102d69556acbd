"""The memory of PyTorch's tensors. On the CPU they and NumPy's arrays can view each other."""

from __future__ import annotations

import ctypes
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch

from fmatic.ir.signature import Element
from fmatic.runtime.arrays import Array, dtype_of, element_of
from fmatic.runtime.tensors import Opaque

_LOWEST = 8  # address; NumPy takes null for no buffer
ELEMENTS = {getattr(torch, element.numpy_name, None): element for element in Element}


class _Memory(ctypes.c_char * (1 << 62)):  # type: ignore[misc]
    """Every address as one buffer, which keeps a tensor alive. No other way to it is as quick."""

    tensor: object


def memory_of(tensor: Any) -> Array:
    """`Tensor.numpy` would forbid for ever that the tensor is resized."""
    if not tensor.is_cpu or (element := ELEMENTS.get(tensor.dtype)) is None:
        raise Opaque(f"the memory of a tensor of {tensor.dtype} on {tensor.device} cannot be read")
    dtype = dtype_of(element)
    if not tensor.numel():
        return np.empty(tensor.shape, dtype)
    strides = None if tensor.is_contiguous() else [n * dtype.itemsize for n in tensor.stride()]
    memory = _Memory.from_address(_LOWEST)
    memory.tensor = tensor
    return np.ndarray(tensor.shape, dtype, memory, tensor.data_ptr() - _LOWEST, strides)


def conjugated_places(values: Sequence[Any]) -> tuple[int, ...]:
    return tuple([n for n, x in enumerate(values) if isinstance(x, torch.Tensor) and x.is_conj()])


def resolved(value: Any) -> Any:
    """A conjugated or negated view is copied. Anything else stays."""
    return value.resolve_conj().resolve_neg() if isinstance(value, torch.Tensor) else value


def readable(tensor: Any) -> Array:
    """A view that no code can write through."""
    array = memory_of(resolved(tensor))
    array.flags.writeable = False
    return array


def tensor_of(array: Array) -> Any:
    if not array.flags.writeable or min(array.strides, default=0) < 0:
        array = array.copy()
    if element_of(array.dtype) is Element.bf16:
        return torch.from_numpy(array.view(np.int16)).view(torch.bfloat16)
    return torch.from_numpy(array)


def copied(value: object, beside: Sequence[Any]) -> Any:
    """An array or a number, on the device of the first tensor among `beside`."""
    devices = (x.device for x in beside if isinstance(x, torch.Tensor))
    return tensor_of(np.array(value)).to(next(devices, "cpu"))


def own_tensors(results: Sequence[Any], values: Sequence[Any]) -> list[Any]:
    """Each result as a dense tensor that shares no memory with another, or with `values`."""
    taken = [x.untyped_storage() for x in values if isinstance(x, torch.Tensor)]
    spans = [(x.data_ptr(), x.nbytes()) for x in taken]
    found = []
    for result in results:
        tensor = result if isinstance(result, torch.Tensor) else copied(result, values)
        start, size = tensor.data_ptr(), tensor.nbytes
        is_shared = not size or any(-size < start - other < length for other, length in spans)
        if is_shared or not tensor.is_contiguous():
            tensor = tensor.clone(memory_format=torch.contiguous_format)
        spans.append((start, size))
        found.append(tensor)
    return found
