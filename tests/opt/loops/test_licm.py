from functools import partial

import numpy as np
import pytest

from fmatic.ir.interpret import CheckFailed, interpret
from fmatic.opt.loops.licm import hoist
from fmatic.targets import lookup
from tests.harness.passes import after, opcodes


def loop(lines, count="%n", attribute="", noalias="noalias", run=hoist):
    """Stores `%v` to each element of `%out`."""
    text = f"""function @f(%x: ptr, %out: ptr {noalias}, %n: i64, %k: i64) {{
      for {count} {attribute} (%i: i64) {{
        {lines.replace(";", chr(10))}
        %e: ptr = element %out, %i, 8
        store %e, %v
      }}
    }}"""
    return after(text, run)


def in_loop(module):
    body = next(op for op in module.functions["f"].body.walk() if op.code.name == "for").regions[0]
    return [op.code.name for op in body.walk()][:-3]


def test_invariant_arithmetic_and_loads_leave():
    module = loop("%a: i64 = load %x; %b: i64 = mul %a, %k; %v: i64 = add %b, %i", count="3")
    assert in_loop(module) == ["add"]
    assert "if" not in opcodes(module)
    interpret(module, "f", np.array([5]), out := np.zeros(3, "i8"), 0, 2)
    assert out.tolist() == [10, 11, 12]


@pytest.mark.parametrize("line", ["%v: i64 = load %x", "%v: i64 = sdiv 1, %k"])
def test_a_loop_that_never_runs_touches_nothing(line):
    module = loop(line)
    assert in_loop(module) == []
    assert interpret(module, "f", np.zeros(0), np.zeros(0), 0, 0) is None
    assert len(in_loop(loop(line, run=partial(hoist, guard=False)))) == 1


def test_a_load_stays_below_its_check():
    check = '%ok: bool = ult %i, %k; check %ok [error="IndexError", message="m"]'
    with pytest.raises(CheckFailed):
        interpret(loop(check + "; %v: i64 = load %x"), "f", np.zeros(0), np.zeros(1), 1, 0)


def test_a_load_stays_where_the_loop_may_write_it():
    lines = "%a: i64 = load %x; %v: i64 = add %a, 1"
    both = np.zeros(3, "i8")
    interpret(loop(lines, noalias=""), "f", both, both, 3, 0)
    assert both.tolist() == [1, 2, 2]
    assert in_loop(loop(lines, noalias="", attribute="[disjoint]")) == []


def test_a_volatile_load_stays():
    assert in_loop(loop("%v: i64 = load %x [volatile]")) == ["load"]


def test_no_more_loads_leave_than_there_are_registers():
    target = lookup("x86-64-v3")
    lines = "".join(f"%a{i}: f32x8 = load %x [offset={32 * i}];" for i in range(40))
    module = loop(lines + "%v: i64 = add %i, 1", run=partial(hoist, target=target))
    assert in_loop(module).count("load") == 40 - target.vector_registers
