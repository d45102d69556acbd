"""The intrinsics that touch memory."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from functools import partial

from fmatic.frontends.llvm.types import Type, simple
from fmatic.frontends.llvm.values import Emitter, Intrinsic, Operand
from fmatic.ir import ops, types
from fmatic.ir.core import (
    Access,
    Constant,
    Loop,
    Symbol,
    Value,
    constant,
    constant_from_bytes,
    i64,
    known_int,
)
from fmatic.ir.types import F32, F64, I32, I64, INTEGERS, PTR, vector

_LARGEST_INLINE = 512  # bytes; the C library moves more than this
_LARGEST_LOOP = 1 << 16
_FLOATS = {4: F32, 8: F64}  # by their alignment
_WIDEST_PIECE = 32
_LARGEST_RECORD = 64  # bytes, moved as 8-byte fields so that a local struct can become values


def _pieces(size: int) -> Iterator[tuple[int, types.Type]]:
    start, width = 0, _WIDEST_PIECE if size > _LARGEST_RECORD else 8
    while start < size:
        while start + width > size:
            width //= 2
        yield start, INTEGERS.get(8 * width) or vector(I64, width // 8)
        start += width


def copy(e: Emitter, destination: Value, source: Value, size: Value, name: str = "memcpy") -> None:
    count = known_int(size)
    if count is None or not 0 <= count <= _LARGEST_INLINE:
        e.call(Symbol(name), (destination, source, size))
        return
    for start, value in [(start, e.load(type, source, start)) for start, type in _pieces(count)]:
        e.store(destination, value, start)


def _as_loop(
    e: Emitter, size: Value, destination: Operand, item: Callable[[types.Type, Value], Value]
) -> bool:
    """LLVM makes calls of loops that clear or copy floats. As loops again, they can be planned."""
    type, known = _FLOATS.get(min(destination.alignment, 8)), known_int(size)
    root = destination.value.op
    if type is None or (root and root.code is ops.BUFFER and (known or 0) <= _LARGEST_INLINE):
        return False
    count = _quotient(e, size, type.size)
    if count is None or (known is not None and not _LARGEST_RECORD < known <= _LARGEST_LOOP):
        return False
    with e.inside(e.for_(count, (), Loop(disjoint=True)).regions[0]) as (index,):
        distance = e.mul(index, type.size)
        e.store(e.offset(destination.value, distance), item(type, distance))
    return True


def _quotient(e: Emitter, size: Value, unit: int) -> Value | None:
    """Where `size` is plainly a multiple of `unit`."""
    known, op = known_int(size), size.op
    if known is not None:
        return None if known % unit else i64(known // unit)
    factor = known_int(op.operands[1]) if op and op.code in (ops.SHL, ops.MUL) else None
    if op is None or factor is None:
        return None
    factor = 1 << factor % 64 if op.code is ops.SHL else factor
    return None if factor % unit else e.mul(op.operands[0], factor // unit)


def _size(e: Emitter, operand: Operand) -> Value:
    return e.resized(operand.value, I64)


def _move(name: str, e: Emitter, result: Type, arguments: Sequence[Operand]) -> list[Value]:
    destination, source, size, volatile = arguments
    if known_int(volatile.value):  # a call is never dropped or reordered
        e.call(Symbol(name), (destination.value, source.value, _size(e, size)))
    elif name == "memmove" or not _as_loop(
        e, _size(e, size), destination, lambda type, at: e.load(type, e.offset(source.value, at))
    ):
        copy(e, destination.value, source.value, _size(e, size), name)
    return []


def _set(e: Emitter, result: Type, arguments: Sequence[Operand]) -> list[Value]:
    destination, byte, _, volatile = (argument.value for argument in arguments)
    size = _size(e, arguments[2])
    count = known_int(size)
    if known_int(byte) == known_int(volatile) == 0 and _as_loop(
        e, size, arguments[0], lambda type, _: constant(type, 0)
    ):
        return []
    is_small = count is not None and 0 <= count <= _LARGEST_INLINE
    if not is_small or known_int(volatile) or not isinstance(byte, Constant):
        e.call(Symbol("memset"), (destination, e.resized(byte, I32), size))
        return []
    for start, type in _pieces(count or 0):
        e.store(destination, constant_from_bytes(type, byte.data * type.size), start)
    return []


def _masked_load(e: Emitter, result: Type, arguments: Sequence[Operand]) -> list[Value]:
    pointer, mask, other = (argument.value for argument in arguments)
    loaded = e.op(ops.MASKED_LOAD, (pointer, mask), (other.type,), Access()).result
    return [e.select(mask, loaded, other)]


def _masked_store(e: Emitter, result: Type, arguments: Sequence[Operand]) -> list[Value]:
    value, pointer, mask = (argument.value for argument in arguments)
    e.op(ops.MASKED_STORE, (pointer, value, mask), (), Access())
    return []


def _gather(e: Emitter, result: Type, arguments: Sequence[Operand]) -> list[Value]:
    """Lane by lane, because the addresses need not lie in one array."""
    lanes = []
    for address, wanted, other in zip(*(e.lanes(a.value) for a in arguments), strict=True):
        branch = e.if_(wanted, [other.type])
        with e.inside(branch.regions[0]):
            e.yield_(e.load(simple(result).held.element, e.convert(ops.BITCAST, address, PTR)))
        with e.inside(branch.regions[1]):
            e.yield_(other)
        lanes.append(branch.result)
    return [e.from_lanes(lanes)]


def _scatter(e: Emitter, result: Type, arguments: Sequence[Operand]) -> list[Value]:
    for value, address, wanted in zip(*(e.lanes(a.value) for a in arguments), strict=True):
        with e.when(wanted):
            e.store(e.convert(ops.BITCAST, address, PTR), value)
    return []


def _prefetch(e: Emitter, result: Type, arguments: Sequence[Operand]) -> list[Value]:
    e.op(ops.PREFETCH, (arguments[0].value,), (), Access())
    return []


def _load_relative(e: Emitter, result: Type, arguments: Sequence[Operand]) -> list[Value]:
    """The table's entries have been made whole pointers, and so lie twice as far apart."""
    return [e.load(PTR, e.offset(arguments[0].value, e.mul(e.index(arguments[1]), 2)))]


def _object_size(e: Emitter, result: Type, arguments: Sequence[Operand]) -> list[Value]:
    """Unknown, which is the least or greatest size as the second argument asks."""
    unknown = i64(0 if known_int(arguments[1].value) else -1)
    return [e.truncated(unknown, simple(result))]


ACCESSES: dict[str, Intrinsic] = {
    "memcpy": partial(_move, "memcpy"),
    "memmove": partial(_move, "memmove"),
    "memset": _set,
    "masked.load": _masked_load,
    "masked.store": _masked_store,
    "masked.gather": _gather,
    "masked.scatter": _scatter,
    "prefetch": _prefetch,
    "load.relative": _load_relative,
    "objectsize": _object_size,
}

# These say something to an optimiser or a debugger, and nothing about what the program computes.
IGNORED = frozenset(
    (
        *("lifetime.start", "lifetime.end", "invariant.start", "invariant.end", "assume", "dbg"),
        *("experimental.noalias.scope.decl", "sideeffect", "donothing", "var.annotation"),
        *("stacksave", "stackrestore", "va_end", "fake.use", "pseudoprobe"),
    )
)
