"""The kernels of `c_kernels.c` and `c_arrays.c`: their arguments, builds and timing."""

import ctypes
import subprocess
import tempfile
import time
from functools import partial
from itertools import product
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

ARRAYS_SOURCE = SOURCE.with_stem("c_arrays")
FORMS = ("fixed", "variable", "restrict")


def _placed(element, *shape):
    """16 bytes into a cache line, as `malloc` may give it. Left to chance, times vary by half."""
    values = random_array(element, *shape)
    memory = np.empty(values.nbytes + 64, np.uint8)
    array = np.ndarray(shape, values.dtype, memory, (16 - memory.ctypes.data) % 64)
    array[...] = values
    return array


f32, f64 = partial(_placed, "f32"), partial(_placed, "f64")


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
    "solve_in_place": lambda n, m: (2 * m, f64(2 * m, 2 * m), f64(2 * m), f64(2 * m)),
    "read_ahead": lambda n, m: (n, f32(n), f32(n)),
    "hand_on": lambda n, m: (n, f32(n), f32(n)),
    "add_strided": lambda n, m: (n, 1, f32(n), f32(n)),
    "differences": lambda n, m: (n, f32(n), f32(n)),
    "largest_at": lambda n, m: (n, f64(n), f64(1)),
}
TIMED_SIZES = (2000, 60)
# The same for `c_arrays.c`, whose fixed sizes these are.
ARRAY_KERNELS = {
    "normal_product": lambda n: (n, f64(n, n), f64(n), f64(n), f64(n)),
    "both_products": lambda n: (n, f64(n, n), f64(n), f64(n), f64(n)),
    "transposed_product": lambda n: (n, f64(n, n), f64(n), f64(n)),
    "lower_gram": lambda n: (n, f64(n, n), f64(n, n)),
    "lower_solve": lambda n: (n, f64(n, n), f64(n), f64(n)),
    "eliminate": lambda n: (n, f64(n, n), f64(n, n)),
    "relax": lambda n: (n, f64(n, n), f64(n, n)),
    "relax_in_place": lambda n: (n, f64(n, n)),
    "short_rows": lambda n: (38, f32(38, 38, 38), f32(38, 38, 38)),
    "down_columns": lambda n: (n, f32(n, 4 * n), f32(n, 4 * n)),
    "curl": lambda n: (n, f32(n, n), f32(n, n), f32(n, n)),
    "centre": lambda n: (n, f64(n, n), f64(n), f64(n, n)),
    "shortest_paths": lambda n: (n, f32(n, n), f32(n, n)),
    "transpose": lambda n: (n, f64(n, n), f64(n, n)),
}
FIXED_SIZE = 120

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
    arguments = {name: partial(KERNELS[name], *TIMED_SIZES) for name in names}
    for mode in modes:
        yield from _measure_build(SOURCE, mode, MODES[mode], arguments, settings)


def measure_c_arrays(settings, names=tuple(ARRAY_KERNELS), forms=FORMS, modes=tuple(MODES)):
    arguments = {name: partial(ARRAY_KERNELS[name], FIXED_SIZE) for name in names}
    for form, mode in product(forms, modes):
        flags = [f"-D{form.upper()}", *MODES[mode]]
        yield from _measure_build(ARRAYS_SOURCE, f"{form}-{mode}", flags, arguments, settings)


def _measure_build(source, label, flags, arguments, settings):
    clang, flags = find_clang(), ["-march=native", *flags]
    if clang is None:
        return
    compilers = {"clang": clang} | ({"gcc": "gcc"} if "gcc" in settings.peers else {})
    with tempfile.TemporaryDirectory() as temporary:
        folder = Path(temporary)
        (folder / "driver.c").write_text(_DRIVER)
        driver = build_library(clang, folder / "driver.c", folder / "driver.so", ["-O2"])
        ours = fm.load(build_ir(clang, source, folder / "ours.ll", ["-O1", *flags]))
        theirs = {
            (peer, n): build_library(
                tool, source, folder / f"{peer}{n}.so", ["-O3", *flags, *width]
            )
            for peer, tool in compilers.items()
            for n, width in enumerate(vector_widths())
        }
        for name in list(arguments)[:: 6 if settings.quick else 1]:
            pointer = ours[name].ctypes
            functions = {side: typed_like(pointer, built, name) for side, built in theirs.items()}
            yield _measure(
                f"{name}-{label}", pointer, functions, arguments[name](), driver, settings
            )


def _measure(name, ours, theirs, arguments, driver, settings):
    outcomes = outcome(ours, arguments), outcome(theirs["clang", 0], arguments)
    for found, expected in zip(*outcomes, strict=True):
        check(name, found, expected, scale=1)
    sides = {
        side: _repeater(driver, f, arguments) for side, f in {"fmatic": ours, **theirs}.items()
    }
    times = best_times(sides, settings.seconds)
    fmatic = times.pop("fmatic")
    peers = {peer: min(t for (p, _), t in times.items() if p == peer) for peer, _ in times}
    return Result(name, fmatic, peers)
