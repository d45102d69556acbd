"""What a specialisation assumed about the world outside its arguments. Values are compared by
identity. A watch is true while its assumption holds."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Mapping

ABSENT = object()


class Holds:
    """Any assumption, at the price of a Python call."""

    def __init__(self, predicate: Callable[[], object]) -> None:
        self.predicate = predicate

    def __bool__(self) -> bool:
        return bool(self.predicate())


class Item(Holds):
    """An entry of a dictionary, such as a global, or that there is none."""

    def __init__(self, mapping: Mapping[str, object], key: Hashable, value: object) -> None:
        super().__init__(lambda: mapping.get(key, ABSENT) is value)  # type: ignore[call-overload]
        self.mapping = mapping
        self.key = key
        self.value = value


class Attribute(Holds):
    """An attribute, such as a cell's contents or a function's code, or that there is none."""

    def __init__(self, owner: object, name: str, value: object) -> None:
        super().__init__(lambda: _attribute(owner, name) is value)
        self.owner = owner
        self.name = name
        self.value = value


def _attribute(owner: object, name: str) -> object:
    try:
        return getattr(owner, name)
    except (AttributeError, ValueError):  # the second is an empty cell's
        return ABSENT
