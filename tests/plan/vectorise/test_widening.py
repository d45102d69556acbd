"""Products of 16-bit floats, whichever way the plan widens and narrows them."""

import numpy as np
import pytest

import fmatic as fm
from fmatic.api.origin import program_of
from fmatic.frontends.einsum.program import einsum_program
from fmatic.ir import ops, remarks
from fmatic.ir.signature import ArrayType, Element
from fmatic.ir.types import F16, F32, PTR
from fmatic.plan.schedule.describe import PlanRemark
from tests.harness.guarded import guarded
from tests.harness.halves import DTYPES, HALVES, inner_loops, whole
from tests.harness.kernels import check
from tests.harness.machine import building, generated, with_four_registers
from tests.harness.qemu import call_under_qemu
from tests.harness.running import TARGETS, X86_TARGETS, Runnable, compiled, run_program

ALL_TARGETS = (*TARGETS, *["arrowlake"] * bool(X86_TARGETS))
VNNI = "nikp,nkjp->nij"
x86 = pytest.mark.skipif(not X86_TARGETS, reason="the x86 encoder has no build for this host")


def assert_einsum(program, target, text, operands, passed=None):
    with np.errstate(over="ignore"):
        exact = np.einsum(text, *(x.astype("f4") for x in operands))
        for side in ("start", "end"):
            found = run_program(program, target, *(guarded(x, side) for x in operands[:passed]))
            assert found.tobytes() == exact.astype(found.dtype).tobytes()


def assert_product(target, left, right, out, columns):
    types = f"{left}[n,7,9]", f"{right}[n,9,{columns}]"
    result = ArrayType(Element[out], ("n", 7, columns))
    program = einsum_program("nij,njk->nik", *types, result=result)
    operands = whole(left, 3, 7, 9), whole(right, 3, 9, columns)
    assert_einsum(program, target, "nij,njk->nik", operands)


@pytest.mark.parametrize("target", ALL_TARGETS)
@pytest.mark.parametrize(
    ("half", "columns"), [("f16", 27), ("bf16", 13), ("bf16", 20), ("bf16", 37)]
)
def test_stacks(half, columns, target):
    assert_product(target, half, half, half, columns)


@pytest.mark.parametrize("target", ALL_TARGETS)
def test_neighbouring_rows_are_packed_together(target):
    assert_product(target, "bf16", "bf16", "bf16", 8)
    if target == "x86-64-v3":
        asm = fm.compile("nij,njk->nik", *["bf16[n,8,8]"] * 2, target=target).asm
        assert "vmovups ymmword" in asm and "vmovups xmmword" not in asm


def test_a_mixture_of_types(target):
    assert_product(target, "f16", "bf16", "f32", 27)


@pytest.mark.parametrize("target", ALL_TARGETS)
@pytest.mark.parametrize("half", HALVES)
def test_a_matrix_vector_product(half, target):
    program = einsum_program("ij,j->i", f"{half}[m,n]", f"{half}[n]")
    assert_einsum(program, target, "ij,j->i", (whole(half, 13, 75), whole(half, 75)))


@pytest.mark.parametrize("target", ALL_TARGETS)
@pytest.mark.parametrize("half", HALVES)
def test_pairs_along_the_summed_axis(half, target):
    program = einsum_program(VNNI, f"{half}[n,6,5,2]", f"{half}[n,5,19,2]")
    assert_einsum(program, target, VNNI, (whole(half, 2, 6, 5, 2), whole(half, 2, 5, 19, 2)))


@pytest.mark.parametrize("target", ALL_TARGETS)
@pytest.mark.parametrize("half", HALVES)
def test_a_constant(half, target):
    x, weights = whole(half, 15, 10), whole(half, 10, 19)
    program = program_of("ik,kj->ij", (f"{half}[n,10]", fm.constant(weights)), False)
    assert_einsum(program, target, "ik,kj->ij", (x, weights), passed=1)


def test_overlapping_vectors_update_each_element_once():
    def kernel(x, y):
        for i in range(len(x)):
            for j in range(13):
                y[i, j] += x[i, j]
                y[i, j] *= x[i, j]

    for half in HALVES:
        check(kernel, whole(half, 5, 13), whole(half, 5, 13))


def test_a_subnormal_is_kept_without_flags():
    a, b = np.full((1, 16, 2), 2.0**-130, DTYPES["bf16"]), np.full((1, 2, 16), 2, DTYPES["bf16"])
    for target in (*TARGETS, *["znver5"] * bool(X86_TARGETS)):
        program = einsum_program("nij,njk->nik", "bf16[n,16,2]", "bf16[n,2,16]")
        assert (run_program(program, target, a, b).astype("f8") == 2.0**-128).all()


def weights(half):
    return fm.constant(whole(half, 32, 48))


SOURCES = {
    "rows": lambda half: ("nik,nkj->nij", f"{half}[n,24,32]", f"{half}[n,32,32]"),
    "pairs": lambda half: (VNNI, f"{half}[n,24,16,2]", f"{half}[n,16,32,2]"),
    "constant": lambda half: ("ik,kj->ij", f"{half}[24,32]", weights(half)),
}


@x86
@pytest.mark.parametrize("source", SOURCES)
@pytest.mark.parametrize(
    ("target", "half", "widening"),
    [
        ("arrowlake", "bf16", "vbcstnebf162ps vcvtneebf162ps vcvtneobf162ps"),
        ("arrowlake", "f16", "vbcstnesh2ps vcvtneeph2ps vcvtneoph2ps"),
        ("znver3", "bf16", "vbroadcastss vmovups vpslld vandps"),
    ],
)
def test_one_instruction_widens_each_vector(source, target, half, widening):
    (loop,) = inner_loops(fm.compile(*SOURCES[source](half), target=target).asm, "vfmadd")
    names = [line.split()[0] for line in loop if line.startswith("v")]
    assert set(names) == {"vfmadd231ps", *widening.split()}
    assert names.count("vfmadd231ps") in (12, 24)
    assert not any("rsp" in line for line in loop)


@x86
@pytest.mark.parametrize("source", SOURCES)
def test_vdpbf16ps_needs_its_flags_and_a_cpu_where_it_wins(source):
    def uses_it(target, flags):
        return (
            "vdpbf16ps" in fm.compile(*SOURCES[source]("bf16"), target=target, fastmath=flags).asm
        )

    assert uses_it("znver5", True)
    assert not uses_it("znver5", {"reassoc", "contract"})
    assert not uses_it("sapphirerapids", True)


@x86
@pytest.mark.parametrize("depth", [10, 7])
def test_vdpbf16ps_gives_the_sums(depth):
    x, w = whole("bf16", 9, depth), whole("bf16", depth, 35)
    for operands, passed in (((x, w), 2), ((x, fm.constant(w)), 1)):
        assert "vdpbf16ps" in fm.compile("ik,kj->ij", *operands, target="znver5", fastmath=True).asm
        program = program_of("ik,kj->ij", operands, True)
        assert_einsum(program, "znver5", "ik,kj->ij", (x, w), passed)


@pytest.mark.parametrize(("half", "mnemonics"), [("bf16", "bfmlalb bfmlalt"), ("f16", "fmlal")])
def test_arm_widens_within_the_product(half, mnemonics):
    result = ArrayType(Element.f32, ("m",))
    program = einsum_program("ij,j->i", f"{half}[m,n]", f"{half}[n]", result=result)
    run = compiled(program.module, "neoverse-v2")
    assert all(f"\t{name} " in run.code.assembly() for name in mnemonics.split())
    a, x = whole(half, 13, 150), whole(half, 150)
    for call in (call_under_qemu, Runnable.__call__):
        found = np.zeros(13, "f4")
        call(run, a, x, found, *a.shape)
        np.testing.assert_array_equal(found, a.astype("f4") @ x.astype("f4"))


def test_a_spilled_broadcast_keeps_all_its_lanes(target):
    module, builder, (x, y) = building([PTR, PTR])
    lanes = target.vector_sizes[-1] // 4
    wide = [builder.convert(ops.FCONVERT, builder.load(F16, x, 2 * at), F32) for at in range(40)]
    splats = [builder.splat(value, lanes) for value in wide]
    for at in (*range(40), *range(40)):  # all are live after the first round
        builder.store(y, builder.apply(ops.FADD, splats[at], splats[at]), 4 * lanes * at)
    builder.return_()
    halves, found = whole("f16", 40), np.zeros((40, lanes), "f4")
    generated(module, with_four_registers(target))(halves, found)
    assert (found == 2 * halves[:, None]).all()


@pytest.mark.parametrize("element", ["bf16", "f32"])
def test_the_rows_of_a_matrix_in_memory_are_spread(element, target):
    estimates = {"m": 10**6, "n": 500}
    program = einsum_program("ij,j->i", f"{element}[m,n]", f"{element}[n]", estimates=estimates)
    with remarks.collecting() as found:
        run = compiled(program.module, target)
    assert [remark.runs for remark in found if isinstance(remark, PlanRemark)] == [10**6 / 4]
    rng = np.random.default_rng(0)
    a, x = rng.normal(size=(2, 11, 70)).astype(DTYPES[element])
    whole_matrix = np.zeros(11, a.dtype)
    run(a, x[0], whole_matrix, 11, 70)
    np.testing.assert_allclose(whole_matrix.astype("f8"), a.astype("f8") @ x[0].astype("f8"), 2**-8)
    for rows in (0, 1, 3, 4, 9):  # as threads would cut it
        part = guarded(np.zeros(rows, a.dtype), "end")
        run(guarded(a[:rows], "end"), x[0], part, rows, 70)
        assert part.tobytes() == whole_matrix[:rows].tobytes()
