"""Questions about run-time extents and strides, answered from the call that is being compiled.

Each answer is recorded as a condition, and the code serves only the calls that meet them all. So
a kernel means the same whether or not its sizes are small enough to be compiled in.
"""

from __future__ import annotations

import sys
from collections.abc import Mapping
from typing import cast

from fmatic.ir.signature import SMALL_EXTENT, Derived, Size, evaluate, names_in, product

_FARTHEST = sys.maxsize


class Guards:
    def __init__(self, sizes: Mapping[str, int] | None = None) -> None:
        """`sizes` has each name's value in the call. Ahead of time there is none."""
        self.sizes = sizes or {}
        self.ranges: dict[Size, tuple[int, int]] = {}

    @property
    def conditions(self) -> list[tuple[Size, int, int]]:
        """Each size, with the least and the most that it may be."""
        return [(size, *ends) for size, ends in self.ranges.items()]

    def peek(self, size: Size | None) -> int | None:
        """Its value in this call, on which nothing may depend without a condition."""
        try:
            return None if size is None else evaluate(size, self.sizes)
        except KeyError:
            return None

    def is_at_least(self, size: Size | None, least: int) -> bool | None:
        """None where that cannot be known."""
        value = self.peek(size)
        if size is None or value is None:
            return None
        if not isinstance(size, int):
            low, high = self.ranges.get(size, (-_FARTHEST, _FARTHEST))
            ends = (max(low, least), high) if value >= least else (low, min(high, least - 1))
            self.ranges[size] = ends
        return value >= least

    def short(self, size: Size | None) -> int | None:
        """An extent that other calls may have compiled in, as a number to base choices on."""
        if size is None or self.peek(size) is None:
            return None
        if any(self.is_at_least(x, SMALL_EXTENT + 1) for x in (*names_in(size), size)):
            return None
        return size if isinstance(size, int) else cast(int, _Watched(self, size))


class _Watched:
    """Stands for an integer. Whatever code finds out about it becomes a condition."""

    def __init__(self, guards: Guards, size: Size) -> None:
        self.guards, self.size = guards, size

    def __mul__(self, other: _Watched | int) -> _Watched:
        return _Watched(self.guards, product(self.size, _size(other)))

    __rmul__ = __mul__

    def __mod__(self, divisor: int) -> _Watched:
        whole = product(Derived("//", self.size, divisor), divisor)
        return _Watched(self.guards, Derived("-", self.size, whole))

    def _exceeds(self, other: _Watched | int, by: int) -> bool:
        if isinstance(other, int):
            return bool(self.guards.is_at_least(self.size, other + by))
        return bool(self.guards.is_at_least(Derived("-", self.size, other.size), by))

    def __ge__(self, other: _Watched | int) -> bool:
        return self._exceeds(other, 0)

    def __gt__(self, other: _Watched | int) -> bool:
        return self._exceeds(other, 1)

    def __le__(self, other: _Watched | int) -> bool:
        return not self > other

    def __lt__(self, other: _Watched | int) -> bool:
        return not self >= other

    def __eq__(self, other: object) -> bool:
        return isinstance(other, (_Watched, int)) and self >= other and self <= other

    def __index__(self) -> int:
        value = evaluate(self.size, self.guards.sizes)
        self.guards.ranges[self.size] = value, value
        return value


def _size(number: _Watched | int) -> Size:
    return number if isinstance(number, int) else number.size
