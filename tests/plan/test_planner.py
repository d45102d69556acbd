"""Every plan that the search can think of computes what the plain loops do."""

import random

import numpy as np
import pytest

from fmatic.frontends.einsum.program import einsum_program
from tests.harness.guarded import guarded
from tests.harness.passes import with_options
from tests.harness.running import run_program
from tests.harness.schedules import NthBest

TYPES = {"f4": "f32", "f8": "f64", "c8": "c64", "c16": "c128"}
SUBSCRIPTS = [
    "nij,njk->nik",
    "nij,nkj->nik",
    "nji,njk->nki",
    "nij,nj->ni",
    "ni,ni->n",
    "nij,nij->ni",
    "ni,nj->nij",
    "nij,n->nji",
    "ij,njk->nik",
    "nij,njk,nlk->nil",
    "ai,bj,nij->nab",
    "in,jn->ij",
    "nii,nj->jn",
    "n,n->",
    "in,n->i",
    "n,jni,jn->nj",
]


def check_einsum(seed, target):
    rng, numbers = random.Random(seed), np.random.default_rng(seed)
    subscripts, dtype = SUBSCRIPTS[seed % len(SUBSCRIPTS)], rng.choice(["f4", "f8"] * 2 + [*TYPES])
    extents = {label: rng.choice([2, 2, 3, 3, 4, 5, 6, 7, 9, 17]) for label in "ijklab"}
    extents["n"] = rng.choice([0, 1, 5, 19, 70])
    fixed = {label for label in extents if label != "n" and rng.random() < 0.9}
    fixed |= {"n"} if extents["n"] and rng.random() < 0.3 else set()
    terms = subscripts.split("->")[0].split(",")
    shapes = [",".join(str(extents[x]) if x in fixed else x for x in term) for term in terms]
    program = einsum_program(subscripts, *(f"{TYPES[dtype]}[{shape}]" for shape in shapes))
    # Small integers keep every order of summation exact.
    arrays = [numbers.integers(-4, 5, [extents[x] for x in term]).astype(dtype) for term in terms]
    if dtype[0] == "c":
        arrays = [
            array + 1j * numbers.integers(-4, 5, array.shape).astype(dtype) for array in arrays
        ]
    rival = rng.choice([0, rng.randrange(1000)])
    side = rng.choice(["start", "end"])
    with with_options(schedule=NthBest(rival)):
        result = run_program(program, target, *(guarded(array, side) for array in arrays))
    np.testing.assert_array_equal(result, np.einsum(subscripts, *arrays))


@pytest.mark.parametrize("seed", range(60))
def test_any_plan_for_an_einsum(seed, target):
    check_einsum(seed, target)
