"""The tensor rows on a GPU, beside PyTorch, CuPy and a plain copy: `make bench-gpu`.

Arguments are patterns of row names, such as `f32-*`.
"""

import re
import sys
from fnmatch import fnmatch
from functools import partial
from types import SimpleNamespace

import numpy as np

import fmatic as fm
from benchmarks.groups import TENSOR
from benchmarks.problem import IN_MEMORY, check
from benchmarks.results import ANY_PEER, Measure, Result, Target

CALLS, REPEATS = 10, 5
COPY_BYTES = 1 << 30
CHECKED_ITEMS = 2000

OF_COPY = Measure(
    "the bandwidth of a copy, on stacks from 3×3 to 9×9",
    lambda r: r.ratio(r.bound) if re.fullmatch(r"f\d+-([3-9])x\1x\1", r.name) else None,
)
TARGETS = [Target(OF_COPY, least=0.85), Target(ANY_PEER, mean=2)]


def seconds(torch, call):
    """The least time for one call of several in a row. All sides use the default stream."""
    times = []
    for _ in range(REPEATS):
        start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))
        call()  # keeps the GPU busy while the first timed call is being queued
        start.record()
        for _ in range(CALLS):
            call()
        end.record()
        end.synchronize()
        times.append(start.elapsed_time(end) / 1000 / CALLS)
    return min(times)


def copy_bandwidth(torch):
    source = torch.ones(COPY_BYTES // 4, dtype=torch.float32, device="cuda")
    return 2 * COPY_BYTES / seconds(torch, partial(torch.empty_like(source).copy_, source))


def as_numpy(torch):
    """The functions that the rows' formulas use, as PyTorch spells them."""
    return SimpleNamespace(
        einsum=lambda text, *operands, optimize: torch.einsum(text, *operands),
        swapaxes=torch.swapaxes,
        maximum=torch.clamp_min,
    )


def sides(torch, cupy, problem):
    """Each side's ways to do the job. Every one allocates its result."""
    tensors = [torch.from_numpy(array).cuda() for array in problem.inputs]
    arrays = [cupy.asarray(array) for array in problem.inputs]
    ours, xp = problem.fmatic(), as_numpy(torch)
    text = ours.args[:1] if ours.function is fm.einsum else ()
    formulas = [problem.formula]
    if text == ("nij,njk->nik",):
        formulas += [lambda _, a, b: a @ b, lambda _, a, b: (a[..., None] * b[:, None]).sum(2)]
    if text == ("nij,nj->ni",):
        formulas += [lambda _, a, x: (a * x[:, None]).sum(2)]
    torch.compiler.reset()
    return {
        "fmatic": [partial(ours.function, *text, *tensors)],
        "torch": [partial(formula, xp, *tensors) for formula in formulas],
        "compiled": [partial(torch.compile(f, dynamic=False), xp, *tensors) for f in formulas],
        "cupy": [partial(formula, cupy, *arrays) for formula in formulas],
    }


def measure(torch, cupy, row, bandwidth):
    problem = row.build(IN_MEMORY)
    batch = len(problem.out)
    tails = [x[-CHECKED_ITEMS:] if len(x) == batch else x for x in problem.inputs]
    expected, times = problem.formula(np, *tails), {}
    for name, calls in sides(torch, cupy, problem).items():
        for call in calls:
            try:
                tail = call()[-CHECKED_ITEMS:]
            except Exception as error:
                if name == "fmatic":
                    raise
                print(f"{row.name}: {name} failed with {type(error).__name__}", file=sys.stderr)
                continue
            check(f"{name} in {row.name}", tail.get() if name == "cupy" else tail.cpu(), expected)
            times[name] = min(times.get(name, np.inf), seconds(torch, call))
    return Result(row.name, times.pop("fmatic"), times, bound=problem.bytes / bandwidth)


def line(result):
    peers = ", ".join(f"{name} {time * 1e6:.0f}" for name, time in result.peers.items())
    return (
        f"{result.name:<22} {result.fmatic * 1e6:7.0f} µs {result.ratio(result.bound):5.0%} of copy"
        f" {ANY_PEER.of(result) or 0:6.2f}× the fastest ({peers})"
    )


def main(patterns):
    import cupy
    import torch

    if not torch.cuda.is_available():
        raise SystemExit("PyTorch finds no GPU")
    bandwidth, results = copy_bandwidth(torch), []
    print(f"{torch.cuda.get_device_name()}: a copy reads and writes {bandwidth / 1e9:.0f} GB/s")
    for row in TENSOR:
        if any(fnmatch(row.name, pattern) for pattern in patterns or ["*"]):
            results.append(measure(torch, cupy, row, bandwidth))
            print(line(results[-1]), flush=True)
    for target in TARGETS:
        print(*target.verdicts(results), sep="\n")


if __name__ == "__main__":
    main(sys.argv[1:])
