"""Checks that go by what a counter can be, or by an exit before them, would never have failed."""

import random

import numpy as np
import pytest

import fmatic as fm
from tests.fuzz.machines import outcome
from tests.harness.kernels import assert_same
from tests.harness.random_kernels import from_text

_STARTS = ("0", "0", "-1", "1", "k", "len(x) - 1", "len(y)", "len(y) - 1", "-len(y)")
_LOOPS = ("for i in range(len(x))", "for i in range(1, len(x))", "for i in range(k, len(x))")
_STEPS = (
    "j += 1", "j += 1", "j -= 1", "j += 2", "j = i", "j = i", "j = i + 1", "j = i - 1", "j = k",
    "j += int(x[i] > 0.5)", "j = 2 * i",
)  # fmt: skip
_TESTS = ("j < 0", "j >= 0", "j >= len(y)", "j < len(y)", "j < len(x) and x[j] < 0.8", "x[i] > 0.6")
_USES = ("s += y[j]", "s += x[j]", "s += y[j - 1]", "y[j + 1] = s", "s += j // 3 + j % 5")


def random_case(seed):
    pick = random.Random(seed).choice

    def statement():
        action = pick([pick(_STEPS), pick(_STEPS), pick(_USES), pick(_USES), "break"])
        return f"if {pick(_TESTS)}: {action}" if action == "break" or pick([0, 1]) else action

    body = [statement() for _ in range(pick([2, 3, 4]))]
    head = pick([*_LOOPS, f"while i < len(x) - 1 and {pick(_TESTS)}"])
    body += ["i += 1"] * head.startswith("while")
    lines = [f"s, i, j = x[0], 0, {pick(_STARTS)}", f"{head}:", *["    " + line for line in body]]
    text = "\n    ".join(["def f(x, y, k):", *lines, pick(_USES), "return s, j\n"])
    return text, pick([100, 150]), pick([97, 100, 150, 400])


@pytest.mark.parametrize("seed", range(40))
def test_random_counters_fail_where_python_does(seed):
    text, n, m = random_case(seed)
    function, numbers = from_text(text), np.random.default_rng(seed)
    kernel = fm.kernel(function)
    for k, side in (0, "start"), (3, "end"), (-5, "start"), (n + 50, "end"), (-(2**40), "start"):
        arguments = numbers.random(n), numbers.random(m), k
        if k > -n or "range(k" not in text:
            found, expected = (outcome(f, *arguments, side=side) for f in (kernel, function))
            assert_same(found, expected, types=False)
