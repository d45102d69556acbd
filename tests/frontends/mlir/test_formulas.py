"""Each `arith` and `math` operation, on awkward numbers, beside MLIR's own lowering."""

from itertools import product

import numpy as np
import pytest

import fmatic as fm
from fmatic.frontends.mlir.text.formats import FLOAT_PREDICATES, INTEGER_PREDICATES
from fmatic.frontends.mlir.text.syntax import INDEX_ARITHMETIC
from fmatic.runtime.arrays import dtype_of
from tests.harness.mlir import call_reference, file_of, mlir_opt, reference_library
from tests.harness.running import run_program

FLOATS = [0.0, -0.0, 0.5, -2.5, 0.49999997, 1.5, 3.0, -7.25, 100.0, np.inf, -np.inf, np.nan]
FINITE = [0.25, 0.5, 0.75, 1.5, 2.5, 3.0, 7.25, 100.0]
INTEGERS = [1, 2, 3, 7, -1, -2, -7, 64, 127, -100, 12, -12]
SHIFTS = [0, 1, 3, 7]


def _cases():
    """The line that computes `%r` from `%a` and `%b`, their type, its type and their values."""
    for name in ["addf", "subf", "mulf", "divf", "remf", "maximumf", "minimumf"]:
        for type in "f32", "f16":
            yield f"arith.{name} %a, %b : T", type, type, FLOATS
    for name in "maxnumf", "minnumf":
        yield f"arith.{name} %a, %b : T", "f64", "f64", FLOATS[1:]
    for name in ["absf", "ceil", "floor", "round", "roundeven", "trunc", "sqrt", "rsqrt"]:
        yield f"math.{name} %a : T", "f32", "f32", FLOATS
    yield "math.copysign %a, %b : T", "f64", "f64", FLOATS[:-1]
    yield "math.fma %a, %b, %a : T", "f32", "f32", FLOATS
    for name in "isnan", "isfinite":
        yield f"math.{name} %a : T", "f32", "i1", FLOATS
    for name in FLOAT_PREDICATES:
        yield f"arith.cmpf {name}, %a, %b : T", "f32", "i1", FLOATS
    for name in INTEGER_PREDICATES:
        yield f"arith.cmpi {name}, %a, %b : T", "i32", "i1", INTEGERS
    divisions = "divsi divui remsi remui floordivsi ceildivsi ceildivui"
    for name in f"addi subi muli andi ori xori maxsi minsi maxui minui {divisions}".split():
        yield f"arith.{name} %a, %b : T", "i32", "i32", INTEGERS
    for name in "shli", "shrsi", "shrui":
        yield f"arith.{name} %a, %b : T", "i8", "i8", SHIFTS
    for name in "absi", "ctlz", "cttz", "ctpop":
        yield f"math.{name} %a : T", "i16", "i16", INTEGERS
    for name, source, result, values in (
        ("extsi", "i8", "i64", INTEGERS), ("extui", "i8", "i32", INTEGERS),
        ("trunci", "i32", "i1", INTEGERS), ("sitofp", "i64", "f16", INTEGERS),
        ("uitofp", "i8", "f32", INTEGERS), ("fptosi", "f16", "i32", FINITE),
        ("fptoui", "f64", "i8", FINITE), ("truncf", "f64", "f32", FLOATS),
        ("extf", "f16", "f64", FLOATS), ("bitcast", "i32", "f32", SHIFTS),
    ):  # fmt: skip
        yield f"arith.{name} %a : T to R", source, result, values
    for type in "i8", "i64":
        for name in "mulsi_extended", "mului_extended":
            yield f"%low, %r = arith.{name} %a, %b : T", type, type, INTEGERS
    yield "%sum, %r = arith.addui_extended %a, %b : T, R", "i32", "i1", INTEGERS
    for name in INDEX_ARITHMETIC:
        yield f"index.{name} %a, %b", "index", "index", SHIFTS if "sh" in name else INTEGERS
    yield "index.cmp ult(%a, %b)", "index", "i1", INTEGERS
    yield "index.cmp sge(%a, %b)", "index", "i1", INTEGERS
    inexact = "erfc exp exp2 expm1 log log2 log10 log1p cbrt erf sin cos tan asin acos atan"
    for name in f"{inexact} sinh cosh tanh asinh acosh atanh".split():
        yield f"math.{name} %a : T // about", "f64", "f64", FINITE
    for name in "powf", "atan2":
        yield f"math.{name} %a, %b : T // about", "f64", "f64", FINITE


CASES = list(_cases())


def function(number, line, type, result, values):
    size = len(values) ** 2
    return f"""
    func.func @f{number}(%x: memref<{size}x{type}>, %y: memref<{size}x{type}>,
                         %z: memref<{size}x{result}>) {{
      affine.for %i = 0 to {size} {{
        %a = affine.load %x[%i] : memref<{size}x{type}>
        %b = affine.load %y[%i] : memref<{size}x{type}>
        {"" if line[0] == "%" else "%r = "}{line.replace("T", type).replace("R", result)}
        affine.store %r, %z[%i] : memref<{size}x{result}>
      }}
      return
    }}"""


@pytest.fixture(scope="module")
def compiled(tmp_path_factory):
    text = "\n".join(function(number, *case) for number, case in enumerate(CASES))
    files = file_of(text), file_of(mlir_opt(text, "--mlir-print-op-generic"))
    return files, reference_library(text, tmp_path_factory.mktemp("formulas"))


@pytest.mark.parametrize("number", range(len(CASES)), ids=[f"{c[0]} {c[1]}" for c in CASES])
def test_operation(number, compiled):
    files, library = compiled
    line, _, _, values = CASES[number]
    program = files[number % 2].program(f"f{number}")
    source, _, result = (dtype_of(a.type.element) for a in program.signature.arguments)
    x, y = np.array(list(product(values, values))).T.astype(source, order="C")
    found, wanted = np.zeros((2, len(x)), result)
    run_program(program, "x86-64-v3", x, y, found)
    call_reference(library, program.signature, [x, y, wanted])
    if line.endswith("about"):
        np.testing.assert_allclose(found, wanted, rtol=1e-15)
    else:
        np.testing.assert_array_equal(found, wanted)
        numbers = wanted == wanted
        assert found[numbers].tobytes() == wanted[numbers].tobytes()


def test_beside_numpy(load):
    function = load("""
    func.func @f(%x: f32, %n: i32) -> (i1, f32, f32, f32, f32) {
      %low = arith.constant -1.0 : f32
      %high = arith.constant 1.0 : f32
      %infinite = math.isinf %x : f32
      %power = math.fpowi %x, %n : f32, i32
      %clamped = math.clampf %x to [%low, %high] : f32
      %sine, %cosine = math.sincos %x : f32
      return %infinite, %power, %clamped, %sine, %cosine : i1, f32, f32, f32, f32
    }""")["f"]
    assert function(-2, 3) == pytest.approx((False, -8, -1, np.sin(-2), np.cos(-2)), rel=3e-7)
    assert function(np.inf, -1)[:3] == (True, 0, 1)


def test_whole_powers_and_normal_numbers(load):
    function = load("""
    func.func @f(%x: i32, %n: i32, %h: f16) -> (i32, i1) {
      %power = math.ipowi %x, %n : i32
      %normal = math.isnormal %h : f16
      return %power, %normal : i32, i1
    }""")["f"]
    cases = [(3, 5, 1.0), (-1, -3, 2.0**-15), (2, -1, 2.0**-14), (0, 0, np.inf), (-7, 3, 0.0)]
    expected = [(243, True), (-1, False), (0, True), (1, False), (-343, False)]
    assert [function(*case) for case in cases] == expected


def test_a_function_named_as_the_routine_that_it_needs(load):
    text = "func.func @erfc(%x: f64) -> f64 {\n %y = math.erfc %x : f64\n return %y : f64\n}"
    with pytest.raises(fm.CompileError, match="needs the C library's `erfc`"):
        load(text)["erfc"]
