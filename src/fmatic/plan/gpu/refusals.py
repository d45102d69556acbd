"""What only a CPU can do, in the words of the kernel that asks for it."""

from __future__ import annotations

from fmatic.ir import ops
from fmatic.ir.core import Function, Symbol
from fmatic.ir.errors import CompileError

_HEAP = (
    "a GPU has no heap, for lists, sets, arrays that grow and results whose shape is computed",
    "Fill a large enough array, and count what is in it.",
)
_REASONS = {"malloc": _HEAP, "realloc": _HEAP}


def refuse_host_work(function: Function) -> None:
    for op in function.body.walk():
        callee = op.operands[0] if op.code is ops.CALL else None
        if isinstance(callee, Symbol) and callee.name in _REASONS:
            cause, advice = _REASONS[callee.name]
            raise CompileError(cause, op.location, advice)
