"""Whether a program's results could change if its run-time extents were constants."""

from __future__ import annotations

from fmatic.ir import ops
from fmatic.ir.core import Flags, Value
from fmatic.ir.ops import Effect
from fmatic.ir.signature import Program

_EXACT = Flags.NSW | Flags.NANFITS


def is_relaxed(program: Program) -> bool:
    """Whether any operation's flags leave its rounding to the compiler."""
    functions = program.module.functions.values()
    return any(op.flags & ~_EXACT for function in functions for op in function.body.walk())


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
