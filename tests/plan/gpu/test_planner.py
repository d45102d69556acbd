"""What the plans ask of a GPU's memories and registers, and which programs have no plan."""

import re

import numpy as np
import pytest

import fmatic as fm
from benchmarks.gpu_jobs import JOBS
from benchmarks.groups import TENSOR
from fmatic import targets
from tests.harness import cuda
from tests.harness.gpu_rows import compiled_job, compiled_row
from tests.harness.kernels import sample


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


@pytest.mark.parametrize("name", [job.name for job in JOBS])
def test_ptxas_takes_each_other_row_without_spills(name, tmp_path):
    report = cuda.assemble(compiled_job(name)[0].asm, tmp_path)
    assert set(re.findall(r"(\d+) bytes (?:stack frame|spill)", report)) == {"0"}


def test_indirect_loads_have_no_branch_between_them():
    hot = compiled_job("sparse-rows")[0].asm.split(".visible")[1]
    loads = hot[hot.index("ld.global") : hot.rindex("ld.global")]
    assert loads.count("ld.global") == 26 and "bra" not in loads


def test_a_misaligned_access_is_refused():
    field = np.zeros(9, "u1,f4")["f1"]
    with pytest.raises(fm.CompileError, match="must be aligned"):
        fm.compile("i,i->i", field, field, target="sm_90")
