"""Code without flags gives the same bits on x86-64 and on AArch64, each in a Python of its own.

`make test-arm` names the other Python in FMATIC_TEST_OTHER_PYTHON. Arguments travel to it as they
are, since NumPy's random floats themselves differ between the two.
"""

import os
import pickle
import platform
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import fmatic as fm
from tests.harness.kernels import assert_same, sample
from tests.harness.random_kernels import from_text, random_kernel

FORMULAS = """
def f(x, y, z):
    return (
        x * y - y * z, fm.fma(x, y, -(x * y)), -fm.fma(x, y, z), x / y + np.sqrt(z),
        np.where(x < y, x, -z), x.astype(np.float32), x.astype(np.float16),
    )
"""
COMPLEX = """
def f(x, y):
    return x * y.conjugate() + x * x
"""


def edges(dtype):
    """Three arrays that hold every choice of three awkward numbers."""
    limits = np.finfo(dtype)
    sizes = [
        0,
        1,
        1 / 3,
        1 + limits.eps,
        limits.smallest_subnormal,
        limits.tiny,
        limits.max,
        np.inf,
    ]
    numbers = np.array([*sizes, *np.negative(sizes), np.nan], dtype)
    return [grid.ravel() for grid in np.meshgrid(numbers, numbers, numbers)]


def outcomes(cases):
    """What each kernel returns or raises, and its arguments afterwards."""
    found = []
    for number, (text, arguments) in enumerate(cases):
        try:
            result = fm.kernel(from_text(text, f"<kernel {number}>"))(*arguments)
        except (ArithmeticError, IndexError) as error:
            result = type(error)
        found.append((result, arguments))
    return found


def test_strict_kernels_agree_across_architectures():
    other = os.environ.get("FMATIC_TEST_OTHER_PYTHON")
    if not other:
        pytest.skip("`make test-arm` runs this")
    cases = [(FORMULAS, edges(dtype)) for dtype in ("f4", "f8")]
    cases += [(COMPLEX, [sample(99, dtype=t, seed=n) for n in (0, 1)]) for t in ("c8", "c16")]
    cases += map(random_kernel, range(100, 106))
    done = subprocess.run(
        [other, "-E", "-m", "tests.test_same_bits"],
        input=pickle.dumps(cases),
        stdout=subprocess.PIPE,
        cwd=Path(__file__).parents[1],
        check=True,
    )
    machine, theirs = pickle.loads(done.stdout)
    assert {machine, platform.machine()} == {"x86_64", "aarch64"}
    with np.errstate(all="ignore"):
        assert_same(outcomes(cases), theirs)


if __name__ == "__main__":
    pickle.dump((platform.machine(), outcomes(pickle.load(sys.stdin.buffer))), sys.stdout.buffer)
