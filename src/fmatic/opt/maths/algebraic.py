"""Roots and remainders."""

from __future__ import annotations

import math

from fmatic.ir import ops
from fmatic.ir.pairs import exact_product
from fmatic.ir.terms import (
    Term,
    at_least,
    at_most,
    flip_sign,
    fma,
    outside,
    rarely,
    repeat,
    select,
    sqrt,
)
from fmatic.opt.maths.logarithmic import decompose
from fmatic.opt.maths.polynomials import polynomial


def hypot(x: Term, y: Term) -> Term:
    format, x, y = x.format, abs(x), abs(y)
    long, short = at_least(x, y), at_most(y, x)  # so that the order of the operands cannot matter
    total = fma(long, long, short * short)

    def rescaled() -> list[Term]:
        step = 2.0 ** (3 * format.bias // 4)
        scale = select(total < 1, step, x.like(1 / step))
        a, b = long * scale, short * scale
        infinite = x.equals(math.inf) | y.equals(math.inf)
        return [select(infinite, math.inf, sqrt(fma(a, a, b * b)) / scale)]

    return rarely(outside(total, format.fraction - format.bias), rescaled, [sqrt(total)])[0]


def cbrt(x: Term) -> Term:
    """With |x| = 8ⁿ v, refines v to the -1/3 by Newton's method, which then needs no division."""
    format = x.format
    e, mantissa = decompose(abs(x))
    rounder = format.rounder + format.bias
    biased = fma(e, 1 / 3, rounder)
    spare = fma(biased - rounder, -3, e) + rounder
    v = mantissa * (spare.bits() << format.fraction).real()
    inverse = polynomial("inverse_cbrt", v)
    for _ in range({32: 1, 64: 2}[x.width]):
        inverse = fma(inverse * (1 / 3), fma(-(v * inverse), inverse * inverse, 1), inverse)
    slope = inverse * inverse
    root = v * slope
    square = exact_product(root, root)
    root = fma(fma(-root, square.low, fma(-root, square.high, v)), slope * (1 / 3), root)
    result = flip_sign(root * (biased.bits() << format.fraction).real(), x)
    return select(abs(e) < math.inf, result, x)


def fmod(x: Term, y: Term) -> Term:
    """Exact. A quotient too long for one float is worked off by long division."""
    format, rest, divisor = x.format, abs(x), abs(y)
    digits = format.fraction - 1
    unit = 1 << format.fraction

    def shortened() -> list[Term]:
        normal = select(divisor < format.least_normal, divisor * unit, divisor)
        mantissa = (normal.bits() & unit - 1 | format.bias * unit).real()

        def step(rest: Term) -> Term:
            place = (at_least(rest * 2.0**-digits, format.least_normal).bits() & -unit).real()
            return _short_remainder(rest, at_least(mantissa * place, divisor))

        return [repeat(2 * format.bias // (digits - 1) + 1, step, rest)]

    (rest,) = rarely(divisor * unit < rest, shortened, [rest])
    return flip_sign(_short_remainder(rest, divisor), x)


def _short_remainder(x: Term, y: Term) -> Term:
    """Where the quotient's integer part fits a float, rounding makes it at most one too large."""
    rest = fma(-x.apply(ops.TRUNC, x / y), y, x)
    return select(x < y, x, select(rest < 0, rest + y, rest))
