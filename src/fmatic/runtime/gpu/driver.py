"""The few calls of the CUDA driver that a launch needs, through NVIDIA's bindings."""

from __future__ import annotations

import ctypes
from collections.abc import Sequence
from functools import cache
from typing import Any

from fmatic import late, targets
from fmatic.machine.gpu import DeviceCode
from fmatic.machine.target import Target

_LEGACY_STREAM = 1  # which 0 means too, unless a setting of the bindings says otherwise
_ADVICE = {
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
        raise RuntimeError(f"the NVIDIA driver could not be loaded: {error}") from error
    _checked("cuInit", answer)
    return cuda


def _checked(function: str, answer: Sequence[Any]) -> Any:
    """Each function of the bindings gives a tuple of a `CUresult` and then its output, if any."""
    if answer[0]:
        name = answer[0].name
        advice = f": {_ADVICE[name]}" if name in _ADVICE else ""
        raise RuntimeError(f"the CUDA driver's {function} failed with {name}{advice}")
    return answer[-1]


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
            raise RuntimeError(
                f"GPU {ordinal} is an sm_{major}{minor}; fmatic needs {least} or later"
            )
        self.targets: list[Target] = list(map(targets.lookup, names))
        self._context = self._call("cuDevicePrimaryCtxRetain", self._handle)
        self._modules: dict[bytes, list[Any]] = {}

    def _call(self, function: str, *arguments: object) -> Any:
        return _checked(function, getattr(self._cuda, function)(*arguments))

    def _attribute(self, name: str) -> int:
        attribute = getattr(self._cuda.CUdevice_attribute, f"CU_DEVICE_ATTRIBUTE_{name}")
        return int(self._call("cuDeviceGetAttribute", attribute, self._handle))

    def __enter__(self) -> None:
        _checked("cuCtxPushCurrent", self._cuda.cuCtxPushCurrent(self._context))

    def __exit__(self, *_: object) -> None:
        self._cuda.cuCtxPopCurrent()

    def kernels(self, code: DeviceCode) -> list[Any]:
        """A module is never unloaded, since a stream or a captured graph may still hold it."""
        if code.image not in self._modules:
            with self:
                module = self._call("cuModuleLoadData", code.image + b"\0")
                self._modules[code.image] = [
                    self._call("cuModuleGetFunction", module, launch.name.encode())
                    for launch in code.launches
                ]
        return self._modules[code.image]

    def launch(self, kernel: object, blocks: int, threads: int, stream: int, params: int) -> None:
        """`params` is the address of a pointer to each parameter. The driver copies them now."""
        stream = stream or _LEGACY_STREAM
        answer = self._cuda.cuLaunchKernel(
            kernel, blocks, 1, 1, threads, 1, 1, 0, stream, params, 0
        )
        _checked("cuLaunchKernel", answer)

    def clear_word(self, address: int, stream: int) -> None:
        self._call("cuMemsetD32Async", address, 0, 1, stream or _LEGACY_STREAM)

    def read_word(self, address: int, stream: int) -> int:
        """Waits for all that the stream has been given."""
        word, stream = ctypes.c_int32(), stream or _LEGACY_STREAM
        self._call(
            "cuMemcpyDtoHAsync", ctypes.addressof(word), address, ctypes.sizeof(word), stream
        )
        self._call("cuStreamSynchronize", stream)
        return word.value


@cache
def device(ordinal: int) -> Device:
    return Device(ordinal)
