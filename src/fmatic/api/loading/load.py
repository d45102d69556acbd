"""`load`: a file of another compiler's IR, to a mapping from function name to machine code."""

from __future__ import annotations

import ctypes
import os
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple, NoReturn

from fmatic import late
from fmatic.api.compile import resolve_target
from fmatic.api.compiled import Compiled
from fmatic.frontends.flags import Fastmath, parse_flags, with_flags
from fmatic.frontends.unit import Unit
from fmatic.ir.errors import CompileError, Location
from fmatic.ir.signature import Program
from fmatic.lock import LOCK
from fmatic.machine.target import Target

SharedLibrary = str | os.PathLike[str] | ctypes.CDLL


class Format(NamedTuple):
    """Its parts go by name, so that a reader and its library load only when they are used."""

    reader: str  # takes the path, and gives a `Unit`
    extra: str  # of fmatic's, which installs what the reader imports
    library: str = "api.loading.load:Library"


_LLVM = Format("frontends.llvm.reader:read", "llvm", "api.loading.llvm:LinkedFile")

FORMATS = {
    ".ll": _LLVM,
    ".bc": _LLVM,
    ".mlir": Format("frontends.mlir.reader:read", "mlir", "api.loading.mlir:Functions"),
    ".wasm": Format("frontends.wasm.reader:read_binary", "wasm", "api.loading.wasm:Instance"),
    ".wat": Format("frontends.wasm.reader:read_text", "wasm", "api.loading.wasm:Instance"),
}


class Library(Mapping[str, Compiled]):
    """A file's functions. Each is compiled when it is first looked up."""

    def __init__(self, path: str, unit: Unit, target: Target, fastmath: Fastmath) -> None:
        self.path = path
        self.unit = unit
        self.target = target
        self.flags = parse_flags(fastmath)
        self._compiled: dict[str, Compiled | None] = dict.fromkeys(unit.names)

    def __repr__(self) -> str:
        return f"<fmatic library {self.path!r}: {', '.join(self)}>"

    def __reduce__(self) -> NoReturn:
        raise TypeError(f"a library cannot be pickled or copied; load {self.path} again")

    def __iter__(self) -> Iterator[str]:
        return iter(self._compiled)

    def __len__(self) -> int:
        return len(self._compiled)

    def __contains__(self, name: object) -> bool:
        return name in self._compiled

    def __getitem__(self, name: str) -> Compiled:
        found = self._compiled[name]
        if found is None:
            found = self._compiled[name] = self._compile(name)
        return found

    def link_with(self, libraries: Sequence[SharedLibrary]) -> None:
        raise TypeError("only LLVM IR takes `libraries`")

    def _compile(self, name: str) -> Compiled:
        return Compiled(self._program(name), self.target)

    def _program(self, name: str) -> Program:
        with LOCK:
            return with_flags(self.unit.program(name), self.flags)


def load(
    path: str | os.PathLike[str],
    *,
    target: str | None = None,
    fastmath: Fastmath = None,
    libraries: SharedLibrary | Sequence[SharedLibrary] = (),
) -> Library:
    """Reads a file of MLIR, LLVM IR or WebAssembly, as its suffix says.

    A function that fmatic cannot compile raises `CompileError` when it is looked up, and the
    others stay usable. `fastmath` has flags to add to every operation's own. What LLVM IR
    does not define is sought in `libraries`, and then in the process.
    """
    file = os.fspath(path)
    machine = resolve_target(target)
    library = open_library(file, read_unit(file), machine, fastmath)
    if libraries:
        is_one = isinstance(libraries, (str, os.PathLike, ctypes.CDLL))
        library.link_with([libraries] if is_one else libraries)  # type: ignore[list-item,arg-type]
    return library


def read_unit(path: str) -> Unit:
    format = _format_of(path)
    try:
        with LOCK:
            unit: Unit = late.load(format.reader)(path)
    except ModuleNotFoundError as error:
        if (error.name or "").startswith("fmatic"):
            raise
        advice = f"pip install 'fmatic[{format.extra}]'"
        raise ModuleNotFoundError(
            f"reading {path} needs {error.name}: {advice}", name=error.name
        ) from None
    return unit


def open_library(path: str, unit: Unit, target: Target, fastmath: Fastmath) -> Library:
    library: Library = late.load(_format_of(path).library)(path, unit, target, fastmath)
    return library


def _format_of(path: str) -> Format:
    suffix = os.path.splitext(path)[1].lower()
    if suffix not in FORMATS:
        raise CompileError(f"`load` reads files that end in {', '.join(FORMATS)}", Location(path))
    return FORMATS[suffix]
