"""Evaluates the derived polynomials."""

from __future__ import annotations

from collections.abc import Sequence

from fmatic.ir.terms import Number, Term, fma
from fmatic.opt.maths.coefficients import POLYNOMIALS

_LONGEST_CHAIN = 8  # of dependent FMAs that neighbouring iterations easily overlap
_FEW = 5  # terms, for which one more square would cost vectors more than it saves scalars


def polynomial(name: str, x: Term) -> Term:
    """A long one goes by Estrin's scheme, but for the last steps, which decide the accuracy."""
    coefficients = POLYNOMIALS[name, x.width]
    if len(coefficients) <= _LONGEST_CHAIN + 1:
        return horner(coefficients, x)
    first, second, *rest = coefficients
    return horner([first, second, _estrin(rest, x)], x)


def _estrin(coefficients: Sequence[Number], x: Term) -> Term:
    """Takes the terms in pairs, as a polynomial of half the degree in the square."""
    if len(coefficients) <= _FEW:
        return horner(coefficients, x)
    couples = [horner(coefficients[k : k + 2], x) for k in range(0, len(coefficients), 2)]
    return _estrin(couples, x * x)


def horner(coefficients: Sequence[Number], x: Term) -> Term:
    total = x.like(coefficients[-1])
    for coefficient in coefficients[-2::-1]:
        total = fma(total, x, coefficient)
    return total


def odd_series(name: str, x: Term, start: Term) -> Term:
    """`start + x³ P(x²)`."""
    square = x * x
    return fma(square * x, polynomial(name, square), start)
