"""Random nests keep their results, their errors, and the memory that an error leaves.

Set FMATIC_TEST_SEEDS for a longer run.
"""

import os

import pytest

from fmatic.opt.loops.canonical.array_contraction import shrink_buffers
from fmatic.opt.loops.canonical.counting import count_loops
from fmatic.opt.loops.canonical.distribution import distribute_loops
from fmatic.opt.loops.canonical.fusion import fuse_loops
from fmatic.opt.loops.canonical.inductions import replace_inductions
from fmatic.opt.loops.canonical.interchange import sink_summed_loops
from fmatic.opt.loops.canonical.unrolling import unroll_accumulating, unroll_vectors
from fmatic.opt.loops.canonical.unswitching import drop_entry_tests, unswitch
from fmatic.opt.loops.checks.peeling import split_edges
from fmatic.opt.loops.checks.range_folding import decide_by_ranges
from fmatic.opt.loops.checks.versioning import version_loops
from fmatic.opt.loops.reductions.promotion import carry_accumulators
from fmatic.opt.scalar.simplify import simplify
from tests.harness.nests import assert_keeps_meaning
from tests.harness.passes import prepare_nests
from tests.harness.programs import assert_agrees, interpreted, random_module

SEEDS = int(os.environ.get("FMATIC_TEST_SEEDS", "40"))
PASSES = (
    *(replace_inductions, unroll_vectors, decide_by_ranges, split_edges, version_loops),
    *(drop_entry_tests, unswitch, distribute_loops, sink_summed_loops, fuse_loops, fuse_loops),
    *(shrink_buffers, unroll_accumulating, carry_accumulators),
)


def prepare(function):
    simplify(function)
    prepare_nests(function)


def run_untidily(function):
    """No pass may depend on `simplify` having run before it."""
    count_loops(function)
    for run in PASSES:
        run(function)


@pytest.mark.parametrize("seed", range(SEEDS))
def test_nests(seed):
    assert_keeps_meaning(seed, prepare, inputs=2)


@pytest.mark.parametrize("seed", range(SEEDS, SEEDS * 3 // 2))
def test_nests_without_simplifying(seed):
    assert_keeps_meaning(seed, run_untidily, inputs=2)


@pytest.mark.parametrize("seed", range(SEEDS // 2))
def test_programs_of_every_operation(seed):
    module = random_module(seed)
    for function in module.functions.values():
        prepare(function)
    assert_agrees(interpreted(module), seed)
