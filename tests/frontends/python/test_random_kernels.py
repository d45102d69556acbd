"""Random kernels without flags give the bits that Python gives. FMATIC_FUZZ_SEEDS runs more."""

import os

import pytest

from tests.harness.kernels import check
from tests.harness.random_kernels import from_text, random_kernel

SEEDS = range(*map(int, os.environ.get("FMATIC_FUZZ_SEEDS", "20").split(":")))


@pytest.mark.parametrize("seed", SEEDS)
def test_matches_python(seed):
    text, arguments = random_kernel(seed)
    print(text)
    check(from_text(text, f"<kernel {seed}>"), *arguments, raises=...)
