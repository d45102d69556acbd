"""`fmatic cc` and `fmatic fc`: clang or flang reads each source, and fmatic generates its code."""

from __future__ import annotations

import os
import shlex
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from contextlib import nullcontext
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, cast

from fmatic import targets
from fmatic.api.compile import resolve_target
from fmatic.api.loading.load import read_unit
from fmatic.api.output.files import replacing
from fmatic.api.output.toolchain import find_llvm_tool
from fmatic.ir.errors import CompileError, Location
from fmatic.late import Late
from fmatic.machine.target import Target
from fmatic.pipeline.options import default_options

if TYPE_CHECKING:
    from fmatic.api.output import objects
    from fmatic.frontends.llvm.reader import LlvmFile
else:
    objects = Late("fmatic.api.output.objects")

_FORTRAN = ".f", ".for", ".f77", ".f90", ".f95", ".f03", ".f08", ".f18"
_DRIVERS = {
    **dict.fromkeys((".c", ".i", ".ll", ".bc"), "clang"),
    **dict.fromkeys((*_FORTRAN, *map(str.upper, _FORTRAN)), "flang"),
}
_LANGUAGES = {"c": "clang", "cpp-output": "clang", "ir": "clang", "f95": "flang"}
_TAKE_A_WORD = frozenset(
    """-o -x -I -D -U -L -l -J -B -F -T -u -z -e -MF -MT -MQ -MJ -include -imacros -isystem -iquote
    -idirafter -isysroot -iprefix --sysroot -target -arch -framework -rpath -module-dir --param
    -Xclang -Xflang -Xlinker -Xassembler -Xpreprocessor -mllvm""".split()  # noqa: SIM905
)
_FOR_THE_LINKER = "-l", "-L", "-Wl,", "-Xlinker", "-shared", "-static", "-rdynamic", "-fuse-ld"
_MAKE_NO_CODE = frozenset(("-E", "-M", "-MM", "-fsyntax-only", "-emit-llvm", "-###"))
# fmatic plans each loop itself, and does that best from the loop as it was written.
_WHOLE_LOOPS = "-fno-vectorize", "-fno-slp-vectorize", "-fno-unroll-loops"
_X86_LEVELS = {"+avx512vl": "x86-64-v4", "": "x86-64-v3"}


class DriverFailed(Exception):
    """It has said why."""

    def __init__(self, status: int) -> None:
        self.status = status


@dataclass(frozen=True, slots=True)
class _Source:
    path: str
    driver: str
    language: Sequence[str] = ()  # the `-x` that applies


@dataclass(slots=True)
class _Command:
    """`parts` has the inputs and flags in their order. A flag comes with its value."""

    parts: list[_Source | list[str]] = field(default_factory=list)
    output: str | None = None

    @property
    def sources(self) -> list[_Source]:
        return [part for part in self.parts if isinstance(part, _Source)]

    @property
    def flags(self) -> list[list[str]]:
        return [p for p in self.parts if isinstance(p, list) and p[0].startswith("-")]

    def has(self, *starts: str) -> bool:
        return any(flag[0].startswith(starts) for flag in self.flags)


def _parsed(words: Sequence[str]) -> _Command:
    command, language, supply = _Command(), "none", iter(words)
    for word in supply:
        part = [word, next(supply, "")] if word in _TAKE_A_WORD else [word]
        if word.startswith("-o") and not word.startswith("-obj"):
            command.output = "".join(part)[2:]
        elif word.startswith("-x"):
            language = "".join(part)[2:]
        elif word.startswith("-") and word != "-":
            command.parts.append(part)
        elif language in _LANGUAGES:
            command.parts.append(_Source(word, _LANGUAGES[language], ["-x", language]))
        elif language == "none" and (driver := _DRIVERS.get(os.path.splitext(word)[1])):
            command.parts.append(_Source(word, driver))
        else:
            command.parts.append(
                part if language == "none" else ["-x", language, word, "-x", "none"]
            )
    return command


def _run(driver: str, words: Sequence[str | Path]) -> None:
    if status := subprocess.run([find_llvm_tool(driver), *words], check=False).returncode:
        raise DriverFailed(status if status > 0 else 128 - status)


def _expanded(word: str) -> list[str]:
    """A word such as `@flags.txt` stands for those in that file."""
    is_list = word.startswith("@") and os.path.isfile(word[1:])
    return shlex.split(Path(word[1:]).read_text("utf-8-sig")) if is_list else [word]


def drive(driver: str, given: Sequence[str]) -> None:
    """`driver` links, and does whatever else needs no code from fmatic."""
    words = [word for item in given for word in _expanded(item)]
    command = _parsed(words)
    if not command.sources or any(flag[0] in _MAKE_NO_CODE for flag in command.flags):
        _run(driver, words)
        return
    stop = next((flag for flag in ("-S", "-c") if [flag] in command.flags), None)
    if stop and command.output is not None and len(command.sources) > 1:
        raise ValueError(f"with {stop}, -o needs exactly one source")
    with tempfile.TemporaryDirectory(prefix="fmatic-") as folder:
        rest: list[str] = []
        for number, part in enumerate(command.parts):
            if isinstance(part, list):
                rest += part
                continue
            made = Path(part.path).stem + (".s" if stop == "-S" else ".o")
            made = (command.output or made) if stop else os.path.join(folder, f"{number}.o")
            _Job(command, part, Path(folder), made).run(assembles=stop != "-S")
            rest += [] if stop else [made]
        if not stop:
            is_fortran = any(source.driver == "flang" for source in command.sources)
            _run("flang" if is_fortran else driver, [*rest, "-o", command.output or "a.out"])
        elif any(isinstance(p, list) and (p[0][0] != "-" or p[0] == "-x") for p in command.parts):
            _run(driver, rest)


class _Job:
    """One source, to one object or file of assembly."""

    def __init__(self, command: _Command, source: _Source, folder: Path, made: str) -> None:
        self.command, self.source, self.folder, self.made = command, source, folder, made

    def run(self, *, assembles: bool) -> None:
        try:
            unit = self._translated()
            target = self._target(unit)
            text = objects.ObjectOutput(
                unit, None, target, default_options(), same_bits=True
            ).assembly()
        except CompileError as error:
            raise self._in_the_source(error) from None
        data = text.encode()
        if assembles:
            listing, product = self.folder / "code.s", self.folder / "code.o"
            listing.write_bytes(data)
            triple = [f"--target={unit.listing.triple}"] * bool(unit.listing.triple)
            _run("clang", ["-c", *triple, listing, "-o", product])
            data = product.read_bytes()
        with nullcontext(sys.stdout.buffer) if self.made == "-" else replacing(self.made) as stream:
            stream.write(data)

    def _translated(self) -> LlvmFile:
        command, source, path = self.command, self.source, self.folder / "source.ll"
        flags = [f for f in command.flags if f[0] not in ("-c", "-S", "-x")]
        words = [w for flag in flags if not flag[0].startswith(_FOR_THE_LINKER) for w in flag]
        if command.has("-MD", "-MMD"):  # these would take their names from the temporary file
            named = command.output or Path(source.path).stem + ".o"
            words += ["-MF", os.path.splitext(named)[0] + ".d"] * (not command.has("-MF"))
            words += ["-MQ", named] * (not command.has("-MT", "-MQ"))
        words += [*_WHOLE_LOOPS, "-fno-lto"]
        _run(source.driver, [*words, "-S", "-emit-llvm", *source.language, source.path, "-o", path])
        return cast("LlvmFile", read_unit(str(path)))

    def _target(self, unit: LlvmFile) -> Target:
        """That which the flags name, or else the least that fmatic has for the architecture."""
        listing = unit.listing
        if self.command.has("-march=native", "-mcpu=native"):
            return resolve_target(None)
        architecture, system, _ = listing.platform or ("x86-64", "linux", 0)
        is_other = not listing.triple.startswith(("x86_64", "aarch64", "arm64"))
        if is_other or (architecture, system) in (("x86-64", "macos"), ("aarch64", "windows")):
            raise CompileError(f"fmatic has no target for {listing.triple}")
        name = listing.setting("target-cpu")
        if architecture == "aarch64":
            name = "apple-m1" if system == "macos" else name if name in targets.CPUS else "aarch64"
        elif name not in targets.CPUS:
            features = listing.setting("target-features")
            name = next(level for needed, level in _X86_LEVELS.items() if needed in features)
        ending = (
            "" if architecture == "aarch64" else "-windows" if system == "windows" else "-linux"
        )
        return targets.lookup(name + ending)

    def _in_the_source(self, error: CompileError) -> CompileError:
        """The user never sees the file of IR, so its lines mean nothing."""
        place, advice = error.location, error.advice
        if place and place.line:
            lines = (
                (self.folder / "source.ll").read_text(errors="replace").split("\n")[: place.line]
            )
            header = next((x for x in reversed(lines) if x.startswith(("define ", "@"))), "@")
            name = header.partition("@")[2].partition("(")[0].partition(" ")[0]
            advice = f"It is in `{name}`, whose IR has: {place.text.strip()}\n{advice}".strip()
        return CompileError(error.cause, Location(self.source.path), advice)
