"""Tensors keep their values, as under MLIR's own bufferisation."""

import ctypes
from functools import cache
from pathlib import Path

import numpy as np
import pytest

import fmatic as fm
from benchmarks.models import build_with_mlir
from tests.harness.mlir import file_of, mlir_opt
from tests.harness.needs import require_tool

TEXT = Path(__file__).with_name("values.mlir").read_text()


@pytest.fixture(scope="module")
def reference(tmp_path_factory):
    require_tool("mlir-translate")
    return build_with_mlir(
        require_tool("clang"), TEXT, tmp_path_factory.mktemp("mlir") / "a.so", leaks=True
    )


@cache
def printed(options):
    return file_of(mlir_opt(TEXT, options) if options else TEXT)


@pytest.mark.parametrize("options", ["", "--mlir-print-op-generic", "--cse --canonicalize"])
@pytest.mark.parametrize("name", file_of(TEXT).names)
def test_a_function_agrees_with_mlirs_build(name, options, reference):
    program = printed(options).program(name)
    signature, numbers = program.signature, np.random.default_rng(3)
    inputs = [numbers.integers(-4, 5, x.type.shape).astype("f4") for x in signature.arguments]
    expected = [np.empty(result.type.shape, "f4") for result in signature.results]
    arrays = [*(x.copy() for x in inputs), *expected]
    reference[name](*(ctypes.c_void_p(array.ctypes.data) for array in arrays))
    for array in inputs:
        array.flags.writeable = False
    found = fm.Compiled(program, fm.compile("i->i", "f32[1]").target)(*inputs)
    np.testing.assert_equal(list(found) if isinstance(found, tuple) else [found], expected)


def test_a_loop_that_fills_a_tensor_copies_nothing(load):
    function = load("""func.func @f(%x: tensor<?xi64>) -> tensor<?xi64> {
      %c0 = arith.constant 0 : index
      %c1 = arith.constant 1 : index
      %n = tensor.dim %x, %c0 : tensor<?xi64>
      %twice = arith.addi %n, %n : index
      %empty = tensor.empty(%twice) : tensor<?xi64>
      %r = scf.for %i = %c0 to %twice step %c1 iter_args(%t = %empty) -> tensor<?xi64> {
        %item = arith.index_cast %i : index to i64
        %next = tensor.insert %item into %t[%i] : tensor<?xi64>
        scf.yield %next : tensor<?xi64>
      }
      return %r : tensor<?xi64>
    }""")["f"]
    assert function(np.zeros(4, np.int64)).tolist() == list(range(8))
    assert (function.ir.count(" for "), function.ir.count("buffer")) == (1, 0)


def test_a_long_chain_fuses_and_checks_its_shapes(load):
    steps = "".join(f"%{n + 1} = arith.addf %{n}, %y : tensor<?xf64>\n" for n in range(300))
    header = "func.func @f(%0: tensor<?xf64>, %y: tensor<?xf64>) -> tensor<?xf64>"
    function = load(f"{header} {{ {steps} return %300 : tensor<?xf64> }}")["f"]
    x = np.arange(5.0)
    assert function(x, x).tolist() == (301 * x).tolist()
    assert function.ir.count("buffer") < 30
    with pytest.raises(ValueError, match="shapes differ"):
        function(x, x[1:])


def test_softmax_packing_and_masks(load):
    mask = np.arange(120).reshape(10, 12) % 7 > 0
    text = f"""func.func @f(%x: tensor<10x12xf32>) -> (tensor<3x4x3x4xf32>, tensor<10x12xf32>) {{
      %mask = arith.constant dense<{str(mask.tolist()).lower()}> : tensor<10x12xi1>
      %low = arith.constant dense<-9.0> : tensor<10x12xf32>
      %zero = arith.constant 0.0 : f32
      %a = arith.select %mask, %x, %low : tensor<10x12xi1>, tensor<10x12xf32>
      %b = linalg.softmax dimension(0) ins(%a : tensor<10x12xf32>) outs(%x : tensor<10x12xf32>)
          -> tensor<10x12xf32>
      %empty = tensor.empty() : tensor<3x4x3x4xf32>
      %c = linalg.pack %b padding_value(%zero : f32) outer_dims_perm = [1, 0]
          inner_dims_pos = [0, 1] inner_tiles = [3, 4] into %empty
          : tensor<10x12xf32> -> tensor<3x4x3x4xf32>
      %d = linalg.unpack %c outer_dims_perm = [1, 0] inner_dims_pos = [0, 1] inner_tiles = [3, 4]
          into %x : tensor<3x4x3x4xf32> -> tensor<10x12xf32>
      return %c, %d : tensor<3x4x3x4xf32>, tensor<10x12xf32>
    }}"""
    x = np.random.default_rng(0).standard_normal((10, 12), np.float32)
    powers = np.exp(np.where(mask, x, -9))
    expected = powers / powers.sum(0)
    for form in ("", "--mlir-print-op-generic"):
        packed, plain = load(mlir_opt(text, form))["f"](x)
        np.testing.assert_allclose(plain, expected, rtol=1e-5)
        tiles = np.pad(plain, ((0, 2), (0, 0))).reshape(4, 3, 3, 4).transpose(2, 0, 1, 3)
        np.testing.assert_array_equal(packed, tiles)


def test_a_file_as_windows_saves_it_reads_the_same(load):
    name = "outputs_are_inputs_too"
    noted = TEXT.replace("builtin: {", 'builtin: { // weights: "0x00"')
    saved = load("\ufeff" + noted.replace("\n", "\r\n"), real=False)
    assert saved[name].ir == load(TEXT)[name].ir


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ("weights: ", "other: ", "no data for the resource `weights`"),
        ('8040"', '80"', "has 15 bytes"),
        ('8040"', '80zz"', "not pairs of hexadecimal digits"),
        ('8040"', "8040", "no data for the resource"),
        ("permutation = [1, 0]\n  %column", "permutation = [1, 1]\n  %column", "do not fit"),
        ("[2, 2] [1, 1] : tensor<2x2xf32>", "[2, 3] [1, 1] : tensor<2x2xf32>", "differ: 2 and 3"),
    ],
)
def test_a_damaged_file_is_refused_at_its_line(old, new, cause, load):
    library = load(TEXT.replace(old, new), real=False)
    with pytest.raises(fm.CompileError, match=cause) as caught:
        library["outputs_are_inputs_too"]
    assert caught.value.location.line > 150
