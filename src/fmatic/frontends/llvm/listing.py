"""Divides canonical text into types, globals and functions, and finds their lines in the file."""

from __future__ import annotations

import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

from fmatic.frontends.llvm.syntax import NAME, TypeTable, plain_name
from fmatic.frontends.objects import Platform
from fmatic.ir.errors import CompileError, Location

MOST_INSTRUCTIONS = 500_000  # in one function

_NAMED = re.compile(rf"([%@]{NAME}) = (?:type )?(.*)")
_FUNCTION = re.compile(rf'\s*(?:define|declare)\b(?:"[^"]*"|[^@"])*(@{NAME})')
_GROUP = re.compile(r"attributes (#\d+) = (.*)")
_LABEL = re.compile(rf"({NAME}):")
_START = re.compile(rf"\s*(?:{NAME}:\s*)?(?:(%{NAME})\s*=\s*)?(?:\w*tail\s+)?([a-z_]+)\b(?!:)")
_OTHER_LAYOUT = re.compile(r'target datalayout = "(?:.*-)?(?:E|p0?:(?!64:)\d+)\b')
_TRIPLE = re.compile(r'^target triple = "(.*)"', re.MULTILINE)
_MENTION = re.compile(rf'(@{NAME})(\()?|"[^"]*"|(%{NAME}\()')
_SHOWN = 400  # characters of a definition's line, in an error
_LOOKAHEAD = 16  # lines of the file that the canonical form may lack


class Instruction(NamedTuple):
    text: str
    location: Location


@dataclass(slots=True)
class Definition:
    """A function. One that is only declared has no lines."""

    header: str
    lines: list[str] = field(default_factory=list)

    @property
    def traits(self) -> list[str]:
        """The words before its name."""
        return self.header.partition("@")[0].split()

    @property
    def is_local(self) -> bool:
        return self.traits[1] in ("internal", "private")

    @property
    def is_variadic(self) -> bool:
        return re.search(r"[( ]\.\.\.\)", self.header) is not None


class Listing:
    def __init__(self, canonical: str, source: str | None, path: str) -> None:
        self.path = path
        self.source = source.split("\n") if source else []
        self.types = TypeTable()
        self.globals: dict[str, str] = {}
        self.functions: dict[str, Definition] = {}
        self.groups: dict[str, str] = {}  # of attributes
        self.has_assembly = False
        self.canonical = canonical
        self.triple = found[1] if (found := _TRIPLE.search(canonical)) else ""
        self.platform = _platform_of(self.triple) if self.triple else None
        if self.platform and self.platform.system == "macos":  # whose symbols all get a `_` later
            canonical = canonical.replace('@"\\01_', '@"')
        self._callees: dict[str, set[str]] = {}
        self._labels: dict[str, dict[str, int]] = {}
        lines = iter(canonical.split("\n"))
        for line in lines:
            if named := _NAMED.match(line):
                if line[0] == "@":
                    self.globals[plain_name(named[1])] = named[2]
                else:
                    self.types.definitions[named[1]] = named[2]
            elif line.startswith("module asm"):
                self.has_assembly = True
            elif function := _FUNCTION.match(line):
                body = list(iter(lines.__next__, "}")) if line.startswith("define") else []
                self.functions[plain_name(function[1])] = Definition(line, body)
            elif group := _GROUP.match(line):
                self.groups[group[1]] = group[2]
            elif _OTHER_LAYOUT.match(line):
                cause = "this is for a machine that is not 64-bit and little-endian"
                raise CompileError(cause, Location(path), "Compile it for x86-64 or AArch64.")

    def has_attribute(self, text: str, attribute: str) -> bool:
        """Whether a function's header, or a call, has it."""
        groups = re.findall(r"#\d+", text)
        return any(f" {attribute} " in self.groups.get(group, "") for group in groups)

    def setting(self, name: str) -> str:
        """The value of a string attribute such as `target-cpu`, where it first stands."""
        found = (re.search(f'"{name}"="([^"]*)"', group) for group in self.groups.values())
        return next((match[1] for match in found if match), "")

    def renamed(self, old: str, new: str) -> Listing:
        def spelt(found: re.Match[str]) -> str:
            return (
                f"@{new}{found[2] or ''}" if found[1] and plain_name(found[1]) == old else found[0]
            )

        texts = (_MENTION.sub(spelt, text) for text in (self.canonical, "\n".join(self.source)))
        return Listing(next(texts), next(texts), self.path)

    def first_use(self, name: str) -> Location:
        for number, line in enumerate(self.source, 1):
            words = (word for word, _, _ in _MENTION.findall(line) if word) if name in line else ()
            if name in map(plain_name, words) and self._starts.get(name) != number - 1:
                return Location(
                    self.path, number, len(line) - len(line.lstrip()) + 1, line[:_SHOWN]
                )
        return self.location(name)

    @property
    def reads_errno(self) -> bool:
        return any(name in self.functions for name in ("__errno_location", "__error", "_errno"))

    @cached_property
    def address_taken(self) -> dict[str, None]:
        """The functions that are mentioned other than by a call."""
        texts = [*self.globals.values(), *(x for f in self.functions.values() for x in f.lines)]
        found = (m for text in texts if "@" in text for m in _MENTION.findall(text))
        names = (plain_name(word) for word, call, _ in found if word and not call)
        return dict.fromkeys(name for name in names if name in self.functions)

    def callees(self, name: str) -> set[str]:
        """An empty name stands for a pointer."""
        if name not in self._callees:
            found = (m for text in self.functions[name].lines for m in _MENTION.findall(text))
            self._callees[name] = {plain_name(word) for word, call, at in found if call or at}
        return self._callees[name]

    def labels(self, name: str) -> dict[str, int]:
        """Numbers a function's blocks, from 1."""
        if name not in self._labels:
            found = filter(None, map(_LABEL.match, self.functions[name].lines))
            self._labels[name] = {"%" + label[1]: at for at, label in enumerate(found, 1)}
        return self._labels[name]

    @cached_property
    def _starts(self) -> dict[str, int]:
        found = (_FUNCTION.match(line) or _NAMED.match(line) for line in self.source)
        named = ((match[1], index) for index, match in enumerate(found) if match)
        return {plain_name(word): index for word, index in named if word[0] == "@"}

    def location(self, name: str) -> Location:
        index = self._starts.get(name)
        if index is None:
            function = self.functions.get(name)
            return Location(self.path, text=function.header if function else "")
        return Location(self.path, index + 1, 1, self.source[index][:_SHOWN])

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


def _platform_of(triple: str) -> Platform:
    architecture = "aarch64" if triple.startswith(("aarch64", "arm64")) else "x86-64"
    system = "macos" if "apple" in triple else "windows" if "windows" in triple else "linux"
    return Platform(architecture, system)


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
