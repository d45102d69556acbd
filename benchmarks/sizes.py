"""Calls that are not all alike: sweeps of sizes, and arguments that are no plain arrays."""

import gc
import tempfile
import time
from functools import partial
from itertools import product

import numpy as np

import fmatic as fm
from benchmarks.latency import warm_up_compilers
from benchmarks.problem import check, random_array
from benchmarks.results import PYTHON, Measure, Result, Target, of_row
from fmatic.cli.timing import best_times, repeater

LIMIT = "3 µs"
SWEEP_TARGETS = [Target(PYTHON, 2, 2)]
ARGUMENT_TARGETS = [
    Target(Measure(f"the speed of {LIMIT} a call", lambda r: r.ratio(r.peers.get(LIMIT))), least=1),
    Target(of_row("axis", "Numba"), least=0.9),
]


def warping(a, b):
    cost = np.full((len(a) + 1, len(b) + 1), np.inf)
    cost[0, 0] = 0.0
    for i in range(len(a)):
        for j in range(len(b)):
            cost[i + 1, j + 1] = abs(a[i] - b[j]) + min(cost[i, j], cost[i + 1, j], cost[i, j + 1])
    return cost[-1, -1]


def ramp(n):
    return np.arange(n)


def zeros(n):
    return np.zeros(n)


def spread(x):
    return np.sum(x * x) - x.mean()


def shares(m):
    squares = m * m
    return squares / squares.sum(axis=1).reshape(-1, 1)


def multiplied(a, b):
    return a @ b


def _forgetful_matmul(function):
    fm.matmul.forget()
    return fm.matmul


def _sweeps():
    """Each row's function, what makes fmatic's side of it, and the arguments of every call."""
    vector = partial(random_array, "f64")
    pairs = [(vector(m), vector(n)) for m, n in product(range(5, 30), repeat=2)]
    counts, squares = [(n,) for n in range(1, 301)], [(vector(n, n),) for n in range(1, 91)]
    products = [(a, a) for (a,) in squares]
    yield "all-pairs", warping, fm.kernel, pairs * 10
    yield "arange", ramp, fm.kernel, counts
    yield "zeros", zeros, fm.kernel, counts
    yield "sums", spread, fm.kernel, [(vector(n),) for (n,) in counts]
    yield "row-sums", shares, fm.kernel, squares
    yield "product", multiplied, fm.kernel, products
    yield "matmul", multiplied, _forgetful_matmul, products
    yield "matvec", multiplied, _forgetful_matmul, [(a, a[0]) for (a,) in squares]


def measure_sweeps(settings):
    """Each side compiles afresh, once both compilers have been imported and used."""
    warm_up_compilers(settings)
    for _ in range(2):  # the second call of all builds the call entry
        fm.matmul(np.eye(2), np.eye(2))

    def seconds(name, function, compiled, calls):
        gc.collect()
        start = time.perf_counter()
        answers = [compiled(*args) for args in calls]
        taken = time.perf_counter() - start
        for args, answer in list(zip(calls, answers, strict=True))[:: len(calls) // 10]:
            check(name, answer, np.asarray(function(*args), float), scale=1)
        return taken

    for name, function, ours, calls in _sweeps():
        taken, peers = seconds(name, function, ours(function), calls), {}
        if "numba" in settings.peers:
            import numba

            theirs = partial(seconds, name, function, numba.njit(function), calls)
            peers["numba"] = settings.record.get(f"sweep {name}", theirs)
        yield Result(name, taken, peers)


def running_total(x, out):
    total = 0.0
    for i in range(len(x)):
        total += x[i]
        out[i] = total


def measure_arguments(settings):
    x, matrix = random_array("f64", 8), random_array("f64", 4, 4)
    total, flipped = fm.kernel(lambda x: x.sum()), fm.kernel(lambda x: -x, signature="(n)->(n)")

    def row(name, expected, function, *args, **kwargs):
        check(name, function(*args, **kwargs), expected)
        times = best_times({"fmatic": repeater(function, *args, **kwargs)}, settings.seconds)
        return Result(name, times["fmatic"], {LIMIT: 3e-6})

    with tempfile.TemporaryFile() as file:
        mapped = np.memmap(file, float, "w+", shape=8)
        mapped[:] = x
        yield row("memmap", x.sum(), total, mapped)
    yield row("list", x.sum(), total, x.tolist())
    yield row("nested-list", matrix.sum(), total, matrix.tolist())
    yield row("matmul-list", matrix @ x[:4], fm.matmul, matrix, x[:4].tolist())
    yield row("out-is-input", -x, flipped, x, out=x)
    if "numba" in settings.peers:
        import numba

        ours = fm.kernel(running_total, signature="(n)->(n)")
        theirs = numba.guvectorize(["f8[:], f8[:]"], "(n)->(n)")(running_total)
        check("axis", ours(matrix, axis=0), theirs(matrix, axis=0))
        sides = {"fmatic": ours, "numba": theirs}
        times = {name: repeater(side, matrix, axis=0) for name, side in sides.items()}
        times = best_times(times, settings.seconds)
        yield Result("axis", times.pop("fmatic"), times)
