"""mem2reg: turns small buffers that are only accessed at constant offsets into SSA values.

    t = buffer(1); t[0] = 0       s = 0
    for i in range(n):        →   for i in range(n):
        t[0] = t[0] + x[i]            s = s + x[i]

Each offset is a *slot*. A nested operation carries the slots that are written inside it, and
`simplify` later drops those that nobody reads, with the buffer itself.
"""

from __future__ import annotations

from collections.abc import Iterable
from itertools import pairwise

from fmatic.analysis.aliasing import Aliasing, Origin
from fmatic.ir import ops
from fmatic.ir.builder import Builder
from fmatic.ir.core import Function, Op, Region, Value, constant
from fmatic.ir.ops import Effect
from fmatic.ir.types import PTR, Type

_MOST_SLOTS = 128
_MOST_INDIRECTIONS = 4


class _Slot:
    __slots__ = ("buffer", "type", "value")

    def __init__(self, buffer: Value, type: Type) -> None:
        self.buffer = buffer
        self.type = type
        self.value: Value = constant(type, 0)  # at the point that the walk has reached


def promote_buffers(function: Function) -> None:
    # Promoting a buffer that holds another's address may show that the other does not escape.
    for _ in range(_MOST_INDIRECTIONS):
        slots = _find_slots(function)
        if slots:
            _Promoter(slots, function.body).region(function.body, None)
        if not any(slot.type is PTR for slot in slots.values()):
            break


def promote_variable(function: Function, pointer: Value, type: Type) -> None:
    """For a pass's own variable: an undefined pointer that is only loaded and stored."""
    accesses = (op for op in function.body.walk() if op.operands[:1] == (pointer,))
    slots = dict.fromkeys(accesses, _Slot(pointer, type))
    _Promoter(slots, function.body).region(function.body, None)


def _find_slots(function: Function) -> dict[Op, _Slot]:
    """The slot of each access to a buffer that can be promoted."""
    everything = list(function.body.walk())
    if not any(op.code is ops.BUFFER for op in everything):
        return {}
    aliasing = Aliasing(function)
    accesses: dict[Origin, list[Op]] = {}
    for op in everything:
        if op.code.effect is Effect.READ or op.code.effect is Effect.WRITE:
            origin = aliasing.origin(op.operands[0])
            if origin.is_buffer and not origin.exposed:
                accesses.setdefault(origin, []).append(op)
    slots: dict[Op, _Slot] = {}
    for origin, group in accesses.items():
        slots |= _divide(origin.pointer, group, aliasing)
    return slots


def _divide(buffer: Value, accesses: list[Op], aliasing: Aliasing) -> dict[Op, _Slot]:
    by_start: dict[int, _Slot] = {}
    slots = {}
    for op in accesses:
        place = aliasing.place(op)
        if (
            op.code not in (ops.LOAD, ops.STORE)
            or place.base.terms
            or place.base.root is not buffer
        ):
            return {}
        type = op.moved.type
        if place.start not in by_start:
            by_start[place.start] = _Slot(buffer, type)
        slots[op] = by_start[place.start]
        if slots[op].type.size != type.size or len(by_start) > _MOST_SLOTS:
            return {}
    overlaps = any(a + by_start[a].type.size > b for a, b in pairwise(sorted(by_start)))
    return {} if overlaps else slots


class _Promoter:
    def __init__(self, slots: dict[Op, _Slot], body: Region) -> None:
        self.slots = slots
        self.replaced: dict[Value, Value] = {}
        self.carried: dict[Op, list[_Slot]] = {}
        self._written_in([body])

    def _written_in(self, regions: Iterable[Region]) -> list[_Slot]:
        """In order of first store, and without the slots that live only inside."""
        written: list[_Slot] = []
        local = set()
        for op in (op for region in regions for op in region.ops):
            if op.regions:
                self.carried[op] = self._written_in(op.regions)
                written += self.carried[op]
            elif op.code is ops.BUFFER:
                local.add(op.result)
            elif op.code is ops.STORE and op in self.slots:
                written.append(self.slots[op])
        return [slot for slot in dict.fromkeys(written) if slot.buffer not in local]

    def region(self, region: Region, owner: Op | None) -> None:
        old, region.ops = region.ops, []
        builder = Builder(region)
        for op in old:
            op.operands = tuple(map(self.replaced.get, op.operands, op.operands))
            slot = self.slots.get(op)
            if slot is None:
                if op.regions:
                    self.nested(op)
                elif op.code is ops.JUMP or op.code is ops.YIELD:
                    target = op.attr or owner
                    assert target is not None
                    op.operands += tuple([slot.value for slot in self.carried[target]])
                region.ops.append(op)
            elif op.results:
                self.replaced[op.result] = builder.convert(ops.BITCAST, slot.value, op.result.type)
            else:
                slot.value = builder.convert(ops.BITCAST, op.operands[1], slot.type)

    def nested(self, op: Op) -> None:
        slots = self.carried[op]
        entry = tuple([slot.value for slot in slots])
        if op.code is ops.FOR or op.code is ops.LOOP:
            op.operands += entry
            entry = tuple([Value(slot.type) for slot in slots])
            op.regions[0].params += entry
        for region in op.regions:
            _assign(slots, entry)
            self.region(region, op)
        results = tuple([Value(slot.type, op) for slot in slots])
        op.results += results
        _assign(slots, results)


def _assign(slots: list[_Slot], values: tuple[Value, ...]) -> None:
    for slot, value in zip(slots, values, strict=True):
        slot.value = value
