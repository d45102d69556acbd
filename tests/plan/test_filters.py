"""A filter of any length keeps a window of its signal in registers, and gives the right sums."""

import numpy as np
import pytest

import fmatic as fm
from fmatic.ir import ops
from fmatic.pipeline import driver
from fmatic.targets import lookup
from tests.harness.guarded import guarded
from tests.harness.running import run_program


@fm.kernel(fastmath=True)
def correlate(x, taps, out):
    for i in range(len(out)):
        total = 0.0
        for k in range(len(taps)):
            total += taps[k] * x[i + k]
        out[i] = total


@pytest.mark.parametrize(("length", "counts"), [(21, [21]), (32, [32]), ("k", [1, 17, 70])])
def test_any_number_of_taps(length, counts, target):
    program = correlate.program(["f64[m]", f"f64[{length}]", "f64[n]"])
    for count in counts:
        x, taps = (np.random.default_rng(n).integers(-9, 9, n) / 1 for n in (130 + count, count))
        out = guarded(np.zeros(131), "end")
        run_program(program, target, guarded(x, "end"), guarded(taps, "end"), out)
        np.testing.assert_array_equal(out, np.correlate(x, taps))


@pytest.mark.parametrize("length", [21, "k"])
def test_each_load_serves_several_taps(length):
    program = correlate.program(["f64[m]", f"f64[{length}]", "f64[n]"])
    (function,) = driver.optimise(program.module, lookup("znver3")).functions.values()
    loops = [op for op in function.body.walk() if op.code is ops.FOR]
    codes = max(([op.code for op in loop.regions[0].ops] for loop in loops), key=_products)
    assert 2 * codes.count(ops.LOAD) <= _products(codes)


def _products(codes):
    return codes.count(ops.FMA) + codes.count(ops.FMULADD)
