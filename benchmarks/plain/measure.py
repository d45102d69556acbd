"""Branchy, integer and irregular loops without flags, beside Numba on the same source.

Numba keeps each as the plain loop that it is, or vectorises it, so these rows show a transformation
that loses. The arrays are too long for a CPU to learn their branches by heart.
"""

import inspect

import numpy as np

import fmatic as fm
from benchmarks.peers import numba_function
from benchmarks.problem import check
from benchmarks.results import Result
from fmatic.cli.timing import best_times, repeater

N = 60_000
ROWS = {}  # from each kernel to what makes its arguments from a generator


def given(make_arguments):
    def register(function):
        ROWS[function] = make_arguments
        return function

    return register


def _answer(function, arguments):
    """What it returns and what it leaves in copies of its arrays, as one array."""
    copies = [np.copy(x) if isinstance(x, np.ndarray) else x for x in arguments]
    result = function(*copies)
    results = result if isinstance(result, tuple) else [] if result is None else [result]
    numbers = np.concatenate([np.ravel(x).astype(float) for x in (*results, *copies)])
    return np.nan_to_num(numbers, nan=-7.0, posinf=-8.0, neginf=-9.0)


def measure_plain_loop(function, settings):
    name = function.__name__.replace("_", "-")
    arguments = ROWS[function](np.random.default_rng(settings.seed))
    sides = {"fmatic": fm.kernel(function)}
    if "numba" in settings.peers:
        source = inspect.getsource(function).partition(f"def {function.__name__}(")[2]
        sides["numba"] = numba_function(f"def kernel({source}", fastmath=False)
    expected = _answer(function, arguments)
    for side, compiled in sides.items():
        check(f"{name}: {side}", _answer(compiled, arguments), expected)
    repeats = {side: repeater(compiled, *arguments) for side, compiled in sides.items()}
    times = best_times(repeats, settings.seconds)
    return Result(name, times.pop("fmatic"), times)


def rows_of(*modules):
    return [function for function in ROWS if inspect.getmodule(function) in modules]
