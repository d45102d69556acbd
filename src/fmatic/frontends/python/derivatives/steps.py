"""Translates what `request.Step` describes: a function from a flat list of values to another."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence

from fmatic.frontends.python import gufunc
from fmatic.frontends.python.derivatives.request import (
    Applied,
    Conjugated,
    Mapped,
    Narrowed,
    Pullback,
    Pushforward,
    Step,
)
from fmatic.frontends.python.derivatives.trace import Trace
from fmatic.frontends.python.kernels import KernelSource
from fmatic.frontends.python.numpy.creation import as_array, as_operand, in_type
from fmatic.frontends.python.numpy.elementwise import operator
from fmatic.frontends.python.refusals import BadType
from fmatic.frontends.python.syntax.merges import Variables
from fmatic.frontends.python.values.emitter import Emitter
from fmatic.frontends.python.values.kinds import Array, MaybeNone, Operand
from fmatic.ir.errors import Location
from fmatic.ir.signature import Element
from fmatic.ir.trees import leaves, mapped

# Translates a call of a function, with these arguments and keywords.
Caller = Callable[[object, Sequence[object], Mapping[str, object]], object]

_NARROWER = {
    Element.f64: Element.f32,
    Element.c128: Element.c64,
    Element.i64: Element.i32,
    Element.u64: Element.u32,
}


def apply_step(caller: Caller, e: Emitter, step: Step, *values: object) -> object:
    """Each result is an array, even one of no axes."""
    results = _results(caller, e, step, values)
    return mapped(lambda x: None if x is None else as_array(e, x), results)


def _results(caller: Caller, e: Emitter, step: Step, values: Sequence[object]) -> object:
    if isinstance(step, Applied):
        answer = caller(step.function, *step.arguments(values))
        if any(isinstance(x, MaybeNone) for x in leaves(answer)):
            raise _may_be_none(step.function)
        return answer
    if isinstance(step, Conjugated):
        seen = [*values]
        for place in step.places:
            seen[place] = operator(e, "conjugate", seen[place])
        return _results(caller, e, step.inner, seen)

    assert isinstance(step, (Pullback, Pushforward, Mapped, Narrowed))

    def inner(given: Sequence[object]) -> tuple[Operand, ...]:
        found = leaves(_results(caller, e, step.inner, given))
        return tuple(as_operand(e, x) for x in found if x is not None)

    match step:
        case Pullback(places=places, results=results):
            trace = Trace(e, lambda x: _picked(inner(x), results), values[len(results) :], places)
            return trace.pulled_back(values[: len(results)], _gives_one_number(step.inner))
        case Pushforward(places=places):
            trace = Trace(e, inner, values[len(places) :], places)
            return tuple(trace.pushed_forward(values[: len(places)]).values())
        case Mapped(places=places):
            return _over_first_axes(e, inner, values, places)
        case Narrowed():
            return tuple(in_type(e, x, _NARROWER.get(x.element, x.element)) for x in inner(values))


def _may_be_none(kernel: object) -> BadType:
    assert isinstance(kernel, KernelSource)
    code = kernel.py_func.__code__
    return BadType(
        "whether a result is None depends on values, and a traced call has to know it beforehand",
        Location(code.co_filename, code.co_firstlineno),
        "Return a NaN or a flag.",
    )


def _gives_one_number(step: Step) -> bool:
    """For each item, by a kernel's signature."""
    if isinstance(step, Mapped):
        return _gives_one_number(step.inner)
    kernel = step.function if isinstance(step, Applied) else None
    return isinstance(kernel, KernelSource) and bool(kernel.core and kernel.core.outputs == ((),))


def _picked(items: Sequence[Operand], places: Sequence[int]) -> tuple[Operand, ...]:
    return tuple(items[place] for place in places)


def _over_first_axes(
    e: Emitter,
    inner: Callable[[Sequence[object]], Sequence[Operand]],
    values: Sequence[object],
    places: Sequence[int],
) -> tuple[Operand, ...]:
    stacks: dict[str, Array] = {f"argument {n}": as_array(e, values[n]) for n in places}
    axes = [tuple(f"{name}, {n}" for n in range(1, x.rank)) for name, x in stacks.items()]

    def of_item(variables: Variables) -> Sequence[Operand]:
        items = dict(zip(places, variables.values(), strict=True))
        return inner([items.get(n, x) for n, x in enumerate(values)])

    return tuple(gufunc.over_stacks(e, axes, of_item, {**stacks}, gufunc.Sizes(e)))
