"""Sorting and selection in one vector. NaNs go last, as in NumPy."""

from __future__ import annotations

from typing import Any

import numpy as np

from fmatic.library.numpy import bitonic
from fmatic.library.numpy.networks import comparators
from fmatic.library.primitives import derivative_order, is_for_numba, stop_gradient

SHORT = 16  # elements, up to which insertion beats partitioning, and a table
DEEPEST = 64  # waiting ranges: the shorter half goes first, so there is one for each bit
_SIGN = -(1 << 63)


def precedes(a: Any, b: Any) -> Any:
    return (a < b) | ((b != b) & (a == a))


def arrange(x: Any, first: Any = None, last: Any = None) -> None:
    """Gives the places from `first` to `last` their sorted elements, and partitions the rest.

    Without those, it sorts all.
    """
    network = comparators(len(x))
    if network is None and derivative_order():  # one gather is all that has to be undone
        order = np.empty(len(x), np.int64)
        stable_order(stop_gradient(x), order)
        x[:] = x[order]
        return
    if network is None:
        numbers = x[: 0 if _is_sorted(x) else _nans_last(x)]
        if first is None:
            _sort(numbers, bitonic.table_for(x))
        else:
            _quicksort(numbers, first, last, SHORT, _insert_each)
        return
    for i, j in network:
        a, b = x[i], x[j]
        swaps = (b < a) | (a != a)
        x[i], x[j] = b if swaps else a, a if swaps else b


def _is_sorted(x: Any) -> Any:
    """False with NaNs too. Most other arrays fail at the start."""
    start = x[:SHORT]
    return (start[:-1] <= start[1:]).all() and (x[:-1] <= x[1:]).all()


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


def _sort(x: Any, room: Any) -> None:
    if is_for_numba():  # whose compile time is the one to beat, and the network would double ours
        _quicksort(x, 0, len(x), SHORT, _insert_each)
        return

    def finish(part: Any) -> None:
        if len(part) > SHORT:
            bitonic.sort(part, room)
        else:
            _insert_each(part)

    _quicksort(x, 0, len(x), bitonic.LONGEST, finish)


def _quicksort(x: Any, first: Any, last: Any, longest: int, finish: Any) -> None:
    """`finish` sorts each part of up to `longest` elements."""
    waiting, depth = np.empty((DEEPEST, 2), np.int64), 1
    waiting[0, 0], waiting[0, 1] = 0, len(x)
    state = 1
    while depth:
        depth -= 1
        low, high = int(waiting[depth, 0]), int(waiting[depth, 1])
        while high - low > longest and low <= last and first < high:
            state = (state * 1664525 + 1013904223) & 0xFFFFFFFF
            left, right = _partition(x, low, high, state >> 8)
            if left - low < high - right:
                waiting[depth, 0], waiting[depth, 1], high = right, high, left
            else:
                waiting[depth, 0], waiting[depth, 1], low = low, left, right
            depth += 1
        if low <= last and first < high:
            finish(x[low:high])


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


def _insert_each(x: Any) -> None:
    """Each element sinks all the way, with no branch to mispredict."""
    for i in range(1, len(x)):
        value = x[i]
        for j in range(i, 0, -1):
            other = x[j - 1]
            sinks = value < other
            x[j], value = other if sinks else value, value if sinks else other
        x[0] = value


def stable_order(x: Any, out: Any) -> None:
    """Fills `out` with the places of the sorted elements, equal ones as they came."""
    n = len(x)
    if n <= SHORT:
        for i in range(n):
            rank = 0
            for j in range(n):
                rank += int(precedes(x[j], x[i]) | ((j < i) & ~precedes(x[i], x[j])))
            out[rank] = i
        return
    if _is_sorted(x):
        out[:] = np.arange(n)
        return
    if n > 1 << 31:
        raise ValueError("a kernel's `argsort` takes an axis of up to 2**31 elements")
    # The top of each key, over its place, makes one integer to sort. A run whose tops tie, and that
    # is out of order, is then sorted by the bits that were dropped.
    keys, room = np.empty(n, np.uint64), bitonic.table_for(out)
    for i in range(n):
        keys[i] = _key(x[i])
    least, width = keys.min(), (n - 1).bit_length()
    dropped = max(int((keys.max() - least) >> 1).bit_length() + 1 + width - 63, 0)
    for i in range(n):
        out[i] = ((keys[i] - least) >> np.uint64(dropped) << np.uint64(width)).view(np.int64) | i
    start, stop, at, places = 0, n, 1 if dropped else n, (1 << width) - 1
    while start < stop:
        _sort(out[start:stop], room)
        while at < n and not _is_misplaced(out[at - 1], out[at], keys, places):
            at += 1
        start = stop = at
        if at < n:
            start, stop = _tied_with(out, at, places)
            at = stop + 1
        for i in range(start, stop):
            rest = (keys[out[i] & places] - least).view(np.int64) & (1 << dropped) - 1
            out[i] = _SIGN | rest << width | out[i] & places  # so that it ties with no top
    out &= places


def _key(value: Any) -> Any:
    """A uint64 that is in the same order. Zeros are equal, and so are NaNs."""
    if value.dtype.kind in ("b", "u"):
        return np.uint64(value)
    if value.dtype.kind == "i":
        return (np.int64(value) ^ _SIGN).view(np.uint64)
    if value.itemsize == 8:
        size = abs(value).view(np.int64)
    else:
        size = np.int64(abs(np.float32(value)).view(np.int32))
    greatest = ~_SIGN >> (0 if value.itemsize == 8 else 32)
    key = np.int64(greatest) if value != value else -size if value < 0 else size
    return (key ^ _SIGN).view(np.uint64)


def _is_misplaced(before: Any, after: Any, keys: Any, places: Any) -> Any:
    return (before ^ after) & ~places == 0 and keys[after & places] < keys[before & places]


def _tied_with(packed: Any, at: Any, places: Any) -> tuple[Any, Any]:
    start = stop = at
    while start and (packed[start - 1] ^ packed[at]) & ~places == 0:
        start -= 1
    while stop < len(packed) and (packed[stop] ^ packed[at]) & ~places == 0:
        stop += 1
    return start, stop
