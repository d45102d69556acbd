"""Data and checks for tests of 16-bit floats."""

import re

import numpy as np

from tests.harness.needs import require_module

DTYPES = {"bf16": require_module("ml_dtypes").bfloat16, "f16": np.float16, "f32": np.float32}
HALVES = "bf16", "f16"


def whole(element, *shape):
    """Their products sum exactly in f32, to numbers that a 16-bit float must round."""
    return np.random.default_rng(sum(shape)).integers(-99, 100, shape).astype(DTYPES[element])


def every(half):
    return np.arange(1 << 16, dtype="u2").view(DTYPES[half])


@np.errstate(all="ignore")
def assert_same_floats(found, expected):
    """To the bit, but for which NaN it is."""
    assert found.dtype == expected.dtype
    nan, bits = np.isnan(expected), f"u{found.itemsize}"
    np.testing.assert_array_equal(np.isnan(found), nan)
    np.testing.assert_array_equal(found[~nan].view(bits), expected[~nan].view(bits))


def inner_loops(assembly, holding):
    """The instructions of each loop that is one block, and holds that text."""
    loops = re.finditer(r"^(\.L\d+):\n((?:\t.*\n)*?\t.*\1)$", assembly, re.MULTILINE)
    return [list(map(str.strip, loop[2].splitlines())) for loop in loops if holding in loop[2]]
