"""Every count up to a few tiles, so that each mix of whole, middle and last steps runs."""

import numpy as np
import pytest

import fmatic as fm
from tests.harness.guarded import guarded
from tests.harness.running import CheckFailed, run_program


@fm.kernel
def light(x, w, out):
    for i in range(out.shape[0]):
        for j in range(out.shape[1]):
            out[i, j] += w[i] * x[i, j]


@fm.kernel
def summed(x, w, out):
    for j in range(out.shape[1]):
        total = out[0, j]
        for i in range(out.shape[0]):
            total += w[i] * x[i, j]
        out[0, j] = total


@pytest.mark.parametrize("kernel", [light, summed])
@pytest.mark.parametrize("machine", ["znver3", "skylake"])
def test_any_count(kernel, machine):
    program = fm.compile(kernel, "f32[m,n]", "f32[m]", "f32[m,n]", target=machine).program
    for n in (1, 7, 8, 13, 31, 45, 90, 135):
        x, out = np.random.default_rng(n).normal(size=(2, 5, n)).astype("f4")
        w, found = x[:, 0].copy(), guarded(out)
        run_program(program, machine, guarded(x), w, found)
        kernel.py_func(x, w, out)
        assert found.tobytes() == out.tobytes()


@fm.kernel(fastmath=True)
def substitute(lower, x):
    for i in range(x.shape[0]):
        total = x[i]
        for j in range(i):
            total += lower[i, j] * x[j]
        x[i] = total % 7


def test_a_sum_over_what_was_just_written(target):
    program = fm.compile(substitute, "f64[n,n]", "f64[n]").program
    lower = np.random.default_rng(0).integers(0, 9, (75, 75)).astype("f8")
    found, expected = guarded(np.ones(75)), np.ones(75)
    run_program(program, target, guarded(lower), found)
    substitute.py_func(lower, expected)
    assert found.tolist() == expected.tolist()


def halvings(x, out):
    for i in range(len(x)):
        parts = np.zeros(6)
        for k in range(6):
            if x[i] > k:
                parts[k] = x[i] / (k + 1)
        if x[i] < 0:
            raise ValueError("negative")
        for k in range(1, 6):
            for j in range(k):
                parts[k] += parts[j] / 2
        out[i] = parts[5]


def test_a_last_tile_that_overlaps_the_one_before(target):
    """It stays within the arrays, and a failure in it leaves what the plain loop would."""
    compiled = fm.compile(fm.kernel(halvings), "f64[n]", "f64[n]", target=target.name)
    assert "vectorise i" in compiled.schedule
    for n in (1, 3, 16, 37):
        x, expected = np.linspace(0.5, 7, n), np.zeros(n)
        halvings(x, expected)
        run_program(compiled.program, target, guarded(x), found := guarded(np.zeros(n)))
        assert found.tobytes() == expected.tobytes()
    x[35], expected[35:] = -1, 0
    with pytest.raises(CheckFailed):
        run_program(compiled.program, target, x, found := np.zeros(37))
    assert found.tobytes() == expected.tobytes()


def test_points_that_update_their_own_input_run_once():
    def doubled(x):
        for i in range(len(x)):
            for _ in range(9):
                if x[i] > 100:
                    break
                x[i] = 2 * x[i] + np.sqrt(x[i])

    x, expected = np.linspace(1e-9, 1e-4, 203), np.linspace(1e-9, 1e-4, 203)
    fm.kernel(doubled)(x)
    doubled(expected)
    assert x.tolist() == expected.tolist()
