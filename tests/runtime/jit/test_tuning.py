"""Tuning changes no bit and no argument, keeps its winner, and says what it found."""

import numpy as np
import pytest

import fmatic as fm
from fmatic.runtime.jit import search, tuning
from tests.harness.passes import with_options
from tests.harness.running import X86_TARGETS


@pytest.fixture(autouse=True)
def brief(monkeypatch):
    """Few candidates, of which the last seems the fastest: so the result is not up to a clock."""
    monkeypatch.setattr(search, "_CANDIDATES", 3)
    monkeypatch.setattr(search, "_BUDGET", 600.0)
    monkeypatch.setattr(search, "_LONGEST_CALL", 600.0)

    def race(bench, variants, deadline):
        assert all(bench.time(variant) < np.inf for variant in variants)
        return [1 / place for place in range(1, len(variants) + 1)]

    monkeypatch.setattr(search.Bench, "race", race)


def randoms(*shapes):
    return [np.random.default_rng(len(shape)).standard_normal(shape) for shape in shapes]


@pytest.mark.parametrize(
    ("subscripts", "shapes"),
    [("nij,njk->nik", [(50, 7, 7)] * 2), ("ij,j->i", [(30, 333), (333,)]), ("i,i->", [(999,)] * 2)],
)
def test_the_winner_has_the_same_bits_and_can_be_replayed(subscripts, shapes):
    arrays = randoms(*shapes)
    usual, tuned = (fm.compile(subscripts, *arrays, tune=tune) for tune in (False, True))
    np.testing.assert_array_equal(tuned(*arrays), usual(*arrays))
    assert fm.compile(subscripts, *arrays, schedule=tuned.schedule).asm == tuned.asm
    assert "Tuning" in str(tuned.explain()) and "Tuning" not in str(usual.explain())
    if len(shapes[0]) == 3:
        assert tuned.schedule != usual.schedule and tuned.asm != usual.asm
        assert "4 schedules were timed; the fastest takes" in str(tuned.explain())


def test_types_alone_are_tuned_on_made_up_arguments():
    tuned = fm.compile("nij,nj->ni", "f32[n,5,5]", "f32[n,5]", tune=True)
    assert "schedules were timed" in str(tuned.explain())


def relax(x, steps):
    for i in range(len(x)):
        while x[i] > 1:
            x[i] /= 2
            steps[i] += 1


def test_a_kernel_updates_its_arguments_once_a_call():
    tuned = fm.kernel(relax, tune=True)
    for _ in range(4):  # the later calls go through the call entry
        found, expected = ([np.arange(200.0), np.zeros(200, int)] for _ in range(2))
        tuned(*found)
        relax(*expected)
        np.testing.assert_array_equal(found, expected)


def test_code_that_its_values_steer_is_tuned_at_its_first_call():
    tuned = fm.compile(fm.kernel(relax, tune=True), "f64[n]", "i64[n]")
    assert "Tuning" not in str(tuned.explain())
    tuned(np.arange(200.0), np.zeros(200, int))
    assert "schedules were timed" in str(tuned.explain())


def test_a_call_that_fails_is_not_tuned_on():
    def lookup(table, index, out):
        for i in range(len(out)):
            out[i] = table[index[i]]

    tuned, out = fm.kernel(lookup, tune=True), np.zeros(20)
    with pytest.raises(IndexError):
        tuned(np.ones(9), np.arange(20), out)
    assert out.sum() == 9
    tuned(np.full(9, 2.0), np.arange(20) % 9, out)
    assert out.sum() == 40


def test_a_long_call_is_made_once(monkeypatch):
    monkeypatch.setattr(search, "_LONGEST_CALL", 0.0)
    monkeypatch.setattr(tuning._Bench, "time", None)
    tuned = fm.compile(fm.kernel(relax), "f64[n]", "i64[n]", tune=True)
    tuned(np.arange(200.0), np.zeros(200, int))
    assert "not tuned: a call takes over" in str(tuned.explain())


def test_the_cache_keeps_the_winner(tmp_path, monkeypatch):
    monkeypatch.setenv("FMATIC_CACHE_DIR", str(tmp_path))
    arrays = randoms((50, 6, 6), (50, 6, 6))
    first = fm.compile("nij,njk->nik", *arrays, tune=True)
    monkeypatch.setattr(search, "_Search", None)
    again = fm.compile("nij,njk->nik", *arrays, tune=True)
    assert again.schedule == first.schedule != fm.compile("nij,njk->nik", *arrays).schedule


def test_every_call_can_be_tuned():
    a, b = randoms((40, 5, 11), (40, 11, 3))
    expected = fm.matmul(a, b)
    fm.matmul.forget()
    with with_options(tune=True):
        np.testing.assert_array_equal(fm.matmul(a, b), expected)
        assert "schedules were timed" in str(fm.matmul.explain(a, b))
    fm.matmul.forget()


def test_what_cannot_be_tuned_is_refused():
    with pytest.raises(ValueError, match="cannot be given one"):
        fm.compile("i,i->", "f64[9]", "f64[9]", tune=True, schedule="")
    foreign = "aarch64" if X86_TARGETS else "x86-64-v3"
    with pytest.raises(ValueError, match=f"cannot run {foreign}"):
        fm.compile("i,i->", "f64[9]", "f64[9]", tune=True, target=foreign)


def test_code_for_a_gpu_is_not_tuned_before_a_call():
    made = fm.compile("ni,ni->n", "f64[n,9]", "f64[n,9]", tune=True, target="sm_90")
    assert "not tuned" in str(made.explain())
