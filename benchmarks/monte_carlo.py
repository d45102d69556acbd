"""Monte Carlo paths with `fm.random`, beside the same loops under Numba with both its generators.

Each kernel takes a source of numbers, and is written once: `normal` and `uniform` are replaced.
"""

import math
from types import FunctionType

import numpy as np

import fmatic as fm
from benchmarks.results import Result
from fmatic.cli.timing import best_times, repeater

PATHS, STEPS = 2048, 100
normal, uniform = fm.random.normal, fm.random.uniform


def asian_option(source, out, steps):
    """Finance: a call on the mean price of a geometric Brownian motion."""
    drift, spread = (0.03 - 0.5 * 0.25**2) / steps, 0.25 / math.sqrt(steps)
    for path in range(len(out)):
        price, total = 100.0, 0.0
        for step in range(steps):
            price *= math.exp(drift + spread * normal(source, path, step, 0))
            total += price
        out[path] = max(total / steps - 100, 0.0)


def heston(source, out, steps):
    """Finance: a price whose variance wanders too, with two correlated numbers a step."""
    dt = 1 / steps
    for path in range(len(out)):
        price, variance = 100.0, 0.04
        for step in range(steps):
            first, second = normal(source, path, step, 0), normal(source, path, step, 1)
            root = math.sqrt(max(variance, 0.0) * dt)
            price *= math.exp(-0.5 * root * root + root * first)
            variance += 2 * (0.04 - variance) * dt + 0.3 * root * (-0.6 * first + 0.8 * second)
        out[path] = price


def double_well(source, out, steps):
    """Physics: overdamped Langevin dynamics, which is little more than its random numbers."""
    for path in range(len(out)):
        x = 1.0
        for step in range(steps):
            x += 0.01 * (x - x * x * x) + 0.1 * normal(source, path, step, 0)
        out[path] = x * x


def metropolis(source, out, steps):
    """Statistics: chains that sample a quartic density."""
    for path in range(len(out)):
        x = 0.0
        for step in range(steps):
            proposal = x + normal(source, path, step, 0)
            if uniform(source, path, step, 1) < math.exp(x**4 - proposal**4):
                x = proposal
        out[path] = x * x


def photons(source, out, steps):
    """Transport: scattering in a slab, until a photon leaves it or is absorbed."""
    for path in range(len(out)):
        depth, cosine, step = 0.0, 1.0, 0
        while 0 <= depth < 10 and step < steps:
            depth -= cosine * math.log(1 - uniform(source, path, step, 0))
            cosine = 2 * uniform(source, path, step, 1) - 1
            step += 1
        out[path] = step


def _numba_sides(function):
    import numba

    draws = {
        "numba Generator": (lambda rng, *_: rng.standard_normal(), lambda rng, *_: rng.random()),
        "numba np.random": (lambda *_: np.random.standard_normal(), lambda *_: np.random.random()),
    }
    for side, pair in draws.items():
        names = dict(zip(("normal", "uniform"), map(numba.njit, pair), strict=True))
        yield side, numba.njit(fastmath=True)(FunctionType(function.__code__, globals() | names))


def measure_monte_carlo(settings):
    rng, out = np.random.default_rng(settings.seed), np.zeros(PATHS)
    for function in (asian_option, heston, double_well, metropolis, photons):
        name, kernel = function.__name__.replace("_", "-"), fm.kernel(function, fastmath=True)
        kernel(settings.seed, out, STEPS)
        mean, error = out.mean(), out.std() * math.sqrt(2 / PATHS)
        repeats = {"fmatic": repeater(kernel, settings.seed, out, STEPS)}
        for side, compiled in _numba_sides(function) if "numba" in settings.peers else ():
            compiled(rng, out, STEPS)
            if abs(out.mean() - mean) > 5 * error:
                raise SystemExit(f"{name}: {side} and fmatic disagree")
            repeats[side] = repeater(compiled, rng, out, STEPS)
        times = best_times(repeats, settings.seconds)
        yield Result(name, times.pop("fmatic"), times)
