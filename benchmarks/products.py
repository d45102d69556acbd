"""Large products, in a kernel and in MLIR, and stacks that are not in C order."""

from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

import fmatic as fm
from benchmarks.problem import IN_CACHE, IN_MEMORY, check, random_array
from benchmarks.results import Result
from fmatic.cli.timing import best_times, repeater

SIZES = (200, 256, 384, 512, 1000, 1024, 1500, 2048)
MATMUL = """
func.func @product(%a: {0}, %b: {0}, %c: {0}) {{
  %zero = arith.constant 0.0 : f64
  linalg.fill ins(%zero : f64) outs(%c : {0})
  linalg.matmul ins(%a, %b : {0}, {0}) outs(%c : {0})
  return
}}
"""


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


def _in_mlir(n, settings):
    with TemporaryDirectory() as folder:
        path = Path(folder, "product.mlir")
        path.write_text(MATMUL.format(f"memref<{n}x{n}xf64>"))
        function = fm.load(path)["product"]
    a, b, c = (random_array("f64", n, n) for _ in range(3))
    function(a, b, c)
    check(name := f"f64-mlir-{n}", c, a @ b)
    sides = {"fmatic": repeater(function, a, b, c), "numpy": repeater(np.matmul, a, b, out=c)}
    times = best_times(sides, settings.seconds)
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
        yield _in_mlir(n, settings)


def measure_batch_last(settings):
    for batch in (1000, 1024, 65536):
        for function in (batch_last, batch_last_twice):
            arrays = [
                random_array("f64", 8, 8, batch) for _ in range(function.__code__.co_argcount)
            ]
            name = f"{function.__name__.replace('_', '-')}-{batch}"
            yield _measured(name, function, arrays, settings)


def measure_layouts(settings):
    """The same bytes, taken as a stack in Fortran order and as one in C order."""
    for footprint in (IN_CACHE, IN_MEMORY)[: 1 if settings.quick else None]:
        for n in (3, 4, 6, 8, 12, 16):
            arrays = [random_array("f64", footprint // (24 * n * n), n, n) for _ in range(3)]
            orders = {"fmatic": [x.reshape(n, n, -1).T for x in arrays], "C order": arrays}
            name, sides = f"f64-{n}x{n}x{n}" + "@memory" * (footprint == IN_MEMORY), {}
            for side, (a, b, c) in orders.items():
                check(name, fm.einsum("nij,njk->nik", a, b, out=c)[:9], a[:9] @ b[:9])
                sides[side] = repeater(fm.einsum, "nij,njk->nik", a, b, out=c)
            times = best_times(sides, settings.seconds)
            yield Result(name, times.pop("fmatic"), times)
