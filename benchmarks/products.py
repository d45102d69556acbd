"""Large products in a kernel, and products of a batch along the last axis, beside NumPy."""

import numpy as np

import fmatic as fm
from benchmarks.problem import check, random_array
from benchmarks.results import Result
from fmatic.cli.timing import best_times, repeater

SIZES = (200, 256, 384, 512, 1000, 1024, 1500, 2048)


def product(a, b, bias):
    return a @ b


def layer(a, b, bias):
    return np.maximum(a @ b + bias, 0)


def transposed(a, b, bias):
    return a.T @ b


def batch_last(a, b, c):
    c[:] = np.einsum("ijn,jkn->ikn", a, b)


def batch_last_twice(a, b, c, d):
    s = np.einsum("ijn,jkn->ikn", a, b)
    c[:] = s
    d[:] = np.maximum(s, 0)


def _measured(name, function, arrays, settings):
    kernel, copies = fm.kernel(function), [array.copy() for array in arrays]
    found, expected = kernel(*arrays), function(*copies)
    check(name, *((arrays[-1], copies[-1]) if found is None else (found, expected)))
    sides = {"fmatic": kernel, "numpy": function}
    times = best_times({k: repeater(f, *arrays) for k, f in sides.items()}, settings.seconds)
    return Result(name, times.pop("fmatic"), times)


def measure_products(settings):
    for n in SIZES[::3] if settings.quick else SIZES:
        for element, function in [
            ("f64", product),
            ("f64", layer),
            ("f64", transposed),
            ("f32", product),
        ]:
            arrays = [random_array(element, *shape) for shape in [(n, n), (n, n), (n,)]]
            yield _measured(f"{element}-{function.__name__}-{n}", function, arrays, settings)


def measure_batch_last(settings):
    for batch in (1000, 1024, 65536):
        for function in (batch_last, batch_last_twice):
            arrays = [
                random_array("f64", 8, 8, batch) for _ in range(function.__code__.co_argcount)
            ]
            name = f"{function.__name__.replace('_', '-')}-{batch}"
            yield _measured(name, function, arrays, settings)
