"""Loops as C and WebAssembly compilers leave them: tested at the end, with narrow variables."""

import itertools

import numpy as np
import pytest

from fmatic.ir import ops
from fmatic.ir.core import Op
from fmatic.ir.interpret import CheckFailed
from fmatic.ir.parser import parse_module
from fmatic.ir.types import BOOL
from fmatic.opt.loops.checks.versioning import version_loops
from tests.harness.nests import interpreter, outline, prepared

# The check ends the loops that would run for long.
COUNTER = """
function @f(%first: {type}, %bound: {type}, %steps: ptr) -> {type} {{
  %last: {type} = loop ^again %first (%i: {type}) {{
    %next: {type} = add %i, {type} {step}
    {head}
    %test: bool = {code} {operands}
    if %test {{
      {tail}
      jump ^again %next
    }}
    yield %next
  }}
  return %last
}}"""
WORK = """%old: i64 = load %steps
    %new: i64 = add %old, 1
    store %steps, %new
    %ok: bool = slt %new, 40
    check %ok [error="Trap", message="long"]"""


def observed(run, *arguments):
    steps = np.zeros(1, np.int64)
    try:
        return run(*arguments, steps), steps[0]
    except CheckFailed:
        return None, steps[0]


@pytest.mark.parametrize("code", ["ne", "slt", "sle", "ult", "ule"])
@pytest.mark.parametrize("step", [1, 6, -1, -4])
@pytest.mark.parametrize("rotated", [False, True])
def test_counts_are_exact_where_the_variable_wraps(code, step, rotated):
    operands = ["%next" if rotated else "%i", "%bound"][:: 1 if step > 0 else -1]
    head, tail = (WORK, "") if rotated else ("", WORK)
    text = COUNTER.format(
        type="i8", step=step, code=code, operands=", ".join(operands), head=head, tail=tail
    )
    module = parse_module(text)
    function = prepared(module)
    assert "i" in outline(function).replace("if", "")
    before, after = interpreter(module.functions["f"]), interpreter(function)
    for pair in itertools.product((-128, -3, 0, 121), (-127, -1, 12, 127)):
        assert observed(after, *pair) == observed(before, *pair), pair


SCALE = """
function @f(%memory: ptr, %size: i64, %to: i32, %from: i32, %n: i32) {
  %any: bool = slt i32 0, %n
  if %any {
    loop ^again %to, %from, %n (%p: i32, %q: i32, %left: i32) {
      %source: i64 = zext %q
      %source_end: i64 = add %source, 4
      %readable: bool = ule %source_end, %size
      check %readable [error="Trap", message="load"]
      %a: ptr = offset %memory, %source
      %x: i32 = load %a
      %y: i32 = mul %x, i32 3
      %target: i64 = zext %p
      %target_end: i64 = add %target, 4
      %writable: bool = ule %target_end, %size
      check %writable [error="Trap", message="store"]
      %b: ptr = offset %memory, %target
      store %b, %y
      %p2: i32 = add %p, i32 4
      %q2: i32 = add %q, i32 4
      %left2: i32 = add %left, i32 -1
      %more: bool = ne %left2, i32 0
      if %more {
        jump ^again %p2, %q2, %left2
      }
    }
  }
}"""


def test_a_loop_over_flat_memory_gets_one_guard():
    assert outline(prepared(parse_module(SCALE))) == "if(if(i() | cold) | )"


@pytest.mark.parametrize(
    "arguments",
    [(0, 32, 8), (32, 0, 8), (4, 0, 8), (0, 4, 8), (28, 0, 8), (36, 0, 8), (0, 36, 8), (-4, 0, 3)],
)
def test_flat_memory_overlaps_and_traps_as_before(arguments):
    def effect(function):
        memory, message = np.arange(16, dtype=np.int32), None
        try:
            interpreter(function)(memory, 64, *arguments)
        except CheckFailed as failure:
            message = failure.site.message
        return message, memory.tolist()

    module = parse_module(SCALE)
    assert effect(prepared(module)) == effect(module.functions["f"])


PRODUCT = """
function @f(%a: ptr noalias, %c: ptr noalias, %n: i64, %row: i64) {
  for %n (%i: i64) {
    for %n (%j: i64) {
      %start: i64 = mul %i, %row
      %place: i64 = add %start, %j
      %bytes: i64 = mul %place, 8
      %p: ptr = offset %c, %bytes
      %first: f64 = load %p
      %k: i64, %total: f64 = for %n, 0, %first [name="k", recovered] (%_: i64, %at: i64, %s: f64) {
        %q: ptr = offset %a, %at
        %x: f64 = load %q
        %t: f64 = fsub %x, %s
        store %p, %t
        %next: i64 = add %at, 8
        yield %next, %t
      }
    }
  }
}"""


@pytest.mark.parametrize("row", [0, 2, 3, 4])
def test_rows_of_a_run_time_length_are_independent_under_a_guard(row):
    module = parse_module(PRODUCT)
    function = prepared(module)
    assert outline(function) == "if(i(i(k*())) | cold)"
    results = [np.arange(12.0), np.arange(12.0)]
    for version, c in zip((function, module.functions["f"]), results, strict=True):
        interpreter(version)(np.arange(3.0), c, 3, row)
    np.testing.assert_equal(*results)


SOMETIMES = """
function @f(%x: ptr, %n: i64, %k: i64, %wanted: bool) {
  for %n (%i: i64) {
    %p: ptr = element %x, %i, 8
    store %p, %i
    if %wanted {
      %at: i64 = add %i, %k
      %ok: bool = ult %at, %n
      check %ok [error="IndexError", message="x"]
    }
  }
}"""


@pytest.mark.parametrize(("k", "wanted", "fast"), [(0, 1, True), (9, 1, False), (9, 0, True)])
def test_a_guard_asks_nothing_of_a_branch_that_is_never_taken(k, wanted, fast):
    function = parse_module(SOMETIMES).functions["f"]
    version_loops(function)
    choice = function.body.ops[-2]
    function.body.ops[-2:] = [Op(ops.RETURN, choice.operands)]
    function.results = (BOOL,)
    assert interpreter(function)(np.zeros(4), 4, k, wanted) == fast


BITS = """
function @f(%first: {type}) -> i64 {{
  %count: i64 = loop ^again %first, 0 (%v: {type}, %n: i64) {{
    %test: bool = {test}
    if %test {{
      %less: {type} = sub %v, {type} 1
      %next: {type} = and %less, %v
      %more: i64 = add %n, 1
      jump ^again %next, %more
    }}
    yield %n
  }}
  return %count
}}"""


@pytest.mark.parametrize("type", ["i8", "i64"])
@pytest.mark.parametrize("test", ["ne %v, T 0", "slt T 0, %v", "ult T 0, %v", "slt %v, T 0"])
def test_clearing_the_lowest_bit_counts_the_bits(test, type):
    module = parse_module(BITS.format(type=type, test=test.replace("T", type)))
    after = prepared(module)
    assert (ops.LOOP in [op.code for op in after.body.walk()]) == test.startswith("slt %v")
    for first in (0, 1, 6, 127, -1, -2, -128):
        assert interpreter(after)(first) == interpreter(module.functions["f"])(first)
