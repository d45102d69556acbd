"""Frozen dataclasses for the modules that every first result loads.

`dataclass` compiles six methods for each class, a millisecond in all. Here it compiles only
`__init__`, and it is the type checker that forbids assignment.
"""

from __future__ import annotations

from dataclasses import dataclass, field, fields
from operator import attrgetter
from typing import Any, TypeVar, dataclass_transform

T = TypeVar("T")


@dataclass_transform(frozen_default=True, field_specifiers=(field,))
def record(cls: type[T]) -> type[T]:
    """One that is compared and hashed by its fields."""
    made: Any = entity(cls, slots=True)
    values = attrgetter("__class__", *(f.name for f in fields(made) if f.compare))

    def equals(self: object, other: object) -> Any:
        return values(self) == values(other) if type(other) is type(self) else NotImplemented

    made.__eq__, made.__hash__ = equals, lambda self: hash(values(self))
    return made  # type: ignore[no-any-return]


@dataclass_transform(frozen_default=True, eq_default=False, field_specifiers=(field,))
def entity(cls: type[T], *, slots: bool = False) -> type[T]:
    """One that is equal only to itself."""
    cls.__doc__ = cls.__doc__ or cls.__name__  # which `dataclass` is slow to make up
    made: Any = dataclass(cls, repr=False, eq=False, slots=slots)
    made.__repr__ = vars(cls).get("__repr__", _repr)
    return made  # type: ignore[no-any-return]


def _repr(self: Any) -> str:
    shown = (f"{f.name}={getattr(self, f.name)!r}" for f in fields(self) if f.repr)
    return f"{type(self).__qualname__}({', '.join(shown)})"
