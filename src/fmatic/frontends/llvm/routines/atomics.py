"""Atomic instructions, from volatile accesses and one compare-and-swap of an aligned word.

Each has at least the ordering that it asks for, and an update is always sequentially consistent.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence

from fmatic.frontends.llvm import arithmetic
from fmatic.frontends.llvm.operands import Operands
from fmatic.frontends.llvm.routines.intrinsics import INTRINSICS
from fmatic.frontends.llvm.types import POINTER, Simple, integer, simple
from fmatic.frontends.llvm.values import Emitter, Operand
from fmatic.ir import ops
from fmatic.ir.core import Access, Value, i64
from fmatic.ir.errors import CompileError
from fmatic.ir.types import I64

_WORD = 8
_RELAXED = "unordered", "monotonic"
_EXTREMES = {"max": "smax", "min": "smin", "umax": "umax", "umin": "umin"}
_EXTREMES |= {"fmax": "maxnum", "fmin": "minnum", "fmaximum": "maximum", "fminimum": "minimum"}


def _is_relaxed(o: Operands) -> bool:
    return any(word in o.words.words for word in _RELAXED)


def _scalar(type: Simple) -> Simple:
    if type.item is not None or type.width != 8 * type.size:
        raise CompileError(f"an atomic access of the type `{type}` is not supported")
    return type


def load(o: Operands) -> Sequence[Value]:
    o.words.accept("volatile")
    type = _scalar(simple(o.words.type()))
    values = o.emitter.read(type, o.next_typed().value, volatile=True)
    if not _is_relaxed(o):
        o.emitter.op(ops.DRAIN)
    return values


def store(o: Operands) -> Sequence[Value]:
    o.words.accept("volatile")
    operand, pointer = o.typed(), o.next_typed().value
    if _is_relaxed(o):
        o.emitter.write(pointer, operand, volatile=True)
    else:
        _update(o.emitter, pointer, operand.simple, lambda old: operand.value)
    return []


def fence(o: Operands) -> Sequence[Value]:
    """One of the two is a full barrier on each CPU."""
    e = o.emitter
    e.op(ops.DRAIN)
    e.op(ops.COMPARE_SWAP, (e.buffer(_WORD), i64(0), i64(0)), (I64,))
    return []


def read_modify_write(o: Operands) -> Sequence[Value]:
    e, name = o.emitter, o.words.take()
    pointer, operand = o.typed().value, o.next_typed()

    def change(value: Value) -> Value:
        old = Operand(operand.type, [value])
        if name in arithmetic.REAL:
            return arithmetic.real(e, name, old, operand)
        if name in arithmetic.WHOLE:
            return arithmetic.whole(e, arithmetic.WHOLE[name], old, operand)
        if name in _EXTREMES:
            return INTRINSICS[_EXTREMES[name]](e, old.type, [old, operand])[0]
        if name == "nand":
            return e.invert(e.apply(ops.AND, value, operand.value))
        if name != "xchg":
            raise CompileError(f"`atomicrmw {name}` is not supported")
        return operand.value

    return [_update(e, pointer, operand.simple, change)]


def compare_exchange(o: Operands) -> Sequence[Value]:
    e = o.emitter
    o.words.modifiers(("weak", "volatile"))
    pointer, expected, new = o.typed().value, o.next_typed(), o.next_typed()

    def matches(old: Value) -> Value:
        return e.apply(ops.EQ, old, expected.value)

    old = _update(e, pointer, new.simple, lambda old: e.select(matches(old), new.value, old))
    return [old, matches(old)]


def _update(e: Emitter, pointer: Value, type: Simple, change: Callable[[Value], Value]) -> Value:
    """Gives the old value. The other bytes of its word are written back as they were."""
    bits = simple(integer(_scalar(type).width))
    start = e.integer(ops.AND, e.unsigned(Operand(POINTER, [pointer])), _WORD - type.size)
    word, shift = e.offset(pointer, e.sub(0, start)), e.mul(start, 8)
    loop = e.loop(e.op(ops.LOAD, (word,), (I64,), Access(volatile=True)).results, [type.held])
    with e.inside(loop.regions[0]) as (seen,):
        old = e.truncated(e.apply(ops.LSHR, seen, shift), bits)
        value = e.convert(ops.BITCAST, old, type.held)
        flipped = e.apply(ops.XOR, old, e.convert(ops.BITCAST, change(value), bits.held))
        new = e.apply(ops.XOR, seen, e.apply(ops.SHL, e.resized(flipped, I64), shift))
        found = e.op(ops.COMPARE_SWAP, (word, seen, new), (I64,)).result
        with e.when(e.apply(ops.NE, found, seen)):
            e.jump(loop, found)
        e.yield_(value)
    return loop.result
