"""A builder for the runtime's own functions, which mostly call C."""

from __future__ import annotations

from collections.abc import Sequence

from fmatic.ir import ops
from fmatic.ir.builder import Builder, Operand
from fmatic.ir.core import Function, Module, Op, Region, Symbol, Value, constant
from fmatic.ir.types import I32, I64, PTR, Type

NULL = constant(PTR, 0)


class CBuilder(Builder):
    """Builds a function that talks to C."""

    def __init__(self, module: Module, name: str, params: Sequence[Type], *results: Type) -> None:
        super().__init__(Region(params))
        self.params = self.region.params
        module.add(Function(name, self.region, results))

    def c(self, name: str, *arguments: Value, gives: Type = PTR) -> Value:
        return self.call(Symbol(name), arguments, [gives])[0]

    def do(self, name: str, *arguments: Value) -> None:
        self.call(Symbol(name), arguments)

    def equal(self, a: Operand, b: Operand) -> Value:
        return self.integer(ops.EQ, a, b)

    def differs(self, a: Operand, b: Operand) -> Value:
        return self.integer(ops.NE, a, b)

    def load_int(self, pointer: Value, offset: int) -> Value:
        return self.convert(ops.ZEXT, self.load(I32, pointer, offset), I64)

    def nth(self, words: Value, index: Value) -> Value:
        return self.offset(words, self.integer(ops.SHL, index, 3))

    def leave_if(self, condition: Value, target: Op, *values: Value) -> None:
        with self.when(condition):
            self.jump(target, *values)

    def return_if(self, condition: Value, *values: Value) -> None:
        with self.when(condition):
            self.return_(*values)
