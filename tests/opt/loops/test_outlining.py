import numpy as np
import pytest
from numpy.testing import assert_array_equal

from fmatic.frontends.einsum.program import einsum_program
from fmatic.ir import remarks
from fmatic.ir.interpret import interpret
from fmatic.ir.parser import parse_module
from fmatic.ir.printer import to_text
from fmatic.ir.verify import verify
from fmatic.opt.loops.outlining import outline_parallel_loops

# Stands in for the pool: runs the later part of the range first.
POOL = """
function @fmatic.parallel(%chunk: ptr, %context: ptr, %count: i64) {
  %rest: i64 = sub %count, 2
  call @f.range0.chunk, %context, 2, %rest
  call @f.range0.chunk, %context, 0, 2
}
"""

NEST = """
function @f(%x: ptr noalias, %y: ptr noalias, %flag: bool, %n: i64) {
  %first: f64 = load %x
  %width: i64 = mul %n, 8
  for 3 [name="i"] (%i: i64) {
    for %n [name="j", estimate=100000000] (%j: i64) {
      %p: ptr = element %x, %i, %width, %j, 8
      %q: ptr = element %y, %i, %width, %j, 8
      %v: f64 = load %p
      %w: f64 = fadd %v, %first
      %u: f64 = select %flag, %w, %v
      store %q, %u
      EXTRA
    }
  }
}
"""


def outlined(extra=""):
    module = parse_module(NEST.replace("EXTRA", extra) + POOL)
    with remarks.collecting() as said:
        functions = outline_parallel_loops(module.functions["f"], module)
    verify(module)
    return module, functions, [remark.text for remark in said]


def test_the_long_loop_of_a_nest_is_split_and_the_answer_stays():
    module, (function,), said = outlined()
    assert said == ["long calls split the loop over `j` among threads"]
    assert len(function.noalias) == 2
    x, y = np.arange(1.0, 16.0).reshape(3, 5), np.zeros((3, 5))
    interpret(module, "f", x, y, True, 5)
    assert_array_equal(y, x + 1)


@pytest.mark.parametrize(
    ("extra", "reason"),
    [
        ("store %y, %u", "may write"),
        ('check %flag [error="IndexError", message="m"]', "check"),
        ("if %flag {\nreturn\n}", "end early"),
        ("call @rand", "call"),
    ],
)
def test_loops_that_must_keep_their_order(extra, reason):
    _, functions, said = outlined(extra)
    assert not functions
    assert [reason in text for text in said] == [True, True]


def test_an_inner_loop_is_split_when_the_outer_one_cannot_be():
    module, functions, said = outlined("%r: ptr = element %y, 0, %width, %j, 8\nstore %r, %v")
    assert len(functions) == 1
    assert "`i` runs on one thread" in said[0]
    x, y = np.arange(1.0, 16.0).reshape(3, 5), np.zeros((3, 5))
    interpret(module, "f", x, y, True, 5)
    assert_array_equal(y, [x[2], x[1] + 1, x[2] + 1])


def test_small_items_go_to_threads_in_groups():
    scratch = "%b: ptr = buffer 64\nstore %b, %u"
    module, _, _ = outlined(scratch)
    assert "sdiv" in to_text(module.functions["f"])
    x, y = np.arange(1.0, 112.0).reshape(3, 37), np.zeros((3, 37))
    interpret(module, "f", x, y, True, 37)
    assert_array_equal(y, x + 1)


@pytest.mark.parametrize(
    ("subscripts", "rows", "split"),
    [("ik,kj->ij", 500, "j"), ("ik,kj->ij", 5000, "i"), ("ki,kj->ij", 500, "i")],
)
def test_a_large_product_is_split_so_that_no_matrix_is_packed_twice(subscripts, rows, split):
    module = einsum_program(subscripts, f"f64[{rows},500]", "f64[500,500]").module
    with remarks.collecting() as said:
        outline_parallel_loops(module.functions["einsum"], module)
    assert [x.text for x in said] == [f"long calls split the loop over `{split}` among threads"]
