import gc
import re
import weakref
from dataclasses import replace

import numpy as np
import pytest

import fmatic as fm
from fmatic import targets
from fmatic.machine.backend import CpuTarget
from fmatic.report.explaining import explain
from tests.report.kernels import axpy, collatz, crowded, dot, horner, line_of, substitute, widen

STACK = "nij,njk->nik"


def explained(source, *args, target="skylake", **options):
    return fm.compile(source, *args, target=target, **options).explain()


def test_a_strict_sum_takes_its_latency_and_reassoc_is_offered():
    report = explained(dot, "f64[1000]", "f64[1000]")
    assert report.cycles == pytest.approx(4 * 1000, rel=0.02)
    assert report.share_of_peak == pytest.approx(2 / 4 / 16, rel=0.02)
    relaxed = explained(dot, "f64[1000]", "f64[1000]", fastmath={"reassoc"})
    gain = report.cycles / relaxed.cycles
    assert gain > 8
    advice = f"this sum is a 4-cycle recurrence; `reassoc` would make the call {gain:.0f}× faster"
    assert f"line {line_of(dot, 's +=')}: {advice}" in str(report)
    assert "`reassoc`" not in str(relaxed)


def test_a_check_neither_makes_a_count_a_guess_nor_is_said_to_keep_lanes_out():
    inverse = fm.kernel(lambda a: np.linalg.inv(a), signature="(n,n)->(n,n)")
    report = explained(inverse, "f64[1001,2,2]")
    assert report.cycles is not None
    assert "4 lanes over item" in str(report) and "stays scalar" not in str(report)


def test_a_large_product_runs_near_the_fma_bound():
    report = explained(STACK, "f64[2,24,24]", "f64[2,24,24]")
    at_peak = 2 * 24**3 * 2 / 16
    assert at_peak <= report.cycles < 1.25 * at_peak
    assert report.share_of_peak == pytest.approx(at_peak / report.cycles)
    assert re.search(r"bound +FMA", str(report))


def test_idle_lanes_earn_no_flops():
    for batch in (1, 100):
        report = explained(STACK, *[f"f32[{batch},3,3]"] * 2, target="znver5")
        assert report.share_of_peak * report.cycles * 64 == pytest.approx(2 * 27 * batch)


def test_long_arrays_are_bound_by_memory_and_split_among_threads():
    report = explained(axpy, "f64", "f64[20000000]", "f64[20000000]")
    assert re.search(r"bound +main memory", str(report))
    assert report.cycles >= 2 * 8 * 20_000_000 / 5
    assert "split the loop over `i` among threads" in str(report)


@pytest.mark.parametrize(
    ("source", "types", "words"),
    [
        (STACK, ["f32[1000000,4,4]"] * 2, "past the caches"),
        ("ij,j->i", ["f64[4000,1500]", "f64[1500]"], "long streams"),
        ("ij,i->j", ["f64[4000,1500]", "f64[4000]"], "a few rows at a time"),
        (
            fm.kernel(lambda a, b: a @ b @ a.T, signature="(n,n),(n,n)->(n,n)"),
            ["f32[200000,6,6]"] * 2,
            "each stage in turn",
        ),
    ],
)
def test_a_rebuilt_nest_says_so_and_moves_its_arrays_once(source, types, words):
    report = explained(source, *types, target="znver3")
    once = report.prediction.footprint / targets.lookup("znver3").cpu.levels[-1].bytes_per_cycle
    assert report.cycles == pytest.approx(once, rel=0.25)
    assert all(words in "".join(part.rebuilt) and part.plans for part in report.parts)


def test_a_packed_product_is_priced_as_it_runs():
    report = explained("ij,kj->ik", "f32[96,96]", "f32[96,96]", target="znver3")
    assert "first copied" in str(report)
    assert report.share_of_peak > 0.75


def test_each_load_is_told_once():
    code = fm.compile("ij,jk", "f32[24,24]", "f32[24,24]", target="znver3")
    told = sum(map(int, re.findall(r"(\d+) loads? (?:merged|kept|folded)", str(code.explain()))))
    assert told == len(re.findall(r", \w+ ptr \[", code.asm))


def test_one_thread_comes_with_a_reason():
    assert "too short for that" in str(explained(axpy, "f64", "f64[n]", "f64[n]"))
    assert "too short" in str(explained(axpy, "f64", "f64[100]", "f64[100]"))
    assert "one thread: it carries a value" in str(explained(dot, "f64[n]", "f64[n]"))


def test_a_triangular_nest_is_counted_as_one():
    report = explained(substitute, "f64[400,400]", "f64[400]")
    flops = report.share_of_peak * report.cycles * 16
    assert flops == pytest.approx(400**2, rel=0.02)
    assert report.cycles == pytest.approx(4 * 400**2 / 2, rel=0.1)


def test_straight_line_code_has_cycles():
    report = explained(horner, "f64", "f64", "f64")
    assert 1 <= report.cycles < 3
    assert "outside loops" in str(report)


def test_cycles_are_none_unless_every_count_is_known():
    report = explained(STACK, "f64[n,4,4]", "f64[n,4,4]")
    assert report.cycles is None
    assert "One call with n = " in str(report)
    report = explained(collatz, "i64")
    assert report.cycles is None
    assert "That is a guess" in str(report)


def test_each_product_is_accounted_for():
    assert "2 products not fused" in str(explained(horner, "f64", "f64", "f64"))
    fused = str(explained(horner, "f64", "f64", "f64", fastmath={"contract"}))
    assert "2 products fused" in fused
    assert "not fused" not in fused


def test_widening_names_its_line():
    note = f"line {line_of(widen, 'out[i] =')}: float32 is widened to float64"
    assert note in str(explained(widen, "f32[n]", "f64", "f32[n]"))
    assert "widened" not in str(explained(widen, "f32[n]", "f32", "f32[n]"))


def test_spills_are_those_of_the_assembly():
    code = fm.compile(crowded, "f64", "f64", "f64", target="skylake")
    assert "rsp" not in code.asm
    assert "no spills" in str(code.explain())
    report = explain(code.program, replace(code.target, vector_registers=4))
    stores = re.findall(r"vmov\w+ \w+ ptr \[rsp", report.prediction.code.assembly())
    assert stores
    assert re.search(f"4 vector, .* {len(stores)} spills?, ", str(report))


def test_repeats_are_gathered():
    text = str(explained(STACK, "f32[n,7,7]", "f32[n,7,7]", target="znver5"))
    assert sum(map(int, re.findall(r"(\d+) loads? (?:kept|folded|merged)", text))) > 10
    assert len(text.splitlines()) < 40


def test_a_better_layout_is_offered_and_gains_what_it_says():
    scattered, other = np.ones((64, 3 * 64))[:, ::3].T, np.ones((64, 64))
    report = explained("ij,ij->ij", scattered, other)
    (gain,) = [gain for gain in report.gains if gain.change == "`x0` contiguous in C order"]
    packed = explained("ij,ij->ij", np.ascontiguousarray(scattered), other)
    assert gain.factor == pytest.approx(report.cycles / packed.cycles)
    assert packed.gains == []


def test_calls_that_go_to_numpy_say_so():
    small, large = np.ones((4, 4)), np.broadcast_to(1.0, (2000, 2000))
    assert "BLAS" in str(explained("ij,jk", "f64[2000,2000]", "f64[2000,2000]"))
    assert "NumPy" not in str(explained("ij,jk", small, small))
    for operand, words in [
        (large, "BLAS"),
        (small.astype(int), "only floats"),
        (np.ma.array(small), "no plain array"),
    ]:
        for report in (
            fm.matmul.explain(operand, operand),
            fm.einsum.explain("ij,jk", *[operand] * 2),
        ):
            assert re.search(f"hands this call to NumPy: .*{words}", str(report))
            assert words in report.html()
            assert report.cycles is None
    assert fm.matmul.explain(small, small.tolist()).cycles > 0


@pytest.mark.parametrize("name", targets.NAMES)
def test_every_target(name):
    report = explained(STACK, "f32[64,4,4]", "f32[64,4,4]", target=name)
    assert name in str(report)
    assert re.search("fma|fmla", report.html().split("<h2>Assembly")[1])
    if isinstance(targets.lookup(name), CpuTarget):
        assert 0.05 < report.share_of_peak <= 1
    else:
        assert report.cycles is None


def test_cached_code_is_explained_in_full(tmp_path, monkeypatch):
    monkeypatch.setenv("FMATIC_CACHE_DIR", str(tmp_path))
    first, second = (str(explained(dot, "f64[99]", "f64[99]", target=None)) for _ in range(2))
    assert first == second
    assert "registers" in second


def test_example_arrays_are_not_kept():
    array = np.ones(50)
    code, watched = fm.compile(dot, array, array), weakref.ref(array)
    del array
    gc.collect()
    assert watched() is None
    assert code.explain().cycles > 50


def test_a_byte_swapped_example_is_explained_as_it_is_compiled():
    swapped = np.ones(100, np.dtype("f8").newbyteorder())
    assert explained(dot, swapped, swapped).cycles == explained(dot, *["f64[100]"] * 2).cycles
