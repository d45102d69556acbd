"""Places in users' programs, and the errors that point at them."""

from __future__ import annotations

import sys
from typing import Self

from fmatic.ir.records import record


@record
class Location:
    """Lines and columns count from 1; 0 is unknown."""

    file: str
    line: int = 0
    column: int = 0
    text: str = ""  # the whole line
    offset: int | None = None  # in bytes, in a binary module

    def __str__(self) -> str:
        if not self.line and self.offset is not None:
            return f"{self.file}:{self.offset:#x}"
        return ":".join(str(part) for part in (self.file, self.line, self.column) if part)


class CompileError(Exception):
    """Source that fmatic cannot compile: where, why, and what to write instead."""

    __module__ = "fmatic"

    def __init__(self, cause: str, location: Location | None = None, advice: str = "") -> None:
        super().__init__(cause, location, advice)
        self.cause = cause
        self.location = location
        self.advice = advice

    def __str__(self) -> str:
        lines = [f"{self.location}: error: {self.cause}" if self.location else self.cause]
        if self.location and self.location.text:
            lines.append("    " + self.location.text.strip())
        return "\n".join([*lines, self.advice] if self.advice else lines)

    def for_user(self) -> Self:
        """Drops the compiler's frames, which bury the message. `python -X dev` keeps them."""
        is_our_fault = isinstance(self, InternalError)
        return self if is_our_fault or sys.flags.dev_mode else self.with_traceback(None)


class InternalError(CompileError):
    """A fault of the compiler's own, at the function that it was working on."""


class OtherType(TypeError):
    """A call took a path on which a value has another type than its code has.

    It has written nothing, so Python can make the call instead.
    """
