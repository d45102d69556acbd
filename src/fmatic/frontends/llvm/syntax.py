"""The words of one line of canonical LLVM IR, and the types and attributes that they spell."""

from __future__ import annotations

import re
from collections.abc import Callable, Container, Iterator
from dataclasses import replace

from fmatic.frontends.llvm import types
from fmatic.frontends.llvm.types import Type
from fmatic.ir.errors import CompileError

NAME = r'(?:"[^"]*"|[-\w$.]+)'
_WORD = re.compile(r'[%@c!]?"[^"]*"|[%@!#]?[-+\w$.]+|<\{|\}>|\S')
_INTEGER = re.compile(r"i\d+")
_CLOSING = {"(": ")", "[": "]", "{": "}", "<": ">", "<{": "}>"}
_ESCAPE = re.compile(rb"\\(\\|[0-9A-Fa-f]{2})")


def unescaped(quoted: str) -> bytes:
    """The bytes of a word in quotes."""
    inner = quoted[quoted.index('"') + 1 : -1].encode()
    return _ESCAPE.sub(lambda m: b"\\" if m[1] == b"\\" else bytes.fromhex(m[1].decode()), inner)


def plain_name(word: str) -> str:
    """A name without its sigil or quotes, or the mark that tells LLVM to add no prefix."""
    if not word.endswith('"'):
        return word[1:]
    return unescaped(word).decode(errors="replace").removeprefix("\x01")


def starts_type(word: str) -> bool:
    return word in types.NAMED or word in _CLOSING or word[0] == "%" or is_integer_type(word)


def is_integer_type(word: str) -> bool:
    return _INTEGER.fullmatch(word) is not None


class TypeTable:
    """Types that one word names. A file's own are read at their first use."""

    def __init__(self) -> None:
        self.definitions: dict[str, str] = {}
        self.known = dict(types.NAMED)
        self.depth = 0

    def named(self, word: str) -> Type:
        if word not in self.known:
            if is_integer_type(word):
                self.known[word] = types.integer(int(word[1:]))
            elif self.definitions.get(word, "opaque") == "opaque":
                raise CompileError(f"the type `{word}` is not supported")
            else:
                self.known[word] = Words(self.definitions[word], self).type(word)
        return self.known[word]


class Words:
    """A cursor. Past the last word lies an empty one."""

    __slots__ = ("at", "table", "words")

    def __init__(self, text: str, table: TypeTable) -> None:
        self.words: list[str] = [*_WORD.findall(text), ""]
        self.at = 0
        self.table = table

    def peek(self) -> str:
        return self.words[self.at]

    def take(self) -> str:
        word = self.words[self.at]
        if not word:
            raise CompileError("this form is not supported")
        self.at += 1
        return word

    def accept(self, word: str) -> bool:
        found = self.words[self.at] == word
        self.at += found
        return found

    def expect(self, word: str) -> None:
        if not self.accept(word):
            raise CompileError(f"`{self.peek()}` is not supported here")

    def modifiers(self, known: Container[str]) -> list[str]:
        start = self.at
        while self.words[self.at] in known:
            self.at += 1
        return self.words[start : self.at]

    def items(self, closing: str) -> Iterator[int]:
        """Counts the items of a list, each of which the caller takes. Takes `closing` too."""
        index = 0
        while not self.accept(closing):
            if index:
                self.expect(",")
            yield index
            index += 1

    def skip(self) -> None:
        """Passes one word, or one pair of brackets with all inside."""
        depth = 0
        while True:
            word = self.take()
            depth += (word in _CLOSING) - (word in _CLOSING.values())
            if depth <= 0:
                return

    def attributes(self, ends: Callable[[str], bool]) -> dict[str, Type | None]:
        """All up to a word that `ends` them. Only `byval` keeps its type, aligned as stated."""
        found: dict[str, Type | None] = {}
        alignment = 0
        while self.peek() and not ends(self.peek()):
            word = self.take()
            found[word] = None
            if word == "byval" and self.accept("("):
                found[word] = self.type()
                self.expect(")")
            elif word == "align":
                alignment = int(self.take())
            elif word == "alignstack" and self.accept("("):
                found[f"{word}({self.take()})"] = None
                self.expect(")")
            elif word == "cc" or self.peek() == "(":
                self.skip()
            elif self.accept("="):
                self.take()
        if alignment and (record := found.get("byval")):
            found["byval"] = replace(record, alignment=alignment)
        return found

    def type(self, name: str = "") -> Type:
        word = self.take()
        if word not in _CLOSING:
            if self.accept("addrspace"):
                raise CompileError("a pointer into another address space is not supported")
            return self.table.named(word)
        self.table.depth += 1
        try:
            if self.table.depth > types.DEEPEST_TYPE:
                raise CompileError(f"types nest more than {types.DEEPEST_TYPE} deep")
            return self._bracketed(word, name)
        finally:
            self.table.depth -= 1

    def _bracketed(self, opening: str, name: str) -> Type:
        if opening in ("{", "<{"):
            members = [self.type() for _ in self.items(_CLOSING[opening])]
            text = name or f"{opening} {', '.join(map(str, members))} {_CLOSING[opening]}"
            return types.struct(text, members, packed=opening == "<{")
        if self.peek() == "vscale":
            raise CompileError("a scalable vector is not supported")
        count = int(self.take())
        self.expect("x")
        item = self.type()
        self.expect(_CLOSING[opening])
        return types.array(item, count) if opening == "[" else types.vector(item, count)
