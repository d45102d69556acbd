"""What a launch needs of an array library.

Memory comes from the library's own allocator, and work goes to its current stream. So an array may
be dropped as soon as its launch is queued: the allocator reuses it only for later work there.

Much of this runs on every call, so it hands out the library's own callables where it can.
"""

from __future__ import annotations

import sys
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from functools import cache, partial
from operator import attrgetter
from typing import Any, NamedTuple

import numpy as np

from fmatic.ir.dtypes import dtype_of, element_of
from fmatic.ir.signature import Element
from fmatic.runtime.arrays import Array
from fmatic.runtime.gpu.driver import UnfitDeviceError
from fmatic.runtime.tensors import NO_GRADIENTS, Opaque, require_plain_tensor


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

    def array_in(self, memory: Any) -> Array:
        """On the host. `memory` has the bytes between its bounds."""
        dtype = dtype_of(self.element)
        return np.ndarray(self.shape, dtype, memory, -self.bounds[0], self.strides)


class Library(ABC):
    address: Callable[[Any], int]
    # Where a library's stream is hidden, each call waits, and then passes each result through this.
    finished: Callable[[Any, Placement], Any] | None = None

    def __init__(self, name: str) -> None:
        self.name = name
        self.module: Any = sys.modules[name]

    @abstractmethod
    def form(self, array: Any) -> object:
        """All but its address that decides how a call with this array is served."""

    def recogniser(self, arrays: Sequence[Any], first: int) -> Callable[..., object] | None:
        """A fast test that arguments from place `first` on have the forms of these, if any."""
        return None

    @abstractmethod
    def device(self, array: Any) -> int: ...

    def obstacle(self, array: Any) -> Exception | None:
        """Why only the library's own functions can take the array, if that is so."""
        return None

    def casts(self) -> object:
        """The dtype that the library now converts the operands of products to, if any."""
        return None

    @abstractmethod
    def placement(self, array: Any) -> Placement: ...

    def on(self, device: int) -> AbstractContextManager[object]:
        """The library's own functions are called inside this."""
        return nullcontext()

    @abstractmethod
    def stream(self, device: int) -> Callable[[], int]:
        """What gives the current stream."""

    @abstractmethod
    def allocator(self, device: int, placement: Placement) -> Callable[[], Any]: ...

    @abstractmethod
    def upload(self, device: int, array: Array) -> Any:
        """A copy of bytes."""

    @abstractmethod
    def note_write(self, array: Any) -> None:
        """Comes before a launch that writes to an argument."""


class Cupy(Library):
    address = attrgetter("data.ptr")

    def form(self, array: Any) -> object:
        return type(array), array.data.device_id, array.dtype, array.shape, array.strides

    def device(self, array: Any) -> int:
        return int(array.data.device_id)

    def obstacle(self, array: Any) -> Exception | None:
        return UnfitDeviceError(_NOT_NVIDIA) if self.module.cuda.runtime.is_hip else None

    def placement(self, array: Any) -> Placement:
        return Placement(_supported(element_of(array.dtype), array), array.shape, array.strides)

    def on(self, device: int) -> AbstractContextManager[object]:
        context: AbstractContextManager[object] = self.module.cuda.Device(device)
        return context

    def stream(self, device: int) -> Callable[[], int]:
        current = self.module.cuda.get_current_stream
        return lambda: current(device).ptr

    def allocator(self, device: int, placement: Placement) -> Callable[[], Any]:
        (element, shape, strides), (low, high) = placement, placement.bounds
        cuda, make, dtype = self.module.cuda, self.module.ndarray, dtype_of(element)

        def allocate() -> Any:
            if cuda.runtime.getDevice() != device:
                with self.on(device):
                    return allocate()
            memory = cuda.alloc(high - low)
            return make(shape, dtype, memory - low if low else memory, strides)

        return allocate

    def upload(self, device: int, array: Array) -> Any:
        with self.on(device):
            return self.module.array(array)

    def note_write(self, array: Any) -> None:
        """CuPy keeps no record."""


class Torch(Library):
    def __init__(self, name: str) -> None:
        super().__init__(name)
        torch = self.module
        self.address = torch.Tensor.data_ptr
        self._strided = torch.strided
        self._duals = torch.autograd.forward_ad
        core = torch._C
        # What the code of `torch.compile` uses, where this release has it.
        self._guards: Any = getattr(getattr(core, "_dynamo", None), "guards", None)
        self._modes, self._function_modes = (
            core._len_torch_dispatch_stack,
            core._len_torch_function_stack,
        )
        self._tracer, self._transforms = (
            core._get_tracing_state,
            core._are_functorch_transforms_active,
        )

    def form(self, array: Any) -> object:
        """`obstacle` is slow, so it is asked only while something may be watching the tensor."""
        if array.is_nested or array.layout is not self._strided:
            return type(array), array.get_device()
        is_watched = (
            array.requires_grad
            or self._duals._current_level >= 0
            or self._modes()
            or self._function_modes()
            or self._tracer()
            or self._transforms()
        )
        return (
            type(array),
            array.get_device(),
            array.dtype,
            array.shape,
            array.stride(),
            array.is_conj(),
            array.is_neg(),
            bool(is_watched and self.obstacle(array)),
            self.casts(),
        )

    def casts(self) -> object:
        return self.module.is_autocast_enabled("cuda") and self.module.get_autocast_dtype("cuda")

    def recogniser(self, arrays: Sequence[Any], first: int) -> Callable[..., object] | None:
        """The guard of `torch.compile`. Tracers and modes show in the dispatch keys it compares."""
        if (
            not hasattr(self._guards, "TensorGuards")
            or self.casts()
            or any(map(self.obstacle, arrays))
        ):
            return None
        # One guard of several tensors would fail wherever two of them are the same.
        guard = partial(
            self._guards.TensorGuards, dynamic_dims_sizes=None, dynamic_dims_strides=None
        )
        checks = [(place, guard(array).check) for place, array in enumerate(arrays, first)]
        count, duals, modes = first + len(arrays), self._duals, self._function_modes
        records = self.module.is_grad_enabled if any(x.requires_grad for x in arrays) else bool

        def recognises(args: Sequence[object]) -> bool:
            if len(args) != count or duals._current_level >= 0 or modes() or records():
                return False
            for place, check in checks:  # noqa: SIM110
                if not check(args[place]):
                    return False
            return True

        return recognises

    def device(self, array: Any) -> int:
        return int(array.get_device())

    def obstacle(self, array: Any) -> Exception | None:
        torch = self.module
        if torch.version.hip:
            return UnfitDeviceError(_NOT_NVIDIA)
        if array.requires_grad and torch.is_grad_enabled():
            return RuntimeError(NO_GRADIENTS)
        if array.is_conj() or array.is_neg():
            return ValueError(
                "a tensor is a conjugated or negated view; pass "
                "`tensor.resolve_conj().resolve_neg()`"
            )
        try:
            require_plain_tensor(torch, array)
        except Opaque as error:
            return error
        return None

    def placement(self, array: Any) -> Placement:
        name = str(array.dtype).removeprefix("torch.")
        element = _supported(next((e for e in Element if e.numpy_name == name), None), array)
        return Placement(element, (*array.shape,), (*(s * element.size for s in array.stride()),))

    def stream(self, device: int) -> Callable[[], int]:
        """`torch.cuda.current_stream` takes as long as a whole operation."""
        return partial(self.module._C._cuda_getCurrentRawStream, device)

    def allocator(self, device: int, placement: Placement) -> Callable[[], Any]:
        torch, (element, shape, strides) = self.module, placement
        steps = tuple(stride // element.size for stride in strides)
        dtype, place = getattr(torch, element.numpy_name), torch.device("cuda", device)
        if hasattr(self._guards, "_empty_strided_cuda") and torch.cuda.device_count() == 1:
            return partial(self._guards._empty_strided_cuda, shape, steps, dtype)
        return partial(torch.empty_strided, shape, steps, dtype=dtype, device=place)

    def upload(self, device: int, array: Array) -> Any:
        return self.module.tensor(array, device=self.module.device("cuda", device))

    def note_write(self, array: Any) -> None:
        """So that autograd notices if it had saved the old contents."""
        self.module.autograd.graph.increment_version(array)


class Jax(Library):
    """Its arrays are always dense, and never change once they are handed out."""

    def __init__(self, name: str) -> None:
        super().__init__(name)
        self._jax, self.module = self.module, self.module.numpy

    def address(self, array: Any) -> int:
        return int(array.block_until_ready().unsafe_buffer_pointer())

    def form(self, array: Any) -> object:
        return type(array), array.dtype, array.shape, array.format

    def device(self, array: Any) -> int:
        return int(array.device.local_hardware_id)

    def obstacle(self, array: Any) -> Exception | None:
        if "cuda" not in array.device.client.platform_version.lower():
            return UnfitDeviceError(_NOT_NVIDIA)
        return None

    def placement(self, array: Any) -> Placement:
        element = _supported(element_of(array.dtype), array)
        strides, size = [0] * array.ndim, element.size
        for axis in reversed(array.format.layout.major_to_minor):
            strides[axis], size = size, size * array.shape[axis]
        return Placement(element, array.shape, tuple(strides))

    def stream(self, device: int) -> Callable[[], int]:
        return lambda: 0

    def _device(self, device: int) -> object:
        return next(
            x for x in self._jax.local_devices(backend="gpu") if x.local_hardware_id == device
        )

    def allocator(self, device: int, placement: Placement) -> Callable[[], Any]:
        """In the order of the axes in memory, which `finished` undoes."""
        shape = [placement.shape[axis] for axis in _major_to_minor(placement)]
        dtype, place = dtype_of(placement.element), self._device(device)

        def allocate() -> Any:
            with self._jax.enable_x64(True), self._jax.ensure_compile_time_eval():
                return self.module.zeros(shape, dtype, device=place)

        return allocate

    def finished(self, array: Any, placement: Placement) -> Any:
        order = _major_to_minor(placement)
        if order != sorted(order):
            array = array.transpose(np.argsort(order).tolist())
        dtype = self._jax.dtypes.canonicalize_dtype(array.dtype)
        return array if dtype == array.dtype else array.astype(dtype)

    def upload(self, device: int, array: Array) -> Any:
        return self._jax.device_put(array, self._device(device))

    def note_write(self, array: Any) -> None:
        raise TypeError("a JAX array cannot be written to; return the result instead")


def _major_to_minor(placement: Placement) -> list[int]:
    return sorted(range(len(placement.shape)), key=lambda axis: -placement.strides[axis])


_NOT_NVIDIA = "the array lies on a GPU that is not NVIDIA's"
_LIBRARIES: dict[str, type[Cupy | Torch | Jax]] = {"cupy": Cupy, "torch": Torch, "jax": Jax}


@cache
def library(name: str) -> Library:
    return _LIBRARIES[name](name)


def bytes_of(size: int) -> Placement:
    return Placement(Element.u8, (size,), (1,))


def _supported(element: Element | None, array: Any) -> Element:
    if element is None:
        raise TypeError(f"arrays of dtype {array.dtype} cannot be passed to compiled code")
    return element
