"""Finds out which values of its small run-time sizes would repay code of their own.

The call entry adds up what each set of sizes would have gained. Once that is as much as a compile
costs, the set is hot, and its calls go back to Python. A call with the sizes of the one before
counts for more, since a loop that has begun to repeat them will probably go on.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from functools import partial, reduce

import numpy as np

from fmatic.analysis.work import work_of
from fmatic.ir.signature import Derived, Program, Size, evaluate, product, total

HOT = 1 << 27  # the gain that repays a compile, in the units of `analysis.work`
EXPECTED_REPEATS = 256
FEWEST_REPEATS, MOST_REPEATS = 4, 1024  # of calls in a row, that make their sizes hot
CELL_BITS = 8

_STRIDED = 4  # a run-time stride costs about what a loop of this length does
_RADIX, _KEYS = 1031, 1 << 40


class Heat:
    """`words` has pairs of a key and its gain: the latest call's, and then a table by hash."""

    def __init__(self, program: Program, extents: Sequence[str], strides: Sequence[str]) -> None:
        names = enumerate([*extents, *strides])
        self.key = total([product(name, pow(_RADIX, n, _KEYS)) for n, name in names])
        # What a constant saves is spread over the iterations of the shortest loop.
        loops: list[Size] = [*extents] or [_STRIDED]
        shortest = reduce(partial(Derived, "min"), loops)
        work = work_of(program)
        self.gain, self._counts = Derived("//", work.size, shortest), dict.fromkeys(work.counts, 0)
        self.words = np.zeros(2 + (2 << CELL_BITS), np.int64)

    def is_hot(self, sizes: Mapping[str, int]) -> bool:
        key, gain = self.words[:2].tolist()
        is_latest = (key - evaluate(self.key, sizes)) % (1 << 64) == 0
        at_once = evaluate(self.gain, {**self._counts, **sizes})
        return bool(is_latest and gain == HOT) or at_once >= HOT
