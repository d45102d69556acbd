"""LLVM's types, laid out as on every 64-bit target, and the IR types that hold their values."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

from fmatic.ir import types
from fmatic.ir.errors import CompileError
from fmatic.ir.types import BOOL, I64, INTEGERS, PTR

DEEPEST_TYPE = 64
MOST_LANES = 256
MOST_LEAVES = 4096  # in an aggregate that is a value, and not just memory


@dataclass(frozen=True, eq=False)
class Type:
    """A type that has a place in memory, if that, but no value that fmatic computes with."""

    text: str
    size: int = 0  # from one item of an array to the next
    alignment: int = 1

    def __str__(self) -> str:
        return self.text

    @cached_property
    def leaves(self) -> tuple[tuple[int, Simple], ...]:
        """The scalars and vectors that make up a value, each with its offset."""
        found = []
        for leaf in self.walk(0):
            found.append(leaf)
            if len(found) > MOST_LEAVES:
                raise CompileError(f"a value of type `{self}` has more than {MOST_LEAVES} parts")
        return tuple(found)

    def walk(self, start: int) -> Iterator[tuple[int, Simple]]:
        if self is not VOID:
            raise CompileError(f"the type `{self}` is not supported")
        return iter(())

    def member(self, index: int) -> tuple[int, Type]:
        """The offset and type of an aggregate's or vector's part."""
        raise CompileError(f"the type `{self}` is not supported")


@dataclass(frozen=True, eq=False)
class Simple(Type):
    """A scalar or vector. An integer of an odd `width` lies zero-extended in the next larger.

    A vector of pointers is held as one of their addresses.
    """

    held: types.Type = I64
    width: int = 64
    item: Simple | None = None  # of a vector

    def walk(self, start: int) -> Iterator[tuple[int, Simple]]:
        yield start, self

    def member(self, index: int) -> tuple[int, Type]:
        assert self.item is not None
        return index * self.item.size, self.item


@dataclass(frozen=True, eq=False)
class Array(Type):
    item: Type = Type("void")
    count: int = 0

    def walk(self, start: int) -> Iterator[tuple[int, Simple]]:
        for index in range(self.count if self.size else 0):
            yield from self.item.walk(start + index * self.item.size)

    def member(self, index: int) -> tuple[int, Type]:
        return index * self.item.size, self.item


@dataclass(frozen=True, eq=False)
class Struct(Type):
    fields: tuple[tuple[int, Type], ...] = ()

    def walk(self, start: int) -> Iterator[tuple[int, Simple]]:
        for offset, field in self.fields if self.size else ():
            yield from field.walk(start + offset)

    def member(self, index: int) -> tuple[int, Type]:
        return self.fields[index]


@dataclass(frozen=True, eq=False)
class Wide(Struct):
    """An integer of 65 to 128 bits: its low word, and the rest."""


def _scalar(text: str, held: types.Type) -> Simple:
    return Simple(text, held.size, held.size, held, held.bits)


VOID = Type("void")
POINTER = _scalar("ptr", PTR)
WORD = _scalar("i64", I64)
NAMED: dict[str, Type] = {
    "void": VOID,
    "ptr": POINTER,
    "half": _scalar("half", types.F16),
    "bfloat": _scalar("bfloat", types.BF16),
    "float": _scalar("float", types.F32),
    "double": _scalar("double", types.F64),
    **{name: Type(name, 16, 16) for name in ("x86_fp80", "fp128", "ppc_fp128")},
    **{name: Type(name) for name in ("label", "metadata", "token", "x86_amx")},
}


def _power_of_two(least: int) -> int:
    return 1 << (least - 1).bit_length()


def _rounded_up(size: int, alignment: int) -> int:
    return size + -size % alignment


def integer(width: int) -> Type:
    size = _power_of_two((width + 7) // 8)
    if width > 128:
        return Type(f"i{width}", _rounded_up((width + 7) // 8, 16), 16)
    if width > 64:
        return Wide(f"i{width}", 16, 16, ((0, WORD), (8, integer(width - 64))))
    return Simple(f"i{width}", size, size, BOOL if width == 1 else INTEGERS[8 * size], width)


def vector(item: Type, lanes: int) -> Type:
    text = f"<{lanes} x {item}>"
    if lanes > MOST_LANES:
        raise CompileError(f"a vector may have at most {MOST_LANES} lanes, and `{text}` has more")
    if not isinstance(item, Simple):
        return Type(text, *[_power_of_two(lanes * item.size)] * 2)
    size = _power_of_two((lanes * item.width + 7) // 8)
    held = types.vector(I64 if item is POINTER else item.held, lanes)
    return Simple(text, size, size, held, item.width, item)


def array(item: Type, count: int) -> Array:
    return Array(f"[{count} x {item}]", count * item.size, item.alignment, item, count)


def struct(text: str, members: Sequence[Type], *, packed: bool) -> Struct:
    fields, end, alignment = [], 0, 1
    for member in members:
        needed = 1 if packed else member.alignment
        fields.append((_rounded_up(end, needed), member))
        end, alignment = fields[-1][0] + member.size, max(alignment, needed)
    return Struct(text, _rounded_up(end, alignment), alignment, tuple(fields))


def simple(type: Type) -> Simple:
    if not isinstance(type, Simple):
        raise CompileError(f"the type `{type}` is not supported")
    return type
