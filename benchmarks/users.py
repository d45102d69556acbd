"""Users' loops, beside Numba on the same source and flags."""

import inspect

import numpy as np

import fmatic as fm
from benchmarks import user_kernels as kernels
from benchmarks.peers import numba_function
from benchmarks.problem import check
from benchmarks.results import Result
from fmatic.cli.timing import best_times, repeater


def _inputs(rng):
    """Each kernel's arguments, of which the last is written."""
    uniform, n = rng.uniform, 3000
    lattice = 1.1 * np.indices((8, 8, 8)).reshape(3, -1).T + uniform(-0.05, 0.05, (512, 3))
    near = np.argsort(np.linalg.norm(lattice[:, None] - lattice, axis=2), axis=1)[:, 1:61]
    rays = rng.standard_normal((1000, 3))
    rays /= np.linalg.norm(rays, axis=1, keepdims=True)
    spheres = np.hstack([uniform(-5, 5, (40, 3)), uniform(0.5, 1.5, (40, 1))])
    triangles = np.arange(n)[:, None] // 2 + np.array([0, 1, 40])
    starts = np.cumsum([0, *rng.integers(4, 21, 2000)])
    links = rng.integers(0, 2000, starts[-1], dtype=np.int32)

    def randoms(*shapes):
        return [rng.random(shape) for shape in shapes]

    return {
        kernels.option_prices: [*uniform(50, 150, (2, n)), uniform(0.1, 3, n), np.zeros(n)],
        kernels.escape_times: [
            np.linspace(-2, 1, 120),
            np.linspace(-1, 1, 80),
            np.zeros((80, 120)),
        ],
        kernels.pair_forces: [lattice.copy("C"), near.copy(), np.zeros((512, 3))],
        kernels.true_anomalies: [uniform(0, 3, n), uniform(0, 0.7, n), np.zeros(n)],
        kernels.nearest_centres: [*randoms((n, 5), (20, 5)), np.zeros(n)],
        kernels.warp: [rng.random((100, 120)), uniform(0, 120, n), uniform(0, 100, n), np.zeros(n)],
        kernels.ray_hits: [rays, spheres, np.zeros(1000)],
        kernels.triangle_stiffness: [rng.random((n, 2)), triangles, np.zeros((n, 3, 3))],
        kernels.limited_fluxes: [rng.random(n), uniform(-1, 1, n), np.zeros(n)],
        kernels.spike_counts: [uniform(0.5, 4, 500), uniform(0.05, 0.15, 500), np.zeros(500)],
        kernels.column_diffusion: [*randoms((300, 40), (300, 40)), np.zeros((300, 40))],
        kernels.rotate: [*randoms((n, 4), (n, 3)), np.zeros((n, 3))],
        kernels.link_scores: [starts, links, *randoms(starts[-1], 2000), np.zeros(2000)],
        kernels.spectrum: [uniform(-0.1, 1.1, 4 * n), rng.random(4 * n), np.zeros(200)],
    }


def measure_users(settings):
    for function, arrays in _inputs(np.random.default_rng(settings.seed)).items():
        name, out = function.__name__.replace("_", "-"), arrays[-1]
        function(*arrays)
        expected = out.copy()
        sides = {"fmatic": fm.kernel(function, fastmath=True)}
        if "numba" in settings.peers:
            source = inspect.getsource(function).replace(f"def {function.__name__}(", "def kernel(")
            sides["numba"] = numba_function(source)
        for side, compiled in sides.items():
            out.fill(0)
            compiled(*arrays)
            check(f"{name}: {side}", out, expected, scale=100 * np.abs(expected).max())
        repeats = {side: repeater(compiled, *arrays) for side, compiled in sides.items()}
        times = best_times(repeats, settings.seconds)
        yield Result(name, times.pop("fmatic"), times)
