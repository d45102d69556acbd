"""The model of a GPU, against times that were measured."""

import re
from contextlib import suppress
from math import prod

import numpy as np
import pytest

import fmatic as fm
from benchmarks.gpu_jobs import JOBS, forces
from benchmarks.groups import TENSOR
from fmatic.api.compiled import Compiled
from fmatic.machine.gpu import CARDS
from fmatic.pipeline.options import Options
from fmatic.report.gpu_model import ENOUGH_WARPS, predict
from tests.harness.gpu_rows import arrays_of, compiled_call, compiled_job, compiled_row

H200 = CARDS["sm_90"]._replace(name="H200", bandwidth=4.3e12)
# In µs, on an H100, with the resource that the model should name. Its rates come from these.
MEASURED = {
    "n-body": (65, "shared memory and L1"),
    "stencil": (238, "memory"),
    "squares": (77, "memory"),
    "softmax-1000": (137, "memory"),
    "sparse-rows": (159, "scattered sectors from L2"),
    "scatter-add": (137, "atomic updates"),
    "inv-3": (59, "memory"),
    "inv-6": (79, "memory"),
    "inv-16": (150, "shared memory and L1"),
    "points-3x3": (67, "memory"),
    "batch-last-6x6": (72, "memory"),
    "tall-8x8": (105, "memory"),
    "float64-stack-24": (70, "memory"),
    "bfloat16-stack-32": (76, "memory"),
}


def microseconds(compiled, sizes, card=None):
    return 1e6 * sum(
        x.seconds for x in predict(compiled.program, compiled.code, "sm_90", sizes, card)
    )


@pytest.mark.parametrize("name", MEASURED)
def test_the_model_is_within_30_percent_of_what_was_measured(name):
    (compiled, sizes), (measured, bound) = compiled_job(name), MEASURED[name]
    assert microseconds(compiled, sizes) == pytest.approx(measured, rel=0.3)
    assert predict(compiled.program, compiled.code, "sm_90", sizes)[0].bound == bound


@pytest.mark.parametrize(
    ("name", "measured"), [("inv-12", 202), ("det-12", 104), ("cholesky-12", 79)]
)
def test_factorisations_that_were_measured_with_16_lanes(name, measured):
    usual, sizes = compiled_job(name)
    text = re.sub(r"threads count=\d+", "threads count=128", usual.schedule)
    options = Options(schedule=re.sub(r"lanes count=\d+", "lanes count=16", text))
    time = microseconds(Compiled(usual.program, usual.target, options=options), sizes)
    assert time == pytest.approx(measured, rel=0.3) and microseconds(usual, sizes) < time


# The rest are figures that no rate comes from.


# The others are not quite our plans: `inv` is Gauss-Jordan there, and our n-body took 65 µs for 55.
_AS_BY_HAND = [x for x in JOBS if x.by_hand and x.name not in ("inv-12", "inv-16", "n-body")]


@pytest.mark.parametrize("job", _AS_BY_HAND, ids=lambda job: job.name)
def test_the_plans_that_were_written_by_hand(job):
    assert microseconds(*compiled_job(job.name), H200) == pytest.approx(job.by_hand, rel=0.3)


def test_pairwise_forces_with_exact_roots():
    kernel = fm.kernel(forces.py_func, fastmath={"reassoc", "contract"})
    assert microseconds(*compiled_call(kernel, *arrays_of(JOBS[0])), H200) == pytest.approx(
        92, rel=0.3
    )


@pytest.mark.parametrize(
    ("name", "share"),
    [
        ("f32-2x2x2", 0.96),
        ("f32-8x8x8", 0.96),
        ("f64-sumfact-2", 0.96),
        ("f64-sumfact-9", 0.65),
        ("f32-network", 0.21),
    ],
)
def test_the_tensor_rows_shares_of_a_copys_bandwidth(name, share):
    compiled = compiled_row(next(row for row in TENSOR if row.name == name), "sm_90")
    types = [x.type for x in (*compiled.signature.arguments, *compiled.signature.results)]
    item = sum(prod(x.shape[1:]) * x.element.size for x in types if x.shape[0] == "n")
    measured = 1e6 * 200e6 / (share * CARDS["sm_90"].bandwidth)
    assert microseconds(compiled, {"n": 200_000_000 // item}) == pytest.approx(measured, rel=0.3)


@pytest.mark.parametrize("name", ["inv", "det", "cholesky", "qr"])
def test_linalg_is_compiled_while_enough_warps_fit(name):
    function = getattr(fm.linalg, name)
    for extent in function.largest_on_gpu, function.largest_on_gpu + 4:
        stack = np.empty((10_000, extent, extent))
        warps = 0
        with suppress(fm.CompileError):  # not even one fits
            compiled, sizes = compiled_call(function.convention.item_kernel((stack,), {}), stack)
            warps = 64 * predict(compiled.program, compiled.code, "sm_90", sizes)[0].occupancy
        assert (warps >= ENOUGH_WARPS) == (extent == function.largest_on_gpu)


def test_explain_gives_each_launch_that_the_sizes_need():
    kernel = fm.kernel(lambda x: x.sum(axis=1))
    for shape, count in (("50000,1000", 1), ("2,25000000", 2)):
        text = str(fm.compile(kernel, f"f32[{shape}]", target="sm_90").explain())
        assert text.count("blocks of 256 threads: bound by") == count
        facts = r"bound by memory; [\d.]+ µs, at 9\d% of a copy's bandwidth; about \d+ registers"
        assert re.search(facts, text) and "occupancy" in text and "on an H100" in text
