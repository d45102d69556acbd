"""What the reader of a file of functions gives."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Protocol

from fmatic.ir.errors import CompileError, Location
from fmatic.ir.signature import Program

LARGEST_FILE = 64 << 20


class Unit(Protocol):
    """A parsed file. A function is translated only when asked for, so that it fails alone."""

    @property
    def names(self) -> Sequence[str]:
        """The functions that may be asked for, in the file's order."""

    def program(self, name: str) -> Program:
        """That function with all that it calls, or a `CompileError` that says why not."""


def read_bytes(path: str) -> bytes:
    """The whole of a file, which is refused unread if it is too large."""
    with open(path, "rb") as stream:
        data = stream.read(LARGEST_FILE + 1)
    if len(data) > LARGEST_FILE:
        raise CompileError(f"the file is larger than {LARGEST_FILE >> 20} MiB", Location(path))
    return data


def decode(data: bytes, path: str) -> str:
    """Text, without its byte-order mark and with plain line ends."""
    try:
        return data.decode("utf-8-sig").replace("\r\n", "\n").replace("\r", "\n")
    except UnicodeDecodeError as error:
        place = Location(path, error.object.count(b"\n", 0, error.start) + 1)
        raise CompileError("this is not UTF-8 text", place) from None
