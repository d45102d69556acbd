"""A file's globals: how each is declared, and what it holds at the start."""

from __future__ import annotations

import re
from collections.abc import Container
from dataclasses import dataclass

from fmatic.frontends.llvm import types
from fmatic.frontends.llvm.constants import BLANK, CLOSING, lane_bytes
from fmatic.frontends.llvm.listing import Listing
from fmatic.frontends.llvm.syntax import Words, plain_name, unescaped
from fmatic.frontends.llvm.types import Array, Simple, Type
from fmatic.frontends.objects import Address, Binding, Hook, Linkage, Variable
from fmatic.ir.errors import CompileError

LARGEST_GLOBAL = 64 << 20  # bytes, before the zeros at its end
_LARGEST_BLANK = 1 << 40
_KINDS = "constant", "global", "alias", "ifunc"
_BINDINGS = {
    **dict.fromkeys(("internal", "private"), Binding.LOCAL),
    **dict.fromkeys(("weak", "weak_odr", "linkonce", "linkonce_odr", "extern_weak"), Binding.WEAK),
    "common": Binding.COMMON,
}
_MODIFIERS = ("inbounds", "nuw", "nusw", "nsw")
_CASTS = ("ptrtoint", "ptrtoaddr", "inttoptr", "trunc", "bitcast")
_TRAILER = re.compile(r'"[^"]*"|, (align|section) (\d+|"[^"]*")')
_DISTANCE = re.compile(r"\[i32 trunc \(i64 sub \(i64 ptrtoint \(ptr (?!blockaddress)")


def linkage_of(words: Container[str]) -> Linkage:
    binding = next((_BINDINGS[word] for word in _BINDINGS if word in words), Binding.GLOBAL)
    return Linkage(binding, "hidden" in words, "dllexport" in words)


@dataclass(frozen=True, slots=True)
class Declaration:
    """`start` is where the type begins among the words."""

    listing: Listing
    name: str
    kind: str
    traits: Container[str]
    words: Words
    start: int

    @property
    def is_defined(self) -> bool:
        outside = "external", "extern_weak", "available_externally"
        return not any(word in self.traits for word in outside)

    @property
    def is_relative(self) -> bool:
        """LLVM stores a table of pointers as 32-bit distances. Here it has the pointers again."""
        return _DISTANCE.search(self.listing.globals[self.name]) is not None

    @property
    def holds_addresses(self) -> bool:
        return any(word.startswith("@") for word in self.words.words)

    def type(self) -> Type:
        self.words.at = self.start
        return self.words.type()

    def aliased(self) -> Address:
        self.words.at = self.start
        while not self.words.accept(","):
            self.words.skip()
        if self.words.peek() != "getelementptr":
            self.words.type()
        return _Evaluator(self).address()

    def variable(self) -> Variable:
        try:
            type = self.type()
            if self.is_relative and isinstance(type, Array):
                type = types.array(types.POINTER, type.count)
            if type.size > _LARGEST_BLANK:
                raise CompileError("it is larger than any memory")
            content = _Evaluator(self)
            content.write(type, 0)
        except CompileError as error:
            cause = f"in the global `@{self.name}`: {error.cause}"
            raise CompileError(cause, self.listing.location(self.name), error.advice) from None
        notes = dict(_TRAILER.findall(self.listing.globals[self.name]))
        return Variable(
            type.size,
            max(int(notes.get("align", 1)), type.alignment if "align" not in notes else 1),
            bytes(content.data),
            content.addresses,
            self.kind == "constant",
            "thread_local" in self.traits,
            notes.get("section", "").strip('"'),
        )


def declaration(listing: Listing, name: str) -> Declaration:
    words = Words(listing.globals[name], listing.types)
    traits = words.attributes(_KINDS.__contains__)
    kind = words.take()
    if kind == "ifunc" or "addrspace" in traits:
        what = "an `ifunc`" if kind == "ifunc" else "in another address space"
        raise CompileError(f"`@{name}` is {what}, which is not supported")
    return Declaration(listing, name, kind, traits, words, words.at)


def hooks(listing: Listing, name: str) -> list[Hook]:
    """Those of `llvm.global_ctors` or `llvm.global_dtors`."""
    if name not in listing.globals:
        return []
    table = declaration(listing, name).variable()
    return [
        Hook(int.from_bytes(table.data[at - 8 : at - 4], "little"), address.name)
        for at, address in table.addresses.items()
        if at % 24 == 8
    ]


class _Evaluator:
    def __init__(self, declared: Declaration) -> None:
        self.listing, self.name, self.words = declared.listing, declared.name, declared.words
        self.data = bytearray()
        self.addresses: dict[int, Address] = {}

    def write(self, type: Type, start: int) -> None:
        words, word = self.words, self.words.peek()
        if word in BLANK:
            words.take()
        elif isinstance(type, Simple) and type.item is None and not _is_literal(word):
            name, number = self.address()
            if name and type.size != 8:
                raise CompileError(f"the address of `@{name}` does not fit in an `{type}`")
            if name:
                self.addresses[start] = Address(name, number)
            self._put(
                start, (0 if name else number % (1 << type.width)).to_bytes(type.size, "little")
            )
        elif isinstance(type, Simple) and (type.item is None or type.width == 8 * type.item.size):
            self._put(start, lane_bytes(words, type))
        elif isinstance(type, types.Wide):
            self._put(start, (int(words.take()) % (1 << 128)).to_bytes(16, "little"))
        elif words.take().startswith('c"'):
            self._put(start, unescaped(word))
        elif word in CLOSING and word != "<":
            for index in words.items(CLOSING[word]):
                offset, member = type.member(index)
                words.type()
                self.write(member, start + offset)
        else:
            raise CompileError(f"a constant of type `{type}` is not supported")

    def _put(self, start: int, data: bytes) -> None:
        if start + len(data) > LARGEST_GLOBAL:
            raise CompileError(f"its initial value may have at most {LARGEST_GLOBAL >> 20} MiB")
        self.data += bytes(start - len(self.data)) + data

    def address(self) -> Address:
        """A constant expression. A plain number has no name."""
        words = self.words
        word = words.take()
        if word[0] == "@":
            return Address(plain_name(word))
        if word in BLANK or _is_literal(word):
            return Address("", 0 if word in BLANK else 1 if word == "true" else int(word))
        if word == "blockaddress":
            return Address("", block_number(self.listing, words))
        words.modifiers(_MODIFIERS)
        if words.accept("inrange"):
            words.skip()
        if word not in (*_CASTS, "getelementptr", "add", "sub") or not words.accept("("):
            raise CompileError(f"`{word}` is not supported inside a constant")
        found = self._element() if word == "getelementptr" else self._typed()
        if words.accept("to"):
            words.type()
        elif words.accept(","):
            found = self._combined(word, found, self._typed())
        words.expect(")")
        return found

    def _typed(self) -> Address:
        self.words.type()
        return self.address()

    def _combined(self, operation: str, left: Address, right: Address) -> Address:
        if operation == "add" and not (left.name and right.name):
            return Address(left.name or right.name, left.offset + right.offset)
        if operation == "sub" and right.name in ("", left.name, self.name):
            return Address("" if right.name == left.name else left.name, left.offset - right.offset)
        raise CompileError("a linker cannot compute this from two addresses")

    def _element(self) -> Address:
        type: Type = types.array(self.words.type(), 0)
        self.words.expect(",")
        name, distance = self._typed()
        while self.words.accept(","):
            offset, type = type.member(self._typed().offset)
            distance += offset
        return Address(name, distance)


def _is_literal(word: str) -> bool:
    return word[0] in "-0123456789" or word == "true"


def block_number(listing: Listing, words: Words) -> int:
    """What stands for the address of a label, from the words after `blockaddress`."""
    words.expect("(")
    function = plain_name(words.take())
    words.expect(",")
    label = words.take()
    words.expect(")")
    return listing.labels(function)[label]
