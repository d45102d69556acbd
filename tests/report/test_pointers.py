"""Reports on C functions, whose arrays are bare pointers."""

import re

import pytest

import fmatic as fm
from tests.harness.clang import load_c

SOURCE = """
void axpy(long n, double a, double *x, double *y) {
    for (long i = 0; i < n; i++) y[i] += a * x[i];
}
void add(int n, double *a, double *b) {
    for (int i = 0; i < n; i++) for (int j = 0; j < n; j++) b[i * n + j] += a[i * n + j];
}
"""


@pytest.fixture(params=["-O1", "-O3"])
def library(request, tmp_path):
    (source := tmp_path / "loops.c").write_text(SOURCE)
    return fm.load(load_c(tmp_path, source, request.param).path, target="skylake")


def test_a_test_for_overlap_leads_to_the_loop_that_runs(library):
    report = library["axpy"].explain()
    assert "x0 = 1000" in str(report) and "4 lanes over" in str(report)
    assert 1000 / 4 <= report.prediction.cycles < 1000  # a store of four lanes takes a cycle


def test_the_memory_behind_a_pointer_is_counted(library):
    report = library["add"].explain()
    assert report.prediction.footprint == pytest.approx(2 * 8 * 1000**2, rel=0.15)
    level = re.search(r"bytes, lie in (\w+)", str(report))[1]
    assert (
        level in ("L3", "memory") and max(report.parts, key=lambda p: p.cycles).bottleneck == level
    )
