"""MLIR's own tools: to see that a test's input is real MLIR, and as an oracle for its meaning."""

import ctypes
import subprocess

import numpy as np

from fmatic.ir.signature import ArrayType
from fmatic.runtime.arrays import dtype_of
from tests.harness.needs import require_module, require_tool

require_module("xdsl")

_TO_LLVM = """
    --convert-linalg-to-loops --lower-vector-mask --lower-vector-multi-reduction
    --convert-vector-to-scf=full-unroll --expand-strided-metadata --affine-expand-index-ops
    --lower-affine --scf-forall-to-for --convert-vector-to-llvm
    --convert-vector-to-scf=full-unroll --lower-affine --convert-vector-to-llvm
    --convert-math-to-llvm --convert-math-to-libm --convert-scf-to-cf --convert-arith-to-llvm
    --convert-to-llvm
    --reconcile-unrealized-casts
"""


def _run(command, text):
    done = subprocess.run(command, input=text, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout


def mlir_opt(text, options=""):
    return _run([require_tool("mlir-opt"), *options.split()], text)


def file_of(text):
    from fmatic.frontends.mlir.reader import File

    return File(text, "test.mlir")


def reference_library(text, folder):
    """The text as MLIR and LLVM compile it."""
    ir = _run([require_tool("mlir-translate"), "--mlir-to-llvmir"], mlir_opt(text, _TO_LLVM))
    path = folder / "reference.so"
    options = ["-x", "ir", "-", "-shared", "-fPIC", "-o", path, "-lm", "-Wl,-z,lazy"]
    _run([require_tool("clang"), *options], ir)
    return ctypes.CDLL(str(path), mode=1)  # RTLD_LAZY


def call_reference(library, signature, arguments):
    """With MLIR's own convention, in which a memref is its descriptor's fields."""
    values = []
    for argument, value in zip(signature.arguments, arguments, strict=True):
        if isinstance(argument.type, ArrayType):
            strides = [stride // value.itemsize for stride in value.strides]
            fields = [value.ctypes.data] * 2 + [0, *value.shape, *strides]
            values += map(ctypes.c_int64, fields)
        else:
            values.append(np.ctypeslib.as_ctypes_type(dtype_of(argument.type))(value))
    function = library[signature.name]
    function.restype = None
    for result in signature.results:
        function.restype = np.ctypeslib.as_ctypes_type(dtype_of(result.type))
    return function(*values)
