"""Divides canonical text into types, globals and functions, and finds their lines in the file."""

from __future__ import annotations

import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

from fmatic.frontends.llvm.syntax import NAME, TypeTable, plain_name
from fmatic.ir.errors import CompileError, Location

MOST_INSTRUCTIONS = 500_000  # in one function

_NAMED = re.compile(rf"([%@]{NAME}) = (?:type )?(.*)")
_FUNCTION = re.compile(rf'\s*(?:define|declare)\b(?:"[^"]*"|[^@"])*(@{NAME})')
_GROUP = re.compile(r"attributes (#\d+) = (.*)")
_LABEL = re.compile(rf"({NAME}):")
_START = re.compile(rf"\s*(?:{NAME}:\s*)?(?:(%{NAME})\s*=\s*)?(?:\w*tail\s+)?([a-z_]+)\b(?!:)")
_OTHER_LAYOUT = re.compile(r'target datalayout = "(?:.*-)?(?:E|p0?:(?!64:)\d+)\b')
_LOOKAHEAD = 16  # lines of the file that the canonical form may lack


class Instruction(NamedTuple):
    text: str
    location: Location


@dataclass(slots=True)
class Definition:
    """A function. One that is only declared has no lines."""

    header: str
    lines: list[str] = field(default_factory=list)


class Listing:
    def __init__(self, canonical: str, source: str | None, path: str) -> None:
        self.path = path
        self.source = source.split("\n") if source else []
        self.types = TypeTable()
        self.globals: dict[str, str] = {}
        self.functions: dict[str, Definition] = {}
        self.groups: dict[str, str] = {}  # of attributes
        lines = iter(canonical.split("\n"))
        for line in lines:
            if named := _NAMED.match(line):
                table = self.globals if line[0] == "@" else self.types.definitions
                table[named[1]] = named[2]
            elif function := _FUNCTION.match(line):
                body = list(iter(lines.__next__, "}")) if line.startswith("define") else []
                self.functions[plain_name(function[1])] = Definition(line, body)
            elif group := _GROUP.match(line):
                self.groups[group[1]] = group[2]
            elif _OTHER_LAYOUT.match(line):
                cause = "this is for a machine that is not 64-bit and little-endian"
                raise CompileError(cause, Location(path), "Compile it for x86-64 or AArch64.")

    def never_returns(self, header: str) -> bool:
        """Whether a function's header, or a call, has the attribute `noreturn`."""
        groups = re.findall(r"#\d+", header)
        return any(" noreturn " in self.groups.get(group, "") for group in groups)

    @cached_property
    def _starts(self) -> dict[str, int]:
        found = map(_FUNCTION.match, self.source)
        return {plain_name(match[1]): index for index, match in enumerate(found) if match}

    def location(self, name: str) -> Location:
        index = self._starts.get(name)
        if index is None:
            return Location(self.path, text=self.functions[name].header)
        return Location(self.path, index + 1, 1, self.source[index])

    def blocks(self, name: str) -> dict[str, list[Instruction]]:
        """By label, the entry first. Its label is empty if it has none."""
        lines = self.functions[name].lines
        if len(lines) > MOST_INSTRUCTIONS:
            cause = f"`{name}` has more than {MOST_INSTRUCTIONS:,} lines"
            raise CompileError(cause, self.location(name))
        found: dict[str, list[Instruction]] = {}
        block: list[Instruction] = []
        finder = _Finder(self, name)
        for text in _joined(lines):
            if label := _LABEL.match(text):
                block = found["%" + label[1]] = []
            else:
                if not found:
                    found[""] = block
                block.append(Instruction(text, finder.locate(text)))
        return found


def _joined(lines: list[str]) -> Iterator[str]:
    """Labels and whole instructions, without debug records."""
    parts: list[str] = []
    for line in lines:
        if line.startswith("    #") or not line:
            continue
        if parts and not line.startswith(("   ", "  ]")):
            yield " ".join(parts)
            parts = []
        parts.append(line)
    yield " ".join(parts)


class _Finder:
    """Walks down a function in the user's file, in step with its canonical form.

    An instruction that it cannot find there, as in bitcode, is placed at its function.
    """

    def __init__(self, listing: Listing, name: str) -> None:
        self.function = listing.location(name)
        self.starts: list[tuple[tuple[str | None, str], Location]] = []
        self.next = 0
        for index in range(self.function.line or len(listing.source), len(listing.source)):
            line = listing.source[index]
            if line.lstrip().startswith(("}", "define ")):
                break
            if start := _START.match(line):
                column = start.start(1 if start[1] else 2) + 1
                place = Location(listing.path, index + 1, column, line)
                self.starts.append((_key(start), place))

    def locate(self, text: str) -> Location:
        start = _START.match(text)
        wanted = start and _key(start)
        for at in range(self.next, min(self.next + _LOOKAHEAD, len(self.starts))):
            if self.starts[at][0] == wanted:
                self.next = at + 1
                return self.starts[at][1]
        return Location(self.function.file, self.function.line, text=text)


def _key(start: re.Match[str]) -> tuple[str | None, str]:
    """LLVM numbers the values that have no name afresh."""
    return None if not start[1] or start[1][1:].isdigit() else start[1], start[2]
