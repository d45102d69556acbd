"""Sorting and selection in one vector. NaNs go last, as in NumPy."""

from __future__ import annotations

from typing import Any

import numpy as np

from fmatic.library.numpy.networks import BLOCK, comparators, room_for

SHORT = 16  # elements, up to which insertion beats partitioning or merging
DEEPEST = 64  # waiting ranges: the shorter half goes first, so there is one for each bit


def precedes(a: Any, b: Any) -> Any:
    return (a < b) | ((b != b) & (a == a))


def arrange(x: Any, first: Any, last: Any) -> None:
    """Gives the places from `first` to `last` their sorted elements, and partitions the rest."""
    network = comparators(len(x))
    if network is None:
        if not _is_sorted(x):
            _quicksort(x, _nans_last(x), first, last)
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


def _quicksort(x: Any, count: Any, first: Any, last: Any) -> None:
    waiting, depth = np.empty((DEEPEST, 2), np.int64), 1
    waiting[0, 0], waiting[0, 1] = 0, count
    state = 1
    while depth:
        depth -= 1
        low, high = int(waiting[depth, 0]), int(waiting[depth, 1])
        while low <= last and first < high:
            if high - low <= (BLOCK if first <= low and high - 1 <= last else SHORT):
                if high - low > SHORT:
                    _merge_exchange(x, low, high)
                else:
                    _insert_each(x, low, high)
                break
            state = (state * 1664525 + 1013904223) & 0xFFFFFFFF
            left, right = _partition(x, low, high, state >> 8)
            if left - low < high - right:
                waiting[depth, 0], waiting[depth, 1], high = right, high, left
            else:
                waiting[depth, 0], waiting[depth, 1], low = low, left, right
            depth += 1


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


def _merge_exchange(x: Any, first: Any, end: Any) -> None:
    """Batcher's network for any length (Knuth's algorithm 5.2.2M), a whole stage at a time.

    In a stage, each place whose `bit` is `low` pairs with the one `gap` above it. Every element
    looks both ways, so a stage is one loop with no branch. The margins hold extremes.
    """
    n, room = end - first, room_for(len(x))
    bit = top = 1 << (n - 1).bit_length() >> 1
    start = min(room, BLOCK // 2)
    old, new = np.empty(2 * start + room, x.dtype), np.empty(2 * start + room, x.dtype)
    least, most = _extremes(x.dtype)
    for i in range(len(old)):
        old[i] = new[i] = least if i < start else most
    for i in range(n):
        old[start + i] = x[first + i]
    places = np.arange(room, dtype=np.int32)
    while bit:
        span, low, gap = top, 0, bit
        while gap:
            for i in range((n + 15) & -16):
                own, above, below = old[start + i], old[start + i + gap], old[start + i - gap]
                lesser, greater = above if above < own else own, below if own < below else own
                new[start + i] = lesser if places[i] & np.int32(bit) == np.int32(low) else greater
            old, new = new, old
            span, low, gap = span >> 1, bit, span - bit
        bit >>= 1
    for i in range(n):
        x[first + i] = old[start + i]


def _extremes(dtype: Any) -> tuple[Any, Any]:
    if dtype.kind in ("i", "u"):
        return dtype.type(np.iinfo(dtype).min), dtype.type(np.iinfo(dtype).max)
    return dtype.type(0 if dtype.kind == "b" else -np.inf), dtype.type(np.inf)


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
        for i in range(n):
            rank = 0
            for j in range(n):
                rank += int(precedes(x[j], x[i]) | ((j < i) & ~precedes(x[i], x[j])))
            out[rank] = i
        return
    if _is_sorted(x):
        out[:] = np.arange(n)
        return
    keys, places = np.empty((2, n), x.dtype), np.empty((2, n), np.int64)
    count, nans = 0, n - int(np.count_nonzero(x != x))
    for i in range(n):
        if x[i] == x[i]:
            keys[1, count], places[1, count] = x[i], i
            count += 1
        else:
            out[nans] = i
            nans += 1
    for low in range(0, count, SHORT):
        _rank_each(keys, places, low, min(low + SHORT, count))
    width, side = SHORT, 0
    while width < count:
        for low in range(0, count, 2 * width):
            _merge(keys, places, side, low, min(low + width, count), min(low + 2 * width, count))
        width, side = 2 * width, 1 - side
    out[:count] = places[side, :count]


def _rank_each(keys: Any, places: Any, low: Any, high: Any) -> None:
    """A few elements of the second row go to the first, each after all that come before it."""
    for i in range(low, high):
        key, at = keys[1, i], low
        for j in range(low, high):
            at += int((keys[1, j] < key) | ((keys[1, j] == key) & (j < i)))
        keys[0, at], places[0, at] = key, places[1, i]


def _merge(keys: Any, places: Any, side: Any, low: Any, middle: Any, high: Any) -> None:
    """Two sorted runs of one row become one in the other row. The second is not the longer.

    Each step waits for the comparison before it, so the two ends are filled at once.
    """
    old, new, old_places, new_places = keys[side], keys[1 - side], places[side], places[1 - side]
    i, j, last_i, last_j, steps = low, middle, middle - 1, high - 1, high - middle
    for step in range(steps):
        is_right, is_left = old[j] < old[i], old[last_j] < old[last_i]
        first, last = j if is_right else i, last_i if is_left else last_j
        new[low + step], new_places[low + step] = old[first], old_places[first]
        new[high - 1 - step], new_places[high - 1 - step] = old[last], old_places[last]
        i, j = i + 1 - int(is_right), j + int(is_right)
        last_i, last_j = last_i - int(is_left), last_j - 1 + int(is_left)
    for at in range(low + steps, high - steps):
        if j <= last_j and (i > last_i or old[j] < old[i]):
            new[at], new_places[at], j = old[j], old_places[j], j + 1
        else:
            new[at], new_places[at], i = old[i], old_places[i], i + 1
