"""A Python call, and where in it each value of a signature comes from."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any


class Held:
    """A value that the call does not pass, such as a default or a global array."""

    def __init__(self, value: object) -> None:
        self.value = value


Path = tuple[int | str, ...]  # a position or keyword, then an index into each tuple on the way
Source = int | str | Path | Held


def path_of(source: int | str | Path) -> Path:
    return source if isinstance(source, tuple) else (source,)


def mapped(function: Callable[[Any], object], tree: Any) -> Any:
    """`function` of everything in nested tuples and lists."""
    if not isinstance(tree, (tuple, list)):
        return function(tree)
    items = [mapped(function, x) if isinstance(x, (tuple, list)) else function(x) for x in tree]
    return tree._make(items) if hasattr(tree, "_make") else type(tree)(items)


class Call:
    def __init__(self, args: Sequence[object], kwargs: Mapping[str, object]) -> None:
        self.args = args
        self.kwargs = kwargs

    def values(self, sources: Sequence[Source | None]) -> list[Any]:
        return [None if source is None else self._value(source) for source in sources]

    def _value(self, source: Source) -> object:
        if isinstance(source, Held):
            return source.value
        first, *indices = path_of(source)
        value: Any = self.kwargs[first] if isinstance(first, str) else self.args[first]
        for index in indices:
            value = value[index]
        return value
