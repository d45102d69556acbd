"""The circular functions and their inverses."""

from __future__ import annotations

import math

from fmatic.ir.pairs import ordered_sum
from fmatic.ir.terms import Term, flip_sign, fma, select, sqrt
from fmatic.opt.maths.coefficients import CONSTANTS
from fmatic.opt.maths.polynomials import odd_series, polynomial
from fmatic.opt.maths.quadrants import reduce_angle, reduce_angle_precisely

RIGHT_ANGLE = math.pi / 2


def sin(x: Term) -> Term:
    quadrant, r = reduce_angle(x)
    return flip_sign(_sine_in(quadrant, r), (quadrant << x.width - 2) ^ x.bits())


def cos(x: Term) -> Term:
    quadrant, r = reduce_angle(x)
    quadrant = quadrant + 1
    return flip_sign(_sine_in(quadrant, r), quadrant << x.width - 2)


def _sine_in(quadrant: Term, r: Term) -> Term:
    """But for its sign."""
    square = r * r
    cosine = fma(square, polynomial("cos", square), 1)
    return select(_is_even(quadrant), odd_series("sin", r, r), cosine)


def tan(x: Term) -> Term:
    quadrant, r, low = reduce_angle_precisely(x)
    tangent = ordered_sum(r, odd_series("tan", r, fma(low, r * r, low)))
    inverse = -1 / tangent.high
    error = fma(inverse, tangent.low, fma(inverse, tangent.high, 1))
    return flip_sign(select(_is_even(quadrant), tangent.high, fma(inverse, error, inverse)), x)


def _is_even(quadrant: Term) -> Term:
    return (quadrant & 1).equals(0)


def arcsin(x: Term) -> Term:
    size = abs(x)
    large, square, root = _halve_if_large(size)
    base = select(large, RIGHT_ANGLE, x.like(0))
    return flip_sign(_angle(base, "arcsin", select(large, root * -2, size), square), x)


def arccos(x: Term) -> Term:
    large, square, root = _halve_if_large(abs(x))
    base = select(large, select(x < 0, math.pi, x.like(0)), RIGHT_ANGLE)
    return _angle(base, "arcsin", select(large, flip_sign(root * 2, x), -x), square)


def _halve_if_large(x: Term) -> tuple[Term, Term, Term]:
    """Beyond one half, arccos x is 2 arcsin √((1 - x) / 2). Gives the argument and its square."""
    large = x > 0.5
    square = select(large, fma(x, -0.5, 0.5), x * x)
    return large, square, sqrt(square)


def arctan(x: Term) -> Term:
    size = abs(x)
    steep = size > 1
    slope = select(steep, -1 / size, size)
    base = select(steep, RIGHT_ANGLE, x.like(0))
    return flip_sign(_angle(base, "arctan", slope, slope * slope), x)


def arctan2(y: Term, x: Term) -> Term:
    height, width = abs(y), abs(x)
    steep = height > width
    slope = select(steep, -width, height) / select(steep, height, width)
    # Two zeros or two infinities have no quotient.
    slope = select(height.equals(width), select(height > 0, 1, x.like(0)), slope)
    base = select(steep, RIGHT_ANGLE, select(x.bits() < 0, math.pi, x.like(0)))
    return flip_sign(_angle(base, "arctan", flip_sign(slope, x), slope * slope), y)


def _angle(base: Term, name: str, x: Term, square: Term) -> Term:
    """`base + x + x square P(square)`, where `base` stands for exactly 0, π/2 or π."""
    high, low, _ = CONSTANTS["pi/2", x.width]
    head = ordered_sum(base, x)
    return head.high + fma(x * square, polynomial(name, square), fma(base, low / high, head.low))
