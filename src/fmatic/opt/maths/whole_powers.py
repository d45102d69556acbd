"""Powers whose exponent is a small integer that only the running program knows, by squaring."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from fmatic.ir import ops
from fmatic.ir.pairs import Pair, exact_product, multiply
from fmatic.ir.terms import Term, either_way, fma, rarely, select
from fmatic.ir.types import F32, F64, I64

_BITS = 5  # of an exponent; beyond them the general formula is as quick

Number = Sequence[Term]  # an f64 that stands for an f32, or a pair


def whole_power(x: Term, n: Term, general: Callable[[], Term]) -> Term:
    """The branches depend on the exponent alone, which is mostly the same for a whole array."""
    n = n.convert(ops.SEXT, I64)
    size = abs(n)
    if x.value.type is F32:
        wide = x.convert(ops.FCONVERT, F64)
        base = either_way(n < 0, lambda: [1 / wide], lambda: [wide])
        (total,) = _by_squaring(base, size, lambda a, b: [a[0] * b[0]], _BITS)
        result = total.convert(ops.FCONVERT, F32)
    else:
        base = either_way(n < 0, lambda: _inverse(x), lambda: [x, x.like(0)])
        high, low = _by_squaring(base, size, _product, _BITS)
        result = select(abs(low) < abs(high), high + low, high)  # else it is 0 or not finite
    is_other = size.apply(ops.ULE, (1 << _BITS) - 1, size - 1)
    return rarely(is_other, lambda: _other(x, n, general), [result])[0]


def _other(x: Term, n: Term, general: Callable[[], Term]) -> list[Term]:
    return either_way(n.equals(0), lambda: [x.like(1)], lambda: [general()])


def _inverse(x: Term) -> Pair:
    high = 1 / x
    return Pair(high, fma(-high, x, 1) * high)


def _product(a: Number, b: Number) -> Pair:
    if a is not b:
        return multiply(Pair(*a), Pair(*b))
    high, low = exact_product(a[0], a[0])
    return Pair(high, fma(a[0] + a[0], a[1], low))


def _by_squaring(
    x: Number, n: Term, times: Callable[[Number, Number], Number], bits: int
) -> Number:
    """For an `n` from 1 up that has so many bits."""

    def larger() -> Number:
        root = _by_squaring(x, n >> 1, times, bits - 1)
        square = times(root, root)
        return either_way((n & 1).differs(0), lambda: times(square, x), lambda: square)

    return either_way(n > 1, larger, lambda: x) if bits > 1 else x
