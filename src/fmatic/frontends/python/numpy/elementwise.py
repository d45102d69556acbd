"""NumPy's universal functions and Python's operators, on scalars and on arrays."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import cache, partial
from typing import Any

import numpy as np

from fmatic.frontends.python.numbers import complexes, integers, reals, warnings
from fmatic.frontends.python.numpy import rules
from fmatic.frontends.python.numpy.creation import as_operand
from fmatic.frontends.python.refusals import BadType, BadValue
from fmatic.frontends.python.values import recipes
from fmatic.frontends.python.values.either import by_case, paths_of
from fmatic.frontends.python.values.emitter import Emitter
from fmatic.frontends.python.values.kinds import Array, Operand, Scalar
from fmatic.frontends.python.values.maps import mapped
from fmatic.frontends.python.values.scalars import (
    KINDS,
    PYTHON_TYPES,
    Either,
    computing_type,
    convert,
    element_named,
    interval_of,
    is_integer,
    is_weak,
    note_widening,
    promoted,
    register_type,
    surely_fits,
    widened,
)
from fmatic.frontends.python.values.usual import on_usual_paths
from fmatic.ir import ops
from fmatic.ir.core import Constant, Region, Value
from fmatic.ir.dtypes import dtype_of
from fmatic.ir.signature import Element


def ufunc(e: Emitter, name: str, *values: object) -> Operand:
    """The function that NumPy calls `name`."""
    if name in rules.MIRRORED:
        name, values = rules.MIRRORED[name], values[::-1]
    operands = _operands(e, name, values)
    if not any(isinstance(x, Either) for x in operands):
        return _applied(e, name, operands)
    inputs = partial(_inputs, e, name)
    scalars = [x if isinstance(x, Scalar) else _any_element(x) for x in operands]
    if not any(isinstance(x, Array) for x in operands):
        return by_case(e, partial(scalar_ufunc, e, name), scalars, inputs, keeps_weak=False)
    scalars = on_usual_paths(e, scalars, partial(_output, e, name))
    operands = [x if isinstance(x, Array) else y for x, y in zip(operands, scalars, strict=True)]
    first, *others = {inputs(*path.scalars) for path in paths_of(e, scalars)}
    if first and not others:
        pairs = zip(operands, first, strict=True)
        return _applied(e, name, [convert(e, x, to) if type(x) is Either else x for x, to in pairs])
    # The paths give one type from different ones, as those of a comparison do.
    with e.at(Region()):
        output = scalar_ufunc(e, name, *scalars).element
    return mapped(e, output, lambda *x: convert(e, scalar_ufunc(e, name, *x), output), operands)


def _any_element(array: Array) -> Scalar:
    element = array.element
    return Scalar(element, *(Value(register_type(element)) for _ in range(element.parts)))


def _operands(e: Emitter, name: str, values: Sequence[object]) -> list[Operand]:
    """A Python integer of any size can meet a float."""
    is_long = [isinstance(x, int) and int(x) >> 64 not in (0, -1) for x in values]
    others = [as_operand(e, x) for x, long in zip(values, is_long, strict=True) if not long]
    if (
        any(is_long)
        and name not in rules.COMPARISONS
        and all(x.element.part.is_float for x in others)
    ):
        values = [_as_float(x) if long else x for x, long in zip(values, is_long, strict=True)]
    elif len(others) < len(values):
        others = []
    operands = others if len(others) == len(values) else [as_operand(e, x) for x in values]
    if not all(map(is_weak, operands)):
        for place, value in enumerate(values):
            if _is_strong_subclass(value) and isinstance(x := operands[place], Scalar):
                operands[place] = Scalar(x.element, *x.parts)
    return operands


def _as_float(value: Any) -> float:
    try:
        return float(value)
    except OverflowError:
        raise BadValue("this integer is too large for a float") from None


def _is_strong_subclass(value: object) -> bool:
    """NumPy may take one, such as an `IntEnum`, as it takes its own 64-bit numbers."""
    if type(value) in PYTHON_TYPES.values() or not isinstance(value, (int, float, complex)):
        return False
    return bool((np.float16(1) * value).real.itemsize == 8)


def _inputs(e: Emitter, name: str, *operands: Operand) -> tuple[Element, ...] | None:
    try:
        return _loop_types(name, _comparable(e, name, operands))[:-1]
    except BadType:
        return None


def _output(e: Emitter, name: str, *operands: Operand) -> Element | None:
    try:
        return _loop_types(name, _comparable(e, name, operands))[-1]
    except BadType:
        return None


def _applied(e: Emitter, name: str, operands: Sequence[Operand]) -> Operand:
    is_square = name == "power" and _number_of(operands[1]) in (1, 2)
    operands = _comparable(e, name, operands)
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
    cost = recipes.COSTLY if name in rules.COSTLY and not is_square else 1
    result = mapped(e, output, compute, operands, cost)
    if isinstance(result, Array) and name == "power" and KINDS[output] == "i":
        exponent = operands[1]
        if isinstance(exponent, Array) or interval_of(e, exponent).low < 0:
            recipes.materialise(e, result.root)  # so that it raises where it is written
    return result


def _number_of(operand: Operand) -> object:
    parts = operand.parts if isinstance(operand, Scalar) else ()
    return parts[0].values[0] if len(parts) == 1 and isinstance(parts[0], Constant) else None


def operator(e: Emitter, name: str, *values: object) -> Operand:
    """As `ufunc`, but single numbers have their own rules, and Python's give one of Python's."""
    if name in rules.MIRRORED:
        name, values = rules.MIRRORED[name], values[::-1]
    first, last = values[0], values[-1]
    is_python = isinstance(first, Scalar) and first.weak and is_integer(first.element)
    if is_python and name == "remainder" and type(last) is int and last == 1 << 64:
        name, values = "bitwise_and", (first, last - 1)
    operands = _operands(e, name, values)
    scalars = [x for x in operands if isinstance(x, Scalar)]
    if len(scalars) < len(operands):
        return ufunc(e, name, *operands)

    def inputs(*numbers: Scalar) -> tuple[Element, ...] | None:
        return None if _pythons_rule(e, name, numbers) else _inputs(e, name, *numbers)

    return by_case(e, partial(_on_scalars, e, name), scalars, inputs)


def _pythons_rule(e: Emitter, name: str, numbers: Sequence[Scalar]) -> Callable[..., Scalar] | None:
    """Where Python computes otherwise than NumPy does in 64 bits."""
    first, last = numbers[0], numbers[-1]
    if (
        first.weak
        and first.element is Element.c128
        and last.element is Element.f64
        and not last.weak
    ):
        # NumPy's float64 is a Python float too, so a Python complex number takes it as one.
        return lambda e, a, b: _on_scalars(e, name, a, Scalar(b.element, *b.parts, weak=True))
    if name == "conjugate" and first.element is Element.bool and not first.weak:
        return lambda e, a: a
    if not all(x.weak for x in numbers):
        return None
    kinds = {KINDS[x.element] for x in numbers}
    if name in rules.COMPARISONS:
        is_ordered = "c" not in kinds or name in ("equal", "not_equal")
        if is_ordered and reals.needs_exact_comparison(e, first, last):
            return lambda e, a, b: reals.compared_exactly(e, name, a, b)
    elif kinds <= {*"biu"} and name in integers.OPERATORS:
        if kinds != {"b"} or not name.startswith("bitwise_"):
            return lambda e, *x: integers.OPERATORS[name](e, *(reals.whole_part(e, n) for n in x))
    elif "c" in kinds:
        return complexes.rule_for(name, first, last)
    elif name == "power" and reals.may_leave_the_reals(e, first, last):
        return _real_power
    return None


def _real_power(e: Emitter, base: Scalar, exponent: Scalar) -> Scalar:
    x, n = (convert(e, number, Element.f64) for number in (base, exponent))
    reals.require_real_power(e, x.value, n.value)
    return Scalar(Element.f64, _on_scalars(e, "power", x, n).value, weak=True)


def _on_scalars(e: Emitter, name: str, *numbers: Scalar) -> Scalar:
    if rule := _pythons_rule(e, name, numbers):
        return rule(e, *numbers)
    weak = all(x.weak for x in numbers)
    *_, output = _loop_types(name, _comparable(e, name, numbers))
    if name == "power" and KINDS[output] == "f" and _number_of(numbers[1]) == 0.5:
        root = reals.root(e, widened(e, convert(e, numbers[0], output)).value)
        return convert(e, Scalar(computing_type(output), root), output, weak=weak)
    if e.ledger.warns and name in warnings.OPERATORS and is_integer(output):
        numbers = tuple(convert(e, x, output) for x in numbers)
        return warnings.warned(e, name, numbers, scalar_ufunc(e, name, *numbers))
    result = _applied(e, name, numbers)
    assert isinstance(result, Scalar)
    return Scalar(result.element, *result.parts, weak=weak)


def scalar_ufunc(e: Emitter, name: str, *operands: object) -> Scalar:
    result = ufunc(e, name, *operands)
    assert isinstance(result, Scalar)
    return result


def into(e: Emitter, out: object, result: Operand) -> Operand:
    """Gives `result`, or stores it in `out`."""
    if out is None:
        return result
    if not isinstance(out, Array):
        raise BadType("`out` must be an array")
    require_room(out, result)
    recipes.assign(e, out, result)
    return out


def require_room(out: Array, result: Operand) -> None:
    """NumPy's rules for a result that is stored in place: it keeps its kind, and its axes."""
    recipes.require_kind(out, result.element)
    if "buifc".index(KINDS[result.element]) > "buifc".index(KINDS[out.element]):
        raise BadType(
            f"a result of {result.element.numpy_name} cannot be stored in place in an array of "
            f"{out.element.numpy_name}",
            advice="Convert one of them with `astype`.",
        )
    if isinstance(result, Array) and result.rank > out.rank:
        raise BadValue(f"a result with {result.rank} axes cannot go in an array with {out.rank}")


def _comparable(e: Emitter, name: str, operands: Sequence[Operand]) -> Sequence[Operand]:
    """A Python integer compares by its value, even one that the other's type cannot hold."""
    if name not in rules.COMPARISONS or not all(is_integer(x.element) for x in operands):
        return operands
    return [
        Scalar(x.element, x.value)
        if isinstance(x, Scalar) and x.weak and not surely_fits(e, x, other.element)
        else x
        for x, other in zip(operands, operands[::-1], strict=True)
    ]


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
