"""The routines that C and Fortran compilers call to multiply and divide complex numbers.

As C's Annex G asks, an answer that comes out as two NaNs is tried again with each infinite operand
reduced to its direction.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial, reduce
from math import inf

from fmatic.frontends.llvm.intrinsics import Intrinsic
from fmatic.frontends.llvm.types import Type, simple
from fmatic.frontends.llvm.values import Emitter, Operand
from fmatic.ir import ops
from fmatic.ir.core import Value, constant
from fmatic.ir.errors import CompileError
from fmatic.ir.types import F64

Pair = tuple[Value, Value]


class _Complex:
    def __init__(self, emitter: Emitter, example: Value) -> None:
        self.e = emitter
        self.zero, self.one, self.infinity = (constant(example.type, x) for x in (0, 1, inf))
        self.mul, self.div = partial(emitter.apply, ops.FMUL), partial(emitter.apply, ops.FDIV)
        self.add, self.sub = partial(emitter.apply, ops.FADD), partial(emitter.apply, ops.FSUB)
        self.both, self.either = partial(emitter.apply, ops.AND), partial(emitter.apply, ops.OR)
        self.abs = partial(emitter.apply, ops.FABS)
        self.signed = partial(emitter.apply, ops.COPYSIGN)

    def is_nan(self, x: Value) -> Value:
        return self.e.apply(ops.FNE, x, x)

    def is_infinite(self, *parts: Value) -> Value:
        return reduce(
            self.either, [self.e.apply(ops.FEQ, self.abs(x), self.infinity) for x in parts]
        )

    def is_finite(self, z: Pair) -> Value:
        return self.both(*(self.e.apply(ops.FLT, self.abs(x), self.infinity) for x in z))

    def each(self, compute: Callable[[Value], Value], z: Pair) -> Pair:
        return compute(z[0]), compute(z[1])

    def choose(self, condition: Value, z: Pair, w: Pair) -> Pair:
        return self.e.select(condition, z[0], w[0]), self.e.select(condition, z[1], w[1])

    def direction(self, z: Pair) -> Pair:
        return self.each(
            lambda x: self.signed(self.e.select(self.is_infinite(x), self.one, self.zero), x), z
        )

    def textbook(self, z: Pair, w: Pair) -> Pair:
        (a, b), (c, d) = z, w
        return self.sub(self.mul(a, c), self.mul(b, d)), self.add(self.mul(a, d), self.mul(b, c))

    def recovered(self, answer: Pair, applies: Value, other: Pair) -> Pair:
        return self.choose(self.both(applies, self.both(*map(self.is_nan, answer))), other, answer)

    def product(self, z: Pair, w: Pair) -> Pair:
        def tamed(z: Pair) -> Pair:
            known = self.each(
                lambda x: self.e.select(self.is_nan(x), self.signed(self.zero, x), x), z
            )
            return self.choose(self.is_infinite(*z), self.direction(z), known)

        overflows = self.is_infinite(*z, *w, *(self.mul(x, y) for x in z for y in w))
        again = self.each(partial(self.mul, self.infinity), self.textbook(tamed(z), tamed(w)))
        return self.recovered(self.textbook(z, w), overflows, again)

    def quotient(self, z: Pair, w: Pair) -> Pair:
        """By Smith's method, which never squares the divisor."""
        e, (a, b), (c, d) = self.e, z, w
        upright = e.apply(ops.FLT, self.abs(c), self.abs(d))
        (large, small), (p, q) = self.choose(upright, (d, c), w), self.choose(upright, (b, a), z)
        ratio = self.div(small, large)
        scale, cross = self.add(self.mul(small, ratio), large), self.mul(p, ratio)
        imaginary = e.select(upright, self.sub(cross, q), self.sub(q, cross))
        answer = self.div(self.add(self.mul(q, ratio), p), scale), self.div(imaginary, scale)

        def over(z: Pair, w: Pair, size: Value) -> Pair:
            conjugate = w[0], e.apply(ops.FNEG, w[1])
            return self.each(partial(self.mul, size), self.textbook(z, conjugate))

        by_zero = self.both(*(e.apply(ops.FEQ, x, self.zero) for x in w))
        for applies, other in (
            (by_zero, self.each(partial(self.mul, self.signed(self.infinity, c)), z)),
            (
                self.both(self.is_infinite(*z), self.is_finite(w)),
                over(self.direction(z), w, self.infinity),
            ),
            (
                self.both(self.is_infinite(*w), self.is_finite(z)),
                over(z, self.direction(w), self.zero),
            ),
        ):
            answer = self.recovered(answer, applies, other)
        return answer


def _routine(divides: bool, e: Emitter, result: Type, arguments: Sequence[Operand]) -> list[Value]:
    type = arguments[0].value.type if arguments else F64
    held = [leaf.held.element for _, leaf in result.leaves for _ in range(leaf.held.lanes)]
    if not type.is_float or held + [x.value.type for x in arguments] != [type] * 6:
        raise CompileError("this routine takes four parts, and gives two")
    a, b, c, d = (e.convert(ops.FCONVERT, x.value, F64 if divides else type) for x in arguments)
    arithmetic = _Complex(e, a)
    answer = (arithmetic.quotient if divides else arithmetic.product)((a, b), (c, d))
    parts = [e.convert(ops.FCONVERT, part, type) for part in answer]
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
