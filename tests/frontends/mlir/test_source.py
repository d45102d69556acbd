"""What is refused, how, and that the rest of the file stays usable."""

import numpy as np
import pytest

import fmatic as fm
from fmatic.frontends.mlir.text import source

GOOD = "func.func @good(%a: f32) -> f32 { // func.func @no {\n return %a : f32\n}\n"
ARGUMENTS = "%x: f32, %i: index, %c: i1, %m: memref<4x4xf32>, %k: memref<3x4xf32>"

REAL = [
    ('%z = "complex.create"(%x, %x) : (f32, f32) -> complex<f32>', "`complex.create` is not", ""),
    ("%y = arith.extf %x : f32 to f128", "in `arith.extf`, the type `f128`", ""),
    ("%v = vector.broadcast %x : f32 to vector<[4]xf32>", "scalable", ""),
    ("%v = vector.broadcast %x : f32 to vector<99999x99999xf32>", "to 65,536 elements", ""),
    ("%y = arith.truncf %x upward : f32 to f16", "cannot read `arith.truncf`", ""),
    ("call @outside() : () -> ()", "`@outside` has no body", ""),
    (
        "%g = memref.get_global @g : memref<f32> memref.store %x, %g[] : memref<f32>",
        "writing to the global `@g`",
        "Pass the array",
    ),
    (
        "%r = scf.if %c -> memref<4x4xf32> { %n = memref.alloc() : memref<4x4xf32> "
        "scf.yield %n : memref<4x4xf32> } else { scf.yield %m : memref<4x4xf32> }",
        "used after the loop, branch or call",
        "Allocate it before",
    ),
]
FAULTY = [
    ("%y = arith.constant dense<1.0> : vector<50000x50000xf32>", "at most 16,777,216 elements"),
    ("%y = arith.addf %x, : f32", "cannot read `arith.addf`"),
    ("%y = arith.addf %x, %x : f64 {{ ((", "cannot read `arith.addf`"),
    (f'%y = arith.addf %x, %x" : f32 {"and so on " * 9}', "before closing string"),
    ("%y = arith.addf %x, %nothing : f32", "`%nothing` is not defined"),
    ("%y = arith.addf %x, %x : f64", "the result cannot have the type `f64`"),
    ("%y = memref.load %m[%i, %i] : memref<3x4xf32>", "no operand has the type memref<3x4xf32>"),
    ("%y = memref.alloca() : memref<4294967296x4294967296xf32>", "larger than any memory"),
    ("%y = arith.addf %i, %x : f32", "do not fit together"),
    ("%y = arith.addf %x, %m : f32", "needs a number or a vector"),
    ("%y = arith.addf %x, %x fastmath<quick> : f32", "`quick` is not a flag"),
    ("%y = arith.addf %y, %x : f32", "before its definition"),
    ("%y = memref.load %m[%i] : memref<4x4xf32>", "rank 2 has 1 subscripts"),
    ('%y = "vector.extract"() : () -> f32', "`vector.extract` do not fit together"),
    ("%y = affine.apply #missing(%i)", "#missing"),
    ("call @missing() : () -> ()", "no `func.func` defines `@missing`"),
    (
        "linalg.matmul ins(%m, %k : memref<4x4xf32>, memref<3x4xf32>) outs(%m : memref<4x4xf32>)",
        "in `linalg.matmul`, the extents along d2 differ: 4 and 3",
    ),
]


@pytest.mark.parametrize(
    ("line", "cause", "advice", "real"),
    [(*row, True) for row in REAL] + [(*row, "", False) for row in FAULTY],
)
def test_a_function_fails_alone(load, line, cause, advice, real):
    others = 'func.func private @outside()\nmemref.global "private" @g : memref<f32> = dense<0.0>'
    library = load(f"func.func @bad({ARGUMENTS}) {{\n  {line}\n  return\n}}\n{GOOD}{others}", real)
    assert list(library) == ["bad", "good"]
    with pytest.raises(fm.CompileError, match=cause) as caught:
        library["bad"]
    assert (caught.value.location.line, advice in caught.value.advice) == (2, True)
    assert library["good"](1.5) == 1.5


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "no public `func.func`"),
        ("ML\xefR", "no public"),
        (GOOD + "func.func @deep() {" + "scf.execute_region {" * 100_000, "nest more than 64"),
        ("func.func (", "has no name"),
    ],
    ids=["empty", "noise", "deep", "nameless"],
)
def test_a_file_is_refused(load, text, cause):
    with pytest.raises(fm.CompileError, match=cause):
        load(text, real=False)


def test_bytecode_is_refused(tmp_path):
    (tmp_path / "a.mlir").write_bytes(b"ML\xefR\x0d")
    with pytest.raises(fm.CompileError, match="bytecode"):
        fm.load(tmp_path / "a.mlir")


def test_too_many_operations(load, monkeypatch):
    monkeypatch.setattr(source, "MAX_OPERATIONS", 5)
    with pytest.raises(fm.CompileError, match="over 5 operations"):
        load(GOOD + "%a = arith.constant 0\n" * 6, real=False)


def test_a_name_that_is_defined_twice(load):
    with pytest.raises(fm.CompileError, match="defined more than once"):
        load(GOOD + GOOD, real=False)["good"]


def test_a_global_too_large_to_write_out(load):
    type = "memref<50000x50000xf32>"
    text = f"""memref.global constant @g : {type} = dense<1.0>
    func.func @f() {{ %g = memref.get_global @g : {type} return }}"""
    with pytest.raises(fm.CompileError, match="at most 16,777,216 elements"):
        load(text, real=False)["f"]


def test_a_comment_ends_at_any_line_end(load):
    assert load("// a comment\r" + GOOD.replace("\n", "\r"), real=False)["good"](2) == 2


def test_an_expression_too_long_to_follow(load):
    sum = " + ".join(["d"] * 5000)
    library = load(f"""{GOOD}
    func.func @long(%i: index) -> index {{
      %r = affine.apply affine_map<(d) -> ({sum})>(%i)
      return %r : index
    }}""")
    with pytest.raises(fm.CompileError, match="nests too deeply"):
        library["long"]


def test_the_deepest_nest_that_is_allowed(load):
    depth = source.MAX_NESTING - 2
    loops = "".join(f"affine.for %i{level} = 0 to %n {{\n" for level in range(depth))
    function = load(f"""
    func.func @f(%n: index, %m: memref<1xindex>) {{
      {loops} affine.store %n, %m[0] : memref<1xindex> {"}" * depth}
      return
    }}""")["f"]
    found = np.zeros(1, "i8")
    function(1, found)
    assert found[0] == 1


def test_calls_that_double_at_each_level_stay_small(load):
    text = "func.func private @f0(%x: i64) -> i64 {\n%one = arith.constant 1 : i64\n"
    text += "%r = arith.addi %x, %one : i64\nreturn %r : i64\n}\n"
    for level in range(1, 23):
        text += f"""func.func @f{level}(%x: i64) -> i64 {{
          %y = call @f{level - 1}(%x) : (i64) -> i64
          %z = call @f{level - 1}(%y) : (i64) -> i64
          return %z : i64
        }}\n"""
    assert load(text)["f22"](0) == 2**22
