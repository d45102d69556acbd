"""Every 16-bit float, and every rounding boundary between two, beside NumPy and ml_dtypes."""

import numpy as np
import pytest

from tests.harness.halves import DTYPES, HALVES, assert_same_floats, every
from tests.harness.qemu import call_under_qemu
from tests.harness.running import TARGETS, X86_TARGETS, compiled

CONVERTERS = (*TARGETS, *["arrowlake"] * bool(X86_TARGETS))
CONVERT = """
function @f(%x: ptr noalias, %y: ptr noalias, %n: i64) {{
  for %n (%i: i64) {{
    %p: ptr = element %x, %i, {sizes[0]}
    %q: ptr = element %y, %i, {sizes[1]}
    %a: {source} = load %p
    %b: {result} = fconvert %a
    store %q, %b
  }}
}}"""


def assert_converts(x, source, result, target, call=lambda run, *arguments: run(*arguments)):
    """As planned, in vectors, and as written, one at a time."""
    with np.errstate(all="ignore"):
        expected = x.astype(DTYPES[result])
    text = CONVERT.format(source=source, result=result, sizes=(x.itemsize, expected.itemsize))
    for optimise in (True, False):
        found = np.zeros_like(expected)
        call(compiled(text, target, optimise=optimise), x, found, len(x))
        assert_same_floats(found, expected)


def boundaries(half):
    """Each value, each tie, the floats beside the ties, and NaNs that differ only in low bits."""
    with np.errstate(all="ignore"):
        exact = every(half).astype("f4")
        ties = exact + (np.roll(exact, -1) - exact) / 2
        ties = np.where(np.isinf(ties), exact + (exact - np.roll(exact, 1)) / 2, ties)
        near = np.nextafter(ties, np.inf), np.nextafter(ties, -np.inf)
    nans = np.array([0x7F800001, 0xFF800001, 0x7FFFFFFF, 0xFFFFFFFF] * 8, "u4").view("f4")
    return np.concatenate([nans, exact, ties, *near])


@pytest.mark.parametrize("target", CONVERTERS)
@pytest.mark.parametrize("half", HALVES)
def test_widening_and_narrowing(half, target):
    assert_converts(every(half), half, "f32", target)
    assert_converts(boundaries(half), "f32", half, target)


@pytest.mark.parametrize("half", HALVES)
def test_on_an_arm_cpu_with_bf16(half):
    assert_converts(every(half), half, "f32", "neoverse-v2", call_under_qemu)
    assert_converts(boundaries(half), "f32", half, "neoverse-v2", call_under_qemu)
