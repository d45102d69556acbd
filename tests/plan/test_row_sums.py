"""A small item's row sums keep partial sums, and every plan adds them up in the same order."""

import numpy as np
import pytest

import fmatic as fm
from fmatic.frontends.einsum.program import einsum_program
from fmatic.ir import ops, remarks
from fmatic.ir.loops import write_out_ways
from fmatic.pipeline import driver
from fmatic.plan.schedule.describe import PlanRemark
from tests.harness.guarded import guarded
from tests.harness.passes import with_options
from tests.harness.running import run_program
from tests.harness.schedules import NthBest


def by_halves(a, x, ways):
    whole = a.shape[-1] // ways * ways
    parts = np.zeros((*a.shape[:-1], ways), a.dtype)
    for at in range(0, whole, ways):
        parts = fm.fma(a[..., at : at + ways], x[:, None, at : at + ways], parts)
    while parts.shape[-1] > 1:
        parts = np.add(*np.split(parts, 2, -1))
    total = parts[..., 0]
    for at in range(whole, a.shape[-1]):
        total = fm.fma(a[..., at], x[:, None, at], total)
    return total


@pytest.mark.parametrize("rival", [0, 9, 17, 31])
@pytest.mark.parametrize(("element", "rows", "columns", "ways"), [(8, 7, 11, 4), (4, 13, 42, 8)])
def test_every_plan_gives_the_same_bits(element, rows, columns, ways, rival, target):
    name, random = f"f{8 * element}", np.random.default_rng(columns)
    program = einsum_program("nij,nj->ni", f"{name}[n,{rows},{columns}]", f"{name}[n,{columns}]")
    a = random.standard_normal((19, rows, columns)).astype(f"f{element}")
    x = random.standard_normal((19, columns)).astype(a.dtype)
    with with_options(schedule=NthBest(rival)):
        result = run_program(program, target, guarded(a, "end"), guarded(x, "end"))
    np.testing.assert_array_equal(result, by_halves(a, x, ways))


@pytest.mark.parametrize(("element", "columns", "ways"), [(8, 11, 4), (4, 42, 8), (4, 16, 8)])
def test_partial_sums_outside_a_tile_give_the_same_bits(element, columns, ways, target):
    """As on a GPU, or in a nest that no tile can run."""
    name, random = f"f{8 * element}", np.random.default_rng(columns)
    program = einsum_program("nij,nj->ni", f"{name}[n,7,{columns}]", f"{name}[n,{columns}]")
    assert write_out_ways(program.module.functions["einsum"].body)
    a, x = (random.standard_normal((5, *n, columns)).astype(f"f{element}") for n in [(7,), ()])
    with with_options(skip=("plan",)):
        np.testing.assert_array_equal(run_program(program, target, a, x), by_halves(a, x, ways))


@pytest.mark.parametrize(
    ("name", "columns", "ways"), [("f32", 12, 4), ("f32", 16, 8), ("f64", 8, 4)]
)
def test_the_sums_of_several_rows_are_stored_as_a_vector(name, columns, ways, target):
    program = einsum_program("nij,nj->ni", f"{name}[n,8,{columns}]", f"{name}[n,{columns}]")
    (function,) = driver.optimise(program.module, target).functions.values()
    stored = [op.operands[1].type for op in function.body.walk() if op.code is ops.STORE]
    assert max(type.lanes for type in stored) > 1
    values = np.random.default_rng(3).standard_normal((5, 9, columns)).astype(f"float{name[1:]}")
    a, x = guarded(values[:, :8].copy(), "end"), guarded(values[:, 8].copy(), "end")
    np.testing.assert_array_equal(run_program(program, target, a, x), by_halves(a, x, ways))


@pytest.mark.parametrize("subscripts", ["nij,nj->ni", "...ij,...j", "nij,nij->ni", "nij->ni"])
def test_neither_layout_nor_batch_length_changes_a_bit(subscripts):
    random = np.random.default_rng(1)
    terms = subscripts.replace("...", "n").split("->")[0].split(",")
    shapes = [[{"n": 150, "i": 3, "j": 21}[label] for label in term] for term in terms]
    operands = [random.standard_normal(shape).astype("f4") for shape in shapes]
    expected = fm.einsum(subscripts, *operands)
    np.testing.assert_allclose(expected, np.einsum(subscripts, *operands), atol=1e-5)
    for part in (slice(7, 8), slice(2, 150)):
        for order in "CF":
            result = fm.einsum(subscripts, *(x[part].copy(order) for x in operands))
            np.testing.assert_array_equal(result, expected[part])


def test_a_stack_in_memory_is_read_in_four_parts(target):
    program = einsum_program("nij,nj->ni", "f64[n,5,9]", "f64[n,9]", estimates={"n": 10**7})
    with remarks.collecting() as found:
        driver.optimise(program.module, target)
    assert [remark.runs for remark in found if isinstance(remark, PlanRemark)] == [10**7 / 4]
    random = np.random.default_rng(2)
    for count in (0, 1, 3, 4, 11):
        a, x = random.standard_normal((count, 5, 9)), random.standard_normal((count, 9))
        result = run_program(program, target, guarded(a, "end"), guarded(x, "end"))
        np.testing.assert_array_equal(result, by_halves(a, x, 4))


@fm.kernel
def any_positive(a, out):
    for i in range(len(a)):
        out[i] = (a[i] > 0).any()


@pytest.mark.parametrize("name", ["f32", "f64"])
def test_rows_of_bools_are_combined_too(name, target):
    made = fm.compile(any_positive, f"{name}[n,40]", "bool[n]", target=target.name)
    a = np.random.default_rng(4).normal(-2, 1, (21, 40)).astype(f"float{name[1:]}")
    run_program(made.program, target, a, out := np.zeros(21, bool))
    np.testing.assert_array_equal(out, (a > 0).any(1))


@pytest.mark.parametrize("subscripts", ["nj,nj->n", "nj,j->n", "nij,nj->ni", "nij->ni"])
@pytest.mark.parametrize("order", "CF")
def test_a_batch_beyond_the_caches_has_the_bits_of_a_short_one(subscripts, order):
    random, sizes = np.random.default_rng(3), {"n": 1 << 17, "i": 2, "j": 43}
    terms = subscripts.split("->")[0].split(",")
    operands = [np.asarray(random.random([sizes[x] for x in t]), order=order) for t in terms]
    few = [x[-5:].copy() if t[0] == "n" else x for x, t in zip(operands, terms, strict=True)]
    whole = fm.einsum(subscripts, *operands)
    np.testing.assert_array_equal(whole[-5:], fm.einsum(subscripts, *few))
