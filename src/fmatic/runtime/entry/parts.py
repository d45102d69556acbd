"""How an answer is made of a program's values, where a route can make it without Python."""

from __future__ import annotations

from functools import partial
from typing import NamedTuple

from fmatic.runtime.entry.sources import Held


class Picked(NamedTuple):
    """An argument or result."""

    place: int


class Window(NamedTuple):
    """A view with its base's dtype."""

    base: Picked
    numbers: tuple[int | Picked, ...]  # its start, its extents, and its strides, in bytes
    may_be_base: bool  # which is given in its place if it covers all of that


class Packed(NamedTuple):
    """A tuple or named tuple."""

    kind: type
    items: tuple[Part, ...]


Part = Picked | Window | Packed | Held


class Assembly(partial[object]):
    """A function that finishes an answer, together with what it makes."""

    whole: Part
