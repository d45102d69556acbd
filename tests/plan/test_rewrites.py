"""Nests that are rebuilt for the sake of memory give the same values, and touch nothing else."""

import numpy as np
import pytest

import fmatic as fm
from fmatic.frontends.einsum.program import einsum_program
from fmatic.ir import ops
from fmatic.pipeline import driver
from fmatic.targets import lookup
from tests.harness.guarded import guarded
from tests.harness.running import run_program

HUGE = {"n": 10**7, "m": 3000}


def integers(*shape, dtype="f8"):
    return np.random.default_rng(sum(shape)).integers(-4, 5, shape).astype(dtype)


def planned(program, target):
    return list(driver.optimise(program.module, target).functions["einsum"].body.walk())


@pytest.mark.parametrize("size", [2, 3, 13])
@pytest.mark.parametrize("skew", [0, 1, 5])
def test_a_streamed_result(size, skew, target, guard):
    stack = f"f64[n,{size},{size}]"
    program = einsum_program("nij,njk->nik", stack, stack, in_place=True, estimates=HUGE)
    assert any(op.code is ops.STORE and op.attr.streaming for op in planned(program, target))
    for count in (0, 1, 16, 33, 100):
        a, b = integers(count, size, size), integers(count, size, size)[::-1].copy()
        room = guard(np.full(a.size + 2 * skew, 99.0))
        out = room[skew : skew + a.size].reshape(a.shape)
        run_program(program, target, guard(a), guard(b), out)
        np.testing.assert_array_equal(out, a @ b)
        assert (room[:skew] == 99).all() and (room[skew + a.size :] == 99).all()


def test_large_items_in_memory_are_prefetched_and_items_in_cache_are_not():
    def prefetches(estimates):
        stack = "f64[n,13,13]"
        program = einsum_program("nij,njk->nik", stack, stack, estimates=estimates)
        return any(op.code is ops.PREFETCH for op in planned(program, lookup("avx2")))

    assert prefetches(HUGE) and not prefetches({"n": 50})


@pytest.mark.parametrize("columns", [24, 3000])
def test_wide_column_sums_run_in_strips(columns, target):
    estimates = {"n": 10**6, "m": columns}
    program = einsum_program("ij,i->j", "f32[n,m]", "f32[n]", estimates=estimates)
    assert any(op.code is ops.BUFFER for op in planned(program, target)) == (columns == 3000)
    for shape in [(0, 5), (5, 0), (1, 1), (19, 4200), (4500, 9)]:
        a, x = integers(*shape, dtype="f4"), integers(shape[0], dtype="f4")
        result = run_program(program, target, guarded(a, "end"), guarded(x, "end"))
        np.testing.assert_array_equal(result, x @ a)


@pytest.mark.parametrize(
    ("subscripts", "estimate"), [("ijn,jkn->ikn", 1000), ("ijn,kjn->kin", 10**6)]
)
def test_batches_along_the_last_axis_go_through_buffers(subscripts, estimate, target):
    program = einsum_program(subscripts, "f64[5,5,n]", "f64[5,5,n]", estimates={"n": estimate})
    assert any(op.code is ops.BUFFER for op in planned(program, target))
    for count in (0, 31, 33, 256):
        a, b = integers(5, 5, count), integers(5, 5, count)[::-1].copy()
        result = run_program(program, target, guarded(a, "end"), guarded(b, "end"))
        np.testing.assert_array_equal(result, np.einsum(subscripts, a, b))


@pytest.mark.parametrize("subscripts", ["nij,njk->nik", "nij,nkj->ni", "ijn,jkn->ikn"])
def test_buffers_change_no_bit(subscripts):
    is_last = subscripts.endswith("n")
    a = np.random.default_rng(0).random((8, 8, 1024), np.float32)
    crowded, spread = (x if is_last else x.T for x in (a, a[..., :1000].copy()))
    whole, part = (fm.einsum(subscripts, x, x) for x in (crowded, spread))
    np.testing.assert_array_equal(whole[..., :1000] if is_last else whole[:1000], part)
    np.testing.assert_allclose(whole, np.einsum(subscripts, crowded, crowded), rtol=1e-5)


def test_only_rows_that_are_read_once_are_prefetched():
    def prefetches(*args, **estimates):
        program = einsum_program(*args, estimates=estimates)
        return any(op.code is ops.PREFETCH for op in planned(program, lookup("znver3")))

    assert prefetches("ij,i->j", "f32[n,m]", "f32[n]", n=3000, m=3000)
    assert not prefetches("nij,njk->nik", "f64[n,56,56]", "f64[n,56,56]", n=3)


def test_complex_column_sums_run_in_strips(target):
    program = einsum_program("ij,i->j", "c128[n,m]", "c128[n]", estimates={"n": 10**6, "m": 300})
    assert any(op.code is ops.BUFFER for op in planned(program, target))
    for rows, columns in [(0, 5), (19, 2100), (300, 9)]:
        a, x = integers(rows, 2 * columns).view("c16"), integers(2 * rows).view("c16")
        result = run_program(program, target, guarded(a, "end"), guarded(x, "end"))
        np.testing.assert_array_equal(result, x @ a)


@pytest.mark.parametrize("count", [0, 3])
def test_a_packed_operand(count, target, guard):
    program = einsum_program("nij,nkj->nik", "f32[n,33,21]", "f32[n,31,21]")
    assert any(op.code is ops.BUFFER for op in planned(program, target))
    a, b = integers(count, 33, 21, dtype="f4"), integers(count, 31, 21, dtype="f4")
    result = run_program(program, target, guard(a), guard(b))
    np.testing.assert_array_equal(result, a @ b.transpose(0, 2, 1))


def test_separated_terms_keep_their_order(target):
    program = einsum_program("nijk->n", "f32[n,5,6,20]")
    a = np.random.default_rng(0).standard_normal((3, 5, 6, 20)).astype("f4")
    np.testing.assert_array_equal(run_program(program, target, a), run_program(program, None, a))


@fm.kernel
def with_second_result(a, b, c, d):
    for i in range(8):
        for k in range(8):
            for n in range(a.shape[2]):
                s = c[i, k, n]
                for j in range(8):
                    s += a[i, j, n] * b[j, k, n]
                c[i, k, n] = s
                d[i, k, n] = max(s, 0)


@pytest.mark.parametrize("count", [1, 100, 256])
def test_a_batch_last_product_may_update_its_result_and_have_another(count, target):
    made = fm.compile(with_second_result, *["f64[8,8,n]"] * 4, target=target.name)
    assert all(f"stage {name} " in made.schedule for name in "abcd")
    found = [guarded(integers(8, 8, count + n)[..., n:].copy(), "end") for n in range(4)]
    expected = [array.copy() for array in found]
    run_program(made.program, target, *found)
    with_second_result.py_func(*expected)
    np.testing.assert_array_equal(found, expected)


def test_a_short_first_batch_still_gets_buffers_for_rows_that_crowd():
    program = einsum_program("ijn,jkn->ikn", *["f64[8,8,n]"] * 2, estimates={"n": 100})
    assert "if_crowded" in driver.optimise(program.module, lookup("znver5")).schedule
