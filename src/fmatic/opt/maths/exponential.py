"""Exponentials, and the functions that are made from them. None of them branches.

Each splits x into n ln 2 + r with |r| at most half of ln 2, so that exp(x) is 2ⁿ exp(r).
"""

from __future__ import annotations

import math

from fmatic.ir import ops
from fmatic.ir.pairs import Pair, ordered_sum
from fmatic.ir.terms import Term, at_least, at_most, flip_sign, fma, select
from fmatic.opt.maths.coefficients import CONSTANTS, POLYNOMIALS
from fmatic.opt.maths.polynomials import horner, odd_series, polynomial

LN2 = math.log(2)


def exp(x: Term) -> Term:
    return _exp_in_range(_clamp(x, LN2))


def _exp_in_range(x: Term) -> Term:
    _, n = _nearest(x, 1 / LN2, 2 * x.format.bias)
    high, low, _ = CONSTANTS["ln2", x.width]
    r = fma(n, -low, fma(n, -high, x))
    return _scale(fma(fma(polynomial("exp", r), r, 1), r, 1), n)


def exp2(x: Term) -> Term:
    x = _clamp(x, 1)
    rounder = x.format.rounder + 2 * x.format.bias
    n = x + rounder - rounder
    r = x - n
    return _scale(fma(polynomial("exp2", r), r, 1), n)


def exp_of_pair(x: Pair) -> Term:
    """Errs so little before its last rounding that a result which is a float comes out exactly."""
    high = _clamp(x.high, LN2)
    _, n = _nearest(high, 1 / LN2, 2 * high.format.bias)
    head, tail = _expm1_of_remainder(high, n, select(high.equals(x.high), x.low, 0))
    total = ordered_sum(1, head)
    return _scale(total.high + (total.low + tail), n)


def expm1(x: Term) -> Term:
    format = x.format
    clamped = at_most(at_least(x, -(format.fraction + 4) * LN2), (format.bias + 1.25) * LN2)
    biased, n = _nearest(clamped, 1 / LN2, format.bias - 1)
    head, tail = _expm1_of_remainder(clamped, n, x.like(0))
    half = _power_of_two(biased.bits())  # of 2ⁿ, which itself may overflow
    result = fma(half, tail, fma(half, head, half - 0.5)) * 2
    return select(abs(x) < format.negligible**2, x, result)


def sinh(x: Term) -> Term:
    return flip_sign(_hyperbolic(abs(x), -1), x)


def cosh(x: Term) -> Term:
    return _hyperbolic(abs(x), 1)


def _hyperbolic(x: Term, sign: int) -> Term:
    """(exp(x) + sign exp(-x)) / 2, by the addition theorem."""
    format = x.format
    x = at_most(x, (format.bias + 3) * LN2)
    biased, n = _nearest(x, 1 / LN2, format.bias - 1)
    high, low, _ = CONSTANTS["ln2", x.width]
    r = fma(n, -low, fma(n, -high, x))
    # Beyond n = 32, exp(-x) no longer counts, and the rest of 2ⁿ can wait until the end.
    capped = at_most(biased, format.rounder + format.bias - 1 + 32).bits()
    rest = _power_of_two(biased.bits() - capped + format.bias)
    up, down = _power_of_two(capped), _power_of_two(2 * (format.bias - 1) - capped)
    same, other = fma(down, sign, up), fma(down, -sign, up)
    square, coefficients = r * r, POLYNOMIALS["expm1", x.width]
    even, odd = horner(coefficients[::2], square), horner(coefficients[1::2], square)
    return (same + fma(other, r, square * fma(same, even, other * r * odd))) * rest


def tanh(x: Term) -> Term:
    """With |x| = n ln 2 / 2 + r and u = 2⁻ⁿ, this is (a + b tanh r) / (b + a tanh r).

    Here a = 1 - u and b = 1 + u. Taking a², which is close, out of the quotient leaves a small
    correction, whose rounding errors hardly count.
    """
    format = x.format
    size = at_most(abs(x), (format.fraction + 4) * LN2 / 2)
    biased, minus_n = _nearest(size, -2 / LN2, format.bias)
    high, low, _ = CONSTANTS["ln2", x.width]
    r = fma(minus_n, high / 2, size)
    # ln 2 happens to lie so near an f32 that its second word would change nothing.
    t = (
        odd_series("tanh", r, r)
        if x.width == 32
        else r + odd_series("tanh", r, minus_n * (low / 2))
    )
    u = _power_of_two(biased.bits())
    a, b = 1 - u, 1 + u
    close = a * a
    excess = fma(fma(-close, a, b), t, fma(-close, b, a))
    return flip_sign(close + excess / fma(a, t, b), x)


def erf(x: Term) -> Term:
    size = abs(x)
    small = fma(polynomial("erf", x * x), size, size)
    beyond_one = at_most(size, {32: 4, 64: 6}[x.width]) - 1
    large = 1 - _exp_in_range(polynomial("log_erfc", beyond_one))
    return flip_sign(select(size < 1, small, large), x)


def _clamp(x: Term, unit: float) -> Term:
    """To where the result is sure to be zero or infinite, and `_scale` still works."""
    limit = (x.format.bias + x.format.fraction + 2) * unit
    return at_most(at_least(x, -limit), limit)


def _nearest(x: Term, factor: float, bias: int) -> tuple[Term, Term]:
    """For the integer n nearest `x * factor`: a float with `n + bias` in its low bits, and n."""
    rounder = x.format.rounder + bias
    biased = fma(x, factor, rounder)
    return biased, biased - rounder


def _expm1_of_remainder(x: Term, n: Term, extra: Term) -> Pair:
    """exp(x + extra - n ln 2) - 1, whose first part is exact."""
    high, low, _ = CONSTANTS["ln2", x.width]
    head, tail = fma(n, -high, x), fma(n, -low, extra)
    r = head + tail
    return Pair(head, fma(r * r, polynomial("expm1", r), tail))


def _power_of_two(biased: Term) -> Term:
    return (biased << biased.format.fraction).real()


def _scale(x: Term, n: Term) -> Term:
    """x 2ⁿ. Without an instruction for it, a target reuses n's sum if that holds twice the bias."""
    return x.apply(ops.SCALE, x, n)
