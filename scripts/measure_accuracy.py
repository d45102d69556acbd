"""Measures the elementary functions' worst errors against MPFR, in units in the last place.

python -m scripts.measure_accuracy [--count N] [--step N] [--target T] [FUNCTION ...]
"""

import argparse
import itertools

import gmpy2
import numpy as np
import scipy.special

from fmatic.ir import ops
from fmatic.ir.builder import Builder
from fmatic.ir.core import STRICT, Function, Region
from fmatic.ir.types import F32, F64, I64, PTR, vector
from fmatic.opt.maths.expand import expand_maths
from tests.harness.running import compiled

TYPES = {np.float32: F32, np.float64: F64}
SPECIAL_VALUES = (0, 0.5, 1, 2, 3, 2.5, np.inf, np.nan)


def elementwise(name, dtype, lanes=1, flags=STRICT):
    """`f(out, operands..., n)`, which takes n steps of so many lanes."""
    type = vector(TYPES[dtype], lanes)
    function = Function("f", Region([PTR] * (1 + ops.ELEMENTARY[name]) + [I64]))
    *arrays, count = function.params
    function.noalias.add(arrays[0])
    builder = Builder(function.body)
    with builder.inside(builder.for_(count).regions[0]) as (index,):
        out, *pointers = (builder.element(array, [(index, type.size)]) for array in arrays)
        operands = [builder.load(type, pointer) for pointer in pointers]
        builder.store(out, builder.apply(ops.MATH, *operands, attr=name, flags=flags))
    builder.return_()
    return function


def edges(dtype):
    """Special values, and the neighbours of every place where some function changes its ways."""
    info = np.finfo(dtype)
    top, bottom = np.log(float(info.max)), np.log(float(info.smallest_subnormal))
    near_right_angle = {np.float32: 16367173 * 2.0**72, np.float64: 6381956970095103 * 2.0**797}
    points = [
        *(info.smallest_subnormal, info.smallest_normal, info.eps, info.eps / 2, info.eps**0.5),
        *(0.5, 0.5**0.5, 1, 2**0.5, np.log(2) / 2, np.pi / 4, np.pi / 2, np.pi, 4, 6, 10, 1000),
        *(top, top + np.log(2), bottom, bottom - np.log(2), info.maxexp, info.minexp - info.nmant),
        *(2.0 ** (3 * info.nmant // 4), 2 / info.eps, float(info.max) ** 0.5, info.max),
        near_right_angle[dtype],
    ]
    points = np.array(points, dtype)
    with np.errstate(over="ignore"):
        around = [np.nextafter(points, dtype(end)) for end in (-np.inf, np.inf)]
    values = np.concatenate([points, *around, np.array(SPECIAL_VALUES, dtype)])
    return np.concatenate([values, -values])


def random_values(dtype, count, rng):
    """Any bits at all, moderate sizes, near 1, near multiples of π/2, and within exp's range."""
    info, size = np.finfo(dtype), count // 8
    largest = 1.2 * np.log(float(info.max))
    parts = [
        np.frombuffer(rng.bytes(size * info.bits // 8), dtype),
        2 ** rng.uniform(-info.nmant - 3, info.nmant + 3, size),
        2 ** rng.uniform(-4, 5, count - 7 * size),
        *rng.uniform(0, 2, (2, size)),
        1 + rng.uniform(-1, 1, size) * 2 ** rng.uniform(-info.nmant, 0, size),
        np.rint(2 ** rng.uniform(0, info.nmant, size)) * (np.pi / 2),
        rng.uniform(0, largest, size),
    ]
    values = np.concatenate([part.astype(dtype) for part in parts])
    return np.where(rng.random(count) < 0.3, -values, values)


def inputs(name, dtype, count, seed=0):
    rng = np.random.default_rng(seed)
    x = random_values(dtype, count, rng)
    if ops.ELEMENTARY[name] == 1:
        return (np.concatenate([edges(dtype), x]),)
    y = random_values(dtype, count, rng)
    y[::3] = rng.permutation(y)[::3]
    if name == "power":  # results of every size, and whole exponents
        with np.errstate(all="ignore"):
            logarithms = rng.uniform(-1.2, 1.05, count) * np.log(float(np.finfo(dtype).max))
            y[1::3] = (logarithms / np.log(np.abs(x)))[1::3]
            y[1::6] = np.rint(y[1::6])
    info = np.finfo(dtype)
    special = np.array([*SPECIAL_VALUES, info.smallest_subnormal, info.max], dtype)
    grid = np.array(list(itertools.product([*special, *-special], repeat=2))).T
    return np.concatenate([grid[0], x]), np.concatenate([grid[1], y])


def errors(name, operands, results):
    """Each result's error. A wrong NaN, infinity or sign counts as infinite."""
    info = np.finfo(results.dtype)
    function = {"power": pow}.get(name) or getattr(gmpy2, name.replace("arc", "a"))
    high, low = np.empty((2, len(results)))
    with gmpy2.context(precision=info.nmant + 20):
        for k, row in enumerate(zip(*(x.tolist() for x in operands), strict=True)):
            exact = function(*map(gmpy2.mpfr, row))
            high[k] = nearest = float(exact)
            # Scaled first, since the remainder itself could be subnormal.
            low[k] = (exact - nearest) / nearest if nearest else 0
    return distances(results, high, low)


def distances(results, high, low):
    """From `high * (1 + low)`, in its last places."""
    info = np.finfo(results.dtype)
    with np.errstate(all="ignore"):
        below = np.where(low < 0, np.nextafter(high, 0), high)
        exponent = np.where(high == 0, info.minexp, np.frexp(below)[1] - 1)
        ulp = np.ldexp(1.0, np.maximum(exponent, info.minexp) - info.nmant)
        error = np.abs((results - high) / ulp - high / ulp * low)
        rounded = high.astype(results.dtype)
    error[np.signbit(results) != np.signbit(high)] = np.inf
    error[np.isnan(error)] = np.inf
    error[np.isinf(rounded) & (results == rounded) | np.isnan(high) & np.isnan(results)] = 0
    return error


def computed(name, operands, target):
    results = np.empty_like(operands[0])
    compiled(elementwise(name, results.dtype.type), target)(results, *operands, len(results))
    return results


def interpreted(name, operands):
    """All at once, as one very wide vector."""
    results = np.empty_like(operands[0])
    function = elementwise(name, results.dtype.type, len(results))
    expand_maths(function)
    compiled(function, None)(results, *operands, 1)
    return results


def sweep(name, step, target):
    """The worst error over every `step`-th f32, against NumPy's or SciPy's f64 function."""
    function = compiled(elementwise(name, np.float32), target)
    reference = scipy.special.erf if name == "erf" else getattr(np, name)
    worst, span = (0, ()), step << 15
    for start in range(0, 2**32, span):
        x = np.arange(start, min(start + span, 2**32), step).astype("u4").view("f4")
        results = np.empty_like(x)
        function(results, x, len(x))
        with np.errstate(all="ignore"):
            worst = max(worst, highest(distances(results, reference(x.astype("f8")), 0), [x]))
    return worst


def highest(error, operands):
    return error.max(), tuple(float(x[error.argmax()]) for x in operands)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("functions", nargs="*", default=list(ops.ELEMENTARY))
    parser.add_argument("--count", type=int, default=200_000, help="random operands")
    parser.add_argument("--step", type=int, default=251, help="1 tries every f32")
    parser.add_argument("--target", default="x86-64-v3")
    options = parser.parse_args()
    for name, dtype in itertools.product(options.functions, TYPES):
        operands = inputs(name, dtype, options.count)
        worst = highest(errors(name, operands, computed(name, operands, options.target)), operands)
        if dtype is np.float32 and len(operands) == 1:
            worst = max(worst, sweep(name, options.step, options.target))
        print(f"{name:8} {TYPES[dtype]} {worst[0]:5.2f} ulp at {worst[1]}", flush=True)


if __name__ == "__main__":
    main()
