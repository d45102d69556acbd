"""`print`. The code hands its values one by one to Python, which builds them again and prints them.

`runtime/jit/printer.py` takes the steps.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from functools import partial

from fmatic.frontends.python.refusals import BadType
from fmatic.frontends.python.syntax.merges import Formatted, Transient
from fmatic.frontends.python.values import recipes
from fmatic.frontends.python.values.emitter import Emitter
from fmatic.frontends.python.values.kinds import (
    Array,
    Container,
    Counted,
    MaybeNone,
    Records,
    Scalar,
    describe,
    is_constant,
    is_number,
    is_sequence,
)
from fmatic.frontends.python.values.scalars import as_scalar, cases_of, in_case
from fmatic.ir import ops
from fmatic.ir.core import PRINT, Symbol, Table, Value, i64
from fmatic.ir.errors import CompileError
from fmatic.ir.types import I64


def print_(
    e: Emitter, *values: object, sep: object = " ", end: object = "\n", flush: object = False
) -> None:
    if e.derivatives:
        raise CompileError(
            "a function that is differentiated cannot `print`, since parts of it run again",
            advice="Return the values, and print them outside it.",
        )
    if not e.is_live:
        raise CompileError(
            "`print` needs Python, so it cannot be compiled ahead of time or for a GPU",
            advice="Return the values, and print them outside the kernel.",
        )
    e.prints = True
    _step(e, ("begin",))
    _group(e, [sep, end, flush, *values], "print")


def _step(e: Emitter, step: tuple[object, ...], words: Sequence[Value] = ()) -> None:
    """Python sets the buffer's first word if all goes well."""
    buffer, offset = e.buffer(8 + 8 * len(words)), 8
    e.store(buffer, i64(0))
    for word in words:
        e.save(buffer, word, offset)
        offset += word.type.size
    e.call(Symbol(PRINT), [Table(f"{step!a}\0".encode()), buffer])
    e.require(e.integer(ops.NE, e.load(I64, buffer), 0), PRINT, "")


def _group(e: Emitter, items: Counted | Iterable[object], *closing: object) -> None:
    _step(e, ("open",))
    if isinstance(items, Counted):
        with e.inside(e.counting(items.count).regions[0]) as (position,):
            _push(e, items.item(position))
    for item in () if isinstance(items, Counted) else items:
        _push(e, item)
    _step(e, closing)


def _either(e: Emitter, test: Value, *arms: Callable[[], None]) -> None:
    for region, arm in zip(e.if_(test).regions, arms, strict=True):
        with e.inside(region):
            arm()


def _push(e: Emitter, value: object) -> None:
    if isinstance(value, Scalar) or is_number(value):
        number = as_scalar(value)
        for case in cases_of(number):
            with e.when(case.when):
                step = "number", case.element.name, case.weak or e.unifies
                _step(e, step, in_case(e, number, case).parts)
    elif isinstance(value, Array):
        recipes.materialise(e, (copy := recipes.snapshot(e, value)).root)
        _step(e, ("array", value.element.name, value.rank), [copy.root.pointer, *value.shape])
    elif isinstance(value, MaybeNone):
        _either(e, value.is_given, partial(_push, e, value.value), partial(_push, e, None))
    elif isinstance(value, Formatted):
        _step(e, ("open",))
        for part, template in value.parts:
            _group(e, [part], "format", template)
        _step(e, ("join",))
    elif isinstance(value, Container):
        _group(e, value.iterated(e), "set" if value.kind is set else "list")
    elif isinstance(value, list) or (isinstance(value, Counted) and e.lessons.origin(value)):
        _group(e, value, "list")
    elif is_sequence(value) and not isinstance(value, Records):
        _group(e, value, "tuple", type(value).__name__, getattr(value, "_fields", None))
    elif value is None or type(value) is str:
        _step(e, ("constant", value))
    elif is_constant(value) and not isinstance(value, Transient):
        _step(e, ("object", str(value), repr(value)))
    else:
        raise BadType(f"a kernel cannot print {describe(value)}")
