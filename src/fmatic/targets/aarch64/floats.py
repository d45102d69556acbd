"""Selection rules for floats, scalar and vector, and for conversions to and from them."""

from __future__ import annotations

from functools import cache

from fmatic.ir import ops
from fmatic.ir.core import Flags, Op, Value, constant
from fmatic.ir.types import BF16, F16, F32, F64, I8, Type, vector
from fmatic.machine.cpu import Kind
from fmatic.machine.instructions import PURE, Form, Reg
from fmatic.machine.patterns import is_zero, produced_by, signed
from fmatic.machine.selection import UnsupportedError
from fmatic.machine.widening import before_widening, picked
from fmatic.targets.aarch64.assembler.encodings import LETTERS
from fmatic.targets.aarch64.assembler.templates import ArmForm, form
from fmatic.targets.aarch64.complex_products import complex_product
from fmatic.targets.aarch64.conditions import exact_width
from fmatic.targets.aarch64.forms import ZERO
from fmatic.targets.aarch64.selector import ArmState, lanewise, operand
from fmatic.targets.aarch64.shuffles import BLEND

_LANEWISE = {
    ops.FADD: ("fadd", Kind.FADD),
    ops.FSUB: ("fsub", Kind.FADD),
    ops.FDIV: ("fdiv", Kind.DIVIDE),
    ops.FMIN: ("fmin", Kind.FADD),
    ops.FMAX: ("fmax", Kind.FADD),
    ops.FNEG: ("fneg", Kind.LOGIC),
    ops.FABS: ("fabs", Kind.LOGIC),
    ops.SQRT: ("fsqrt", Kind.SQRT),
    ops.RINT: ("frintn", Kind.CONVERT),
    ops.FLOOR: ("frintm", Kind.CONVERT),
    ops.CEIL: ("frintp", Kind.CONVERT),
    ops.TRUNC: ("frintz", Kind.CONVERT),
}
# By whether the product is negated, and whether the addend is.
_SCALAR_FMAS = {
    (False, False): "fmadd",
    (True, False): "fmsub",
    (False, True): "fnmsub",
    (True, True): "fnmadd",
}
_INTEGER_CONVERSIONS = {
    ops.SITOFP: "scvtf",
    ops.UITOFP: "ucvtf",
    ops.FPTOSI: "fcvtzs",
    ops.FPTOUI: "fcvtzu",
}
_BF16_PAIRS = vector(BF16, 8)
_HIGH = b"\0\0\xff\xff" * 4  # the halves that hold the odd ones
_VECTOR_CONVERSIONS = {
    (F16, F32): "fcvtl v=.4s, v0.4h",
    (F32, F64): "fcvtl v=.2d, v0.2s",
    (F32, F16): "fcvtn v=.4h, v0.4s",
    (F64, F32): "fcvtn v=.2s, v0.2d",
}


def _lanewise(s: ArmState, op: Op) -> Reg:
    name, kind = _LANEWISE[op.code]
    return s.emit(lanewise(name, op.result.type, len(op.operands), kind), *map(s.reg, op.operands))


def _moved(value: Value) -> tuple[tuple[Value, Value] | None, tuple[int, ...]]:
    """The two vectors whose lanes `value` picks, and its picks."""
    op = value.op
    if op is None or op.code not in (ops.SHUFFLE, ops.EXTRACT):
        return None, ()
    return (op.operands[0], op.operands[-1]), op.attr if op.code is ops.SHUFFLE else (op.attr,)


def _add(s: ArmState, op: Op) -> Reg:
    """A sum of even and odd lanes needs no shuffle."""
    (sources, picks), (others, partners) = map(_moved, op.operands)
    pairs = [sorted(pair) for pair in zip(picks, partners, strict=False)]
    if (
        not sources
        or sources != others
        or pairs != [[n, n + 1] for n in range(0, 2 * len(pairs), 2)]
    ):
        return _lanewise(s, op)
    (a, b), type = sources, op.result.type
    if type.lanes > 1:
        return s.emit(lanewise("faddp", a.type, 2, Kind.FADD), s.reg(a), s.reg(b))
    template = f"faddp {operand(type, '=')}, {operand(vector(type, 2), 0)}"
    return s.emit(form(template, Kind.FADD), s.reg(a))


def _element(value: Value) -> tuple[Value, int] | None:
    """Where all lanes of `value` repeat one of another: that value, and the lane."""
    op = value.op
    if op is None:
        return None
    if op.code is ops.SPLAT:
        return _element(op.operands[0]) or (op.operands[0], 0)
    if op.code is ops.EXTRACT:
        return op.operands[0], op.attr
    if op.code is ops.SHUFFLE and len(picks := set(op.attr) - {-1}) == 1:
        side, lane = divmod(picks.pop(), op.operands[0].type.lanes)
        return op.operands[side], lane
    return None


@cache
def _product(name: str, type: Type, by_element: bool) -> Form:
    """Uses 0 and 1 are the factors, and use 2 is the sum that it overwrites."""
    result = operand(type, "=" if name == "fmul" else "=2")
    factor = f"v1.{LETTERS[type.bits // 8]}[i]" if by_element else operand(type, 1)
    made = ArmForm(f"{name} {result}, {operand(type, 0)}, {factor}", (Kind.FMA,), PURE)
    if by_element:
        made.lane_operand, made.lane_size = 1, type.bits // 8
    return made


def _multiply(s: ArmState, name: str, a: Value, b: Value, *addend: Reg) -> Reg:
    """A broadcast factor stays in its lane. Of two, that is one which has done so before."""
    for whole, repeated in ((b, a), (a, b)) if a in s.factors else ((a, b), (b, a)):
        if element := _element(repeated):
            s.factors.add(repeated)
            made, (source, lane) = _product(name, a.type, True), element
            return s.emit(made, s.reg(whole), s.reg(source), *addend, immediate=lane)
    return s.emit(_product(name, a.type, False), s.reg(a), s.reg(b), *addend)


def _negated_product(s: ArmState, a: Value, b: Value) -> Reg:
    return s.emit(lanewise("fnmul", a.type, 2, Kind.FMA), s.reg(a), s.reg(b))


def _fmul(s: ArmState, op: Op) -> Reg:
    (a, minus_a), (b, minus_b) = map(signed, op.operands)
    if a.type.lanes == 1 and minus_a != minus_b:
        return _negated_product(s, a, b)
    return complex_product(s, op) or _multiply(s, "fmul", op.operands[0], op.operands[1])


def _negate(s: ArmState, op: Op) -> Reg:
    product = produced_by(op.operands[0], ops.FMUL)
    if product and op.result.type.lanes == 1:
        return _negated_product(s, *product.operands)
    return _lanewise(s, op)


def _fma(s: ArmState, op: Op) -> Reg:
    if fused := complex_product(s, op):
        return fused
    (a, minus_a), (b, minus_b), (c, minus_c) = map(signed, op.operands)
    type, subtracts = a.type, minus_a != minus_b
    if type.lanes == 1 and (minus_c or not (_element(a) or _element(b))):
        made = lanewise(_SCALAR_FMAS[subtracts, minus_c], type, 3, Kind.FMA)
        return s.emit(made, s.reg(a), s.reg(b), s.reg(c))
    if is_zero(c) and op.flags & Flags.NSZ and not subtracts:
        return _multiply(s, "fmul", a, b)
    # A zero of its own is made at renaming, where a copy of a shared one might not be.
    addend = s.emit(ZERO) if is_zero(op.operands[2]) else s.reg(op.operands[2])
    if widening := _widening_product(s, a, b, subtracts):
        template, factors = widening
        return s.emit(form(template, Kind.FMA), *map(s.reg, factors), addend)
    return _multiply(s, "fmls" if subtracts else "fmla", a, b, addend)


def _widening_product(
    s: ArmState, a: Value, b: Value, subtracts: bool
) -> tuple[str, list[Value]] | None:
    """An FMA that takes both factors as 16-bit floats: its template, and those."""
    halves = [half for half in map(before_widening, (a, b)) if half]
    if "fp16fml" in s.features and [half.type for half in halves] == [vector(F16, 4)] * 2:
        return f"{'fmlsl' if subtracts else 'fmlal'} v=2.4s, v0.4h, v1.4h", halves
    pairs = [lanes for lanes in map(picked, halves) if lanes.source.type is _BF16_PAIRS]
    if "bf16" in s.features and len(pairs) == 2 and not subtracts:
        parity = pairs[0].parity
        if parity is not None and parity == pairs[1].parity:
            return f"bfmlal{'bt'[parity]} v=2.4s, v0.8h, v1.8h", [x.source for x in pairs]
    return None


def _copy_sign(s: ArmState, op: Op) -> Reg:
    size, sign = op.operands
    signs = constant(size.type, -0.0)
    return s.emit(BLEND, s.reg(signs), s.reg(sign), s.reg(size))


def _convert_float(s: ArmState, op: Op) -> Reg:
    source, type = op.operands[0], op.result.type
    pair, kind = (source.type.element, type.element), Kind.CONVERT
    lanes = picked(source)
    if type.element is F32 and lanes.source.type is _BF16_PAIRS and lanes.parity is not None:
        pairs = s.reg(lanes.source)
        if lanes.parity:
            return s.emit(lanewise("and", vector(I8, 16), 2, Kind.LOGIC), pairs, s.vector(_HIGH))
        return s.emit(form("shl v=.4s, v0.4s, #16", Kind.SHIFT), pairs)
    if pair == (BF16, F32):
        template, kind = "shll v=.4s, v0.4h, #16", Kind.SHIFT
    elif pair == (F32, BF16) and "bf16" in s.features:
        template = "bfcvtn v=.4h, v0.4s"
    elif type.lanes == 1 and BF16 not in pair:
        template = f"fcvt {operand(type, '=')}, {operand(source.type, 0)}"
    elif pair in _VECTOR_CONVERSIONS:
        template = _VECTOR_CONVERSIONS[pair]
    else:
        raise UnsupportedError
    return s.emit(form(template, kind), s.reg(source))


def _from_integer(s: ArmState, op: Op) -> Reg:
    source, type, name = op.operands[0], op.result.type, _INTEGER_CONVERSIONS[op.code]
    if type.lanes == 1:
        template = f"{name} {operand(type, '=')}, {exact_width(source.type)}0"
        return s.emit(form(template, Kind.TRANSFER, Kind.CONVERT), s.reg(source))
    if source.type.bits > type.bits:  # by way of f64, it would round twice
        raise UnsupportedError
    reg = s.resized(s.reg(source), source.type.bits // 8, type.bits // 8, f"{name[0]}xtl")
    return s.emit(lanewise(name, type, 1, Kind.CONVERT), reg)


def _to_integer(s: ArmState, op: Op) -> Reg:
    source, type, name = op.operands[0], op.result.type, _INTEGER_CONVERSIONS[op.code]
    reg, real = s.reg(source), source.type
    if type.lanes == 1:
        template = f"{name} {'wx'[type.bits == 64]}=, {operand(real, 0)}"
        return s.emit(form(template, Kind.CONVERT, Kind.TRANSFER), reg)
    if real.bits < type.bits:
        reg, real = s.emit(form(_VECTOR_CONVERSIONS[F32, F64], Kind.CONVERT), reg), vector(F64, 2)
    reg = s.emit(lanewise(name, real, 1, Kind.CONVERT), reg)
    return s.resized(reg, real.bits // 8, type.bits // 8)


RULES = {
    **dict.fromkeys(_LANEWISE, _lanewise),
    **dict.fromkeys((ops.FMA, ops.FMULADD), _fma),
    **dict.fromkeys((ops.SITOFP, ops.UITOFP), _from_integer),
    **dict.fromkeys((ops.FPTOSI, ops.FPTOUI), _to_integer),
    ops.FADD: _add,
    ops.FMUL: _fmul,
    ops.FNEG: _negate,
    ops.COPYSIGN: _copy_sign,
    ops.FCONVERT: _convert_float,
}
