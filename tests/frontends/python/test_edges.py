"""A kernel's tails touch nothing outside its arrays, at any extent and on every target."""

import numpy as np

import fmatic as fm
from tests.harness.guarded import SIDES, guarded
from tests.harness.running import compiled


@fm.kernel(fastmath=True)
def tails(x, scale, out):
    for i in range(len(out)):
        out[i] = -scale[0] * x[i] + abs(x[len(out) - 1 - i])
    return (x * out).sum()


def test_every_extent_stays_inside_its_arrays(target):
    call = compiled(tails.program(["f32[n]", "f32[1]", "f32[n]"]).module, target, "tails")
    for n in range(1, 34):
        x, scale, expected = np.arange(n, dtype="f4") - 9, np.float32([3]), np.empty(n, "f4")
        total = tails.py_func(x, scale, expected)
        for side in SIDES:
            out = guarded(np.full_like(x, np.nan), side)
            assert call(guarded(x, side), guarded(scale, side), out, n) == total
            np.testing.assert_array_equal(out, expected)
