"""Constants, as the bytes that they have in memory."""

from __future__ import annotations

import struct

from fmatic.frontends.llvm.syntax import Words
from fmatic.frontends.llvm.types import Simple
from fmatic.ir.errors import CompileError
from fmatic.ir.types import F32

BLANK = frozenset(("zeroinitializer", "undef", "poison", "null", "false"))
CLOSING = {"[": "]", "{": "}", "<{": "}>", "<": ">"}


def lane_bytes(words: Words, type: Simple) -> bytes:
    """A scalar or vector as a `Constant` has it: a byte for each bool, and odd widths padded."""
    size = max(type.held.bits // 8, 1)
    word = words.take()
    if word in BLANK:
        return bytes(size * type.held.lanes)
    if type.item is not None and word in ("<", "splat"):
        closing = ")" if words.accept("(") else ">"
        lanes = [lane_bytes(_past_type(words), type.item) for _ in words.items(closing)]
        return b"".join(lanes) * (type.held.lanes // len(lanes))
    if word == "true":
        return b"\1"
    if word[0] not in "-0123456789":
        raise CompileError(f"`{word}` is not supported inside a constant")
    if not type.held.is_float:
        return (int(word) % (1 << type.width)).to_bytes(size, "little")
    if word[:3] in ("0xH", "0xR"):
        return int(word[3:], 16).to_bytes(2, "little")
    # A float is spelt as the double of the same value, and a NaN with its payload at the top.
    double = int(word, 16).to_bytes(8, "little") if "x" in word else struct.pack("<d", float(word))
    if type.held is not F32:
        return double
    (number,), bits = struct.unpack("<d", double), int.from_bytes(double, "little")
    if number == number:
        return struct.pack("<f", number)
    return struct.pack("<I", bits >> 63 << 31 | 0xFF << 23 | bits >> 29 & 0x7FFFFF)


def _past_type(words: Words) -> Words:
    words.type()
    return words
