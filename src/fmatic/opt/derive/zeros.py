"""Finds where a derivative of zero must be *guarded*, so that it survives an infinite partial.

The zero is then that of a value that plays no part: a side that was not taken, the loser of a
maximum, or an element that nothing reads. Other zeros are left to give NaN, since 0 may be the
wrong answer: `cbrt(x) ** 3` has slope 1 at zero.
"""

from __future__ import annotations

from fmatic.ir import ops
from fmatic.ir.core import Op, Region, Value
from fmatic.opt.derive.activity import Activity, reached

_EXTREMES = (ops.FMIN, ops.FMAX)
_GENTLE = ("sin", "cos", "tanh", "erf", "arctan", "arcsinh")  # their slopes are bounded


def _is_steep(op: Op) -> bool:
    """Whether finite operands can give it a partial that is not."""
    return op.code in (ops.SQRT, ops.FDIV) or (op.code is ops.MATH and op.attr not in _GENTLE)


def guarded_adjoints(body: Region, activity: Activity) -> set[Value]:
    """The results whose adjoints are guarded.

    Behind a select that is all of them, since it may hide NaNs in the data. Behind an extreme or an
    element, it is those that follow a steep operation, up to a sum: products of matrices stay FMAs.
    """
    inside = list(body.walk())
    backwards = [edge[::-1] for edge in activity.edges]
    selects = [op for op in inside if op.code in (ops.SELECT, ops.ZERO_TIMES)]
    found = reached(
        [x for op in selects if op.result in activity.active for x in op.operands[1:]], backwards
    )
    steep = [op.result for op in inside if _is_steep(op) and activity.varies(op.result)]
    if not steep:
        return found
    loops = [op for op in inside if op.code is ops.FOR]
    unused = [x for op in inside if op.code in _EXTREMES for x in op.operands]
    unused += [op.moved for loop in loops for op in loop.regions[0].walk() if op.code is ops.STORE]
    carried = {x for loop in loops for x in loop.results}
    before_sums = [edge for edge in backwards if edge[0] not in carried]
    return found | reached(unused, before_sums) & reached(steep, activity.edges)


def guarded_tangents(body: Region, activity: Activity) -> set[Value]:
    """The results of steep operations on what may be a constant, as in `sqrt(maximum(x, 0))`."""
    inside = list(body.walk())
    choices = [op for op in inside if op.code in (ops.SELECT, *_EXTREMES)]
    arms = [(op.result, op.operands[-2:]) for op in choices]
    for op in inside:
        if op.code is ops.IF:
            ends = [x.ops[-1].operands for x in op.regions if x.ops[-1].code is ops.YIELD]
            arms += [
                (result, tuple(end[at] for end in ends)) for at, result in enumerate(op.results)
            ]
    held = [x for x, given in arms if activity.varies(x) and not all(map(activity.varies, given))]
    return {op.result for op in inside if _is_steep(op)} & reached(held, activity.edges)
