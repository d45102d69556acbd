"""The source's lines and the assembly's, with a key that ties each instruction to its line."""

from __future__ import annotations

import linecache
import os
from collections.abc import Iterator
from typing import NamedTuple

from fmatic.ir import remarks
from fmatic.ir.errors import Location
from fmatic.report.prediction import Prediction
from fmatic.report.wording import place

_LONGEST_GAP = 4  # lines between two that made code, for those between to be shown too
_LONGEST_LINE = 400  # characters

_Line = tuple[str, int, int]  # the file, then a line's number or an offset


class Row(NamedTuple):
    key: int | None  # the same for a line of source and its instructions
    margin: str
    text: str


class Listing:
    def __init__(self, prediction: Prediction) -> None:
        self._keys: dict[_Line, int] = {}
        self.assembly = [*self._assembly(prediction)]
        lines: dict[_Line, Location] = {}
        self._operations: dict[_Line, dict[str, None]] = {}  # stand in where a line has no text
        for function in prediction.program.module.functions.values():
            for op in function.body.walk():
                if op.location and place(op.location):
                    lines[_line(op.location)] = op.location
                    self._operations.setdefault(_line(op.location), {})[str(op.code)] = None
        self.source = [*self._source(lines)]

    def key(self, location: Location | None) -> int | None:
        """None where no instruction comes from that line."""
        return self._keys.get(_line(location)) if location else None

    def _assembly(self, prediction: Prediction) -> Iterator[Row]:
        with remarks.collecting() as traced:
            lines = prediction.code.assembly().splitlines()
        traced.reverse()
        for line in lines:
            at = traced.pop().location if traced and traced[-1].text == line else None
            if at and place(at):
                key = self._keys.setdefault(_line(at), len(self._keys))
                yield Row(key, _margin(at), line.expandtabs(2))
            elif line.endswith(":") or not line.lstrip().startswith("."):
                yield Row(None, "", line.expandtabs(2))

    def _source(self, lines: dict[_Line, Location]) -> Iterator[Row]:
        before: Location | None = None
        for _, at in sorted(lines.items()):
            if before is None or before.file != at.file:
                yield Row(None, "", f"# {os.path.basename(at.file)}")
            elif _is_current(before) and _is_current(at) and at.line - before.line <= _LONGEST_GAP:
                for number in range(before.line + 1, at.line):
                    yield Row(None, str(number), _shown(linecache.getline(at.file, number)))
            elif at.line > before.line + 1:
                yield Row(None, "⋮", "")
            text = at.text or ", ".join(self._operations[_line(at)])
            yield Row(self.key(at), _margin(at), _shown(text))
            before = at


def _line(at: Location) -> _Line:
    return at.file, at.line, 0 if at.line else at.offset or 0


def _margin(at: Location) -> str:
    return place(at).split()[1]


def _shown(text: str) -> str:
    return text.rstrip().expandtabs(4)[:_LONGEST_LINE]


def _is_current(at: Location) -> bool:
    """Only a file that Python has read already is quoted: debug information may name any."""
    known = at.file in linecache.cache and bool(at.text.strip())
    return known and linecache.getline(at.file, at.line).rstrip() == at.text.rstrip()
