"""The model's choice of which loads to fold, beside always and never, over register tiles."""

from dataclasses import replace
from functools import partial

import numpy as np

from benchmarks.probes import aligned_ones, vector_loop
from benchmarks.problem import check
from benchmarks.results import Result
from fmatic.cli.timing import best_times
from fmatic.ir import ops
from fmatic.ir.core import constant
from fmatic.runtime.platform.host import host_target

DEPTH = 32
TILES = [
    *((1, broadcasts) for broadcasts in (4, 8, 12, 14, 24, 30)),
    *((2, broadcasts) for broadcasts in (2, 4, 6, 7, 12, 14)),
    *((3, broadcasts) for broadcasts in (3, 4, 8, 9)),
    *((vectors, broadcasts) for vectors in (4, 6) for broadcasts in (2, 3, 4, 6)),
    (8, 1),
    (12, 1),
]


def _tile(vectors, broadcasts, builder, pointer, type):
    """Each step reads a row: vectors, then numbers to broadcast. The sums go after the rows."""
    row = _row_bytes(vectors, type.size)

    def step(index, sums):
        at = builder.element(pointer, [(index, row)])
        right = [builder.load(type, at, n * type.size) for n in range(vectors)]
        totals = []
        for n in range(broadcasts):
            left = builder.splat(
                builder.load(type.element, at, vectors * type.size + 8 * n), type.lanes
            )
            for x in right:
                totals.append(builder.apply(ops.FMA, left, x, sums[len(totals)]))
        return totals

    sums = builder.counted(DEPTH, [constant(type, 0)] * (vectors * broadcasts), step)
    for n, total in enumerate(sums):
        builder.store(pointer, total, DEPTH * row + n * type.size)


def _row_bytes(vectors, size):
    return vectors * size + 256


def measure_folding(settings):
    target = host_target()
    size = target.vector_sizes[-1]
    for vectors, broadcasts in TILES:
        if vectors * broadcasts >= target.vector_registers:
            continue
        name, rows = f"tile-{vectors}x{broadcasts}", DEPTH * _row_bytes(vectors, size)
        array = aligned_ones(rows + vectors * broadcasts * size)
        sums = array[rows // 8 :]
        sides = {}
        for policy in ("model", "always", "never"):
            variant = replace(target, folding=policy)
            sides[policy] = vector_loop(partial(_tile, vectors, broadcasts), array, variant)
            sums.fill(0)
            sides[policy](1)
            check(f"{name}, folding {policy},", sums, np.full_like(sums, DEPTH))
        times = best_times(sides, settings.seconds)
        yield Result(name, times.pop("model"), times)
