"""Tuning on a GPU changes no bit and no argument, and keeps its winner."""

import numpy as np
import pytest

import fmatic as fm
from benchmarks.gpu_jobs import forces, laplacian, scatter_add, softmax
from fmatic.runtime.jit import search
from tests.harness import cuda
from tests.harness.kernels import assert_same, sample

simulated_only = pytest.mark.skipif(cuda.ON_REAL_GPU, reason="it looks inside the driver")


@pytest.fixture(autouse=True)
def brief(monkeypatch):
    monkeypatch.setattr(search, "_BUDGET", 600.0)
    if not cuda.ON_REAL_GPU:
        monkeypatch.setattr(search, "_CANDIDATES", 2)
        monkeypatch.setattr(search, "_ROUNDS", 1)


def scale(x, y):
    for i in range(len(x)):
        y[i] += 2 * x[i]


def prefers_small_blocks(gpu):
    if not cuda.ON_REAL_GPU:
        gpu.module.driver.milliseconds = lambda function, blocks: function.threads / 1000


PROGRAMS = {
    "stencil": (laplacian, lambda: [sample(11, 6, 40), sample(11, 6, 40)]),
    "forces": (forces, lambda: [sample(70, 3), sample(70), sample(70, 3)]),
    "softmax": (softmax, lambda: [sample(9, 200, dtype="f4")]),
    "scatter": (scatter_add, lambda: [np.arange(300) % 7, np.ones(300), np.ones(7)]),
    "stack": ("nij,njk->nik", lambda: [sample(40, 5, 5)] * 2),
}


@pytest.mark.parametrize("name", PROGRAMS)
def test_the_winner_has_the_same_bits_and_can_be_replayed(gpu, name):
    (source, make), _ = PROGRAMS[name], prefers_small_blocks(gpu)
    plain, tuned = (fm.compile(source, *make(), target="sm_80", tune=x) for x in (False, True))
    expected = gpu.call(plain, *make())
    assert_same(gpu.call(tuned, *make()), expected)
    assert "schedules were timed" in str(tuned.explain())
    again = fm.compile(source, *make(), target="sm_80", schedule=tuned.schedule)
    assert_same(gpu.call(again, *make()), expected)


def test_a_kernel_updates_its_array_once(each_gpu):
    _, (_, y) = each_gpu.call(fm.kernel(scale, tune=True), np.ones(500), np.ones(500))
    assert (y == 3).all()


@simulated_only
def test_the_clock_decides_and_a_later_process_starts_with_the_winner(gpu, monkeypatch, tmp_path):
    monkeypatch.setenv("FMATIC_CACHE_DIR", str(tmp_path))
    prefers_small_blocks(gpu)
    driver, counts = gpu.module.driver, []
    for _ in range(2):
        tuned, before = (
            fm.compile(softmax, "f32[9,200]", target="sm_80", tune=True),
            len(driver.launches),
        )
        gpu.call(tuned, sample(9, 200, dtype="f4"))
        counts.append(len(driver.launches) - before)
        assert "count=128" in tuned.schedule and "the fastest takes 128 µs" in str(tuned.explain())
    assert counts[0] > 3 and counts[1] == 1 and not driver.events and not driver.contexts


@simulated_only
def test_nothing_is_timed_in_a_capture_or_for_long(gpu):
    driver, kernel = gpu.module.driver, fm.kernel(scale, tune=True)
    driver.is_capturing = True
    gpu.call(kernel, np.ones(500), np.ones(500))
    driver.is_capturing, driver.milliseconds = False, lambda *_: 1e6
    gpu.call(kernel, np.ones(600), np.ones(600))
    assert len(driver.launches) == 3


def test_a_call_that_fails_is_not_tuned_and_raises(gpu):
    tuned = fm.compile(scatter_add, "i64[n]", "f64[n]", "f64[m]", target="sm_80", tune=True)
    with pytest.raises(IndexError):
        gpu.call(tuned, np.arange(100), np.ones(100), np.ones(7))
    assert "not tuned" in str(tuned.explain())
    gpu.call(tuned, np.arange(101) % 7, np.ones(101), np.ones(7))
    assert "timed;" in str(tuned.explain())
