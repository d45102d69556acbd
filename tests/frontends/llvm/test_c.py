import os
from pathlib import Path

import numpy as np
import pytest

from fmatic.runtime.platform.host import host_features
from tests.harness.clang import assert_same_bits, load_c, reference
from tests.harness.random_c import Jumps

FEATURES = Path(__file__).with_name("features.c")
SEEDS = int(os.environ.get("FMATIC_TEST_SEEDS", "8"))


def arguments(n):
    numbers = np.random.default_rng(n)
    return n, numbers.integers(-999, 999, 64, np.int32), numbers.uniform(-1, 1, 64)


@pytest.mark.parametrize(
    ("flags", "suffix"),
    [("-O0 -g", ".ll"), ("-O1 -fno-discard-value-names", ".ll"), ("-O3 -g -march=native", ".bc")],
)
def test_the_features_of_c(flags, suffix, tmp_path):
    if "fma" not in host_features():
        flags = flags.replace("-march=native", "")
    library = load_c(tmp_path, FEATURES, "-fno-pic", *flags.split(), suffix=suffix)
    expected = reference(tmp_path, FEATURES)
    assert len(library) == FEATURES.read_text().count("\nTEST(")
    for compiled in library.values():
        for n in (1, 2, 17, 60):
            assert_same_bits(compiled, expected, arguments(n))


@pytest.mark.parametrize("level", ["-O0", "-O1", "-O2"])
def test_tangled_control(level, tmp_path):
    source = tmp_path / "jumps.c"
    source.write_text("".join(Jumps(seed).function(f"f{seed}") for seed in range(SEEDS)))
    expected = reference(tmp_path, source)
    for compiled in load_c(tmp_path, source, level).values():
        for n in (0, 1, 5, 20):
            assert_same_bits(compiled, expected, arguments(n))


@pytest.mark.parametrize("level", ["-O0", "-O2"])
def test_many_cases_that_fall_through(level, tmp_path):
    source = tmp_path / "cases.c"
    cases = "".join(
        f"case {n}: k[{n % 64}] += k[1] ^ {n}; {'break;' * (n % 9 == 0)}" for n in range(150)
    )
    source.write_text(
        f"int f(int n, int *k, double *x) {{ switch (n) {{ {cases} }} return k[2]; }}"
    )
    compiled, expected = load_c(tmp_path, source, level)["f"], reference(tmp_path, source)
    for n in (0, 1, 64, 149, 150):
        assert_same_bits(compiled, expected, arguments(n))
