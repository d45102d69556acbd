"""The kernels of `c_kernels.c`: their arguments, how clang builds them, and their timing."""

import ctypes
import subprocess
import tempfile
import time
from functools import partial
from pathlib import Path

import numpy as np

import fmatic as fm
from benchmarks.peers import find_clang, vector_widths
from benchmarks.problem import check, random_array
from benchmarks.results import Result
from fmatic.cli.timing import best_times

SOURCE = Path(__file__).with_suffix(".c").with_stem("c_kernels")
# clang's own default, which fuses within an expression and reorders nothing, and then everything.
MODES = {"strict": ["-fno-math-errno"], "fast": ["-ffast-math"]}

f32, f64 = partial(random_array, "f32"), partial(random_array, "f64")


def _span(array):
    return array, array[-1:]


# From a size for vectors and one for matrices, to the arguments.
KERNELS = {
    "axpy": lambda n, m: (n, np.float32(0.5), f32(n), f32(n)),
    "gemv": lambda n, m: (m, m + 1, f64(m, m + 1), f64(m + 1), f64(m)),
    "gemv_transposed": lambda n, m: (m, 2 * m, f32(m, 2 * m), f32(m), f32(2 * m)),
    "rank_one": lambda n, m: (m, m + 1, f64(m), f64(m + 1), f64(m, m + 1)),
    "gemm": lambda n, m: (m, m + 1, m + 2, f64(m, m + 2), f64(m + 2, m + 1), f64(m, m + 1)),
    "gemm_rows": lambda n, m: (m, f32(m, m), f32(m, m), f32(m, m)),
    "gemm_in_place": lambda n, m: (m, f64(m, m), f64(m, m), f64(m, m)),
    "gemm_24": lambda n, m: (f32(24, 24), f32(24, 24), f32(24, 24)),
    "products_5": lambda n, m: (m, f64(m, 5, 5), f64(m, 5, 5), f64(m, 5, 5)),
    "gram": lambda n, m: (m, 2 * m, f32(m, 2 * m), f32(m, m)),
    "forward_substitution": lambda n, m: (2 * m, f64(2 * m, 2 * m), f64(2 * m), f64(2 * m)),
    "smooth": lambda n, m: (n, f64(n), f64(n)),
    "jacobi": lambda n, m: (m, 2 * m, f32(m, 2 * m), f32(m, 2 * m)),
    "heat": lambda n, m: (f64(24, 24, 24), f64(24, 24, 24), 0.1),
    "fir": lambda n, m: (n, m // 2, f32(n + m), f32(m), f32(n)),
    "convolve_3x3": lambda n, m: (m, 2 * m, f32(m, 2 * m), f32(3, 3), f32(m, 2 * m)),
    "biquad": lambda n, m: (n, f64(5), f64(n), f64(n)),
    "polynomial": lambda n, m: (*_span(f32(n + 1)), f32(n)),
    "complex_product": lambda n, m: (n // 2, f32(n), f32(n), f32(n)),
    "leaky": lambda n, m: (n, np.float32(0.1), f32(n), f32(n)),
    "dot": lambda n, m: (n, f64(n), f64(n)),
    "norm": lambda n, m: (n, f32(n)),
    "variance": lambda n, m: (n, f64(n)),
    "largest_magnitude": lambda n, m: (n, f32(n)),
    "column_sums": lambda n, m: (m, m + 1, f64(m, m + 1), f64(m + 1)),
    "distances": lambda n, m: (m, 2 * m, f32(m, 3), f32(2 * m, 3), f32(m, 2 * m)),
}
TIMED_SIZES = (2000, 60)

_DRIVER = """
#include <stdint.h>
/* Integers and pointers fill one set of registers in order, and floats another. */
typedef void kernel(double, int64_t, int64_t, int64_t, int64_t, int64_t, int64_t);
void repeat(int64_t times, kernel *call, const double *real, const int64_t *w) {
    while (times--)
        call(*real, w[0], w[1], w[2], w[3], w[4], w[5]);
}
"""


def build_ir(clang, source, path, flags):
    form = "-c" if path.suffix == ".bc" else "-S"
    subprocess.run([clang, *flags, form, "-emit-llvm", source, "-o", path], check=True)
    return path


def build_library(clang, source, path, flags):
    # Compiled apart from the link, where -ffast-math would add code that flushes subnormals.
    unit = path.with_suffix(".o")
    subprocess.run([clang, *flags, "-fPIC", "-c", source, "-o", unit], check=True)
    subprocess.run(["cc", "-shared", unit, "-o", path, "-lm"], check=True)
    return ctypes.CDLL(str(path))


def outcome(function, arguments):
    """What a C function pointer returns, and leaves in its arrays, which are then restored."""
    arrays = [argument for argument in arguments if isinstance(argument, np.ndarray)]
    before = [array.copy() for array in arrays]
    result = function(*(a.ctypes.data if isinstance(a, np.ndarray) else a for a in arguments))
    after = [array.copy() for array in arrays]
    for array, old in zip(arrays, before, strict=True):
        array[...] = old
    return after if result is None else [*after, np.array(result, arrays[0].dtype)]


def typed_like(pointer, library, name):
    function = library[name]
    function.argtypes, function.restype = pointer.argtypes, pointer.restype
    return function


def _repeater(driver, function, arguments):
    real = b"".join(np.array(a).tobytes() for a in arguments if isinstance(a, float | np.float32))
    words = [
        a if isinstance(a, int) else a.ctypes.data
        for a in arguments
        if isinstance(a, int | np.ndarray)
    ]
    packed = real.ljust(8, b"\0"), (ctypes.c_int64 * 6)(*words)

    def repeat(times):
        start = time.perf_counter()
        driver.repeat(ctypes.c_int64(times), function, *packed)
        return time.perf_counter() - start

    return repeat


def measure_c(settings, names=tuple(KERNELS), modes=tuple(MODES)):
    clang = find_clang()
    if clang is None:
        return
    with tempfile.TemporaryDirectory() as temporary:
        folder = Path(temporary)
        (folder / "driver.c").write_text(_DRIVER)
        driver = build_library(clang, folder / "driver.c", folder / "driver.so", ["-O2"])
        for mode in modes:
            flags = ["-march=native", *MODES[mode]]
            ours = fm.load(build_ir(clang, SOURCE, folder / f"{mode}.ll", ["-O1", *flags]))
            theirs = [
                build_library(clang, SOURCE, folder / f"{mode}{n}.so", ["-O3", *flags, *width])
                for n, width in enumerate(vector_widths())
            ]
            for name in names[:: 6 if settings.quick else 1]:
                pointer = ours[name].ctypes
                functions = [pointer, *(typed_like(pointer, built, name) for built in theirs)]
                yield _measure(f"{name}-{mode}", functions, KERNELS[name], driver, settings)


def _measure(name, functions, make_arguments, driver, settings):
    """fmatic's function comes first."""
    arguments = make_arguments(*TIMED_SIZES)
    for found, expected in zip(*(outcome(f, arguments) for f in functions[:2]), strict=True):
        check(name, found, expected, scale=1)
    sides = {n: _repeater(driver, function, arguments) for n, function in enumerate(functions)}
    ours, *theirs = best_times(sides, settings.seconds).values()
    return Result(name, ours, {"clang": min(theirs)})
