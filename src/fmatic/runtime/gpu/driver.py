"""The few calls of the CUDA driver that a launch needs, through NVIDIA's bindings."""

from __future__ import annotations

import ctypes
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from ctypes import c_uint, c_void_p
from functools import cache, cached_property
from typing import Any

from fmatic import late, targets
from fmatic.machine.target import Target

_OLDEST_DRIVER = 11080  # CUDA 11.8
_LONGEST_NAME = 256
_LEGACY_STREAM = 1  # which 0 means too, unless a setting of the bindings says otherwise
# Unlike an allocation, a module may be loaded while a graph is being captured.
_ZERO = b".version 7.8\n.target sm_80\n.address_size 64\n.visible .global .b32 zero;\n\0"
_OLDER = "With a driver before release 580, pip install 'fmatic[cuda12]'"
_ADVICE = {
    "CUDA_ERROR_INSUFFICIENT_DRIVER": f"the driver is older than the bindings. {_OLDER}",
    "CUDA_ERROR_NO_DEVICE": "the driver sees no GPU",
    "CUDA_ERROR_UNSUPPORTED_PTX_VERSION": "the driver is older than CUDA 11.8",
    "CUDA_ERROR_JIT_COMPILER_NOT_FOUND": "the driver's library for compiling PTX is missing",
    "CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED": "a call that waits for a check cannot join a graph",
}


@cache
def bindings() -> Any:
    """The module `cuda.bindings.driver`, ready for use."""
    try:
        cuda = late.module("cuda.bindings.driver")
    except ModuleNotFoundError as error:
        raise ModuleNotFoundError(
            "arrays on a GPU need NVIDIA's bindings: pip install 'fmatic[cuda]'", name=error.name
        ) from None
    try:
        answer = cuda.cuInit(0)
    except RuntimeError as error:  # the bindings load the driver at their first call
        raise RuntimeError(f"the NVIDIA driver could not be loaded: {error}. {_OLDER}") from error
    _checked("cuInit", answer)
    return cuda


def _checked(function: str, answer: Sequence[Any]) -> Any:
    """Each function of the bindings gives a tuple of a `CUresult` and then its output, if any."""
    if answer[0]:
        name = answer[0].name
        advice = f": {_ADVICE[name]}" if name in _ADVICE else ""
        raise RuntimeError(f"the CUDA driver's {function} failed with {name}{advice}")
    return answer[-1]


class _Config(ctypes.Structure):
    """`CUlaunchConfig`."""

    _fields_ = (
        ("blocks", c_uint * 3),
        ("threads", c_uint * 3),
        ("shared", c_uint),
        ("stream", c_void_p),
        ("attributes", c_void_p),
        ("attribute_count", c_uint),
    )


class UnfitDeviceError(RuntimeError):
    """A GPU for which there is no target."""


class Device:
    """One GPU. Inside `with`, its primary context is current, which the array libraries share."""

    def __init__(self, ordinal: int) -> None:
        self.ordinal = ordinal
        self._cuda = bindings()
        self._handle = self._call("cuDeviceGet", ordinal)
        major, minor = (self._attribute(f"COMPUTE_CAPABILITY_{x}") for x in ("MAJOR", "MINOR"))
        self.multiprocessors = self._attribute("MULTIPROCESSOR_COUNT")
        # The driver compiles PTX for any later GPU too.
        names = [name for name in targets.GPUS if int(name[3:]) <= 10 * major + minor]
        if not names:
            least = targets.GPUS[0]
            raise UnfitDeviceError(
                f"GPU {ordinal} is an sm_{major}{minor}; fmatic needs {least} or later"
            )
        self.targets: list[Target] = list(map(targets.lookup, names))
        self._context = self._call("cuDevicePrimaryCtxRetain", self._handle)
        self._modules: dict[bytes, list[Any]] = {}

    @cached_property
    def zero(self) -> int:
        """The address of a word that stays zero: the status of calls that cannot fail."""
        with self:
            module = self._call("cuModuleLoadData", _ZERO)
            answer = self._cuda.cuModuleGetGlobal(module, b"zero")
        return int(_checked("cuModuleGetGlobal", answer[:2]))

    @cached_property
    def name(self) -> bytes:
        return bytes(self._call("cuDeviceGetName", _LONGEST_NAME, self._handle)).split(b"\0")[0]

    def _call(self, function: str, *arguments: object) -> Any:
        return _checked(function, getattr(self._cuda, function)(*arguments))

    def _attribute(self, name: str) -> int:
        attribute = getattr(self._cuda.CUdevice_attribute, f"CU_DEVICE_ATTRIBUTE_{name}")
        return int(self._call("cuDeviceGetAttribute", attribute, self._handle))

    def __enter__(self) -> None:
        _checked("cuCtxPushCurrent", self._cuda.cuCtxPushCurrent(self._context))

    def __exit__(self, *_: object) -> None:
        self._cuda.cuCtxPopCurrent()

    def kernels(self, image: bytes, names: Sequence[str]) -> list[Any]:
        """A module is never unloaded, since a stream or a captured graph may still hold it."""
        if image not in self._modules:
            with self:
                module = self._call("cuModuleLoadData", image + b"\0")
                self._modules[image] = [
                    self._call("cuModuleGetFunction", module, name.encode()) for name in names
                ]
        return self._modules[image]

    def launcher(
        self, launches: Sequence[tuple[Any, int, int]], params: int
    ) -> Callable[[int], None]:
        """What queues each kernel, with its blocks and threads, on a stream. It is not re-entrant.

        `params` is the address of a pointer to each parameter, which the driver copies at once.
        """
        launch, pointers, queued = self._direct("cuLaunchKernelEx"), c_void_p(params), []
        for kernel, blocks, threads in launches:
            config = _Config((blocks, 1, 1), (threads, 1, 1))
            queued.append((config, ctypes.byref(config), c_void_p(int(kernel))))

        def queue(stream: int) -> None:
            for config, reference, kernel in queued:
                config.stream = stream or _LEGACY_STREAM
                # The driver refuses a kernel of another context, which is cheaper than asking.
                if launch(reference, kernel, pointers, None):
                    with self:
                        result = launch(reference, kernel, pointers, None)
                    _checked("cuLaunchKernelEx", [result and self._cuda.CUresult(result)])

        return queue

    def _direct(self, function: str) -> Callable[..., int]:
        """The driver's own function. The bindings take longer to convert its arguments."""
        answer = self._cuda.cuGetProcAddress(function.encode(), _OLDEST_DRIVER, 0)
        address = int(_checked("cuGetProcAddress", answer[:2]))
        direct = ctypes.CFUNCTYPE(ctypes.c_int)(address)
        direct.argtypes = None  # type: ignore[assignment]
        return direct

    def clear_word(self, address: int, stream: int) -> None:
        with self:
            self._call("cuMemsetD32Async", address, 0, 1, stream or _LEGACY_STREAM)

    def copy(self, target: int, source: int, size: int, stream: int) -> None:
        with self:
            self._call("cuMemcpyDtoDAsync", target, source, size, stream or _LEGACY_STREAM)

    def is_capturing(self, stream: int) -> bool:
        """Whether its work goes into a graph, and does not run."""
        with self:
            return bool(self._call("cuStreamIsCapturing", stream or _LEGACY_STREAM))

    def seconds(self, queue: Callable[[int], None], stream: int) -> float:
        """That the GPU takes for what `queue` gives the stream."""
        with self, ExitStack() as events:
            start, end = pair = [self._call("cuEventCreate", 0) for _ in range(2)]
            for event in pair:
                events.callback(self._cuda.cuEventDestroy, event)
            self._call("cuEventRecord", start, stream or _LEGACY_STREAM)
            queue(stream)
            self._call("cuEventRecord", end, stream or _LEGACY_STREAM)
            self._call("cuEventSynchronize", end)
            return float(self._call("cuEventElapsedTime", start, end)) / 1000

    def wait(self, stream: int) -> None:
        with self:
            self._call("cuStreamSynchronize", stream or _LEGACY_STREAM)

    def read_word(self, address: int, stream: int) -> int:
        word = ctypes.c_int32()
        self.read(ctypes.addressof(word), address, ctypes.sizeof(word), stream)
        return word.value

    def read(self, target: int, source: int, size: int, stream: int) -> None:
        """Copies to the host, after all that the stream has been given."""
        with self:
            self._call("cuMemcpyDtoHAsync", target, source, size, stream or _LEGACY_STREAM)
            self._call("cuStreamSynchronize", stream or _LEGACY_STREAM)


@cache
def device(ordinal: int) -> Device:
    return Device(ordinal)
