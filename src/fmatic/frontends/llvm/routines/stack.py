"""Memory from an `alloca` of a run-time size, where it cannot be a buffer of one region.

The blocks come from the heap and form a list, whose head stands for the stack pointer.
"""

from __future__ import annotations

from fmatic.ir import ops
from fmatic.ir.builder import Builder
from fmatic.ir.core import Site, Symbol, Value, constant
from fmatic.ir.ops import BUFFER_ALIGNMENT
from fmatic.ir.types import PTR

_NULL = constant(PTR, 0)
_LINK = 8  # bytes at the start of a block, which lead to the one before
_LARGEST = 1 << 62


class Stack:
    def __init__(self, b: Builder) -> None:
        self.b = b
        self.head = b.buffer(_LINK)
        b.store(self.head, _NULL)

    def allocate(self, size: Value) -> Value:
        b = self.b
        padded = b.add(b.integer(ops.UMIN, size, _LARGEST), _LINK + BUFFER_ALIGNMENT)
        (block,) = b.call(Symbol("malloc"), [padded], [PTR])
        site = Site("MemoryError", "there is no memory for a local array", b.location)
        b.check(b.apply(ops.NE, block, _NULL), site)
        b.store(block, self.save())
        b.store(self.head, block)
        return b.aligned(b.offset(block, _LINK), BUFFER_ALIGNMENT)

    def save(self) -> Value:
        return self.b.load(PTR, self.head)

    def restore(self, saved: Value = _NULL) -> None:
        b, loop = self.b, self.b.loop()
        with b.inside(loop.regions[0]):
            block = self.save()
            with b.when(b.apply(ops.NE, block, saved)):
                b.store(self.head, b.load(PTR, block))
                b.call(Symbol("free"), [block])
                b.jump(loop)
