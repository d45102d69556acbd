import os
import random
from pathlib import Path

import numpy as np
import pytest

from fmatic.runtime.host import host_features
from tests.harness.clang import assert_same_bits, load_c, reference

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
    for name, compiled in library.items():
        for n in (1, 2, 17, 60):
            status = [np.zeros(1, np.int32)] * (name == "scratch")  # a run-time size can fail
            assert_same_bits(compiled, expected, [*arguments(n), *status])


class Jumps:
    """Random C whose control is tangled, but reducible."""

    def __init__(self, seed):
        self.random = random.Random(seed)
        self.labels = 0

    def value(self):
        a, b = self.random.choices("abc", k=2)
        forms = [f"{a} + {b} * 3", f"k[{a} & 63] ^ {b}", f"({a} >> 2) + n", f"{a} < {b} ? n : {b}"]
        return f"({self.random.choice(forms)})"

    def test(self):
        return f"{self.value()} % {self.random.randint(2, 5)} == 1"

    def block(self, depth, exits):
        count = self.random.randint(1, 3)
        return "{" + " ".join(self.statement(depth, exits) for _ in range(count)) + "}"

    def statement(self, depth, exits):
        self.labels += 1
        i, kind = f"i{self.labels}", self.random.randrange(11 if depth else 4)

        def inner(*more):
            return self.block(depth - 1, [*exits, *more])

        loop = ("break", "continue")
        return [
            lambda: f"{self.random.choice('abc')} = {self.value()};",
            lambda: f"x[{self.value()} & 63] += {self.value()} & 255;",
            lambda: f"k[{self.value()} & 63] = {self.value()};",
            lambda: f"if ({self.test()}) {self.random.choice(exits)};",
            lambda: f"if ({self.test()} && {self.test()}) {inner()} else {inner()}",
            lambda: f"if ({self.test()} || {self.test()}) {inner()}",
            lambda: f"for (int {i} = 0; {i} < n; {i}++) {{ a += {i}; {inner(*loop)} }}",
            lambda: f"{{ unsigned {i} = b & 3; do {inner(*loop)} while ({i}--); }}",
            lambda: f"for (long {i} = n; {i} > 0; {i} -= 2) x[{i}] += x[{i} + (c & 3)];",
            lambda: f"{inner('goto ' + i)} {i}:;",
            lambda: f"switch ({self.value()} % 4) {{ case 0: {inner('break')} case 2: {inner()} }}",
        ][kind]()

    def function(self, name):
        body = " ".join(self.block(3, ["return a - c"]) for _ in range(2))
        start = "unsigned a = k[0], b = k[1], c = 5;"
        return f"long {name}(int n, int *k, double *x) {{ {start} {body} return a + b + c; }}\n"


@pytest.mark.parametrize("level", ["-O0", "-O1", "-O2"])
def test_tangled_control(level, tmp_path):
    source = tmp_path / "jumps.c"
    source.write_text("".join(Jumps(seed).function(f"f{seed}") for seed in range(SEEDS)))
    expected = reference(tmp_path, source)
    for compiled in load_c(tmp_path, source, level).values():
        for n in (0, 1, 5, 20):
            assert_same_bits(compiled, expected, arguments(n))
