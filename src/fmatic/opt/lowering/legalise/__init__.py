"""Legalisation: rewrites the operations that a target refuses into ones that it takes.

    y = fadd(a, b) in f64x8   →   y0 = fadd(a0, b0); y1 = fadd(a1, b1) in f64x4

Two steps take turns until neither has work. Splitting leaves only vectors that fit a register.
Expansion replaces a refused operation with simpler ones, whose vectors may need splitting again.
Most functions need neither, and then the modules that do the work are not even imported.
"""

from __future__ import annotations

from typing import TYPE_CHECKING

from fmatic.ir.core import Function, Op
from fmatic.ir.errors import CompileError
from fmatic.ir.ops import BY_NAME, ELEMENT, Effect
from fmatic.ir.types import Type
from fmatic.late import Late
from fmatic.machine.target import Target

if TYPE_CHECKING:
    from fmatic.opt.lowering.legalise import expand, split
else:
    expand = Late("fmatic.opt.lowering.legalise.expand")
    split = Late("fmatic.opt.lowering.legalise.split")

_NEVER_REFUSED = {ELEMENT, *[x for x in BY_NAME.values() if x.effect is Effect.TERMINATOR]}
_MOST_ROUNDS = 32  # twice the longest chain of expansions


def legalise(function: Function, target: Target) -> None:
    for _ in range(_MOST_ROUNDS):
        operations = list(function.body.walk())
        types = {value.type for op in operations for value in op.operands + op.results}
        if any(register_lanes(type, target) != type.lanes for type in types):
            split.split_vectors(function, target)
        elif refused := {op for op in operations if is_refused(op, target)}:
            expand.expand_operations(function, refused, target)
        else:
            return
    raise CompileError(f"{target.name} lacks basic operations that @{function.name} needs")


def register_lanes(type: Type, target: Target) -> int:
    """The lanes in each of the registers that hold a value of `type`."""
    return min(1 << (type.lanes - 1).bit_length(), target.vector_sizes[-1] // -(-type.bits // 8))


def is_refused(op: Op, target: Target) -> bool:
    if op.regions or op.code in _NEVER_REFUSED:
        return False  # control is always legal, and addresses are left to strength reduction
    return not target.supports(op)
