"""A builder for the runtime's own functions, which mostly call C."""

from __future__ import annotations

from collections.abc import Sequence

from fmatic.ir import ops
from fmatic.ir.builder import Builder, Operand
from fmatic.ir.core import Function, Module, Op, Region, Symbol, Value, constant, i64
from fmatic.ir.types import I32, I64, PTR, Type
from fmatic.runtime.platform.system import BRIEF_WAIT, Given, system

NULL = constant(PTR, 0)
_SECOND = 10**9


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

    def system(self, purpose: str, *given: Value, gives: Type = PTR) -> Value:
        """Makes the call that this operating system has for one of `System.calls`."""
        call = system().calls[purpose]
        operands = [given[x.position] if isinstance(x, Given) else i64(x) for x in call.operands]
        return self.c(call.name, *operands, gives=gives)

    def succeeds(self, purpose: str, *given: Value) -> Value:
        compare = self.equal if system().calls[purpose].zero_is_success else self.differs
        return compare(self.system(purpose, *given, gives=I32), 0)

    def nanoseconds(self) -> Value:
        """By the time of day, which may jump either way."""
        time = self.buffer(16)
        self.system("clock", time)
        return self.add(self.mul(self.load(I64, time), _SECOND), self.load_int(time, 8))

    def waits_briefly(self, semaphore: Value) -> Value:
        """Whether it took one of the system's semaphores within `BRIEF_WAIT`."""
        end, time = self.add(self.nanoseconds(), BRIEF_WAIT * 10**6), self.buffer(16)
        self.store(time, self.integer(ops.UDIV, end, _SECOND))
        self.store(time, self.integer(ops.UREM, end, _SECOND), 8)
        return self.succeeds("brief_wait", semaphore, time)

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
