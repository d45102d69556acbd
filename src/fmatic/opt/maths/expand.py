"""Maths expansion: replaces each `math` operation by the basic operations that compute it.

    y = exp(x)   →   n = rint(x / ln 2)
                     y = scale(polynomial(x - n * ln 2), n)

It runs before planning, so the planner vectorises and costs them like any other code. They are
strict whatever the flags, and the same for every target, so their results are too.
"""

from __future__ import annotations

from fmatic.ir.core import Function
from fmatic.opt.maths.functions import expand_region


def expand_maths(function: Function) -> None:
    expand_region(function.body, {})
