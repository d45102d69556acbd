"""Identities that change no result, and so may be used at any point.

Multiplying a float by one is not among them: it quietens a signalling NaN, which WebAssembly shows.
"""

from __future__ import annotations

import math

from fmatic.ir import ops
from fmatic.ir.core import Constant, Value
from fmatic.ir.types import BOOL, PTR
from fmatic.opt.rules.pattern import (
    Match,
    Node,
    Pattern,
    Rule,
    Rules,
    Variable,
    nodes,
    shared_flags,
)

add, sub, mul, sdiv, srem = nodes(ops.ADD, ops.SUB, ops.MUL, ops.SDIV, ops.SREM)
udiv, urem, and_, or_, xor = nodes(ops.UDIV, ops.UREM, ops.AND, ops.OR, ops.XOR)
lshr, ctz, offset = nodes(ops.LSHR, ops.CTZ, ops.OFFSET)
eq, ne, slt, sle, ult, ule = nodes(ops.EQ, ops.NE, ops.SLT, ops.SLE, ops.ULT, ops.ULE)
sext, zext, narrow, bitcast, select = nodes(ops.SEXT, ops.ZEXT, ops.NARROW, ops.BITCAST, ops.SELECT)
fadd, fsub, fmul, fdiv, fneg = nodes(ops.FADD, ops.FSUB, ops.FMUL, ops.FDIV, ops.FNEG)
fabs, feq, fne, splat, any_ = nodes(ops.FABS, ops.FEQ, ops.FNE, ops.SPLAT, ops.ANY)

x, y, z, c = Variable("x"), Variable("y"), Variable("z"), Variable("c")
j, k = Variable("j", is_constant=True), Variable("k", is_constant=True)


def not_(operand: Pattern) -> Node:
    return xor(operand, -1)


def numbers(value: Value) -> tuple[float, ...]:
    assert isinstance(value, Constant)
    return value.values


def _are_small(match: Match) -> bool:
    """Combining the constants does not wrap, so a promise not to wrap still holds."""
    constants = [match[variable] for variable in (j, k) if variable in match]
    return all(abs(n) < 1 << (v.type.bits // 2 - 1) for v in constants for n in numbers(v))


def _is_power_of_two(match: Match) -> bool:
    return all(n > 0 and int(n).bit_count() == 1 for n in numbers(match[k]))


def _has_exact_reciprocal(match: Match) -> bool:
    parts = map(math.frexp, numbers(match[k]))
    return all(abs(fraction) == 0.5 and abs(exponent) < 120 for fraction, exponent in parts)


def _of_bool(match: Match) -> bool:
    return match[x].type.element is BOOL


def _of_data(match: Match) -> bool:
    """A new choice between pointers would be unknown to the alias analysis."""
    return match.type.element is not PTR


def _keeps_flags(match: Match) -> bool:
    return shared_flags(match.consumed) == match.consumed[0].flags


def _narrows(match: Match) -> bool:
    return match[x].type.bits >= match.type.bits


_ARITHMETIC = [
    Rule("add-zero", add(x, 0), x),
    Rule("add-constants", add(add(x, j), k), add(x, add(j, k)), when=_are_small),
    Rule("add-difference", add(sub(x, y), y), x),
    Rule("add-negation", add(x, sub(0, y)), sub(x, y)),
    Rule("subtract-constant", sub(x, k), add(x, sub(0, k)), when=_are_small),
    Rule("subtract-self", sub(x, x), 0),
    Rule("subtract-left-term", sub(add(x, y), x), y),
    Rule("subtract-right-term", sub(add(x, y), y), x),
    Rule("subtract-difference", sub(x, sub(x, y)), y),
    Rule("multiply-zero", mul(x, 0), 0),
    Rule("multiply-one", mul(x, 1), x),
    Rule("multiply-constants", mul(mul(x, j), k), mul(x, mul(j, k)), when=_are_small),
    Rule("divide-one", sdiv(x, 1), x),
    Rule("remainder-one", srem(x, 1), 0),
    Rule("divide-power", udiv(x, k), lshr(x, ctz(k)), when=_is_power_of_two),
    Rule("remainder-power", urem(x, k), and_(x, sub(k, 1)), when=_is_power_of_two),
    Rule("offset-zero", offset(x, 0), x),
    Rule("offset-constants", offset(offset(x, j), k), offset(x, add(j, k))),
    *[Rule(f"{code}-zero", Node(code, x, 0), x) for code in (ops.SHL, ops.LSHR, ops.ASHR)],
    *[
        Rule(f"{code}-self", Node(code, x, x), x)
        for code in (ops.SMIN, ops.SMAX, ops.UMIN, ops.UMAX, ops.AND, ops.OR)
    ],
]

_LOGIC = [
    Rule("and-zero", and_(x, 0), 0),
    Rule("and-ones", and_(x, -1), x),
    Rule("and-constants", and_(and_(x, j), k), and_(x, and_(j, k))),
    Rule("and-widened-bool", and_(zext(x), 1), zext(x), when=_of_bool),
    Rule("and-opposite", and_(not_(x), x), 0),
    Rule("or-opposite", or_(not_(x), x), -1),
    Rule("or-zero", or_(x, 0), x),
    Rule("or-ones", or_(x, -1), -1),
    Rule("xor-zero", xor(x, 0), x),
    Rule("xor-self", xor(x, x), 0),
    Rule("xor-constants", xor(xor(x, j), k), xor(x, xor(j, k))),
    Rule("select-true", select(-1, x, y), x),
    Rule("select-false", select(0, x, y), y),
    Rule("select-same", select(c, x, x), x),
    Rule("select-not", select(not_(c), x, y), select(c, y, x), when=_of_data),
    Rule("select-and", select(c, x, 0), and_(c, x), when=_of_bool),
    Rule("select-or", select(c, -1, x), or_(c, x), when=_of_bool),
    Rule("select-and-not", select(c, 0, x), and_(not_(c), x), when=_of_bool),
    Rule("select-or-not", select(c, x, -1), or_(not_(c), x), when=_of_bool),
    Rule("any-splat", any_(splat(x)), x),
]

_COMPARISONS = [
    *[Rule(f"{code}-self", Node(code, x, x), -1) for code in (ops.EQ, ops.SLE, ops.ULE)],
    *[Rule(f"{code}-self", Node(code, x, x), 0) for code in (ops.NE, ops.SLT, ops.ULT)],
    Rule("below-zero", ult(x, 0), 0),
    Rule("from-zero", ule(0, x), -1),
    Rule("not-eq", not_(eq(x, y)), ne(x, y)),
    Rule("not-ne", not_(ne(x, y)), eq(x, y)),
    Rule("not-slt", not_(slt(x, y)), sle(y, x)),
    Rule("not-sle", not_(sle(x, y)), slt(y, x)),
    Rule("not-ult", not_(ult(x, y)), ule(y, x)),
    Rule("not-ule", not_(ule(x, y)), ult(y, x)),
    Rule("not-feq", not_(feq(x, y)), fne(x, y)),
    Rule("not-fne", not_(fne(x, y)), feq(x, y)),
    Rule("bool-is-set", ne(x, 0), x, when=_of_bool),
    Rule("zext-is-set", ne(zext(x), 0), ne(x, 0)),
    Rule("sext-is-set", ne(sext(x), 0), ne(x, 0)),
    Rule("bool-is-clear", eq(x, 0), not_(x), when=_of_bool),
    Rule("zext-is-clear", eq(zext(x), 0), eq(x, 0)),
    Rule("sext-is-clear", eq(sext(x), 0), eq(x, 0)),
]

_CONVERSIONS = [
    Rule("sext-sext", sext(sext(x)), sext(x)),
    Rule("sext-zext", sext(zext(x)), zext(x)),
    Rule("zext-zext", zext(zext(x)), zext(x)),
    Rule("narrow-narrow", narrow(narrow(x)), narrow(x)),
    Rule("narrow-undoes-sext", narrow(sext(x)), narrow(x), when=_narrows),
    Rule("narrow-undoes-zext", narrow(zext(x)), narrow(x), when=_narrows),
    Rule("narrow-sext", narrow(sext(x)), sext(x), when=lambda match: not _narrows(match)),
    Rule("narrow-zext", narrow(zext(x)), zext(x), when=lambda match: not _narrows(match)),
    Rule("bitcast-bitcast", bitcast(bitcast(x)), bitcast(x)),
]

_FLOATS = [
    Rule("negate-twice", fneg(fneg(x)), x),
    Rule("add-negated", fadd(x, fneg(y)), fsub(x, y)),
    Rule("subtract-negated", fsub(x, fneg(y)), fadd(x, y)),
    Rule("multiply-negated", fmul(fneg(x), fneg(y)), fmul(x, y)),
    Rule("add-negated-product", fadd(z, fmul(fneg(x), y)), fsub(z, fmul(x, y)), when=_keeps_flags),
    Rule(
        "subtract-negated-product",
        fsub(z, fmul(fneg(x), y)),
        fadd(z, fmul(x, y)),
        when=_keeps_flags,
    ),
    Rule("scale-negated", fmul(fneg(x), k), fmul(x, fneg(k))),
    Rule("divide-exactly", fdiv(x, k), fmul(x, fdiv(1.0, k)), when=_has_exact_reciprocal),
    # A fused operation negates its addend for nothing, where a product cannot negate a factor.
    *[
        Rule(
            f"{code}-negated-product",
            Node(code, c, z, fmul(fneg(x), y)),
            Node(code, c, z, fneg(fmul(x, y))),
            when=_keeps_flags,
        )
        for code in (ops.FMA, ops.FMULADD)
    ],
    *[
        Rule(f"{code}-{name}", Node(code, x, factor, addend), plain)
        for code in (ops.FMA, ops.FMULADD)
        for name, factor, addend, plain in (
            ("one", 1.0, z, fadd(x, z)),
            ("minus-one", -1.0, z, fsub(z, x)),
        )
    ],
    Rule("abs-negated", fabs(fneg(x)), fabs(x)),
    Rule("abs-twice", fabs(fabs(x)), fabs(x)),
]

EXACT = Rules([*_ARITHMETIC, *_LOGIC, *_COMPARISONS, *_CONVERSIONS, *_FLOATS])
