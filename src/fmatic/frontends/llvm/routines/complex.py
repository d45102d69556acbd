"""The routines that C and Fortran compilers call to multiply and divide complex numbers.

As C's Annex G asks, an answer that comes out as two NaNs is tried again with each infinite operand
reduced to its direction.
"""

from __future__ import annotations

import operator
from collections.abc import Sequence
from functools import partial, reduce
from math import inf

from fmatic.frontends.formulas import Complex, is_finite, is_infinite, is_nan
from fmatic.frontends.llvm.types import Type, simple
from fmatic.frontends.llvm.values import Emitter, Intrinsic, Operand
from fmatic.ir import ops
from fmatic.ir.core import Value
from fmatic.ir.errors import CompileError
from fmatic.ir.terms import Number, Term, copysign, select
from fmatic.ir.types import F64


def _direction(z: Complex) -> Complex:
    return z.each(lambda x: copysign(select(is_infinite(x), x.like(1), 0), x))


def _scaled(z: Complex, size: Number) -> Complex:
    return z.each(lambda x: x * size)


def _recovered(answer: Complex, applies: Term, other: Complex) -> Complex:
    return other.where(applies & answer.both(is_nan), answer)


def _product(z: Complex, w: Complex) -> Complex:
    def tamed(z: Complex) -> Complex:
        known = z.each(lambda x: select(is_nan(x), copysign(0, x), x))
        return _direction(z).where(z.either(is_infinite), known)

    overflows = reduce(operator.or_, map(is_infinite, [*z, *w, *(x * y for x in z for y in w)]))
    return _recovered(z * w, overflows, _scaled(tamed(z) * tamed(w), inf))


def _quotient(z: Complex, w: Complex) -> Complex:
    numerator, denominator = z.over(w)
    answer = numerator.each(lambda x: x / denominator)
    answer = _recovered(answer, w.is_zero(), _scaled(z, copysign(inf, w.real)))
    huge = _scaled(_direction(z) * w.conjugate(), inf)
    answer = _recovered(answer, z.either(is_infinite) & w.both(is_finite), huge)
    tiny = _scaled(z * _direction(w).conjugate(), 0)
    return _recovered(answer, w.either(is_infinite) & z.both(is_finite), tiny)


def _routine(divides: bool, e: Emitter, result: Type, arguments: Sequence[Operand]) -> list[Value]:
    type = arguments[0].value.type if arguments else F64
    held = [leaf.held.element for _, leaf in result.leaves for _ in range(leaf.held.lanes)]
    if not type.is_float or held + [x.value.type for x in arguments] != [type] * 6:
        raise CompileError("this routine takes four parts, and gives two")
    a, b, c, d = (
        Term(e, x.value).convert(ops.FCONVERT, F64 if divides else type) for x in arguments
    )
    with e.strictly():
        answer = (_quotient if divides else _product)(Complex(a, b), Complex(c, d))
    parts = [e.convert(ops.FCONVERT, part.value, type) for part in answer]
    return parts if len(result.leaves) == 2 else [e.from_lanes(parts)]


def _magnitude(e: Emitter, result: Type, arguments: Sequence[Operand]) -> list[Value]:
    """The parts come as two arguments, a vector or an array, as the platform passes them."""
    parts = [lane for argument in arguments for x in argument.values for lane in e.lanes(x)]
    if (
        result.text not in ("float", "double")
        or [x.type for x in parts] != [simple(result).held] * 2
    ):
        raise CompileError("this routine takes two parts, and gives one")
    return [e.real(ops.MATH, *parts, attr="hypot")]


ROUTINES: dict[str, Intrinsic] = {
    f"__{name}{size}c3": partial(_routine, name == "div")
    for name in ("mul", "div")
    for size in "sd"
}
ROUTINES |= dict.fromkeys(("cabs", "cabsf"), _magnitude)
