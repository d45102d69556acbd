"""The numeric instructions on scalars, and those that mean the same in each lane of a vector."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from functools import partial
from typing import NamedTuple

from fmatic.frontends.formulas import saturated
from fmatic.ir import ops
from fmatic.ir.builder import Builder
from fmatic.ir.core import Site, Value, constant, known_int
from fmatic.ir.ops import Opcode
from fmatic.ir.terms import Term
from fmatic.ir.types import F32, F64, I32, I64, INTEGERS, Type, vector

Build = Callable[..., Value]  # of a builder, the operands, and the immediate if there is one


class Rule(NamedTuple):
    """A v128 is given to `build` in the shape that `operands` names, or as it is for None."""

    operands: tuple[Type | None, ...]
    build: Build


Rows = Iterator[tuple[str, Rule]]

EXTENSIONS = {"s": ops.SEXT, "u": ops.ZEXT}
TO_FLOAT = {"s": ops.SITOFP, "u": ops.UITOFP}
SHIFTS = {"shl": ops.SHL, "shr_s": ops.ASHR, "shr_u": ops.LSHR}

_INTEGER = {"add": ops.ADD, "sub": ops.SUB, "mul": ops.MUL, "popcnt": ops.POPCNT}
_INTEGER |= {"and": ops.AND, "or": ops.OR, "xor": ops.XOR, "clz": ops.CLZ, "ctz": ops.CTZ}
_INTEGER |= {"min_s": ops.SMIN, "min_u": ops.UMIN, "max_s": ops.SMAX, "max_u": ops.UMAX}
_FLOAT = {"add": ops.FADD, "sub": ops.FSUB, "mul": ops.FMUL, "div": ops.FDIV, "sqrt": ops.SQRT}
_FLOAT |= {"abs": ops.FABS, "neg": ops.FNEG, "copysign": ops.COPYSIGN}
_FLOAT |= {"ceil": ops.CEIL, "floor": ops.FLOOR, "trunc": ops.TRUNC, "nearest": ops.RINT}
_INTEGER_TESTS = {"eq": ops.EQ, "ne": ops.NE}
_INTEGER_TESTS |= {"lt_s": ops.SLT, "lt_u": ops.ULT, "le_s": ops.SLE, "le_u": ops.ULE}
_FLOAT_TESTS = {"eq": ops.FEQ, "ne": ops.FNE, "lt": ops.FLT, "le": ops.FLE}
_DIVISIONS = {"div_s": ops.SDIV, "div_u": ops.UDIV, "rem_s": ops.SREM, "rem_u": ops.UREM}


def require(b: Builder, condition: Value, kind: str) -> None:
    """Traps otherwise, at the instruction that is being built."""
    b.check(condition, Site("Trap", kind, b.location))


def integers_like(type: Type) -> Type:
    return vector(INTEGERS[type.bits], type.lanes)


def limits(bits: int, sign: str) -> tuple[int, int]:
    """The least integer, and the one past the greatest."""
    return (-(1 << bits - 1), 1 << bits - 1) if sign == "s" else (0, 1 << bits)


def applying(code: Opcode) -> Build:
    return lambda b, *operands: b.apply(code, *operands)


def converting(code: Opcode, type: Type) -> Build:
    return lambda b, x: b.convert(code, x, type)


def truth(b: Builder, condition: Value) -> Value:
    return b.convert(ops.ZEXT, condition, I32)


def _compare(code: Opcode, swapped: bool, b: Builder, x: Value, y: Value) -> Value:
    holds = b.apply(code, y, x) if swapped else b.apply(code, x, y)
    if x.type.lanes == 1:
        return truth(b, holds)
    return b.convert(ops.SEXT, holds, integers_like(x.type))


def _extreme(code: Opcode, b: Builder, x: Value, y: Value) -> Value:
    """The IR promises some NaN, where WebAssembly wants a quiet one, and often the canonical."""
    result = b.apply(code, x, y)
    return b.apply(ops.SELECT, b.apply(ops.FEQ, result, result), result, constant(x.type, math.nan))


def lanewise(type: Type) -> Rows:
    """The verbs that are one operation of the IR. Not every type has an opcode for each."""
    for verb, code in (_FLOAT if type.is_float else _INTEGER).items():
        arity = code.typing.split().index("->")
        yield verb, Rule((type,) * arity, applying(code))
    if type.is_float:
        for verb, code in (("min", ops.FMIN), ("max", ops.FMAX)):
            yield verb, Rule((type, type), partial(_extreme, code))
            yield f"relaxed_{verb}", Rule((type, type), partial(_extreme, code))
    for verb, code in (_FLOAT_TESTS if type.is_float else _INTEGER_TESTS).items():
        yield verb, Rule((type, type), partial(_compare, code, False))
        if verb.startswith("l"):
            yield "g" + verb[1:], Rule((type, type), partial(_compare, code, True))


def shift_count(b: Builder, count: Value, bits: int) -> Value:
    known = known_int(count)
    if known is not None:
        return constant(count.type, known % bits)
    return b.integer(ops.AND, count, bits - 1)


def _shift(code: Opcode, b: Builder, x: Value, count: Value) -> Value:
    return b.apply(code, x, shift_count(b, count, x.type.bits))


def _rotate(ahead: Opcode, back: Opcode, b: Builder, x: Value, count: Value) -> Value:
    return b.apply(ops.OR, _shift(ahead, b, x, count), _shift(back, b, x, b.sub(0, count)))


def _divide(code: Opcode, b: Builder, x: Value, y: Value) -> Value:
    require(b, b.integer(ops.NE, y, 0), "integer divide by zero")
    if code is ops.SDIV:
        is_not_least = b.integer(ops.NE, x, limits(x.type.bits, "s")[0])
        require(b, b.apply(ops.OR, is_not_least, b.integer(ops.NE, y, -1)), "integer overflow")
    elif code is ops.SREM:  # 1 leaves the same remainder as -1, and cannot overflow
        y = b.apply(ops.SELECT, b.integer(ops.EQ, y, -1), constant(y.type, 1), y)
    return b.apply(code, x, y)


def _truncate(type: Type, sign: str, b: Builder, x: Value) -> Value:
    least, beyond = (constant(x.type, limit) for limit in limits(type.bits, sign))
    whole = b.apply(ops.TRUNC, x)
    require(b, b.apply(ops.FEQ, x, x), "invalid conversion to integer")
    fits = b.apply(ops.AND, b.apply(ops.FLE, least, whole), b.apply(ops.FLT, whole, beyond))
    require(b, fits, "integer overflow")
    return b.convert(ops.FPTOSI if sign == "s" else ops.FPTOUI, whole, type)


def saturate(type: Type, sign: str, b: Builder, x: Value) -> Value:
    return saturated(type.element, type.bits, sign == "s", Term(b, x)).value


def _extend_low_bits(low: Type, b: Builder, x: Value) -> Value:
    return b.convert(ops.SEXT, b.convert(ops.NARROW, x, low), x.type)


def _integer_rules(type: Type) -> Rows:
    pair = type, type
    yield from lanewise(type)
    yield "eqz", Rule((type,), lambda b, x: truth(b, b.integer(ops.EQ, x, 0)))
    yield "rotl", Rule(pair, partial(_rotate, ops.SHL, ops.LSHR))
    yield "rotr", Rule(pair, partial(_rotate, ops.LSHR, ops.SHL))
    yield "wrap_i64", Rule((I64,), converting(ops.NARROW, type))
    yield from ((verb, Rule(pair, partial(_shift, code))) for verb, code in SHIFTS.items())
    yield from ((verb, Rule(pair, partial(_divide, code))) for verb, code in _DIVISIONS.items())
    for bits, low in INTEGERS.items():
        yield f"extend{bits}_s", Rule((type,), partial(_extend_low_bits, low))
    for sign, extension in EXTENSIONS.items():
        yield f"extend_i32_{sign}", Rule((I32,), converting(extension, type))
        for real in (F32, F64):
            yield f"trunc_{real}_{sign}", Rule((real,), partial(_truncate, type, sign))
            yield f"trunc_sat_{real}_{sign}", Rule((real,), partial(saturate, type, sign))
    for real in (F32, F64):
        yield f"reinterpret_{real}", Rule((real,), converting(ops.BITCAST, type))


def _float_rules(type: Type) -> Rows:
    yield from lanewise(type)
    yield "demote_f64", Rule((F64,), converting(ops.FCONVERT, type))
    yield "promote_f32", Rule((F32,), converting(ops.FCONVERT, type))
    for integer in (I32, I64):
        yield f"reinterpret_{integer}", Rule((integer,), converting(ops.BITCAST, type))
        for sign, code in TO_FLOAT.items():
            yield f"convert_{integer}_{sign}", Rule((integer,), converting(code, type))


def scalar_rules() -> Rows:
    for type in (I32, I64, F32, F64):
        for verb, rule in _float_rules(type) if type.is_float else _integer_rules(type):
            yield f"{type}.{verb}", rule
