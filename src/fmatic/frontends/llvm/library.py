"""The rest of <math.h>: functions with two results, and those that are left to the C library."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from math import inf

from fmatic.frontends.libc import call_maths
from fmatic.frontends.llvm.intrinsics import Intrinsic
from fmatic.frontends.llvm.types import Type
from fmatic.frontends.llvm.values import Emitter, Operand
from fmatic.ir import ops
from fmatic.ir.core import Value, constant
from fmatic.ir.types import I32

# Each takes and gives only scalars and pointers, so it is called as it is declared.
_STEMS = """
    ldexp scalbn scalbln frexp modf fdim ilogb logb nextafter remainder remquo sincos
    erfc lgamma tgamma j0 j1 jn y0 y1 yn __fpclassify
"""
MATHS_LIBRARY = frozenset(stem + suffix for stem in _STEMS.split() for suffix in ("", "f"))


def _sincos(e: Emitter, result: Type, arguments: Sequence[Operand]) -> list[Value]:
    parts = (partial(e.real, ops.MATH, attr=name) for name in ("sin", "cos"))
    return [e.widened(part, arguments[0].values) for part in parts]


def _modf(e: Emitter, result: Type, arguments: Sequence[Operand]) -> list[Value]:
    def fraction(x: Value) -> Value:
        is_infinite = e.apply(ops.FEQ, e.apply(ops.FABS, x), constant(x.type, inf))
        rest = e.apply(ops.FSUB, x, e.apply(ops.TRUNC, x))
        return e.apply(ops.COPYSIGN, e.select(is_infinite, constant(x.type, 0), rest), x)

    parts = fraction, partial(e.apply, ops.TRUNC)
    return [e.widened(part, arguments[0].values) for part in parts]


def _ldexp(e: Emitter, result: Type, arguments: Sequence[Operand]) -> list[Value]:
    x, power = arguments[0].value, e.index(arguments[1])
    power = e.integer(ops.SMIN, e.integer(ops.SMAX, power, -(1 << 30)), 1 << 30)
    return [e.widened(partial(call_maths, e, "ldexp"), [x, e.resized(power, I32)])]


def _frexp(e: Emitter, result: Type, arguments: Sequence[Operand]) -> list[Value]:
    place, fractions, powers = e.buffer(I32.size), [], []
    for x in e.lanes(arguments[0].value):
        fractions.append(e.widened(lambda x: call_maths(e, "frexp", x, place), [x]))
        powers.append(e.load(I32, place))
    return [
        e.from_lanes(fractions),
        e.resized(e.from_lanes(powers), result.leaves[1][1].held.element, ops.SEXT),
    ]


MATHS_INTRINSICS: dict[str, Intrinsic] = {
    "sincos": _sincos,
    "modf": _modf,
    "ldexp": _ldexp,
    "frexp": _frexp,
}
