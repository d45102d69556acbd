"""Reads the binary format's numbers, lists and types."""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple, TypeVar

from fmatic.ir.errors import CompileError, Location
from fmatic.ir.types import F32, F64, I32, I64, PTR, Type, vector

# A v128 has no shape of its own. It takes this one wherever paths meet, or nothing says better.
V128 = vector(F32, 4)
REFERENCE = PTR  # stands for each reference type, until a function that has one is refused

VALUE_TYPES = {0x7F: I32, 0x7E: I64, 0x7D: F32, 0x7C: F64, 0x7B: V128}
VALUE_TYPES |= {0x70: REFERENCE, 0x6F: REFERENCE}

T = TypeVar("T")


class FunctionType(NamedTuple):
    params: tuple[Type, ...]
    results: tuple[Type, ...]


class Stream:
    """A place in a module that has passed validation."""

    def __init__(self, path: str, data: bytes, position: int) -> None:
        self.path = path
        self.data = data
        self.position = position

    def error(self, cause: str, offset: int, advice: str = "") -> CompileError:
        return CompileError(cause, Location(self.path, offset=offset), advice)

    def byte(self) -> int:
        self.position += 1
        return self.data[self.position - 1]

    def take(self, count: int) -> bytes:
        self.position += count
        return self.data[self.position - count : self.position]

    def unsigned(self) -> int:
        """A LEB128 number."""
        value = shift = 0
        while (byte := self.byte()) & 0x80:
            value |= (byte & 0x7F) << shift
            shift += 7
        return value | byte << shift

    def signed(self) -> int:
        start, value = self.position, self.unsigned()
        bits = 7 * (self.position - start)
        return value - (value >> bits - 1 << bits)

    def list(self, read: Callable[[], T]) -> tuple[T, ...]:
        return tuple([read() for _ in range(self.unsigned())])

    def blob(self) -> bytes:
        return self.take(self.unsigned())

    def name(self) -> str:
        return self.blob().decode()

    def value_type(self) -> Type:
        type = VALUE_TYPES.get(self.byte())
        if type is None:
            raise self.error("typed references are not supported", self.position - 1)
        return type
