"""Numbers as unevaluated sums of two floats, which carry nearly twice the precision."""

from __future__ import annotations

from typing import NamedTuple

from fmatic.ir.terms import Number, Term, fma, sqrt


class Pair(NamedTuple):
    high: Term
    low: Term


def exact_sum(a: Term, b: Number) -> Pair:
    total = a + b
    from_b = total - a
    return Pair(total, (a - (total - from_b)) + (b - from_b))


def ordered_sum(larger: Number, smaller: Term) -> Pair:
    """Exact if `larger` is a multiple of the other's last place, as it is where it is larger."""
    total = smaller + larger
    return Pair(total, smaller - (total - larger))


def exact_product(a: Term, b: Number) -> Pair:
    product = a * b
    return Pair(product, fma(a, b, -product))


def add(larger: Pair, smaller: Pair) -> Pair:
    high, low = ordered_sum(larger.high, smaller.high)
    return Pair(high, low + (larger.low + smaller.low))


def multiply(a: Pair, b: Pair) -> Pair:
    high, low = exact_product(a.high, b.high)
    return Pair(high, fma(a.high, b.low, fma(a.low, b.high, low)))


def times(a: Term, high: Number, low: Number) -> Pair:
    """`a * (high + low)`."""
    product = exact_product(a, high)
    return Pair(product.high, fma(a, low, product.low))


def divide(a: Term, b: Pair) -> Pair:
    inverse = 1 / b.high
    quotient = a * inverse
    return Pair(quotient, fma(-quotient, b.low, fma(-quotient, b.high, a)) * inverse)


def root(x: Pair) -> Pair:
    high = sqrt(x.high)
    return Pair(high, (fma(-high, high, x.high) + x.low) / (high + high))
