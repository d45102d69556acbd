"""Signs, extremes and rounding to integers, from bit operations and basic arithmetic."""

from __future__ import annotations

import math

import numpy as np

from fmatic.ir import ops
from fmatic.ir.core import Constant, Flags, Op, Value, constant
from fmatic.ir.evaluate import DTYPES
from fmatic.ir.ops import Opcode
from fmatic.ir.types import F32, F64
from fmatic.opt.lowering.legalise.recipes import Recipe, Writer, sign_bit

_FIRST_WITHOUT_FRACTION = {F32: 2.0**23, F64: 2.0**52}
_ORDINARY = Flags.NNAN | Flags.NSZ


def _negate(w: Writer, op: Op) -> Value:
    (x,) = op.operands
    return w.cast(w(ops.XOR, w.bits(x), sign_bit(x.type)), x.type)


def _magnitude(w: Writer, op: Op) -> Value:
    (x,) = op.operands
    return w.cast(w(ops.AND, w.bits(x), sign_bit(x.type) - 1), x.type)


def _copy_sign(w: Writer, op: Op) -> Value:
    x, y = op.operands
    sign = w(ops.AND, w.bits(y), sign_bit(y.type))
    return w.cast(w(ops.OR, w.bits(w(ops.FABS, x)), sign), x.type)


def _extreme(w: Writer, op: Op) -> Value:
    least = op.code is ops.FMIN

    def prefer(a: Value, b: Value, test: Opcode = ops.FLT) -> Value:
        """`a` if it wins, and `b` if either is NaN."""
        return w(ops.SELECT, w(test, a, b) if least else w(test, b, a), a, b)

    a, b = op.operands
    if op.flags & _ORDINARY == _ORDINARY:
        return prefer(a, b)
    for bound, x in ((a, b), (b, a)):
        if isinstance(bound, Constant) and len(set(map(repr, bound.values))) == 1:
            number = bound.values[0]
            if not math.isnan(number):
                wins_ties = number == 0 and (math.copysign(1, number) < 0) == least
                return prefer(bound, x, ops.FLE if wins_ties else ops.FLT)
    # The two orders differ only for two zeros or a NaN. The union of their bits is then -0 or a
    # NaN, which is right for a minimum; a maximum takes its sign from the intersection.
    one, other = w.bits(prefer(a, b)), w.bits(prefer(b, a))
    union = w(ops.OR, one, other)
    if not least:
        union = w(ops.XOR, union, w(ops.AND, w(ops.XOR, one, other), sign_bit(a.type)))
    return w.cast(union, a.type)


def _nearest(w: Writer, op: Op) -> Value:
    (x,) = op.operands
    size, big = w(ops.FABS, x), _FIRST_WITHOUT_FRACTION[x.type.element]
    rounded = w(ops.COPYSIGN, w(ops.FSUB, w(ops.FADD, size, big), big), x)
    return w(ops.SELECT, w(ops.FLT, size, big), rounded, x)


def _floor(w: Writer, op: Op) -> Value:
    (x,) = op.operands
    nearest = w(ops.RINT, x)
    return w(ops.SELECT, w(ops.FLT, x, nearest), w(ops.FSUB, nearest, 1), nearest)


def _scale(w: Writer, op: Op) -> Value:
    """In two steps, so that neither factor leaves the range and only the second rounds."""
    x, n = op.operands
    info = np.finfo(DTYPES[x.type.element])
    # Adding this leaves n + 2 bias in the low bits. Often n was rounded by just that sum.
    rounder = constant(x.type, 1.5 * 2.0**info.nmant + 2 * (info.maxexp - 1))
    if n.op is not None and n.op.code is ops.FSUB and n.op.operands[1] is rounder:
        biased = w.bits(n.op.operands[0])
    else:
        biased = w.bits(w(ops.FADD, n, rounder))
    half = w(ops.LSHR, biased, 1)
    for exponent in (half, w(ops.SUB, biased, half)):
        x = w(ops.FMUL, x, w.cast(w(ops.SHL, exponent, info.nmant), x.type))
    return x


def _pair_dot(w: Writer, op: Op) -> Value:
    """The steps of `fmatic.ir.evaluate.pair_dot`."""
    a, b, total = op.operands
    least = float(np.finfo("f4").smallest_normal)

    def is_below(x: Value, bound: float) -> Value:
        return w(ops.FLT, w(ops.FABS, x), bound)

    def flushed(x: Value, tiny: Value | None = None) -> Value:
        zero = w.cast(w(ops.AND, w.bits(x), sign_bit(x.type)), x.type)
        return w(ops.SELECT, tiny or is_below(x, least), zero, x)

    total = flushed(total)
    for code, by in (ops.AND, -65536), (ops.SHL, 16):
        x, y = (flushed(w.cast(w(code, pairs, by), total.type)) for pairs in (a, b))
        doubled = w(ops.FMA, x, w(ops.FADD, y, y), w(ops.FADD, total, total))
        total = w(ops.FMA, x, y, total)
        total = flushed(total, w(ops.OR, is_below(total, least), is_below(doubled, 2 * least)))
    return total


RECIPES: dict[Opcode, Recipe] = {
    ops.FNEG: _negate,
    ops.FABS: _magnitude,
    ops.COPYSIGN: _copy_sign,
    ops.FMIN: _extreme,
    ops.FMAX: _extreme,
    ops.SCALE: _scale,
    ops.PAIR_DOT: _pair_dot,
    ops.RINT: _nearest,
    ops.FLOOR: _floor,
    ops.CEIL: lambda w, op: w(ops.FNEG, w(ops.FLOOR, w(ops.FNEG, *op.operands))),
    ops.TRUNC: lambda w, op: w(ops.COPYSIGN, w(ops.FLOOR, w(ops.FABS, *op.operands)), *op.operands),
}
