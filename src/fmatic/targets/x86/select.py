"""Instruction selection for x86: finds each operation's rule."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from fmatic.ir import ops
from fmatic.ir.core import Op, Symbol, Value
from fmatic.ir.types import BOOL
from fmatic.machine.cpu import Kind
from fmatic.machine.instructions import INTEGER, ORDERED, Address, Inst, Reg
from fmatic.machine.selection import UnsupportedError
from fmatic.targets.x86 import accesses, floats, halves, integers, vectors
from fmatic.targets.x86.conditions import as_bool, comparison, test_of
from fmatic.targets.x86.selector import X86State

Rule = Callable[[X86State, Op], Reg | None]


def _same(s: X86State, op: Op) -> Reg:
    return s.reg(op.operands[0])


def _bitcast(s: X86State, op: Op) -> Reg:
    reg, type = s.reg(op.operands[0]), op.result.type
    if reg.bank == s.bank(type):
        return reg
    move = integers.to_vector if reg.bank == INTEGER else integers.from_vector
    return move(s, reg, type.size)


def _select(s: X86State, op: Op) -> Reg:
    type = op.result.type
    if s.bank(type) == INTEGER:
        return integers.select(s, op)
    if type.element is BOOL:
        raise UnsupportedError
    return floats.select(s, op)


_EITHER: dict[ops.Opcode, Rule] = {
    **floats.RULES,
    **accesses.RULES,
    **vectors.LANE_RULES,
    **halves.RULES,
    ops.FENCE: _same,
    ops.CLAIM: _same,
    ops.BITCAST: _bitcast,
    ops.SELECT: _select,
    ops.ANY: lambda s, op: as_bool(s, comparison(s, op)),
}


class X86Selector(X86State):
    rules = (integers.RULES | _EITHER, vectors.RULES | _EITHER)

    def branch(self, condition: Value) -> None:
        test = test_of(self, condition)
        # An integer comparison fuses with its branch.
        kinds = [Kind.BRANCH] if test.kind is Kind.INTEGER else [test.kind, Kind.BRANCH]
        form = self.form(test.template, *kinds, effect=ORDERED)
        self.insts.append(Inst(form, None, test.uses, immediate=test.immediate))
        self.insts[-1].condition = test.condition

    def count_down(self, counter: Reg) -> Reg:
        result = self.emit(self.form("sub q=0 #1", Kind.BRANCH, effect=ORDERED), counter)
        self.insts[-1].condition = "ne"
        return result

    def call(self, callee: Value, arguments: Sequence[Reg]) -> Inst:
        if isinstance(callee, Symbol):
            form = self.form("call m64", Kind.BRANCH, effect=ORDERED)
            return Inst(form, None, arguments, Address(callee.name))
        form = self.form("call R11", Kind.BRANCH, effect=ORDERED)
        return Inst(form, None, [*arguments, self.reg(callee)])
