"""Reads a `.ll` or `.bc` file.

LLVM itself parses, upgrades and verifies the file, and prints it in its one canonical form. The
rest of this package reads that form, and so may take it to be well formed.
"""

from __future__ import annotations

import os
import re
import subprocess
import sys
from collections.abc import Callable, Sequence
from itertools import accumulate

import llvmlite  # type: ignore[import-untyped,unused-ignore]

from fmatic.frontends.llvm import abi, modules, reprint
from fmatic.frontends.llvm.convention import read_header
from fmatic.frontends.llvm.listing import Listing
from fmatic.frontends.llvm.routines.trampolines import replace_trampolines
from fmatic.frontends.llvm.symbols import Use
from fmatic.frontends.llvm.types import DEEPEST_TYPE
from fmatic.frontends.objects import ObjectFile, Platform
from fmatic.frontends.unit import decode, read_bytes
from fmatic.ir.errors import CompileError, Location
from fmatic.ir.signature import Program

_BITCODE = (b"BC\xc0\xde", b"\xde\xc0\x17\x0b")  # bare, and in Apple's wrapper
_BRACKET = re.compile(r'"[^"]*"|;.*|([(\[{<])|([)\]}>])')
_HIDDEN = re.compile(r"define (internal|private|available_externally) ")
_DIAGNOSTIC = re.compile(r"<string>:(\d+):(\d+): error: (.*)")


class LlvmFile:
    def __init__(self, listing: Listing) -> None:
        self.listing = listing
        replace_trampolines(listing)

    @property
    def names(self) -> Sequence[str]:
        """Those that a linker would see, unless it would see none."""
        defined = {name: f for name, f in self.listing.functions.items() if f.lines}
        return [name for name, f in defined.items() if not _HIDDEN.match(f.header)] or [*defined]

    def program(self, name: str, can_find: Callable[[str], bool] = lambda name: False) -> Program:
        """`can_find` tells which symbols from outside the file are at hand."""
        use = Use(self.listing.platform or Platform(), can_find=can_find)
        return modules.program(self.listing, name, use)

    def object_file(self, name: str | None, platform: Platform, same_bits: bool) -> ObjectFile:
        """See `ObjectOutput`. LLVM fuses on x86 only for a CPU that is said to have FMA."""
        listing = self.listing
        features = listing.setting("target-features").split(",")
        fuses = not same_bits or platform.architecture != "x86-64" or "+fma" in features
        use = Use(platform, linked=True, fuses=fuses, own_maths=not same_bits)
        if name is None:
            return modules.whole_file(listing, use)
        return modules.part_of_file(listing, [name], use)

    def has_plain_prototype(self, name: str) -> bool:
        return abi.is_plain(read_header(self.listing, name))


def read(path: str) -> LlvmFile:
    data = read_bytes(path)
    source = None
    if not data.startswith(_BITCODE):
        if path.lower().endswith(".bc"):
            raise CompileError("this is not LLVM bitcode", Location(path))
        source = decode(data, path)
        _require_plain(source, path)
    return LlvmFile(Listing(_canonical(data, source, path), source, path))


def _require_plain(source: str, path: str) -> None:
    if "\0" in source:  # where LLVM would stop reading
        place = Location(path, source.count("\n", 0, source.index("\0")) + 1)
        raise CompileError("this is not text: it has a zero byte", place)
    steps = (bool(opens) - bool(closes) for opens, closes in _BRACKET.findall(source))
    if max(accumulate(steps), default=0) > DEEPEST_TYPE:
        raise CompileError(f"brackets nest more than {DEEPEST_TYPE} deep", Location(path))


def _canonical(data: bytes, source: str | None, path: str) -> str:
    folder = os.path.dirname(llvmlite.__path__[0])
    form = "bitcode" if source is None else "text"
    done = subprocess.run(
        [sys.executable, "-I", "-S", reprint.__file__, folder, form],
        input=data if source is None else source.encode(),
        capture_output=True,
        check=False,
    )
    if done.returncode == 0:
        return done.stdout.decode()
    told = done.stdout if done.returncode == reprint.REFUSED else done.stderr
    raise _refusal(told.decode(errors="replace").strip(), (source or "").split("\n"), path)


def _refusal(message: str, lines: list[str], path: str) -> CompileError:
    if found := _DIAGNOSTIC.search(message):
        line = min(int(found[1]), len(lines))
        return CompileError(found[3], Location(path, line, int(found[2]), lines[line - 1]))
    # The verifier names no line, but quotes the instructions at fault, the user last.
    cause, *quoted = [line.strip() for line in message.splitlines()[:3]] or ["it gave up"]
    if message.startswith("Traceback"):
        return CompileError(f"llvmlite failed: {message.splitlines()[-1]}", Location(path))
    numbers = {line.strip(): number for number, line in enumerate(lines, 1)}
    for text in reversed(quoted):
        if text and text in numbers:
            return CompileError(
                f"LLVM refuses this: {cause}", Location(path, numbers[text], 0, text)
            )
    return CompileError(" ".join(["LLVM refuses this file:", cause, *quoted]), Location(path))
