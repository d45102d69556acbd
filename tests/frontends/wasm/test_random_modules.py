"""Seeded random modules agree with Wasmtime."""

import os

import numpy as np
import pytest

from tests.harness.wasm import Pair, on_each_target
from tests.harness.wasm_modules import ARGUMENTS, PAGE, random_module

SEEDS = range(int(os.environ.get("FMATIC_TEST_CASES", 12)))


@pytest.mark.parametrize("seed", SEEDS)
@on_each_target
def test_values_memory_and_traps_agree(seed, machine):
    pair = Pair(random_module(f"{seed} {machine}"), target=machine)
    pair.write(0, np.random.default_rng(seed).integers(0, 256, PAGE, np.uint8))
    for arguments in ARGUMENTS:
        pair.agree("main", *arguments)
