"""`fm.linalg` on stacks of float64 matrices, beside NumPy, SciPy, PyTorch and JAX."""

import math
import time
from functools import partial
from importlib.util import find_spec

import numpy as np

import fmatic as fm
from benchmarks.problem import IN_CACHE, IN_MEMORY, check, random_array
from benchmarks.results import ANY_PEER, PYTHON, Measure, Result, Target
from fmatic.cli.timing import best_times, repeater
from fmatic.ir.trees import leaves

FUNCTIONS = [name for name in fm.linalg.__all__ if name != "LinAlgError"]
SMALL, LARGE = range(2, 17), (20, 24, 32, 48, 64, 100)
EXPONENT = 5

# SciPy runs over a stack in C for these, and in Python for the others, far behind NumPy.
_IN_SCIPY = ("solve", "inv", "det", "expm")
_LEAST_ITEMS = 32
_CLOSE = 1.5  # times fmatic's time


def _inputs(name, n, footprint):
    """Well-conditioned matrices, each of which needs its own exchanges of rows."""
    items = max(IN_CACHE // (2 * 8 * n * n), _LEAST_ITEMS)
    a = random_array("f64", items, n, n)
    if name in ("solve", "inv", "det", "slogdet", "pinv", "cholesky"):
        a = a @ a.mT / n + np.eye(n)
        a = a if name == "cholesky" else np.linalg.qr(random_array("f64", items, n, n)).Q @ a
    elif name in ("eigh", "eigvalsh"):
        a += a.mT
    arrays = [a, random_array("f64", items, n, 1)] if name == "solve" else [a]
    copies = max(footprint // (2 * a.nbytes), 1)
    return arrays, [np.tile(x, (copies, 1, 1)) if copies > 1 else x for x in arrays]


def _with_exponent(name, function):
    return partial(function, n=EXPONENT) if name == "matrix_power" else function


def _peer_sides(name, inputs, peers):
    if "numpy" in peers and name != "expm":
        yield "numpy", repeater(_with_exponent(name, getattr(np.linalg, name)), *inputs)
    if "scipy" in peers and name in _IN_SCIPY:
        import scipy.linalg

        options = {} if name == "expm" else {"check_finite": False}
        yield "scipy", repeater(getattr(scipy.linalg, name), *inputs, **options)
    if peers and find_spec("torch"):
        import torch

        torch.set_num_threads(1)
        function = getattr(torch.linalg, "matrix_exp" if name == "expm" else name)
        yield "torch", repeater(_with_exponent(name, function), *map(torch.from_numpy, inputs))
    if "jax" in peers:
        import jax

        jax.config.update("jax_cpu_enable_async_dispatch", False)
        library = jax.scipy.linalg if name == "expm" else jax.numpy.linalg
        function = jax.jit(_with_exponent(name, getattr(library, name)))
        yield "jax", repeater(function, *map(jax.device_put, inputs))


def _check(name, row, inputs):
    """But for the signs of vectors. Where eigenvalues are close, their vectors are ill-defined."""
    if name == "expm":
        series = (np.linalg.matrix_power(inputs[0] / 8, k) / math.factorial(k) for k in range(20))
        expected = np.linalg.matrix_power(sum(series), 8)
    else:
        expected = _with_exponent(name, getattr(np.linalg, name))(*inputs)
    answer = _with_exponent(name, getattr(fm.linalg, name))(*inputs)
    if name in ("eigh", "svd"):
        u, s, vh = answer if name == "svd" else (answer[1], answer[0], answer[1].mT)
        answer, expected = (u * s[:, None] @ vh, s), (inputs[0], expected[name == "svd"])
    for found, wanted in zip(leaves(answer), leaves(expected), strict=True):
        check(row, found, wanted)


def measure_row(name, n, footprint, settings):
    """The peers' times are of the items that fit in cache, multiplied up to the whole stack.

    That flatters them, and saves an hour. A peer that comes close is timed on the whole stack.
    """
    row = f"{name}-{n}" + "@memory" * (footprint == IN_MEMORY)
    sample, inputs = _inputs(name, n, footprint)
    _check(name, row, sample)
    ours = repeater(_with_exponent(name, getattr(fm.linalg, name)), *inputs)
    times = best_times(
        {"fmatic": ours, **dict(_peer_sides(name, sample, settings.peers))}, settings.seconds
    )
    copies = len(inputs[0]) / len(sample[0])
    own, times = times.pop("fmatic"), {peer: t * copies for peer, t in times.items()}
    if close := [peer for peer, t in times.items() if copies > 1 and t < _CLOSE * own]:
        sides = dict(_peer_sides(name, inputs, settings.peers))
        times |= best_times({peer: sides[peer] for peer in close}, settings.seconds)
    return Result(row, own, times)


def measure_linalg(sizes, footprint, settings):
    for number, name in enumerate(FUNCTIONS):
        for n in sizes[number % 5 :: 5] if settings.quick else sizes:
            yield measure_row(name, n, footprint, settings)


def measure_first_calls(settings):
    """The largest size that is straight code takes longest, and then the largest of any."""
    for name in FUNCTIONS:
        for element, n in [("f64", 3), ("f64", 4), ("f64", 16), ("c128", 3), ("c128", 16)]:
            a = random_array(element, 1000, n, n)
            a = a @ a.conj().mT / n + np.eye(n)
            function = getattr(fm.linalg, name)
            function.forget()
            start = time.perf_counter()
            _with_exponent(name, function)(*[a] * (1 + (name == "solve")))
            yield Result(f"{name}-{element}-{n}", time.perf_counter() - start, {"a second": 1.0})


def _between(least, most):
    def ratio(result):
        n = int(result.name.partition("@")[0].rpartition("-")[2])
        return PYTHON.of(result) if least <= n <= most else None

    return Measure(f"the fastest Python peer, n = {least} to {most}", ratio)


LINALG_TARGETS = [Target(_between(2, 8), 10), Target(_between(9, 16), 3), Target(PYTHON, least=0.9)]
FIRST_CALL_TARGET = Target(Measure("the speed of one call a second", ANY_PEER.of), least=1)
