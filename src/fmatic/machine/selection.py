"""What instruction selection is on every CPU: a table of rules, and the state that they share."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Container, Mapping, Sequence
from typing import ClassVar

from fmatic.ir import ops
from fmatic.ir.core import Op, Value, known_int
from fmatic.ir.types import Type
from fmatic.machine.instructions import Address, Form, Inst, Reg, Slot

_MOST_STEPS = 8


class UnsupportedError(Exception):
    """The target has no instructions for an operation as it stands."""


class Selector(ABC):
    """Appends to `insts`. A rule may look through an operand's producer: dead code goes later."""

    # By whether the result is a vector. A rule takes the selector and the operation.
    rules: ClassVar[Sequence[Mapping[ops.Opcode, Callable[..., Reg | None]]]]

    def __init__(self, defined: Container[str]) -> None:
        self.defined = defined  # the module's own functions
        self.insts: list[Inst] = []
        self.op: Op | None = None
        self.regs: dict[Value, Reg] = {}
        self.frame: dict[Value, tuple[Slot, int]] = {}  # where each buffer lies
        self.nearby: set[Value] = set()  # the pointers and `xor`s that the current loop computes

    def reg(self, value: Value) -> Reg:
        found = self.regs.get(value)
        if found is None:
            found = self.regs[value] = self.constant(value)
        return found

    def emit(
        self, form: Form, *uses: Reg, address: Address | None = None, immediate: int = 0
    ) -> Reg:
        assert form.result is not None
        result = Reg(*form.result)
        self.insts.append(Inst(form, result, uses, address, immediate, self.op))
        return result

    def perform(self, form: Form, *uses: Reg, address: Address | None = None) -> None:
        self.insts.append(Inst(form, None, uses, address, 0, self.op))

    def displaced(self, pointer: Value, offset: int, limit: int) -> tuple[Value, int]:
        """Moves the constant steps that made `pointer` into `offset`, up to `limit`."""
        for _ in range(_MOST_STEPS):
            if pointer.op is None or pointer.op.code is not ops.OFFSET:
                break
            step = known_int(pointer.op.operands[1])
            if step is None or abs(offset + step) >= limit:
                break
            pointer, offset = pointer.op.operands[0], offset + step
        return pointer, offset

    def select(self, op: Op) -> None:
        """Any operation but control flow, `call` and `buffer`. It records the result in `regs`."""
        results = op.results
        rule = self.rules[bool(results) and results[0].type.lanes > 1].get(op.code)
        if rule is None:
            raise UnsupportedError(op.code)
        self.op = op
        reg = rule(self, op)
        if reg is not None:
            self.regs[results[0]] = reg

    @abstractmethod
    def constant(self, value: Value) -> Reg:
        """A register with a home, for a constant, table, symbol or buffer."""

    @abstractmethod
    def fresh(self, type: Type) -> Reg:
        """A register for a parameter or a call's result."""

    def carried(self, value: Value) -> Reg:
        """`value` as `fresh` would hold it, where a type has several representations."""
        return self.reg(value)

    @abstractmethod
    def branch(self, condition: Value) -> None:
        """Ends a block, whose first exit is taken if the condition holds."""

    @abstractmethod
    def count_down(self, counter: Reg) -> Reg:
        """Gives `counter` - 1 and ends a block, whose first exit is taken unless that is zero."""

    @abstractmethod
    def call(self, callee: Value, arguments: Sequence[Reg]) -> Inst:
        """A call whose uses are the arguments, and then the callee if it needs a register."""
