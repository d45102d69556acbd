"""Heap memory that can grow, and pass from one variable to another.

Each place in the source that needs such memory has one block, which it uses again each time that it
runs, and which is freed when the function leaves. A block's header lies in a small buffer, so that
its words usually become values. Memory passes between blocks by a swap of their headers' contents.
"""

from __future__ import annotations

from collections.abc import Sequence
from enum import IntEnum
from typing import TYPE_CHECKING

from fmatic.ir import ops
from fmatic.ir.core import Site, Symbol, Value, constant, i64
from fmatic.ir.types import I64, PTR, Type

if TYPE_CHECKING:
    from fmatic.frontends.python.values.emitter import Emitter

MOST_BYTES = 1 << 56
_LEAST_ITEMS = 8  # of a block that has any
_NULL = constant(PTR, 0)


class Word(IntEnum):
    DATA = 0
    OWNER = 1  # the address of the word that frees `DATA`
    CAPACITY = 2  # this and the next count items
    LENGTH = 3
    COUNTS = 4  # the first of a set's three

    @property
    def type(self) -> Type:
        return PTR if self < Word.CAPACITY else I64


_TYPES = (*(word.type for word in Word), I64, I64)


class Block:
    """`header` is that of one of `homes`: the blocks, by their serials, that it may be."""

    def __init__(self, header: Value, homes: frozenset[int]) -> None:
        self.header = header
        self.homes = homes
        self.serial = max(homes)

    def get(self, e: Emitter, word: Word) -> Value:
        return e.load(word.type, self.header, 8 * word)

    def set(self, e: Emitter, word: Word, value: Value) -> None:
        e.store(self.header, value, 8 * word)

    def reserve(self, e: Emitter, count: Value, size: int) -> None:
        """Makes room for `count` items of `size` bytes, and keeps those that it has."""
        capacity = self.get(e, Word.CAPACITY)
        site = Site("MemoryError", "there is no memory for a list or array to grow", e.location)
        branch = e.if_(e.apply(ops.SLE, count, capacity))
        branch.attr = site  # which makes the second arm rare
        with e.inside(branch.regions[0]):
            pass
        with e.inside(branch.regions[1]):
            e.check(e.integer(ops.SLE, count, MOST_BYTES // size), site)
            doubled = e.integer(ops.SMAX, e.add(capacity, capacity), _LEAST_ITEMS)
            wanted, owner = e.apply(ops.SMAX, count, doubled), self.get(e, Word.OWNER)
            (data,) = e.call(Symbol("realloc"), [e.load(PTR, owner), e.mul(wanted, size)], [PTR])
            e.check(e.apply(ops.NE, data, _NULL), site)
            e.store(owner, data)
            self.set(e, Word.DATA, data)
            self.set(e, Word.CAPACITY, wanted)


def new_block(e: Emitter) -> Block:
    with e.at(e.entry):
        block = Block(e.buffer(8 * len(_TYPES)), frozenset([e.next_serial()]))
        for place, type in enumerate(_TYPES):
            e.store(block.header, constant(type, 0), 8 * place)
        block.set(e, Word.OWNER, e.op(ops.OWNER, (), [PTR]).result)
    return block


def move(e: Emitter, moves: Sequence[tuple[Block, Block]]) -> None:
    """Gives each target the contents of its source, all at once. A source is left with junk."""
    needed = [(source, target) for source, target in moves if source.header is not target.header]
    staged = []
    for source, target in needed:
        if any(source.homes & other.homes for _, other in needed if other is not target):
            _swap(e, source, source := new_block(e))
        staged.append((source, target))
    for source, target in staged:
        _swap(e, source, target)


def _swap(e: Emitter, a: Block, b: Block) -> None:
    for place, type in enumerate(_TYPES):
        # An owner stays with its header, since the two may belong to different calls.
        words = [
            (x.get(e, Word.OWNER), 0) if place == Word.OWNER else (x.header, 8 * place)
            for x in (a, b)
        ]
        values = [e.load(type, *word) for word in words]
        for (pointer, offset), value in zip(words, values[::-1], strict=True):
            e.store(pointer, value, offset)


def clear_counts(e: Emitter, block: Block) -> None:
    for place in range(Word.LENGTH, len(_TYPES)):
        e.store(block.header, i64(0), 8 * place)
