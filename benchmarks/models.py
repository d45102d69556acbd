"""Small models on tensors, as torch-mlir exports them, and MLIR's own build of such a file."""

import ctypes
import subprocess
import tempfile
import time
import warnings
from importlib.util import find_spec
from pathlib import Path

import numpy as np

import fmatic as fm
from benchmarks.peers import find_clang, find_tool
from benchmarks.results import Result
from fmatic.cli.timing import best_times

# Every array becomes a bare pointer, with the results last, as in fmatic's own convention.
_TO_LLVM = """
    --convert-elementwise-to-linalg --linalg-fuse-elementwise-ops --eliminate-empty-tensors
    --one-shot-bufferize=bufferize-function-boundaries:function-boundary-type-conversion=identity-layout-map:allow-return-allocs-from-loops
    --buffer-results-to-out-params=modify-public-functions --buffer-deallocation-pipeline
    --convert-bufferization-to-memref --convert-linalg-to-loops --scf-forall-to-for
    --expand-strided-metadata --lower-affine --convert-vector-to-scf=full-unroll
    --convert-vector-to-llvm
    --convert-math-to-llvm --convert-math-to-libm --convert-scf-to-cf
    --convert-func-to-llvm=use-bare-ptr-memref-call-conv --convert-to-llvm
    --reconcile-unrealized-casts
"""


def models():
    """Each with the shape of its input."""
    import torch
    from torch import nn

    class Head(nn.Module):
        def __init__(self, width, depth):
            super().__init__()
            self.q, self.k, self.v = (nn.Linear(width, depth) for _ in range(3))

        def forward(self, x):
            scores = self.q(x) @ self.k(x).transpose(-1, -2) / self.q.out_features**0.5
            return torch.softmax(scores, -1) @ self.v(x)

    def perceptron(*widths):
        first, second, last = map(nn.Linear, widths, widths[1:])
        return nn.Sequential(first, nn.ReLU(), second, nn.GELU(), last, nn.Softmax(-1))

    def block(*channels, **options):
        convolution, norm = nn.Conv2d(*channels, 3, **options), nn.BatchNorm2d(channels[1])
        return nn.Sequential(convolution, norm, nn.ReLU(), nn.MaxPool2d(2))

    torch.manual_seed(0)
    return {
        "perceptron": (perceptron(64, 128, 64, 10), (32, 64)),
        "convolution": (block(8, 16, padding=1), (1, 8, 32, 32)),
        "attention": (Head(64, 32), (2, 32, 64)),
        "perceptron-1": (perceptron(20, 50, 30, 3), (1, 20)),
        "convolution-odd": (block(3, 10), (2, 3, 15, 15)),
        "depthwise": (block(16, 16, groups=16, stride=2, padding=1), (1, 16, 28, 28)),
        "encoder": (nn.TransformerEncoderLayer(32, 4, 64, batch_first=True), (2, 10, 32)),
    }


def exported(model, x, form="linalg-on-tensors", **options):
    import torch
    from torch_mlir import fx

    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        return str(fx.export_and_import(model.eval(), torch.tensor(x), output_type=form, **options))


def build_with_mlir(clang, text, path, *flags, leaks=False):
    """A shared library, from functions on tensors of static shapes.

    Only one that `leaks` may pass tensors through branches: freeing those needs descriptors.
    """
    passes = [x.replace(":", " ") for x in _TO_LLVM.split() if not (leaks and "dealloc" in x)]
    commands = (
        [find_tool("mlir-opt"), *passes],
        [find_tool("mlir-translate"), "--mlir-to-llvmir"],
        [clang, *flags, "-w", "-x", "ir", "-", "-shared", "-fPIC", "-o", path, "-lm", *_runtime()],
    )
    for command in commands:
        done = subprocess.run(command, input=text, stdout=subprocess.PIPE, text=True, check=True)
        text = done.stdout
    return ctypes.CDLL(str(path))


def _runtime():
    """MLIR's library, which copies strided memrefs."""
    tool = Path(find_tool("mlir-opt")).resolve()
    found = next(tool.parent.parent.glob("lib/libmlir_c_runner_utils.so*"))
    return ["-x", "none", found, f"-Wl,-rpath,{found.parent}"]


def _timer(function, *arguments):
    def seconds(times):
        start = time.perf_counter()
        for _ in range(times):
            function(*arguments)
        return time.perf_counter() - start

    return seconds


def measure_models(settings):
    clang = find_clang()
    if not (clang and find_spec("torch_mlir") and find_tool("mlir-opt")):
        print("  needs clang, mlir-opt and torch-mlir, so left out")
        return
    with tempfile.TemporaryDirectory() as folder:
        for name, (model, shape) in [*models().items()][: 3 if settings.quick else None]:
            x = np.random.default_rng(0).standard_normal(shape, np.float32)
            path = Path(folder, f"{name}.mlir")
            path.write_text(exported(model, x))
            ours = fm.load(path)["main"]
            built = build_with_mlir(
                clang, path.read_text(), path.with_suffix(".so"), "-O3", "-march=native"
            )
            expected = np.empty_like(found := ours(x))
            pointers = [ctypes.c_void_p(array.ctypes.data) for array in (x, expected)]
            built.main(*pointers)
            if not np.allclose(found, expected, rtol=1e-4, atol=1e-5):
                raise SystemExit(f"{name} gave a wrong result")
            sides = {"fmatic": _timer(ours, x), "MLIR": _timer(built.main, *pointers)}
            times = best_times(sides, settings.seconds)
            yield Result(name, times.pop("fmatic"), times)
