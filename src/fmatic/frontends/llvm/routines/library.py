"""The rest of <math.h>: functions with two results, and those that are left to the C library."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from math import inf

from fmatic.frontends.libc import call_maths
from fmatic.frontends.llvm.routines.intrinsics import ELEMENTARY, INTRINSICS
from fmatic.frontends.llvm.types import Type
from fmatic.frontends.llvm.values import Emitter, Intrinsic, Operand
from fmatic.ir import ops
from fmatic.ir.core import Symbol, Value, constant, known_int
from fmatic.ir.types import F32, I32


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


def _called(stem: str, e: Emitter, result: Type, arguments: Sequence[Operand]) -> list[Value]:
    return [e.widened(partial(call_maths, e, stem), [x.value for x in arguments])]


def _called_powi(e: Emitter, result: Type, arguments: Sequence[Operand]) -> Sequence[Value]:
    if known_int(arguments[1].value) is not None:
        return INTRINSICS["powi"](e, result, arguments)

    def power(x: Value) -> Value:
        routine = Symbol("__powisf2" if x.type is F32 else "__powidf2")
        return e.call(routine, [x, arguments[1].value], [x.type])[0]

    return [e.widened(lambda x: e.from_lanes([*map(power, e.lanes(x))]), [arguments[0].value])]


# The intrinsics whose last place depends on the library, for code that must agree with C's.
IN_C_LIBRARY: dict[str, Intrinsic] = {
    **{stem: partial(_called, stem) for stem in (*ELEMENTARY, "exp10")},
    "sincos": lambda *call: [*_called("sin", *call), *_called("cos", *call)],
    "powi": _called_powi,
}
