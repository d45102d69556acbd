"""Whether the iterations of a loop may run at the same time."""

from __future__ import annotations

from fmatic.analysis.dependence import Dependences
from fmatic.analysis.nesting import escapes
from fmatic.ir.core import Op


def obstacle(loop: Op, dependences: Dependences) -> str | None:
    """What ties the iterations of a `for` together, in words for users. Checks do not count."""
    if loop.results:
        return "it carries a value from one iteration to the next"
    if escapes([loop]):
        return "it may end early"
    dependence = dependences.carried_by(loop)
    return dependence.reason if dependence else None
