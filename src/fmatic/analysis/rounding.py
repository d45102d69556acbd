"""Whether a program's results could change if its run-time extents were constants."""

from __future__ import annotations

from fmatic.ir import ops
from fmatic.ir.core import FREE_ORDER, STRICT, Flags, Op, Region, Value
from fmatic.ir.ops import Effect
from fmatic.ir.signature import Program

_EXACT = Flags.NSW | Flags.NANFITS
_LINKS = ops.FADD, ops.FMULADD


def is_relaxed(program: Program) -> bool:
    """Whether any operation's flags leave its rounding to the compiler."""
    functions = program.module.functions.values()
    return any(_is_relaxed(function.body, function.ordered_sums) for function in functions)


def _is_relaxed(region: Region, is_ordered: bool, link: Op | None = None) -> bool:
    """`link` adds a term to one of a loop's `ways`. No sum fuses with a product without flags."""
    for op in region.ops:
        flags = op.flags & ~_EXACT if op.flags else STRICT
        if op is link or op.code in (ops.FMIN, ops.FMAX) or (is_ordered and op.code in _LINKS):
            flags &= ~FREE_ORDER
        if flags and not (flags == Flags.CONTRACT and op.code in _LINKS):
            return True
        if op.code in ops.DERIVING:  # a derivative's sums may be reordered
            return True
        for inner in op.regions:
            has_ways = op.code is ops.FOR and op.attr.ways
            if _is_relaxed(inner, is_ordered, inner.ops[-1].operands[0].op if has_ways else None):
                return True
    return False


def rounds_by_extents(program: Program) -> bool:
    """A front end computes an elementary function of constants itself, and to other last bits."""
    function, names = program.module.functions[program.signature.name], program.signature.names
    sized: set[Value] = {*function.params[len(function.params) - len(names) :]}
    for op in function.body.walk():
        variables = [operand for operand in op.operands if type(operand) is Value]
        if op.code is ops.MATH and not sized.isdisjoint(variables):
            return True
        is_static = op.code.effect is Effect.PURE and variables and sized.issuperset(variables)
        if is_static or (op.code is ops.IF and op.operands[0] in sized):
            sized.update(op.results)
    return is_relaxed(program)
