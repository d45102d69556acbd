"""Questions about run-time extents and strides, answered from the call that is being compiled.

Each answer is recorded as a condition, and the code serves only the calls that meet them all. So
a kernel means the same whether or not its sizes are small enough to be compiled in.
"""

from __future__ import annotations

import sys
from collections.abc import Mapping

from fmatic.ir.signature import Size, evaluate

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
