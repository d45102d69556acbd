"""What the shared back end asks of a CPU target."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Container, Sequence
from functools import lru_cache
from typing import ClassVar, Literal

from fmatic.ir.builder import PLAIN
from fmatic.ir.core import Constant, Op, Site, Value
from fmatic.ir.ops import BUFFER, CALL, CHECK, FLAG, PIN, SHUFFLE, Opcode
from fmatic.ir.records import entity
from fmatic.ir.types import Type, vector
from fmatic.machine.code import MachineCode
from fmatic.machine.cpu import Kind
from fmatic.machine.instructions import NOWHERE, Form
from fmatic.machine.routine import Block, Routine
from fmatic.machine.selection import Selector, UnsupportedError
from fmatic.machine.target import Target


class Convention:
    """Places, by bank where there is one for each."""

    def __init__(
        self,
        *,
        allocatable: Sequence[Sequence[int]],
        arguments: Sequence[Sequence[int]],
        results: Sequence[Sequence[int]],
        callee: int,
        preserved: int,
        preserved_vector_bytes: int = 0,
        packs_stack: bool = False,
        fills_in_order: bool = False,
        result_pointer: int = NOWHERE,
        vector_count: int = NOWHERE,
        shadow_space: int = 0,
    ) -> None:
        self.allocatable = allocatable  # a target with fewer registers takes the first ones
        self.arguments = arguments
        self.results = results
        self.callee = callee  # holds the address for an indirect call
        self.preserved = preserved  # a mask of those that outlast a call
        self.preserved_vector_bytes = preserved_vector_bytes  # how much of each vector does
        self.packs_stack = packs_stack  # a stack argument takes its own size, and not a word
        self.fills_in_order = fills_in_order  # a register that an argument passes over stays unused
        self.result_pointer = result_pointer  # where that is not an argument like the others
        self.vector_count = vector_count  # tells a variadic function how many registers to save
        # With this, an argument's position alone picks its register, in whichever bank. The
        # caller leaves that many bytes of the stack, where those arguments would be, to the callee.
        self.shadow_space = shadow_space


@entity
class CpuTarget(Target):
    """`supports` and `kinds` try selection out, so they never disagree with it."""

    convention: ClassVar[Convention]

    folding: Literal["model", "always", "never"] = "model"

    @abstractmethod
    def selector(self, defined: Container[str]) -> Selector: ...

    @abstractmethod
    def copy_form(self, bank: int, size: int) -> Form: ...

    @abstractmethod
    def load_form(self, bank: int, size: int) -> Form: ...

    @abstractmethod
    def store_form(self, bank: int, size: int) -> Form: ...

    @abstractmethod
    def assemble(self, routines: Sequence[Routine], sites: tuple[Site, ...]) -> MachineCode:
        """Adds each routine's prologue and epilogues to its listing, and encodes them all."""

    def adjust(self, block: Block) -> None:
        """A last look at a scheduled block. New values must not outlive it."""

    def allocatable(self, bank: int) -> Sequence[int]:
        limit = (self.integer_registers, self.vector_registers, None)[bank]
        return self.convention.allocatable[bank][:limit]

    def supports(self, op: Op) -> bool:
        return self._trial(op) is not None

    def kinds(self, op: Op) -> tuple[Kind, ...]:
        kinds = self._trial(op)
        if kinds is None:
            raise UnsupportedError(f"{self.name} has no `{op.code}` of these types")
        return kinds

    def shuffle_kinds(self, type: Type, picks: tuple[int, ...]) -> tuple[Kind, ...]:
        result = vector(type.element, len(picks))
        return self.kinds(Op(SHUFFLE, (Value(type), Value(type)), (result,), picks))

    def _trial(self, op: Op) -> tuple[Kind, ...] | None:
        if op.code in _SHARED:
            return _SHARED[op.code]
        operands: list[Value | Type] = []
        for v in op.operands:
            operands.append(v if type(v) is Constant and not v.type.is_float else v.type)
        result = op.results[0].type if op.results else None
        attr = op.attr if isinstance(op.attr, (int, tuple)) else None
        return _select_alone(self, op.code, result, attr, *operands)


# These are lowered without a rule.
_SHARED = {
    BUFFER: (),
    CALL: (Kind.BRANCH,),
    CHECK: (Kind.BRANCH,),
    FLAG: (Kind.BRANCH,),
    PIN: (Kind.MOVE,),
}


@lru_cache(maxsize=4096)
def _select_alone(
    target: CpuTarget, code: Opcode, result: Type | None, attr: object, *operands: Value | Type
) -> tuple[Kind, ...] | None:
    values = [Value(operand) if isinstance(operand, Type) else operand for operand in operands]
    op = Op(code, values, [result] if result else [], PLAIN if attr is None else attr)
    for value in (*op.operands, *op.results):
        lanes = value.type.lanes
        if lanes & (lanes - 1) or max(lanes, value.type.size) > target.vector_sizes[-1]:
            return None
    selector = target.selector(())
    selector.regs = {v: selector.fresh(v.type) for v in values if type(v) is Value}
    try:
        selector.select(op)
    except UnsupportedError:
        return None
    return tuple(kind for inst in selector.insts for kind in inst.form.kinds)
