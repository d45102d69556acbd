"""Conversions from those that every target has. Each rounds once, to nearest even."""

from __future__ import annotations

from collections.abc import Callable

from fmatic.ir import ops
from fmatic.ir.core import Flags, Op, Value
from fmatic.ir.ops import Opcode
from fmatic.ir.types import BF16, BOOL, F16, F32, F64, I16, I32, I64, Type, vector
from fmatic.opt.lowering.legalise.recipes import Recipe, Writer, sign_bit

_F32_FRACTION = 23  # bits
_F16_DROPS = 13  # of those
_F16_REBIAS = (127 - 15) << _F32_FRACTION
_F16_INFINITY, _F16_NAN = 0x7C00, 0x7E00
_F16_LEAST_NORMAL, _F16_BEYOND = 2.0**-14, 2.0**16
_F32_QUIET = 1 << 22


def _from_bf16(w: Writer, x: Value) -> Value:
    return w.cast(w(ops.SHL, w.to(ops.ZEXT, w.bits(x), I32), 16), F32)


def _from_f16(w: Writer, x: Value) -> Value:
    half = w.to(ops.ZEXT, w.bits(x), I32)
    size = w(ops.AND, half, 0x7FFF)
    normal = w(ops.ADD, w(ops.SHL, size, _F16_DROPS), _F16_REBIAS)
    special = w(ops.ADD, normal, _F16_REBIAS)
    subnormal = w.bits(w(ops.FMUL, w.to(ops.SITOFP, size, F32), 2.0**-24))
    large = w(ops.SELECT, w(ops.SLT, size, _F16_INFINITY), normal, special)
    bits = w(ops.SELECT, w(ops.SLT, size, 0x400), subnormal, large)
    return w.cast(w(ops.OR, bits, w(ops.SHL, w(ops.XOR, half, size), 16)), F32)


def _raised_to_even(w: Writer, bits: Value, dropped: int) -> Value:
    """What lies above the `dropped` bits is then rounded."""
    odd = w(ops.AND, w(ops.LSHR, bits, dropped), 1)
    return w(ops.ADD, w(ops.ADD, bits, (1 << dropped - 1) - 1), odd)


def _to_bf16(w: Writer, x: Value, any_nan: bool) -> Value:
    bits = w.bits(x)
    raised = _raised_to_even(w, bits, 16)
    if any_nan:
        raised = w(ops.SELECT, w(ops.FNE, x, x), w(ops.OR, bits, _F32_QUIET), raised)
    if x.type.lanes == 1:
        return w.cast(w.to(ops.NARROW, w(ops.LSHR, raised, 16), I16), BF16)
    halves = w.convert(ops.BITCAST, raised, vector(BF16, 2 * x.type.lanes))
    return w.shuffle(halves, halves, range(1, halves.type.lanes, 2))


def _to_f16(w: Writer, x: Value) -> Value:
    size = w(ops.FABS, x)
    raised = _raised_to_even(w, w(ops.SUB, w.bits(size), _F16_REBIAS), _F16_DROPS)
    normal = w(ops.LSHR, raised, _F16_DROPS)
    # The last place of an f32 beside 0.5 is that of a subnormal f16, so the addition rounds.
    subnormal = w(ops.AND, w.bits(w(ops.FADD, size, 0.5)), 0x7FFF)
    half = w(ops.SELECT, w(ops.FLT, size, _F16_LEAST_NORMAL), subnormal, normal)
    half = w(ops.SELECT, w(ops.FLT, size, _F16_BEYOND), half, _F16_INFINITY)
    half = w(ops.SELECT, w(ops.FNE, x, x), _F16_NAN, half)
    sign = w(ops.AND, w(ops.LSHR, w.bits(x), 16), 0x8000)
    return w.cast(w.to(ops.NARROW, w(ops.OR, half, sign), I16), F16)


def _rounded_to_odd(w: Writer, x: Value) -> Value:
    """An f32 that rounds to 16 bits just as the f64 `x` does."""
    nearest = w.to(ops.FCONVERT, x, F32)
    back = w.to(ops.FCONVERT, nearest, F64)
    went_outwards = w(ops.FLT, w(ops.FABS, x), w(ops.FABS, back))
    truncated = w(ops.ADD, w.bits(nearest), w.to(ops.SEXT, went_outwards, I32))
    return w.cast(w(ops.OR, truncated, w.to(ops.ZEXT, w(ops.FNE, x, back), I32)), F32)


_HALVES: dict[tuple[Type, Type], Callable[[Writer, Value], Value]] = {
    (BF16, F32): _from_bf16,
    (F16, F32): _from_f16,
    (F32, F16): _to_f16,
}


def _between_floats(w: Writer, op: Op) -> Value | None:
    (x,), result = op.operands, op.result.type.element
    source = x.type.element
    if (source, result) == (F32, BF16):
        return _to_bf16(w, x, not op.flags & (Flags.NANFITS | Flags.NNAN))
    if (source, result) in _HALVES:
        return _HALVES[source, result](w, x)
    if source.bits == 16:
        return w.to(ops.FCONVERT, w.to(ops.FCONVERT, x, F32), result)
    return w.to(ops.FCONVERT, _rounded_to_odd(w, x), result) if result.bits == 16 else None


def _long_to_double(w: Writer, x: Value, signed: bool) -> Value:
    """Each half is laid in the fraction of a power of two. Only the last addition rounds."""
    low = w(ops.OR, w(ops.AND, x, 0xFFFFFFFF), (1023 + 52) << 52)
    high = w(ops.XOR, w(ops.LSHR, x, 32), (1023 + 84) << 52 | signed << 31)
    excess = 2.0**84 + 2.0**52 + signed * 2.0**63
    return w(ops.FADD, w(ops.FSUB, w.cast(high, F64), excess), w.cast(low, F64))


def _from_signed(w: Writer, op: Op) -> Value | None:
    (x,), result = op.operands, op.result.type.element
    if x.type.bits < 32:
        return w.to(ops.SITOFP, w.to(ops.SEXT, x, I32), result)
    return _long_to_double(w, x, signed=True) if (x.type.element, result) == (I64, F64) else None


def _from_unsigned(w: Writer, op: Op) -> Value:
    (x,), result = op.operands, op.result.type.element
    if x.type.bits < 32 or x.type is I32:
        return w.to(ops.SITOFP, w.to(ops.ZEXT, x, I64 if x.type is I32 else I32), result)
    if x.type.bits == 32:
        high, low = w(ops.LSHR, x, 16), w(ops.AND, x, 0xFFFF)
        return w(ops.FMA, w.to(ops.SITOFP, high, result), 65536, w.to(ops.SITOFP, low, result))
    if result is F64:
        return _long_to_double(w, x, signed=False)
    huge = w(ops.SLT, x, 0)
    halved = w(ops.OR, w(ops.LSHR, x, 1), w(ops.AND, x, 1))  # rounded to odd
    value = w.to(ops.SITOFP, w(ops.SELECT, huge, halved, x), result)
    return w(ops.SELECT, huge, w(ops.FADD, value, value), value)


def _double_to_long(w: Writer, x: Value) -> Value:
    """Adding a large number leaves an integer in the fraction: once for each half."""
    whole, magic = w(ops.TRUNC, x), 1.5 * 2.0**52
    high = w(ops.FADD, whole, magic * 2.0**32)
    low = w(ops.FADD, w(ops.FSUB, whole, w(ops.FSUB, high, magic * 2.0**32)), magic)
    total = w(ops.ADD, w(ops.SHL, w.bits(high), 32), w(ops.SUB, w.bits(low), 0x4338 << 48))
    return w(ops.SELECT, w(ops.FLT, w(ops.FABS, x), 2.0**63), total, sign_bit(I64))


def _to_integer(w: Writer, op: Op) -> Value | None:
    (x,), result = op.operands, op.result.type.element
    if result.bits < 32:
        return w.to(ops.NARROW, w.to(ops.FPTOSI, x, I32), result)
    if op.code is ops.FPTOSI:
        if result is not I64 or x.type.lanes == 1:
            return None
        if x.type.element is F64:
            return _double_to_long(w, x)
        return w.to(ops.FPTOSI, w.to(ops.FCONVERT, x, F64), I64)
    top = sign_bit(result)
    small = w(ops.FLT, x, top)
    low = w.to(ops.FPTOSI, w(ops.SELECT, small, x, w(ops.FSUB, x, top)), result)
    return w(ops.SELECT, small, low, w(ops.XOR, low, top))


def _zero_extend(w: Writer, op: Op) -> Value | None:
    (x,) = op.operands
    if x.type.element is not BOOL:
        return None
    return w(ops.AND, w.to(ops.SEXT, x, op.result.type.element), 1)


def _narrow(w: Writer, op: Op) -> Value:
    (x,), result = op.operands, op.result.type
    ratio = x.type.bits // result.bits
    parts = w.convert(ops.BITCAST, x, vector(result.element, result.lanes * ratio))
    return w.shuffle(parts, parts, range(0, parts.type.lanes, ratio))


RECIPES: dict[Opcode, Recipe] = {
    ops.FCONVERT: _between_floats,
    ops.SITOFP: _from_signed,
    ops.UITOFP: _from_unsigned,
    ops.FPTOSI: _to_integer,
    ops.FPTOUI: _to_integer,
    ops.ZEXT: _zero_extend,
    ops.NARROW: _narrow,
}
