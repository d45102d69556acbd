"""Whole random programs, against the interpreter."""

import pytest

from tests.harness.machine import with_four_registers
from tests.harness.programs import assert_agrees, random_module
from tests.harness.running import compiled


@pytest.mark.parametrize("seed", range(12))
def test_random_programs(seed, target):
    assert_agrees(compiled(random_module(seed), target, "main", optimise=False), seed)


@pytest.mark.parametrize("seed", range(25, 37))
def test_random_programs_with_four_registers(seed, target):
    target = with_four_registers(target)
    assert_agrees(compiled(random_module(seed), target, "main", optimise=False), seed)


def test_compiling_twice_gives_the_same_bytes(target):
    first, second = (compiled(random_module(3), target, "main", optimise=False) for _ in range(2))
    assert first.code.image == second.code.image
