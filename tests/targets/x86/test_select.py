import numpy as np
import pytest

from fmatic.ir import ops
from fmatic.ir.builder import PLAIN
from fmatic.ir.core import Op, Value, constant
from fmatic.ir.evaluate import DTYPES
from fmatic.ir.types import BOOL, F32, F64, I8, I32, I64, PTR, vector
from fmatic.machine.cpu import Kind
from fmatic.targets import lookup
from tests.harness.guarded import guarded
from tests.harness.machine import assert_matches_interpreter, building, generated, mnemonics

pytestmark = pytest.mark.x86


@pytest.mark.parametrize(
    ("operands", "mnemonic"),
    [
        ("%a, %b, %c", "vfmadd"),
        ("%a, %b, %z", "vfmsub"),
        ("%x, %b, %c", "vfnmadd"),
        ("%a, %y, %z", "vfnmsub"),
        ("%x, %y, %c", "vfmadd"),
    ],
)
def test_negations_choose_the_fma(operands, mnemonic, target):
    source = f"""
    function @f(%a: f64, %b: f64, %c: f64) -> f64 {{
      %x: f64 = fneg %a
      %y: f64 = fneg %b
      %z: f64 = fneg %c
      %r: f64 = fma {operands}
      return %r
    }}"""
    run = generated(source, target)
    assert mnemonics(run) == [f"{mnemonic}213sd"]
    assert_matches_interpreter(run, 2.0, 3.0, 5.0)


def test_a_negated_fma_keeps_its_sign_of_zero(target):
    source = """
    function @f(%a: f64, %c: f64) -> f64 {
      %r: f64 = fma %a, %a, %c
      %n: f64 = fneg %r
      return %n
    }"""
    assert np.signbit(generated(source, target)(1, -1))


def test_a_fence_costs_nothing_and_hides_its_operand(target):
    source = """
    function @f(%a: f64, %b: f64) -> f64 {
      %x: f64 = fneg %a
      %y: f64 = fence %x
      %r: f64 = fma %y, %b, %b
      return %r
    }"""
    assert mnemonics(generated(source, target)) == ["vxorpd", "vfmadd213sd"]


@pytest.mark.parametrize(("compared", "mnemonic"), [("%a, %b", "vminss"), ("%b, %a", "vmaxss")])
def test_a_clamp_is_one_instruction(compared, mnemonic, target):
    source = f"""
    function @f(%a: f32, %b: f32) -> f32 {{
      %c: bool = flt {compared}
      %r: f32 = select %c, %a, %b
      return %r
    }}"""
    run = generated(source, target)
    assert mnemonics(run) == [mnemonic]
    for pair in ((1, 2), (2, 1), (np.nan, 1), (1, np.nan), (0.0, -0.0), (-0.0, 0.0)):
        assert run(*pair).tobytes() == np.float32(run.oracle(*pair)).tobytes()


@pytest.mark.parametrize("comparison", ["flt", "fle", "feq", "fne"])
def test_branches_on_floats_mind_nan(comparison, target):
    source = f"""
    function @f(%a: f64, %b: f64) -> i64 {{
      %c: bool = {comparison} %a, %b
      if %c {{
        return 1
      }}
      return 2
    }}"""
    run = generated(source, target)
    for pair in ((1.0, 2.0), (2.0, 2.0), (2.0, 1.0), (np.nan, 1.0), (1.0, np.nan)):
        assert_matches_interpreter(run, *pair)


def test_an_address_is_one_operand(target):
    source = """
    function @f(%x: ptr, %i: i64) -> f64 {
      %j: i64 = shl %i, 3
      %p: ptr = offset %x, %j
      %q: ptr = offset %p, -8
      %r: f64 = load %q [offset=24]
      return %r
    }"""
    run = generated(source, target)
    assert mnemonics(run) == ["vmovsd"]
    assert run(np.arange(9.0), 3) == 5


def vector_types(target, elements):
    counts = (2, 4, 8, 16, 32, 64)
    return [vector(e, n) for e in elements for n in counts if n * e.size <= target.vector_sizes[-1]]


def masked_copy(type, make_mask):
    module, builder, (x, y, n) = building([PTR, PTR, I32])
    mask = make_mask(builder, n)
    value = builder.op(ops.MASKED_LOAD, (x, mask), (type,), PLAIN).result
    builder.op(ops.MASKED_STORE, (y, value, mask), (), PLAIN)
    builder.store(y, value, -64)
    builder.return_()
    return module


def assert_copies_prefix(run, type, count):
    dtype = DTYPES[type.element]
    x = guarded(np.arange(1, count + 1).astype(dtype))
    y = guarded(np.ones(64 // type.element.size + count, dtype))
    run(x, y[-count:], count)
    assert list(y[-count:]) == list(x)
    assert list(y[: type.lanes]) == [*x, *[0] * (type.lanes - count)]


def test_constant_masks_touch_only_their_lanes(target):
    for type in vector_types(target, (F32, F64)):
        for count in range(1, type.lanes + 1):
            mask = constant(vector(BOOL, type.lanes), [i < count for i in range(type.lanes)])
            run = generated(masked_copy(type, lambda *_, mask=mask: mask), target)
            assert_copies_prefix(run, type, count)


def test_run_time_masks_touch_only_their_lanes(target):
    for type in vector_types(target, (F32, F64)):

        def below(builder, n, lanes=type.lanes):
            places = constant(vector(I32, lanes), list(range(lanes)))
            return builder.apply(ops.SLT, places, builder.splat(n, lanes))

        run = generated(masked_copy(type, below), target)
        for count in range(1, type.lanes + 1):
            assert_copies_prefix(run, type, count)


def test_amd_stores_a_prefix_in_plain_pieces():
    mask = constant(vector(BOOL, 4), [True, True, True, False])
    store = Op(ops.MASKED_STORE, (Value(PTR), Value(vector(F64, 4)), mask), (), PLAIN)
    assert lookup("znver3").kinds(store) == (Kind.STORE, Kind.PERMUTE, Kind.STORE)
    assert lookup("skylake").kinds(store) == (Kind.MASKED_STORE,)


def test_every_run_of_lanes_is_stored_exactly(target):
    module, builder, (x, y) = building([PTR, PTR])
    at = 0
    for type in vector_types(target, (I8, F32, F64))[-8:]:
        whole = builder.load(type, x)
        for count in (1, 2, 4, 16):
            for start in range(type.lanes - count + 1)[:20]:
                builder.store(y, builder.shuffle(whole, whole, range(start, start + count)), at)
                at += count * type.element.size + 1
    builder.return_()
    run = generated(module, target)
    assert_matches_interpreter(run, np.arange(1, 65, dtype="u1"), np.zeros(at, "u1"))


@pytest.mark.parametrize("index", [I32, I64], ids=str)
def test_gather_and_scatter(index, target):
    for type in vector_types(target, (F32, F64)):
        module, builder, (x, y, at) = building([PTR, PTR, PTR])
        distances = builder.load(vector(index, type.lanes), at)
        mask = builder.apply(ops.SLT, distances, constant(distances.type, 1000))
        gather = builder.op(ops.GATHER, (x, distances, mask), (type,), PLAIN)
        builder.store(y, gather.result)
        scatter = Op(ops.SCATTER, (x, builder.load(type, y, 64), distances, mask), (), PLAIN)
        builder.region.ops += [scatter] * target.supports(scatter)
        builder.return_()
        if distances.type.size <= target.vector_sizes[-1]:
            places = np.array([24, 1 << 30, 8, 8] * 4, DTYPES[index])
            run = generated(module, target)
            assert_matches_interpreter(run, guarded(np.arange(4.0)), np.arange(16.0), places)


def test_plain_loads_stand_in_for_a_gather_that_is_microcode():
    def gathers(target, mask):
        operands = Value(PTR), Value(vector(I64, 4)), mask
        return lookup(target).supports(Op(ops.GATHER, operands, (vector(F64, 4),)))

    every, some = constant(vector(BOOL, 4), True), Value(vector(BOOL, 4))
    assert gathers("alderlake", every) and gathers("znver3", some)
    assert not any(gathers(name, every) for name in ("znver3", "skylake", "tigerlake"))


def test_support_follows_the_instruction_set():
    def supported(code, type):
        op = Op(code, (Value(type), Value(type)), (type,))
        return tuple(lookup(name).supports(op) for name in ("avx2", "avx512"))

    assert supported(ops.MUL, vector(I32, 8)) == (True, True)
    assert supported(ops.SMIN, vector(I64, 4)) == (False, True)
    assert supported(ops.FADD, vector(F32, 16)) == (False, True)
    assert supported(ops.FADD, vector(F32, 3)) == (False, False)
    assert supported(ops.MUL, vector(I8, 16)) == (False, False)
