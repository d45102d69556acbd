"""A Python call, and where in it each value of a signature comes from."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from typing import Any

from fmatic.ir.records import NamedTuple
from fmatic.ir.trees import regrouped


class Held:
    """A value that the call does not pass, such as a default or a global array."""

    def __init__(self, value: object) -> None:
        self.value = value


Path = tuple[int | str, ...]  # a position or keyword, then an index into each tuple on the way
Source = int | str | Path | Held


class Alike(NamedTuple):
    """Which calls count as like one that is passed on. All have its types, dtypes and ranks."""

    any_shape: bool = False  # or only its shapes and strides
    by_value: bool = True  # only its strings, dtypes, constants and the integers of its lists
    converted: Collection[Path] = ()  # lists and tuples whose items may be any
    overlapping: Collection[Path] = ()  # two arrays that overlap
    unchanged: Collection[str] = ()  # keywords that have the very same values


def path_of(source: int | str | Path) -> Path:
    return source if isinstance(source, tuple) else (source,)


def replaced(tree: Any, path: Sequence[Any], value: object) -> object:
    if not path:
        return value
    items = [*tree]
    items[path[0]] = replaced(items[path[0]], path[1:], value)
    return regrouped(type(tree), items)


class Call:
    def __init__(self, args: Sequence[object], kwargs: Mapping[str, object]) -> None:
        self.args = args
        self.kwargs = kwargs

    def values(self, sources: Sequence[Source | None]) -> list[Any]:
        return [None if source is None else self._value(source) for source in sources]

    def replaced(self, paths: Sequence[Path], values: Sequence[object]) -> Call:
        """The same call with other values at these paths."""
        args, kwargs = [*self.args], {**self.kwargs}
        for (first, *rest), value in zip(paths, values, strict=True):
            holder: Any = kwargs if isinstance(first, str) else args
            holder[first] = replaced(holder[first], rest, value)
        return Call(args, kwargs)

    def _value(self, source: Source) -> object:
        if isinstance(source, Held):
            return source.value
        first, *indices = path_of(source)
        value: Any = self.kwargs[first] if isinstance(first, str) else self.args[first]
        for index in indices:
            value = value[index]
        return value
