"""`.fm` files that earlier releases wrote keep running. Arguments and results lie beside them."""

from pathlib import Path

import numpy as np
import pytest

from fmatic.ir.parser import parse_program, read_program
from fmatic.ir.printer import to_text
from tests.harness.running import run_program

FILES = sorted(Path(__file__).parent.glob("stored/*/*.fm"))
pytestmark = pytest.mark.parametrize("path", FILES, ids=lambda p: f"{p.parent.name}/{p.stem}")


def check(program, path, target):
    with np.load(path.with_suffix(".npz")) as stored:
        arguments = [stored[f"x{n}"] for n in range(len(stored) - 1)]
        expected = stored["result"]
    found = run_program(program, target, *arguments)
    slack = 16 * np.finfo(expected.dtype).eps * np.abs(expected).max()
    np.testing.assert_allclose(found, expected, rtol=0, atol=slack, strict=True)


def test_it_runs(path, target):
    check(read_program(str(path), None), path, target)


def test_it_means_the_same_when_written_again(path):
    check(parse_program(to_text(read_program(str(path), None))), path, None)
