"""Instruction selection for AArch64: finds each operation's rule."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from fmatic.ir import ops
from fmatic.ir.core import Op, Symbol, Value
from fmatic.machine.cpu import Kind
from fmatic.machine.instructions import INTEGER, ORDERED, Address, Inst, Reg
from fmatic.targets.aarch64 import accesses, floats, integers, vectors
from fmatic.targets.aarch64.assembler.templates import form
from fmatic.targets.aarch64.conditions import FLAG_SETTERS, as_bool, choose, test_of
from fmatic.targets.aarch64.selector import ArmState, bank_of
from fmatic.targets.aarch64.shuffles import BLEND

Rule = Callable[[ArmState, Op], Reg | None]


def _bitcast(s: ArmState, op: Op) -> Reg:
    """And whatever else gives its operand unchanged."""
    reg, type = s.reg(op.operands[0]), op.result.type
    if reg.bank == bank_of(type):
        return reg
    if reg.bank == INTEGER:
        return vectors.zero_extended(s, reg, max(type.size, 4))
    return s.emit(form("fmov x=, d0" if type.size == 8 else "fmov w=, s0", Kind.TRANSFER), reg)


def _select(s: ArmState, op: Op) -> Reg:
    condition, yes, no = op.operands
    if yes.type.lanes == 1:
        return choose(s, test_of(s, condition), s.reg(yes), s.reg(no))
    return s.emit(BLEND, s.mask(condition, yes.type), s.reg(yes), s.reg(no))


_EITHER: dict[ops.Opcode, Rule] = {
    **floats.RULES,
    **accesses.RULES,
    **vectors.LANE_RULES,
    **dict.fromkeys((ops.BITCAST, ops.FENCE, ops.CLAIM), _bitcast),
    ops.SELECT: _select,
}


class ArmSelector(ArmState):
    rules = (
        {**integers.RULES, **dict.fromkeys(FLAG_SETTERS, as_bool), **_EITHER},
        vectors.RULES | _EITHER,
    )

    def branch(self, condition: Value) -> None:
        test = test_of(self, condition)
        made = form(test.template, test.kind, Kind.BRANCH, effect=ORDERED)
        self.insts.append(Inst(made, None, test.uses, immediate=test.immediate))
        self.insts[-1].condition = test.condition

    def count_down(self, counter: Reg) -> Reg:
        made = form("subs x=0, x0, #1", Kind.INTEGER, Kind.BRANCH, effect=ORDERED)
        result = self.emit(made, counter)
        self.insts[-1].condition = "ne"
        return result

    def call(self, callee: Value, arguments: Sequence[Reg]) -> Inst:
        if not isinstance(callee, Symbol):
            made = form("blr X9", Kind.BRANCH, effect=ORDERED)
            return Inst(made, None, [*arguments, self.reg(callee)])
        template = "bl .+0" if callee.name in self.defined else "ldr X16, [m]; blr X16"
        made = form(template, Kind.BRANCH, effect=ORDERED)
        return Inst(made, None, arguments, Address(callee.name))
