import re

import numpy as np
import pytest

from fmatic.ir import ops
from fmatic.ir.core import constant
from fmatic.ir.types import F32, I32, I64, PTR, vector
from fmatic.targets import lookup
from tests.harness.machine import (
    assert_matches_interpreter,
    building,
    generated,
    inner_loop,
    instructions,
)

pytestmark = pytest.mark.x86

FLOATS, PAIRS = vector(F32, 8), vector(I32, 8)


def numbers(count):
    return np.random.default_rng(0).integers(1, 9, count).astype("f4")


def paired_tile(rows, columns):
    """Each sum takes two dependent FMAs a step, written pair by pair after all the converts."""
    module, builder, (a, b, c, depth) = building([PTR, PTR, PTR, I64])

    def parities(pointer, count):
        odd = [builder.load(FLOATS, pointer, 64 * at) for at in range(count)]
        even = [builder.load(PAIRS, pointer, 64 * at + 32) for at in range(count)]
        return odd, [builder.convert(ops.SITOFP, value, FLOATS) for value in even]

    def step(_, sums):
        left, right = parities(a, rows), parities(b, columns)
        for at in range(rows * columns):
            for x, y in zip(left, right, strict=True):
                sums[at] = builder.apply(ops.FMA, x[at // columns], y[at % columns], sums[at])
        return sums

    for at, value in enumerate(
        builder.counted(depth, [constant(FLOATS, 0)] * (rows * columns), step)
    ):
        builder.store(c, value, 32 * at)
    builder.return_()
    return module


def test_dependent_fmas_are_grouped_by_parity_without_a_spill():
    run = generated(paired_tile(4, 3), lookup("arrowlake"))
    loop = inner_loop(run)
    sums = [re.search(r"ymm\d+", line)[0] for line in loop if line.startswith("vfmadd231")]
    assert len(set(sums[:12])) == len(set(sums[12:])) == 12
    assert not any("rsp" in line or line.startswith("vmovaps") for line in loop)
    run = generated(paired_tile(4, 3), lookup("avx2"))
    assert_matches_interpreter(run, numbers(64), numbers(48), numbers(96), 3)


def test_results_are_finished_one_by_one_where_all_would_not_fit(target):
    module, builder, (x, y) = building([PTR, PTR])
    module.functions["f"].noalias = {x, y}
    values = [builder.load(FLOATS, x, 32 * at) for at in range(50)]
    for code in (ops.FMUL, ops.FADD):
        values = [builder.apply(code, value, value) for value in values]
    for at, value in enumerate(values):
        builder.store(y, value, 32 * at)
    builder.return_()
    run = generated(module, target)
    assert not any("rsp" in line for line in instructions(run))
    assert_matches_interpreter(run, numbers(400), numbers(400))


def test_loads_stay_above_stores_that_may_alias_whatever_the_pressure(target):
    module, builder, (x, y) = building([PTR, PTR])
    values = [builder.load(FLOATS, x, 32 * at) for at in range(40)]
    for at, value in enumerate(reversed(values)):
        builder.store(y, builder.apply(ops.FADD, value, value), 32 * at)
    builder.return_()
    data = numbers((40, 8))
    expected = 2 * data[::-1]
    generated(module, target)(data, data)
    np.testing.assert_array_equal(data, expected)


def test_chains_stay_interleaved_when_only_invariants_lack_registers():
    module, builder, (x, n) = building([PTR, I64])
    invariants = [builder.load(FLOATS, x, 32 * at) for at in range(20)]

    def step(*_):
        sums = [builder.load(FLOATS, x, 32 * at) for at in range(4)]
        for factor in invariants:
            sums = [builder.apply(ops.FMA, total, factor, total) for total in sums]
        for at, total in enumerate(sums):
            builder.store(x, total, 32 * at)
        return []

    builder.counted(n, [], step)
    builder.return_()
    run = generated(module, lookup("avx2"))
    sums = [line.split()[1] for line in inner_loop(run) if line.startswith("vfmadd")]
    assert all(len(set(sums[at : at + 4])) == 4 for at in range(0, 80, 4))
    assert_matches_interpreter(run, numbers(160) / 64, 2)
