"""`fmatic bench`: checks a source against NumPy on random data, and times both."""

from __future__ import annotations

import time
from argparse import Namespace
from collections.abc import Sequence
from math import prod
from typing import Any

import numpy as np

from fmatic.cli.commands import results_of
from fmatic.cli.sources import open_source
from fmatic.cli.timing import best_times, repeater, spelt_duration
from fmatic.frontends.einsum.program import as_array
from fmatic.frontends.typenames import parse_type
from fmatic.ir.signature import ArrayType, Element, evaluate
from fmatic.runtime.arrays import dtype_of

FOOTPRINT = 256 << 10  # named extents grow until the arguments take about this many bytes
SECONDS = 0.2  # spent on each side
# Errors beyond these fractions of the largest result are no rounding, by bytes in a real number.
TOLERANCES = {2: 2e-2, 4: 1e-3, 8: 1e-9}


def bench_command(options: Namespace) -> None:
    source = open_source(options.source)
    types = [parse_type(text) for text in options.arg]
    sizes = _chosen_sizes([as_array(type) for type in types])
    values = [_random_value(type, sizes, seed) for seed, type in enumerate(types)]
    start = time.perf_counter()
    function = source.function(values, options.fastmath)
    results = results_of(function, values)
    first_call = time.perf_counter() - start

    references = source.references()
    if sizes:
        print(", ".join(f"{name} = {size}" for name, size in sizes.items()))
    if references:
        expected = results_of(next(iter(references.values())), values)
        print(f"agrees with NumPy to {_largest_error(results, expected):.1e} of the largest result")
    else:
        print("not checked: this source has no counterpart in NumPy")
    sides = {"fmatic": function, **references}
    with np.errstate(all="ignore"):
        times = best_times({name: repeater(f, *values) for name, f in sides.items()}, SECONDS)
    for name, seconds in times.items():
        ratio = f"{seconds / times['fmatic']:.1f}× as long"
        note = f"first call {spelt_duration(first_call)}" if name == "fmatic" else ratio
        print(f"{name:<28}{spelt_duration(seconds):>9}  {note}")


def _chosen_sizes(types: Sequence[ArrayType]) -> dict[str, int]:
    names = dict.fromkeys(size for type in types for size in type.shape if isinstance(size, str))

    def footprint(extent: int) -> int:
        sizes = dict.fromkeys(names, extent)
        return sum(t.element.size * prod(evaluate(n, sizes) for n in t.shape) for t in types)

    extents = (2**power for power in range(1, FOOTPRINT.bit_length()))
    return dict.fromkeys(names, next((n for n in extents if footprint(2 * n) > FOOTPRINT), 2))


def _random_value(type: ArrayType | Element, sizes: dict[str, int], seed: int) -> Any:
    """Floats lie between 0 and 1, and integers are 0 or 1, so that they can serve as indices."""
    array = as_array(type)
    shape = [evaluate(size, sizes) for size in array.shape]
    real, imaginary = np.random.default_rng(seed).random((2, *shape))
    numbers = real + 1j * imaginary if array.element.parts == 2 else real
    value = np.asarray(numbers if array.element.part.is_float else numbers.round())
    value = value.astype(dtype_of(array.element))
    return value[()] if isinstance(type, Element) else value


def _largest_error(results: Sequence[Any], expected: Sequence[Any]) -> float:
    """Raises ValueError if it is more than rounding explains."""
    if [np.shape(x) for x in results] != [np.shape(x) for x in expected]:
        raise ValueError("the results do not have the shapes of NumPy's")
    largest = 0.0
    for result, reference in zip(results, expected, strict=True):
        ours, theirs = np.asarray(result, complex), np.asarray(reference, complex)
        differ = (ours != theirs) & ~(np.isnan(ours) & np.isnan(theirs))
        scale = np.abs(theirs[np.isfinite(theirs)]).max(initial=0) or 1
        error = np.abs(ours[differ] - theirs[differ]).max(initial=0) / scale
        if not error <= TOLERANCES.get(np.asarray(result).real.itemsize, 0):
            raise ValueError(f"the result differs from NumPy's by {error:.1e} of its largest value")
        largest = max(largest, error)
    return largest
