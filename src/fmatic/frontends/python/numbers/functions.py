"""The functions of `math` and `cmath`, and the built-in ones on numbers.

They give what Python gives: `math.sqrt` of a float32 is a Python float.
"""

from __future__ import annotations

import cmath
import math
from collections.abc import Callable
from functools import partial, reduce

from fmatic.frontends.python.numbers import integers, reals
from fmatic.frontends.python.numpy.creation import as_operand
from fmatic.frontends.python.numpy.elementwise import operator
from fmatic.frontends.python.python_builtins import (
    complex_,
    condition,
    number_in,
    python_bool,
    python_number,
    rounded,
)
from fmatic.frontends.python.refusals import BadType
from fmatic.frontends.python.values.either import by_case, by_value
from fmatic.frontends.python.values.emitter import Emitter, evaluated
from fmatic.frontends.python.values.kinds import Array, Scalar, describe, python_int
from fmatic.frontends.python.values.scalars import as_index, as_scalar, cases_of, is_integer
from fmatic.ir import ops
from fmatic.ir.signature import Element

Function = Callable[..., object]

_OF_ONE = (
    "acos acosh asin asinh atan atanh cbrt cos cosh degrees erf exp exp2 expm1 fabs isfinite "
    "isinf isnan log10 log1p log2 radians sin sinh sqrt tan tanh"
)
_OPERAND_COUNTS = {
    **dict.fromkeys(_OF_ONE.split(), 1),
    "atan2": 2,
    "copysign": 2,
    "fmod": 2,
    "pow": 2,
    "fma": 3,
}
_OF_COMPLEX = "cos cosh exp isfinite isinf isnan sin sinh sqrt tan tanh"


def numpy_name(name: str) -> str:
    return "power" if name == "pow" else f"arc{name[1:]}" if name.startswith("a") else name


def _single(e: Emitter, value: object) -> Scalar:
    if isinstance(value, Array) and value.rank:
        raise BadType(
            "the functions of `math` and `cmath` take single numbers",
            advice="For an array, call NumPy's function.",
        )
    return number_in(e, value)


def _as(element: Element, e: Emitter, value: object) -> Scalar:
    return python_number(element, e, _single(e, value))


def _applied(element: Element, name: str, count: int, e: Emitter, *values: object) -> object:
    if len(values) != count:
        raise BadType(f"`{name}` takes {count} arguments, not {len(values)}")
    numbers = [_as(element, e, x) for x in values]
    if name == "pow":  # which, unlike `**` of Python's floats, is never complex
        return _as(element, e, operator(e, "power", *(Scalar(element, x.value) for x in numbers)))
    result = as_scalar(operator(e, numpy_name(name), *numbers))
    return python_bool(condition(e, result)) if result.element is Element.bool else result


def _log(element: Element, e: Emitter, x: object, base: object = None, /) -> object:
    logarithm = partial(_applied, element, "log", 1, e)
    return logarithm(x) if base is None else operator(e, "divide", logarithm(x), logarithm(base))


def _hypot(e: Emitter, *values: object) -> object:
    first, *others = [as_operand(e, _as(Element.f64, e, value)) for value in values or [0]]
    return reduce(partial(operator, e, "hypot"), others, first) if others else abs_(e, first)


def _phase(e: Emitter, z: object, /) -> object:
    parts = _as(Element.c128, e, z).parts[::-1]
    return operator(e, "arctan2", *(Scalar(Element.f64, part, weak=True) for part in parts))


def _whole(name: str, e: Emitter, x: object, /) -> Scalar:
    """`floor`, `ceil` and `trunc`. NumPy's scalars go through `float`, if they can at all."""
    number = _single(e, x)
    others = {case.element for case in cases_of(number) if not case.weak} - {Element.f64}
    if name == "trunc" and others:
        raise BadType(f"`math.trunc` does not take {describe(number)}", advice="Use `int`.")
    if others.isdisjoint((Element.i64, Element.u64)):
        return rounded(name, e, number)

    def whole(n: Scalar) -> Scalar:
        return rounded(name, e, n if n.weak else python_number(Element.f64, e, n))

    return by_case(e, whole, [number])


def abs_(e: Emitter, x: object, /) -> object:
    return operator(e, "absolute", x)


def pow_(e: Emitter, base: object, exp: object, mod: object = None) -> object:
    if mod is None:
        return operator(e, "power", base, exp)

    def modular(*numbers: Scalar) -> Scalar:
        if not all(x.weak and not x.value.type.is_float for x in numbers):
            cause = "`pow` of three arguments takes Python's integers"
            raise BadType(cause, advice="Convert them with `int`.")
        return integers.modular_power(e, *(reals.whole_part(e, x) for x in numbers))

    return by_case(e, modular, [as_scalar(x) for x in (base, exp, mod)])


def round_(around: Function, e: Emitter, number: object, ndigits: object = None) -> Scalar:
    """`around` is NumPy's function, which its scalars use."""

    def to_digits(x: Scalar) -> Scalar:
        if x.element.parts == 2 or (x.element is Element.bool and not x.weak):
            raise BadType(f"`round` does not take {describe(x)}")
        if ndigits is None:
            return rounded("rint", e, x)
        if not x.weak:
            return as_scalar(around(e, x, ndigits))
        decimals = as_index(e, ndigits, "the number of digits")
        if x.value.type.is_float:
            return reals.to_decimals(e, x, decimals)
        return reals.to_tens(e, reals.whole_part(e, x), decimals)

    given = as_scalar(number)
    is_plain = ndigits is None and all(x.weak or x.element.part.is_float for x in cases_of(given))
    return by_case(
        e, to_digits, [by_value(e, given) if is_plain and given.element.part.is_float else given]
    )


def bit_length(e: Emitter, n: object, /) -> object:
    def length(x: Scalar) -> Scalar:
        if not x.weak or x.value.type.is_float:
            raise BadType(f"{describe(x)} has no `bit_length`", advice="Convert it with `int`.")
        size = integers.size_of(e, reals.whole_part(e, x))
        return as_scalar(python_int(evaluated((64 - size.apply(ops.CLZ, size)).value)))

    found = by_case(e, length, [as_scalar(n)])
    return python_int(found.value)


def _gcd(e: Emitter, *values: object) -> object:
    numbers = [as_scalar(value) for value in values]
    if not all(
        is_integer(case.element) or (case.weak and case.element is Element.bool)
        for x in numbers
        for case in cases_of(x)
    ):
        raise BadType("`gcd` takes integers")
    wholes = [python_number(Element.i64, e, x) for x in numbers]
    return reduce(lambda a, b: by_case(e, partial(integers.gcd, e), [a, b]), wholes, as_scalar(0))


FUNCTIONS: dict[object, Function] = {
    **{
        getattr(math, name): partial(_applied, Element.f64, name, count)
        for name, count in _OPERAND_COUNTS.items()
        if hasattr(math, name)
    },
    **{getattr(math, name): partial(_whole, name) for name in ("floor", "ceil", "trunc")},
    **{getattr(cmath, f): partial(_applied, Element.c128, f, 1) for f in _OF_COMPLEX.split()},
    math.gcd: _gcd,
    math.hypot: _hypot,
    math.log: partial(_log, Element.f64),
    cmath.log: partial(_log, Element.c128),
    cmath.phase: _phase,
    abs: abs_,
    bool: lambda e, x=False, /: python_bool(condition(e, x)),
    complex: complex_,
    divmod: lambda e, a, b, /: (operator(e, "floor_divide", a, b), operator(e, "remainder", a, b)),
    float: partial(python_number, Element.f64),
    int: partial(python_number, Element.i64),
    pow: pow_,
}
