"""What the methods need of a container, beside `len`, subscripts, iteration and `append`.

The translator knows each by its name. Only it has a set's table, so sets need compiling.
"""

from __future__ import annotations

from typing import Any, TypeVar

import numpy as np

F = TypeVar("F")

FREE, TAKEN, VACATED = range(3)  # the marks of a set's slots
FEWEST_SLOTS = 8


def called(function: F) -> F:
    """Marks a function that is too large to be translated in line at each use."""
    function.is_called = True  # type: ignore[attr-defined]
    return function


def like(model: Any) -> Any:
    """An empty container of the same kind, for the same items."""
    return type(model)()


def admit(container: Any, item: Any) -> None:
    """Says that it is to hold such an item."""


def resize(items: Any, length: Any, grows: bool = False) -> None:
    """New items are junk."""
    items[length:] = [None] * (length - len(items))


def table_of(keys: Any) -> Any:
    """A set's slots, as a list of a key and a mark each, and an array of its three counts."""
    return keys.table


def emptied(keys: Any, size: Any) -> Any:
    """Gives a set `size` free slots. Returns the keys that it had, in the order of their slots."""
    return keys.emptied(size)


def float_bits(x: Any) -> Any:
    return np.float64(x).view(np.uint64)
