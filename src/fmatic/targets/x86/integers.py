"""Selection rules for scalar integers, bools and pointers."""

from __future__ import annotations

from fmatic.ir import ops
from fmatic.ir.core import Op, known_int
from fmatic.ir.types import BOOL, Type
from fmatic.machine.cpu import Kind
from fmatic.machine.instructions import INTEGER, VECTOR, Address, Fixed, Inst, Reg
from fmatic.machine.selection import UnsupportedError
from fmatic.targets.x86.conditions import Test, as_bool, choose, comparison, test_of
from fmatic.targets.x86.forms import LANE_LETTERS, RAX, RCX, RDX
from fmatic.targets.x86.selector import X86State, immediate

_ARITHMETIC = {ops.ADD: "add", ops.SUB: "sub", ops.AND: "and", ops.OR: "or", ops.XOR: "xor"}
_SHIFTS = {ops.SHL: "shl", ops.LSHR: "shr", ops.ASHR: "sar"}
_EXTREMES = {ops.SMIN: "l", ops.SMAX: "g", ops.UMIN: "b", ops.UMAX: "a"}
_COUNTS = {ops.CLZ: "lzcnt", ops.CTZ: "tzcnt", ops.POPCNT: "popcnt"}
_DIVISIONS = {
    ops.SDIV: (True, RAX),
    ops.SREM: (True, RDX),
    ops.UDIV: (False, RAX),
    ops.UREM: (False, RDX),
}


def _width(type: Type) -> str:
    """For an operation whose low bits depend on low bits alone."""
    return "q" if type.bits == 64 else "d"


def _exact_width(type: Type) -> str:
    if type.bits < 32:
        raise UnsupportedError
    return _width(type)


def _arithmetic(s: X86State, op: Op) -> Reg:
    a, b = op.operands
    if op.code.commutes and immediate(a):
        a, b = b, a
    name, r, small = _ARITHMETIC[op.code], _width(a.type), immediate(b)
    if small and op.code is ops.ADD:
        return s.emit(s.form(f"lea {r}= m", Kind.INTEGER), address=Address(s.reg(a), small[1]))
    if small:
        form = s.form(f"{name} {r}=0 {'i8' if small[0] == 'i8' else 'i32'}", Kind.INTEGER)
        return s.emit(form, s.reg(a), immediate=small[1])
    swapped = f" | {name} {r}=1 {r}0" if op.code.commutes else ""
    return s.emit(s.form(f"{name} {r}=0 {r}1{swapped}", Kind.INTEGER), s.reg(a), s.reg(b))


def _multiply(s: X86State, op: Op) -> Reg:
    a, b = op.operands[::-1] if immediate(op.operands[0]) else op.operands
    r, small = _width(a.type), immediate(b)
    if small is None:
        form = s.form(f"imul {r}=0 {r}1 | imul {r}=1 {r}0", Kind.INTEGER_MULTIPLY)
        return s.emit(form, s.reg(a), s.reg(b))
    factor = small[1]
    if factor > 0 and factor.bit_count() == 1:
        form = s.form(f"shl {r}=0 i8", Kind.INTEGER)
        return s.emit(form, s.reg(a), immediate=factor.bit_length() - 1)
    return s.emit(s.form(f"imul {r}= {r}0 i32", Kind.INTEGER_MULTIPLY), s.reg(a), immediate=factor)


def _shift(s: X86State, op: Op) -> Reg:
    a, b = op.operands
    name, amount = _SHIFTS[op.code], known_int(b)
    r = _width(a.type) if op.code is ops.SHL else _exact_width(a.type)
    if amount is None:
        return s.emit(s.form(f"{name}x {r}= {r}0 {r}1", Kind.INTEGER), s.reg(a), s.reg(b))
    return s.emit(s.form(f"{name} {r}=0 i8", Kind.INTEGER), s.reg(a), immediate=amount & 63)


def _divide(s: X86State, op: Op) -> Reg:
    signed, place = _DIVISIONS[op.code]
    r, result = _exact_width(op.result.type), Reg(INTEGER, 8)
    template = f"{'cqo' if r == 'q' else 'cdq'}; idiv" if signed else "xor EDX EDX; div"
    form = s.form(f"{template} {r}1", Kind.INTEGER, Kind.INTEGER_DIVIDE, folded=())
    inst = Inst(form, result, [s.reg(operand) for operand in op.operands], op=op)
    inst.fixed = Fixed((RAX, RCX), place, 1 << RAX | 1 << RDX)
    s.insts.append(inst)
    return result


def _high_product(s: X86State, op: Op) -> Reg:
    if op.result.type.bits < 64:
        raise UnsupportedError
    name, result = "imul" if op.code is ops.SMUL_HIGH else "mul", Reg(INTEGER, 8)
    form = s.form(f"{name} q1", Kind.INTEGER_MULTIPLY, Kind.INTEGER, folded=())
    inst = Inst(form, result, [s.reg(operand) for operand in op.operands[::-1]], op=op)
    inst.fixed = Fixed((RAX, RDX), RDX, 1 << RAX | 1 << RDX)
    s.insts.append(inst)
    return result


def _extreme(s: X86State, op: Op) -> Reg:
    a, b = map(s.reg, op.operands)
    r = LANE_LETTERS[op.result.type.bits]
    return choose(s, Test(f"cmp {r}0 {r}1", [a, b], _EXTREMES[op.code]), a, b)


def _count(s: X86State, op: Op) -> Reg:
    r = _exact_width(op.result.type)
    form = s.form(f"{_COUNTS[op.code]} {r}= {r}0", Kind.INTEGER_MULTIPLY)
    return s.emit(form, s.reg(op.operands[0]))


def _extend(s: X86State, op: Op) -> Reg:
    source = op.operands[0]
    r, signed = LANE_LETTERS[max(source.type.bits, 8)], op.code is ops.SEXT
    if signed and source.type is BOOL:
        return s.emit(s.form("movzx d= b0; neg q=", Kind.INTEGER, Kind.INTEGER), s.reg(source))
    if signed:
        template = "movsxd q= d0" if r == "d" else f"movsx q= {r}0"
    else:
        template = "mov d= d0" if r == "d" else f"movzx d= {r}0"
    return s.emit(s.form(template, Kind.INTEGER), s.reg(source))


def _offset(s: X86State, op: Op) -> Reg:
    pointer, distance = op.operands
    s.nearby.add(op.result)
    small = immediate(distance)
    if small:
        address = Address(s.reg(pointer), small[1])
    else:
        address = Address(s.reg(pointer), 0, *s.scaled(distance))
    return s.emit(s.form("lea q= m", Kind.INTEGER), address=address)


def select(s: X86State, op: Op) -> Reg:
    condition, yes, no = op.operands
    return choose(s, test_of(s, condition), s.reg(yes), s.reg(no))


def to_vector(s: X86State, reg: Reg, size: int) -> Reg:
    """An integer of that many bytes, in the low bytes of a vector register."""
    template, load = "vmovq x= q0" if size == 8 else "vmovd x= d0", s.isa.load(VECTOR, size)
    return s.emit(s.form(template, Kind.TRANSFER, merged=(load, size)), reg)


def from_vector(s: X86State, reg: Reg, size: int) -> Reg:
    return s.emit(s.form("vmovq q= x0" if size == 8 else "vmovd d= x0", Kind.TRANSFER), reg)


RULES = {
    **dict.fromkeys(_ARITHMETIC, _arithmetic),
    **dict.fromkeys(_SHIFTS, _shift),
    **dict.fromkeys(_EXTREMES, _extreme),
    **dict.fromkeys(_COUNTS, _count),
    **dict.fromkeys(_DIVISIONS, _divide),
    **dict.fromkeys(
        (ops.EQ, ops.NE, ops.SLT, ops.SLE, ops.ULT, ops.ULE),
        lambda s, op: as_bool(s, comparison(s, op)),
    ),
    ops.MUL: _multiply,
    ops.SMUL_HIGH: _high_product,
    ops.UMUL_HIGH: _high_product,
    ops.SEXT: _extend,
    ops.ZEXT: _extend,
    ops.NARROW: lambda s, op: s.reg(op.operands[0]),
    ops.OFFSET: _offset,
}
