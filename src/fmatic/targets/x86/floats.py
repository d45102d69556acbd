"""Selection rules for floats, scalar and vector, and for conversions to and from them."""

from __future__ import annotations

from functools import cache

from fmatic.ir import ops
from fmatic.ir.core import Op, Value, constant
from fmatic.ir.types import F16, F32, F64, Type
from fmatic.machine.cpu import Kind
from fmatic.machine.instructions import BANK_SIZE, NOWHERE, Form, Inst, Reg
from fmatic.machine.patterns import alternating, negates_even_lanes, produced_by, signed
from fmatic.machine.selection import UnsupportedError
from fmatic.targets.x86.conditions import Test, as_bool, comparison
from fmatic.targets.x86.forms import LANE_LETTERS, Isa, float_suffix, letter, packed_suffix
from fmatic.targets.x86.selector import X86State
from fmatic.targets.x86.templates import X86Form

_ARITHMETIC = {
    ops.FADD: ("vadd", Kind.FADD),
    ops.FSUB: ("vsub", Kind.FADD),
    ops.FMUL: ("vmul", Kind.FMA),
    ops.FDIV: ("vdiv", Kind.DIVIDE),
    ops.SCALE: ("vscalef", Kind.FMA),
}
# Bit 3 keeps a rounding from raising "inexact".
_ROUNDINGS = {ops.RINT: 8, ops.FLOOR: 9, ops.CEIL: 10, ops.TRUNC: 11}
# The quiet predicates, and those with the operands swapped.
_PREDICATES = {ops.FEQ: (0, 0), ops.FNE: (4, 4), ops.FLT: (17, 30), ops.FLE: (18, 29)}
# The digits of the mnemonic, and which use stands in each of its positions.
_FMA_ORDERS = (
    *(("231", 2, 0, 1), ("231", 2, 1, 0)),
    *(("213", 0, 1, 2), ("213", 1, 0, 2)),
    *(("132", 0, 2, 1), ("132", 1, 2, 0)),
)


def _negated_product(s: X86State, a: Value, b: Value) -> Reg:
    """Subtracting +0 changes nothing, and takes less time than a negation of its own."""
    return s.emit(
        _fma_form(s.isa, a.type, "vfnmsub"), s.reg(a), s.reg(b), s.reg(constant(a.type, 0))
    )


def _multiply(s: X86State, op: Op) -> Reg:
    (a, minus_a), (b, minus_b) = map(signed, op.operands)
    return _negated_product(s, a, b) if minus_a != minus_b else _arithmetic(s, op)


def _arithmetic(s: X86State, op: Op) -> Reg:
    (a, b), (name, kind) = op.operands, _ARITHMETIC[op.code]
    form = s.isa.lanewise(name + float_suffix(a.type), a.type.size, kind, op.code.commutes)
    return s.emit(form, s.reg(a), s.reg(b))


@cache
def _fma_form(isa: Isa, type: Type, name: str) -> Form:
    """Between them, the orders overwrite any operand while any other is in memory."""
    v, suffix = letter(type.size), float_suffix(type)
    templates = [f"{name}{order}{suffix} {v}={a} {v}{b} {v}{c}" for order, a, b, c in _FMA_ORDERS]
    form = isa.form(" | ".join(templates), Kind.FMA)
    form.name = name + suffix
    return form


def _fma(s: X86State, op: Op) -> Reg:
    (a, minus_a), (b, minus_b), (c, minus_c) = map(signed, op.operands)
    if minus_a == minus_b and not minus_c:
        if negates_even_lanes(b) and not s.isa.evex:  # else see `drop_signs`
            form: Form = s.isa.lanewise("vaddsub" + float_suffix(a.type), a.type.size, Kind.FADD)
            return s.emit(form, s.reg(c), s.reg(a))
        if found := _alternating_addend(s, c):
            form = _fma_form(s.isa, a.type, "vfmaddsub" if found[1] else "vfmsubadd")
            return s.emit(form, s.reg(a), s.reg(b), found[0])
    name = f"vf{'n' * (minus_a != minus_b)}m{'sub' if minus_c else 'add'}"
    return s.emit(_fma_form(s.isa, a.type, name), s.reg(a), s.reg(b), s.reg(c))


def drop_signs(isa: Isa, inst: Inst) -> None:
    """Makes a `vaddsub` of an FMA that reads its signs from memory, if VEX has its registers."""
    op = inst.op
    if inst.folded != 1 or op is None or op.code is not ops.FMA:
        return
    type = op.result.type
    if (
        inst.form is _fma_form(isa, type, "vfmadd")
        and type.size <= 32
        and negates_even_lanes(op.operands[1])
        and all(place % BANK_SIZE < 16 for place in (inst.place, *inst.places))
    ):
        v = letter(type.size)
        inst.form = X86Form(f"vaddsub{float_suffix(type)} {v}= {v}1 {v}0", (Kind.FADD,), evex=False)
        inst.address, inst.folded, inst.reloaded = None, NOWHERE, None


def _alternating_addend(s: X86State, value: Value) -> tuple[Reg, bool] | None:
    """As `alternating`, where the signs may also be on one factor of a product."""
    if found := alternating(value):
        return s.reg(found[0]), found[1]
    product = produced_by(value, ops.FMUL)
    if product and (found := alternating(product.operands[0])):
        form = s.isa.lanewise("vmul" + float_suffix(value.type), value.type.size, Kind.FMA, True)
        return s.emit(form, s.reg(found[0]), s.reg(product.operands[1])), found[1]
    return None


def _sign(s: X86State, op: Op) -> Reg:
    if op.code is ops.FNEG and (product := produced_by(op.operands[0], ops.FMUL)):
        return _negated_product(s, *product.operands)
    type, sign = op.result.type, 1 << op.result.type.bits - 1
    name, bits = ("vxor", sign) if op.code is ops.FNEG else ("vand", sign - 1)
    form = s.isa.lanewise(name + packed_suffix(type.bits), type.size, Kind.LOGIC, True)
    return s.emit(form, s.reg(op.operands[0]), s.repeated(bits, type.bits, type.size))


def _unary(s: X86State, op: Op) -> Reg:
    """A scalar takes its upper lanes from its own operand, and so waits for no other register."""
    type = op.result.type
    v = letter(type.size)
    operands = f"{v}= {v}0" if type.lanes > 1 else "x= x0 x0"
    if op.code is ops.SQRT:
        form = s.form(f"vsqrt{float_suffix(type)} {operands}", Kind.SQRT)
    else:
        mode = _ROUNDINGS[op.code]
        form = s.form(f"vrndscale{float_suffix(type)} {operands} #{mode}", Kind.CONVERT)
    return s.emit(form, s.reg(op.operands[0]))


def compare_lanes(s: X86State, op: Op) -> Reg:
    """Gives a mask as for a bool vector, even of scalars."""
    (a, b), (predicate, swapped) = op.operands, _PREDICATES[op.code]
    v = letter(a.type.size)
    start = f"vcmp{float_suffix(a.type)} {'k' if s.isa.evex else v}="
    form = s.form(f"{start} {v}0 {v}1 #{predicate} | {start} {v}1 {v}0 #{swapped}", Kind.FADD)
    return s.emit(form, s.reg(a), s.reg(b))


def _compare(s: X86State, op: Op) -> Reg:
    type = op.operands[0].type
    if type.lanes > 1:
        s.lane_bits[op.result] = type.bits
        return compare_lanes(s, op)
    if op.code in (ops.FLT, ops.FLE):
        return as_bool(s, comparison(s, op))
    move = s.form("kmovw d= k0" if s.isa.evex else "vmovd d= x0", Kind.TRANSFER)
    return as_bool(s, Test("test b0 #1", [s.emit(move, compare_lanes(s, op))], "ne"))


def _scalar_mask(s: X86State, condition: Value, bits: int) -> Reg:
    op = condition.op
    if op and op.code in _PREDICATES and (s.isa.evex or op.operands[0].type.bits >= bits):
        return compare_lanes(s, op)
    if s.isa.evex:
        return s.emit(s.form("kmovw k= d0", Kind.TRANSFER), s.reg(condition))
    ones = s.emit(s.form("movzx d= b0; neg q=", Kind.INTEGER, Kind.INTEGER), s.reg(condition))
    return s.emit(s.form("vmovq x= q0", Kind.TRANSFER), ones)


def select(s: X86State, op: Op) -> Reg:
    """Of floats or of any vectors but bool."""
    condition, yes, no = op.operands
    type, less = yes.type, produced_by(condition, ops.FLT)
    if less and less.operands in ((yes, no), (no, yes)):
        name = "vmin" if less.operands[0] is yes else "vmax"
        form = s.isa.lanewise(name + float_suffix(type), type.size, Kind.FADD)
        return s.emit(form, s.reg(yes), s.reg(no))
    bits = type.bits
    mask = s.mask(condition, bits) if type.lanes > 1 else _scalar_mask(s, condition, bits)
    return s.emit(blend_form(s.isa, bits, type.size), s.reg(no), s.reg(yes), mask)


def blend_form(isa: Isa, bits: int, size: int) -> Form:
    """Takes use 1 where the mask, use 2, is true, and use 0 elsewhere."""
    v = letter(size)
    if isa.evex:
        name = f"vblendm{packed_suffix(bits)}" if bits >= 32 else f"vpblendm{LANE_LETTERS[bits]}"
        return isa.form(f"{name} {v}= {{2}} {v}0 {v}1", Kind.LOGIC)
    name = f"vblendv{packed_suffix(bits)}" if bits >= 32 else "vpblendvb"
    return isa.form(f"{name} {v}= {v}0 {v}1 {v}2", Kind.BLEND)


def _operands(op: Op) -> str:
    return f"{letter(op.result.type.size)}= {letter(op.operands[0].type.size)}0"


def _convert_float(s: X86State, op: Op) -> Reg:
    source = op.operands[0]
    pair = source.type.element, op.result.type.element
    if pair == (F32, F16):
        form = s.form(f"vcvtps2ph {_operands(op)} #0", Kind.CONVERT, Kind.SPREAD)
        return s.emit(form, s.reg(source))
    if set(pair) != {F32, F64}:
        raise UnsupportedError
    name = f"vcvt{float_suffix(source.type)}2{float_suffix(op.result.type)}"
    template = f"{name} {_operands(op) if source.type.lanes > 1 else 'x= x0 x0'}"
    return s.emit(s.form(template, Kind.CONVERT), s.reg(source))


def _integer_name(type: Type, *, unsigned: bool) -> str:
    if type.bits < 32:
        raise UnsupportedError
    return "u" * unsigned + ("si" if type.lanes == 1 else "dq" if type.bits == 32 else "qq")


def _from_integer(s: X86State, op: Op) -> Reg:
    source = op.operands[0]
    integer = _integer_name(source.type, unsigned=op.code is ops.UITOFP)
    name = f"vcvt{integer}2{float_suffix(op.result.type)}"
    if source.type.lanes > 1:
        return s.emit(s.form(f"{name} {_operands(op)}", Kind.CONVERT), s.reg(source))
    form = s.form(f"{name} x= x0 {LANE_LETTERS[source.type.bits]}1", Kind.TRANSFER, Kind.CONVERT)
    return s.emit(form, s.vector(b""), s.reg(source))


def _to_integer(s: X86State, op: Op) -> Reg:
    source, type = op.operands[0], op.result.type
    name = f"vcvtt{float_suffix(source.type)}2{_integer_name(type, unsigned=op.code is ops.FPTOUI)}"
    if type.lanes > 1:
        return s.emit(s.form(f"{name} {_operands(op)}", Kind.CONVERT), s.reg(source))
    form = s.form(f"{name} {LANE_LETTERS[type.bits]}= x0", Kind.CONVERT, Kind.TRANSFER)
    return s.emit(form, s.reg(source))


RULES = {
    **dict.fromkeys(_ARITHMETIC, _arithmetic),
    **dict.fromkeys((ops.FMA, ops.FMULADD), _fma),
    **dict.fromkeys((ops.FNEG, ops.FABS), _sign),
    **dict.fromkeys((ops.SQRT, *_ROUNDINGS), _unary),
    **dict.fromkeys(_PREDICATES, _compare),
    **dict.fromkeys((ops.SITOFP, ops.UITOFP), _from_integer),
    **dict.fromkeys((ops.FPTOSI, ops.FPTOUI), _to_integer),
    ops.FMUL: _multiply,
    ops.FCONVERT: _convert_float,
}
