"""Decodes a module's sections. Function bodies are only found here, and read when needed."""

from __future__ import annotations

import operator
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

from fmatic.frontends.wasm.instructions import read_instruction
from fmatic.frontends.wasm.stream import REFERENCE, FunctionType, Stream
from fmatic.ir.core import Constant, constant
from fmatic.ir.types import Type

PAGE = 1 << 16
MOST_PAGES = 1 << 16

_PREAMBLE = 8
_FUNCTION, _GLOBAL = 0, 3  # kinds of export
_HAS_MAXIMUM, _SHARED, _WIDE = 1, 2, 4  # flags of a memory or table
_PASSIVE, _NAMES_MEMORY = 1, 2  # flags of a data segment
_INACTIVE, _NAMES_TABLE, _EXPRESSIONS = 1, 2, 4  # flags of an element segment
_ARITHMETIC = {"add": operator.add, "sub": operator.sub, "mul": operator.mul}


class Global(NamedTuple):
    type: Type
    mutable: bool
    initial: Constant


class Segment(NamedTuple):
    data: bytes
    address: int | None  # None if it waits for `memory.init`
    offset: int  # in the module


class Elements(NamedTuple):
    """An active element segment. No supported instruction reads a table, but it must fit."""

    table: int
    end: int  # the index after its last element
    offset: int  # in the module


class Pages(NamedTuple):
    initial: int
    most: int


class Sections:
    """What a valid module declares."""

    def __init__(self, path: str, data: bytes) -> None:
        self.path = path
        self.data = data
        self.types: list[FunctionType] = []
        self.functions: list[FunctionType] = []
        self.bodies: list[int] = []  # where each starts
        self.memory: Pages | None = None
        self.globals: list[Global] = []
        self.segments: list[Segment] = []
        self.tables: list[int] = []  # the size of each
        self.elements: list[Elements] = []
        self.exported_functions: dict[str, int] = {}
        self.exported_globals: dict[str, int] = {}
        self.start: int | None = None
        self.commits_pages = False  # as it grows, which its loader asks for on Windows
        stream = self.stream(_PREAMBLE)
        while stream.position < len(data):
            kind, size = stream.byte(), stream.unsigned()
            end = stream.position + size
            if kind == _START:
                self.start = stream.unsigned()
            elif kind in _ENTRIES:
                for _ in range(stream.unsigned()):
                    _ENTRIES[kind](self, stream)
            stream.position = end

    def stream(self, position: int) -> Stream:
        return Stream(self.path, self.data, position)

    def _type(self, stream: Stream) -> None:
        if stream.byte() != 0x60:
            raise stream.error("reference types are not supported", stream.position - 1)
        params = stream.list(stream.value_type)
        self.types.append(FunctionType(params, stream.list(stream.value_type)))

    def _import(self, stream: Stream) -> None:
        offset, name = stream.position, f"{stream.name()}.{stream.name()}"
        advice = "Link what it needs into the module."
        raise stream.error(f"imports are not supported, and it imports {name!r}", offset, advice)

    def _function(self, stream: Stream) -> None:
        self.functions.append(self.types[stream.unsigned()])

    def _table(self, stream: Stream) -> None:
        stream.value_type()
        flags = stream.byte()
        self.tables.append(stream.unsigned())
        if flags & _HAS_MAXIMUM:
            stream.unsigned()

    def _element_segment(self, stream: Stream) -> None:
        offset, flags = stream.position, stream.unsigned()
        is_active = not flags & _INACTIVE
        table = stream.unsigned() if is_active and flags & _NAMES_TABLE else 0
        start = self._index(stream) if is_active else 0
        if flags & (_INACTIVE | _NAMES_TABLE):
            stream.value_type() if flags & _EXPRESSIONS else stream.byte()
        read = partial(self._initial_value, stream) if flags & _EXPRESSIONS else stream.unsigned
        count = len(stream.list(read))
        if is_active:
            self.elements.append(Elements(table, start + count, offset))

    def _memory(self, stream: Stream) -> None:
        offset, flags = stream.position, stream.byte()
        refusals = {
            "multiple memories": self.memory is not None,
            "threads and shared memories": flags & _SHARED,
            "64-bit memories (memory64)": flags & _WIDE,
        }
        for feature, is_used in refusals.items():
            if is_used:
                raise stream.error(f"{feature} are not supported", offset)
        initial = stream.unsigned()
        self.memory = Pages(initial, stream.unsigned() if flags & _HAS_MAXIMUM else MOST_PAGES)

    def _global(self, stream: Stream) -> None:
        type, mutable = stream.value_type(), bool(stream.byte())
        self.globals.append(Global(type, mutable, self._initial_value(stream)))

    def _export(self, stream: Stream) -> None:
        name, kind, index = stream.name(), stream.byte(), stream.unsigned()
        if kind == _FUNCTION:
            self.exported_functions[name] = index
        elif kind == _GLOBAL and self.globals[index].type is not REFERENCE:
            self.exported_globals[name] = index

    def _body(self, stream: Stream) -> None:
        size = stream.unsigned()
        self.bodies.append(stream.position)
        stream.position += size

    def _segment(self, stream: Stream) -> None:
        offset, flags = stream.position, stream.unsigned()
        if flags & _NAMES_MEMORY:
            stream.unsigned()
        address = None if flags & _PASSIVE else self._index(stream)
        self.segments.append(Segment(stream.blob(), address, offset))

    def _index(self, stream: Stream) -> int:
        value = self._initial_value(stream)
        return int(value.values[0]) % (1 << value.type.bits)

    def _initial_value(self, stream: Stream) -> Constant:
        stack: list[Constant] = []
        while (instruction := read_instruction(stream, initial=True)).name != "end":
            owner, _, verb = instruction.name.partition(".")
            if verb in _ARITHMETIC:
                right, left = stack.pop(), stack.pop()
                stack.append(constant(left.type, _ARITHMETIC[verb](*left.values, *right.values)))
            elif owner == "global":
                stack.append(self.globals[instruction.immediate].initial)
            else:
                stack.append(constant(REFERENCE, 0) if owner == "ref" else instruction.immediate)
        return stack[0]


_START = 8
# How to read one entry of each section, by its id.
_ENTRIES: dict[int, Callable[[Sections, Stream], None]] = {
    1: Sections._type,
    2: Sections._import,
    3: Sections._function,
    4: Sections._table,
    5: Sections._memory,
    6: Sections._global,
    7: Sections._export,
    9: Sections._element_segment,
    10: Sections._body,
    11: Sections._segment,
}
