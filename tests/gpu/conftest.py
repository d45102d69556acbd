"""These tests run on a simulated GPU, or under `make test-gpu` on a real one."""

import importlib
from unittest import mock

import numpy as np
import pytest

from tests.harness import cuda


class Gpu:
    """Moves arrays to and from a library's device."""

    def __init__(self, module):
        self.module = module

    def put(self, array):
        if not isinstance(array, np.ndarray):
            return array
        array, xp = np.array(array, order="C"), self.module
        if not cuda.ON_REAL_GPU:
            return xp.put(array)
        if xp.__name__ == "cupy":
            return xp.asarray(array.reshape(-1).view("u1")).view(array.dtype).reshape(array.shape)
        raw = xp.tensor(array.reshape(-1).view("u1"), device="cuda")
        dtype = getattr(xp, array.dtype.name)
        return (
            raw.view(dtype).reshape(array.shape)
            if array.size
            else raw.new_empty(array.shape, dtype=dtype)
        )

    def get(self, array):
        if isinstance(array, tuple):
            return tuple(map(self.get, array))
        if array is None or not cuda.ON_REAL_GPU:
            return None if array is None else array.host.copy()
        if self.module.__name__ == "cupy":
            return array.get()
        raw = array.cpu().contiguous().reshape(-1)
        dtype = np.dtype(str(array.dtype).removeprefix("torch."))
        data = raw.view(self.module.uint8).numpy().tobytes() if raw.numel() else b""
        return np.frombuffer(data, dtype).reshape(array.shape)

    def side_stream(self):
        """Inside this, the current stream is one that does not wait for the default stream."""
        xp = self.module
        if not cuda.ON_REAL_GPU:
            return mock.patch.dict(xp.streams, {0: 0x5000})
        if xp.__name__ == "cupy":
            return xp.cuda.Stream(non_blocking=True)
        return xp.cuda.stream(xp.cuda.Stream())

    def call(self, function, *args):
        """What the call gives, and its arguments afterwards."""
        moved = [self.put(value) for value in args]
        answer = function(*moved)
        after = [self.get(x) if x is not y else y for x, y in zip(moved, args, strict=True)]
        return self.get(answer), after


def _gpu(name, monkeypatch):
    if cuda.ON_REAL_GPU:
        if not importlib.import_module("torch").cuda.is_available():
            pytest.exit("PyTorch finds no GPU", returncode=1)
        yield Gpu(importlib.import_module(name))
    else:
        with cuda.simulated(monkeypatch, cuda.Driver()) as modules:
            yield Gpu(modules[name])


@pytest.fixture
def gpu(monkeypatch):
    yield from _gpu("torch", monkeypatch)


@pytest.fixture(params=["cupy", "torch"])
def each_gpu(request, monkeypatch):
    yield from _gpu(request.param, monkeypatch)
