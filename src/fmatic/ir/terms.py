"""IR values with Python's operators, so that a formula reads as a formula.

    lambda x, y: select(x < 0, -x, x) * y + 1

Each operator appends one operation, which has the builder's flags if it is on floats. A Python
number takes the other operand's type. Front ends and passes write all their formulas this way.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import NamedTuple, TypeAlias

from fmatic.ir import ops
from fmatic.ir.builder import Builder
from fmatic.ir.core import Access, Region, Site, Table, Value, constant
from fmatic.ir.ops import Opcode
from fmatic.ir.types import BOOL, F32, F64, I32, I64, Type, vector

Number: TypeAlias = "Term | float"

_RARE = Site("Trap", "an unusual operand")  # on an `if`, keeps its second region out of the way


class Format(NamedTuple):
    """A binary floating-point format."""

    real: Type
    integer: Type  # of the same width
    fraction: int  # bits after the point
    bias: int

    @property
    def least_normal(self) -> float:
        return 2.0 ** (1 - self.bias)

    @property
    def rounder(self) -> float:
        """Adding this rounds a number to an integer, which is left in the sum's low bits."""
        return 1.5 * 2.0**self.fraction

    @property
    def negligible(self) -> float:
        """The square of anything smaller vanishes beside 1."""
        return 2.0 ** -(self.fraction // 2 + 2)


FORMATS = {32: Format(F32, I32, 23, 127), 64: Format(F64, I64, 52, 1023)}


class Term:
    """A float, an integer or a condition, in any number of lanes."""

    __slots__ = ("builder", "value")

    def __init__(self, builder: Builder, value: Value) -> None:
        self.builder = builder
        self.value = value

    @property
    def width(self) -> int:
        return self.value.type.bits

    @property
    def format(self) -> Format:
        return FORMATS[self.width]

    def like(self, number: Number) -> Term:
        if isinstance(number, Term):
            return number
        return Term(self.builder, constant(self.value.type, number))

    def apply(self, code: Opcode, *operands: Number) -> Term:
        values = [self.like(operand).value for operand in operands]
        build = self.builder.real if "F" in code.typing else self.builder.apply
        return Term(self.builder, build(code, *values))

    def _either(self, real: Opcode, integer: Opcode, other: Number) -> Term:
        return self.apply(real if self.value.type.is_float else integer, self, other)

    def _arithmetic(
        self, real: Opcode, integer: Callable[[Value, Value], Value], other: Number
    ) -> Term:
        if self.value.type.is_float:
            return self.apply(real, self, other)
        return Term(self.builder, integer(self.value, self.like(other).value))

    def convert(self, code: Opcode, element: Type) -> Term:
        type = vector(element, self.value.type.lanes)
        return Term(self.builder, self.builder.convert(code, self.value, type))

    def bits(self) -> Term:
        return self.convert(ops.BITCAST, self.format.integer)

    def real(self) -> Term:
        """The float that has these bits."""
        return self.convert(ops.BITCAST, self.format.real)

    def equals(self, other: Number) -> Term:
        return self._either(ops.FEQ, ops.EQ, other)

    def differs(self, other: Number) -> Term:
        return self._either(ops.FNE, ops.NE, other)

    def __le__(self, other: Number) -> Term:
        return self._either(ops.FLE, ops.SLE, other)

    def __ge__(self, other: Number) -> Term:
        return self.like(other) <= self

    def __lt__(self, other: Number) -> Term:
        return self._either(ops.FLT, ops.SLT, other)

    def __gt__(self, other: Number) -> Term:
        return self.like(other) < self

    def __add__(self, other: Number) -> Term:
        return self._arithmetic(ops.FADD, self.builder.add, other)

    def __sub__(self, other: Number) -> Term:
        return self._arithmetic(ops.FSUB, self.builder.sub, other)

    def __rsub__(self, other: float) -> Term:
        return self.like(other) - self

    def __mul__(self, other: Number) -> Term:
        return self._arithmetic(ops.FMUL, self.builder.mul, other)

    def __truediv__(self, other: Number) -> Term:
        return self.apply(ops.FDIV, self, other)

    def __rtruediv__(self, other: float) -> Term:
        return self.like(other) / self

    def __neg__(self) -> Term:
        return self.apply(ops.FNEG, self) if self.value.type.is_float else 0 - self

    def __abs__(self) -> Term:
        return (
            self.apply(ops.FABS, self)
            if self.value.type.is_float
            else self.apply(ops.SMAX, self, -self)
        )

    def __and__(self, other: Number) -> Term:
        return self.apply(ops.AND, self, other)

    def __or__(self, other: Number) -> Term:
        return self.apply(ops.OR, self, other)

    def __xor__(self, other: Number) -> Term:
        return self.apply(ops.XOR, self, other)

    def __invert__(self) -> Term:
        return self ^ -1

    def __lshift__(self, places: int) -> Term:
        return self.apply(ops.SHL, self, places)

    def __rshift__(self, places: int) -> Term:
        """Shifts zeros in: AVX2 has no other right shift of 64-bit lanes."""
        return self.apply(ops.LSHR, self, places)

    __radd__ = __add__
    __rmul__ = __mul__


def on_values(formula: Callable[..., Term]) -> Callable[..., Value]:
    """`formula`, for a caller that has a builder and plain values."""
    return lambda builder, *values: formula(*(Term(builder, value) for value in values)).value


def elementary(name: str, *operands: Term) -> Term:
    builder = operands[0].builder
    return Term(builder, builder.real(ops.MATH, *(x.value for x in operands), attr=name))


def copysign(size: Number, sign: Term) -> Term:
    return sign.apply(ops.COPYSIGN, size, sign)


def fma(a: Term, b: Number, c: Number) -> Term:
    return a.apply(ops.FMA, a, b, c)


def sqrt(x: Term) -> Term:
    return x.apply(ops.SQRT, x)


def select(condition: Term, chosen: Number, otherwise: Number) -> Term:
    """At least one of the two choices is a term, and gives the type."""
    typed = chosen if isinstance(chosen, Term) else otherwise
    assert isinstance(typed, Term)
    return typed.apply(ops.SELECT, condition, chosen, otherwise)


def at_most(x: Term, limit: Number) -> Term:
    """Keeps a NaN in `x`. This form and the next are one instruction on x86."""
    return select(x > limit, limit, x)


def at_least(x: Term, limit: Number) -> Term:
    return select(x < limit, limit, x)


def flip_sign(x: Term, sign: Term) -> Term:
    """`x`, negated where the top bit of `sign` is set."""
    return (x.bits() ^ (sign.bits() & 1 << x.width - 1)).real()


def outside(x: Term, exponent: int) -> Term:
    """Whether `x` is below `2**exponent` or is not finite."""
    fraction = x.format.fraction
    # One more in the exponent field carries infinity and NaN into the sign. Negative infinity
    # wraps round to zero, and a negative NaN to a subnormal number.
    return x.bits() + (1 << fraction) < exponent + x.format.bias + 1 << fraction


def rarely(
    condition: Term, slow: Callable[[], Sequence[Term]], usual: Sequence[Term]
) -> list[Term]:
    """What `slow` builds where the condition holds, else `usual`. It runs only if a lane asks."""
    builder, mask = condition.builder, condition.value
    is_vector = mask.type.lanes > 1
    taken = builder.op(ops.ANY, (mask,), (BOOL,)).result if is_vector else mask
    branch = builder.if_(builder.invert(taken), [term.value.type for term in usual])
    branch.attr = _RARE
    with builder.inside(branch.regions[0]):
        builder.yield_(*(term.value for term in usual))
    with builder.inside(branch.regions[1]):
        terms = slow()
        if is_vector:
            terms = [select(condition, *pair) for pair in zip(terms, usual, strict=True)]
        builder.yield_(*(term.value for term in terms))
    return [Term(builder, result) for result in branch.results]


def either_way(
    condition: Term, chosen: Callable[[], Sequence[Term]], otherwise: Callable[[], Sequence[Term]]
) -> list[Term]:
    """As `select` on a scalar condition, but only one side runs."""
    builder, regions = condition.builder, (Region(), Region())
    for region, side in zip(regions, (chosen, otherwise), strict=True):
        with builder.inside(region):
            values = [term.value for term in side()]
            builder.yield_(*values)
    branch = builder.op(ops.IF, (condition.value,), [x.type for x in values], regions=regions)
    return [Term(builder, result) for result in branch.results]


def repeat(times: int, step: Callable[[Term], Term], start: Term) -> Term:
    builder = start.builder
    (end,) = builder.counted(times, [start.value], lambda _, x: [step(Term(builder, x[0])).value])
    return Term(builder, end)


def look_up(table: Table, distance: Term, offset: int) -> Term:
    """The float at `distance + offset` bytes, as wide as `distance`. For slow paths only."""
    builder, lanes = distance.builder, distance.value.type.lanes
    type = vector(distance.format.real, lanes)
    if lanes == 1:
        pointer = builder.offset(table, distance.convert(ops.SEXT, I64).value)
        return Term(builder, builder.load(type, pointer, offset))
    operands = table, distance.value, constant(vector(BOOL, lanes), True)
    return Term(builder, builder.op(ops.GATHER, operands, (type,), Access(offset)).result)
