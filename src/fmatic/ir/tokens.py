"""Splits the text form into tokens, and points errors at them."""

from __future__ import annotations

import io
import json
import re
from collections.abc import Callable, Iterator
from typing import NamedTuple, TypeVar

from fmatic.ir.errors import CompileError, Location

Item = TypeVar("Item")

_LONGEST_NUMBER = 64
_LONGEST_QUOTE = 200  # of a line or a token, in an error
_TOKEN = re.compile(
    r"""(?P<blank>[ \t\n]+|\#.*)
      | (?P<number>-?(?:0x[0-9a-fA-F]+|\d+(?:\.\d*)?(?:[eE][-+]?\d+)?|inf|nan)(?![\w.]))
      | (?P<word>[A-Za-z_][\w.]*)
      | (?P<value>%[\w.]+) | (?P<label>\^[\w.]+) | (?P<table>\$[\w.]+)
      | (?P<string>"(?:[^"\\\n]|\\.)*+")
      | (?P<mark>->|//|[-+*@:,=(){}<>\[\]])
      | (?P<stray>.)""",
    re.VERBOSE | re.ASCII,
)


class Token(NamedTuple):
    kind: str
    text: str
    line: int
    column: int
    source: str  # the whole line


def _scan(text: str) -> Iterator[Token]:
    """Each line that holds anything ends with a `newline` token."""
    last = Token("end", "", 1, 1, "")
    for number, line in enumerate(io.StringIO(text, newline=None), 1):
        for match in _TOKEN.finditer(line):
            if match.lastgroup != "blank":
                last = Token(str(match.lastgroup), match.group(), number, match.start() + 1, line)
                yield last
        if last.text and last.line == number:
            last = Token("newline", "", number, last.column + len(last.text), line)
            yield last
    while True:
        yield last._replace(kind="end")


class Tokens:
    """A cursor. `next` is the token that has not yet been taken."""

    def __init__(self, text: str, file: str) -> None:
        self._file = file
        self._stream = _scan(text)
        self.last = self.next = next(self._stream)

    def location(self, token: Token) -> Location:
        line = token.source[:_LONGEST_QUOTE].rstrip("\n")
        return Location(self._file, token.line, token.column, line)

    def error(self, cause: str, token: Token | None = None) -> CompileError:
        """An error at `token`, or else at the one last taken."""
        return CompileError(cause, self.location(token or self.last))

    def unexpected(self, wanted: str) -> CompileError:
        ends = {"newline": "the end of the line", "end": "the end of the file"}
        found = ends.get(self.next.kind, repr(self.next.text[:_LONGEST_QUOTE]))
        return self.error(f"expected {wanted}, and found {found}", self.next)

    def advance(self) -> str:
        self.last, self.next = self.next, next(self._stream)
        return self.last.text

    def accept(self, text: str) -> bool:
        return self.next.text == text and bool(self.advance())

    def expect(self, text: str) -> None:
        if not self.accept(text):
            raise self.unexpected(f"`{text}`")

    def take(self, kind: str, wanted: str) -> str:
        if self.next.kind != kind:
            raise self.unexpected(wanted)
        return self.advance()

    def end_line(self) -> None:
        self.take("newline", "the end of the line")

    def choice(self, known: dict[str, Item], wanted: str) -> Item:
        if self.next.text not in known:
            raise self.unexpected(wanted)
        return known[self.advance()]

    def separated(self, item: Callable[[], Item]) -> list[Item]:
        items = [item()]
        while self.accept(","):
            items.append(item())
        return items

    def enclosed(self, brackets: str, item: Callable[[], Item]) -> list[Item]:
        self.expect(brackets[0])
        items = [] if self.next.text == brackets[1] else self.separated(item)
        self.expect(brackets[1])
        return items

    def string(self) -> str:
        try:
            return str(json.loads(self.take("string", "a quoted string")))
        except ValueError:
            raise self.error("a string must use JSON's escapes") from None

    def name(self) -> str:
        if self.next.text in ("inf", "nan"):
            return self.advance()
        return self.string() if self.next.kind == "string" else self.take("word", "a name")

    def number(self) -> str:
        text = self.take("number", "a number")
        if len(text) > _LONGEST_NUMBER:
            raise self.error(f"a number may have at most {_LONGEST_NUMBER} characters")
        return text

    def integer(self, bits: int = 64, *, unsigned_too: bool = False) -> int:
        text = self.number()
        try:
            number = int(text, 16 if "x" in text else 10)
        except ValueError:
            raise self.error(f"expected an integer, and found {text}") from None
        if not -(1 << bits - 1) <= number < 1 << bits - 1 + unsigned_too:
            raise self.error(f"{text} does not fit in {bits} bits")
        return number
