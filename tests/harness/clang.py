"""LLVM IR from clang, and clang's own build of the same source to compare with."""

import numpy as np

import fmatic as fm
from benchmarks.c_programs import build_ir, build_library, typed_like
from tests.harness.needs import require_module, require_tool

STRICT = ["-ffp-contract=off", "-w"]


def load_text(folder, text, **options):
    require_module("llvmlite")
    path = folder / "input.ll"
    path.write_text(text)
    return fm.load(path, **options)


def load_c(folder, source, *flags, suffix=".ll"):
    require_module("llvmlite")
    path = folder / f"{source.stem}{suffix}"
    return fm.load(build_ir(require_tool("clang"), source, path, [*STRICT, *flags]))


def reference(folder, source, *flags):
    path = folder / f"{source.stem}-reference.so"
    return build_library(require_tool("clang"), source, path, [*STRICT, *flags])


def assert_same_bits(compiled, library, arguments):
    """Both get copies of the arguments, as they lie in memory."""
    outcomes = []
    for function in (compiled.ctypes, typed_like(compiled.ctypes, library, compiled.__name__)):
        copies = [a.copy() if isinstance(a, np.ndarray) else a for a in arguments]
        typed = zip(copies, function.argtypes, strict=True)
        result = function(
            *(a.ctypes.data_as(t) if isinstance(a, np.ndarray) else a for a, t in typed)
        )
        arrays = [a.view(f"u{a.itemsize}") for a in copies if isinstance(a, np.ndarray)]
        outcomes.append([repr(result), *(array.tolist() for array in arrays)])
    assert outcomes[0] == outcomes[1], compiled.__name__
