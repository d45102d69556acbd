"""`fm.linalg` under NumPy's own installed tests, and on hard matrices of every size and type."""

import subprocess
import sys
from pathlib import Path

import pytest

from tests.harness.matrices import ERRORS, assert_as_accurate_as_lapack
from tests.stress.confinement import FULL_SIZE, only_at_full_size

SOME_OF_NUMPYS = "test_UPLO or test_invalid or test_0_size or test_mode_raw or multiloop"
SHAPES = [(n, n) for n in (1, 2, 3, 4, 7, 16, 32)] + [(3, 2), (4, 9), (40, 3)]


def test_numpys_own_tests():
    """Without NumPy's `conftest.py`, which needs Hypothesis for other tests than these."""
    command = [sys.executable, "-m", "pytest", "-q", "--noconftest", "-p", "no:cacheprovider"]
    command += ["-p", "tests.harness.in_numpys_place", "--pyargs", "numpy.linalg.tests"]
    command += ["-m", "not slow", "-k", "" if FULL_SIZE else SOME_OF_NUMPYS]
    done = subprocess.run(command, capture_output=True, text=True, cwd=Path(__file__).parents[2])
    assert done.returncode == 0, done.stdout[-4000:]


@only_at_full_size
@pytest.mark.parametrize("dtype", ["f4", "f8", "c8", "c16"])
@pytest.mark.parametrize(("m", "n"), SHAPES)
@pytest.mark.parametrize("name", ERRORS)
def test_residuals_and_orthogonality(name, m, n, dtype):
    assert_as_accurate_as_lapack(name, n if name == "eigh" else m, n, dtype, count=50)
