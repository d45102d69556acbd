"""Selection rules for scalar integers, bools and pointers."""

from __future__ import annotations

from fmatic.ir import ops
from fmatic.ir.core import Op, Value, known_int
from fmatic.ir.types import Type
from fmatic.machine.cpu import Kind
from fmatic.machine.instructions import Address, Reg
from fmatic.machine.selection import UnsupportedError
from fmatic.targets.aarch64 import forms
from fmatic.targets.aarch64.assembler.fields import bitmask
from fmatic.targets.aarch64.assembler.templates import form
from fmatic.targets.aarch64.conditions import Test, choose, exact_width
from fmatic.targets.aarch64.selector import ArmState

LOGIC = {ops.AND: "and", ops.OR: "orr", ops.XOR: "eor"}
_SHIFTS = {ops.SHL: "lsl", ops.LSHR: "lsr", ops.ASHR: "asr"}
_EXTREMES = {ops.SMIN: "lt", ops.SMAX: "gt", ops.UMIN: "lo", ops.UMAX: "hi"}
_DIVISIONS = {ops.SDIV: "sdiv", ops.SREM: "sdiv", ops.UDIV: "udiv", ops.UREM: "udiv"}
_EXTENDING_LOADS = {
    ops.SEXT: {1: "ldrsb x=", 2: "ldrsh x=", 4: "ldrsw x="},
    ops.ZEXT: {1: "ldrb w=", 2: "ldrh w=", 4: "ldr w="},
}


def _width(type: Type) -> str:
    """For an operation whose low bits depend on low bits alone."""
    return "wx"[type.bits == 64]


def _constant_last(op: Op) -> tuple[Value, ...]:
    swaps = op.code.commutes and known_int(op.operands[0]) is not None
    return op.operands[::-1] if swaps else op.operands


def _add(s: ArmState, op: Op) -> Reg:
    """And subtract, and step a pointer."""
    (a, b), subtracts = _constant_last(op), op.code is ops.SUB
    if op.code is ops.OFFSET:
        s.nearby.add(op.result)
    number = known_int(b)
    if number is not None and (
        abs(number) < 1 << 12 or (abs(number) < 1 << 24 and not number % 4096)
    ):
        return s.emit(forms.ADDRESS_OF, address=Address(s.reg(a), -number if subtracts else number))
    r, (reg, shift) = _width(a.type), s.shifted(b)
    template = f"{'sub' if subtracts else 'add'} {r}=, {r}0, {r}1{', lsl #i' * bool(shift)}"
    return s.emit(form(template, Kind.INTEGER), s.reg(a), reg, immediate=shift)


def _logic(s: ArmState, op: Op) -> Reg:
    (a, b), name, r = _constant_last(op), LOGIC[op.code], _width(op.result.type)
    bits = max(a.type.bits, 32)
    number = (known_int(b) or 0) % (1 << a.type.bits)
    if bitmask(bits, number) is not None:
        return s.emit(form(f"{name} {r}=, {r}0, #i", Kind.INTEGER), s.reg(a), immediate=number)
    return s.emit(form(f"{name} {r}=, {r}0, {r}1", Kind.INTEGER), s.reg(a), s.reg(b))


def _multiply(s: ArmState, op: Op) -> Reg:
    (a, b), r = _constant_last(op), _width(op.result.type)
    factor = known_int(b) or 0
    for rest, template in ((0, f"lsl {r}=, {r}0, #i"), (1, f"add {r}=, {r}0, {r}0, lsl #i")):
        if factor > rest and (factor - rest).bit_count() == 1:
            shift = (factor - rest).bit_length() - 1
            return s.emit(form(template, Kind.INTEGER), s.reg(a), immediate=shift)
    return s.emit(form(f"mul {r}=, {r}0, {r}1", Kind.INTEGER_MULTIPLY), s.reg(a), s.reg(b))


def _high_product(s: ArmState, op: Op) -> Reg:
    if op.result.type.bits < 64:
        raise UnsupportedError
    name = "smulh" if op.code is ops.SMUL_HIGH else "umulh"
    return s.emit(form(f"{name} x=, x0, x1", Kind.INTEGER_MULTIPLY), *map(s.reg, op.operands))


def _shift(s: ArmState, op: Op) -> Reg:
    (a, b), name = op.operands, _SHIFTS[op.code]
    r, amount = _width(a.type) if op.code is ops.SHL else exact_width(a.type), known_int(b)
    if amount is None:
        return s.emit(form(f"{name} {r}=, {r}0, {r}1", Kind.INTEGER), s.reg(a), s.reg(b))
    made = form(f"{name} {r}=, {r}0, #i", Kind.INTEGER)
    return s.emit(made, s.reg(a), immediate=amount % a.type.bits)


def _divide(s: ArmState, op: Op) -> Reg:
    (a, b), r = map(s.reg, op.operands), exact_width(op.result.type)
    quotient = s.emit(form(f"{_DIVISIONS[op.code]} {r}=, {r}0, {r}1", Kind.INTEGER_DIVIDE), a, b)
    if op.code in (ops.SDIV, ops.UDIV):
        return quotient
    return s.emit(form(f"msub {r}=, {r}0, {r}1, {r}2", Kind.INTEGER_MULTIPLY), quotient, b, a)


def _extreme(s: ArmState, op: Op) -> Reg:
    (a, b), r = map(s.reg, op.operands), exact_width(op.result.type)
    return choose(s, Test(f"cmp {r}0, {r}1", [a, b], _EXTREMES[op.code]), a, b)


def _count_zeros(s: ArmState, op: Op) -> Reg:
    reg, r = s.reg(op.operands[0]), exact_width(op.result.type)
    if op.code is ops.CTZ:
        reg = s.emit(form(f"rbit {r}=, {r}0", Kind.INTEGER), reg)
    return s.emit(form(f"clz {r}=, {r}0", Kind.INTEGER), reg)


def _extend(s: ArmState, op: Op) -> Reg:
    source = op.operands[0]
    template = f"{'sbfx' if op.code is ops.SEXT else 'ubfx'} x=, x0, #0, #{source.type.bits}"
    size, made = source.type.size, form(template, Kind.INTEGER)
    if size:
        load = f"{_EXTENDING_LOADS[op.code][size]}, [m]"
        made = forms.merging(template, Kind.INTEGER, load, size, Kind.INTEGER_LOAD)
    return s.emit(made, s.reg(source))


RULES = {
    **dict.fromkeys((ops.ADD, ops.SUB, ops.OFFSET), _add),
    **dict.fromkeys(LOGIC, _logic),
    **dict.fromkeys(_SHIFTS, _shift),
    **dict.fromkeys(_EXTREMES, _extreme),
    **dict.fromkeys(_DIVISIONS, _divide),
    **dict.fromkeys((ops.CLZ, ops.CTZ), _count_zeros),
    **dict.fromkeys(_EXTENDING_LOADS, _extend),
    ops.MUL: _multiply,
    ops.SMUL_HIGH: _high_product,
    ops.UMUL_HIGH: _high_product,
    ops.NARROW: lambda s, op: s.reg(op.operands[0]),
}
