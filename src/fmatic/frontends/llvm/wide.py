"""Integers of 65 to 128 bits, in two words. LLVM makes them unasked, to sum a series."""

from __future__ import annotations

from fmatic.frontends.llvm import arithmetic
from fmatic.frontends.llvm.abi import call_routine
from fmatic.frontends.llvm.types import WORD, Type, Wide, integer, simple
from fmatic.frontends.llvm.values import Emitter, Operand
from fmatic.ir import ops
from fmatic.ir.core import Symbol, Value, i64
from fmatic.ir.errors import CompileError
from fmatic.ir.types import I64

_WHOLE = integer(128)
# The compiler's run-time library has these.
_DIVISIONS = {"sdiv": "__divti3", "udiv": "__udivti3", "srem": "__modti3", "urem": "__umodti3"}
_CONVERSIONS = {
    "sitofp": "__floatti{}",
    "uitofp": "__floatunti{}",
    "fptosi": "__fix{}ti",
    "fptoui": "__fixuns{}ti",
}
_MODES = {"float": "sf", "double": "df"}

Pair = tuple[Value, Value]  # the low word and the high one


def _extended(e: Emitter, operand: Operand, *, signed: bool) -> Pair:
    """Any scalar integer, in 128 bits."""
    *low, top = operand.values
    last = Operand(operand.type.leaves[-1][1], [top])
    top = e.index(last) if signed else e.resized(e.unsigned(last), I64)
    return (low[0], top) if low else (top, _fill(e, top, signed))


def _fill(e: Emitter, word: Value, signed: bool) -> Value:
    return e.integer(ops.ASHR, word, 63) if signed else i64(0)


def _truncated(e: Emitter, pair: Pair, type: Type) -> list[Value]:
    return [e.truncated(word, leaf) for word, (_, leaf) in zip(pair, type.leaves, strict=False)]


def _routine(
    e: Emitter, name: str, operands: list[Operand], type: Type, signed: bool
) -> list[Value]:
    arguments = [
        Operand(_WHOLE, _extended(e, x, signed=signed)) if isinstance(x.type, Wide) else x
        for x in operands
    ]
    if not isinstance(type, Wide):
        return call_routine(e, Symbol(name), arguments, type)
    low, high = call_routine(e, Symbol(name), arguments, _WHOLE)
    return _truncated(e, (low, high), type)


def cast(e: Emitter, name: str, operand: Operand, type: Type) -> list[Value]:
    if not (isinstance(operand.type, Wide) or isinstance(type, Wide)):
        return [arithmetic.cast(e, name, operand, simple(type))]
    mode = _MODES.get(type.text) or _MODES.get(operand.type.text)
    if name in _CONVERSIONS and mode:
        return _routine(e, _CONVERSIONS[name].format(mode), [operand], type, name == "sitofp")
    if (
        name == "bitcast"
        and operand.type.size == type.size
        and "i128" in (type.text, operand.type.text)
    ):
        return e.recast(operand, type)
    if name not in ("zext", "sext", "trunc"):
        raise CompileError(f"`{name}` from `{operand.type}` to `{type}` is not supported")
    return _truncated(e, _extended(e, operand, signed=name == "sext"), type)


def whole(e: Emitter, name: str, a: Operand, b: Operand) -> list[Value]:
    code = arithmetic.WHOLE[name]
    if not isinstance(a.type, Wide):
        return [arithmetic.whole(e, code, a, b)]
    if code.effect is ops.Effect.PARTIAL:
        return _routine(e, _DIVISIONS[name], [a, b], a.type, name[0] == "s")
    (x0, x1), (y0, y1) = _extended(e, a, signed=code is ops.ASHR), _extended(e, b, signed=False)
    if code in (ops.SHL, ops.LSHR, ops.ASHR):
        return _truncated(e, _shifted(e, code, x0, x1, y0), a.type)
    low = e.apply(code, x0, y0)
    if code is ops.MUL:
        high = e.add(e.apply(ops.UMUL_HIGH, x0, y0), e.add(e.mul(x0, y1), e.mul(x1, y0)))
    else:
        high = e.apply(code, x1, y1)
    if code in (ops.ADD, ops.SUB):
        wrapped = e.apply(ops.ULT, *((low, x0) if code is ops.ADD else (x0, y0)))
        high = e.apply(code, high, e.resized(wrapped, I64))
    return _truncated(e, (low, high), a.type)


def _shifted(e: Emitter, code: ops.Opcode, low: Value, high: Value, count: Value) -> Pair:
    """Bits move from the first word into the second, or replace it if the count is 64 or more."""
    left = code is ops.SHL
    first, second = (low, high) if left else (high, low)
    on, back = (ops.SHL, ops.LSHR) if left else (ops.LSHR, ops.SHL)
    part = e.integer(ops.AND, count, 63)
    crossing = e.apply(back, e.integer(back, first, 1), e.integer(ops.XOR, part, 63))
    near, moved = e.integer(ops.ULT, count, 64), e.apply(code, first, part)
    second = e.apply(ops.SELECT, near, e.apply(ops.OR, e.apply(on, second, part), crossing), moved)
    first = e.apply(ops.SELECT, near, moved, _fill(e, first, code is ops.ASHR))
    return (first, second) if left else (second, first)


def compare(e: Emitter, predicate: str, a: Operand, b: Operand) -> Value:
    if not isinstance(a.type, Wide):
        return arithmetic.compare_whole(e, predicate, a, b)
    lows, highs = zip(*(_extended(e, x, signed=predicate[0] == "s") for x in (a, b)), strict=True)
    low, high = (
        arithmetic.compare_whole(e, test, *(Operand(WORD, [word]) for word in words))
        for test, words in ((predicate.replace("s", "u"), lows), (predicate, highs))
    )
    return e.apply(ops.SELECT, e.apply(ops.EQ, *highs), low, high)
