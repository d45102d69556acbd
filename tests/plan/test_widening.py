"""Products of 16-bit floats, whichever way the plan widens and narrows them."""

import numpy as np
import pytest

from fmatic.frontends.einsum.program import einsum_program
from fmatic.ir.signature import ArrayType, Element
from tests.harness.guarded import guarded
from tests.harness.needs import require_module
from tests.harness.running import run_program

DTYPES = {"bf16": require_module("ml_dtypes").bfloat16, "f16": np.float16, "f32": np.float32}
HALVES = "bf16", "f16"


def whole(element, *shape):
    """Their products sum exactly in f32, to numbers that a 16-bit float must round."""
    return np.random.default_rng(sum(shape)).integers(-99, 100, shape).astype(DTYPES[element])


def assert_product(target, elements, rows, depth, columns, count=3):
    left, right, out = elements
    types = f"{left}[n,{rows},{depth}]", f"{right}[n,{depth},{columns}]"
    result = ArrayType(Element[out], ("n", rows, columns))
    program = einsum_program("nij,njk->nik", *types, result=result)
    a, b = whole(left, count, rows, depth), whole(right, count, depth, columns)
    with np.errstate(over="ignore"):
        expected = (a.astype("f4") @ b.astype("f4")).astype(DTYPES[out])
    for side in ("start", "end"):
        found = run_program(program, target, guarded(a, side), guarded(b, side))
        assert found.tobytes() == expected.tobytes()


@pytest.mark.parametrize("columns", [5, 8, 9, 13, 16, 20, 27, 37])
@pytest.mark.parametrize("half", HALVES)
def test_stacks(half, columns, target):
    assert_product(target, [half] * 3, 7, 9, columns)
