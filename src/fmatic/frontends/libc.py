"""Calls to the C library that stand for an operation of the source."""

from __future__ import annotations

from collections.abc import Container

from fmatic.ir import ops
from fmatic.ir.builder import Builder
from fmatic.ir.core import Module, Symbol, Value, constant
from fmatic.ir.errors import CompileError
from fmatic.ir.types import F32


def require_no_namesake(module: Module, meant: Container[Value]) -> None:
    """A function with the name of a routine that it needs would call itself for ever.

    `meant` has the symbols by which the source itself calls its functions.
    """
    for name, function in module.functions.items():
        for op in function.body.walk():
            callee = op.operands[0] if op.code is ops.CALL else None
            if isinstance(callee, Symbol) and callee.name == name and callee not in meant:
                cause = f"this needs the C library's `{name}`, and its own function has that name"
                raise CompileError(cause, op.location, "Give the function another name.")


def call_maths(b: Builder, stem: str, *operands: Value) -> Value:
    """Lane by lane. The first operand has the result's type."""
    type = operands[0].type
    callee = Symbol(stem + "f" * (type.element is F32))
    result: Value = constant(type, 0)
    for lane in range(type.lanes):
        (item,) = b.call(callee, [b.extract(x, lane) for x in operands], [type.element])
        result = b.insert(result, item, lane)
    return result
