import numpy as np
import pytest
from numpy.lib.stride_tricks import as_strided

from fmatic.ir.parameters import batch_axes
from fmatic.ir.signature import evaluate, product
from fmatic.runtime.arrays import element_of, self_overlapping
from fmatic.runtime.jit.layout import describe

CACHE = 1 << 20


def described(*arrays, loose=()):
    return describe(arrays, [loose] * len(arrays), CACHE)


def random_view(rng):
    shape = rng.choice([1, 2, 5, 70, 130], rng.integers(4))
    steps = tuple(slice(None, None, rng.choice([1, 1, -1, 2])) for _ in shape)
    view = np.empty(shape, np.float32)[(*steps, ...)].transpose(rng.permutation(len(shape)))
    return np.broadcast_to(view, (3, *view.shape)) if rng.random() < 0.2 else view


def test_types_evaluate_to_the_arrays_that_they_describe():
    rng = np.random.default_rng(0)
    for _ in range(300):
        arrays = [random_view(rng) for _ in range(2)]
        layout = described(*arrays, loose={0})
        for array, type in zip(arrays, layout.types, strict=True):
            assert tuple(evaluate(size, layout.sizes) for size in type.shape) == array.shape
            for extent, stride, size in zip(
                array.shape, array.strides, type.byte_strides, strict=True
            ):
                assert extent == 1 or evaluate(size, layout.sizes) == stride
        assert all(a <= evaluate(size, layout.sizes) <= b for size, a, b in layout.conditions)


def test_small_extents_are_fixed_and_equal_large_ones_share_a_name():
    layout = described(np.empty((96, 97)), np.empty((97, 100)))
    assert [type.shape for type in layout.types] == [(96, "n0"), ("n0", "n1")]


def test_size_classes():
    keys = [described(np.empty(n)).key for n in (1025, 4096, 32769, CACHE // 8, CACHE // 8 + 1)]
    assert keys[0] == keys[1] != keys[2] == keys[3] != keys[4]
    assert not described(np.broadcast_to(1.0, CACHE)).in_memory


def test_batch_axes_merge_only_where_every_stride_allows():
    whole = np.empty((100, 110, 3))
    dense, gapped, row = described(whole, np.empty((100, 111, 3))[:, :110], whole[0]).types
    shape = dense.shape[:2]
    assert batch_axes(shape, [(dense, 2), (dense, 2)]) == [(product("n0", "n1"), [24, 24])]
    assert len(batch_axes(shape, [(dense, 2), (gapped, 2)])) == 2
    assert [strides[1] for _, strides in batch_axes(shape, [(dense, 2), (row, 1)])] == [0, 24]


@pytest.mark.parametrize(
    ("strides", "tangled"),
    [((24, 8), False), ((8, 24), False), ((-48, 16), False), ((8, 8), True), ((0, 8), True)],
)
def test_self_overlap(strides, tangled):
    assert self_overlapping(as_strided(np.empty(64)[32:], (3, 3), strides)) == tangled


@pytest.mark.parametrize("dtype", [">f8", "O", "U3", "M8[s]", "f4,f4"])
def test_dtypes_that_code_cannot_read(dtype):
    assert element_of(np.dtype(dtype)) is None
