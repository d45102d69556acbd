"""Where arithmetic on Python's complex numbers differs from NumPy's."""

from __future__ import annotations

import sys
from collections.abc import Callable
from functools import partial

from fmatic.frontends.formulas import Complex
from fmatic.frontends.python.values.emitter import Emitter
from fmatic.frontends.python.values.kinds import Scalar
from fmatic.frontends.python.values.scalars import recast
from fmatic.ir.signature import Element
from fmatic.ir.terms import Term

Formula = Callable[[Complex, Complex], Complex]


def _quotient(a: Complex, b: Complex) -> Complex:
    """Python divides by the denominator, where NumPy multiplies by its reciprocal."""
    top, bottom = a.over(b)
    return top.each(lambda part: part / bottom)


def _real_quotient(a: Complex, b: Complex) -> Complex:
    top, bottom = a.like(1, -0.0).over(b)
    return top.each(lambda part: a.real * part / bottom)


# By the operator, and how many parts each operand has.
_FORMULAS: dict[tuple[str, int, int], Formula] = {
    ("divide", *parts): _quotient for parts in ((1, 2), (2, 1), (2, 2))
}
if sys.version_info >= (3, 14):  # from which on a real operand has no imaginary zero
    _FORMULAS |= {
        ("add", 1, 2): lambda a, b: Complex(a.real + b.real, b.imag),
        ("add", 2, 1): lambda a, b: Complex(a.real + b.real, a.imag),
        ("subtract", 1, 2): lambda a, b: Complex(a.real - b.real, -b.imag),
        ("multiply", 1, 2): lambda a, b: b.each(a.real.__mul__),
        ("multiply", 2, 1): lambda a, b: a.each(b.real.__mul__),
        ("divide", 1, 2): _real_quotient,
        ("divide", 2, 1): lambda a, b: Complex(a.real / b.real, a.imag / b.real),
    }


def rule_for(name: str, a: Scalar, b: Scalar) -> Callable[..., Scalar] | None:
    formula = _FORMULAS.get((name, a.element.parts, b.element.parts))
    return partial(_applied, formula) if formula else None


def _applied(formula: Formula, e: Emitter, a: Scalar, b: Scalar) -> Scalar:
    x, y = (Complex(*(Term(e, part) for part in recast(e, z, Element.c128))) for z in (a, b))
    return Scalar(Element.c128, *(part.value for part in formula(x, y)), weak=True)
