"""NumPy's functions of a complex number.

They take C's values at infinities and NaNs (Annex G of its standard), as NumPy's do, and overflow
only where the answer does.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from math import inf, nan

from fmatic.frontends.formulas import Complex, is_finite, is_infinite
from fmatic.ir import ops
from fmatic.ir.core import Constant
from fmatic.ir.pairs import exact_product, exact_sum
from fmatic.ir.terms import Term, at_least, copysign, either_way, elementary, select, sqrt

_MOST_FACTORS = 99  # NumPy multiplies out every whole power up to this
# By a float's width: the largest whole x whose exponential is finite, and a step down from there
# that leaves sinh, cosh and half of exp still equal.
_GROWTH = {32: (88, 72), 64: (709, 680)}


def divide(z: Complex, w: Complex) -> Complex:
    numerator, denominator = z.over(w)
    scale = 1 / denominator
    return z.each(lambda x: x * inf).where(w.is_zero(), numerator.each(lambda x: x * scale))


def reciprocal(z: Complex) -> Complex:
    numerator, denominator = z.like(1, -0.0).over(z)
    return numerator.each(lambda x: x / denominator)


def _without_overflow(x: Term) -> tuple[Term, Callable[[Term], Term]]:
    """A smaller `x`, and what restores the factor of its exponential that was taken out."""
    limit, step = _GROWTH[x.width]
    taken = [x > limit, x > limit + step]
    with x.builder.strictly():
        rest = x - select(taken[1], 2 * step, select(taken[0], step, x.like(0)))
    first, second = (select(is_taken, math.exp(step), x.like(1)) for is_taken in taken)

    def restored(factor: Term) -> Term:
        with x.builder.strictly():
            return factor * first * second

    return rest, restored


def _times(a: Term, b: Term) -> Term:
    """A zero times anything is zero, even times an infinity or a NaN."""
    return select(a.equals(0) | b.equals(0), copysign(0, a) * copysign(1, b), a * b)


def _cos_and_sin(z: Complex) -> tuple[Term, Term]:
    """Of the imaginary part. An infinite size stays one, though its angle is unknown."""
    x, y = z
    return select(is_infinite(x) & ~is_finite(y), 1, elementary("cos", y)), elementary("sin", y)


def exp(z: Complex) -> Complex:
    x, y = z
    rest, restored = _without_overflow(x)
    size, (cos, sin) = elementary("exp", rest), _cos_and_sin(z)
    sin = select(x.equals(-inf) & ~is_finite(y), copysign(0, y), sin)
    return Complex(restored(cos) * size, select(y.equals(0), y, restored(sin) * size))


def _hyperbolic(z: Complex, is_sinh: bool) -> Complex:
    rest, restored = _without_overflow(abs(z.real))
    odd, even = copysign(elementary("sinh", rest), z.real), elementary("cosh", rest)
    cos, sin = map(restored, _cos_and_sin(z))
    if is_sinh:
        return Complex(_times(odd, cos), _times(even, sin))
    return Complex(even * cos, _times(odd, sin))


def sinh(z: Complex) -> Complex:
    return _hyperbolic(z, is_sinh=True)


def cosh(z: Complex) -> Complex:
    return _hyperbolic(z, is_sinh=False)


def tanh(z: Complex) -> Complex:
    """Divided through by cosh(x) squared, so that nothing cancels and an overflow gives 0."""
    x, y = z
    y = select(is_infinite(x) & ~is_finite(y), copysign(0, y), y)
    slope, size = elementary("tanh", x), 1 / elementary("cosh", x)
    sin, cos = size * elementary("sin", y), size * elementary("cos", y)
    below = slope * slope + cos * cos
    return Complex(select(x.equals(0), x, slope / below), select(y.equals(0), y, sin * cos / below))


def _swapped(z: Complex) -> Complex:
    return Complex(z.imag, z.real)


def sin(z: Complex) -> Complex:
    return _swapped(sinh(_swapped(z)))


def cos(z: Complex) -> Complex:
    return cosh(Complex(-z.imag, z.real))


def tan(z: Complex) -> Complex:
    return _swapped(tanh(_swapped(z)))


def _rescaled(
    z: Complex, reach: int, step: int
) -> tuple[Complex, Callable[[float, float, float], Term]]:
    """`z`, moved by `2**step` towards 1 if it is beyond `2**±reach`.

    The second result chooses among numbers for a `z` that was tiny, ordinary or huge.
    """
    size = at_least(abs(z.real), abs(z.imag))
    is_tiny, is_huge = size < 2.0**-reach, size > 2.0**reach

    def choose(tiny: float, ordinary: float, huge: float) -> Term:
        return select(is_tiny, tiny, select(is_huge, huge, size.like(ordinary)))

    scale = choose(2.0**step, 1, 2.0**-step)
    return z.each(lambda x: x * scale), choose


def log(z: Complex) -> Complex:
    """Near the unit circle x² + y² - 1 cancels, so it is summed from exact parts."""
    bias = z.real.format.bias
    step = 3 * bias // 4
    with z.real.builder.strictly():
        (x, y), choose = _rescaled(z, bias // 2 - 8, step)
        (xx, xx_lost), (yy, yy_lost) = exact_product(x, x), exact_product(y, y)
        square, sum_lost = exact_sum(xx, yy)
        lost, first_rest = exact_sum(xx_lost, yy_lost)
        lost, second_rest = exact_sum(sum_lost, lost)
        excess = (square - 1 + lost) + (first_rest + second_rest)
        is_near = (square > 0.5) & (square < 2)
        square = select(is_near, 1 + excess, square)
        correction = select(is_near, (excess - (square - 1)) / square, 0)
        shift = step * math.log(2)
        size = 0.5 * (elementary("log", square) + correction) + choose(-shift, 0, shift)
    return Complex(select(z.either(is_infinite), inf, size), elementary("arctan2", z.imag, z.real))


def square_root(z: Complex) -> Complex:
    x, y = z
    half_step = x.format.fraction + 2
    with x.builder.strictly():
        scaled, choose = _rescaled(z, x.format.bias - 4, 2 * half_step)
        large = sqrt(0.5 * (elementary("hypot", *scaled) + abs(scaled.real)))
        large = large * choose(2.0**-half_step, 1, 2.0**half_step)
        small = select(large.equals(0), 0, abs(y) / (large + large))
    small, large = (select(is_infinite(y), inf, part) for part in (small, large))
    real, imag = Complex(small, large).where(x < 0, Complex(large, small))
    return Complex(real, copysign(imag, y))


def power(z: Complex, w: Complex) -> Complex:
    n, imag = (x.value.values[0] if isinstance(x.value, Constant) else nan for x in w)
    if (n, imag) == (0.5, 0):
        return square_root(z)
    if imag == 0 and abs(n) <= _MOST_FACTORS and n % 1 == 0:
        result = _whole_power(z, w.real, int(abs(n)))
    elif imag == 0 and not math.isnan(n):
        result = exp(log(z) * w)
    else:
        is_whole = w.imag.equals(0) & w.real.equals(w.real.apply(ops.TRUNC, w.real))
        is_short = is_whole & (abs(w.real) <= _MOST_FACTORS)
        result = Complex(
            *either_way(is_short, lambda: _whole_power(z, w.real, None), lambda: exp(log(z) * w))
        )
    at_origin = z.like(0).where(w.real > 0, z.like(nan, nan))
    return z.like(1).where(w.is_zero(), at_origin.where(z.is_zero(), result))


def _whole_power(z: Complex, n: Term, size: int | None) -> Complex:
    """NumPy's own products, which decide where infinities become NaNs. `size` is `abs(n)`."""
    bits = abs(n).convert(ops.FPTOSI, n.format.integer)
    total, square = z.like(1), z
    for place in range((_MOST_FACTORS if size is None else size).bit_length()):
        square = square * square if place else z
        if size is None or size >> place & 1:
            total = (total * square).where((bits & 1 << place).differs(0), total)
    for few, product in enumerate([z, z * z, z * (z * z)], 1):
        total = product.where(n.equals(few), total)
    return divide(z.like(1), total).where(n < 0, total)
