import codecs
import random
from dataclasses import fields

import numpy as np
import pytest

import fmatic as fm
from fmatic.ir.core import Flags, Function, Loop
from fmatic.ir.errors import CompileError
from fmatic.ir.interpret import interpret
from fmatic.ir.parser import (
    DEEPEST_NESTING,
    LARGEST_TEXT,
    parse_module,
    parse_program,
    read_program,
)
from fmatic.ir.printer import to_text
from fmatic.ir.signature import Argument, ArrayType, Derived, Element
from fmatic.opt.maths.expand import expand_maths
from fmatic.runtime.platform.host import host_target
from tests.harness.programs import assert_agrees, interpreted, random_module

SAMPLE = r"""signature @"a b"(x: f32[n] strides[s] written, z: c64) -> (y: u8[((n // 2) max 1)])

table $0 = "00ff"

function @"a b"(%0: ptr noalias, %1: f32, %2: f32, %3: ptr, %4: i64, %5: i64) [ordered_sums] {
  for %4 [name="k\n\"", disjoint, estimate=9] (%6: i64) {
    %7: i16 = load $0 [offset=-2, volatile]
    %8: f32 = math %1, f32 0.1 [power, reassoc, afn]
    %9: f64x2 = shuffle f64x4 <-0.0 inf 0xfff8000000000001 5e-324>, f64x4 1.0 [<0 -1>]
    check true [error="IndexError", message="# not a comment"]
    yield
  }
  return
}
"""


def test_every_part_of_the_form_round_trips():
    program = parse_program(SAMPLE)
    assert to_text(program) == SAMPLE
    shape = (Derived("max", Derived("//", "n", 2), 1),)
    assert program.signature.results == (Argument("y", ArrayType(Element.u8, shape)),)
    loop, _, power, *_ = program.module.functions["a b"].body.walk()
    assert loop.attr == Loop('k\n"', disjoint=True, estimate=9)
    assert (power.flags, power.location.line) == (Flags.REASSOC | Flags.AFN, 8)


def test_every_trait_of_a_function_round_trips():
    for trait in [field.name for field in fields(Function) if isinstance(field.default, bool)]:
        module = parse_module("function @f() { return }")
        flipped = not getattr(module.functions["f"], trait)
        setattr(module.functions["f"], trait, flipped)
        assert getattr(parse_module(to_text(module)).functions["f"], trait) is flipped


def test_the_text_of_a_kernel_keeps_its_errors(tmp_path):
    @fm.kernel
    def inverse(a):
        if a[0, 0] < 0:
            raise NotImplementedError("a negative corner")
        return np.linalg.inv(a)

    (tmp_path / "inverse.fm").write_text(fm.compile(inverse, "f64[2,2]").ir)
    compiled = fm.Compiled(read_program(tmp_path / "inverse.fm"), host_target())
    assert compiled(2 * np.eye(2)).tolist() == [[0.5, 0], [0, 0.5]]
    with pytest.raises(np.linalg.LinAlgError):
        compiled(np.ones((2, 2)))
    with pytest.raises(NotImplementedError, match="a negative corner"):
        compiled(-np.eye(2))


def test_the_rare_branch_of_a_function_round_trips():
    module = parse_module("function @f(%x: f32) -> f32 {\n%y: f32 = math %x [log]\nreturn %y\n}")
    expand_maths(module.functions["f"])
    text = to_text(module)
    assert " if " in text
    assert to_text(parse_module(text)) == text


def test_random_programs_round_trip():
    for seed in range(10):
        text = to_text(random_module(seed))
        module = parse_module(text)
        assert to_text(module) == text
        assert_agrees(interpreted(module), seed)


@pytest.mark.parametrize(
    ("line", "place", "cause"),
    [
        ("%y: f32 = fadd %x, %z", "2:20", "%z is not defined here"),
        ("%y: f32 = fad %x, %x", "2:11", "expected an operation, and found 'fad'"),
        ("%y: f32 = fadd %x, 1", "2:11", "`fadd` cannot be (f32, i64) -> (f32)"),
        ("%y: f32 = fadd %x, %x [fast]", "2:24", "expected a flag"),
        ("%y: f32 = fadd %x,", "2:19", "found the end of the line"),
        ("%x: f32 = fneg %x", "2:16", "%x is defined twice"),
        ("%y: f32x999 = splat %x", "2:5", "at most 256 lanes"),
        ("%y: i8 = add i8 1, i8 256", "2:23", "256 does not fit in 8 bits"),
        ("%y: i8x2 = clz i8x2 <1 2 3>", "2:27", "has 2 lanes, and is given 3"),
        ("%y: i64 = clz 1.5", "2:15", "expected an integer"),
        ("%y: i64 = clz " + "9" * 5000, "2:15", "at most 64 characters"),
        ("%y: f32 = math %x [load]", "2:11", "cannot have the attribute 'load'"),
        ("jump ^out", "2:6", "the label of an enclosing"),
        ('check true [error="SystemExit"]', "2:31", "a check's error is one of"),
        ("return %x", "2:1", "passes (f32) where () is needed"),
        ("block {" * 5000, f"2:{7 * DEEPEST_NESTING + 7}", "may nest at most 64 deep"),
    ],
    ids=lambda text: text[:24],
)
def test_errors_name_their_place_and_cause(line, place, cause):
    with pytest.raises(CompileError) as error:
        parse_module(f"function @f(%x: f32) {{\n{line}\n}}", "a.fm")
    assert str(error.value.location) == f"a.fm:{place}"
    assert cause in error.value.cause


@pytest.mark.parametrize(
    ("signature", "cause"),
    [
        ("", "needs a `signature` line"),
        ("signature @g(x: f32[4])", "there is no function @g"),
        ("signature @f(x: f32[n])", "this describes (ptr, i64) -> (), and @f is (ptr) -> ()"),
        ("signature @f() -> (x: f32[n])", "no argument has `n`"),
        ("signature @f(x: f32[-1])", "none is negative"),
        ("signature @f(x: f32[4] strides[])", "has 1 axes and 0 strides"),
        ("signature @f(x: f32[" + "(" * 5000, "may nest at most 32 deep"),
    ],
    ids=lambda text: text[:24],
)
def test_a_signature_must_describe_its_function(signature, cause):
    with pytest.raises(CompileError) as error:
        parse_program(signature + "\nfunction @f(%x: ptr) { return }")
    assert cause in error.value.cause


def test_a_function_is_chosen_by_name():
    text = "function @f() -> i8 { return i8 1 }\nfunction @g(%x: f64) -> f64 { return %x }"
    assert parse_program(text, name="g").signature.arguments == (Argument("x0", Element.f64),)
    with pytest.raises(CompileError, match="Name one of: f, g"):
        parse_program(text)


def test_damaged_text_is_read_or_refused_with_a_place():
    rng, words, refused = random.Random(0), SAMPLE.replace("\n ", " \n ").split(" "), 0
    for _ in range(500):
        damaged = list(words)
        damaged[rng.randrange(len(words))] = rng.choice([*words, "", "\0", "é", '"', "-0x1"])
        try:
            parse_program(" ".join(damaged))
        except CompileError as error:
            assert error.location.line
            refused += 1
    assert refused > 300


def test_files(tmp_path):
    path = tmp_path / "a.fm"
    path.write_bytes(codecs.BOM_UTF8 + b"function @f() -> i32 {\r\n\treturn i32 7 \r\n}")
    assert interpret(read_program(path).module, "f") == 7
    path.write_bytes(b"\n# caf\xe9")
    with pytest.raises(CompileError, match=r"a\.fm:2: error: this is not UTF-8"):
        read_program(path)
    path.write_bytes(b" " * (LARGEST_TEXT + 1))
    with pytest.raises(CompileError, match="at most 16 MiB"):
        read_program(path)
