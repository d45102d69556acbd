"""Chooses among the signatures that a Numba decorator lists, and converts arguments to one."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial

from fmatic.frontends.python.dialects.declarations import Declarations, Declared, Overload
from fmatic.frontends.python.dialects.numba_types import unified
from fmatic.frontends.python.kernels import Core
from fmatic.frontends.python.numpy.creation import as_array, in_type, with_rank
from fmatic.frontends.python.refusals import BadType
from fmatic.frontends.python.values.emitter import Emitter
from fmatic.frontends.python.values.kinds import Array, Scalar, describe, is_number
from fmatic.frontends.python.values.scalars import KINDS, as_scalar, convert, promoted
from fmatic.ir.signature import Element

_EXACT, _SAFE, _ACROSS_KINDS, _LOSSY, _NEVER = range(5)


def is_single(value: object) -> bool:
    return isinstance(value, Scalar) or is_number(value)


def chosen(declarations: Declarations, values: Sequence[object]) -> Overload:
    """The one that fits best, or for a universal function the first that loses no input."""
    overloads, is_ufunc = declarations.overloads, declarations.is_ufunc
    if not overloads:
        return Overload(Declared(None), ())
    given = values[: declarations.inputs]
    costs = {
        overload: [*map(partial(_cost, is_ufunc), given, overload.parameters)]
        for overload in overloads
        if is_ufunc or len(overload.parameters) == len(values)
    }
    fitting = [x for x in costs if max(costs[x], default=0) < (_LOSSY if is_ufunc else _NEVER)]
    if not fitting:
        raise BadType(f"no signature takes {', '.join(map(describe, given))}")
    return fitting[0] if is_ufunc else min(fitting, key=lambda x: sorted(costs[x])[::-1])


def _cost(is_ufunc: bool, value: object, wanted: Declared) -> int:
    """Of passing `value` for a parameter.

    A universal function converts arrays too, and takes Python's numbers as weak.
    """
    if wanted.element is None:
        return _EXACT
    if isinstance(value, Array) and not is_ufunc:
        return _EXACT if (value.element, value.rank) == (wanted.element, wanted.rank) else _NEVER
    if not (isinstance(value, Array) or (is_single(value) and (is_ufunc or wanted.rank is None))):
        return _NEVER
    number = Scalar(value.element) if isinstance(value, Array) else as_scalar(value)
    if number.element is wanted.element:
        return _EXACT
    if number.element.parts > wanted.element.parts:
        return _NEVER
    if unified([number.element, wanted.element]) is wanted.element:
        return _SAFE if KINDS[number.element] == KINDS[wanted.element] else _ACROSS_KINDS
    is_weak = (
        is_ufunc and number.weak and promoted([number, Scalar(wanted.element)]) is wanted.element
    )
    return _SAFE if is_weak else _LOSSY


def as_declared(e: Emitter, value: object, wanted: Declared) -> object:
    """Nothing is tested: an integer wraps."""
    if wanted.element is None:
        return value
    if is_single(value):
        number = convert(e, as_scalar(value), wanted.element)
        return number if wanted.rank is None else with_rank(as_array(e, number), 1)
    is_item = isinstance(value, Array) and wanted.rank is not None
    return in_type(e, value, wanted.element) if isinstance(value, Array) and is_item else value


def with_overloads(core: Core, declarations: Declarations) -> Core:
    """The same layout, with what the signatures of `guvectorize` say of its operands."""
    if not declarations.overloads or declarations.inputs is None:
        return core

    def output_types(inputs: Sequence[object]) -> list[Element]:
        outputs = chosen(declarations, inputs).parameters[len(inputs) :]
        return [x.element or Element.f64 for x in outputs]

    first = declarations.overloads[0].parameters
    arrays = frozenset(n for n, x in enumerate(first) if x.rank is not None)
    return core._replace(output_types=output_types, arrays=arrays)
