"""What a launch needs of an array library.

Memory comes from the library's own allocator, and work goes to its current stream. So an array may
be dropped as soon as its launch is queued: the allocator reuses it only for later work there.
"""

from __future__ import annotations

import sys
from abc import ABC, abstractmethod
from collections.abc import Hashable
from contextlib import AbstractContextManager, nullcontext
from functools import cache
from typing import Any, NamedTuple

from fmatic.ir.dtypes import dtype_of, element_of
from fmatic.ir.signature import Element
from fmatic.runtime.arrays import Array


class Placement(NamedTuple):
    """How an array lies in memory. Strides are in bytes."""

    element: Element
    shape: tuple[int, ...]
    strides: tuple[int, ...]

    @property
    def bounds(self) -> tuple[int, int]:
        """Of its bytes, from the address of its first element."""
        if 0 in self.shape:
            return 0, 0
        reaches = [(n - 1) * stride for n, stride in zip(self.shape, self.strides, strict=True)]
        low = sum(reach for reach in reaches if reach < 0)
        return low, sum(reaches) - low + self.element.size


class Library(ABC):
    def __init__(self, name: str) -> None:
        self.name = name
        self.module: Any = sys.modules[name]

    @abstractmethod
    def form(self, array: Any) -> tuple[int, Hashable]:
        """The array's device, and all else but its address that a launch depends on."""

    @abstractmethod
    def placement(self, array: Any) -> Placement: ...

    @abstractmethod
    def address(self, array: Any) -> int: ...

    @abstractmethod
    def on(self, device: int) -> AbstractContextManager[object]:
        """The next three are called inside this."""

    @abstractmethod
    def stream(self, device: int) -> int: ...

    @abstractmethod
    def empty(self, device: int, placement: Placement) -> Any: ...

    @abstractmethod
    def upload(self, device: int, array: Array) -> Any:
        """A copy of bytes."""

    @abstractmethod
    def note_write(self, array: Any) -> None: ...


class Cupy(Library):
    def form(self, array: Any) -> tuple[int, Hashable]:
        return array.data.device_id, (array.dtype, array.shape, array.strides)

    def placement(self, array: Any) -> Placement:
        return Placement(_supported(element_of(array.dtype), array), array.shape, array.strides)

    def address(self, array: Any) -> int:
        return int(array.data.ptr)

    def on(self, device: int) -> AbstractContextManager[object]:
        context: AbstractContextManager[object] = self.module.cuda.Device(device)
        return context

    def stream(self, device: int) -> int:
        return int(self.module.cuda.get_current_stream().ptr)

    def empty(self, device: int, placement: Placement) -> Any:
        (element, shape, strides), (low, high) = placement, placement.bounds
        memory = self.module.cuda.alloc(high - low)
        return self.module.ndarray(
            shape, dtype_of(element), memory - low if low else memory, strides
        )

    def upload(self, device: int, array: Array) -> Any:
        return self.module.array(array)

    def note_write(self, array: Any) -> None:
        """CuPy keeps no record."""


class Torch(Library):
    def form(self, array: Any) -> tuple[int, Hashable]:
        if array.requires_grad and self.module.is_grad_enabled():
            raise RuntimeError(
                "fmatic computes no gradients on a GPU, and a tensor requires them; pass "
                "`tensor.detach()`, or call under `torch.no_grad()`"
            )
        if array.layout is not self.module.strided or array.is_nested:
            raise TypeError("a sparse or nested tensor cannot be passed; convert it to a dense one")
        if array.is_conj() or array.is_neg():
            raise ValueError(
                "a tensor is a conjugated or negated view; pass "
                "`tensor.resolve_conj().resolve_neg()`"
            )
        if type(array).__torch_dispatch__ is not self.module.Tensor.__torch_dispatch__:
            # Its address may be null, and a launch on that would ruin the whole context.
            raise TypeError(f"a {type(array).__name__} cannot be passed; pass a plain tensor")
        return array.get_device(), (array.dtype, array.shape, array.stride())

    def placement(self, array: Any) -> Placement:
        name = str(array.dtype).removeprefix("torch.")
        element = _supported(next((e for e in Element if e.numpy_name == name), None), array)
        return Placement(element, (*array.shape,), (*(s * element.size for s in array.stride()),))

    def address(self, array: Any) -> int:
        return int(array.data_ptr())

    def on(self, device: int) -> AbstractContextManager[object]:
        return _ANYWHERE

    def stream(self, device: int) -> int:
        return int(self.module.cuda.current_stream(device).cuda_stream)

    def empty(self, device: int, placement: Placement) -> Any:
        element, shape, strides = placement
        steps = [stride // element.size for stride in strides]
        dtype = getattr(self.module, element.numpy_name)
        return self.module.empty_strided(shape, steps, dtype=dtype, device=f"cuda:{device}")

    def upload(self, device: int, array: Array) -> Any:
        return self.module.tensor(array, device=f"cuda:{device}")

    def note_write(self, array: Any) -> None:
        """So that autograd notices if it had saved the old contents."""
        self.module.autograd.graph.increment_version(array)


_ANYWHERE = nullcontext()
_LIBRARIES: dict[str, type[Cupy | Torch]] = {"cupy": Cupy, "torch": Torch}


@cache
def library(name: str) -> Library:
    return _LIBRARIES[name](name)


def bytes_of(size: int) -> Placement:
    return Placement(Element.u8, (size,), (1,))


def _supported(element: Element | None, array: Any) -> Element:
    if element is None:
        raise TypeError(f"arrays of dtype {array.dtype} cannot be passed to compiled code")
    return element
