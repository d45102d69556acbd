"""Rows of 16-bit floats, beside fmatic on float32 and the Python peers on the same type."""

from importlib.util import find_spec
from typing import NamedTuple

import numpy as np

import fmatic as fm
from benchmarks.peers import PEERS, side_of
from benchmarks.problem import IN_CACHE, IN_MEMORY, Call, Problem, random_array
from benchmarks.results import Measure, Result, Target
from fmatic.cli.timing import best_times

SINGLE = "float32"
SIZES = (8, 9, 12, 13, 16, 20, 24, 27, 32, 40, 48, 56, 64)
COLUMNS = (1024, 4096)
_EPSILONS = {"f16": 2.0**-10, "bf16": 2.0**-7}


class HalfRow(NamedTuple):
    """A product of two operands, whose shapes fill the footprint in float32."""

    name: str
    element: str
    shapes: tuple[tuple[int, ...], ...]


def _stack(element, n):
    shape = (IN_CACHE // (3 * 4 * n * n), n, n)
    return HalfRow(f"{element}-{n}x{n}x{n}", element, (shape, shape))


def _matrix_vector(element, columns):
    shapes = (IN_MEMORY // (4 * columns), columns), (columns,)
    return HalfRow(f"{element}-matvec-{columns}@memory", element, shapes)


HALF_ROWS = [
    *(_stack(element, n) for element in _EPSILONS for n in SIZES),
    *(_matrix_vector(element, columns) for element in _EPSILONS for columns in COLUMNS),
]


def _dtype(element):
    if element == "f16":
        return np.float16
    import ml_dtypes

    return ml_dtypes.bfloat16


def _torch_sides(inputs, out):
    import torch

    torch.set_num_threads(1)
    dtype = getattr(torch, out.dtype.name)
    *tensors, result = (torch.from_numpy(x.view("i2")).view(dtype) for x in (*inputs, out))
    return [side_of(Call(torch.matmul, tensors, {"out": result}), out)]


def _peer_sides(inputs, out, peers):
    """PyTorch is a peer of these rows alone, and runs whenever any other does."""
    problem = Problem(inputs, out, 0, None, lambda xp, a, b: xp.matmul(a, b))
    sides = {peer: PEERS[peer].sides(problem) for peer in ("numpy", "jax") if peer in peers}
    if peers and find_spec("torch"):
        sides["torch"] = _torch_sides(inputs, out)
    return {peer: side for peer, (side,) in sides.items()}


def measure_half(row, settings):
    inputs = [random_array("f32", *shape).astype(_dtype(row.element)) for shape in row.shapes]
    singles = [array.astype("f4") for array in inputs]
    expected = np.matmul(*singles)
    out, single_out = np.empty_like(expected, inputs[0].dtype), np.empty_like(expected)
    sides = {
        "fmatic": side_of(Call(fm.matmul, inputs, {"out": out}), out),
        SINGLE: side_of(Call(fm.matmul, singles, {"out": single_out}), single_out),
        **_peer_sides(inputs, out, settings.peers),
    }
    for name, side in sides.items():
        error = np.abs(np.asarray(side.answer(), "f4") - expected).max()
        if not error <= _EPSILONS[row.element] * np.abs(expected).max():
            raise SystemExit(f"{row.name}: {name} gave a wrong result")
    times = best_times({name: side.repeat for name, side in sides.items()}, settings.seconds)
    return Result(row.name, times.pop("fmatic"), times)


def _measure(words, in_memory, rivals):
    def of(result):
        times = [time for name, time in result.peers.items() if name in rivals]
        return result.ratio(min(times, default=None)) if ("@" in result.name) == in_memory else None

    return Measure(f"{words}, {'in memory' if in_memory else 'on stacks'}", of)


_RIVALS = ("numpy", "jax", "torch")
HALF_TARGETS = [
    Target(_measure("fmatic's float32", False, [SINGLE]), 0.8, 0.8),
    Target(_measure("fmatic's float32", True, [SINGLE]), 1.8, 1.8),
    Target(_measure("the fastest peer", False, _RIVALS), 2),
    Target(_measure("the fastest peer", True, _RIVALS), 2),
]
