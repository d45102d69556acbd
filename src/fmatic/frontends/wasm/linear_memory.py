"""The instructions that touch the memory or the globals.

Every access is a `check` and then a plain load or store. Addresses are summed in 64 bits, so that
they cannot wrap.
"""

from __future__ import annotations

import re
from collections.abc import Callable
from functools import cache

from fmatic.frontends.wasm import state
from fmatic.frontends.wasm.arithmetic import EXTENSIONS, require
from fmatic.frontends.wasm.instructions import Reach
from fmatic.frontends.wasm.sections import PAGE, Sections
from fmatic.frontends.wasm.simd import MOVED_AS, shaped
from fmatic.frontends.wasm.stream import V128
from fmatic.ir import ops
from fmatic.ir.builder import Builder
from fmatic.ir.core import Symbol, Table, Value, constant, i64, known_int
from fmatic.ir.types import BOOL, I32, I64, INTEGERS, PTR, SCALARS, Type, vector

OUT_OF_BOUNDS = "out of bounds memory access"

_PAGE_BITS = PAGE.bit_length() - 1
_MEM_COMMIT, _PAGE_READWRITE = 0x1000, 0x04
_ACCESS = re.compile(r"(\w+)\.(load|store)(\d*)(?:x(\d))?_?(\w*)")


@cache
def _parts(name: str) -> tuple[bool, Type, Type, str]:
    """Whether an access loads, its type on the stack, its type in memory, and its suffix."""
    found = _ACCESS.fullmatch(name)
    assert found is not None
    owner, verb, bits, lanes, suffix = found.groups()
    type = stored = SCALARS.get(owner, V128)
    if lanes:
        type, stored = (vector(INTEGERS[n * int(bits)], int(lanes)) for n in (2, 1))
    elif bits and type is V128:
        type = MOVED_AS[int(bits)]
        stored = type.element
    elif bits:
        stored = INTEGERS[int(bits)]
    return verb == "load", type, stored, suffix


class Memory:
    """One function's view of its instance. `size` gives the memory's size at this point."""

    def __init__(
        self,
        sections: Sections,
        builder: Builder,
        pointers: dict[str, Value],
        size: Callable[[], Value],
    ) -> None:
        self.sections = sections
        self.b = builder
        self.pointers = pointers
        self.size = size

    def read_size(self) -> Value:
        return self.b.load(I64, self.pointers["state"], state.SIZE)

    def access(self, name: str, reach: Reach, stack: list[Value]) -> None:
        b, (loads, type, stored, suffix) = self.b, _parts(name)
        given = stack.pop() if suffix == "lane" or not loads else None
        start = b.add(self._unsigned(stack.pop()), reach.offset)
        place = self._checked(start, i64(stored.size))
        if given is None:
            stack.append(self._widened(b.load(stored, place), type, suffix))
        elif loads:
            stack.append(b.insert(shaped(b, given, type), b.load(stored, place), reach.lane))
        elif suffix == "lane":
            b.store(place, b.extract(shaped(b, given, type), reach.lane))
        else:
            b.store(place, given if stored is V128 else b.convert(ops.NARROW, given, stored))

    def _widened(self, value: Value, type: Type, suffix: str) -> Value:
        if suffix == "splat":
            return self.b.splat(value, type.lanes)
        if suffix == "zero":
            return self.b.insert(constant(type, 0), value, 0)
        return self.b.convert(EXTENSIONS[suffix], value, type) if suffix else value

    def _unsigned(self, value: Value) -> Value:
        known = known_int(value)
        return self.b.convert(ops.ZEXT, value, I64) if known is None else i64(known % (1 << 32))

    def _checked(self, start: Value, length: Value) -> Value:
        b, pages = self.b, self.sections.memory
        end = b.add(start, length)
        known = known_int(end)
        if known is None or pages is None or known > PAGE * pages.initial:
            require(b, b.apply(ops.SLE, end, self.size()), OUT_OF_BOUNDS)
        return b.offset(self.pointers["memory"], start)

    def pages(self) -> Value:
        return self.b.convert(ops.NARROW, self.b.integer(ops.LSHR, self.size(), _PAGE_BITS), I32)

    def grow(self, pages: Value) -> Value:
        """The whole capacity is reserved from the start, so the memory never moves."""
        b, home = self.b, self.pointers["state"]
        wanted = b.add(self.size(), b.mul(self._unsigned(pages), PAGE))
        fits = b.apply(ops.SLE, wanted, b.load(I64, home, state.CAPACITY))
        if self.sections.commits_pages:
            fits = self._committed(wanted, fits)
        b.store(home, b.apply(ops.SELECT, fits, wanted, self.size()), state.SIZE)
        return b.apply(ops.SELECT, fits, self.pages(), constant(I32, -1))

    def _committed(self, size: Value, fits: Value) -> Value:
        """Windows counts pages against its limit when they are committed, and may refuse."""
        b = self.b
        grows = b.if_(b.apply(ops.AND, fits, b.integer(ops.SLT, self.size(), size)), [BOOL])
        with b.inside(grows.regions[0]):
            operands = self.pointers["memory"], size, i64(_MEM_COMMIT), i64(_PAGE_READWRITE)
            b.yield_(b.integer(ops.NE, b.call(Symbol("VirtualAlloc"), operands, (I64,))[0], 0))
        with b.inside(grows.regions[1]):
            b.yield_(fits)
        return grows.result

    def fill(self, start: Value, byte: Value, length: Value) -> None:
        length = self._unsigned(length)
        place = self._checked(self._unsigned(start), length)
        self.b.call(Symbol("memset"), (place, byte, length), (PTR,))

    def copy(self, *operands: Value) -> None:
        start, source, length = map(self._unsigned, operands)
        self._move(start, self._checked(source, length), length)

    def initialise(self, segment: int, *operands: Value) -> None:
        b, (start, source, length) = self.b, map(self._unsigned, operands)
        left = b.load(I64, self.pointers["state"], state.segment_place(self.sections, segment))
        require(b, b.apply(ops.SLE, b.add(source, length), left), OUT_OF_BOUNDS)
        self._move(start, b.offset(Table(self.sections.segments[segment].data), source), length)

    def _move(self, start: Value, source: Value, length: Value) -> None:
        self.b.call(Symbol("memmove"), (self._checked(start, length), source, length), (PTR,))

    def drop(self, segment: int) -> None:
        self.b.store(self.pointers["state"], i64(0), state.segment_place(self.sections, segment))

    def get_global(self, index: int) -> Value:
        variable = self.sections.globals[index]
        if not variable.mutable:
            return variable.initial
        return self.b.load(variable.type, self.pointers["state"], state.global_place(index))

    def set_global(self, index: int, value: Value) -> None:
        self.b.store(self.pointers["state"], value, state.global_place(index))
