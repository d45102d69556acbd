"""Decodes one instruction at a time, with its immediates, and refuses the unsupported by name."""

from __future__ import annotations

import re
from collections.abc import Callable
from typing import Any, NamedTuple

from fmatic.frontends.wasm.opcodes import ATOMIC, BULK, NAMES, SIMD
from fmatic.frontends.wasm.stream import V128, VALUE_TYPES, FunctionType, Stream
from fmatic.ir.core import constant, constant_from_bytes
from fmatic.ir.types import F32, F64, I32, I64

_EMPTY_BLOCK = 0x40
_NAMES_MEMORY = 0x40  # in an access's alignment field: the memory's index follows


class Instruction(NamedTuple):
    name: str
    immediate: Any  # what its row of `_IMMEDIATES` reads, or None
    offset: int


class Reach(NamedTuple):
    """The immediates of a load or store."""

    offset: int
    lane: int = 0


def _reach(stream: Stream) -> Reach:
    if stream.unsigned() & _NAMES_MEMORY:
        stream.unsigned()
    return Reach(stream.unsigned())


def _block_type(stream: Stream) -> FunctionType | int:
    """An integer is an index into the module's types."""
    number = stream.signed()
    if number >= 0:
        return number
    code = number & 0x7F
    return FunctionType((), () if code == _EMPTY_BLOCK else (VALUE_TYPES[code],))


def _first_of_two(stream: Stream) -> int:
    first, _ = stream.unsigned(), stream.unsigned()
    return first


# The first pattern that matches a name says how to read what follows the opcode.
_IMMEDIATES: dict[str, Callable[[Stream], object]] = {
    "block|loop|if": _block_type,
    r"br|br_if|call|(local|global|data)\..*|memory\.(size|grow|fill)": Stream.unsigned,
    r"ref\.(null|func)": Stream.unsigned,
    "br_table": lambda s: (*s.list(s.unsigned), s.unsigned()),
    "select_typed": lambda s: s.list(s.value_type),
    r"memory\.(init|copy)": _first_of_two,
    r"v128\.(load|store)\d+_lane": lambda s: Reach(_reach(s).offset, s.byte()),
    r".*\.(load|store).*": _reach,
    r".*\.(extract|replace)_lane.*": Stream.byte,
    r"i8x16\.shuffle": lambda s: s.take(16),
    r"i32\.const": lambda s: constant(I32, s.signed()),
    r"i64\.const": lambda s: constant(I64, s.signed()),
    r"f32\.const": lambda s: constant_from_bytes(F32, s.take(4)),
    r"f64\.const": lambda s: constant_from_bytes(F64, s.take(8)),
    r"v128\.const": lambda s: constant_from_bytes(V128, s.take(16)),
    ".*": lambda s: None,
}
_KIND = re.compile("|".join(f"(?P<_{n}>{pattern})" for n, pattern in enumerate(_IMMEDIATES)))
_READERS = {f"_{n}": reader for n, reader in enumerate(_IMMEDIATES.values())}

_REFUSED = {
    ".*call_indirect": "indirect calls",
    "return_call": "tail calls",
    r"(ref|table|elem)\..*": "reference types",
}

_Row = tuple[str, Callable[[Stream], object], str | None]
_rows: dict[int, _Row] = {}


def _row(opcode: int) -> _Row:
    """The name, the reader of the immediates, and the feature if it is refused."""
    prefix, number = divmod(opcode, 1 << 16)
    name = NAMES.get(opcode)
    if name is None:
        spelt = f"opcode {prefix:#x} {number:#x}" if prefix else f"opcode {number:#x}"
        feature = "threads and atomic instructions" if prefix == ATOMIC else "such instructions"
        return spelt, _IMMEDIATES[".*"], feature
    kind = _KIND.fullmatch(name)
    assert kind is not None and kind.lastgroup is not None
    refused = next(
        (what for pattern, what in _REFUSED.items() if re.fullmatch(pattern, name)), None
    )
    return name, _READERS[kind.lastgroup], refused


def read_instruction(stream: Stream, *, initial: bool = False) -> Instruction:
    """An `initial` value may be a reference, which is refused only where it is used."""
    offset, opcode = stream.position, stream.byte()
    if opcode in (BULK, SIMD, ATOMIC):
        opcode = opcode << 16 | stream.unsigned()
    name, read, refused = _rows.get(opcode) or _rows.setdefault(opcode, _row(opcode))
    if refused and not (initial and name.startswith("ref.")):
        raise stream.error(f"{refused} are not supported (`{name}`)", offset)
    return Instruction(name, read(stream), offset)
