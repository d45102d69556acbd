"""Einsums that nobody tuned for: random subscripts, extents and layouts, beside NumPy's best."""

import random
from math import prod

import numpy as np

import fmatic as fm
from benchmarks.problem import check, random_array
from benchmarks.results import Result
from fmatic.cli.timing import best_times, repeater

LARGEST_EXTENT = 2000
MOST_WORK = 2e9  # points of the whole loop nest
MOST_NAIVE_WORK = 2e7  # beyond which NumPy's single loop is not worth waiting for
MOST_ELEMENTS = 4e6


def _draw(source):
    """Terms, of which the last is the output, and the extents."""
    while True:
        labels = "ijklm"[: source.randint(2, 5)]
        terms = [
            "".join(source.sample(labels, source.randint(1, min(len(labels), 4))))
            for _ in range(source.choice([1, 2, 2, 2, 2, 3]))
        ]
        used = sorted(set("".join(terms)))
        terms.append("".join(source.sample(used, source.randint(0, len(used)))))
        sizes = {label: round(LARGEST_EXTENT ** source.random() ** 0.6) for label in used}
        largest = max(prod(map(sizes.get, term)) for term in terms)
        if largest <= MOST_ELEMENTS and prod(sizes.values()) <= MOST_WORK:
            return terms, sizes


def _operand(source, element, shape):
    layout = source.choice("CCCFPS")
    if layout == "S":
        return layout, random_array(element, *shape[:-1], 2 * shape[-1])[..., ::2]
    axes = list(range(len(shape)))
    order = {"C": axes, "F": axes[::-1], "P": source.sample(axes, len(axes))}[layout]
    array = random_array(element, *(shape[axis] for axis in order))
    return layout, array.transpose(np.argsort(order))


def _by_matmul(terms, operands):
    """`numpy.matmul` with its arguments, where it does the same job on views."""
    if len(operands) == 2 and len(terms[-1]) >= 2:
        *stack, row, column = terms[-1]
        summed = sorted(set(terms[0] + terms[1]) - set(terms[-1]))
        wanted = [*stack, row, *summed], [*stack, *summed, column]
        if len(summed) == 1 and all(sorted(terms[n]) == sorted(wanted[n]) for n in (0, 1)):
            return [operands[n].transpose(list(map(terms[n].index, wanted[n]))) for n in (0, 1)]
    return None


def measure_random_einsums(settings):
    source = random.Random(settings.seed)
    for _ in range(15 if settings.quick else 60):
        terms, sizes = _draw(source)
        element = source.choice(["f32", "f64", "f64", "c128"])
        layouts, operands = zip(
            *(_operand(source, element, [sizes[x] for x in term]) for term in terms[:-1]),
            strict=True,
        )
        text = f"{','.join(terms[:-1])}->{terms[-1]}"
        extents = ",".join(f"{label}={size}" for label, size in sizes.items())
        name = f"{element}:{text}:{extents}:{''.join(layouts)}"
        exact = np.einsum(
            text, *(x.astype(np.result_type(x, float)) for x in operands), optimize=True
        )
        scale = np.einsum(text, *map(np.abs, operands), optimize=True)
        check(
            name, fm.einsum(text, *operands), exact.astype(operands[0].dtype), np.sqrt(scale.max())
        )
        sides = {
            "fmatic": repeater(fm.einsum, text, *operands),
            "optimize": repeater(np.einsum, text, *operands, optimize=True),
        }
        if prod(sizes.values()) <= MOST_NAIVE_WORK:
            sides["einsum"] = repeater(np.einsum, text, *operands)
        if views := _by_matmul(terms, operands):
            sides["matmul"] = repeater(np.matmul, *views)
        times = best_times(sides, settings.seconds)
        yield Result(name, times.pop("fmatic"), times)
