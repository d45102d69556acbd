"""fmatic as the users of `xdsl-opt` reach it."""

import ctypes
import subprocess
import sys
from pathlib import Path

import numpy as np

from tests.harness.mlir import mlir_opt
from tests.harness.needs import require_tool

MATMUL = """
func.func @matmul(%a: memref<2x4xf64>, %b: memref<4x4xf64>, %c: memref<2x4xf64>) {
  linalg.matmul ins(%a, %b : memref<2x4xf64>, memref<4x4xf64>) outs(%c : memref<2x4xf64>)
  return
}"""
LACKING = """
func.func @outer(%x: memref<8xbf16>, %out: memref<16xf32>) {
  %even = x86vector.avx.cvt.packed.even.indexed_to_f32 %x : memref<8xbf16> -> vector<4xf32>
  %odd = x86.avx.cvt.packed.odd.indexed_to_f32 %x : memref<8xbf16> -> vector<4xf32>
  %square = vector.outerproduct %even, %odd : vector<4xf32>, vector<4xf32>
  %turned = vector.transpose %square, [1, 0] : vector<4x4xf32> to vector<4x4xf32>
  %flat = vector.shape_cast %turned : vector<4x4xf32> to vector<16xf32>
  affine.for %i = 0 to 1 {
    vector.store %flat, %out[%i] : memref<16xf32>, vector<16xf32>
  }
  return
}"""


def xdsl_opt(text, *options):
    command = [Path(sys.executable).with_name("xdsl-opt"), *options]
    return subprocess.run(command, input=text, capture_output=True, text=True)


def call(done, folder, name, *arrays):
    assert done.returncode == 0, done.stderr
    command = [require_tool("cc"), "-x", "assembler", "-", "-shared", "-o", folder / "out.so"]
    subprocess.run(command, input=done.stdout.encode(), check=True)
    ctypes.CDLL(str(folder / "out.so"))[name](*(ctypes.c_void_p(a.ctypes.data) for a in arrays))


def test_the_back_end(tmp_path):
    a, b, c = np.arange(8.0).reshape(2, 4), np.arange(16.0).reshape(4, 4), np.ones((2, 4))
    call(xdsl_opt(MATMUL, "-t", "fmatic"), tmp_path, "matmul", a, b, c)
    np.testing.assert_array_equal(c, 1 + a @ b)


def test_the_operations_that_xdsl_lacks(tmp_path):
    mlir_opt(LACKING.replace("x86.", "x86vector."))
    x, out = np.arange(8, dtype="f4"), np.zeros((4, 4), "f4")
    done = xdsl_opt(LACKING, "-f", "fmatic", "-p", "canonicalize", "-t", "fmatic")
    call(done, tmp_path, "outer", x.view("u2")[1::2].copy(), out)
    np.testing.assert_array_equal(out, np.outer(x[1::2], x[::2]))


def test_options_and_the_registered_dialect():
    text = "\n".join([*LACKING.splitlines()[:3], "return }"])
    done = xdsl_opt(text, "-t", "fmatic{cpu=aarch64 output=header}")
    assert "void outer(" in done.stdout
    assert "aarch64" in done.stdout


def test_an_error_names_its_cause():
    done = xdsl_opt("func.func @f(%t: f128) { return }", "-t", "fmatic")
    assert done.returncode == 1
    assert "the type `f128` is not supported" in done.stderr
    assert "Traceback" not in done.stderr
