"""The values that pass along the call path: `bind` gives a request, and `decide` a decision."""

from __future__ import annotations

from collections.abc import Callable, Collection, Mapping, Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Any, Literal

from fmatic.ir.records import entity, mutable
from fmatic.ir.signature import Program, evaluate
from fmatic.late import load
from fmatic.pipeline.options import Options
from fmatic.runtime.arrays import Array
from fmatic.runtime.entry.sources import Call, Source
from fmatic.runtime.entry.watches import Holds
from fmatic.runtime.failures import Errors
from fmatic.runtime.jit.layout import Condition
from fmatic.runtime.jit.specialisation import DEFAULT, Returns

if TYPE_CHECKING:
    from fmatic.runtime.jit.heat import Heat

Converter = Callable[[Any], Array]


class NotNumbers(TypeError):
    """A converter of lists has met one that is to be taken item by item."""


class Operand:
    """An array, number or constant of a call. Without a source, a result for the call to make."""

    def __init__(self, name: str, source: Source | None, given: Any, is_out: bool = False) -> None:
        self.name = name
        self.source = source
        self.given = self.value = given  # `value` is what code would take
        self.is_out = is_out  # it is only written, and whole
        self.converter: Converter | None = None

    def convert(self, converter: Converter) -> None:
        value = converter(self.given)
        if value is not self.given:
            self.value, self.converter = value, converter


class Request:
    """A call, with its operands found."""

    def __init__(self, call: Call, operands: Sequence[Operand]) -> None:
        self.call = call
        self.operands = operands
        # Two that share memory, one of them written, once code that needs them apart was refused.
        self.overlap: tuple[Operand, Operand] | None = None


@mutable
class Routine:
    """A program, and how its values make a call's answer."""

    program: Program
    options: Options
    returns: Returns | Literal["results"] = DEFAULT
    finish: Callable[[Any], object] | None = None
    errors: Errors | None = None
    shared: Collection[int] = ()  # the operands that may overlap each other
    watches: Sequence[Holds] = ()  # on what the program assumed
    source: str = ""  # its text, where that is in no file
    loaded: Any = None  # its code, once a device has run it
    held: Sequence[Operand] = ()  # its last arguments, which are global arrays
    takes_locks: bool = False  # whether any of its arguments is guarded memory
    conditions: Sequence[Condition] = ()  # on its named sizes, under which the program holds
    twin: Routine | None = None  # has the same program under other conditions, and lends its code
    heat: Heat | None = None  # where it has small sizes that other routines compile in

    @cached_property
    def text(self) -> str:
        return str(load("ir.printer:to_text")(self.program))

    def serves(self, sizes: Mapping[str, int]) -> bool:
        return all(low <= evaluate(size, sizes) <= high for size, low, high in self.conditions)

    def is_current(self) -> bool:
        return all(self.watches)


@entity
class Run:
    """The decision to run a routine. The operands are its arguments, and perhaps its results."""

    routine: Routine
    operands: Sequence[Operand]
    conditions: Sequence[Condition] = ()  # under which other sizes are decided alike
    watches: Sequence[Holds] = ()

    @property
    def written(self) -> list[Operand]:
        arguments = self.routine.program.signature.arguments
        given = [(n, x) for n, x in enumerate(self.operands) if x.source is not None]
        return [x for n, x in given if n >= len(arguments) or arguments[n].written]


@entity
class Handover:
    """The decision to pass the call to `function`, once `operands` have been converted."""

    reason: str
    function: Callable[..., Any]
    operands: Sequence[Operand] = ()
    repeats: bool = False  # for every call with these types, shapes, strings and integers
    any_shape: bool = False  # and for other shapes too

    @property
    def written(self) -> list[Operand]:
        return [operand for operand in self.operands if operand.is_out]


Decision = Run | Handover
