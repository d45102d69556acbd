"""Loops whose lanes branch, leave early or fail a check do what the plain loops do, in any plan."""

import numpy as np
import pytest

import fmatic as fm
from fmatic.ir import remarks
from fmatic.pipeline import driver
from fmatic.plan.schedule.steps import Unroll, Vectorise
from fmatic.targets import lookup as target_named
from tests.harness.guarded import guarded
from tests.harness.passes import with_options
from tests.harness.running import CheckFailed, run_program
from tests.harness.schedules import NthBest


def branches(x, k, out):
    for i in range(len(out)):
        if x[i] > 0.5:
            out[i] = x[i] * 2
        elif k[i] > 3:
            out[i] = np.sqrt(x[i]) + x[0]


def escape_time(x, k, out):
    for i in range(len(out)):
        z, steps = 0.0, 0
        while z < 4 and steps < 20:
            z = z * z + x[i]
            steps += 1
        out[i] = z + steps


def first_above(x, k, out):
    for i in range(len(out)):
        found = -1.0
        for j in range(len(x)):
            if k[j] == 2:
                continue
            if x[j] > x[i]:
                found = x[j]
                break
        out[i] = found


def ragged(x, k, out):
    for i in range(len(out)):
        total = 1.0
        for j in range(k[i]):
            total = total * x[i] + j
            if total > 9:
                break
        out[i] = total


def nested_exits(x, k, out):
    for i in range(len(out)):
        total, a = x[i], 0
        while a < k[i]:
            a += 1
            for b in range(a):
                total += b
                if total > 12:
                    break
            else:
                continue
            total = -total
            break
        if total == x[i]:
            continue
        out[i] = total


def loop_in_a_branch_before_an_exit(x, k, out):
    for i in range(len(out)):
        total = x[i]
        for j in range(4):
            if total > 3:
                break
            if k[i] > j:
                while total < x[j]:
                    total += 0.25
            total *= 1.5
            if total < 0.4:
                break
        out[i] = total


def lookup(x, k, out):
    for i in range(len(out)):
        j = int(x[i] * len(x))
        out[i] = x[j] - x[j // 2] * x[i] + np.sqrt(x[i])


def divided(x, k, out):
    for i in range(len(out)):
        if k[i] != 0:
            out[i] = (i + 50) // k[i] + x[i]


def sorted_three(x, k, out):
    for i in range(len(out)):
        t = np.empty(6)
        for j in range(6):
            t[j] = x[i] * (j - 2) ** 2
        t[k[i] % 6] = 7.0
        out[i] = t[(k[i] + 1) % 6] + t[0] + t[5]


def extremes(x, k, out):
    for i in range(len(out)):
        most, count = 0, 0
        for j in range(len(x)):
            if x[j] < x[i]:
                most, count = max(most, k[j] + j), count + 1
        out[i] = most * 1000 + count


def triangle(x, k, out):
    for i in range(len(out)):
        total = 0.0
        for j in range(i):
            total += x[j] * x[i]
        out[i] = total


KERNELS = [
    branches,
    escape_time,
    first_above,
    ragged,
    nested_exits,
    loop_in_a_branch_before_an_exit,
    lookup,
    divided,
]
KERNELS += [sorted_three, extremes, triangle]


def program_of(function):
    return fm.kernel(function).program(["f64[n]", "i64[n]", "f64[n]"])


def inputs(size):
    rng = np.random.default_rng(size)
    return rng.random(size), rng.integers(0, 8, size), np.full(size, -5.0)


@pytest.mark.parametrize("rival", [0, 1, 3])
@pytest.mark.parametrize("function", KERNELS)
def test_any_plan_gives_pythons_answer(function, rival, target):
    x, k, expected = inputs(37)
    out = guarded(expected, "end")
    with with_options(schedule=NthBest(rival)):
        run_program(program_of(function), target, guarded(x, "end"), guarded(k, "end"), out)
    function(x, k, expected)
    np.testing.assert_array_equal(out, expected)


@pytest.mark.parametrize("function", [branches, escape_time, ragged, lookup])
def test_divergent_loops_are_put_in_lanes(function):
    with remarks.collecting() as found:
        driver.optimise(program_of(function).module, target_named("avx512"))
    assert any("lanes over i" in remark.text for remark in found if remark.topic == "plan")


@pytest.mark.parametrize("place", [0, 5, 18, 36])
def test_a_failed_check_leaves_what_came_before_it(place, target):
    x, k, expected = inputs(37)
    x[place:] = np.where(np.arange(37 - place) % 3, x[place:] / 40, 3.0)
    out = expected.copy()
    with pytest.raises(CheckFailed):
        run_program(program_of(lookup), target, x, k, out)
    with pytest.raises(IndexError):
        lookup(x, k, expected)
    np.testing.assert_array_equal(out, expected)


@pytest.mark.parametrize("function", KERNELS)
def test_several_vectors_under_one_mask(function, target):
    width = target.vector_sizes[-1] // 8
    wide = (Vectorise(("i",), width), Unroll("i", 4))
    x, k, expected = inputs(75)
    out = guarded(expected, "end")
    with with_options(schedule=lambda offer: wide if offer.is_legal(wide) else None):
        run_program(program_of(function), target, guarded(x, "end"), guarded(k, "end"), out)
    function(x, k, expected)
    np.testing.assert_array_equal(out, expected)
