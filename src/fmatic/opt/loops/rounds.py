"""Drives a transformation of single loops over a function.

Analyses go stale where the code changes. So a round changes only loops that do not enclose one
another, from one analysis, and a fixed number of rounds keeps the whole linear.
"""

from __future__ import annotations

from collections.abc import Callable

from fmatic.analysis.dependence import Dependences
from fmatic.analysis.nesting import outermost_loops
from fmatic.ir.core import Function, Op

Transformation = Callable[[Op, Dependences], bool]  # says whether it changed the loop


def transform_loops(
    function: Function, transformation: Transformation, rounds: int = 1, *, copies: bool = False
) -> bool:
    """Offers each loop that is not cold, and where it stays as it was, the loops inside it.

    A loop with `ways` must keep its iterations and its one sum, so it goes only to a transformation
    that just `copies` loops whole.
    """
    for done in range(rounds):
        analysis, changed = Dependences(function), False
        pending = list(outermost_loops(function.body))
        while pending:
            loop = pending.pop()
            if (copies or not loop.attr.ways) and transformation(loop, analysis):
                changed = True
            else:
                pending += outermost_loops(loop.regions[0])
        if not changed:
            return done > 0
    return True
