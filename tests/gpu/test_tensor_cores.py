"""Products of 16-bit floats and of float64, which tensor cores take."""

import ml_dtypes
import numpy as np
import pytest

import fmatic as fm
from benchmarks.contractions import predict
from tests.gpu.test_groups import check, whole
from tests.harness.kernels import assert_same, sample

HALVES = ["f2", ml_dtypes.bfloat16]


def compiled(source, *arrays):
    types = [f"{x.dtype.name.replace('float', 'f')}[n,{x.shape[1]},{x.shape[2]}]" for x in arrays]
    code = fm.compile(source, *types, target="sm_80")
    assert "mma.sync" in code.asm
    return code


@pytest.mark.parametrize("dtype", [*HALVES, "f8"])
@pytest.mark.parametrize(
    "extents", [(32, 32, 32), (24, 24, 24), (17, 21, 19), (64, 40, 48), (8, 64, 9)]
)
def test_stacks_of_any_shape(gpu, extents, dtype):
    m, k, n = extents
    a, b = whole(5, m, k, dtype=dtype), whole(5, k, n, dtype=dtype)
    expected = (a.astype("f8") @ b.astype("f8")).astype(dtype)
    assert_same(gpu.call(compiled("nij,njk->nik", a, b), a, b)[0], expected)


@pytest.mark.parametrize("text", ["nji,njk->nik", "nij,nkj->nik", "nji,nkj->nki"])
def test_transposed_operands_are_loaded_by_blocks(gpu, text):
    a, b = whole(3, 32, 32, dtype="f2"), whole(3, 32, 32, dtype="f2")[::-1].copy()
    code = compiled(text, a, b)
    assert code.asm.count("ldmatrix.sync.aligned.m8n8.x4") == 8
    assert_same(gpu.call(code, a, b)[0], np.einsum(text, a, b) + np.float16(0))


@pytest.mark.parametrize("extent", [14, 16, 22, 32])
def test_float64_has_the_cpus_bits(gpu, extent):
    a, b = sample(4, extent, extent), sample(4, extent, extent, seed=1)
    a[0, 0], a[1, 2, 3], b[2], a[3] = -0.0, np.inf, 1e-320, 1e-170 * a[3]
    assert_same(gpu.call(compiled("nij,njk->nik", a, b), a, b)[0], fm.matmul(a, b))


@pytest.mark.parametrize("dtype", [*HALVES, "f8"])
def test_what_surrounds_a_product_is_fused_with_it(gpu, dtype):
    def layer(a, b, c):
        return np.maximum((a + a) @ b.T + c, 0)

    a, b, c = (whole(3, 24, 24, dtype=dtype)[:: (-1) ** n].copy() for n in range(3))
    signature = "(n,n),(n,n),(n,n)->(n,n)"
    assert len(compiled(fm.kernel(layer, signature=signature), a, b, c).code.launches) == 1
    check(gpu, layer, a, b, c[0], signature=signature)
    check(gpu, predict, a // 4, b // 4, c[0], signature=signature)


@pytest.mark.parametrize("dtype", HALVES)
def test_an_item_has_the_same_bits_alone_in_a_stack_and_in_a_view(gpu, dtype):
    a, b = sample(5, 32, 33, dtype=dtype), sample(5, 32, 32, dtype=dtype, seed=1)
    x, y, compact = gpu.put(a)[:, :, 1:], gpu.put(b), gpu.put(a[:, :, 1:])
    stack = gpu.get(fm.matmul(compact, y))
    np.testing.assert_allclose(
        stack.astype("f4"), a[:, :, 1:].astype("f4") @ b.astype("f4"), 0.01, 0.001
    )
    assert_same(gpu.get(fm.matmul(x, y)), stack)
    assert_same(gpu.get(fm.matmul(x[3], y[3])), stack[3])


def test_float32_never_goes_to_them():
    assert "mma" not in fm.compile("nij,njk->nik", *["f32[n,32,32]"] * 2, target="sm_90").asm
