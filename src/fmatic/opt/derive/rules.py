"""The partial derivatives of each operation, as formulas of its operands and its result.

Both modes use this one table: a tangent or an adjoint is multiplied by the same partial. At a kink
the value is JAX's.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple, TypeAlias

from fmatic.ir import ops
from fmatic.ir.builder import Builder
from fmatic.ir.core import Flags, Op, Value, constant
from fmatic.ir.errors import CompileError
from fmatic.ir.ops import Opcode
from fmatic.ir.terms import Term, copysign, elementary, select, sqrt
from fmatic.ir.types import F32, Type


class Share(NamedTuple):
    """A factor for an operand that may be passed over. Even an infinite change then gives 0."""

    is_taken: Term
    factor: Term | int = 1


Partial: TypeAlias = Term | Share | int | None  # None is a factor that is always 0
Rule = Callable[..., Sequence[Partial]]  # from the result and the operands, one for each operand

_SUM = Flags.REASSOC | Flags.NSZ  # a derivative's sums may be reordered


def _share(x: Term, other: Term, result: Term) -> Share:
    """Of a minimum or maximum. A tie gives each operand half."""
    return Share(x.equals(result), select(other.equals(result), x.like(0.5), 1))


def _extreme(y: Term, a: Term, b: Term) -> Sequence[Partial]:
    return _share(a, b, y), _share(b, a, y)


def _quotient(y: Term, a: Term, b: Term) -> Sequence[Partial]:
    inverse = 1 / b
    return inverse, -(y * inverse)


def _power(y: Term, x: Term, n: Term) -> Sequence[Partial]:
    along_x = x.apply(ops.ZERO_TIMES, n, elementary("power", x, n - 1))
    return along_x, y * elementary("log", select(x.equals(0), 1, x))


def _angle(_: Term, y: Term, x: Term) -> Sequence[Partial]:
    inverse = 1 / elementary("hypot", x, y)
    return x * inverse * inverse, -(y * inverse * inverse)


def _squared_sech(_: Term, x: Term) -> Term:
    """`1 - tanh(x) ** 2` would lose every digit in the tails."""
    small = elementary("exp", abs(x) * -2)
    return 4 * small / ((1 + small) * (1 + small))


def _length(y: Term, a: Term, b: Term) -> Sequence[Partial]:
    return [select(y.equals(0), 0.5, x / y) for x in (a, b)]


_RULES: dict[Opcode, Rule] = {
    ops.FADD: lambda y, a, b: (1, 1),
    ops.FSUB: lambda y, a, b: (1, -1),
    ops.FMUL: lambda y, a, b: (b, a),
    ops.FDIV: _quotient,
    ops.FNEG: lambda y, x: (-1,),
    ops.FABS: lambda y, x: (select(x >= 0, x.like(1), -1),),
    ops.SQRT: lambda y, x: (0.5 / y,),
    ops.FMA: lambda y, a, b, c: (b, a, 1),
    ops.FMULADD: lambda y, a, b, c: (b, a, 1),
    ops.FENCE: lambda y, x: (1,),
    ops.FCONVERT: lambda y, x: (1,),
    ops.COPYSIGN: lambda y, x, sign: (copysign(1, x) * copysign(1, sign), None),
    ops.FMIN: _extreme,
    ops.FMAX: _extreme,
    ops.SCALE: lambda y, x, n: (y / x, None),
    ops.SELECT: lambda y, condition, a, b: (None, Share(condition), Share(~condition)),
    ops.STEER: lambda y, value, source: (None, 1),
    ops.POLE: lambda y, m, gap, near: (m.apply(ops.ZERO_TIMES, m + m, 1 / gap), None, None),
    ops.SPREAD: lambda y, x, rate: (1, None),
    ops.TIMES: lambda y, a, b: (b, a),
    ops.ZERO_TIMES: lambda y, a, b: (b, a),
}
_OF_ONE: dict[str, Callable[[Term, Term], Term]] = {
    "exp": lambda y, x: y,
    "exp2": lambda y, x: y * math.log(2),
    "expm1": lambda y, x: elementary("exp", x),
    "log": lambda y, x: 1 / x,
    "log2": lambda y, x: (1 / math.log(2)) / x,
    "log10": lambda y, x: (1 / math.log(10)) / x,
    "log1p": lambda y, x: 1 / (1 + x),
    "cbrt": lambda y, x: (1 / 3) / (y * y),
    "erf": lambda y, x: 2 / math.sqrt(math.pi) * elementary("exp", -(x * x)),
    "sin": lambda y, x: elementary("cos", x),
    "cos": lambda y, x: -elementary("sin", x),
    "tan": lambda y, x: 1 + y * y,
    "arcsin": lambda y, x: 1 / sqrt((1 - x) * (1 + x)),
    "arccos": lambda y, x: -1 / sqrt((1 - x) * (1 + x)),
    "arctan": lambda y, x: 1 / (1 + x * x),
    "sinh": lambda y, x: elementary("cosh", x),
    "cosh": lambda y, x: elementary("sinh", x),
    "tanh": _squared_sech,
    "arcsinh": lambda y, x: 1 / elementary("hypot", x, x.like(1)),
    "arccosh": lambda y, x: 1 / (sqrt(x - 1) * sqrt(x + 1)),
    "arctanh": lambda y, x: 1 / ((1 - x) * (1 + x)),
}
_OF_TWO: dict[str, Rule] = {
    "power": _power,
    "arctan2": _angle,
    "hypot": _length,
    "fmod": lambda y, a, b: (1, (y - a) / b),
}
# The operands that a result follows, where that is not all of its floats.
_FOLLOWED: dict[Opcode, tuple[int, ...]] = {
    **dict.fromkeys((ops.FLOOR, ops.CEIL, ops.TRUNC, ops.RINT, ops.SLOPE), ()),
    **dict.fromkeys((ops.COPYSIGN, ops.SCALE, ops.POLE, ops.SPREAD), (0,)),
    ops.STEER: (1,),
}


def followed(op: Op) -> list[Value]:
    """The operands of a pure operation along which its result has a derivative."""
    if not op.result.type.is_float:
        return []
    places = _FOLLOWED.get(op.code, range(len(op.operands)))
    return [op.operands[place] for place in places if op.operands[place].type.is_float]


def partials(
    builder: Builder, op: Op, result: Value, operands: Sequence[Value]
) -> Sequence[Partial]:
    """Of `op`, where it has these values. `builder` takes its flags and its place."""
    builder.flags, builder.location = op.flags, op.location
    terms = [Term(builder, value) for value in (result, *operands)]
    if op.code is ops.MATH and op.attr in _OF_ONE:
        return (_OF_ONE[op.attr](*terms),)
    rule = _OF_TWO.get(op.attr) if op.code is ops.MATH else _RULES.get(op.code)
    if rule is None:
        raise no_rule(op)
    return rule(*terms)


def no_rule(op: Op) -> CompileError:
    what = f"`{op.attr if op.code is ops.MATH else op.code.name}`"
    return CompileError(
        f"there is no rule for the derivative of {what}",
        op.location,
        "If it should count as a constant, pass its arguments through `fm.stop_gradient`.",
    )


def derivative_type(type: Type) -> Type:
    """16-bit floats take no arithmetic, so their derivatives are float32."""
    return F32 if type.bits == 16 else type


def zero_for(value: Value) -> Value:
    return constant(derivative_type(value.type), 0)


def applied(builder: Builder, partial: Partial, change: Value, to: Value, guarded: bool) -> Value:
    """`change` times `partial`, as a derivative of `to`.

    If it is `guarded`, a zero stays one even where the partial is infinite or NaN.
    """
    term = Term(builder, change)
    if isinstance(partial, Share):
        term = select(partial.is_taken, _times(term, partial.factor, False), 0)
    else:
        term = _times(term, partial, guarded)
    return builder.convert(ops.FCONVERT, term.value, derivative_type(to.type))


def _times(change: Term, factor: Term | int | None, guarded: bool) -> Term:
    if isinstance(factor, Term):
        return change.apply(ops.ZERO_TIMES if guarded else ops.TIMES, change, factor)
    return change if factor == 1 else -change


def added(builder: Builder, total: Value | None, term: Value) -> Value:
    """The sum may fuse with a product that may."""
    if total is None:
        return term
    flags = (
        _SUM
        | (term.op.flags if term.op else 0)
        | (total.op.flags if total.op else 0) & Flags.CONTRACT
    )
    return builder.apply(ops.FADD, total, term, flags=flags & ~Flags.NANFITS)
