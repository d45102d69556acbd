"""Einsums on a GPU give the interpreter's bits."""

import ml_dtypes
import numpy as np
import pytest

import fmatic as fm
from fmatic.frontends.einsum.program import einsum_program
from fmatic.runtime.arrays import type_of
from fmatic.runtime.gpu import launch
from tests.harness.cuda import ON_REAL_GPU
from tests.harness.einsums import random_einsum, random_values
from tests.harness.kernels import assert_same
from tests.harness.running import run_program


def operands(text, dtype, whole=False, **sizes):
    terms = text.partition("->")[0].split(",")
    shapes = [[sizes.get(label, sizes.get("rest")) for label in term] for term in terms]
    return [random_values(n, shape, dtype, whole) for n, shape in enumerate(shapes)]


@pytest.mark.parametrize(
    ("text", "dtype", "extent"),
    [
        *(("nij,njk->nik", dtype, 3) for dtype in ("f4", "c8", "c16", "f2", ml_dtypes.bfloat16)),
        ("nij,njk->nik", "f8", 5),
        ("nij,nj->ni", "f8", 9),
        ("ai,bj,ck,nijk->nabc", "f8", 4),
        ("n,n,nik,nlk->nil", "f8", 3),
    ],
)
def test_the_bits_are_the_interpreters(gpu, text, dtype, extent):
    arrays = operands(text, dtype, n=3, rest=extent)
    program = einsum_program(text, *map(type_of, arrays))
    assert_same(gpu.call(fm.einsum, text, *arrays)[0], run_program(program, None, *arrays))


@pytest.mark.parametrize("dtype", ["f4", "f8"])
@pytest.mark.parametrize("extent", [2, 3, 4, 6, 7, 8, 9, 13])
def test_stacks_of_several_tiles_and_a_tail_have_the_cpus_bits(gpu, extent, dtype):
    a, b = operands("nij,njk", dtype, n=5000 // extent**2 + 1, rest=extent)
    assert_same(gpu.call(fm.matmul, a, b)[0], fm.matmul(a, b))


@pytest.mark.parametrize(
    ("text", "sizes"),
    [
        ("ai,bj,ck,nijk->nabc", {"n": 5, "rest": 9}),
        ("uvw,ijk,nuvij->nwk", {"n": 20, "i": 3, "j": 3, "k": 3, "rest": 8}),
        ("ij,jk,nk->ni", {"n": 300, "rest": 5}),
        ("nij,njk->nik", {"n": 2, "rest": 32}),
        ("ij,jk,kl->il", {"rest": 6}),
        ("i,i->", {"rest": 20}),
        ("n,n->n", {"n": 2500}),
    ],
)
def test_chains_and_lone_items(gpu, text, sizes):
    arrays = operands(text, "f8", whole=True, **sizes)
    assert_same(
        gpu.call(fm.einsum, text, *arrays)[0],
        np.asarray(np.einsum(text, *arrays, optimize=True) + 0),
    )


@pytest.mark.parametrize("seed", range(40))
def test_random_einsums(gpu, seed):
    case = random_einsum(seed)
    compiled = fm.compile(
        case.text, *(np.array(x, order="C") for x in case.operands), target="sm_80"
    )
    assert_same(gpu.call(compiled, *case.operands)[0], np.asarray(case.exact()))


def test_views_and_broadcast_stacks(each_gpu):
    a, b = operands("mnij,njk", "f4", whole=True, m=3, n=300, rest=3)
    x, y = each_gpu.put(a), each_gpu.put(b)
    for pick in (
        lambda s: s,
        lambda s: s[..., 1:, :, :],
        lambda s: s[..., ::2, :, :].swapaxes(-1, -2),
    ):
        result = fm.matmul(pick(x), pick(y))
        assert type(result) is type(x)
        assert_same(each_gpu.get(result), pick(a) @ pick(b))


@pytest.mark.parametrize(("dtype", "extent"), [("f2", 3), ("f4", 4), ("f8", 6), ("c8", 3)])
def test_views_that_start_between_wide_accesses(gpu, dtype, extent):
    a, b = operands("nij,njk", dtype, n=2400 // extent**2 + 1, rest=extent)
    rooms = [gpu.put(np.concatenate([np.ones(1, dtype), x.ravel()])) for x in (a, b, 0 * a)]
    x, y, out = (room[1:].reshape(a.shape) for room in rooms)
    fm.matmul(x, y, out=out)
    assert_same(gpu.get(rooms[2]), np.append(np.ones(1, dtype), fm.matmul(a, b)))


@pytest.mark.parametrize("extent", [3, 8])
def test_long_stacks_keep_their_order_with_the_librarys_work(each_gpu, extent, monkeypatch):
    """Each block takes several tiles, and each result is dropped while work on it is queued."""
    monkeypatch.setattr(launch, "MOST_BLOCKS", 2)
    elements = 30_000_000 if ON_REAL_GPU else 5000
    (a,) = operands("nij", "f4", n=elements // extent**2, rest=extent)
    with each_gpu.side_stream():
        x, y = each_gpu.put(a), each_gpu.put(0 * a)
        for _ in range(2):
            y[...] = x
            x = fm.matmul(y, y)
        result = each_gpu.get(x)
    square = fm.matmul(a, a)
    assert np.array_equal(result, fm.matmul(square, square))


def test_out_keeps_its_gaps_and_may_overlap_an_operand(each_gpu):
    a, b = operands("nij,njk", "f4", whole=True, n=300, rest=4)
    x, y, wide = each_gpu.put(a), each_gpu.put(b), each_gpu.put(np.full((300, 4, 5), 7, "f4"))
    out = wide[:, :, :4]
    assert fm.matmul(x, y, out=out) is out
    assert_same(each_gpu.get(wide), np.concatenate([a @ b, np.full((300, 4, 1), 7, "f4")], axis=2))
    assert fm.einsum("nij,njk->nik", x, y, out=y) is y
    assert_same(each_gpu.get(y), a @ b)


def test_subnormals_are_kept(gpu):
    a, b = (np.full((5, 1, 1), value, ml_dtypes.bfloat16) for value in (2.0**-130, 4))
    assert (gpu.call(fm.matmul, a, b)[0].astype(float) == 2.0**-128).all()


@pytest.mark.parametrize("sizes", [{"n": 0, "rest": 3}, {"n": 1, "rest": 70}])
def test_empty_and_large_products_go_to_the_library(each_gpu, sizes):
    a, b = operands("nij,njk", "f8", whole=True, **sizes)
    out = each_gpu.put(np.zeros_like(a))
    assert fm.einsum("nij,njk->nik", each_gpu.put(a), each_gpu.put(b), out=out) is out
    np.testing.assert_array_equal(each_gpu.get(out), a @ b)
