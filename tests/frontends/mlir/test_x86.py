import ctypes
import subprocess

import numpy as np
import pytest

from fmatic.runtime.platform.host import host_features
from tests.harness.guarded import guarded
from tests.harness.mlir import file_of, mlir_opt
from tests.harness.needs import require_module, require_tool
from tests.harness.running import run_program

DTYPES = {"bf16": require_module("ml_dtypes").bfloat16, "f16": np.float16}


def forms(text):
    """Under both dialect names. The installed mlir-opt knows the older one."""
    generic = mlir_opt(text, "--mlir-print-op-generic")
    return text, generic, text.replace("x86vector.", "x86."), generic.replace("x86vector.", "x86.")


@pytest.mark.parametrize("lanes", [4, 8])
@pytest.mark.parametrize("type", DTYPES)
def test_widening_loads(type, lanes, target):
    one, pairs, wide = f"memref<1x{type}>", f"memref<{2 * lanes}x{type}>", f"vector<{lanes}xf32>"
    text = f"""
    func.func @f(%one: {one}, %pairs: {pairs}) -> ({wide}, {wide}, {wide}) {{
      %all = x86vector.avx.bcst_to_f32.packed %one : {one} -> {wide}
      %even = x86vector.avx.cvt.packed.even.indexed_to_f32 %pairs : {pairs} -> {wide}
      %odd = x86vector.avx.cvt.packed.odd.indexed_to_f32 %pairs : {pairs} -> {wide}
      return %all, %even, %odd : {wide}, {wide}, {wide}
    }}"""
    x = guarded(np.linspace(-3, 5, 2 * lanes).astype(DTYPES[type]))
    for form in forms(text):
        found = run_program(file_of(form).program("f"), target, x[-1:], x)
        wanted = np.array([x[[-1] * lanes], x[::2], x[1::2]], "f4")
        np.testing.assert_array_equal(found, wanted)


DOT = """
func.func @dot(%c: memref<COUNTxf32>, %a: memref<COUNTx2xbf16>, %b: memref<COUNTx2xbf16>) {
  %x = memref.collapse_shape %a [[0, 1]] : memref<COUNTx2xbf16> into memref<TWICExbf16>
  %y = memref.collapse_shape %b [[0, 1]] : memref<COUNTx2xbf16> into memref<TWICExbf16>
  affine.for %i = 0 to COUNT step 16 {
    %s = affine.vector_load %c[%i] : memref<COUNTxf32>, vector<16xf32>
    %u = affine.vector_load %x[%i * 2] : memref<TWICExbf16>, vector<32xbf16>
    %v = affine.vector_load %y[%i * 2] : memref<TWICExbf16>, vector<32xbf16>
    %r = x86vector.avx512.dot %s, %u, %v : vector<32xbf16> -> vector<16xf32>
    affine.vector_store %r, %c[%i] : memref<COUNTxf32>, vector<16xf32>
  }
  return
}"""


def dot(text, target, c, a, b):
    text = text.replace("COUNT", str(len(c))).replace("TWICE", str(2 * len(c)))
    c, a, b = np.array(c, "f4"), np.array(a, DTYPES["bf16"]), np.array(b, DTYPES["bf16"])
    run_program(file_of(text).program("dot"), target, c, a, b)
    return c


LEAST = 2.0**-126
DOT_CASES = [
    (1, (2, 3), (5, 7), 32),
    (1, (2**24, -(2**24)), (1, 1), 1),  # the odd product first: the other order gives 0
    (1, (-(2**24), 2**24), (1, 1), 0),
    (LEAST / 2, (0, 0), (0, 0), 0),
    (0, (LEAST / 2, 0), (2**30, 0), 0),
    (0, (2**-100, 0), (-(2**-30), 0), -0.0),
    (LEAST, (-(2**-75), 0), (0.75 * 2**-75, 0), 0),  # would round to LEAST as a subnormal
    (LEAST, (-(2**-75), 0), (2**-80, 0), LEAST),
]


def test_dot_flushes_and_takes_the_odd_pair_first(target):
    c, a, b, wanted = zip(*DOT_CASES * 2, strict=True)
    for form in forms(DOT.replace("COUNT", "16").replace("TWICE", "32")):
        for machine in target, None:
            assert dot(form, machine, c, a, b).tobytes() == np.array(wanted, "f4").tobytes()


NATIVE = """
#include <immintrin.h>
void dot(float *c, float *a, float *b, long n) {
  for (long i = 0; i < n; i += 16)
    _mm512_storeu_ps(c + i, _mm512_dpbf16_ps(_mm512_loadu_ps(c + i),
        (__m512bh)_mm512_loadu_ps(a + i), (__m512bh)_mm512_loadu_ps(b + i)));
}"""


@pytest.mark.skipif("avx512bf16" not in host_features(), reason="this machine has no vdpbf16ps")
def test_dot_is_the_instruction(tmp_path):
    options = "-x", "c", "-", "-shared", "-fPIC", "-mavx512bf16", "-o", tmp_path / "dot.so"
    subprocess.run([require_tool("clang"), *options], input=NATIVE.encode(), check=True)
    rng, n = np.random.default_rng(0), 8192
    scales = np.exp2(rng.integers(-70, -58, (2, n, 2)))
    a, b = (rng.normal(size=(2, n, 2)) * scales).astype(DTYPES["bf16"])
    c = (rng.normal(size=n) * 2 * LEAST).astype("f4")
    c[:8], a[:8], b[:8], _ = zip(*DOT_CASES, strict=True)
    found = [dot(DOT, machine, c, a, b) for machine in ("x86-64-v3", None)]
    native = ctypes.CDLL(str(tmp_path / "dot.so")).dot
    native(*(ctypes.c_void_p(x.ctypes.data) for x in (c, a, b)), ctypes.c_long(n))
    assert found[0].tobytes() == found[1].tobytes() == c.tobytes()
