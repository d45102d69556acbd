"""Functions as Python and C call them."""

from pathlib import Path

import numpy as np
import pytest

from tests.harness.mlir import mlir_opt

SAMPLES = Path(__file__).parent / "samples"

SHIFT = """
func.func @shift(%x: memref<?xf32>, %y: memref<?xf32>) {
  %c0 = arith.constant 0 : index
  %n = memref.dim %y, %c0 : memref<?xf32>
  affine.for %i = 0 to %n {
    %v = affine.load %x[%i] : memref<?xf32>
    %w = arith.addf %v, %v : f32
    affine.store %w, %y[%i] : memref<?xf32>
  }
  return
}"""


def test_memrefs_may_overlap(load):
    shift = load(SHIFT)["shift"]
    for _ in range(3):
        x = np.ones(100, "f4")
        shift(x, x)
        shift(x[:-1], x[1:])
        np.testing.assert_array_equal(x, 2.0 ** np.arange(1, 101))


def test_arrays_are_checked_against_their_types(load):
    matmul = load((SAMPLES / "linalg.mlir").read_text())["matmul"]
    a, b, c = np.ones((5, 7), "f4"), np.ones((7, 9), "f4"), np.zeros((5, 9), "f4")
    with pytest.raises(TypeError, match="`a` must have dtype float32"):
        matmul(a.astype("f8"), b, c)
    with pytest.raises(ValueError, match=r"`b` must have shape \(7, 9\)"):
        matmul(a, b[1:], c)
    with pytest.raises(ValueError, match="`a` must be in C order"):
        matmul(np.asfortranarray(a), b, c)
    a.flags.writeable = False
    matmul.ctypes(a.ctypes.data, b.ctypes.data, c.ctypes.data)
    assert (c == 7).all()
    c.flags.writeable = False
    with pytest.raises(ValueError, match="`c` is read-only"):
        matmul(a, b, c)


def test_strided_memrefs_take_views(load):
    strided = load((SAMPLES / "linalg.mlir").read_text())["strided"]
    x = np.arange(200, dtype="f4").reshape(10, 20)
    a, b, c = x[1:7:2, ::-4], x.T[:5, 3:7], np.zeros((3, 8), "f4")
    strided(a, b, c[:, ::2])
    np.testing.assert_array_equal(c[:, ::2], a @ b)
    assert not c[:, 1::2].any()


def test_results(load):
    library = load("""
    func.func @f(%x: memref<?xf64>, %flag: i1) -> (memref<?xf64>, i1, index, memref<?xf64>) {
      %c0 = arith.constant 0 : index
      %n = memref.dim %x, %c0 : memref<?xf64>
      %y = memref.alloc(%n) : memref<?xf64>
      linalg.negf ins(%x : memref<?xf64>) outs(%y : memref<?xf64>)
      return %y, %flag, %n, %y : memref<?xf64>, i1, index, memref<?xf64>
    }
    func.func @"not so"(%a: i1) -> i1 {
      %true = arith.constant true
      %b = arith.addi %a, %true : i1
      return %b : i1
    }
    func.func private @hidden()""")
    assert list(library) == ["f", "not so"]
    y, flag, n, again = library["f"](np.arange(3.0), True)
    assert (y.tolist(), flag, n, again.tolist()) == ([0, -1, -2], True, 3, [0, -1, -2])
    assert [library["not so"](value) for value in (False, True)] == [True, False]


def test_failures_raise(load):
    divide = load("""
    func.func @divide(%a: i32, %b: i32) -> i32 {
      %differ = arith.cmpi ne, %a, %b : i32
      cf.assert %differ, "they are equal"
      %q = arith.divsi %a, %b : i32
      return %q : i32
    }""")["divide"]
    assert (divide(-7, 2), divide(-(2**31), -1)) == (-3, -(2**31))
    with pytest.raises(ZeroDivisionError):
        divide(1, 0)
    with pytest.raises(AssertionError, match="they are equal"):
        divide(3, 3)


@pytest.mark.parametrize(
    ("flags", "added", "fused"),
    [("", None, False), ("fastmath<contract>", None, True), ("fastmath<fast>", None, True),
     ("fastmath<nsz,nnan>", None, False), ("", {"contract"}, True)],
)  # fmt: skip
def test_flags(load, flags, added, fused):
    text = f"""
    func.func @f(%a: f64, %c: f64) -> f64 {{
      %p = arith.mulf %a, %a {flags} : f64
      %r = arith.subf %p, %c {flags} : f64
      return %r : f64
    }}"""
    assert load(text, fastmath=added)["f"](1 + 2**-30, 1 + 2**-29) == fused * 2.0**-60


def test_hexadecimal_elements_are_bits(load):
    function = load("""
    func.func @f() -> vector<2xf32> {
      %v = arith.constant dense<[0xFF800000, 0x3F800000]> : vector<2xf32>
      return %v : vector<2xf32>
    }""")["f"]
    assert function().tolist() == [-np.inf, 1]


def test_a_byte_order_mark_and_crlf(load):
    x = np.ones(3, "f4")
    load("\ufeff" + SHIFT.replace("\n", "\r\n"), real=False)["shift"](x, x)
    assert x.tolist() == [2, 2, 2]


def test_the_bounds_checks_that_mlir_adds(load):
    shift = load(mlir_opt(SHIFT, "--lower-affine --generate-runtime-verification"))["shift"]
    x, y = np.ones(3, "f4"), np.zeros(5, "f4")
    with pytest.raises(AssertionError, match="out-of-bounds"):
        shift(x, y)
    assert y.tolist() == [2, 2, 2, 0, 0]


def test_a_linear_map_is_a_strided_layout(load):
    type = "memref<3x4xf32, affine_map<(i, j)[s, o] -> (i * s + j * 2 + o)>>"
    function = load(f"""
    func.func @f(%a: {type}, %i: index) -> f32 {{
      memref.prefetch %a[%i, %i], read, locality<3>, data : {type}
      affine.prefetch %a[1, 2], write, locality<0>, data : {type}
      %x = memref.load %a[%i, %i] : {type}
      return %x : f32
    }}""")["f"]
    assert function(np.arange(33, dtype="f4").reshape(3, 11)[:, 1:9:2], 2) == 27


def test_the_checks_that_mlir_adds_to_a_product(load):
    type = "memref<?x?xf32>"
    text = f"""func.func @f(%a: {type}, %c: {type}) {{
      linalg.matmul ins(%a, %a : {type}, {type}) outs(%c : {type})
      return
    }}"""
    function = load(mlir_opt(text, "--generate-runtime-verification"))["f"]
    function(np.ones((3, 3), "f4"), c := np.ones((3, 3), "f4"))
    assert (c == 4).all()
    with pytest.raises(AssertionError):
        function(np.ones((3, 3), "f4"), np.ones((3, 2), "f4"))
