"""Shapes that C compilers leave, and what the loop passes make of them."""

import numpy as np
import pytest

from fmatic.ir.parser import parse_module
from fmatic.opt.loops.canonical.inductions import replace_inductions
from fmatic.opt.loops.reductions.extremes import find_extremes
from fmatic.opt.loops.reductions.recurrences import unroll_recurrences
from tests.harness.passes import after, opcodes
from tests.harness.running import compiled

LAGGING = """
function @f(%n: i64, %x: ptr) -> i64 {{
  %last: i64 = for %n, {first} (%i: i64, %lag: i64) {{
    %ahead: i64 = add %i, 2
    %at: ptr = element %x, %i, 8
    store %at, %lag
    yield %ahead
  }}
  return %last
}}"""
FOLD = """
function @f(%n: i64, %x: ptr) -> f64 {{
  %last: f64 = for %n, f64 {first} [recovered, unblocked] (%i: i64, %best: f64) {{
    %at: ptr = element %x, %i, 8
    %new: f64 = load %at
    {step}
    yield %next
  }}
  return %last
}}"""
NUMBER = """%missing: bool = fne {a}, {a}
    %better: bool = flt {order}
    %either: f64 = select %better, {b}, {a}
    %next: f64 = select %missing, {b}, %either"""


@pytest.mark.parametrize("first", [1, 0])
def test_a_lagging_variable_counts_if_it_starts_in_step(first):
    module = after(LAGGING.format(first=first), replace_inductions)
    loop = next(op for op in module.functions["f"].body.ops if op.regions)
    assert len(loop.results) == 1 - first
    x = np.zeros(4, np.int64)
    assert [compiled(module, None)(n, x) for n in (0, 4)] == [first, 5]
    assert x.tolist() == [first, 2, 3, 4]


@pytest.mark.parametrize(("a", "b"), [("%best", "%new"), ("%new", "%best")])
@pytest.mark.parametrize("fold", [np.fmin, np.fmax])
@pytest.mark.parametrize("first", [0.5, np.nan])
def test_a_fold_by_fmax_passes_over_nans(a, b, fold, first, target):
    step = NUMBER.format(a=a, b=b, order=f"{a}, {b}" if fold is np.fmax else f"{b}, {a}")
    text = FOLD.format(first=first, step=step)
    assert opcodes(after(text, find_extremes))[fold.__name__] == 1
    x = np.random.default_rng(0).normal(size=99)
    x[::3] = np.nan
    run = compiled(text, target)
    for n in (0, 1, 2, 99):
        np.testing.assert_equal(run(n, x), fold.reduce(x[:n], initial=first))


def test_an_unrolled_recurrence_takes_the_same_steps():
    text = FOLD.format(first=1.0, step="%next: f64 = fma %best, f64 0.7, %new")
    module, x = after(text, unroll_recurrences), np.random.default_rng(0).normal(size=9)
    assert opcodes(module)["fma"] == 5
    unrolled, plain = compiled(module, None), compiled(parse_module(text), None)
    assert [unrolled(n, x) for n in range(-5, 10)] == [plain(n, x) for n in range(-5, 10)]
