"""Scalar conditions as flags, which a branch, a conditional select or a `cset` reads at once."""

from __future__ import annotations

from typing import NamedTuple

from fmatic.ir import ops
from fmatic.ir.core import Op, Value, known_int
from fmatic.ir.types import Type
from fmatic.machine.cpu import Kind
from fmatic.machine.instructions import INTEGER, Reg
from fmatic.machine.patterns import uninverted
from fmatic.machine.selection import UnsupportedError
from fmatic.targets.aarch64.assembler.encodings import CONDITIONS
from fmatic.targets.aarch64.assembler.templates import form
from fmatic.targets.aarch64.selector import ArmState, operand

# The condition after `cmp a, b`, and after `cmp b, a`.
_INTEGER_CONDITIONS = {
    ops.EQ: ("eq", "eq"),
    ops.NE: ("ne", "ne"),
    ops.SLT: ("lt", "gt"),
    ops.SLE: ("le", "ge"),
    ops.ULT: ("lo", "hi"),
    ops.ULE: ("ls", "hs"),
}
# Of these, only `ne` holds after an unordered comparison.
_FLOAT_CONDITIONS = {ops.FEQ: "eq", ops.FNE: "ne", ops.FLT: "mi", ops.FLE: "ls"}

FLAG_SETTERS = (*_INTEGER_CONDITIONS, *_FLOAT_CONDITIONS, ops.ANY)


class Test(NamedTuple):
    """`template` sets the flags from `uses`, and then `condition` is the answer."""

    template: str
    uses: list[Reg]
    condition: str
    kind: Kind = Kind.INTEGER
    immediate: int = 0


def opposite(condition: str) -> str:
    return CONDITIONS[CONDITIONS.index(condition) ^ 1]


def exact_width(type: Type) -> str:
    """The kind of register, for an operation that reads all its bits."""
    if type.bits < 32:
        raise UnsupportedError
    return "wx"[type.bits == 64]


def test_of(s: ArmState, value: Value) -> Test:
    """Repeats the comparison that made `value`, where there is one."""
    value, negated = uninverted(value)
    if value.op is not None and value.op.code in FLAG_SETTERS:
        test = comparison(s, value.op)
    else:
        test = _is_set(s, value)
    return test._replace(condition=opposite(test.condition)) if negated else test


def _is_set(s: ArmState, value: Value) -> Test:
    return Test("tst w0, #1", [s.reg(value)], "ne")


def comparison(s: ArmState, op: Op) -> Test:
    if op.code is ops.ANY:
        return _any(s, op.operands[0])
    a, b = op.operands
    if op.code in _FLOAT_CONDITIONS:
        template = f"fcmp {operand(a.type, 0)}, {operand(a.type, 1)}"
        return Test(template, [s.reg(a), s.reg(b)], _FLOAT_CONDITIONS[op.code], Kind.FADD)
    condition, reversed_condition = _INTEGER_CONDITIONS[op.code]
    if known_int(a) is not None:
        a, b, condition = b, a, reversed_condition
    r, number = exact_width(a.type), known_int(b)
    if number is None or abs(number) >= 4096:
        return Test(f"cmp {r}0, {r}1", [s.reg(a), s.reg(b)], condition)
    name = "cmn" if number < 0 else "cmp"
    return Test(f"{name} {r}0, #i", [s.reg(a)], condition, immediate=abs(number))


def _any(s: ArmState, mask: Value) -> Test:
    if mask.type.lanes == 1:
        return _is_set(s, mask)
    folded = s.emit(form("umaxp v=.4s, v0.4s, v0.4s", Kind.LOGIC), s.reg(mask))
    return Test("cmp x0, #0", [s.emit(form("fmov x=, d0", Kind.TRANSFER), folded)], "ne")


def as_bool(s: ArmState, op: Op) -> Reg:
    test = comparison(s, op)
    made = form(f"{test.template}; cset w=, {test.condition}", test.kind, Kind.INTEGER)
    return s.emit(made, *test.uses, immediate=test.immediate)


def choose(s: ArmState, test: Test, yes: Reg, no: Reg) -> Reg:
    """Between two scalars."""
    name, r, kind = (
        ("csel", "x", Kind.INTEGER) if yes.bank == INTEGER else ("fcsel", "d", Kind.LOGIC)
    )
    n = len(test.uses)
    template = f"{test.template}; {name} {r}=, {r}{n}, {r}{n + 1}, {test.condition}"
    return s.emit(form(template, test.kind, kind), *test.uses, yes, no, immediate=test.immediate)
