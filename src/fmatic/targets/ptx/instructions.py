"""The instruction for each operation on one lane.

Floating-point arithmetic always names its rounding, since `ptxas` may fuse a plain `mul` and `add`.
Nothing flushes subnormals. Integers of 8 and 16 bits are only moved and converted.
"""

from __future__ import annotations

from fmatic.ir import ops
from fmatic.ir.core import Flags, Op, Value, constant
from fmatic.ir.types import BF16, BOOL, F32, F64, Type
from fmatic.machine.cpu import Kind

# `a` is the width of the last operand in bits and `d` that of the result.
_FLOATS = {
    ops.FADD: "add.rn.f{a}",
    ops.FSUB: "sub.rn.f{a}",
    ops.FMUL: "mul.rn.f{a}",
    ops.FDIV: "div.rn.f{a}",
    ops.SQRT: "sqrt.rn.f{a}",
    ops.FMA: "fma.rn.f{a}",
    ops.FMULADD: "fma.rn.f{a}",
    ops.FNEG: "neg.f{a}",
    ops.FABS: "abs.f{a}",
    ops.FLOOR: "cvt.rmi.f{a}.f{a}",
    ops.CEIL: "cvt.rpi.f{a}.f{a}",
    ops.TRUNC: "cvt.rzi.f{a}.f{a}",
    ops.RINT: "cvt.rni.f{a}.f{a}",
    ops.FEQ: "setp.eq.f{a}",
    ops.FNE: "setp.neu.f{a}",
    ops.FLT: "setp.lt.f{a}",
    ops.FLE: "setp.le.f{a}",
}
_SINGLES = {ops.FMIN: "min.NaN.f32", ops.FMAX: "max.NaN.f32"}
_WORDS = {
    ops.ADD: "add.s{a}",
    ops.OFFSET: "add.s64",
    ops.SUB: "sub.s{a}",
    ops.MUL: "mul.lo.s{a}",
    ops.SDIV: "div.s{a}",
    ops.SREM: "rem.s{a}",
    ops.UDIV: "div.u{a}",
    ops.UREM: "rem.u{a}",
    ops.AND: "and.b{a}",
    ops.OR: "or.b{a}",
    ops.XOR: "xor.b{a}",
    ops.SHL: "shl.b{a}",
    ops.LSHR: "shr.u{a}",
    ops.ASHR: "shr.s{a}",
    ops.SMIN: "min.s{a}",
    ops.SMAX: "max.s{a}",
    ops.UMIN: "min.u{a}",
    ops.UMAX: "max.u{a}",
    ops.EQ: "setp.eq.s{a}",
    ops.NE: "setp.ne.s{a}",
    ops.SLT: "setp.lt.s{a}",
    ops.SLE: "setp.le.s{a}",
    ops.ULT: "setp.lt.u{a}",
    ops.ULE: "setp.le.u{a}",
    ops.SITOFP: "cvt.rn.f{d}.s{a}",
    ops.UITOFP: "cvt.rn.f{d}.u{a}",
    ops.FPTOSI: "cvt.rzi.s{d}.f{a}",
    ops.FPTOUI: "cvt.rzi.u{d}.f{a}",
}
_PREDICATES = {ops.AND: "and.pred", ops.OR: "or.pred", ops.XOR: "xor.pred", ops.NE: "xor.pred"}
_RESIZES = {ops.SEXT: "cvt.s{d}.s{a}", ops.ZEXT: "cvt.u{d}.u{a}", ops.NARROW: "cvt.u{d}.u{a}"}

SHIFTS = frozenset((ops.SHL, ops.LSHR, ops.ASHR))
# These take more than a row of a table, or no instruction at all.
_OTHERS = frozenset(
    (
        *(ops.LOAD, ops.STORE, ops.PREFETCH, ops.BUFFER, ops.CLAIM, ops.CALL, ops.FENCE),
        *(ops.SELECT, ops.BITCAST, ops.SEXT, ops.ZEXT),
        *(ops.SPLAT, ops.EXTRACT, ops.INSERT, ops.SHUFFLE),
    )
)
_KINDS = {
    **dict.fromkeys((*_FLOATS, *_SINGLES), Kind.FADD),
    **dict.fromkeys((ops.FMUL, ops.FMA, ops.FMULADD), Kind.FMA),
    **dict.fromkeys((ops.SDIV, ops.SREM, ops.UDIV, ops.UREM), Kind.INTEGER_DIVIDE),
    ops.FDIV: Kind.DIVIDE,
    ops.SQRT: Kind.SQRT,
    ops.FCONVERT: Kind.CONVERT,
    ops.LOAD: Kind.LOAD,
    ops.STORE: Kind.STORE,
}


def mnemonic(op: Op) -> str | None:
    """Of the one instruction that takes the operands of `op` in order, if there is one."""
    if not op.operands or len(op.results) != 1:
        return None
    code, source, result = op.code, op.operands[-1].type.element, op.result.type.element
    if source is BOOL:
        return _PREDICATES.get(code)
    if code is ops.FCONVERT:
        return _float_conversion(source, result)
    pattern = _FLOATS.get(code) or _RESIZES.get(code)
    if pattern is None and source.bits >= 32 and (result is BOOL or result.bits >= 32):
        pattern = _WORDS.get(code) or (_SINGLES.get(code) if source is F32 else None)
    return pattern and pattern.format(a=source.bits, d=result.bits)


def approximation(op: Op) -> tuple[str, Value] | None:
    """The instruction and operand of a root or reciprocal that `afn` lets be off by 2 ulp."""
    if not op.flags & Flags.AFN or op.code not in (ops.SQRT, ops.FDIV):
        return None
    operand, type = op.operands[-1], op.result.type
    if op.code is ops.SQRT:
        return ("sqrt.approx.f32", operand) if type.element is F32 else None
    if op.operands[0] is not constant(type, 1.0):
        return None
    if operand.op and operand.op.code is ops.SQRT and operand.op.flags & Flags.AFN:
        return f"rsqrt.approx.f{type.bits}", operand.op.operands[0]
    return ("rcp.approx.f32" if type.element is F32 else "rcp.rn.f64"), operand


def _float_conversion(source: Type, result: Type) -> str | None:
    if {source, result} == {BF16, F64}:
        return None
    return f"cvt{'.rn' * (result.bits < source.bits)}.{result.name}.{source.name}"


def supports(op: Op) -> bool:
    if op.code in _OTHERS or mnemonic(op):
        return True
    if op.code in (ops.MASKED_LOAD, ops.MASKED_STORE):
        return op.moved.type.lanes == 1
    # Legalisation holds masks in lanes of any width.
    return op.code is ops.NE and op.result.type.lanes > 1


def kind_of(op: Op) -> Kind:
    return _KINDS.get(op.code, Kind.INTEGER)
