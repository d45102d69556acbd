"""Stands in for the CUDA driver, CuPy and PyTorch. Launches run on the PTX evaluator.

The driver's functions take and give what those of `cuda.bindings.driver` do, and refuse what the
real driver would: no context, another device's module or memory, a wrong block size.
"""

import ctypes
import enum
import inspect
import os
import re
import subprocess
import sys
import weakref
from contextlib import contextmanager
from pathlib import Path
from types import ModuleType, SimpleNamespace

import ml_dtypes
import numpy as np

from fmatic.api.call.callee import Callee
from fmatic.ir.signature import Element
from fmatic.runtime.gpu import device_call, driver, libraries
from tests.harness.needs import require_tool
from tests.harness.ptx import Evaluator

ON_REAL_GPU = bool(os.environ.get("FMATIC_TEST_GPU"))
_ALLOCATION_ALIGNMENT = 256


class Result(enum.IntEnum):
    CUDA_SUCCESS = 0
    CUDA_ERROR_NO_DEVICE = 100


_OK = Result.CUDA_SUCCESS


class Driver:
    """`capabilities` has a pair for each device. `launches` records each (device, stream, name)."""

    CUdevice_attribute = SimpleNamespace(
        CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR=75,
        CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR=76,
        CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT=16,
    )

    def __init__(self, capabilities=((9, 0), (8, 6))):
        self.capabilities = capabilities
        self.contexts, self.launches, self.modules, self.waits = [], [], [], []
        self.allocations = [[] for _ in capabilities]
        self.copies = []  # to the host, which arrive when their stream is waited for
        self.count_traffic = self.is_capturing = False
        self.milliseconds = lambda function, blocks: 1.0  # that a launch takes
        self.events, self._now = {}, 0.0
        self._handles = []

    def allocate(self, device, size):
        room = np.full(size + _ALLOCATION_ALIGNMENT, 0xFF, "u1")
        start = -room.ctypes.data % _ALLOCATION_ALIGNMENT
        self.allocations[device].append((weakref.ref(room), start, size))
        return room[start : start + size]

    def _live(self):
        found = ((room(), start, size) for room, start, size in self.allocations[self.contexts[-1]])
        return [room[start : start + size] for room, start, size in found if room is not None]

    def cuInit(self, flags):
        assert flags == 0
        return (_OK if self.capabilities else Result.CUDA_ERROR_NO_DEVICE,)

    def cuDeviceGet(self, ordinal):
        return _OK, ordinal

    def cuDeviceGetAttribute(self, attrib, dev):
        major, minor = self.capabilities[dev]
        return _OK, {75: major, 76: minor, 16: 1}[attrib]

    def cuDevicePrimaryCtxRetain(self, dev):
        return _OK, dev + 1

    def cuCtxPushCurrent(self, ctx):
        self.contexts.append(ctx - 1)
        return (_OK,)

    def cuCtxPopCurrent(self):
        return _OK, self.contexts.pop() + 1

    def cuModuleLoadData(self, image):
        assert image.index(b"\0") == len(image) - 1
        text, (major, minor) = image[:-1].decode("ascii"), self.capabilities[self.contexts[-1]]
        assert int(re.search(r"\.target sm_(\d+)", text)[1]) <= 10 * major + minor
        self.modules.append(Evaluator(text, self.count_traffic))
        return _OK, (self.contexts[-1], self.modules[-1])

    def cuModuleGetGlobal(self, hmod, name):
        word = hmod[1].tables[name.decode()] = self.allocate(hmod[0], 4)
        word[:] = 0
        return _OK, word.ctypes.data, word.size

    def cuModuleGetFunction(self, hmod, name):
        assert name.decode() in hmod[1].functions
        self._handles.append((*hmod, name.decode()))
        return _OK, len(self._handles)

    def cuGetProcAddress(self, symbol, cudaVersion, flags):
        function = {b"cuLaunchKernelEx": self._launch}[symbol]

        def guarded(*arguments):
            try:
                return function(*arguments) or 0
            except BaseException as error:  # which cannot pass through C
                self._error = error
                return 1

        types = [ctypes.c_void_p] * len(inspect.signature(function).parameters)
        self._handles.append(ctypes.CFUNCTYPE(ctypes.c_int, *types)(guarded))
        return _OK, ctypes.cast(self._handles[-1], ctypes.c_void_p).value, 0

    def CUresult(self, number):
        raise self._error

    def _launch(self, config, handle, params, extra):
        (device, module, name), words = (
            self._handles[handle - 1],
            (ctypes.c_uint * 14).from_address(config),
        )
        function, (x, *others), stream = (
            module.functions[name],
            words[:7],
            words[8] | words[9] << 32,
        )
        if self.contexts[-1:] != [device]:
            return 400  # an invalid handle
        assert stream and not extra and not any(words[10:13])
        assert others == [1, 1, function.threads, 1, 1, 0] and 0 < x < 2**31
        pointers = (ctypes.c_void_p * len(function.sizes)).from_address(params)
        data = map(ctypes.string_at, pointers, function.sizes)
        module.launch(name, x, [int.from_bytes(each, "little") for each in data], self._live())
        self.launches.append((device, stream, name))
        self._now += self.milliseconds(function, x)

    def cuMemsetD32Async(self, dstDevice, ui, N, hStream):
        assert any(a.ctypes.data == dstDevice and a.size >= 4 * N for a in self._live())
        (ctypes.c_uint32 * N).from_address(dstDevice)[:] = [ui] * N
        return (_OK,)

    def _holds(self, address, size):
        return any(0 <= address - a.ctypes.data <= a.size - size for a in self._live())

    def cuMemcpyDtoDAsync(self, dstDevice, srcDevice, ByteCount, hStream):
        assert not ByteCount or all(self._holds(x, ByteCount) for x in (dstDevice, srcDevice))
        ctypes.memmove(dstDevice, srcDevice, ByteCount)
        return (_OK,)

    def cuDeviceGetName(self, length, dev):
        return _OK, b"Simulated".ljust(length, b"\0")

    def cuStreamIsCapturing(self, hStream):
        assert self.contexts
        return _OK, int(self.is_capturing)

    def cuEventCreate(self, Flags):
        assert self.contexts and not Flags and not self.is_capturing
        self.events[event := object()] = None
        return _OK, event

    def cuEventRecord(self, hEvent, hStream):
        self.events[hEvent] = self._now
        return (_OK,)

    def cuEventSynchronize(self, hEvent):
        self._awaited = hEvent
        return (_OK,)

    def cuEventElapsedTime(self, hStart, hEnd):
        assert self._awaited is hEnd
        return _OK, self.events[hEnd] - self.events[hStart]

    def cuEventDestroy(self, hEvent):
        del self.events[hEvent]
        return (_OK,)

    def cuMemcpyDtoHAsync(self, dstHost, srcDevice, ByteCount, hStream):
        assert hStream == self.launches[-1][1] and self._holds(srcDevice, ByteCount)
        self.copies.append((dstHost, ctypes.string_at(srcDevice, ByteCount), ByteCount))
        return (_OK,)

    def cuStreamSynchronize(self, hStream):
        self.waits.append(hStream)
        while self.copies:
            ctypes.memmove(*self.copies.pop())
        return (_OK,)


class _Array:
    """A NumPy array that the host is not meant to look at."""

    def __init__(self, host, ordinal):
        self.host, self.ordinal = host, ordinal
        self.shape = host.shape

    def like(self, host):
        made = object.__new__(type(self))
        _Array.__init__(made, host, self.ordinal)
        return made

    def __array__(self, *args, **kwargs):
        raise TypeError("an array on a GPU was read by the host")

    def __getitem__(self, index):
        return self.like(self.host[index])

    def __setitem__(self, index, other):
        self.host[index] = other.host

    def reshape(self, shape):
        return self.like(self.host.reshape(shape))

    def swapaxes(self, a, b):
        return self.like(self.host.swapaxes(a, b))


class _Library(ModuleType):
    def __init__(self, name, cuda):
        super().__init__(name)
        self.driver, self.streams, self.handed_over = cuda, {}, []

    def put(self, array, device=0):
        copy = self.driver.allocate(device, array.nbytes).view(array.dtype).reshape(array.shape)
        copy[...] = array
        return self.wrap(copy, device)

    def _numpy(self, function, args, **options):
        self.handed_over.append(function.__name__)
        device = next(x.ordinal for x in args if isinstance(x, _Array))
        result = function(*(getattr(x, "host", x) for x in args), **options)
        return self.put(np.asarray(result), device)

    def einsum(self, *args):
        return self._numpy(np.einsum, args)

    def matmul(self, *args):
        return self._numpy(np.matmul, args)


class _Pointer:
    def __init__(self, memory, device_id, offset=0):
        self.memory, self.device_id, self.offset = memory, device_id, offset
        self.ptr = memory.ctypes.data + offset

    def __sub__(self, offset):
        return _Pointer(self.memory, self.device_id, self.offset - offset)


class ndarray(_Array):
    __module__ = "cupy"
    dtype = property(lambda self: self.host.dtype)
    strides = property(lambda self: self.host.strides)
    data = property(lambda self: _Pointer(self.host, self.ordinal))

    def __init__(self, shape, dtype, memptr, strides):
        host = np.ndarray(shape, dtype, memptr.memory, memptr.offset, strides)
        super().__init__(host, memptr.device_id)


class Cupy(_Library):
    ndarray = ndarray

    def __init__(self, cuda):
        super().__init__("cupy", cuda)
        self.cuda = self.runtime = self
        self.current, self.is_hip = 0, False

    def getDevice(self):
        return self.current

    def wrap(self, host, device):
        made = object.__new__(ndarray)
        _Array.__init__(made, host, device)
        return made

    @contextmanager
    def Device(self, device):
        before, self.current = self.current, device
        try:
            yield
        finally:
            self.current = before

    def get_current_stream(self, device_id):
        return SimpleNamespace(ptr=self.streams.get(device_id, 0))

    def alloc(self, size):
        return _Pointer(self.driver.allocate(self.current, size), self.current)

    def einsum(self, *args, optimize=False):
        self.optimize = optimize
        return self._numpy(np.einsum, args, optimize=optimize)

    def array(self, array):
        return self.put(array, self.current)


class Tensor(_Array):
    __module__ = "torch"
    is_cuda, is_nested, requires_grad, conjugated, layout = True, False, False, False, "strided"
    _version, __torch_function__ = 0, None
    dtype = property(lambda self: f"torch.{self.host.dtype.name}")

    def __torch_dispatch__(self):
        raise NotImplementedError

    def untyped_storage(self):
        return self

    def stride(self):
        return tuple(stride // self.host.itemsize for stride in self.host.strides)

    def data_ptr(self):
        return self.host.ctypes.data

    def get_device(self):
        return self.ordinal

    def is_conj(self):
        return self.conjugated

    def is_neg(self):
        return False


class Torch(_Library):
    strided, wrap, Tensor = Tensor.layout, Tensor, Tensor

    def __init__(self, cuda):
        super().__init__("torch", cuda)
        self._C = self.autograd = self.forward_ad = self.graph = self.version = self
        self.hip, self._current_level, self.modes = None, -1, 0
        self._get_tracing_state = self._are_functorch_transforms_active = bool
        self._len_torch_function_stack = self._get_function_stack_at = int
        self.is_functorch_wrapped_tensor = self._is_functional_tensor = lambda tensor: False
        self.is_legacy_batchedtensor = self.is_functorch_wrapped_tensor
        self._functorch, self._disabled_torch_function_impl = self, None
        self.records_gradients = True
        vars(self).update({element.numpy_name: element.numpy_name for element in Element})

    def is_grad_enabled(self):
        return self.records_gradients

    def is_autocast_enabled(self, device_type):
        return False

    def increment_version(self, tensor):
        tensor._version += 1

    def _len_torch_dispatch_stack(self):
        return self.modes

    def unpack_dual(self, tensor):
        return SimpleNamespace(tangent=getattr(tensor, "tangent", None))

    def _cuda_getCurrentRawStream(self, device):
        return self.streams.get(device, 0)

    def device(self, type, index):
        return index

    def empty_strided(self, size, stride, *, dtype, device):
        dtype = np.dtype(ml_dtypes.bfloat16 if dtype == "bfloat16" else dtype)
        span = 0 if 0 in size else 1 + sum((n - 1) * s for n, s in zip(size, stride, strict=True))
        memory = self.driver.allocate(device, span * dtype.itemsize)
        return Tensor(
            np.ndarray(size, dtype, memory, 0, [s * dtype.itemsize for s in stride]), device
        )

    def tensor(self, data, *, device):
        return self.put(data, device)


@contextmanager
def simulated(monkeypatch, cuda):
    """Gives CuPy and PyTorch as they would be on a machine with that driver."""
    modules = {"cupy": Cupy(cuda), "torch": Torch(cuda)}
    for name, module in {**modules, "cuda.bindings.driver": cuda}.items():
        monkeypatch.setitem(sys.modules, name, module)
    try:
        forget_devices()
        yield modules
    finally:
        forget_devices()


@contextmanager
def host_tensors_as_a_gpus(monkeypatch, torch):
    """Makes the tensors of PyTorch itself claim to lie on a GPU. Gives the driver."""
    cuda, seen = Driver(), []

    def address(tensor):
        storage = tensor.untyped_storage()
        memory = (ctypes.c_ubyte * storage.nbytes()).from_address(storage.data_ptr())
        seen.append((storage, room := np.frombuffer(memory, "u1")))
        cuda.allocations[0].append((weakref.ref(room), 0, room.size))
        return tensor.data_ptr()

    def on_host(make):
        return lambda *args, device=None, **options: make(*args, **options)

    for name, value in {"is_cuda": True, "is_cpu": False, "get_device": lambda self: 0}.items():
        monkeypatch.setattr(torch.Tensor, name, value)
    for name in ("empty_strided", "tensor"):
        monkeypatch.setattr(torch, name, on_host(getattr(torch, name)))
    monkeypatch.setattr(torch._C, "_cuda_getCurrentRawStream", lambda device: 0, raising=False)
    monkeypatch.setitem(sys.modules, "cuda.bindings.driver", cuda)
    try:
        forget_devices()
        libraries.library("torch").address = address
        yield cuda
    finally:
        forget_devices()


def forget_devices():
    from fmatic import einsum, linalg, matmul

    for cached in (driver.bindings, driver.device, libraries.library):
        cached.cache_clear()
    device_call.FORMERS.clear()
    for function in (einsum, matmul, *vars(linalg).values()):
        if isinstance(function, Callee):
            function.forget()


def assemble(text, folder):
    """What `ptxas` says of each function. It comes from NVIDIA's wheel, or else from the path."""
    wheels = (Path(entry, "nvidia/cu13/bin/ptxas") for entry in sys.path)
    ptxas = next(filter(Path.exists, wheels), None) or require_tool("ptxas")
    source, target = folder / "code.ptx", re.search(r"\.target (\w+)", text)[1]
    source.write_text(text)
    command = [ptxas, "--verbose", "--compile-only", f"-arch={target}", source, "-o", os.devnull]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 0 and "warning" not in done.stderr, done.stderr
    return done.stderr
