"""Packed lanes keep their bits, and each form of multiply-add gets its instruction."""

import random

import numpy as np
import pytest

from benchmarks.fma_forms import FORMS, VECTOR_FORMS, function_text
from fmatic.cli.main import main
from fmatic.ir import ops
from fmatic.ir.builder import Builder
from fmatic.ir.clone import clone_function
from fmatic.ir.core import Function, Module, Region, constant
from fmatic.ir.interpret import interpret
from fmatic.ir.types import F32, PTR, vector
from fmatic.opt.scalar.slp import pack_lanes
from fmatic.targets import lookup
from tests.harness.clang import load_text
from tests.harness.running import run_program

COMPLEX = VECTOR_FORMS[-1]
TWO_PRODUCTS = "alternate(a * b - c * d, a * b + c * d)"
FOUR = vector(F32, 4)
# A complex product as a loop vectoriser writes it, on separated parts.
SEPARATED = """
define <4 x float> @f(<4 x float> %a, <4 x float> %b, <4 x float> %c, <4 x float> %d) {
  %ar = shufflevector <4 x float> %a, <4 x float> poison, <2 x i32> <i32 0, i32 2>
  %ai = shufflevector <4 x float> %a, <4 x float> poison, <2 x i32> <i32 1, i32 3>
  %br = shufflevector <4 x float> %b, <4 x float> poison, <2 x i32> <i32 0, i32 2>
  %bi = shufflevector <4 x float> %b, <4 x float> poison, <2 x i32> <i32 1, i32 3>
  %p = fmul contract <2 x float> %ar, %br
  %q = fmul contract <2 x float> %bi, %ai
  %r = fmul contract <2 x float> %br, %ai
  %s = fmul contract <2 x float> %ar, %bi
  %re = fsub contract <2 x float> %p, %q
  %im = fadd contract <2 x float> %r, %s
  %z = shufflevector <2 x float> %re, <2 x float> %im, <4 x i32> <i32 0, i32 2, i32 1, i32 3>
  ret <4 x float> %z
}"""


def text_of(form, flags, name="f"):
    return SEPARATED if form == "separated" else function_text(name, form, "float", 4, flags)


@pytest.mark.parametrize(
    ("form", "flags", "cpu", "wanted", "count"),
    [
        ("alternate(a - c, a + c)", "", "skylake", "vaddsubps", 1),
        (TWO_PRODUCTS, "", "znver4", "vaddsubps", 1),
        ("alternate(a - c, a + c)", "", "neoverse-n1", "adrp", 0),
        ("alternate(a - c, a + c)", "", "neoverse-n1", "trn2", 1),
        ("-a * b - c", "contract nsz", "neoverse-n1", "mov", 0),
        ("-a * b - c", "contract", "neoverse-n1", "fmls", 1),
        ("a * b + c * d + a", "fast", "neoverse-n1", "mov", 0),
        ("alternate(a * b - c, a * b + c)", "", "skylake", "vfm", 0),
        ("alternate(a * b - c, a * b + c)", "contract", "znver4", "vfmaddsub", 1),
        ("alternate(c + a * b, a * b - c)", "contract", "skylake", "vfmsubadd", 1),
        *((form, "contract", "skylake", "vfmaddsub", 1) for form in (COMPLEX, "separated")),
        *((form, "contract", "apple-m1", "fcmla", 2) for form in (COMPLEX, "separated")),
        (COMPLEX, "contract", "neoverse-n1", "fcmla", 0),
        ("a * c + b * (1 - c)", "contract ninf nsz", "skylake", "vf", 2),
        ("(a + 1) * b", "contract nsz", "skylake", "vf", 0),
        ("(a + 1) * b", "contract ninf", "skylake", "vf", 0),
        ("-0.0 - a", "", "skylake", "vsub", 0),
    ],
)
def test_the_instruction_for_a_form(form, flags, cpu, wanted, count, tmp_path):
    function = load_text(tmp_path, text_of(form, flags), target=cpu)["f"]
    assert function.asm.count(f"\t{wanted}") == count


def test_a_loop_keeps_the_signs_for_one_fma(tmp_path):
    text = (
        function_text("step", "alternate(a - c, a + c)", "float", 4, "")
        + """
    define T @f(T %c, i64 %count) {
      br label %loop
    loop:
      %i = phi i64 [0, %0], [%next, %loop]
      %a = phi T [%c, %0], [%sum, %loop]
      %sum = call T @step(T %a, T %a, T %c, T %c)
      %next = add i64 %i, 1
      %done = icmp eq i64 %next, %count
      br i1 %done, label %end, label %loop
    end:
      ret T %sum
    }""".replace("T", "<4 x float>")
    )
    asm = load_text(tmp_path, text, target="neoverse-n1")["f"].asm
    assert "\tfmla" in asm and "\tfsub" not in asm


def test_a_negated_product_is_one_instruction_on_arm(tmp_path):
    text = function_text("f", "-(a * b)", "double", 1, "")
    assert "fnmul" in load_text(tmp_path, text, target="aarch64")["f"].asm


@pytest.mark.parametrize("cpu", ["x86-64-v3", "x86-64-v4", "neoverse-n1", "neoverse-v2"])
@pytest.mark.parametrize("flags", ["", "fast"])
def test_every_form_has_its_value(cpu, flags, tmp_path):
    """On whole numbers, which nothing rounds."""
    forms = [*FORMS[::2], *VECTOR_FORMS, TWO_PRODUCTS, "-a * b - c", "separated"]
    text = "".join(text_of(form, flags, f"f{n}") for n, form in enumerate(forms))
    unit = load_text(tmp_path, text).unit
    arguments = list(np.random.default_rng(0).integers(-9, 9, (4, 4)).astype("f4"))
    for name in unit.names:
        program = unit.program(name)
        expected = run_program(program, None, *arguments)
        np.testing.assert_array_equal(run_program(program, lookup(cpu), *arguments), expected)


def scattered(rng):
    """One random formula in each lane, with random signs, orders and sources."""
    body = Region([PTR])
    b, (memory,) = Builder(body), body.params
    vectors = [b.load(FOUR, memory, 16 * n) for n in range(3)]

    def formula(depth):
        if not depth:
            return rng.choice(vectors), rng.choice((0, 0, 0, 1))
        code = rng.choice((ops.FADD, ops.FADD, ops.FMUL, ops.FMA))
        return code, [formula(rng.randrange(depth)) for _ in range(2 + (code is ops.FMA))]

    def built(node, lane):
        head, rest = node
        if isinstance(rest, int):
            value = b.extract(head, lane ^ rest)
        else:
            operands = [built(part, lane) for part in rest]
            operands[:2] = rng.sample(operands[:2], 2)
            value = b.apply(rng.choice((head, ops.FSUB)) if head is ops.FADD else head, *operands)
        return b.apply(ops.FNEG, value) if node is not tree and rng.random() < 0.2 else value

    tree, result = formula(3), constant(FOUR, [5, 6, 7, 8])
    for lane in rng.sample(range(4), rng.choice((3, 4))):
        result = b.insert(result, built(tree, lane), lane)
    b.store(memory, result)
    b.return_()
    return Function("f", body)


def test_packing_changes_no_bit():
    rng, packed = random.Random(0), 0
    for _ in range(200):
        before = scattered(rng)
        after = clone_function(before)
        packed += pack_lanes(after, lookup("skylake"))
        numbers = rng.choices([0.0, -0.0, 1.0, -1.0, 0.1, -3.3, 1e9], k=12)
        outcomes = [np.array(numbers, "f4") for _ in range(2)]
        for function, memory in zip((before, after), outcomes, strict=True):
            interpret(Module({"f": function}), "f", memory)
        assert outcomes[0].tobytes() == outcomes[1].tobytes()
    assert packed > 100


def test_lanes_that_arrive_in_four_registers_are_packed(tmp_path):
    text = function_text("f", "by_lanes(a * b, c, 1)", "float", 16, "")
    (tmp_path / "wide.ll").write_text(text)
    listing = tmp_path / "wide.s"
    assert not main(["compile", str(tmp_path / "wide.ll"), "--target=aarch64", "-o", str(listing)])
    assert listing.read_text().count("\tfmla") == 4
    assert "x29" not in listing.read_text()  # the arguments on the stack need no frame
