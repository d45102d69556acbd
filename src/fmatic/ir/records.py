"""Dataclasses and named tuples that are quick to define, for modules that every program loads.

`dataclass` compiles six methods for each class, a millisecond in all. Here classes share theirs,
and it is the type checker that forbids assignment.
"""

from __future__ import annotations

from collections import namedtuple
from collections.abc import Callable
from copy import copy
from dataclasses import MISSING, dataclass, field, fields, make_dataclass
from itertools import count
from operator import attrgetter
from typing import TYPE_CHECKING, Any, TypeVar, dataclass_transform

T = TypeVar("T")

_OFTEN = 200  # instances, which lose as much time as compiling an `__init__` takes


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
    return mutable(cls, slots=slots)


@dataclass_transform(eq_default=False, field_specifiers=(field,))
def mutable(cls: type[T], *, slots: bool = False) -> type[T]:
    """The same, whose fields may be assigned."""
    cls.__doc__ = cls.__doc__ or cls.__name__  # which `dataclass` is slow to make up
    made: Any = dataclass(cls, init=False, repr=False, eq=False, slots=slots)
    made.__init__ = _initialiser(made)
    made.__repr__ = vars(cls).get("__repr__", _repr)
    return made  # type: ignore[no-any-return]


def _initialiser(cls: Any) -> Callable[..., None]:
    """It gives way to the dataclass's own once that pays, or has an error to report."""
    own, calls = fields(cls), count()
    positional = [f.name for f in own if not f.kw_only]

    def __init__(self: object, *values: object, **named: object) -> None:
        given = dict(zip(positional, values, strict=False), **named)
        is_right = len(given) == len(values) + len(named)
        for f in own:
            value = given.pop(f.name, f.default)
            if value is MISSING and f.default_factory is not MISSING:
                value = f.default_factory()
            is_right &= value is not MISSING
            setattr(self, f.name, value)
        if given or not is_right or next(calls) >= _OFTEN:
            described = [(f.name, f.type, copy(f)) for f in own]
            twin = make_dataclass(cls.__name__, described, repr=False, eq=False)
            cls.__init__ = vars(twin)["__init__"]
            cls.__init__(self, *values, **named)

    return __init__


def _repr(self: Any) -> str:
    shown = (f"{f.name}={getattr(self, f.name)!r}" for f in fields(self) if f.repr)
    return f"{type(self).__qualname__}({', '.join(shown)})"


if TYPE_CHECKING:
    from typing import NamedTuple as NamedTuple
else:

    class _NamedTupleType(type):
        def __new__(cls, name, bases, members):
            if not bases:
                return super().__new__(cls, name, bases, members)
            names = members["__annotations__"]
            defaults = [members.pop(each) for each in names if each in members]
            base = namedtuple(name, names, defaults=defaults)
            return type(name, (base,), {**members, "__slots__": ()})

    class NamedTuple(metaclass=_NamedTupleType):
        """As `typing`'s, which also compiles the text of every annotation."""
