"""The evaluator notices each kind of fault, when one is put into code that is right."""

import re
from functools import cache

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


def scatter_add(index, w, out):
    for i in range(len(index)):
        out[index[i]] += w[i]


def inverses(a, out):
    for i in range(len(a)):
        out[i] = np.linalg.inv(a[i])


def row_sums(x, out):
    for i in range(len(x)):
        out[i] = x[i].sum()


def product(a, b, out):
    out[:] = a @ b


def _zeros(*shape):
    return np.zeros(shape)


KERNELS = {
    scatter_add: lambda: (np.arange(90) % 7, sample(90), _zeros(7)),
    inverses: lambda: (sample(5, 8, 8), _zeros(5, 8, 8)),
    row_sums: lambda: (sample(5, 100), _zeros(5)),
    product: lambda: (sample(130, 70), sample(70, 130), _zeros(130, 130)),
}


@cache
def compiled_kernel(function):
    return fm.compile(fm.kernel(function, fastmath=True), *KERNELS[function](), target="sm_90")


@pytest.mark.parametrize(
    ("function", "old", "new", "fault"),
    [
        (row_sums, r"(shfl.*, )\S+;", r"\1-1;", "not those that it names"),
        (row_sums, r"(shfl\S* \S+ \S+) 4,", r"\1 8,", "a lane that takes no part"),
        (row_sums, r"(shfl\S* )", r"setp.ne.u32 %odd, %tid.x, 3;\n@%odd \1", "not those"),
        (inverses, r"bar.warp.sync .*", "", "races"),
        (
            inverses,
            r"bar.warp.sync .*",
            "and.b32 %lane, %tid.x, 31;\nshl.b32 %own, 1, %lane;\nbar.warp.sync %own;",
            "races",
        ),
        (scatter_add, r"(@\S+ )?red\S+ (\S+), .*", r"\g<0>\n\1ld.global.b64 %seen, \2;", "atomic"),
        (scatter_add, r"(@\S+ )?red\S+ (\S+), .*", r"\1ld.global.b64 %seen, \2;\n\g<0>", "atomic"),
        (product, r"(?s)bar.sync 0;(.*?bar.sync 0;)", r"\1", "races"),
        (product, r"(?s)(bar.sync 0;.*?)bar.sync 0;", r"\1", "races"),
        (product, r"bar.sync 0;", r"setp.ne.u32 %odd, %tid.x, 3;\n@%odd \g<0>", "not every"),
        (product, r"min.s64", "max.s64", "outside every array"),
    ],
)
def test_a_fault_between_threads_is_caught(function, old, new, fault):
    compiled = compiled_kernel(function)
    text, count = re.subn(old, new, compiled.asm)
    source = compiled.program.module.functions[function.__name__]
    assert count
    with pytest.raises(Fault, match=fault):
        runnable(compiled.code, source, 2, Evaluator(text))(*KERNELS[function]())
