"""The instructions that neither branch nor call. Each reads its operands and gives its result."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial

from fmatic.frontends.flags import KEYWORDS
from fmatic.frontends.llvm import arithmetic, wide
from fmatic.frontends.llvm.operands import Operands
from fmatic.frontends.llvm.routines import atomics
from fmatic.frontends.llvm.types import POINTER, Array, Struct, Type
from fmatic.frontends.llvm.values import Operand
from fmatic.ir import ops
from fmatic.ir.core import STRICT, Flags, Value, constant, known_int
from fmatic.ir.types import I64, PTR

MODIFIERS = {
    **KEYWORDS,
    "disjoint": Flags.NSW,
    **dict.fromkeys(("nuw", "nusw", "exact", "nneg", "samesign", "inbounds", "volatile"), STRICT),
}
# What an instruction is the same as, given a promise. Addresses are analysed as signed sums.
SYNONYMS = {
    ("or", "disjoint"): "add",
    ("zext", "nneg"): "sext",
    ("uitofp", "nneg"): "sitofp",
    ("icmp", "samesign"): "icmp samesign",
    ("load", "volatile"): "load volatile",
    ("store", "volatile"): "store volatile",
}


def _load(volatile: bool, o: Operands) -> Sequence[Value]:
    if o.words.accept("atomic"):
        return atomics.load(o)
    type = o.words.type()
    return o.emitter.read(type, o.next_typed().value, volatile=volatile)


def _store(volatile: bool, o: Operands) -> Sequence[Value]:
    if o.words.accept("atomic"):
        return atomics.store(o)
    operand = o.typed()
    o.emitter.write(o.next_typed().value, operand, volatile=volatile)
    return []


def _compare_whole(same_sign: bool, o: Operands) -> Sequence[Value]:
    predicate = o.words.take()
    predicate = predicate.replace("u", "s") if same_sign else predicate
    return [wide.compare(o.emitter, predicate, *o.pair())]


def _compare_real(o: Operands) -> Sequence[Value]:
    predicate = o.words.take()
    a, b = o.pair()
    return [arithmetic.compare_real(o.emitter, predicate, a.value, b.value)]


def _select(o: Operands) -> Sequence[Value]:
    condition, chosen, other = o.typed().value, o.next_typed(), o.next_typed()
    pairs = zip(chosen.values, other.values, strict=True)
    return [o.emitter.select(condition, a, b) for a, b in pairs]


def _lane(index: Operand, vector: Value) -> int | None:
    """A constant lane. One past the end gives poison, so any will do."""
    number = known_int(index.value)
    return None if number is None else number % (1 << index.simple.width) % vector.type.lanes


def _extract_element(o: Operands) -> Sequence[Value]:
    e, vector, index = o.emitter, o.typed(), o.next_typed()
    lane = _lane(index, vector.value)
    item = e.extract(vector.value, lane or 0)
    for other in range(1, vector.value.type.lanes) if lane is None else ():
        is_there = e.integer(ops.EQ, e.resized(index.value, I64), other)
        item = e.select(is_there, e.extract(vector.value, other), item)
    return [e.convert(ops.BITCAST, item, PTR) if vector.simple.item is POINTER else item]


def _insert_element(o: Operands) -> Sequence[Value]:
    e, vector, item, index = o.emitter, o.typed().value, o.next_typed().value, o.next_typed()
    item = e.convert(ops.BITCAST, item, vector.type.element)
    lane, lanes = _lane(index, vector), vector.type.lanes
    if lane is not None:
        return [e.insert(vector, item, lane)]
    wanted = e.splat(e.resized(index.value, I64), lanes)
    is_there = e.apply(ops.EQ, wanted, constant(wanted.type, list(range(lanes))))
    return [e.select(is_there, e.splat(item, lanes), vector)]


def _shuffle(o: Operands) -> Sequence[Value]:
    e, words, a, b = o.emitter, o.words, o.typed().value, o.next_typed().value
    words.expect(",")
    lanes = words.type().leaves[0][1].held.lanes
    picks = [0] * lanes
    if words.accept("<"):
        for lane in words.items(">"):
            words.take()
            word = words.take()
            picks[lane] = int(word) if word.isdigit() else -1
    if a.type.lanes == 1:
        return [e.from_lanes([b if pick == 1 else a for pick in picks])]
    if len(set(picks) - {-1}) == 1 and max(picks) == 0:
        return [e.splat(e.extract(a, 0), lanes)]
    return [e.shuffle(a, b, picks)]


def _part(o: Operands, type: Type) -> slice:
    """Which of an aggregate's leaves the indices select."""
    start = 0
    while o.more():
        index = int(o.words.take())
        if isinstance(type, Struct):
            start += sum(len(field.leaves) for _, field in type.fields[:index])
        elif isinstance(type, Array):
            start += index * len(type.item.leaves)
        _, type = type.member(index)
    return slice(start, start + len(type.leaves))


def _extract_value(o: Operands) -> Sequence[Value]:
    aggregate = o.typed()
    return aggregate.values[_part(o, aggregate.type)]


def _insert_value(o: Operands) -> Sequence[Value]:
    aggregate, item = o.typed(), o.next_typed()
    values = list(aggregate.values)
    values[_part(o, aggregate.type)] = item.values
    return values


def _real(name: str, o: Operands) -> Sequence[Value]:
    return [arithmetic.real(o.emitter, name, *o.pair())]


def _whole(name: str, o: Operands) -> Sequence[Value]:
    return wide.whole(o.emitter, name, *o.pair())


def _cast(name: str, o: Operands) -> Sequence[Value]:
    return o.cast(name)


INSTRUCTIONS: dict[str, Callable[[Operands], Sequence[Value]]] = {
    **{name: partial(_real, name) for name in arithmetic.REAL},
    **{name: partial(_whole, name) for name in arithmetic.WHOLE},
    **{name: partial(_cast, name) for name in arithmetic.CASTS},
    "fneg": lambda o: [arithmetic.negated(o.emitter, o.typed())],
    "icmp": partial(_compare_whole, False),
    "icmp samesign": partial(_compare_whole, True),
    "fcmp": _compare_real,
    "select": _select,
    "freeze": lambda o: o.typed().values,
    "load": partial(_load, False),
    "load volatile": partial(_load, True),
    "store": partial(_store, False),
    "store volatile": partial(_store, True),
    "atomicrmw": atomics.read_modify_write,
    "cmpxchg": atomics.compare_exchange,
    "fence": atomics.fence,
    "getelementptr": lambda o: [o.address()],
    "extractelement": _extract_element,
    "insertelement": _insert_element,
    "shufflevector": _shuffle,
    "extractvalue": _extract_value,
    "insertvalue": _insert_value,
}
