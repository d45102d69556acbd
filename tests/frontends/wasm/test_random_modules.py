"""Seeded random modules agree with Wasmtime, and damaged ones get a clear error."""

import os
import random
from contextlib import suppress

import numpy as np
import pytest

import fmatic as fm
from tests.harness.wasm import Pair, load, on_each_target, wasmtime
from tests.harness.wasm_modules import PAGE, random_module

SEEDS = range(int(os.environ.get("FMATIC_TEST_CASES", 12)))
# The addresses that loops start from: apart, overlapping, and running off either end.
ARGUMENTS = [(4096, 8214), (4100, 4126), (PAGE - 40, 4127), (512, PAGE - 34), (8, 30), (-8, 30)]


@pytest.mark.parametrize("seed", SEEDS)
@on_each_target
def test_values_memory_and_traps_agree(seed, machine):
    pair = Pair(random_module(f"{seed} {machine}"), target=machine)
    pair.write(0, np.random.default_rng(seed).integers(0, 256, PAGE, np.uint8))
    for arguments in ARGUMENTS:
        pair.agree("main", *arguments)


def damaged(data, source):
    data = bytearray(data)
    for _ in range(source.choice([1, 1, 1, 2, 8])):
        at, byte = source.randrange(len(data)), source.randrange(256)
        nearby = [data[at] ^ 1 << source.randrange(8)]
        data[at : at + 1] = source.choice([[byte], nearby, nearby, [], [data[at], byte]])
    return bytes(data[: source.randrange(len(data))] if source.random() < 0.05 else data)


@pytest.mark.parametrize("seed", SEEDS[: len(SEEDS) // 4])
def test_a_damaged_module_compiles_or_is_refused(seed):
    """Nothing is run, since a changed loop need not end."""
    source, outcomes = random.Random(seed), set()
    data = wasmtime.wat2wasm(random_module(seed, statements=1))
    for _ in range(100):
        outcome = "refused"
        with suppress(fm.CompileError, fm.Trap):
            outcome = "compiled" if dict(load(damaged(data, source))) else "empty"
        outcomes.add(outcome)
    assert outcomes >= {"refused", "compiled"}
