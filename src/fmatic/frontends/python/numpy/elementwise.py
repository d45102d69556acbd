"""NumPy's universal functions and Python's operators, on scalars and on arrays."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cache

import numpy as np

from fmatic.frontends.python.numpy import rules
from fmatic.frontends.python.numpy.creation import as_operand
from fmatic.frontends.python.refusals import BadType
from fmatic.frontends.python.values import recipes
from fmatic.frontends.python.values.emitter import Emitter
from fmatic.frontends.python.values.kinds import Array, Operand, Scalar
from fmatic.frontends.python.values.maps import mapped
from fmatic.frontends.python.values.scalars import (
    KINDS,
    PYTHON_TYPES,
    computing_type,
    convert,
    element_named,
    is_integer,
    is_weak,
    known_integer,
    limits,
    note_widening,
    promoted,
    widened,
)
from fmatic.ir import ops
from fmatic.ir.core import Value
from fmatic.ir.dtypes import dtype_of
from fmatic.ir.signature import Element

_KEEPS_BOOL = {"bitwise_and", "bitwise_or", "bitwise_xor", *rules.COMPARISONS}


def ufunc(e: Emitter, name: str, *values: object) -> Operand:
    """The function that NumPy calls `name`."""
    if name in rules.MIRRORED:
        name, values = rules.MIRRORED[name], values[::-1]
    operands = [as_operand(e, value) for value in values]
    if name in rules.COMPARISONS and all(is_integer(x.element) for x in operands):
        operands = _comparable(operands)
    *inputs, output = _loop_types(name, operands)
    if inputs in ([Element.i64, Element.u64], [Element.u64, Element.i64]):
        return mapped(e, output, lambda a, b: _mixed_comparison(e, name, a, b), operands)
    rule = rules.RULES.get((name, KINDS[inputs[0]]))
    if rule is None:
        raise BadType(f"`{name}` of {_listed(operands)} is not available in kernels")
    note_widening(e, operands, inputs[0])

    def compute(*scalars: Scalar) -> Scalar:
        converted = [widened(e, convert(e, x, to)) for x, to in zip(scalars, inputs, strict=True)]
        parts = rule(e, *(part for scalar in converted for part in scalar.parts))
        parts = (parts,) if isinstance(parts, Value) else parts
        return convert(e, Scalar(computing_type(output), *parts), output)

    operands = [
        convert(e, x, to) if isinstance(x, Scalar) else x
        for x, to in zip(operands, inputs, strict=True)
    ]
    is_costly = name in rules.COSTLY and not (name == "power" and values[1] in (1, 2))
    result = mapped(e, output, compute, operands, recipes.COSTLY if is_costly else 1)
    if isinstance(result, Array) and name in rules.FALLIBLE and is_integer(output):
        last = operands[-1]
        if not (isinstance(last, Scalar) and (known_integer(last) or 0) > 0):
            recipes.materialise(e, result.root)
    return result


def operator(e: Emitter, name: str, *values: object) -> Operand:
    """As `ufunc`, but Python's own numbers give one of Python's."""
    operands = [as_operand(e, value) for value in values]
    scalars = [x for x in operands if isinstance(x, Scalar) and x.weak]
    if len(scalars) < len(operands):
        pairs = zip(values, operands, strict=True)
        return ufunc(e, name, *(v if isinstance(v, (int, float)) else x for v, x in pairs))
    if name not in _KEEPS_BOOL:
        scalars = [
            convert(e, x, Element.i64, weak=True) if x.element is Element.bool else x
            for x in scalars
        ]
    if name == "power" and is_integer(scalars[1].element) and (known_integer(scalars[1]) or 0) < 0:
        scalars[1] = convert(e, scalars[1], Element.f64, weak=True)
    result = ufunc(e, name, *scalars)
    assert isinstance(result, Scalar)
    return Scalar(result.element, *result.parts, weak=True)


def scalar_ufunc(e: Emitter, name: str, *operands: object) -> Scalar:
    result = ufunc(e, name, *operands)
    assert isinstance(result, Scalar)
    return result


def into(e: Emitter, out: object, result: Operand) -> Operand:
    """Gives `result`, or stores it in `out` under NumPy's rule that kinds are not narrowed."""
    if out is None:
        return result
    if not isinstance(out, Array):
        raise BadType("`out` must be an array")
    if "buifc".index(KINDS[result.element]) > "buifc".index(KINDS[out.element]):
        raise BadType(
            f"a result of {result.element.numpy_name} cannot be stored in place in an array of "
            f"{out.element.numpy_name}",
            advice="Convert one of them with `astype`.",
        )
    recipes.assign(e, out, result)
    return out


def _comparable(operands: Sequence[Operand]) -> list[Operand]:
    """A Python integer compares by its value, even one that the other's type cannot hold."""
    return [
        Scalar(x.element, x.value)
        if isinstance(x, Scalar) and x.weak and not _fits(x, other.element)
        else x
        for x, other in zip(operands, operands[::-1], strict=True)
    ]


def _fits(scalar: Scalar, element: Element) -> bool:
    known = known_integer(scalar)
    return known is not None and known in limits(element)


def _mixed_comparison(e: Emitter, name: str, a: Scalar, b: Scalar) -> Scalar:
    """Of a uint64 and a signed integer, which is the lesser whenever it is negative."""
    is_first = KINDS[a.element] == "i"
    wide = [convert(e, x, Element.i64 if KINDS[x.element] == "i" else Element.u64) for x in (a, b)]
    is_negative = e.integer(ops.SLT, wide[not is_first].value, 0)
    unsigned = scalar_ufunc(e, name, *(Scalar(Element.u64, x.value) for x in wide)).value
    if name == "not_equal" or (name != "equal" and is_first):
        return Scalar(Element.bool, e.apply(ops.OR, is_negative, unsigned))
    return Scalar(Element.bool, e.apply(ops.AND, e.invert(is_negative), unsigned))


def _loop_types(name: str, operands: Sequence[Operand]) -> tuple[Element, ...]:
    """The types that the operands are converted to, and that of the result."""
    if name.startswith("logical_"):
        return (Element.bool,) * (len(operands) + 1)
    if name in ("fma", "fmuladd", "fence"):
        element = promoted(operands)
        is_exact = name != "fence" and not element.part.is_float
        return (Element.f64 if is_exact else element,) * (len(operands) + 1)
    some_strong = not all(map(is_weak, operands))
    found = _resolved(name, *((x.element, some_strong and is_weak(x)) for x in operands))
    if found is None:
        raise BadType(f"NumPy has no `{name}` of {_listed(operands)}")
    return found


@cache
def _resolved(name: str, *operands: tuple[Element, bool]) -> tuple[Element, ...] | None:
    dtypes = [
        PYTHON_TYPES.get(element, int)
        if weak and element is not Element.bool
        else dtype_of(element)
        for element, weak in operands
    ]
    try:
        found = getattr(np, "exp" if name == "erf" else name).resolve_dtypes((*dtypes, None))
        return tuple(map(element_named, found))
    except (TypeError, ValueError):
        return None


def _listed(operands: Sequence[Operand]) -> str:
    return " and ".join(operand.element.numpy_name for operand in operands)
