"""Trees of tuples, named tuples and lists, as arguments and results are. All else is a leaf."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import Any

_BRANCHES = tuple, list


def regrouped(kind: type, items: Iterable[object]) -> Any:
    """A tuple, list or named tuple."""
    return kind._make(items) if hasattr(kind, "_make") else kind(items)


def mapped(function: Callable[[Any], object], tree: Any) -> Any:
    """The same tree, with `function` of each leaf."""
    if not isinstance(tree, _BRANCHES):
        return function(tree)
    items = [mapped(function, x) if isinstance(x, _BRANCHES) else function(x) for x in tree]
    return tuple(items) if type(tree) is tuple else regrouped(type(tree), items)


def leaves(*trees: object) -> list[Any]:
    found = []
    for tree in trees:
        if isinstance(tree, _BRANCHES):
            found += leaves(*tree)
        else:
            found.append(tree)
    return found


def with_leaves(tree: object, items: Iterable[object]) -> Any:
    """The same tree, with these for its leaves."""
    rest = iter(items)
    return mapped(lambda _: next(rest), tree)
