"""Whatever steps the planner calls legal give the bits of its own, and can be replayed."""

import os
import random

import numpy as np
import pytest

import fmatic as fm
from fmatic.frontends.einsum.program import einsum_program
from fmatic.ir.printer import to_text
from fmatic.pipeline import driver
from fmatic.pipeline.options import Options
from tests.harness.guarded import guarded
from tests.harness.passes import with_options
from tests.harness.running import TARGETS, run_program
from tests.harness.schedules import RandomSteps

SEEDS = range(*map(int, os.environ.get("FMATIC_TEST_SCHEDULES", "0:24").split(":")))


def product_with_two_results(a, b, c, d):
    for i in range(c.shape[0]):
        for j in range(c.shape[1]):
            s = c[i, j]
            for k in range(a.shape[1]):
                s += a[i, k] * b[k, j]
            c[i, j] = s
            d[i, j] = max(s, 0.0)


def chain(a, b, c, d):
    for i in range(c.shape[0]):
        t = np.zeros(3)
        scale = a[i, 0] * c[i, 0]
        for u in range(3):
            for k in range(a.shape[1]):
                t[u] += a[i, k] * b[k, 0] + u
        for j in range(c.shape[1]):
            c[i, j] = t[0] * scale + t[2] * j
            d[i, j] = t[1]


def branches(a, b, c, d):
    for i in range(c.shape[0]):
        for j in range(c.shape[1]):
            s, count = 0.0, 0
            for k in range(a.shape[1]):
                if a[i, k] > b[k, j]:
                    s += a[i, k] / b[k, j]
                    count += 1
            if count > 1:
                c[i, j] = s
            d[i, j] = count


def sums_of_sums(a, b, c, d):
    for i in range(c.shape[0]):
        total = 0.0
        for j in range(c.shape[1]):
            s = 0.0
            for k in range(a.shape[1]):
                s += a[i, k] * b[k, j]
            total += s * s
            d[i, j] = total
        for j in range(c.shape[1]):
            c[i, j] = total


def one_number(a, b, c, d):
    total = 0.0
    for k in range(b.shape[0]):
        for j in range(b.shape[1]):
            total += np.sqrt(b[k, j] * b[k, j] + 1)
    for i in range(c.shape[0]):
        for j in range(c.shape[1]):
            d[i, j] = total + c[i, j]


KERNELS = [product_with_two_results, chain, branches, sums_of_sums, one_number]
SUBSCRIPTS = [
    "ik,kj->ij",
    "nik,njk->nij",
    "ikn,kjn->ijn",
    "nij,nj->ni",
    "kj,k->j",
    "ai,bj,nij->nab",
    "nijk->n",
]


def case(seed):
    """A program whose extents are each compiled in or not, and arguments for it."""
    source, numbers = random.Random(seed), np.random.default_rng(seed)
    sizes = {label: source.choice([1, 2, 3, 4, 7, 8, 12, 19, 33]) for label in "nijkab"}
    words = {x: str(n) if source.random() < 0.5 else x for x, n in sizes.items()}
    kind = [*KERNELS, *SUBSCRIPTS][seed % (len(KERNELS) + len(SUBSCRIPTS))]
    terms = kind.split("->")[0].split(",") if kind in SUBSCRIPTS else ["ik", "kj", "ij", "ij"]
    element = source.choice(["f32", "f64"] + ["c64", "f16"] * (kind in SUBSCRIPTS))
    if kind in SUBSCRIPTS:
        sizes |= {x: 0 for x in sizes if words[x] == x and source.random() < 0.05}
    types = [f"{element}[{','.join(words[x] for x in term)}]" for term in terms]
    dtype = np.dtype({"f32": "f4", "f64": "f8", "c64": "c8", "f16": "f2"}[element])
    arrays = [numbers.standard_normal([sizes[x] for x in term]).astype(dtype) for term in terms]
    if kind in SUBSCRIPTS:
        return einsum_program(kind, *types), arrays
    return fm.kernel(kind, fastmath=source.random() < 0.4).program(types), arrays


def outcome(program, target, arrays, schedule):
    copies = [guarded(array, "end") for array in arrays]
    with with_options(schedule=schedule):
        result = run_program(program, target, *copies)
    return [*copies, result]


@pytest.mark.parametrize("seed", SEEDS)
def test_a_random_schedule_changes_no_bit(seed, target):
    seed += 100_000 * TARGETS.index(target.name)
    program, arrays = case(seed)
    planned = driver.optimise(program.module, target, Options(schedule=RandomSteps(seed)))
    replayed = driver.optimise(program.module, target, Options(schedule=planned.schedule))
    assert to_text(replayed) == to_text(planned), planned.schedule
    found, usual, plain = (
        outcome(program, where, arrays, schedule)
        for where, schedule in [(target, planned.schedule), (target, ""), (None, "")]
    )
    for a, b, c in zip(found, usual, plain, strict=True):
        np.testing.assert_array_equal(a, b, planned.schedule)
        if a is not None:
            np.testing.assert_allclose(a, c, atol=2e3 * np.finfo(a.dtype).eps, rtol=1e-3)
