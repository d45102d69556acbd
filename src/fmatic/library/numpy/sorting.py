"""Sorting and selection in one vector. NaNs go last, as in NumPy."""

from __future__ import annotations

from typing import Any

import numpy as np

from fmatic.library.numpy.networks import comparators

SHORT = 16  # elements, up to which insertion beats partitioning or merging
DEEPEST = 64  # waiting ranges: the shorter half goes first, so there is one for each bit


def precedes(a: Any, b: Any) -> Any:
    return (a < b) | ((b != b) & (a == a))


def arrange(x: Any, first: Any, last: Any) -> None:
    """Gives the places from `first` to `last` their sorted elements, and partitions the rest."""
    network = comparators(len(x))
    if network is None:
        _quicksort(x, _nans_last(x), first, last)
        return
    for i, j in network:
        a, b = x[i], x[j]
        swaps = (b < a) | (a != a)
        x[i], x[j] = b if swaps else a, a if swaps else b


def _nans_last(x: Any) -> Any:
    """Gives the count of the other elements."""
    count = len(x)
    if (x != x).any():
        count = 0
        for i in range(len(x)):
            value = x[i]
            x[i], x[count] = x[count], value
            count += int(value == value)
    return count


def _quicksort(x: Any, count: Any, first: Any, last: Any) -> None:
    waiting, depth = np.empty((DEEPEST, 2), np.int64), 1
    waiting[0, 0], waiting[0, 1] = 0, count
    state = 1
    while depth:
        depth -= 1
        low, high = int(waiting[depth, 0]), int(waiting[depth, 1])
        while high - low > SHORT and low <= last and first < high:
            state = (state * 1664525 + 1013904223) & 0xFFFFFFFF
            left, right = _partition(x, low, high, state >> 8)
            if left - low < high - right:
                waiting[depth, 0], waiting[depth, 1], high = right, high, left
            else:
                waiting[depth, 0], waiting[depth, 1], low = low, left, right
            depth += 1
        if low <= last and first < high:
            _insert_each(x, low, high)


def _partition(x: Any, low: Any, high: Any, chance: Any) -> tuple[Any, Any]:
    """Gives where the lesser elements end, and where those begin that are still out of order.

    The pivot is a median of three that chance places, so that no pattern in the data is slow.
    """
    third = (high - low) // 3
    i = low + chance % third
    j, k = i + third, i + 2 * third
    middle = j if (x[i] < x[j]) == (x[j] < x[k]) else i if (x[j] < x[i]) == (x[i] < x[k]) else k
    pivot = x[middle]
    x[middle] = x[low]
    # Nothing here is less than the element before. If that is the pivot, its equals are done.
    repeats = low > 0 and not x[low - 1] < pivot
    end = low + 1
    for at in range(low + 1, high):
        value = x[at]
        x[at], x[end] = x[end], value
        end += int((value < pivot) | (repeats & (value == pivot)))
    x[low], x[end - 1] = x[end - 1], pivot
    return low if repeats else end - 1, end


def _insert_each(x: Any, low: Any, high: Any) -> None:
    """Each element sinks all the way, with no branch to mispredict."""
    for i in range(low + 1, high):
        value = x[i]
        for j in range(i, low, -1):
            other = x[j - 1]
            sinks = value < other
            x[j], value = other if sinks else value, value if sinks else other
        x[low] = value


def stable_order(x: Any, out: Any) -> None:
    """Fills `out` with the places of the sorted elements, equal ones as they came."""
    n = len(x)
    if n <= SHORT:
        out[:] = 0
        for i in range(n):
            rank = 0
            for j in range(n):
                rank += int(precedes(x[j], x[i]) | ((j < i) & ~precedes(x[i], x[j])))
            out[rank] = i
        return
    keys, places = np.empty((2, n), x.dtype), np.empty((2, n), np.int64)
    keys[0], places[0] = x, np.arange(n)
    width, side = 1, 0
    while width < n:
        for low in range(0, n, 2 * width):
            _merge(keys, places, side, low, min(low + width, n), min(low + 2 * width, n))
        width, side = 2 * width, 1 - side
    out[:] = places[side]


def _merge(keys: Any, places: Any, side: Any, low: Any, middle: Any, high: Any) -> None:
    """Two sorted runs of one row become one in the other row."""
    i, j = low, middle
    for at in range(low, high):
        is_right = (j < high) & (
            (i == middle) | precedes(keys[side, min(j, high - 1)], keys[side, min(i, high - 1)])
        )
        source = j if is_right else i
        keys[1 - side, at], places[1 - side, at] = keys[side, source], places[side, source]
        i, j = i + 1 - int(is_right), j + int(is_right)
