import itertools
import random

import numpy as np
import pytest

import fmatic as fm
from fmatic.ir import ops
from fmatic.ir.core import constant
from fmatic.ir.types import F32, F64, I8, I16, I32, I64, PTR, vector
from fmatic.targets import lookup
from tests.harness.guarded import guarded
from tests.harness.machine import (
    assert_matches_interpreter,
    assert_tile_is_right,
    building,
    generated,
    inner_loop,
    mnemonics,
    tile,
)

ARM = lookup("aarch64")


@pytest.mark.parametrize(
    ("operands", "mnemonic"),
    [
        ("%a, %b, %c", "fmadd"),
        ("%a, %b, %z", "fnmsub"),
        ("%x, %b, %c", "fmsub"),
        ("%b, %x, %z", "fnmadd"),
    ],
)
def test_negations_choose_the_fma(operands, mnemonic):
    source = f"""
    function @f(%a: f64, %b: f64, %c: f64) -> f64 {{
      %x: f64 = fneg %a
      %z: f64 = fneg %c
      %r: f64 = fma {operands}
      return %r
    }}"""
    run = generated(source, ARM)
    assert mnemonics(run) == [mnemonic]
    for values in ((2.0, 3.0, 5.0), (1.0, 1.0, 1.0), (1.0, 1.0, -1.0)):
        assert run(*values).tobytes() == np.float64(run.oracle(*values)).tobytes()


@pytest.mark.parametrize("element", [I8, I16, I32, I64, F32, F64], ids=str)
@pytest.mark.parametrize("merge", ["ld1r", "ld1", "ldr"])
def test_a_load_merges_into_a_move_between_lanes_and_keeps_its_width(element, merge):
    module, builder, (x, y) = building([PTR, PTR])
    type = vector(element, 16 // element.size)
    whole = builder.load(type, y) if merge == "ld1" else constant(type, 0)
    scalar = builder.load(element, x)
    if merge == "ld1r":
        builder.store(y, builder.splat(scalar, type.lanes))
    else:
        builder.store(y, builder.insert(whole, scalar, int(merge == "ld1")))
    builder.return_()
    run = generated(module, ARM)
    narrow = ["movi", "ld1"] if element.size < 4 else ["ldr"]
    wanted = {"ld1r": ["ld1r"], "ld1": ["ldr", "ld1"], "ldr": narrow}[merge]
    assert [name for name in mnemonics(run) if name != "mov"] == [*wanted, "str"]
    data = guarded(np.arange(1, element.size + 1, dtype="u1"))
    assert_matches_interpreter(run, data, np.full(16, 7, "u1"))


def test_a_tile_loads_its_factors_as_vectors_and_steps_as_it_loads():
    run = generated(tile(F32, 4, 4, 4), ARM)
    names = [line.split()[0] for line in inner_loop(run)]
    assert sorted(names) == ["b.ne", *["fmla"] * 16, "ldp", "ldp", "ldr", "subs"]
    assert_tile_is_right(run, F32, 4, 4, 4)


def test_a_product_is_planned_for_factors_in_lanes():
    text = fm.compile("ij,jk", "f32[32,32]", "f32[32,32]", target="neoverse-n1").asm
    assert all(f".s[{lane}]" in text for lane in range(4))
    assert "ldr s" not in text
    assert "q" not in [line.split()[1][0] for line in text.splitlines() if "[sp" in line]


@pytest.mark.parametrize("seed", range(12))
def test_accesses_are_joined_only_where_nothing_between_them_matters(seed):
    """Two pointers into one array, with factors, copies and steps in any order."""
    rng, type = random.Random(seed), vector(F64, 2)
    module, builder, (x, y, n) = building([PTR, PTR, I64])

    def step(_, carried):
        *pointers, total = carried
        values = [total]
        for _ in range(40):
            pointer, offset = rng.choice(pointers), 8 * rng.randrange(6) + rng.choice([0, 0, 1032])
            action = rng.randrange(6)
            if action == 0:
                builder.store(pointer, rng.choice(values[-2:]), offset)
            elif action == 1:
                values.append(builder.load(type, pointer, offset))
            else:
                factor = builder.splat(builder.load(F64, pointer, offset), 2)
                values.append(
                    builder.apply(ops.FMA, factor, constant(type, 0.25), rng.choice(values))
                )
        for value in values[1:]:
            total = builder.apply(ops.FMA, constant(type, 0.0625), value, total)
        return [*[builder.offset(pointer, 16) for pointer in pointers], total]

    builder.store(x, builder.counted(n, [x, y, constant(type, 1)], step)[-1])
    builder.return_()
    run = generated(module, ARM)
    ours, theirs = np.arange(1.0, 200.0), np.arange(1.0, 200.0)
    run(ours, ours[1:], 3)
    run.oracle(theirs, theirs[1:], 3)
    np.testing.assert_array_equal(ours, theirs)


def test_every_shuffle_of_four_lanes():
    cases = list(itertools.product(range(8), repeat=4))[::3]
    module, builder, (x, y) = building([PTR, PTR])
    a, b = (builder.load(vector(I32, 4), x, offset) for offset in (0, 16))
    for at, picks in enumerate(cases):
        builder.store(y, builder.shuffle(a, b, picks), 16 * at)
    builder.return_()
    results = np.zeros((len(cases), 4), "i4")
    generated(module, ARM)(np.arange(8, dtype="i4"), results)
    np.testing.assert_array_equal(results, cases)


@pytest.mark.parametrize("name", ["aarch64", "neoverse-n1"])
def test_atomic_addition_with_and_without_the_extension(name):
    module, builder, (x, n) = building([PTR, I64], [I64])
    builder.return_(builder.apply(ops.ATOMIC_ADD, x, n))
    run, counter = generated(module, lookup(name)), np.array([5])
    assert ("ldaddal" in mnemonics(run)) == (name != "aarch64")
    assert (run(counter, 3), counter[0]) == (5, 8)
