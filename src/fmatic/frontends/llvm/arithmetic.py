"""Arithmetic, comparisons and conversions."""

from __future__ import annotations

from functools import partial

from fmatic.frontends.formulas import compare_floats
from fmatic.frontends.halves import on_the_way_to_half
from fmatic.frontends.llvm.types import Simple
from fmatic.frontends.llvm.values import Emitter, Operand
from fmatic.ir import ops
from fmatic.ir.core import Constant, Flags, Value, constant, known_int
from fmatic.ir.ops import Opcode
from fmatic.ir.terms import on_values
from fmatic.ir.types import BOOL, PTR

# The flags that an exact operation gets if it has none, so that its neighbours' flags decide.
# Producers leave them off `fneg`, and before LLVM 20 could not put them on `fpext`.
_TRANSPARENT = Flags.CONTRACT | Flags.REASSOC

REAL = {"fadd": ops.FADD, "fsub": ops.FSUB, "fmul": ops.FMUL, "fdiv": ops.FDIV, "frem": ops.MATH}
WHOLE = {
    code.name: code
    for code in (
        *(ops.ADD, ops.SUB, ops.MUL, ops.SDIV, ops.SREM, ops.UDIV, ops.UREM),
        *(ops.AND, ops.OR, ops.XOR, ops.SHL, ops.LSHR, ops.ASHR),
    )
}
CASTS = frozenset(
    (
        *("trunc", "zext", "sext", "fptrunc", "fpext", "fptosi", "fptoui", "sitofp", "uitofp"),
        *("ptrtoint", "ptrtoaddr", "inttoptr", "bitcast"),
    )
)

_BITWISE = (ops.AND, ops.OR, ops.XOR)
_SIGNED = (ops.SDIV, ops.SREM, ops.ASHR, ops.SMIN, ops.SMAX)
_ORDERINGS = {"slt": ops.SLT, "sle": ops.SLE, "ult": ops.ULT, "ule": ops.ULE}


def real(e: Emitter, name: str, a: Operand, b: Operand) -> Value:
    if name == "fsub" and a.value is constant(a.value.type, -0.0):
        return negated(e, b)  # as LLVM wrote it before it had `fneg`; it lets a NaN have any sign
    attr = "fmod" if name == "frem" else None
    return e.widened(partial(e.real, REAL[name], attr=attr), (a.value, b.value))


def negated(e: Emitter, operand: Operand) -> Value:
    return e.widened(partial(e.apply, ops.FNEG, flags=e.flags or _TRANSPARENT), [operand.value])


def whole(e: Emitter, code: Opcode, a: Operand, b: Operand) -> Value:
    if code is ops.XOR and known_int(b.value) == -1 and a.simple.width == a.value.type.bits > 1:
        # This is how LLVM writes the `-1 - i` of a reversed subscript.
        return e.apply(ops.SUB, b.value, a.value, flags=Flags.NSW)
    if code in _BITWISE:
        return e.apply(code, a.value, b.value)
    read = e.signed if code in _SIGNED else e.unsigned
    x, y = read(a), read(b)
    if code.effect is ops.Effect.PARTIAL:
        y = _safe_divisor(e, x, y, signed=code in _SIGNED)
    fills = a.simple.width == x.type.bits
    return e.truncated(e.real(code, x, y) if fills else e.apply(code, x, y), a.simple)


def _safe_divisor(e: Emitter, dividend: Value, divisor: Value, *, signed: bool) -> Value:
    """A division that LLVM leaves undefined gives some number, and does not end the process."""
    if isinstance(divisor, Constant) and {0, -1}.isdisjoint(divisor.values):
        return divisor
    faults = e.integer(ops.EQ, divisor, 0)
    if signed:
        least = e.integer(ops.EQ, dividend, 1 << dividend.type.bits - 1)
        faults = e.apply(ops.OR, faults, e.apply(ops.AND, least, e.integer(ops.EQ, divisor, -1)))
    return e.select(faults, constant(divisor.type, 1), divisor)


def compare_whole(e: Emitter, predicate: str, a: Operand, b: Operand) -> Value:
    if predicate in ("eq", "ne"):
        return e.apply(ops.named(predicate), a.value, b.value)
    if "g" in predicate:
        predicate, a, b = predicate.replace("g", "l"), b, a
    read = e.signed if predicate[0] == "s" else e.unsigned
    return e.apply(_ORDERINGS[predicate], read(a), read(b))


def compare_real(e: Emitter, predicate: str, a: Value, b: Value) -> Value:
    return e.widened(partial(on_values(partial(compare_floats, predicate)), e), (a, b))


def cast(e: Emitter, name: str, operand: Operand, type: Simple) -> Value:
    value, held = operand.value, type.held
    if name in ("fpext", "fptrunc"):
        flags = e.flags or (_TRANSPARENT if name == "fpext" else e.flags)
        return e.convert(ops.FCONVERT, value, held, flags)
    if name in ("sitofp", "uitofp"):
        value = e.signed(operand) if name == "sitofp" else e.unsigned(operand)
        if held.bits != 16:
            return e.convert(ops.named(name), value, held)
        wide = on_the_way_to_half(e, value, held.element, name == "sitofp")
        return e.convert(ops.FCONVERT, wide, held)
    if name in ("fptosi", "fptoui"):
        container = e.unsigned(Operand(type, [constant(held, 0)])).type
        return e.truncated(
            e.widened(lambda x: e.convert(ops.named(name), x, container), [value]), type
        )
    if name == "bitcast":
        return e.reinterpreted(operand, type)
    if value.type.element is BOOL and held is not PTR:
        return e.truncated(e.convert(ops.SEXT if name == "sext" else ops.ZEXT, value, held), type)
    if name == "sext":
        return e.truncated(e.resized(e.signed(operand), held.element, ops.SEXT), type)
    if name == "trunc" and e.flags and type.width == held.bits > 1:
        return e.convert(ops.NARROW, value, held, e.flags)
    return e.truncated(e.unsigned(operand), type)
