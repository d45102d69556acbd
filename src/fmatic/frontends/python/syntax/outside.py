"""What a function reads from outside itself: globals, closure variables, attributes and helpers.

An array becomes a hidden argument, so its elements are read afresh at each call. Anything else
is compiled in, and recorded so that the caller can tell when the code no longer applies.
"""

from __future__ import annotations

import builtins
import operator
from collections.abc import Callable, Hashable, Mapping
from types import FunctionType, ModuleType
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from fmatic.frontends.python.dialects.declarations import scalar_element
from fmatic.frontends.python.numpy.creation import table_at
from fmatic.frontends.python.python_builtins import range_
from fmatic.frontends.python.refusals import BadIndex, BadType
from fmatic.frontends.python.values.emitter import Emitter
from fmatic.frontends.python.values.kinds import Array, describe, is_number, regrouped
from fmatic.frontends.python.values.scalars import element_named
from fmatic.ir.core import Region, Table
from fmatic.ir.dtypes import dtype_of
from fmatic.ir.errors import CompileError
from fmatic.ir.guarded import is_generator
from fmatic.ir.known import Handle, Known
from fmatic.late import Late

if TYPE_CHECKING:
    from fmatic.frontends.python.numpy import generators
else:
    generators = Late("fmatic.frontends.python.numpy.generators")

MISSING = object()
_LIBRARIES = {"numpy", "math", "cmath", "fmatic", "ml_dtypes"}  # whose names nobody rebinds

NumpyArray = np.ndarray[Any, np.dtype[Any]]


class Entry(NamedTuple):
    """A dictionary has this very value under this key, or none where it is `MISSING`."""

    mapping: Mapping[Any, object]
    key: Hashable
    value: object


class Field(NamedTuple):
    """An object has this very value as an attribute."""

    owner: object
    name: str
    value: object


Assumption = Entry | Field | Callable[[], bool]


class Outside:
    def __init__(self, e: Emitter, hold: Callable[[NumpyArray], Array]) -> None:
        self.e = e
        self.assumptions: dict[Hashable, Assumption] = {}
        self.constants: dict[Known, Array] = {}
        self._hold = hold
        self._states: dict[int, object] = {}  # of random generators

    def variable(self, function: FunctionType, name: str) -> object:
        """A name that is not local to `function`."""
        free = function.__code__.co_freevars
        if name in free and function.__closure__:
            try:
                return self.field(function.__closure__[free.index(name)], "cell_contents")
            except ValueError:
                raise CompileError(f"`{name}` has no value yet") from None
        value = self._entry(function.__globals__, name)
        if value is MISSING:
            value = getattr(builtins, name, MISSING)
        if value is MISSING:
            raise CompileError(f"the name `{name}` is not defined")
        return self.admitted(value)

    def _entry(self, mapping: Mapping[Any, object], key: Hashable) -> object:
        value = mapping.get(key, MISSING)
        self.assumptions[id(mapping), key] = Entry(mapping, key, value)
        return value

    def item(self, mapping: Mapping[Any, object], key: Hashable) -> object:
        value = self._entry(mapping, key)
        if value is MISSING:
            raise BadIndex(f"the dictionary has no key {key!r}")
        return self.admitted(value)

    def watch(self, owner: object, name: str) -> object:
        value = getattr(owner, name)
        if getattr(owner, name) is value:
            self.assumptions[id(owner), name] = Field(owner, name, value)
        elif is_number(value) or callable(value) or isinstance(value, (str, np.dtype)):
            self.assumptions[id(owner), name] = lambda: _is_equal(getattr(owner, name, None), value)
        else:
            raise CompileError(
                f"`{name}` is made anew each time that it is read",
                advice="Pass its value as an argument.",
            )
        return value

    def field(self, owner: object, name: str) -> object:
        return self.admitted(self.watch(owner, name))

    def attribute(self, owner: object, name: str) -> object:
        if not hasattr(owner, name):
            raise BadType(f"{describe(owner)} has no attribute `{name}`")
        is_module = isinstance(owner, ModuleType)
        home = owner.__name__ if isinstance(owner, ModuleType) else type(owner).__module__
        if home.partition(".")[0] in _LIBRARIES:
            return self.admitted(getattr(owner, name))
        if is_module and name in vars(owner):
            return self.item(vars(owner), name)
        return self.field(owner, name)

    def admitted(self, value: object) -> object:
        """An outside object as the translation sees it."""
        if isinstance(value, np.ndarray):
            return self._hold(value)
        if element := scalar_element(value):
            return dtype_of(element).type
        if isinstance(value, Handle):
            return self._constant(value.known)
        if hasattr(type(value), "__dlpack__") and not is_number(value):
            raise BadType(
                f"{describe(value)} is another library's array, and is no argument",
                advice="Pass it as one, or in a tuple or list that is one.",
            )
        if is_generator(value):
            return self.state(value)
        if isinstance(value, range):
            return range_(self.e, value.start, value.stop, value.step)
        if isinstance(value, list):
            items = value.copy()
            self.assumptions[id(value)] = lambda: (
                len(value) == len(items) and all(map(operator.is_, value, items))
            )
        if isinstance(value, (tuple, list)):
            return regrouped(type(value), map(self.admitted, value))
        return value

    def state(self, generator: object, kind: Any = None) -> object:
        """A random generator, as hidden arguments."""
        if hasattr(generator, "_bit_generator"):  # which `np.random.set_bit_generator` replaces
            self.watch(generator, "_bit_generator")
        if id(generator) not in self._states:
            self._states[id(generator)] = self.admitted(generators.state_of(generator, kind))
        return self._states[id(generator)]

    def _constant(self, known: Known) -> Array:
        if known not in self.constants:
            element = element_named(known.values.dtype)
            self.constants[known] = table_at(self.e, Table(b""), element, known.shape)
            self.constants[known].root.known = known
        return self.constants[known]

    def fill_tables(self, body: Region) -> None:
        """Of the constants that are read. A sparse one may be far too large to be made dense."""
        if self.constants:
            used = {value for op in body.walk() for value in op.operands}
            for known, array in self.constants.items():
                if isinstance(table := array.root.pointer, Table) and table in used:
                    table.data = known.dense().tobytes()


def draws(function: object) -> bool:
    """Whether it is a function of `np.random` or `random`, or a method of a generator."""
    home, owner = str(getattr(function, "__module__", "")), getattr(function, "__self__", None)
    is_pythons = type(owner).__module__ == "random"
    return is_pythons or is_generator(owner) or home.startswith("numpy.random")


def _is_equal(a: object, b: object) -> bool:
    return type(a) is type(b) and (repr(a) == repr(b) if is_number(b) else a == b)
