"""`heapq`. Each function leaves the list in the order that Python's does."""

from __future__ import annotations

from typing import Any


def _lift(heap: Any, item: Any, place: Any, top: Any) -> None:
    """Puts `item` at `place`, or as far above it as it belongs, up to `top`."""
    while place > top:
        above = (place - 1) >> 1
        parent = heap[above]
        if not item < parent:
            break
        heap[place], place = parent, above
    heap[place] = item


def _sink(heap: Any, item: Any, top: Any) -> None:
    """The gap at `top` goes down to a leaf, since most items belong near one."""
    place, length = top, len(heap)
    while place < length >> 1:
        child = 2 * place + 1
        if child + 1 < length:
            child += int(not heap[child] < heap[child + 1])
        heap[place], place = heap[child], child
    _lift(heap, item, place, top)


def heappush(heap: Any, item: Any) -> None:
    heap.append(item)
    _lift(heap, item, len(heap) - 1, 0)


def heapreplace(heap: Any, item: Any) -> Any:
    least = heap[0]
    _sink(heap, item, 0)
    return least


def heappop(heap: Any) -> Any:
    last = heap.pop()
    return heapreplace(heap, last) if heap else last


def heappushpop(heap: Any, item: Any) -> Any:
    return heapreplace(heap, item) if heap and heap[0] < item else item


def heapify(heap: Any) -> None:
    for top in range(len(heap) // 2 - 1, -1, -1):
        _sink(heap, heap[top], top)
