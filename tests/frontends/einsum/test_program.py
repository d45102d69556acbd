import numpy as np
import pytest

from fmatic.frontends.einsum.program import einsum_program
from fmatic.ir import ops
from fmatic.ir.core import known_int
from fmatic.ir.errors import CompileError
from fmatic.runtime.arrays import type_of
from tests.harness.einsums import random_einsum, random_values
from tests.harness.guarded import guarded
from tests.harness.running import TARGETS, compiled, run_program


def run(case, target):
    program = einsum_program(case.text, *map(type_of, case.operands))
    return program, run_program(program, target, *map(guarded, case.operands))


def operations(program, code):
    return [op for op in program.module.functions["einsum"].body.walk() if op.code is code]


@pytest.mark.parametrize("seed", range(40))
def test_random_einsums_are_exact_on_whole_numbers(seed, target):
    case = random_einsum(seed)
    np.testing.assert_array_equal(run(case, target)[1], case.exact(), repr(case), strict=True)


@pytest.mark.parametrize("seed", range(100, 130))
def test_small_items_have_the_interpreters_bits(seed):
    case = random_einsum(seed, whole=False, most_work=200)
    program, expected = run(case, None)
    tolerance = 100 * np.finfo(expected.dtype).eps
    scale = np.einsum(case.text, *(np.abs(x).astype("f8") for x in case.operands))
    assert np.all(np.abs(expected - case.exact()) <= tolerance * (scale + 1e-3)), case
    if program.module.functions["einsum"].ordered_sums:
        for target in TARGETS:
            assert run(case, target)[1].tobytes() == expected.tobytes(), (case, target)


def test_every_batch_length_stays_inside_its_arrays(target, guard):
    call = compiled(einsum_program("nij,njk->nik", "f32[n,3,3]", "f32[n,3,3]").module, target)
    for n in range(34):
        a, b = (guard(random_values(seed, (n, 3, 3), "f4", whole=True)) for seed in (0, 1))
        out = guard(np.full_like(a, np.nan))
        call(a, b, out, n)
        np.testing.assert_array_equal(out, a @ b)


@pytest.mark.parametrize("n", range(1, 34))
def test_every_extent_stays_inside_its_arrays(n, target):
    dtype = "f4" if n % 3 else "f8"
    a, b = (random_values(0, shape, dtype, whole=True) for shape in [(3, n), (n, n)])
    call = compiled(einsum_program("ij,jk->ik", type_of(a), type_of(b)).module, target)
    for side in ("start", "end"):
        out = guarded(np.full_like(a, np.nan), side)
        call(guarded(a, side), guarded(b, side), out)
        np.testing.assert_array_equal(out, a @ b)


@pytest.mark.parametrize("shapes", [[(2, 0), (0, 3)], [(0, 2), (2, 3)], [(3, 2), (2, 0)]])
@pytest.mark.parametrize("named", [False, True])
def test_an_extent_of_zero_runs_no_iteration(shapes, named, target):
    a, b = map(np.ones, shapes)
    types = ["f64[i,j]", "f64[j,k]"] if named else [type_of(a), type_of(b)]
    result = run_program(einsum_program("ij,jk->ik", *types), target, a, b)
    np.testing.assert_array_equal(result, a @ b, strict=True)


def test_scalars_pass_by_value():
    x = np.arange(3.0)
    program = einsum_program(",i,->", "c64", "f64[3]", "f32")
    assert run_program(program, None, np.complex64(1 + 2j), x, np.float32(2)) == 6 + 12j


@pytest.mark.parametrize(
    ("text", "types", "sizes"),
    [
        ("ai,bj,ck,eijk->eabc", ["f64[4,4]"] * 3 + ["f64[n,4,4,4]"], [512, 512]),
        ("...ij,...jk,...lk->...il", ["f32[m,n,6,6]"] * 3, [144]),
        ("ni,nj,n->ij", ["f64[n,3]", "f64[n,3]", "f64[n]"], []),
        ("ij,ij,ij->ij", ["f64[m,n]"] * 3, []),
    ],
)
def test_intermediates_hold_one_item(text, types, sizes):
    buffers = operations(einsum_program(text, *types), ops.BUFFER)
    assert [known_int(op.operands[0]) for op in buffers] == sizes


def test_work_that_no_item_needs_alone_is_done_once():
    program = einsum_program("ni,ij,jk->nk", "f64[n,4]", "f64[4,4]", "f64[4,4]")
    body = program.module.functions["einsum"].body
    assert [op.attr.name for op in body.ops if op.code is ops.FOR] == ["i", "n"]


def test_stack_axes_merge_where_strides_allow():
    def loops(second):
        program = einsum_program("...i,...i->...", "f32[5,7,2]", second)
        return [known_int(op.operands[0]) for op in operations(program, ops.FOR)]

    assert loops("f32[5,7,2]") == [35, 2]
    assert loops("f32[7,2]") == [5, 7, 2]


@pytest.mark.parametrize(
    ("type", "ordered"), [("f32[n,64]", True), ("f32[3,65]", False), ("f32[3,n]", False)]
)
def test_only_small_items_keep_the_order_of_their_sums(type, ordered):
    assert einsum_program("ij->i", type).module.functions["einsum"].ordered_sums == ordered


def test_integers_are_refused():
    with pytest.raises(CompileError, match="floats and complex numbers, not int32"):
        einsum_program("i,i", "i32[3]", "f32[3]")
