"""Each peer's ways of doing a problem. Compiled code is kept under `build/` for the next run."""

import ctypes
import hashlib
import importlib.util
import platform
import shutil
import subprocess
import sys
import time
from collections.abc import Callable
from functools import cache, partial
from typing import NamedTuple

import numpy as np

from benchmarks.problem import BUILD, Call
from fmatic.cli.timing import Repeater, repeater
from fmatic.runtime.platform.host import host_features

C_FLAGS = ["-O3", "-march=native", "-ffast-math", "-fPIC", "-shared"]
XSMM_LIBRARIES = ["-lxsmm", "-lxsmmnoblas", "-lpthread", "-ldl"]
C_PRELUDE = """\
#include <math.h>
#define MAX(a, b) ((a) > (b) ? (a) : (b))
#define KERNEL(...) __attribute__((noinline)) void kernel(__VA_ARGS__)
"""
C_DRIVER = """
void repeat(long times, void **arrays) {
    while (times--) {
        kernel(%s);
        __asm__ volatile("" ::: "memory");
    }
}
"""


class Side(NamedTuple):
    answer: Callable[[], np.ndarray]
    repeat: Repeater


def side_of(call, out=None):
    """The answer is left in `out`, or else returned."""

    def answer():
        if out is None:
            return call()
        out.fill(np.nan)
        call()
        return out

    return Side(answer, repeater(call.function, *call.args, **call.kwargs))


def numpy_sides(problem):
    calls = [side_of(call, problem.out) for call in problem.numpy]
    return calls or [side_of(Call(problem.formula, (np, *problem.inputs)))]


def scipy_sides(problem):
    return list(map(side_of, problem.scipy))


def numba_function(source, fastmath=True, cached=True):
    import numba

    text = f"import math\nimport numpy as np\n\n{source}\n"
    path = _build_path(text + str(fastmath), ".py")
    if not path.exists():
        path.write_text(text)
    spec = importlib.util.spec_from_file_location(path.stem, path)
    module = sys.modules[path.stem] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return numba.njit(module.kernel, fastmath=fastmath, cache=cached, error_model="numpy")


def numba_sides(problem):
    arrays = (*problem.inputs, problem.out)
    return [
        side_of(Call(numba_function(source, problem.fastmath), arrays), problem.out)
        for source in dict.fromkeys(problem.numba)
    ]


def jax_sides(problem):
    import jax

    jax.config.update("jax_cpu_enable_async_dispatch", False)  # which costs more than most rows
    arrays = [jax.device_put(array) for array in problem.inputs]
    function = jax.jit(partial(problem.formula, jax.numpy))
    return [side_of(Call(lambda: function(*arrays).block_until_ready(), ()))]


def vector_widths():
    """Where AVX-512 is there, compilers use it only if asked, so both are tried."""
    return [[]] + [["-mprefer-vector-width=512"]] * ("avx512f" in host_features())


def c_sides(compiler, problem):
    return [
        _c_side(problem, source, [compiler, *C_FLAGS, *width])
        for source in dict.fromkeys(problem.c)
        for width in vector_widths()
    ]


def xsmm_sides(problem):
    return [
        _c_side(problem, "#include <libxsmm.h>\n" + source, ["cc", *C_FLAGS], XSMM_LIBRARIES)
        for source in problem.xsmm
    ]


def _c_side(problem, source, command, libraries=()):
    arrays = (*problem.inputs, problem.out)
    text = C_PRELUDE + source + C_DRIVER % ", ".join(f"arrays[{n}]" for n in range(len(arrays)))
    path = _build_path(f"{text}{command}", ".so")
    if not path.exists():
        # Compiled apart from the link, where -ffast-math would add code that flushes subnormals.
        unit = path.with_suffix(".o")
        subprocess.run(
            [*command, "-w", "-c", "-xc", "-", "-o", unit], input=text.encode(), check=True
        )
        subprocess.run(["cc", "-shared", unit, "-o", path, *libraries, "-lm"], check=True)
        unit.unlink()
    function = ctypes.CDLL(str(path)).repeat
    pointers = (ctypes.c_void_p * len(arrays))(*(array.ctypes.data for array in arrays))

    def repeat(times):
        start = time.perf_counter()
        function(ctypes.c_long(times), pointers)
        return time.perf_counter() - start

    return side_of(Call(repeat, (1,)), problem.out)._replace(repeat=repeat)


def _build_path(text, suffix):
    BUILD.mkdir(parents=True, exist_ok=True)
    key = f"{text}{platform.node()}{sorted(host_features())}"
    return BUILD / f"peer_{hashlib.sha256(key.encode()).hexdigest()[:20]}{suffix}"


def find_tool(name):
    """One of LLVM's, in the version that the project is tested with if that is installed."""
    return shutil.which(f"{name}-22") or shutil.which(name)


def find_clang():
    return find_tool("clang")


def _has_module(name):
    return importlib.util.find_spec(name) is not None


@cache
def _has_xsmm():
    command = ["cc", "-E", "-include", "libxsmm.h", "-xc", "/dev/null"]
    return shutil.which("cc") and not subprocess.run(command, capture_output=True).returncode


class Peer(NamedTuple):
    is_native: bool
    is_installed: Callable[[], object]
    sides: Callable


PEERS = {
    "numpy": Peer(False, partial(_has_module, "numpy"), numpy_sides),
    "scipy": Peer(False, partial(_has_module, "scipy"), scipy_sides),
    "numba": Peer(False, partial(_has_module, "numba"), numba_sides),
    "jax": Peer(False, partial(_has_module, "jax"), jax_sides),
    "gcc": Peer(True, partial(shutil.which, "gcc"), partial(c_sides, "gcc")),
    "clang": Peer(True, find_clang, lambda problem: c_sides(find_clang(), problem)),
    "xsmm": Peer(True, _has_xsmm, xsmm_sides),
}
