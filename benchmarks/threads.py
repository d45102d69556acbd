"""Long calls that are bound by arithmetic, on two threads and on one."""

import os

import numpy as np

import fmatic as fm
from benchmarks.contractions import network, stack, sum_factorisation
from benchmarks.loops import LOOPS
from benchmarks.peers import side_of
from benchmarks.problem import check
from benchmarks.results import Result
from fmatic.cli.timing import best_times

_BY_NAME = {row.name: row for row in LOOPS}
# Each with the bytes at which it takes over a millisecond and still fits the last cache.
_ROWS = [
    (stack("f64", 64), 24 << 20),
    (stack("f32", 64), 24 << 20),
    (sum_factorisation("f64", 9), 24 << 20),
    (network(), 8 << 20),
    (_BY_NAME["f64-gelu"], 28 << 20),
]


def _set_cores(cores):
    """The other groups run pinned to one core. Gives the cores that were in use."""
    if not hasattr(os, "sched_setaffinity"):
        return ()
    before = os.sched_getaffinity(0)
    os.sched_setaffinity(0, cores)
    return before


def _on_threads(count, repeat):
    def run(times):
        fm.set_num_threads(count)
        return repeat(times)

    return run


def measure_threads(settings):
    threads, cores = fm.get_num_threads(), _set_cores(range(os.cpu_count()))
    try:
        for row, footprint in _ROWS:
            problem = row.build(footprint)
            side = side_of(problem.fmatic(), problem.out)
            fm.set_num_threads(2)
            check(row.name, side.answer(), problem.formula(np, *problem.inputs))
            sides = {
                "fmatic": _on_threads(2, side.repeat),
                "one thread": _on_threads(1, side.repeat),
            }
            times = best_times(sides, 4 * settings.seconds)
            yield Result(f"{row.name}@threads", times.pop("fmatic"), times)
    finally:
        fm.set_num_threads(threads)
        _set_cores(cores)
