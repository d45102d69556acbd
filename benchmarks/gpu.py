"""Rows on a GPU, beside PyTorch, CuPy and a plain copy: `make bench-gpu`.

Arguments are patterns of row names, such as `f32-*`.
"""

import re
import sys
import time
from fnmatch import fnmatch
from functools import partial
from types import SimpleNamespace
from unittest import mock

import numpy as np

import fmatic as fm
from benchmarks.contractions import predict
from benchmarks.gpu_jobs import JOBS
from benchmarks.groups import TENSOR
from benchmarks.problem import IN_MEMORY, check
from benchmarks.results import ANY_PEER, Measure, Result, Target
from fmatic.runtime.gpu.driver import Device

CALLS, REPEATS = 10, 5
COPY_BYTES = 1 << 30
HEAD_START = 8  # copies that keep the GPU busy while the timed calls are queued
CHECKED_ITEMS = 2000
H200_BANDWIDTH = 4.3e12
SMALL_CALLS = 2000

OF_COPY = Measure(
    "the bandwidth of a copy, on stacks from 3×3 to 9×9",
    lambda r: r.ratio(r.bound) if re.fullmatch(r"f\d+-([3-9])x\1x\1", r.name) else None,
)
TARGETS = [Target(OF_COPY, least=0.85), Target(ANY_PEER, mean=2)]
OF_PLAN = Measure("the speed of the plan by hand, or else of a copy", lambda r: r.ratio(r.bound))
JOB_TARGETS = [Target(OF_PLAN, least=0.8), Target(ANY_PEER, least=0.9)]
CALL_TARGETS = [Target(ANY_PEER, least=0.77)]  # 1.3× the time


class Timer:
    """Times the GPU alone. All sides use the default stream."""

    def __init__(self, torch):
        source = torch.ones(COPY_BYTES // 4, dtype=torch.float32, device="cuda")
        self.copy = partial(torch.empty_like(source).copy_, source)
        self.event = partial(torch.cuda.Event, enable_timing=True)
        self.bandwidth = 2 * COPY_BYTES / self.seconds(self.copy)

    def seconds(self, call):
        """The least time for one call of several in a row."""
        times = []
        for _ in range(REPEATS):
            start, end = self.event(), self.event()
            # Python can take as long to queue a call as the GPU does to run it.
            for _ in range(HEAD_START):
                self.copy()
            start.record()
            for _ in range(CALLS):
                call()
            end.record()
            end.synchronize()
            times.append(start.elapsed_time(end) / 1000 / CALLS)
        return min(times)


def as_numpy(torch):
    """The functions that the rows' formulas use, as PyTorch spells them."""
    return SimpleNamespace(
        einsum=lambda text, *operands, optimize: torch.einsum(text, *operands),
        swapaxes=torch.swapaxes,
        maximum=torch.clamp_min,
    )


def summed(a, b):
    """A stack of products with no call of BLAS, which `torch.compile` can make one kernel."""
    return (a[..., None] * b[:, None]).sum(2)


def by_products(_, a, b, c, u):
    points = len(a)
    t = b @ (u.reshape(-1, points) @ c.T).reshape(-1, points, points)
    return (a @ t.reshape(len(u), points, -1)).reshape(u.shape)


# Ways that may beat a row's own formula, by its subscripts or its kernel's function.
OTHER_FORMULAS = {
    "nij,njk->nik": [lambda _, a, b: a @ b, lambda _, a, b: summed(a, b)],
    "nij,nj->ni": [lambda _, a, x: (a * x[:, None]).sum(2)],
    "ai,bj,ck,eijk->eabc": [by_products],
    "i,i,ijk,ilk->ijl": [
        lambda _, v, w, a, b: (v * w)[:, None, None] * summed(a, b.swapaxes(1, 2))
    ],
    predict: [lambda _, a, p, q: summed(summed(a, p), a.swapaxes(1, 2)) + q],
}


def sides(torch, cupy, problem):
    """Each side's ways to do the job. Every one allocates its result."""
    tensors = [torch.from_numpy(array).cuda() for array in problem.inputs]
    arrays = [cupy.asarray(array) for array in problem.inputs]
    ours, xp = problem.fmatic(), as_numpy(torch)
    text = ours.args[:1] if ours.function is fm.einsum else ()
    formulas = [
        problem.formula,
        *OTHER_FORMULAS.get(text[0] if text else ours.function.py_func, []),
    ]
    torch.compiler.reset()
    return {
        "fmatic": [partial(ours.function, *text, *tensors)],
        "torch": [partial(formula, xp, *tensors) for formula in formulas],
        "compiled": [partial(torch.compile(f, dynamic=False), xp, *tensors) for f in formulas],
        "cupy": [partial(formula, cupy, *arrays) for formula in formulas],
    }


def answer_of(row, peer, call):
    """None if the peer fails, which should not cost the other rows. This call also warms it up."""
    try:
        return call()
    except Exception as error:
        print(f"{row.name}: {peer} failed with {error!r:.200}", file=sys.stderr)
        return None


def measure(torch, cupy, row, timer):
    torch.cuda.empty_cache()  # neither library would give its spare memory up for the other
    cupy.get_default_memory_pool().free_all_blocks()
    problem = row.build(IN_MEMORY)
    batch = len(problem.out)
    tails = [x[-CHECKED_ITEMS:] if len(x) == batch else x for x in problem.inputs]
    expected, times = problem.formula(np, *tails), {}
    for name, calls in sides(torch, cupy, problem).items():
        for call in calls:
            if (answer := call() if name == "fmatic" else answer_of(row, name, call)) is None:
                continue
            tail = answer[-CHECKED_ITEMS:]
            check(f"{name} in {row.name}", tail.get() if name == "cupy" else tail.cpu(), expected)
            times[name] = min(times.get(name, np.inf), timer.seconds(call))
    return Result(row.name, times.pop("fmatic"), times, bound=problem.bytes / timer.bandwidth)


def tensors_of(torch, job):
    torch.manual_seed(0)
    arrays = [
        torch.randn(shape, dtype=getattr(torch, dtype), device="cuda")
        if isinstance(dtype, str)
        else torch.randint(dtype[1], shape, dtype=getattr(torch, dtype[0]), device="cuda")
        for dtype, shape in job.arrays
    ]
    job.prepare(torch, *arrays)
    return arrays


def device_seconds(timer, call):
    """Without the wait for a check's status, which would put the host's time into the figure."""
    with mock.patch.object(Device, "read_word", lambda *_: 0):
        return timer.seconds(call)


def measure_job(torch, job, timer):
    torch.cuda.empty_cache()
    arrays = tensors_of(torch, job)
    expected = job.peers[0](torch, *(array.clone() for array in arrays))
    answer = job.ours(*arrays)
    result = arrays[job.written] if answer is None else answer
    error = (result - expected).abs().max() / expected.abs().max()
    assert error <= job.tolerance, f"{job.name} is off by {error:.1e}"
    sides = {"torch": job.peers}
    if job.compiles:
        torch.compiler.reset()
        sides["compiled"] = [torch.compile(peer, dynamic=False) for peer in job.peers]
    times = {}
    for name, peers in sides.items():
        for call in (partial(peer, torch, *arrays) for peer in peers):
            if answer_of(job, name, call) is not None:
                times[name] = min(times.get(name, np.inf), timer.seconds(call))
    bound = sum(x.nbytes for x in [*arrays, answer] if x is not None) / timer.bandwidth
    if job.is_on_chip:
        bound = job.by_hand and job.by_hand * 1e-6
    elif job.by_hand:
        bound = job.by_hand * 1e-6 * H200_BANDWIDTH / timer.bandwidth
    return Result(job.name, device_seconds(timer, partial(job.ours, *arrays)), times, bound=bound)


def host_seconds(torch, call):
    """What queuing a small call costs Python."""
    times = []
    for _ in range(REPEATS):
        torch.cuda.synchronize()
        start = time.perf_counter()
        for _ in range(SMALL_CALLS):
            call()
        times.append((time.perf_counter() - start) / SMALL_CALLS)
    return min(times)


def measure_calls(torch):
    a = torch.randn(100, 4, 4, device="cuda")
    peers = {"one operation": host_seconds(torch, partial(torch.add, a, a))}
    kernel = fm.kernel(lambda a, b: a @ b + a, signature="(n,n),(n,n)->(n,n)")
    for name, function in (("matmul", fm.matmul), ("kernel", kernel)):
        yield Result(f"call-{name}", host_seconds(torch, partial(function, a, a)), peers)


def line(result):
    peers = ", ".join(f"{name} {time * 1e6:.1f}" for name, time in result.peers.items())
    share = f"{result.ratio(result.bound):5.0%} of bound" if result.bound else ""
    return (
        f"{result.name:<22} {result.fmatic * 1e6:7.1f} µs {share}"
        f" {ANY_PEER.of(result) or 0:6.2f}× the fastest ({peers})"
    )


def report(results, targets):
    done = []
    for result in results:
        done.append(result)
        print(line(result), flush=True)
    for target in targets:
        for verdict in target.verdicts(done):
            print(verdict)


def main(patterns):
    names = [*(row.name for row in (*TENSOR, *JOBS)), "calls"]
    chosen = {name for name in names if any(fnmatch(name, p) for p in patterns or ["*"])}
    if not chosen:
        raise SystemExit(f"no row matches; the rows are {', '.join(names)}")
    import torch

    if not torch.cuda.is_available():
        raise SystemExit("PyTorch finds no GPU")
    import cupy  # second, so that both use the CUDA libraries that PyTorch was built with

    timer = Timer(torch)
    print(f"{torch.cuda.get_device_name()}: a copy moves {timer.bandwidth / 1e9:.0f} GB/s")
    report((measure(torch, cupy, row, timer) for row in TENSOR if row.name in chosen), TARGETS)
    report((measure_job(torch, job, timer) for job in JOBS if job.name in chosen), JOB_TARGETS)
    report(measure_calls(torch) if "calls" in chosen else (), CALL_TARGETS)


if __name__ == "__main__":
    main(sys.argv[1:])
