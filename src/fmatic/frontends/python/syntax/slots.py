"""How one variable crosses a place where paths meet."""

from __future__ import annotations

from collections.abc import Hashable, Iterator, Mapping, Sequence
from typing import NamedTuple

from fmatic.ir.core import Value
from fmatic.ir.types import Type


class Arrival(NamedTuple):
    """One variable's value on one path, with all the live variables there."""

    value: object
    variables: Mapping[str, object]


class Slot:
    """How one variable crosses. This base is for a value that is the same on every path."""

    types: Sequence[Type] = ()
    form: Hashable = None  # equal for slots that are interchangeable

    def __init__(self, value: object) -> None:
        self.value = value

    def pack(self, value: object) -> Sequence[Value]:
        return ()

    def unpack(self, values: Iterator[Value]) -> object:
        return self.value
