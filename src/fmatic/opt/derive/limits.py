"""L'Hôpital's rule, for second derivatives where eigenvalues or singular values repeat.

To second order, values `a` and `b` repel each other by `pole(m, a - b)`, which is `m² / (a - b)`.
Its adjoint has the factor `(ā - b̄) / (a - b)`. For a function that treats the two alike, that is
0 / 0 where they repeat, and only rounding errors where they nearly do. The quotient's limit is that
of two slopes, along a *probe*: a direction in which `spread` moves the values apart. So the
backward sweep asks for each `slope`, and forward mode over the whole sweep then finds them.
"""

from __future__ import annotations

from fmatic.ir import ops
from fmatic.ir.builder import Builder
from fmatic.ir.core import Op, Region, Value
from fmatic.ir.terms import Term, select
from fmatic.opt.derive.activity import Activity
from fmatic.opt.derive.forward import Forward
from fmatic.opt.derive.rules import zero_for

_SLACK = 64  # for rounding in the adjoints, when judging whether they treat two values alike


def adjoint_of_pole(adjoint: Term, m: Term, gap: Term, near: Term) -> Value:
    limit = adjoint.apply(ops.SLOPE, adjoint) / gap.apply(ops.SLOPE, gap)
    is_limit = (abs(gap) <= near) & (abs(adjoint) <= abs(limit) * near * _SLACK)
    quotient = select(is_limit, limit, adjoint / gap)
    return m.apply(ops.ZERO_TIMES, m + m, m.apply(ops.STEER, quotient, 0)).value


def take_slopes(builder: Builder, sweep: Region) -> None:
    """Builds `sweep`, with each `slope` replaced by its value."""
    spread = [op.result for op in sweep.walk() if op.code is ops.SPREAD]
    asked = [op.operands[0] for op in sweep.walk() if op.code is ops.SLOPE]
    _Probe(builder, sweep, Activity(sweep, spread, asked), [{}]).block(sweep.ops, None)


class _Probe(Forward):
    def plain(self, op: Op, copy: Op) -> None:
        if op.code is ops.SPREAD:
            self.tangents[op.result] = [copy.operands[1]]
        elif op.code is ops.SLOPE:
            self.primal.values[op.result] = self.tangents_of(op.operands[0])[0]
        else:
            super().plain(op, copy)


def without_limits(op: Op) -> Value | None:
    """What a `pole` or a `spread` is to the one derivative that is left after the innermost."""
    if op.code is ops.SPREAD:
        return op.operands[0]
    return zero_for(op.result) if op.code in (ops.POLE, ops.SLOPE) else None
