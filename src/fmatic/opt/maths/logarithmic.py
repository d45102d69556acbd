"""Logarithms, and the functions that are made from them.

Each splits x into 2ᵉ (1 + f), with 1 + f between √½ and √2.
"""

from __future__ import annotations

import math
from collections.abc import Callable

from fmatic.ir import ops, pairs
from fmatic.ir.core import Constant
from fmatic.ir.pairs import Pair, exact_product, exact_sum, ordered_sum
from fmatic.ir.terms import Number, Term, either_way, flip_sign, fma, outside, rarely, select
from fmatic.opt.maths.coefficients import CONSTANTS
from fmatic.opt.maths.exponential import exp_of_pair
from fmatic.opt.maths.polynomials import polynomial
from fmatic.opt.maths.whole_powers import whole_power

# Constant exponents that a few operations serve within the same bound.
_PLAIN_POWERS: dict[float, Callable[[Term], Term]] = {
    -1: lambda x: 1 / x,
    0: lambda x: x.like(1),
    1: lambda x: x,
    2: lambda x: x * x,
    3: lambda x: x * x * x,
    4: lambda x: (square := x * x) * square,
}


def decompose(x: Term) -> tuple[Term, Term]:
    """e and 1 + f. Where the logarithm is infinite or NaN, so is e, and f is still finite."""
    format = x.format
    exponent, mantissa = _decompose_normal(x)

    def unusual() -> tuple[Term, Term]:
        raised, mantissa = _decompose_normal(x * 2.0**format.fraction)
        special = select(x < 0, math.nan, select(x.equals(0), -math.inf, x))
        return select((x > 0) & (x < 1), raised - format.fraction, special), mantissa

    exponent, mantissa = rarely(outside(x, 1 - format.bias), unusual, (exponent, mantissa))
    return exponent, mantissa


def _decompose_normal(x: Term) -> tuple[Term, Term]:
    format = x.format
    unit = 1 << format.fraction
    lowest = (format.bias - 2) * unit + math.isqrt(2 * unit * unit)  # the bits of √½
    moved = x.bits() + (format.bias * unit - lowest)
    # The exponent field, put in the low bits of a power of two, needs no conversion.
    field = (moved >> format.fraction | (format.bias + format.fraction) * unit).real()
    return field - (unit + format.bias), ((moved & unit - 1) + lowest).real()


def log(x: Term) -> Term:
    e, mantissa = decompose(x)
    f = mantissa - 1
    return fma(e, math.log(2), fma(f * f, polynomial("log1p", f), f))


def log2(x: Term) -> Term:
    e, mantissa = decompose(x)
    return e + _log_times(mantissa - 1, "log2(e)", 0)


def log10(x: Term) -> Term:
    e, mantissa = decompose(x)
    high, low, _ = CONSTANTS["log10(2)", x.width]
    return fma(e, high, _log_times(mantissa - 1, "log10(e)", _small_or_zero(e * low)))


def _log_times(f: Term, constant: str, extra: Number) -> Term:
    high, low, _ = CONSTANTS[constant, f.width]
    return fma(f, high, fma(f * f * polynomial("log1p", f), high, fma(f, low, extra)))


def log1p(x: Term) -> Term:
    return _itself_if_below(x.format.negligible**2, x, _log_of_pair(ordered_sum(1, x)))


def arcsinh(x: Term) -> Term:
    return _itself_if_below(x.format.negligible, x, flip_sign(_area(abs(x), 1), x))


def arccosh(x: Term) -> Term:
    return select(x < 1, math.nan, _area(x, -1))


def _area(x: Term, offset: int) -> Term:
    """log(x + √(x² + offset)), which is log(x) + ln 2 long before the square overflows."""
    square = exact_product(x, x)
    high, low = exact_sum(square.high, offset)
    root = pairs.root(Pair(high, low + square.low))
    high, low = exact_sum(x, root.high)
    huge = x > 1 / x.format.negligible
    argument = Pair(select(huge, x, high), select(huge, 0, low + root.low))
    return _log_of_pair(argument, select(huge, 1, x.like(0)))


def arctanh(x: Term) -> Term:
    size = abs(x)
    ratio = pairs.divide(size + size, ordered_sum(1, -size))
    high, low = exact_sum(ratio.high, 1)
    result = select(size > 1, math.nan, _log_of_pair(Pair(high, low + ratio.low)) * 0.5)
    return _itself_if_below(x.format.negligible, x, flip_sign(result, x))


def _log_of_pair(x: Pair, doublings: Term | None = None) -> Term:
    e, mantissa = decompose(x.high)
    e, f = e if doublings is None else e + doublings, mantissa - 1
    high, low, _ = CONSTANTS["ln2", f.width]
    correction = _small_or_zero(fma(e, low, x.low / x.high))
    return fma(e, high, f + fma(f * f, polynomial("log1p", f), correction))


def _small_or_zero(correction: Term) -> Term:
    """A correction is infinite or NaN only where the result is exact without it."""
    return select(abs(correction) < 1, correction, 0)


def _itself_if_below(limit: float, x: Term, result: Term) -> Term:
    return select(abs(x) < limit, x, result)


def power(x: Term, y: Term) -> Term:
    if isinstance(y.value, Constant) and len(set(y.value.values)) == 1:
        plain = _PLAIN_POWERS.get(y.value.values[0])
        if plain:
            return plain(x)
    source = y.value.op
    while source is not None and source.code is ops.FCONVERT:
        source = source.operands[0].op
    if source is not None and source.code is ops.SITOFP and y.value.type.lanes == 1:
        return whole_power(x, Term(x.builder, source.operands[0]), lambda: _any_power(x, y))
    if isinstance(y.value, Constant):
        return _any_power(x, y)
    # A parameter, such as the order of a norm, is very often 2. What varies gets no branch.
    if y.value.type.lanes > 1 or y.value.op in x.builder.region.ops:
        return select(y.equals(2), x * x, _any_power(x, y))
    return either_way(y.equals(2), lambda: [x * x], lambda: [_any_power(x, y)])[0]


def _any_power(x: Term, y: Term) -> Term:
    result = exp_of_pair(pairs.times(y, *_precise_log(abs(x))))
    special = outside(x, 1 - x.format.bias) | ~(abs(y) < math.inf)
    return rarely(special, lambda: [_special_power(x, y, result)], [result])[0]


def _precise_log(x: Term) -> Pair:
    """With s = f / (2 + f), log(1 + f) is 2 arctanh s = 2 (s + s³ (1/3 + s² P(s²)))."""
    e, mantissa = decompose(x)
    f = mantissa - 1
    s = pairs.divide(f, ordered_sum(2, f))
    square = pairs.multiply(s, s)
    high, low, _ = CONSTANTS["1/3", x.width]
    series = ordered_sum(high, fma(square.high, polynomial("arctanh", square.high), low))
    half = pairs.add(s, pairs.multiply(pairs.multiply(square, s), series))
    high, low, _ = CONSTANTS["ln2", x.width]
    return pairs.add(pairs.times(e, high, low), Pair(half.high * 2, half.low * 2))


def _special_power(x: Term, y: Term, magnitude: Term) -> Term:
    """C's rules for signs, zeros and infinities, given |x| to the y for ordinary operands."""
    size, half = abs(x), y * 0.5
    whole = y.apply(ops.TRUNC, y).equals(y)
    odd = whole & ~half.apply(ops.TRUNC, half).equals(half)
    extreme = size.equals(0) | size.equals(math.inf)
    limit = select(size.equals(1), 1, select((size < 1) ^ (y < 0), 0, x.like(math.inf)))
    result = select(extreme | abs(y).equals(math.inf), limit, magnitude)
    result = select(odd, flip_sign(result, x), result)
    undefined = ((x < 0) & ~extreme & ~whole) | ~(x.equals(x) & y.equals(y))
    return select(y.equals(0) | x.equals(1), 1, select(undefined, math.nan, result))
