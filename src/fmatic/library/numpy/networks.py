"""Sorting networks, which the translator lays out while compiling."""

from __future__ import annotations

LONGEST_NETWORK = 32


def comparators(n: int) -> tuple[tuple[int, int], ...] | None:
    """Batcher's odd-even merge sort: the pairs of places to put in order, one after the other.

    None where `n` is too great for that, or in a kernel not known when compiling.
    """
    if n > LONGEST_NETWORK:
        return None
    runs = [1 << bit for bit in range(max(n - 1, 0).bit_length())]
    return tuple(
        (i, i + gap)
        for run in runs
        for gap in runs[run.bit_length() - 1 :: -1]
        for start in range(gap % run, n - gap, 2 * gap)
        for i in range(start, min(start + gap, n - gap))
        if i // (2 * run) == (i + gap) // (2 * run)
    )
