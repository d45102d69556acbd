"""The evaluator notices each kind of fault, when one is put into code that is right."""

import re

import numpy as np
import pytest

import fmatic as fm
from tests.harness.kernels import sample
from tests.harness.ptx import Evaluator, Fault, runnable

ITEMS = 80


def multiply(change=str, items=ITEMS, blocks=2):
    compiled = fm.compile("nij,njk->nik", "f32[n,8,8]", "f32[n,8,8]", target="sm_90")
    a, b, c = (
        sample(ITEMS, 8, 8, dtype="f4"),
        sample(ITEMS, 8, 8, dtype="f4"),
        np.zeros((ITEMS, 8, 8), "f4"),
    )
    function = compiled.program.module.functions["einsum"]
    runnable(compiled.code, function, blocks, Evaluator(change(compiled.asm)))(a, b, c, items)
    return c, a @ b


@pytest.mark.parametrize("blocks", [1, 2, 5])
def test_any_number_of_blocks_gives_the_product(blocks):
    np.testing.assert_allclose(*multiply(blocks=blocks), atol=1e-5)


@pytest.mark.parametrize(
    ("old", "new", "fault"),
    [
        (r"bar.sync 0;", "", "races"),
        (r"(?s)(bar.sync 0;.*)bar.sync 0;", r"\1", "races"),
        (r"cp.async.wait_all;", "", "races"),
        (r"%ctaid.x", "0", "races"),
        (r"\$shared0\[\d+\]", "$shared0[64]", "outside every array in shared"),
        (r"(ld.shared.v4.b32 .*?\[%d\d+)(\+\d+)?\]", r"\1+4]", "misaligned"),
        (r"st.shared.b32 .*", "", "nothing has written"),
    ],
)
def test_a_fault_is_caught(old, new, fault):
    with pytest.raises(Fault, match=fault):
        multiply(lambda text: re.sub(old, new, text, count=0 if "st." in old else 1))


def test_an_overrun_is_caught():
    with pytest.raises(Fault, match="outside every array in global"):
        multiply(items=ITEMS + 1)
