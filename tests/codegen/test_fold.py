"""Each rule for moving a load, where it lets the load fold and where it forbids that."""

import dataclasses

import numpy as np
import pytest

from fmatic.ir import remarks
from fmatic.ir.types import F32, F64
from fmatic.targets import lookup
from tests.harness.guarded import guarded
from tests.harness.machine import (
    assert_matches_interpreter,
    assert_tile_is_right,
    generated,
    inner_loop,
    instructions,
    mnemonics,
    tile,
)
from tests.harness.running import CheckFailed, compiled

pytestmark = pytest.mark.x86


def memory_operands(run, prefix):
    return [line for line in instructions(run) if line.startswith(prefix) and "ptr" in line]


def across_a_store(params, destination):
    return f"""
    function @f({params}, %k: f32) -> f32 {{
      %t: f32 = load %x
      store {destination}
      %u: f32 = fma %t, %k, %k
      return %u
    }}"""


@pytest.mark.parametrize(
    ("params", "destination"),
    [("%x: ptr noalias, %y: ptr", "%y, %k"), ("%x: ptr, %y: ptr", "%x, %k [offset=4]")],
)
def test_a_load_crosses_a_write_that_cannot_alias(params, destination, target):
    run = generated(across_a_store(params, destination), target)
    assert memory_operands(run, "vfmadd")
    assert run(np.float32([2, 0]), np.float32([0]), 5) == 15


@pytest.mark.parametrize("destination", ["%x, %k", "%y, %k", "%x, %k [offset=3]"])
def test_a_load_stays_above_a_write_that_may_alias(destination, target):
    with remarks.collecting() as said:
        run = generated(across_a_store("%x: ptr, %y: ptr", destination), target)
    assert any("may alias" in remark.text for remark in said)
    x = np.float32([2, 0])
    assert run(x, x, 5) == 15


def test_a_load_stays_above_a_call(target):
    source = """
    function @clear(%x: ptr) {
      store %x, f32 0.0
    }
    function @f(%x: ptr) -> f32 {
      %t: f32 = load %x
      call @clear, %x
      %u: f32 = fadd %t, f32 1.0
      return %u
    }"""
    assert generated(source, target)(np.float32([2])) == 3


@pytest.mark.parametrize(
    ("use", "expected"),
    [
        ("%u: f32 = fneg %t", -3),
        ("%u: f32 = fabs %t", 3),
        ("%c: bool = flt %k, f32 9.0\n %u: f32 = select %c, %t, %k", 3),
        ("%v: f32x8 = splat %t\n %w: f32x8 = fneg %v\n %u: f32 = extract %w [7]", -3),
    ],
)
def test_a_narrow_load_never_becomes_a_wide_operand(use, expected, target):
    source = f"function @f(%x: ptr, %k: f32) -> f32 {{\n %t: f32 = load %x\n {use}\n return %u\n}}"
    assert generated(source, target)(guarded(np.float32([3])), 1) == expected


def elementwise(type, attribute=""):
    return f"""
    function @f(%x: ptr, %y: ptr) {{
      %a: {type} = load %x {attribute}
      %b: {type} = load %y
      %c: {type} = fsub %b, %a
      store %y, %c
    }}"""


@pytest.mark.parametrize(
    ("type", "attribute", "folds"),
    [("f32x4", "", True), ("f32x2", "", False), ("f32x4", "[volatile]", False)],
)
def test_only_a_whole_plain_load_folds(type, attribute, folds, target):
    run = generated(elementwise(type, attribute), target)
    assert bool(memory_operands(run, "vsubps")) == folds
    misaligned = guarded(np.arange(4 * int(type[-1]) + 1, dtype="u1"))[1:].view("f4")
    assert_matches_interpreter(run, misaligned, np.ones(4, "f4"))


def test_a_duplicating_load_is_not_taken_for_a_plain_one(target):
    source = """
    function @f(%x: ptr, %y: ptr) {
      %a: f32x4 = load %x
      %b: f32x4 = shuffle %a, %a [<1 1 3 3>]
      %c: f32x4 = fmul %b, f32x4 <1 2 3 4>
      store %y, %c
    }"""
    run = generated(source, target)
    assert memory_operands(run, "vmovshdup")
    assert_matches_interpreter(run, np.float32([1, 2, 3, 4]), np.ones(4, "f4"))


def test_a_load_neither_enters_a_loop_nor_becomes_conditional(target):
    source = """
    function @f(%x: ptr noalias, %n: i64, %c: bool, %k: f32) -> f32 {
      %a: f32 = load %x
      %b: f32 = load %x [offset=4]
      %s: f32 = for %n, %k (%i: i64, %t: f32) {
        %u: f32 = fadd %t, %a
        yield %u
      }
      if %c {
        %v: f32 = fmul %s, %b
        return %v
      }
      return %s
    }"""
    run = generated(source, target)
    assert not memory_operands(run, ("vadd", "vmul"))
    assert run(np.float32([2, 3]), 4, True, 1) == 27


def test_a_guarded_load_folds_and_stays_below_its_check(target):
    source = """
    function @f(%x: ptr, %i: i64, %k: f32) -> f32 {
      %ok: bool = ult %i, 1
      check %ok [error="IndexError", message="outside"]
      %p: ptr = element %x, %i, 4
      %a: f32 = load %p
      %b: f32 = fmul %k, %a
      return %b
    }"""
    run, x = compiled(source, target), guarded(np.float32([3]))
    assert memory_operands(run, "vmulss")
    assert run(x, 0, 2) == 6
    with pytest.raises(CheckFailed):
        run(x, 1, 2)


@pytest.mark.parametrize("operands", ["%m, %a, %b", "%a, %m, %b", "%a, %b, %m"])
def test_any_operand_of_an_fma_folds(operands, target):
    source = f"""
    function @f(%x: ptr, %a: f64, %b: f64) -> f64 {{
      %m: f64 = load %x
      %r: f64 = fma {operands}
      return %r
    }}"""
    run = generated(source, target)
    assert memory_operands(run, "vfmadd")
    assert_matches_interpreter(run, np.float64([7]), 3.0, 5.0)


@pytest.mark.parametrize(("name", "embedded", "separate"), [("avx2", 0, 8), ("avx512", 8, 0)])
def test_a_broadcast_is_embedded_only_with_evex(name, embedded, separate):
    run = generated(tile(F32, 8, 8, 1), lookup(name))
    assert sum("{1to8}" in line for line in inner_loop(run)) == embedded
    assert mnemonics(run).count("vbroadcastss") == separate
    assert_tile_is_right(run, F32, 8, 8, 1)


def reads_of_tile(target, rows, columns):
    run = generated(tile(F64, 8, rows, columns), target)
    assert_tile_is_right(run, F64, 8, rows, columns)
    assert not any("rsp" in line for line in inner_loop(run))
    return sum("ptr" in line for line in inner_loop(run))


def test_a_shared_load_is_not_repeated_for_nothing():
    assert reads_of_tile(lookup("znver5"), 6, 4) == 6 + 4


def test_short_of_a_register_the_cheapest_load_is_repeated():
    assert reads_of_tile(lookup("znver5"), 7, 4) == 7 + 3 + 7


def test_short_of_issue_slots_a_shared_load_is_repeated():
    target = lookup("znver5")
    narrow = dataclasses.replace(target, cpu=dataclasses.replace(target.cpu, issue_width=2))
    assert reads_of_tile(narrow, 8, 2) > reads_of_tile(target, 8, 2) == 8 + 2


def test_folding_can_be_forced():
    always, never = (dataclasses.replace(lookup("avx512"), folding=f) for f in ("always", "never"))
    assert reads_of_tile(always, 4, 3) >= 4 * 3
    assert not memory_operands(generated(tile(F64, 8, 8, 1), never), "vfmadd")
