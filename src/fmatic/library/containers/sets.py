"""The methods and operators of a set.

Its table has the sizes, hashes and order of probing that CPython's has, so that its keys come in
the same order, and sums over them round alike.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from fmatic.library.containers.hashes import hash_of
from fmatic.library.containers.primitives import (
    FEWEST_SLOTS,
    FREE,
    TAKEN,
    VACATED,
    admit,
    called,
    emptied,
    like,
    table_of,
)

_KEYS, _NOT_FREE, _LAST_POPPED = range(3)  # a set's counts
_NEIGHBOURS = 9  # slots that are tried after each first one
_LARGE = 50_000  # keys, beyond which a table only doubles


def _is_same(found: Any, key: Any) -> Any:
    """NumPy rounds 0.1 to compare it with a float32, but the two are different keys."""
    if isinstance(found, (int, np.integer)) and isinstance(key, (int, np.integer)):
        return found == key
    return found == key and hash_of(found) == hash_of(key)


def _probe(slots: Any, key: Any, is_new: Any = False) -> Any:
    """The key's slot, or else the one that it should take; and whether it is there."""
    mask, rest = len(slots) - 1, hash_of(key)
    first, vacated = int(rest & np.uint64(mask)), -1
    place = first
    while True:
        found, mark = slots[place]
        if mark == FREE:
            return place if vacated < 0 else vacated, False
        if not is_new and mark == VACATED:
            vacated = place
        elif not is_new and _is_same(found, key):
            return place, True
        if place < first + _NEIGHBOURS <= mask:
            place += 1
        else:
            rest >>= 5
            first = place = 5 * first + 1 + int(rest & np.uint64(mask)) & mask


@called
def _rebuild(keys: Any, room: Any) -> None:
    """With more than `room` slots."""
    size, (slots, counts) = FEWEST_SLOTS, table_of(keys)
    while size <= room:
        size *= 2
    old = emptied(keys, size)
    for key in old:
        slots[_probe(slots, key, True)[0]] = key, TAKEN
    counts[_KEYS] = counts[_NOT_FREE] = len(old)


def _is_crowded(keys: Any, more: Any) -> Any:
    slots, counts = table_of(keys)
    return (int(counts[_NOT_FREE]) + more) * 5 >= (len(slots) - 1) * 3


def add(keys: Any, key: Any, /) -> None:
    admit(keys, key)
    slots, counts = table_of(keys)
    place, is_there = _probe(slots, key)
    if not is_there:
        counts[_KEYS] += 1
        counts[_NOT_FREE] += slots[place][1] == FREE
        slots[place] = key, TAKEN
        if _is_crowded(keys, 0):
            _rebuild(keys, len(keys) * (2 if len(keys) > _LARGE else 4))


@called
def _add(keys: Any, key: Any) -> None:
    add(keys, key)


def contains(keys: Any, key: Any) -> Any:
    return _probe(table_of(keys)[0], key)[1]


def _taken_out(keys: Any, key: Any) -> Any:
    slots, counts = table_of(keys)
    place, is_there = _probe(slots, key)
    if is_there:
        slots[place] = slots[place][0], VACATED
        counts[_KEYS] -= 1
    return is_there


def discard(keys: Any, key: Any, /) -> None:
    _taken_out(keys, key)


def remove(keys: Any, key: Any, /) -> None:
    if not _taken_out(keys, key):
        raise KeyError("the key is not in the set")


def pop(keys: Any) -> Any:
    slots, counts = table_of(keys)
    if not keys:
        raise KeyError("pop from an empty set")
    place = int(counts[_LAST_POPPED]) & len(slots) - 1
    while slots[place][1] != TAKEN:
        place = place + 1 & len(slots) - 1
    slots[place] = slots[place][0], VACATED
    counts[_KEYS] -= 1
    counts[_LAST_POPPED] = place + 1
    return slots[place][0]


@called
def _merge(keys: Any, others: Any) -> None:
    """A table of the same size, with no slot vacated, is taken over as it lies."""
    if others and _is_crowded(keys, len(others)):
        _rebuild(keys, 2 * (len(keys) + len(others)))
    (slots, counts), (theirs, their_counts) = table_of(keys), table_of(others)
    is_copy = len(slots) == len(theirs) and their_counts[_NOT_FREE] == len(others)
    is_copy = is_copy and counts[_NOT_FREE] == 0
    if is_copy and others:
        for place in range(len(slots)):
            slots[place] = theirs[place]
        counts[_KEYS] = counts[_NOT_FREE] = len(others)
    else:
        for key in list(others):
            _add(keys, key)


def update(keys: Any, *iterables: Any) -> None:
    for iterable in iterables:
        if isinstance(iterable, set):
            for key in iterable:
                admit(keys, key)
            _merge(keys, iterable)
        else:
            for key in iterable:
                _add(keys, key)


def copy(keys: Any) -> Any:
    return union(keys)


def union(keys: Any, *iterables: Any) -> Any:
    result = like(keys)
    update(result, keys, *iterables)
    return result


def intersection(keys: Any, iterable: Any, /) -> Any:
    result = like(keys)
    if isinstance(iterable, set) and len(iterable) > len(keys):
        for key in keys:
            if key in iterable:
                _add(result, key)
    else:
        for key in iterable:
            if key in keys:
                _add(result, key)
    return result


def intersection_update(keys: Any, iterable: Any, /) -> None:
    common = intersection(keys, iterable)
    emptied(keys, len(table_of(common)[0]))
    (slots, counts), (theirs, their_counts) = table_of(keys), table_of(common)
    for place in range(len(slots)):
        slots[place] = theirs[place]
    counts[:] = their_counts


def difference_update(keys: Any, iterable: Any, /) -> None:
    for key in list(iterable) if isinstance(iterable, set) else iterable:
        discard(keys, key)
    slots, counts = table_of(keys)
    if counts[_NOT_FREE] - len(keys) > (len(slots) - 1) // 4:
        _rebuild(keys, len(keys) * (2 if len(keys) > _LARGE else 4))


def difference(keys: Any, iterable: Any, /) -> Any:
    if not isinstance(iterable, set) or len(keys) >> 2 > len(iterable):
        result = copy(keys)
        difference_update(result, iterable)
        return result
    result = like(keys)
    for key in keys:
        if key not in iterable:
            _add(result, key)
    return result


def symmetric_difference_update(keys: Any, iterable: Any, /) -> None:
    for key in list(_as_set(iterable)):
        if not _taken_out(keys, key):
            _add(keys, key)


def symmetric_difference(keys: Any, iterable: Any, /) -> Any:
    result = like(keys)
    update(result, iterable)
    symmetric_difference_update(result, keys)
    return result


def _as_set(iterable: Any) -> Any:
    return iterable if isinstance(iterable, set) else set(iterable)


def _count_in(keys: Any, iterable: Any) -> Any:
    count = 0
    for key in iterable:
        count += int(key in keys)
    return count


def isdisjoint(keys: Any, iterable: Any, /) -> Any:
    return _count_in(keys, iterable) == 0


def issuperset(keys: Any, iterable: Any, /) -> Any:
    return _count_in(keys, iterable) == len(iterable)


def issubset(keys: Any, iterable: Any, /) -> Any:
    return issuperset(_as_set(iterable), keys)


def equal(keys: Any, others: Any) -> Any:
    return len(keys) == len(others) and issubset(keys, others)


def is_proper_subset(keys: Any, others: Any) -> Any:
    return len(keys) < len(others) and issubset(keys, others)


def is_proper_superset(keys: Any, others: Any) -> Any:
    return is_proper_subset(others, keys)
