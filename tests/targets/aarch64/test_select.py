import itertools
import random
import re

import numpy as np
import pytest

import fmatic as fm
from fmatic.ir import ops
from fmatic.ir.core import constant
from fmatic.ir.evaluate import DTYPES
from fmatic.ir.types import F32, F64, I8, I16, I32, I64, PTR, vector
from fmatic.targets import lookup
from tests.harness.guarded import guarded
from tests.harness.kernels import sample
from tests.harness.machine import (
    assert_matches_interpreter,
    assert_tile_is_right,
    building,
    generated,
    inner_loop,
    mnemonics,
    tile,
    with_four_registers,
)
from tests.harness.running import run_program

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


def test_only_another_pointers_step_goes_between_stores():
    module, builder, (x, y, n) = building([PTR, PTR, I64])

    def step(_, pointers):
        value = builder.load(F64, pointers[0], 8)
        for offset in (8, 24, 40):
            builder.store(pointers[1], value, offset)
        return [builder.offset(pointer, 48) for pointer in pointers]

    builder.counted(n, [x, y], step)
    builder.return_()
    run = generated(module, ARM)
    names = [line.split()[0] for line in inner_loop(run)]
    assert names[:6] == ["ldr", "str", "add", "str", "str", "add"]
    assert_matches_interpreter(run, np.arange(18.0), np.zeros(18), 3)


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


@pytest.mark.parametrize(("element", "lanes"), [(F32, 4), (F32, 2), (F64, 2)], ids=str)
def test_only_sums_of_neighbouring_lanes_are_pairwise(element, lanes):
    evens, odds = tuple(range(0, 2 * lanes, 2)), tuple(range(1, 2 * lanes, 2))
    mixed = (odds[0], *evens[1:]), (evens[0], *odds[1:])
    pairwise = [(evens, odds), mixed, (odds[:2], evens[:2]), ((1,), (0,))]
    for first, second in [*pairwise, (evens, odds[::-1]), (evens[::-1], odds[::-1]), ((1,), (2,))]:
        module, builder, (x, y) = building([PTR, PTR])
        type = vector(element, lanes)
        a, b = (builder.load(type, x, offset) for offset in (0, type.size))
        terms = builder.shuffle(a, b, first), builder.shuffle(a, b, second)
        builder.store(y, builder.apply(ops.FADD, *terms))
        builder.return_()
        run = generated(module, ARM)
        assert ("faddp" in mnemonics(run)) == ((first, second) in pairwise)
        data = 2 ** np.arange(8, dtype=DTYPES[element])
        assert_matches_interpreter(run, data, np.zeros_like(data))


@pytest.mark.parametrize("name", ["aarch64", "neoverse-n1"])
def test_atomic_addition_with_and_without_the_extension(name):
    module, builder, (x, n) = building([PTR, I64], [I64])
    builder.return_(builder.apply(ops.ATOMIC_ADD, x, n))
    run, counter = generated(module, lookup(name)), np.array([5])
    assert ("ldaddal" in mnemonics(run)) == (name != "aarch64")
    assert (run(counter, 3), counter[0]) == (5, 8)


def regrouped(builder, vectors, order):
    """Vectors of the elements in `order`, which counts through all of `vectors`."""
    lanes, made = vectors[0].type.lanes, []
    for wanted in np.reshape(order, (-1, lanes)).tolist():
        result = vectors[0]
        for n, source in enumerate(vectors):
            picks = [lanes + e % lanes if e // lanes == n else i for i, e in enumerate(wanted)]
            result = builder.shuffle(result, source, tuple(picks))
        made.append(result)
    return made


def through_structures(element, members, groups, between=lambda builder, x: None):
    """Splits structures into their members, squares those, and puts them together in reverse."""
    module, builder, (x, y) = building([PTR, PTR])
    type = vector(element, 16 // element.size)
    places = np.arange(members * type.lanes)
    results = []
    for start in range(0, groups * members, members):
        loaded = [builder.load(type, x, 16 * start)]
        between(builder, x)
        loaded += [builder.load(type, x, 16 * (start + n)) for n in range(1, members)]
        split = regrouped(builder, loaded, places.reshape(-1, members).T)
        results.append([builder.apply(ops.FMUL if type.is_float else ops.ADD, v, v) for v in split])
    for group, split in enumerate(results):
        for n, value in enumerate(regrouped(builder, split[::-1], places.reshape(members, -1).T)):
            builder.store(y, value, 16 * (group * members + n))
            between(builder, x)
    builder.return_()
    return module


@pytest.mark.parametrize("members", [2, 3, 4])
@pytest.mark.parametrize("element", [I8, I16, F32, F64], ids=str)
def test_structures_are_split_as_they_are_loaded_and_joined_as_they_are_stored(element, members):
    dtype = DTYPES[element]
    for target, groups in ((ARM, 1), (ARM, 10), (with_four_registers(ARM), 3)):
        run = generated(through_structures(element, members, groups), target)
        names = mnemonics(run)
        assert names.count(f"ld{members}") == names.count(f"st{members}") == groups
        assert groups > 1 or set(names) <= {f"ld{members}", f"st{members}", "add", "fmul"}
        x = guarded(np.arange(groups * members * 16 // element.size).astype(dtype))
        assert_matches_interpreter(run, x, guarded(np.zeros_like(x)))


def test_a_write_among_the_accesses_keeps_them_apart():
    def write(builder, x):
        builder.store(x, builder.apply(ops.FNEG, builder.load(vector(F32, 2), x, 12)), 12)

    run = generated(through_structures(F32, 2, 1, write), ARM)
    assert not {"ld2", "st2"} & set(mnemonics(run))
    assert_matches_interpreter(run, np.arange(8, dtype="f4"), np.zeros(8, "f4"))


@pytest.mark.parametrize(
    ("element", "size", "wanted", "unwanted"),
    [("f32", 2, "ld4 st4", "zip1"), ("f64", 3, "ldp", "ld1r"), ("f64", 7, "ldp stp", r"q.*\[sp")],
)
def test_small_products_use_the_accesses_that_suit_them(element, size, wanted, unwanted):
    stack = f"{element}[64,{size},{size}]"
    made = fm.compile("nij,njk->nik", stack, stack, target="neoverse-n1")
    assert set(wanted.split()) <= set(made.asm.split())
    assert not re.search(unwanted, made.asm)
    a, b = map(guarded, sample(2, 64, size, size, dtype="i4").astype(f"float{element[1:]}"))
    assert np.array_equal(run_program(made.program, made.target, a, b), a @ b)
