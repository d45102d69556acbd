"""Selection rules for integer and bool vectors, and for moving lanes."""

from __future__ import annotations

from functools import cache

from fmatic.ir import ops
from fmatic.ir.core import Op, Value
from fmatic.ir.types import BOOL, I8, Type, vector
from fmatic.machine.cpu import Kind
from fmatic.machine.instructions import INTEGER, PURE, Form, Reg
from fmatic.machine.patterns import is_zero, produced_by, uniform
from fmatic.machine.selection import UnsupportedError
from fmatic.targets.aarch64 import forms
from fmatic.targets.aarch64.assembler.encodings import LETTERS, arrangement
from fmatic.targets.aarch64.assembler.templates import ArmForm, form
from fmatic.targets.aarch64.integers import LOGIC
from fmatic.targets.aarch64.selector import ArmState, lane_size, lanewise, operand
from fmatic.targets.aarch64.shuffles import shuffled

_LANEWISE = {
    ops.ADD: ("add", Kind.LOGIC),
    ops.SUB: ("sub", Kind.LOGIC),
    ops.MUL: ("mul", Kind.VECTOR_MULTIPLY),
    ops.SMIN: ("smin", Kind.LOGIC),
    ops.SMAX: ("smax", Kind.LOGIC),
    ops.UMIN: ("umin", Kind.LOGIC),
    ops.UMAX: ("umax", Kind.LOGIC),
    ops.CLZ: ("clz", Kind.LOGIC),
    ops.POPCNT: ("cnt", Kind.LOGIC),
}
# By a constant, and by a vector, which shifts left.
_SHIFTS = {ops.SHL: ("shl", "ushl"), ops.LSHR: ("ushr", "ushl"), ops.ASHR: ("sshr", "sshl")}
# With the operands swapped.
_COMPARISONS = {
    **{ops.EQ: "cmeq", ops.NE: "cmeq", ops.FEQ: "fcmeq", ops.FNE: "fcmeq"},
    **{ops.SLT: "cmgt", ops.SLE: "cmge", ops.ULT: "cmhi", ops.ULE: "cmhs"},
    **{ops.FLT: "fcmgt", ops.FLE: "fcmge"},
}
_BYTES = vector(I8, 16)


def _lanewise(s: ArmState, op: Op) -> Reg:
    name, kind = _LANEWISE[op.code]
    return s.emit(lanewise(name, op.result.type, len(op.operands), kind), *map(s.reg, op.operands))


def _logic(s: ArmState, op: Op) -> Reg:
    return s.emit(lanewise(LOGIC[op.code], _BYTES, 2, Kind.LOGIC), *map(s.reg, op.operands))


def _shift(s: ArmState, op: Op) -> Reg:
    (a, b), (fixed, varying), type = op.operands, _SHIFTS[op.code], op.result.type
    amount = uniform(b)
    if amount is None:
        amounts = s.reg(b)
        if op.code is not ops.SHL:
            amounts = s.emit(lanewise("neg", type, 1, Kind.LOGIC), amounts)
        return s.emit(lanewise(varying, type, 2, Kind.SHIFT), s.reg(a), amounts)
    if not amount % type.bits:
        return s.reg(a)
    made = form(f"{fixed} {operand(type, '=')}, {operand(type, 0)}, #i", Kind.SHIFT)
    return s.emit(made, s.reg(a), immediate=amount % type.bits)


def _compare(s: ArmState, op: Op) -> Reg:
    a, b = op.operands
    kind = Kind.FADD if a.type.is_float else Kind.LOGIC
    if op.code is ops.NE and uniform(b) == 0:
        mask = s.emit(lanewise("cmtst", a.type, 2, kind), s.reg(a), s.reg(a))
    else:
        mask = s.emit(lanewise(_COMPARISONS[op.code], a.type, 2, kind), s.reg(b), s.reg(a))
        if op.code in (ops.NE, ops.FNE):
            mask = s.emit(lanewise("mvn", _BYTES, 1, Kind.LOGIC), mask)
    return s.resized(mask, lane_size(a.type), lane_size(op.result.type))


def _resize(s: ArmState, op: Op) -> Reg:
    source = op.operands[0]
    if op.code is ops.ZEXT and source.type.element is BOOL:
        raise UnsupportedError
    widening = "uxtl" if op.code is ops.ZEXT else "sxtl"
    return s.resized(s.reg(source), lane_size(source.type), lane_size(op.result.type), widening)


def _numeric(value: Value) -> int:
    """The size of a lane."""
    if value.type.element is BOOL:
        raise UnsupportedError
    return value.type.bits // 8


def zero_extended(s: ArmState, reg: Reg, size: int) -> Reg:
    """The low 4 or 8 bytes of any register, in a vector whose other bytes are zero."""
    f = LETTERS[size]
    source, kind = ("wx"[size == 8], Kind.TRANSFER) if reg.bank == INTEGER else (f, Kind.LOGIC)
    made = forms.merging(f"fmov {f}=, {source}0", kind, f"ldr {f}=, [m]", size, Kind.LOAD)
    result = s.emit(made, reg)
    result.size = 16
    return result


def _shuffle(s: ArmState, op: Op) -> Reg:
    (a, b), lane = op.operands, _numeric(op.operands[0])
    lanes, kept = a.type.lanes, sum([0 <= pick < a.type.lanes for pick in op.attr])
    if is_zero(b) and kept * lane in (4, 8) and op.attr[:kept] == tuple(range(kept)):
        return zero_extended(s, s.reg(a), kept * lane)
    # Each operand counts as a whole register, and a float's splat as just that float.
    splats = [produced_by(value, ops.SPLAT) if a.type.is_float else None for value in (a, b)]
    regs = [
        s.reg(splat.operands[0] if splat else v) for splat, v in zip(splats, (a, b), strict=True)
    ]
    places = [divmod(pick, lanes) for pick in op.attr]
    picks = [-1 if side < 0 else side * 16 // lane + at * (not splats[side]) for side, at in places]
    return shuffled(s, regs[0], regs[1], lane, picks)


def _scalar(type: Type, use: int) -> tuple[str, Kind]:
    """A template's word for a scalar that goes into a lane, and what moving it there costs."""
    if type.is_float:
        return f"v{use}.{LETTERS[type.size]}[0]", Kind.SHUFFLE
    return f"{'wx'[type.size == 8]}{use}", Kind.TRANSFER


def _splat(s: ArmState, op: Op) -> Reg:
    scalar = op.operands[0]
    lane = _numeric(scalar)
    (source, kind), result = _scalar(scalar.type, 0), f"v=.{arrangement(lane)}"
    load = f"ld1r {{{result}}}, [m]"
    made = forms.merging(f"dup {result}, {source}", kind, load, lane, Kind.LOAD, Kind.SHUFFLE)
    return s.emit(made, s.reg(scalar))


def _extract(s: ArmState, op: Op) -> Reg:
    reg, lane = s.reg(op.operands[0]), _numeric(op.operands[0])
    if op.result.type.is_float:
        return shuffled(s, reg, reg, lane, [op.attr])
    made = form(f"umov {'wx'[lane == 8]}=, v0.{LETTERS[lane]}[i]", Kind.TRANSFER)
    return s.emit(made, reg, immediate=op.attr)


@cache
def _insertion(type: Type) -> Form:
    (source, kind), f = _scalar(type, 1), LETTERS[type.size]
    made = ArmForm(f"ins v=0.{f}[i], {source} | ld1 {{v=0.{f}}}[i], [m]", (kind,), PURE)
    made.reads, made.folded_kinds = {1: type.size}, (Kind.SHUFFLE,)
    return made


def _insert(s: ArmState, op: Op) -> Reg:
    whole, scalar = op.operands
    lane = _numeric(whole)
    if is_zero(whole) and op.attr == 0 and lane >= 4:
        return zero_extended(s, s.reg(scalar), lane)
    return s.emit(_insertion(scalar.type), s.reg(whole), s.reg(scalar), immediate=op.attr)


LANE_RULES = {
    ops.SHUFFLE: _shuffle,
    ops.SPLAT: _splat,
    ops.EXTRACT: _extract,
    ops.INSERT: _insert,
}
RULES = {
    **dict.fromkeys(_LANEWISE, _lanewise),
    **dict.fromkeys(LOGIC, _logic),
    **dict.fromkeys(_SHIFTS, _shift),
    **dict.fromkeys(_COMPARISONS, _compare),
    **dict.fromkeys((ops.SEXT, ops.ZEXT, ops.NARROW), _resize),
}
