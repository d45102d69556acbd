"""What only a CPU can do, in the words of the kernel that asks for it."""

from __future__ import annotations

from fmatic.ir import ops
from fmatic.ir.core import Module, Symbol
from fmatic.ir.errors import CompileError

_HEAP = (
    "a GPU has no heap, for lists, sets, arrays that grow and results whose shape is computed",
    "Fill a large enough array, and count what is in it.",
)
_REASONS = {"malloc": _HEAP, "realloc": _HEAP}


def refuse_host_work(module: Module) -> None:
    called = {name for name, function in module.functions.items() if function.called}
    for op in (op for function in module.functions.values() for op in function.body.walk()):
        callee = op.operands[0] if op.code is ops.CALL else None
        if isinstance(callee, Symbol) and callee.name in _REASONS:
            cause, advice = _REASONS[callee.name]
            raise CompileError(cause, op.location, advice)
        if isinstance(callee, Symbol) and callee.name in called:
            name = callee.name.partition(".")[0]
            cause = f"a GPU cannot call `{name}`, which is recursive or too large to go in line"
            raise CompileError(cause, op.location, "Write a loop.")
