"""The fixed costs: one small call, and the first result in a new process."""

import os
import subprocess
import sys
import tempfile
import time
from importlib.util import find_spec

import numpy as np

import fmatic as fm
from benchmarks.contractions import stack
from benchmarks.peers import numba_function
from benchmarks.problem import check, random_array
from benchmarks.results import Result
from fmatic.cli.timing import best_times, repeater

FIRST_RESULT = """
import numpy as np, fmatic as fm
a = np.ones((100, 4, 4))
assert fm.einsum("nij,njk->nik", a, a)[-1, -1, -1] == 4
"""


def product(a, b, out):
    for i in range(4):
        for k in range(4):
            total = 0.0
            for j in range(4):
                total += a[i, j] * b[j, k]
            out[i, k] = total


def measure_calls(settings):
    a, b, out = (random_array("f64", 4, 4) for _ in range(3))

    def compare(name, peer, ours, theirs, *args, **kwargs):
        for function in (ours, theirs):
            out.fill(np.nan)
            result = function(*args, **kwargs)
            check(name, out if result is None else result, a @ b)
        sides = {"fmatic": repeater(ours, *args, **kwargs), peer: repeater(theirs, *args, **kwargs)}
        times = best_times(sides, 2 * settings.seconds)
        return Result(name, times.pop("fmatic"), times)

    yield compare("einsum", "numpy", fm.einsum, np.einsum, "ij,jk->ik", a, b)
    yield compare("matmul", "numpy", fm.matmul, np.matmul, a, b)
    if find_spec("torch"):
        import torch

        def with_gradients(matmul):
            def step(a, b, upstream):
                torch.autograd.grad(result := matmul(a, b), (a, b), upstream)
                return result.detach()

            return step

        tensors = [torch.from_numpy(x) for x in (a, b)]
        yield compare("tensors", "torch", fm.matmul, torch.matmul, *tensors)
        steps = map(with_gradients, (fm.matmul, torch.matmul))
        leaves = (x.clone().requires_grad_() for x in tensors)
        yield compare("autograd", "torch", *steps, *leaves, tensors[0])
    if "numba" in settings.peers:
        import numba

        kernel, theirs = fm.kernel(product, fastmath=True), numba.njit(product, fastmath=True)
        yield compare("Compiled", "numba", fm.compile(kernel, a, b, out), theirs, a, b, out)
        yield compare("kernel", "numba", kernel, theirs, a, b, out)


def measure_first_result(settings):
    def process(script):
        def repeat(times):
            with tempfile.TemporaryDirectory() as folder:
                start = time.perf_counter()
                for number in range(times):
                    # The cache is on, as users have it, and empty.
                    cold = os.environ | {"FMATIC_CACHE_DIR": f"{folder}/{number}"}
                    subprocess.run([sys.executable, "-c", script], check=True, env=cold)
                return time.perf_counter() - start

        return repeat

    sides = {"fmatic": process(FIRST_RESULT), "import numpy": process("import numpy")}
    times = best_times(sides, 10 * settings.seconds)
    yield Result("first-result", times.pop("fmatic"), times)


def warm_up_compilers(settings):
    problem = stack("f64", 2, 3, 2).build(1000)
    problem.fmatic()()
    fm.kernel(product)(*(random_array("f64", 4, 4) for _ in range(3)))
    if "numba" in settings.peers and not settings.reuse:
        numba_function(problem.numba[0], cached=False)(*problem.inputs, problem.out)
