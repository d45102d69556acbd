"""Where Python's floats and integers meet: comparing, truncating and rounding them exactly."""

from __future__ import annotations

from math import inf

import numpy as np

from fmatic.analysis.intervals import Interval
from fmatic.frontends.formulas import is_finite
from fmatic.frontends.python.numbers import integers
from fmatic.frontends.python.numbers.integers import python
from fmatic.frontends.python.values.either import by_case, by_value, either
from fmatic.frontends.python.values.emitter import Emitter, evaluated
from fmatic.frontends.python.values.kinds import ZERO, Scalar
from fmatic.frontends.python.values.scalars import (
    EXACT_IN_FLOAT,
    KINDS,
    convert,
    interval_of,
    is_integer,
    limits,
    recast,
    require_fit,
    require_whole_part,
    widened,
)
from fmatic.ir import ops
from fmatic.ir.core import Constant, Flags, Table, Value, i64, known_int
from fmatic.ir.signature import Element
from fmatic.ir.terms import Term, copysign, fma, select
from fmatic.ir.types import F64

_COMPARISONS = {"equal": ops.FEQ, "not_equal": ops.FNE, "less": ops.FLT, "less_equal": ops.FLE}
_LARGEST_WHOLE = (1 << 63) - 1024  # the last float64 below 2**63
_DEEPEST = 4  # steps of arithmetic behind a number whose sign is sought
_MOST_DECIMALS = 22  # of the largest power of ten that a float64 holds
_POWERS_OF_TEN = np.array([float(10**n) for n in range(_MOST_DECIMALS + 1)]).tobytes()


def real(term: Term) -> Scalar:
    return Scalar(Element.f64, term.value, weak=True)


def needs_exact_comparison(e: Emitter, a: Scalar, b: Scalar) -> bool:
    """Whether one is an integer that converting to a float could make equal to the other."""
    whole, other = (a, b) if is_integer(a.element) else (b, a)
    if not is_integer(whole.element) or not other.value.type.is_float:
        return False
    known = other.value.values[0] if isinstance(other.value, Constant) else None
    if known is not None and not EXACT_IN_FLOAT.high <= abs(known) <= 2.0**64:
        return False
    return not interval_of(e, whole).within(EXACT_IN_FLOAT)


def compared_exactly(e: Emitter, name: str, a: Scalar, b: Scalar) -> Scalar:
    """Where the rounded integer equals the float, the error of that rounding decides."""
    is_first = is_integer(a.element)
    whole, other = (a, b) if is_first else (b, a)
    n, x = Term(e, whole.value), Term(e, other.value)
    with e.strictly():
        rounded, high, low = (
            Term(e, recast(e, python(part.value, whole.element), Element.f64)[0])
            for part in (n, n & -2048, n & 2047)
        )
        is_tie = rounded.equals(x)
        if other.element.parts == 2:
            x = select(Term(e, other.parts[1]).equals(0), x, np.nan)
            is_tie = rounded.equals(x)
        pair = select(is_tie, low - (rounded - high), rounded), select(is_tie, 0, x)
        holds = x.apply(_COMPARISONS[name], *(pair if is_first else pair[::-1]))
    return Scalar(Element.bool, holds.value, weak=True)


def whole_part(e: Emitter, x: Scalar) -> Scalar:
    """`int(x)`."""
    if x.value.type.is_float:
        require_whole_part(e, widened(e, x).value, limits(Element.i64), "a 64-bit integer")
        (value,) = recast(e, x, Element.i64)
        if value.op:
            e.ledger.bounds[value] = Interval(-_LARGEST_WHOLE, _LARGEST_WHOLE)
        return python(value)
    if x.element is not Element.u64:
        return python(recast(e, x, Element.i64)[0])
    if x.weak:
        return x
    is_long = evaluated(e.integer(ops.SLT, x.value, 0), 1)
    return either(e, is_long, python(x.value, Element.u64), python(x.value))


def stored(e: Emitter, number: Scalar, to: Element) -> Scalar:
    """What assigning to an element of an integer array stores.

    NumPy lets one of its own scalars wrap into an unsigned type, and nothing else.
    """

    def fitted(x: Scalar) -> Scalar:
        if not x.weak and KINDS[to] == "i" and x.element is not to:
            require_fit(e, x, to)
        elif not x.weak and x.value.type.is_float:
            through = to if to is Element.u64 else Element.i64 if to.size == 4 else Element.i32
            require_fit(e, x, through)
        return convert(e, x, to)

    if number.element is to:
        return convert(e, number, to)
    return by_case(e, fitted, [by_value(e, number) if KINDS[to] == "i" else number])


def may_leave_the_reals(e: Emitter, base: Scalar, exponent: Scalar) -> bool:
    """Whether Python's `**` may give a complex number."""
    if e.flags & Flags.NNAN or not exponent.value.type.is_float:
        return False
    if isinstance(exponent.value, Constant) and float(exponent.value.values[0]).is_integer():
        return False
    if base.value.type.is_float:
        return _may_be_negative(base.value, _DEEPEST)
    return interval_of(e, base).low < 0


def _may_be_negative(x: Value, depth: int) -> bool:
    if isinstance(x, Constant):
        return bool(x.values[0] < 0)
    op = x.op
    if op is None or not depth:
        return True
    if op.code in (ops.FABS, ops.SQRT) or (op.code is ops.FMUL and len({*op.operands}) == 1):
        return False
    keeps_sign = op.code in (ops.FADD, ops.FMUL)
    return not keeps_sign or any(_may_be_negative(each, depth - 1) for each in op.operands)


def require_real_power(e: Emitter, base: Value, exponent: Value) -> None:
    x, n = Term(e, base), Term(e, exponent)
    is_complex = (x < 0) & (x > -inf) & (n.apply(ops.FLOOR, n) < n)
    e.require_usual_type(
        evaluated((~is_complex).value),
        "a negative number to a fractional power is complex. "
        "Convert it with `complex`, or call `np.power` to get a NaN",
    )


def root(e: Emitter, x: Value) -> Value:
    """`x ** 0.5` of a single number, which unlike `sqrt` has no sign at -0 and -inf."""
    result = Term(e, e.real(ops.SQRT, x))
    result = result if e.flags & Flags.NSZ else abs(result)
    if e.flags & (Flags.NINF | Flags.AFN):
        return result.value
    return select(Term(e, x).equals(-inf), inf, result).value


def to_decimals(e: Emitter, number: Scalar, decimals: Value) -> Scalar:
    """`round` of a Python float: the float nearest to its exact value's nearest decimal.

    Scaling by a power of ten rounds, and can make a tie of what is none. The rounding's error,
    which an FMA finds, then says which way the exact number lies.
    """
    x, places = Term(e, number.value), Term(e, decimals)
    count = places.apply(ops.UMIN, abs(places), _MOST_DECIMALS)
    scale = Term(e, e.load(F64, e.offset(Table(_POWERS_OF_TEN), e.mul(count.value, 8))))
    if (known := known_int(decimals)) is not None:
        scale = x.like(float(10 ** min(abs(known), _MOST_DECIMALS)))
    is_fine = Term(e, evaluated((places >= 0).value, 1))
    with e.strictly():
        scaled = _chosen(is_fine, x * scale, x / scale)
        error = _chosen(is_fine, fma(x, scale, -scaled), fma(-scaled, scale, x))
        nearest = x.apply(ops.RINT, scaled)
        is_false_tie = abs(scaled - nearest).equals(0.5) & error.differs(0)
        nearest = copysign(select(is_false_tie, scaled + copysign(0.5, error), nearest), x)
        has_fraction = abs(scaled) < 2.0**53
        result = select(has_fraction, _chosen(is_fine, nearest / scale, nearest * scale), x)
        if known is None or abs(known) > _MOST_DECIMALS:
            # Beyond the table, the answer is known only if it is the number itself or zero.
            is_settled = select(is_fine, ~has_fraction, nearest.equals(0)) | x.equals(0)
            is_exact = count.equals(abs(places)) | is_settled | ~is_finite(x)
            message = f"in a kernel, `round` takes at most {_MOST_DECIMALS} decimals"
            e.require(is_exact.value, "OverflowError", message)
    return real(result)


def _chosen(condition: Term, chosen: Term, other: Term) -> Term:
    known = known_int(condition.value)
    return select(condition, chosen, other) if known is None else chosen if known else other


def to_tens(e: Emitter, number: Scalar, decimals: Value) -> Scalar:
    """`round` of a Python integer. A tie goes to the even multiple."""
    zeros = e.greatest(e.sub(0, e.greatest(decimals, i64(-64))), ZERO)
    if known_int(zeros) == 0:
        return number
    unit = integers.power(e, python(i64(10)), python(zeros))
    tens, rest = (f(e, number, unit) for f in (integers.floor_divide, integers.remainder))
    below, above = Term(e, rest.value), Term(e, e.sub(unit.value, rest.value))
    is_up = (above < below) | (above.equals(below) & (Term(e, tens.value) & 1).differs(0))
    step = python(is_up.convert(ops.ZEXT, decimals.type).value)
    return integers.multiply(e, integers.add(e, tens, step), unit)
