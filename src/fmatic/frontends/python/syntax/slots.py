"""How one variable crosses a place where paths meet."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from fmatic.ir.core import Value, constant
from fmatic.ir.types import Type


class Arrival(NamedTuple):
    """One variable's value on one path, with all the live variables there."""

    value: object
    variables: Mapping[str, object]


class Slot:
    """How one variable crosses. This base is for a value that is the same on every path."""

    types: Sequence[Type] = ()
    form: object = None  # equal for slots that are interchangeable

    def __init__(self, value: object) -> None:
        self.value = value

    def pack(self, value: object) -> Sequence[Value]:
        return ()

    def allow_absence(self) -> None:
        """Called before any use, if a path may have no value."""

    def absent(self) -> Sequence[Value]:
        """What such a path passes. A later merge may copy it, so it has to be safe to read."""
        return [constant(type, 0) for type in self.types]

    def unpack(self, values: Iterator[Value]) -> object:
        return self.value
