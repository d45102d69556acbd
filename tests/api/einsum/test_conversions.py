"""The copies that take large products of 16-bit floats to BLAS and back."""

import numpy as np
import pytest

import fmatic as fm
from fmatic.api.einsum.conversions import converted, copy_into
from tests.harness.halves import DTYPES, HALVES, assert_same_floats, every, whole

LAYOUTS = {
    "rows": lambda x: x,
    "columns": lambda x: x.T,
    "gaps": lambda x: x[::-1, 1::2],
    "repeated": lambda x: np.broadcast_to(x[128], x.shape),
    "unaligned": lambda x: np.ndarray(x.shape, x.dtype, bytearray(b"." + x.tobytes()), 1),
}


@pytest.mark.parametrize("layout", LAYOUTS.values(), ids=LAYOUTS)
@pytest.mark.parametrize("half", HALVES)
@np.errstate(all="ignore")
def test_copies_are_numpys(half, layout):
    narrow = every(half).reshape(256, 256)
    wide = narrow.astype("f4") * np.float32(1.5)
    for array, dtype in ((narrow, wide.dtype), (wide, narrow.dtype)):
        expected = layout(array).astype(dtype)
        assert_same_floats(converted(layout(array), dtype), expected)
        if (out := layout(np.zeros_like(array, dtype))).flags.writeable:
            assert_same_floats(copy_into(out, layout(array)), expected)


@pytest.mark.parametrize("half", HALVES)
def test_large_products_in_any_order(half):
    a, b = whole(half, 150, 200) / 16, whole(half, 170, 200).T / 16
    exact = (a.astype("f4") @ b.astype("f4")).astype(DTYPES[half])
    assert "BLAS" in str(fm.matmul.explain(a, b))
    for order in "CF":
        found = fm.einsum("ij,jk->ik", a, b, order=order)
        assert found.flags[order]
        assert_same_floats(found, exact)
        assert_same_floats(fm.matmul(a, b, out=np.zeros_like(exact, order=order)), exact)
