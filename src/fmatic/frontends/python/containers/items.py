"""The types of a container's items, and how an item lies in memory.

A number that may have several types is stored as it crosses a merge: see `values/either.py`.
"""

from __future__ import annotations

from collections.abc import Iterator
from functools import cache

from fmatic.frontends.python.containers.lessons import Fields, ItemType, Kinds
from fmatic.frontends.python.refusals import BadType
from fmatic.frontends.python.values.either import Layout
from fmatic.frontends.python.values.emitter import Emitter
from fmatic.frontends.python.values.kinds import (
    Array,
    Container,
    Scalar,
    describe,
    is_number,
    is_sequence,
    regrouped,
)
from fmatic.frontends.python.values.scalars import (
    Case,
    Either,
    as_scalar,
    cases_of,
    convert,
    promoted,
)
from fmatic.ir.builder import saved_type
from fmatic.ir.core import FALSE, Value
from fmatic.ir.signature import Element
from fmatic.ir.types import Type


def only(element: Element) -> Kinds:
    return frozenset([(element, False, False)])


def type_of(item: object) -> ItemType:
    if isinstance(item, Scalar) or is_number(item):
        return frozenset((x.element, x.weak, x.minor) for x in cases_of(as_scalar(item)))
    if isinstance(item, tuple) and is_sequence(item):
        return Fields(type(item), tuple(map(type_of, item)))
    raise BadType(
        f"a set, or a list that changes, holds numbers or tuples of numbers, not {describe(item)}",
        advice="For rows of different lengths, keep one flat list and a list of where each row "
        "starts, or a 2-D array and a count for each row."
        if isinstance(item, (Array, Container, list))
        else "Store a number that stands for it.",
    )


def joined(a: ItemType | None, b: ItemType, unifies: bool) -> ItemType:
    """That of a container with items of both. Under Numba's rules, a number has one type."""
    a = b if a is None else a
    if isinstance(a, frozenset) and isinstance(b, frozenset):
        return only(promoted([Scalar(kind[0]) for kind in _ordered(a | b)])) if unifies else a | b
    if isinstance(a, Fields) and isinstance(b, Fields) and _outline(a) == _outline(b):
        pairs = zip(a.types, b.types, strict=True)
        return Fields(a.kind, tuple(joined(x, y, unifies) for x, y in pairs))
    raise BadType(
        f"this puts {_described(b)} in a list or set that also holds {_described(a)}",
        advice="Give all its items one form.",
    )


def _outline(type: Fields) -> tuple[type, int]:
    return type.kind, len(type.types)


def _described(type: ItemType) -> str:
    return (
        f"a {type.kind.__name__} of {len(type.types)}" if isinstance(type, Fields) else "a number"
    )


def _ordered(kinds: Kinds) -> list[tuple[Element, bool, bool]]:
    return sorted(kinds, key=lambda kind: (kind[0].name, *kind[1:]))


def leaves_of(type: ItemType) -> list[Kinds]:
    return [x for y in type.types for x in leaves_of(y)] if isinstance(type, Fields) else [type]


def numbers_in(item: object) -> list[Scalar]:
    return [x for y in item for x in numbers_in(y)] if is_sequence(item) else [as_scalar(item)]


def assembled(type: ItemType, leaves: Iterator[object]) -> object:
    if not isinstance(type, Fields):
        return next(leaves)
    return regrouped(type.kind, [assembled(field, leaves) for field in type.types])


@cache
def layout_of(kinds: Kinds) -> Layout:
    cases = [Case(element, weak, FALSE, None, rare) for element, weak, rare in _ordered(kinds)]
    return Layout([Either(case.element, (), [case]) for case in cases])


class Record:
    """One item in memory. Its widest parts come first, so that each is aligned."""

    def __init__(self, type: ItemType) -> None:
        self.type = type
        self.layouts = list(map(layout_of, leaves_of(type)))
        self.parts: list[Type] = [part for layout in self.layouts for part in layout.types]
        sizes = [saved_type(part).size for part in self.parts]
        self.offsets, end = [0] * len(sizes), 0
        for place in sorted(range(len(sizes)), key=lambda place: -sizes[place]):
            self.offsets[place], end = end, end + sizes[place]
        self.size = max(end + -end % max(sizes, default=1), 1)

    def read(self, e: Emitter, data: Value, position: Value) -> object:
        address, parts = (
            e.element(data, [(position, self.size)]),
            zip(self.parts, self.offsets, strict=True),
        )
        values = iter([e.restore(part, address, offset) for part, offset in parts])
        return assembled(self.type, (layout.unpack(values) for layout in self.layouts))

    def write(self, e: Emitter, data: Value, position: Value, item: object) -> None:
        values: list[Value] = []
        for layout, number in zip(self.layouts, numbers_in(item), strict=True):
            one = None if layout.kinds else convert(e, number, layout.element)
            values += one.parts if one else layout.pack(e, number)
        address = e.element(data, [(position, self.size)])
        for value, offset in zip(values, self.offsets, strict=True):
            e.save(address, value, offset)
