"""Whether the iterations of a loop may run at the same time."""

from __future__ import annotations

from fmatic.analysis.dependence import Dependences
from fmatic.ir import ops
from fmatic.ir.core import Op


def leaves(op: Op) -> bool:
    """Whether a return or a jump may take control out of `op`."""
    inside = {op}.union(*(region.walk() for region in op.regions))
    return any(
        inner.code is ops.RETURN or (inner.code is ops.JUMP and inner.attr not in inside)
        for inner in inside
    )


def obstacle(loop: Op, dependences: Dependences) -> str | None:
    """What ties the iterations of a `for` together, in words for users. Checks do not count."""
    if loop.results:
        return "it carries a value from one iteration to the next"
    if leaves(loop):
        return "it may end early"
    dependence = dependences.carried_by(loop)
    return dependence.reason if dependence else None
