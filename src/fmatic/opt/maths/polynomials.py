"""Evaluates the derived polynomials."""

from __future__ import annotations

from collections.abc import Sequence

from fmatic.opt.maths.coefficients import POLYNOMIALS
from fmatic.opt.maths.terms import Term, fma

_LONGEST_CHAIN = 8  # of dependent FMAs that neighbouring iterations easily overlap


def polynomial(name: str, x: Term) -> Term:
    """A long one splits into two chains, but for its last steps, which decide the accuracy."""
    coefficients = POLYNOMIALS[name, x.width]
    if len(coefficients) <= _LONGEST_CHAIN + 1:
        return horner(coefficients, x)
    first, second, *rest = coefficients
    square = x * x
    higher = fma(horner(rest[1::2], square), x, horner(rest[::2], square))
    return fma(fma(higher, x, second), x, first)


def horner(coefficients: Sequence[float], x: Term) -> Term:
    total = x.like(coefficients[-1])
    for coefficient in coefficients[-2::-1]:
        total = fma(total, x, coefficient)
    return total


def odd_series(name: str, x: Term, start: Term) -> Term:
    """`start + x³ P(x²)`."""
    square = x * x
    return fma(square * x, polynomial(name, square), start)
