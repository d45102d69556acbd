"""What the plans ask of a GPU's memories and registers, and which programs have no plan."""

import re
from functools import cache, partial

import ml_dtypes  # noqa: F401
import numpy as np
import pytest

import fmatic as fm
from benchmarks.gpu_jobs import JOBS
from benchmarks.groups import TENSOR
from fmatic import targets
from fmatic.api.call.gpu import Gpu
from fmatic.api.compiled import Compiled
from fmatic.ir.signature import ArrayType
from fmatic.report.gpu_model import predict
from fmatic.runtime.arrays import type_of
from fmatic.runtime.entry.sources import Call
from fmatic.runtime.jit.binding import bind_sizes
from tests.harness import cuda
from tests.harness.kernels import sample


def compiled_row(row, target):
    call = row.build(1 << 20).fmatic()
    source, *arrays = call.args if call.function is fm.einsum else (call.function, *call.args)
    batch, types = len(call.kwargs["out"]), list(map(type_of, arrays))
    types = [
        ArrayType(t.element, tuple("n" if n == batch else n for n in t.shape[:1]) + t.shape[1:])
        for t in types
    ]
    return fm.compile(source, *types, target=target)


@pytest.mark.parametrize("number", range(len(TENSOR)), ids=[row.name for row in TENSOR])
def test_ptxas_takes_each_tensor_row_as_one_kernel_without_spills(number, tmp_path):
    compiled = compiled_row(TENSOR[number], targets.GPUS[number % 2])
    assert len(compiled.code.launches) == 1 and "cp.async" in compiled.asm
    for name in targets.GPUS:  # each has its own register allocator
        report = cuda.assemble(compiled.asm.replace(compiled.target.name, name), tmp_path)
        assert " 0 bytes stack frame, 0 bytes spill stores, 0 bytes spill loads" in report


@pytest.fixture
def traffic(monkeypatch):
    """Of a call on arrays with these shapes."""
    driver = cuda.Driver()
    driver.count_traffic = True
    with cuda.simulated(monkeypatch, driver) as modules:

        def measure(function, *arrays):
            function(*map(modules["torch"].put, arrays))
            return driver.modules[-1].traffic

        yield measure


@pytest.mark.parametrize("dtype", ["f4", "f8"])
@pytest.mark.parametrize("extent", range(3, 10))
def test_stacks_move_each_sector_once_in_wide_accesses(traffic, extent, dtype):
    type = f"f{8 * np.dtype(dtype).itemsize}[n,{extent},{extent}]"
    compiled = fm.compile("nij,njk->nik", type, type, target="sm_90")
    items = int(re.search(r"takes (\d+) items", str(compiled.explain()))[1])
    a = sample(2 * items, extent, extent, dtype=dtype)
    counts = traffic(compiled, a, a)
    assert counts["bytes"] == 32 * counts["sectors"] == 3 * a.nbytes
    assert counts["bytes"] > 0.9 * 512 * counts["requests"]
    assert counts["passes"] <= 1.01 * counts["least passes"]


def test_a_shared_operand_is_read_once_a_block(traffic):
    x, weights = sample(1024, 4, dtype="f4"), sample(4, 4, dtype="f4")
    counts = traffic(fm.kernel(lambda x, w: w @ x, signature="(n),(n,n)->(n)"), x, weights)
    assert 0 < counts["bytes"] - 2 * x.nbytes <= 4 * weights.nbytes


def test_threads_run_along_the_unit_stride_whatever_the_order_of_the_loops(traffic):
    @fm.kernel
    def double(x, y):
        for j in range(x.shape[1]):
            for i in range(x.shape[0]):
                y[i, j] = 2 * x[i, j]

    counts = traffic(double, sample(70, 72), np.zeros((70, 72)))
    assert counts["bytes"] == 32 * counts["sectors"] == 2 * 8 * 70 * 72


def prefix(x, index):
    for i in range(1, len(x)):
        x[i] += x[i - 1]


def histogram(x, index):
    for i in range(len(index)):
        x[index[i]] += 1


def ordered_sum(x, index):
    total = 0.0
    for i in range(len(x)):
        total += x[i]
    return total


def search(x, index):
    for i in range(len(x)):
        if x[i] < 0:
            break
        x[i] = 0


@pytest.mark.parametrize(
    ("function", "length", "reason"),
    [
        (
            prefix,
            "n",
            r"the store at .*py:\d+.* may write what the load at .* another value of `i`",
        ),
        (prefix, 100, "may write what the load"),
        (histogram, "n", "may write(?s:.*)reassoc"),
        (ordered_sum, "n", r"carries a value(?s:.*)reassoc"),
        (search, "n", "may end early"),
    ],
)
def test_a_dependent_loop_is_refused_with_its_dependence(function, length, reason):
    with pytest.raises(fm.CompileError, match=f"cannot run in parallel.*{reason}") as caught:
        fm.compile(fm.kernel(function), f"f32[{length}]", "i32[m]", target="sm_90")
    assert caught.value.location.file == __file__


def test_a_temporary_whose_size_depends_on_the_point_is_refused():
    @fm.kernel
    def medians(x, out):
        for i in range(len(x)):
            t = x[: i + 1].copy()
            t[0] = t[-1]
            out[i] = t[i // 2]

    with pytest.raises(fm.CompileError, match="temporary arrays"):
        fm.compile(medians, "f64[n]", "f64[n]", target="sm_90")


def arrays_of(job):
    """They take no memory until they are written."""
    return [np.empty(shape, x if isinstance(x, str) else x[0]) for x, shape in job.arrays]


@cache
def compiled_job(name):
    """With the types that a call would have."""
    job, target = next(job for job in JOBS if job.name == name), targets.lookup("sm_90")
    ours, head = (job.ours.func, job.ours.args) if isinstance(job.ours, partial) else (job.ours, ())
    decision = Gpu(ours, target).decided(Call((*head, *arrays_of(job)), {}))
    compiled = Compiled(decision.routine.program, target)
    return compiled, bind_sizes([*zip(compiled.signature.arguments, arrays_of(job), strict=True)])


@pytest.mark.parametrize("name", [job.name for job in JOBS])
def test_ptxas_takes_each_other_row_without_spills(name, tmp_path):
    report = cuda.assemble(compiled_job(name)[0].asm, tmp_path)
    assert set(re.findall(r"(\d+) bytes (?:stack frame|spill)", report)) == {"0"}


# In µs, on an H100, with the resource that the model should name.
MEASURED = {
    "n-body": (65, "issue"),
    "stencil": (238, "memory"),
    "squares": (77, "memory"),
    "softmax-1000": (137, "memory"),
    "sparse-rows": (159, "scattered sectors from L2"),
    "scatter-add": (137, "atomic updates"),
    "inv-3": (59, "memory"),
    "inv-6": (79, "memory"),
    "inv-12": (202, "issue"),
    "inv-16": (150, "shared memory and L1"),
    "points-3x3": (67, "memory"),
    "batch-last-6x6": (72, "memory"),
    "tall-8x8": (105, "memory"),
    "float64-stack-24": (70, "memory"),
    "bfloat16-stack-32": (76, "memory"),
}


@pytest.mark.parametrize("name", MEASURED)
def test_the_model_is_within_30_percent_of_what_was_measured(name):
    (compiled, sizes), (microseconds, bound) = compiled_job(name), MEASURED[name]
    launches = predict(compiled.program, compiled.code, "sm_90", sizes)
    assert 1e6 * sum(launch.seconds for launch in launches) == pytest.approx(microseconds, rel=0.3)
    assert launches[0].bound == bound


def test_explain_gives_each_launch_that_the_sizes_need():
    kernel = fm.kernel(lambda x: x.sum(axis=1))
    for shape, count in (("50000,1000", 1), ("2,25000000", 2)):
        text = str(fm.compile(kernel, f"f32[{shape}]", target="sm_90").explain())
        assert text.count("blocks of 256 threads: bound by") == count
        facts = r"bound by memory; [\d.]+ µs, at 9\d% of a copy's bandwidth; about \d+ registers"
        assert re.search(facts, text) and "occupancy" in text and "on an H100" in text


def test_indirect_loads_have_no_branch_between_them():
    hot = compiled_job("sparse-rows")[0].asm.split(".visible")[1]
    loads = hot[hot.index("ld.global") : hot.rindex("ld.global")]
    assert loads.count("ld.global") == 26 and "bra" not in loads


def test_a_misaligned_access_is_refused():
    field = np.zeros(9, "u1,f4")["f1"]
    with pytest.raises(fm.CompileError, match="must be aligned"):
        fm.compile("i,i->i", field, field, target="sm_90")
