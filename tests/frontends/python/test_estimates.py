"""The counts that the planner is told to expect of loops whose own are not known."""

import fmatic as fm
from fmatic.ir.printer import to_text


def _loops(function, *types):
    lines = to_text(fm.kernel(function).program(types)).splitlines()
    return [line for line in lines if line.lstrip().startswith("for ")]


def test_a_short_axis_bounds_the_loop_that_subscripts_it():
    def update(rows, dim):
        for d in range(dim):
            rows[0, d] += 1

    (loop,) = _loops(update, "f32[9,3]", "i64")
    assert "estimate=3" in loop


def test_a_slice_between_unknown_ends_is_not_taken_for_empty():
    def clear(x, start, end):
        x[start:end] = 0

    (loop,) = _loops(clear, "f32[1000]", "i64", "i64")
    assert "estimate" not in loop
