"""What several source languages have as one operation, and the IR does not."""

from __future__ import annotations

from collections.abc import Callable
from math import inf
from typing import NamedTuple, TypeVar

from fmatic.ir import ops
from fmatic.ir.core import Flags, Value, constant, known_int
from fmatic.ir.ops import Opcode
from fmatic.ir.terms import Number, Term, copysign, select
from fmatic.ir.types import BOOL, I64, Type, vector

Factor = TypeVar("Factor", Term, "Complex")

_COMPARISONS = {"oeq": ops.FEQ, "une": ops.FNE, "olt": ops.FLT, "ole": ops.FLE}
_OPPOSITES = {
    "true": "false", "ord": "uno", "ueq": "one",
    "ult": "oge", "ule": "ogt", "ugt": "ole", "uge": "olt",
}  # fmt: skip


def is_nan(x: Term) -> Term:
    return x.differs(x)


def is_finite(x: Term) -> Term:
    return abs(x) < inf


def is_infinite(x: Term) -> Term:
    return abs(x).equals(inf)


def compare_floats(predicate: str, x: Term, y: Term) -> Term:
    """By any of the sixteen predicates that LLVM and MLIR have."""
    if predicate in _COMPARISONS:
        return x.apply(_COMPARISONS[predicate], x, y)
    if predicate in _OPPOSITES:
        return ~compare_floats(_OPPOSITES[predicate], x, y)
    if predicate == "one":
        return (x < y) | (y < x)
    if predicate == "uno":
        return is_nan(x) | is_nan(y)
    if predicate == "false":
        return Term(x.builder, constant(vector(BOOL, x.value.type.lanes), False))
    return compare_floats(predicate.replace("g", "l"), y, x)


def round_half_away(x: Term) -> Term:
    """With the float just below a half added, nothing less than a half reaches one."""
    with x.builder.strictly():
        return x.apply(ops.TRUNC, x + copysign(0.5 - 2.0 ** -(x.format.fraction + 2), x))


def ignoring_nan(code: Opcode, x: Term, y: Term) -> Term:
    """`fmin` or `fmax`, where a NaN stands for a missing number."""
    if not x.builder.flags & Flags.NNAN:
        x, y = select(is_nan(x), y, x), select(is_nan(y), x, y)
    return x.apply(code, x, y)


def saturated(element: Type, bits: int, signed: bool, x: Term) -> Term:
    """A float as the nearest integer towards zero that has `bits`, and NaN as 0."""
    least = -(1 << bits - 1) * signed
    beyond = least + (1 << bits)
    with x.builder.strictly():
        result = select(x > least, x, least).convert(ops.FPTOSI if signed else ops.FPTOUI, element)
        result = select(x >= beyond, beyond - 1, result)
        return select(x.equals(x), result, 0) if signed else result


def _signs(x: Term) -> Term:
    """All ones where the integer is negative."""
    return x.apply(ops.ASHR, x, x.width - 1)


def truncated_divmod(a: Term, b: Term, *, positive: bool = False) -> tuple[Term, Term]:
    """`b` is not zero, and may be known to be `positive`.

    The least integer over -1 wraps, where the machine's own division would fault.
    """
    if positive:
        return a.apply(ops.SDIV, a, b), a.apply(ops.SREM, a, b)
    negates = b.equals(-1)
    quotient, rest = truncated_divmod(a, select(negates, 1, b), positive=True)
    return select(negates, -a, quotient), rest


def floored_divmod(a: Term, b: Term, *, positive: bool = False) -> tuple[Term, Term]:
    """As `truncated_divmod`, but the remainder has the divisor's sign."""
    known = known_int(b.value) or 0
    if known > 0 and known.bit_count() == 1:
        return a.apply(ops.ASHR, a, known.bit_length() - 1), a & known - 1
    positive |= known > 0
    quotient, rest = truncated_divmod(a, b, positive=positive)
    adjust = _signs(rest) if positive else select(rest.equals(0), 0, _signs(rest ^ b))
    return quotient + adjust, rest + (adjust & b)


def multiplied_out(x: Factor, n: int) -> Factor:
    """`x` to a positive power, by squaring."""
    total = x
    for bit in f"{n:b}"[1:]:
        total = total * total * x if bit == "1" else total * total
    return total


def integer_power(x: Term, n: Term) -> Term:
    """By squaring, with `n` read as unsigned. The product wraps."""
    builder = x.builder
    count: Value | int = n.width
    if n.value.type.lanes == 1:
        count = (64 - n.apply(ops.CLZ, n.convert(ops.ZEXT, I64))).value
    loop = builder.for_(count, [x.like(1).value, x.value, n.value])
    with builder.inside(loop.regions[0]) as (_, *carried):
        total, square, bits = (Term(builder, value) for value in carried)
        total = select((bits & 1).differs(0), total * square, total)
        builder.yield_(total.value, (square * square).value, (bits >> 1).value)
    return Term(builder, loop.results[0])


class Complex(NamedTuple):
    """The textbook's arithmetic. Each language has its own rules for infinities on top of it."""

    real: Term
    imag: Term

    def each(self, compute: Callable[[Term], Term]) -> Complex:
        return Complex(compute(self.real), compute(self.imag))

    def like(self, real: Number, imag: Number = 0) -> Complex:
        return Complex(self.real.like(real), self.real.like(imag))

    def both(self, test: Callable[[Term], Term]) -> Term:
        return test(self.real) & test(self.imag)

    def either(self, test: Callable[[Term], Term]) -> Term:
        return test(self.real) | test(self.imag)

    def is_zero(self) -> Term:
        return self.both(lambda part: part.equals(0))

    def conjugate(self) -> Complex:
        return Complex(self.real, -self.imag)

    def where(self, condition: Term, otherwise: Complex) -> Complex:
        return Complex(*(select(condition, *pair) for pair in zip(self, otherwise, strict=True)))

    def __mul__(self, other: Complex) -> Complex:  # type: ignore[override]
        (a, b), (c, d) = self, other
        return Complex(a * c - b * d, a * d + b * c)

    def over(self, divisor: Complex) -> tuple[Complex, Term]:
        """The quotient as a numerator and a real denominator.

        This is Smith's method, which divides through by the divisor's larger part and so never
        squares it.
        """
        upright = abs(divisor.real) < abs(divisor.imag)
        large, small = Complex(*divisor[::-1]).where(upright, divisor)
        p, q = Complex(*self[::-1]).where(upright, self)
        ratio = small / large
        cross = p * ratio
        return Complex(p + q * ratio, select(upright, cross - q, q - cross)), large + small * ratio
