import dataclasses

import numpy as np
import pytest

from fmatic.codegen.summary import CodeSummary
from fmatic.ir import ops, remarks
from fmatic.ir.types import F32, F64, I64, PTR, vector
from fmatic.targets import lookup
from tests.harness.machine import (
    assert_matches_interpreter,
    assert_tile_is_right,
    building,
    generated,
    inner_loop,
    instructions,
    tile,
    with_four_registers,
)


@pytest.mark.parametrize(
    ("name", "lanes", "rows", "columns"),
    [("avx2", 4, 4, 3), ("avx2", 4, 6, 2), ("avx512", 8, 30, 1), ("avx512", 8, 15, 2)],
)
def test_a_full_tile_goes_round_without_a_copy(name, lanes, rows, columns):
    run = generated(tile(F64, lanes, rows, columns), lookup(name))
    assert not [line for line in inner_loop(run) if "rsp" in line or "vmovaps" in line]
    assert_tile_is_right(run, F64, lanes, rows, columns)


@pytest.mark.parametrize("depth", [0, 1, 4])
def test_a_tile_far_too_large_is_still_right(depth, target):
    lanes = min(target.vector_sizes[-1] // 4, 8)
    run = generated(tile(F32, lanes, 7, 6), with_four_registers(target))
    assert_tile_is_right(run, F32, lanes, 7, 6, depth)


@pytest.mark.parametrize("type", [I64, F64, vector(F32, 4)], ids=str)
@pytest.mark.parametrize("count", [2, 4, 9])
def test_carried_values_that_change_places(type, count, target):
    module, builder, (x, n) = building([PTR, I64])
    values = [builder.load(type, x, at * type.size) for at in range(count)]
    for at, value in enumerate(builder.counted(n, values, lambda _, v: [*v[1:], v[0]])):
        builder.store(x, value, at * type.size)
    builder.return_()
    run = generated(module, with_four_registers(target))
    assert_matches_interpreter(run, np.arange(count * 8, dtype="f4"), 5)


def used_twice(*, overwritten):
    """Eight values, each used in one chain and then again in its continuation."""
    module, builder, (x, total) = building([PTR, F64], [F64])
    values = [builder.load(F64, x, 8 * at) for at in range(8)]
    if overwritten:
        for at in range(8):
            builder.store(x, total, 8 * at)
    for value in values * 2:
        total = builder.apply(ops.FSUB, builder.apply(ops.FMUL, total, value), total)
    builder.return_(total)
    return module


def test_an_unchanged_load_is_its_own_spill_slot(target):
    target = dataclasses.replace(with_four_registers(target), folding="never")
    run = generated(used_twice(overwritten=False), target)
    assert not any("sp" in line for line in instructions(run))
    assert_matches_interpreter(run, np.arange(2.0, 10.0), 3.0)


@pytest.mark.x86
def test_an_overwritten_load_is_spilled_and_its_reload_folds(target):
    run = generated(used_twice(overwritten=True), with_four_registers(target))
    assert any(line.startswith("vmulsd") and "rsp" in line for line in instructions(run))
    assert_matches_interpreter(run, np.arange(2.0, 10.0), 3.0)


def test_what_only_passes_a_loop_is_spilled_outside_it(target):
    module, builder, (x, n) = building([PTR, I64])
    passing = [builder.load(F64, x, 8 * at) for at in range(40)]

    def step(_, carried):
        return [builder.apply(ops.FMUL, value, passing[2]) for value in carried]

    for at, value in enumerate([*builder.counted(n, passing[:6], step), *passing]):
        builder.store(x, value, 8 * at)
    builder.return_()
    run = generated(module, target)
    assert len(inner_loop(run)) == 6 + 2
    assert_matches_interpreter(run, np.arange(46.0), 3)


def test_each_loop_is_summarised():
    with remarks.collecting() as said:
        generated(tile(F64, 4, 4, 3), lookup("znver3"))
    outside, loop = (remark for remark in said if isinstance(remark, CodeSummary))
    assert (outside.depth, loop.depth) == (0, 1)
    assert (loop.vector_registers, loop.spills, loop.reloads) == (16, 0, 0)
    assert (loop.cost.cycles, loop.cost.bottleneck) == (6, "fma")
    assert loop.cost.bounds["recurrence"] == 4
