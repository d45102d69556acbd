"""SIMD kernels, compiled to WebAssembly by clang, beside Wasmtime."""

import subprocess
import time
from functools import partial
from importlib.util import find_spec
from pathlib import Path

import numpy as np

import fmatic as fm
from benchmarks.peers import find_clang
from benchmarks.problem import BUILD, random_array
from benchmarks.results import Result
from fmatic.cli.timing import best_times

SOURCE = Path(__file__).with_name("wasm_kernels.c")
# Each kernel's element type and count. No array is longer than `ARRAY_BYTES`.
KERNELS = {
    "axpy": ("f32", 2048),
    "dot": ("f64", 2048),
    "matmul4x4": ("f32", 128),
    "gemm": ("f64", 40),
    "fir": ("f32", 2048),
    "stencil": ("f32", 62),
    "complex_product": ("f32", 2048),
    "exponential": ("f32", 2048),
    "potential": ("f32", 128),
    "interpolate": ("f32", 2048),
}
ARRAY_BYTES = (16 << 10) + 320
ADDRESSES = [(1 << 17) + n * ARRAY_BYTES for n in range(3)]

# Wasmtime's Python call takes longer than a kernel, so each side repeats inside the module,
# at least this often.
_BATCH = 5000
_REPEATER = """
__attribute__((export_name("repeat_{0}")))
void repeat_{0}(int times, int n, void *x, void *y, void *out) {{
    while (times--) [[clang::noinline]] {0}(n, x, y, out);
}}"""


def compile_c(clang, text, path, *options):
    """A module with no C library, and 256 KiB of memory."""
    flags = ["--target=wasm32", "-O3", "-std=c23", "-msimd128", "-mrelaxed-simd", "-nostdlib"]
    link = "-Wl,--no-entry,--initial-memory=262144"
    command = [clang, *flags, link, *options, "-xc", "-", "-o", path]
    subprocess.run(command, input=text.encode(), check=True)
    return path


def _timer(function, arguments):
    def seconds(times):
        start = time.perf_counter()
        function(times * _BATCH, *arguments)
        return time.perf_counter() - start

    return seconds


def measure_wasm(settings):
    clang = find_clang()
    if not (clang and find_spec("wasmtime")):
        print("  needs clang and wasmtime, so left out")
        return
    import wasmtime

    BUILD.mkdir(parents=True, exist_ok=True)
    text = SOURCE.read_text("utf-8") + "".join(map(_REPEATER.format, KERNELS))
    path = compile_c(clang, text, BUILD / "kernels.wasm")
    ours, store = fm.load(path), wasmtime.Store()
    theirs = wasmtime.Instance(store, wasmtime.Module.from_file(store.engine, path), [])
    exports = theirs.exports(store)
    memories = ours.memory, np.frombuffer(exports["memory"].get_buffer_ptr(store), np.uint8)
    for name, (element, count) in KERNELS.items():
        data = random_array(element, 3 * ARRAY_BYTES).view(np.uint8)[: 3 * ARRAY_BYTES]
        functions = ours[f"repeat_{name}"], partial(exports[f"repeat_{name}"], store)
        for memory, function in zip(memories, functions, strict=True):
            memory[ADDRESSES[0] :][: data.size] = data
            function(1, count, *ADDRESSES)
        if not np.array_equal(*memories):
            raise SystemExit(f"{name} gave a wrong result")
        timers = [_timer(function, (count, *ADDRESSES)) for function in functions]
        times = best_times(dict(zip(("fmatic", "Wasmtime"), timers, strict=True)), settings.seconds)
        times = {side: seconds / _BATCH for side, seconds in times.items()}
        yield Result(name, times.pop("fmatic"), times)
