"""What one attempt at a translation finds out for the next.

A list starts as Python's own, whose items are known one by one. Only later code shows that it
changes, and which types it then holds. That is noted for the place that made it, and the
translation starts again.
"""

from __future__ import annotations

from collections.abc import Collection, Hashable, Iterable
from typing import Any, NamedTuple, NoReturn

from fmatic.ir.errors import CompileError
from fmatic.ir.signature import Element

Place = Hashable  # a node of the source, with the calls that led to it
Kinds = frozenset[tuple[Element, bool, bool]]  # of a number: each type, if weak, and if rare


class Fields(NamedTuple):
    """The type of a tuple."""

    kind: type
    types: tuple[ItemType, ...]


ItemType = Kinds | Fields


class Learnt(CompileError):
    """Ends an attempt, so that another can begin."""


class Lessons:
    def __init__(self) -> None:
        # The places whose work is left to run time. One that makes lists has their items' type.
        self.types: dict[Place, ItemType | None] = {}
        # The functions that are called, each with whether it must be; and those that cannot be.
        self.called: dict[Hashable, bool] = {}
        self.is_large = False  # so that every large helper is called
        self.in_line: set[Hashable] = set()
        # What `subroutines/calling.py` assumes of their arguments, and of what they do.
        self.forms: dict[Hashable, Any] = {}
        self.summaries: dict[Hashable, Any] = {}
        self.kernels: dict[object, Any] = {}  # for Numba's objects, the same in each attempt
        # For each list that can still gain items while compiling, the path on which it was made.
        self.open: dict[int, Hashable] = {}
        self._origins: dict[int, tuple[object, frozenset[Place]]] = {}

    def note_origin(self, items: object, places: Collection[Place]) -> None:
        if places:
            self._origins[id(items)] = items, frozenset(places)

    def freeze(self, items: object) -> None:
        """Something now has a list's items and not the list, so it would miss a new one."""
        self.open.pop(id(items), None)

    def origin(self, items: object) -> frozenset[Place]:
        """The places that may have made a list that has not changed. None made a caller's."""
        return self._origins.get(id(items), (None, frozenset[Place]()))[1]

    def learn(self, places: Iterable[Place], type: ItemType | None = None) -> NoReturn:
        for place in places:
            self.types[place] = type or self.types.get(place)
        self._origins.clear()
        self.open.clear()
        raise Learnt("the translation has to start again")
