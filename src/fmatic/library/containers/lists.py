"""The methods and operators of a list."""

from __future__ import annotations

from typing import Any

import numpy as np

from fmatic.library.containers.primitives import called, like, resize

_SHORT_RUN = 8  # items that are sorted by insertion


def copy(items: Any) -> Any:
    result = like(items)
    result.extend(items)
    return result


def sliced(items: Any, key: Any) -> Any:
    result = like(items)
    for position in np.arange(len(items))[key]:
        result.append(items[position])
    return result


def joined(items: Any, others: Any) -> Any:
    result = copy(items)
    result.extend(others)
    return result


def repeat(items: Any, times: Any) -> None:
    length = len(items)
    resize(items, length * max(int(times), 0), True)
    for first in range(min(length, len(items))):
        item = items[first]
        for place in range(first, len(items), length):
            items[place] = item


def repeated(items: Any, times: Any) -> Any:
    result = copy(items)
    repeat(result, times)
    return result


def equal(items: Any, others: Any) -> Any:
    alike = 0
    while alike < min(len(items), len(others)) and items[alike] == others[alike]:
        alike += 1
    return alike == len(items) == len(others)


def _find(items: Any, value: Any, start: Any, stop: Any) -> Any:
    for position in range(start, stop):
        if items[position] == value:
            return position
    return -1


def _extreme(items: Any, is_greatest: Any) -> Any:
    if not items:
        raise ValueError("the sequence is empty")
    best = items[0]
    for item in items:
        if best < item if is_greatest else item < best:
            best = item
    return best


def minimum(items: Any, /) -> Any:
    return _extreme(list(items) if isinstance(items, set) else items, False)


def maximum(items: Any, /) -> Any:
    return _extreme(list(items) if isinstance(items, set) else items, True)


def _clamped(position: Any, length: Any) -> Any:
    return max(int(position) + length, 0) if position < 0 else min(int(position), length)


def contains(items: Any, value: Any) -> Any:
    return _find(items, value, 0, len(items)) >= 0


def is_in_range(value: Any, count: Any, start: Any, step: Any) -> Any:
    last = start + (count - 1) * step
    is_between = count > 0 and min(start, last) <= value <= max(start, last)
    return bool(is_between and int(value) == value and (int(value) - start) % step == 0)


def count(items: Any, value: Any, /) -> Any:
    total = 0
    for item in items:
        total += int(item == value)
    return total


def index(items: Any, value: Any, start: Any = 0, stop: Any = 1 << 62, /) -> Any:
    position = _find(items, value, _clamped(start, len(items)), _clamped(stop, len(items)))
    if position < 0:
        raise ValueError("the item is not in the list")
    return position


def insert(items: Any, position: Any, item: Any, /) -> None:
    place = _clamped(position, len(items))
    items.append(item)
    for later in range(len(items) - 1, place, -1):
        items[later] = items[later - 1]
    items[place] = item


def pop(items: Any, position: Any = -1, /) -> Any:
    last = len(items) - 1
    if last < 0:
        raise IndexError("pop from empty list")
    item = items[position]
    if position != -1:
        for later in range(_clamped(position, last + 1), last):
            items[later] = items[later + 1]
    resize(items, last)
    return item


def remove(items: Any, value: Any, /) -> None:
    pop(items, index(items, value))


def reverse(items: Any) -> None:
    last = len(items) - 1
    for position in range(len(items) // 2):
        items[position], items[last - position] = items[last - position], items[position]


@called
def _sort_rising(items: Any) -> None:
    """A stable merge sort."""
    length = len(items)
    for end in range(1, length):
        item, place = items[end], end
        while place % _SHORT_RUN and item < items[place - 1]:
            items[place] = items[place - 1]
            place -= 1
        items[place] = item
    width = _SHORT_RUN
    while width < length:
        runs = copy(items)
        for start in range(0, length - width, 2 * width):
            left, middle = start, start + width
            right, end = middle, min(middle + width, length)
            for place in range(start, end):
                takes_right = left == middle or (right < end and runs[right] < runs[left])
                items[place] = runs[right if takes_right else left]
                right, left = right + int(takes_right), left + 1 - int(takes_right)
        width *= 2


def sort(items: Any, *, reverse: Any = False) -> None:
    """Equal items keep their order, whichever way it goes."""
    if reverse:
        _reverse(items)
    _sort_rising(items)
    if reverse:
        _reverse(items)


def sort_by(items: Any, *, ranks: Any, reverse: Any = False) -> None:
    """`ranks` has each item's key and position."""
    unsorted, sign = copy(items), -1 if reverse else 1
    for place in range(len(ranks)):
        ranks[place] = ranks[place][0], ranks[place][1] * sign
    sort(ranks, reverse=reverse)
    for place in range(len(ranks)):
        items[place] = unsorted[ranks[place][1] * sign]


_reverse = reverse
