"""What the host can tell of a kernel from the integer arguments: whether it runs, and may fail."""

from __future__ import annotations

from fmatic.analysis.nesting import walk
from fmatic.ir import ops
from fmatic.ir.builder import Builder
from fmatic.ir.clone import Cloner
from fmatic.ir.core import Constant, Function, Region, constant
from fmatic.ir.types import BOOL, I32
from fmatic.machine.gpu import Need
from fmatic.plan.gpu.steps import Guard, Step, between


def need_of(step: Step, source: Function) -> Function:
    """A function that gives the step's `Need`. Pointers and floats are of no account to it."""
    builder = Builder(Region(param.type for param in source.params))
    pairs = zip(source.params, builder.region.params, strict=True)
    known = Cloner({old: new for old, new in pairs if old.type.is_int or old.type is BOOL})
    function = Function("need", builder.region, (I32,))
    may_fail = any(op.code is ops.CHECK for op in walk([*between(step.band), *step.body]))
    for entry in step.context:
        operands = (entry.condition,) if isinstance(entry, Guard) else entry.operands
        is_known = all(x in known.values or type(x) is Constant for x in operands)
        if isinstance(entry, Guard) or entry.code is ops.CHECK:
            may_fail |= not is_known and not isinstance(entry, Guard)
            if is_known:
                (condition,) = known.mapped(operands)
                holds = not isinstance(entry, Guard) or entry.holds
                with builder.when(builder.invert(condition) if holds else condition):
                    is_skipped = isinstance(entry, Guard)
                    builder.return_(
                        constant(I32, Need.NOTHING if is_skipped else Need.LAUNCH_AND_WAIT)
                    )
        elif is_known and entry.code.effect in (ops.Effect.PURE, ops.Effect.PARTIAL):
            divisor = known.mapped(operands)[-1]
            if entry.code.effect is ops.Effect.PARTIAL:  # its guard may be one that was left out
                with builder.when(builder.integer(ops.SLE, divisor, 0)):
                    builder.return_(constant(I32, Need.LAUNCH_AND_WAIT))
            builder.region.ops.append(known.op(entry))
    builder.return_(constant(I32, Need.LAUNCH_AND_WAIT if may_fail else Need.LAUNCH))
    return function
