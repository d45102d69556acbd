"""Estimates the registers that a kernel's thread needs. The driver allocates them."""

from __future__ import annotations

from fmatic.ir import ops
from fmatic.ir.core import Function, Op, Region, Value
from fmatic.ir.types import BOOL
from fmatic.machine.gpu import CARDS, MOST_REGISTERS, REGISTER_FILE, WORD, Kernel

_OVERHEAD = 16  # for the parts of divisions, addresses and 64-bit comparisons
_LEAST_LIMIT = 64  # below this, more warps gain less than the loads that each could have in flight
_RESERVED = 1 << 10  # bytes of shared memory that the driver keeps for each block
_MOST_BLOCKS = 32  # on a multiprocessor


def registers(function: Function) -> int:
    """The most words that are live at once, in the order of the IR."""
    counter = _Pressure(set(function.params))
    counter.region(function.body, set())
    return min(counter.most + _OVERHEAD, MOST_REGISTERS)


def resident_blocks(kernel: Kernel) -> int:
    """How many blocks the allocator is told to leave room for.

    Told nothing, it saves registers by making each load wait for the one before.
    """
    if kernel.resident:
        return kernel.resident
    limit = max(_LEAST_LIMIT, registers(kernel.function) * 3 // 2)
    fitting = max(card.shared for card in CARDS.values()) // (
        sum(kernel.shared.values()) + _RESERVED
    )
    return max(1, min(_MOST_BLOCKS, fitting, REGISTER_FILE // (limit * kernel.launch.threads)))


class _Pressure:
    def __init__(self, free: set[Value]) -> None:
        self.free = free  # values that take no register of a thread's own
        self.most = 0

    def _words(self, value: Value) -> int:
        return (
            0
            if value.type.element is BOOL
            else value.type.lanes * -(-value.type.element.size // WORD)
        )

    def _takes_register(self, value: Value) -> bool:
        """Formulas of the parameters are kept once for the whole warp."""
        return type(value) is Value and value not in self.free

    def region(self, region: Region, after: set[Value]) -> set[Value]:
        """Gives what is live at its start."""
        for op in region.ops:
            if op.code.effect in (ops.Effect.PURE, ops.Effect.PARTIAL) and not any(
                map(self._takes_register, op.operands)
            ):
                self.free.update(op.results)
        live = set(after)
        words = sum(map(self._words, live))
        for op in reversed(region.ops):
            words -= sum(self._words(value) for value in op.results if value in live)
            live.difference_update(op.results)
            new = {value for value in self._used(op, live) if self._takes_register(value)} - live
            live |= new
            words += sum(map(self._words, new))
            self.most = max(self.most, words)
        return live - set(region.params)

    def _used(self, op: Op, live: set[Value]) -> set[Value]:
        used = set(op.operands)
        if op.code in (ops.FOR, ops.LOOP):  # what a loop uses stays live all through it
            inside = list(op.regions[0].walk())
            own = {x for each in (op, *inside) for region in each.regions for x in region.params}
            own.update(x for each in inside for x in each.results)
            live = live | {
                x
                for each in inside
                for x in each.operands
                if x not in own and self._takes_register(x)
            }
        for region in op.regions:
            used |= self.region(region, live)
        return used
