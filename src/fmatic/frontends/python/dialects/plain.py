"""All that a dialect can change, each with the rule of the plain function."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from fmatic.frontends.python import callables
from fmatic.frontends.python.numbers import reals
from fmatic.frontends.python.numpy import elementwise
from fmatic.frontends.python.values.emitter import Emitter
from fmatic.frontends.python.values.kinds import Scalar, is_number
from fmatic.frontends.python.values.scalars import as_scalar, is_integer
from fmatic.ir.core import Flags
from fmatic.ir.signature import Element

Variables = dict[str, object]


class Dialect:
    def for_helpers(self) -> Dialect:
        """That of an undecorated function which is called from this one."""
        return self

    def entered(self, own: Flags, caller: Dialect, callers: Flags) -> tuple[Dialect, Flags]:
        """The rules and flags of a function with these, given those of its caller."""
        return self, own

    def call(
        self, e: Emitter, variables: Variables, run: Callable[[], object], caller: Dialect
    ) -> object:
        """What the caller gets from `run`, which translates a function with these parameters."""
        outer, e.unifies = e.unifies, False
        try:
            return run()
        finally:
            e.unifies = outer

    def folds(self, function: object, values: Sequence[object]) -> bool:
        """Whether Python's own answer for these constants is the right one."""
        return True

    def operator(self, e: Emitter, name: str, *values: object) -> object:
        return elementwise.operator(e, name, *values)

    def lookup(self, function: object) -> callables.Function | None:
        return callables.lookup(function)

    def passed(self, e: Emitter, name: str, args: Sequence[object]) -> Sequence[object]:
        """What NumPy's function or method of this name gets for these arguments."""
        return args

    def assigned(self, e: Emitter, name: str, value: object) -> object:
        """What the variable `name` holds once it is given `value`."""
        return value

    def stored(self, e: Emitter, value: object, to: Element) -> object:
        """What is put in an array when `value` is assigned to a part of it."""
        if is_integer(to) and (isinstance(value, Scalar) or is_number(value)):
            number = as_scalar(value)
            return reals.stored(e, number, to) if number.element.parts == 1 else number
        return value

    def in_place(self, e: Emitter, value: object, to: Element) -> object:
        """The same for the result of `+=` or its like on a whole array."""
        return value


PLAIN = Dialect()
