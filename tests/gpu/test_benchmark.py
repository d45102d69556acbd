"""`make bench-gpu` runs to its end, on small arrays, PyTorch's CPU and the simulated driver."""

import sys
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest

from benchmarks import gpu as benchmark
from tests.harness import cuda
from tests.harness.needs import require_module

pytestmark = pytest.mark.skipif(cuda.ON_REAL_GPU, reason="there the benchmark itself runs")
torch = require_module("torch")


class Event:
    def __init__(self, enable_timing):
        self.record = self.synchronize = lambda: None

    def elapsed_time(self, end):
        return 1.0


class Array(np.ndarray):
    def get(self):
        return np.asarray(self)


def cupy():
    pool = SimpleNamespace(free_all_blocks=lambda: None)
    return SimpleNamespace(
        asarray=lambda array: array.view(Array),
        einsum=lambda *args, **options: np.einsum(*args, **options).view(Array),
        swapaxes=np.swapaxes,
        maximum=np.maximum,
        get_default_memory_pool=lambda: pool,
    )


def shrunk(job):
    def shape_of(shape):
        is_stack = len(shape) == 3 and shape[1] == shape[2] <= 64
        return (
            (2, *shape[1:])
            if is_stack
            else tuple(min(n, 66 // max(len(shape) - 1, 1)) if n > 64 else n for n in shape)
        )

    kinds = [x if isinstance(x, str) else (x[0], 66) for x, _ in job.arrays]
    return replace(job, arrays=list(zip(kinds, (shape_of(x) for _, x in job.arrays), strict=True)))


def run(monkeypatch, patterns):
    sizes = {"COPY_BYTES": 64, "IN_MEMORY": 4096, "CALLS": 1, "REPEATS": 1, "SMALL_CALLS": 1}
    for name, value in {**sizes, "JOBS": list(map(shrunk, benchmark.JOBS))}.items():
        monkeypatch.setattr(benchmark, name, value)
    for name in ("ones", "randn", "randint"):
        make = getattr(torch, name)
        monkeypatch.setattr(torch, name, lambda *a, device, make=make, **named: make(*a, **named))
    for name in ("is_available", "get_device_name", "empty_cache", "synchronize"):
        monkeypatch.setattr(torch.cuda, name, lambda: "a GPU")
    monkeypatch.setattr(torch.cuda, "Event", Event)
    monkeypatch.setattr(torch, "manual_seed", torch.default_generator.manual_seed)
    monkeypatch.setattr(torch.Tensor, "cuda", lambda self: self.clone())
    monkeypatch.setattr(torch, "compile", lambda function, dynamic: function)
    monkeypatch.setitem(sys.modules, "cupy", cupy())
    with cuda.host_tensors_as_a_gpus(monkeypatch, torch):
        benchmark.main(patterns)


def test_a_row_of_each_kind(monkeypatch, capsys):
    rows = ["f32-3x3x3", "f32-covariance", "stencil", "sparse-rows", "inv-3", "float16-layer-*"]
    run(monkeypatch, [*rows, "calls"])
    printed, complaints = capsys.readouterr()
    assert printed.count("× the fastest (") == len(rows) + 2 and not complaints
    assert printed.count("; target") == 5 and "compiled" in printed and "cupy" in printed
