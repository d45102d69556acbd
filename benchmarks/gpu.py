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
from benchmarks.contractions import predict
from benchmarks.groups import TENSOR
from benchmarks.problem import IN_MEMORY, check
from benchmarks.results import ANY_PEER, Measure, Result, Target

CALLS, REPEATS = 10, 5
COPY_BYTES = 1 << 30
HEAD_START = 8  # copies that keep the GPU busy while the timed calls are queued
CHECKED_ITEMS = 2000

OF_COPY = Measure(
    "the bandwidth of a copy, on stacks from 3×3 to 9×9",
    lambda r: r.ratio(r.bound) if re.fullmatch(r"f\d+-([3-9])x\1x\1", r.name) else None,
)
TARGETS = [Target(OF_COPY, least=0.85), Target(ANY_PEER, mean=2)]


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


def measure(torch, cupy, row, timer):
    torch.cuda.empty_cache()  # neither library would give its spare memory up for the other
    cupy.get_default_memory_pool().free_all_blocks()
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
                print(f"{row.name}: {name} failed with {error!r:.200}", file=sys.stderr)
                continue
            check(f"{name} in {row.name}", tail.get() if name == "cupy" else tail.cpu(), expected)
            times[name] = min(times.get(name, np.inf), timer.seconds(call))
    return Result(row.name, times.pop("fmatic"), times, bound=problem.bytes / timer.bandwidth)


def line(result):
    peers = ", ".join(f"{name} {time * 1e6:.0f}" for name, time in result.peers.items())
    return (
        f"{result.name:<22} {result.fmatic * 1e6:7.0f} µs {result.ratio(result.bound):5.0%} of copy"
        f" {ANY_PEER.of(result) or 0:6.2f}× the fastest ({peers})"
    )


def main(patterns):
    rows = [row for row in TENSOR if any(fnmatch(row.name, p) for p in patterns or ["*"])]
    if not rows:
        raise SystemExit(f"no row matches; the rows are {', '.join(row.name for row in TENSOR)}")
    import torch

    if not torch.cuda.is_available():
        raise SystemExit("PyTorch finds no GPU")
    import cupy  # second, so that both use the CUDA libraries that PyTorch was built with

    timer, results = Timer(torch), []
    print(f"{torch.cuda.get_device_name()}: a copy moves {timer.bandwidth / 1e9:.0f} GB/s")
    for row in rows:
        results.append(measure(torch, cupy, row, timer))
        print(line(results[-1]), flush=True)
    for target in TARGETS:
        for verdict in target.verdicts(results):
            print(verdict)


if __name__ == "__main__":
    main(sys.argv[1:])
