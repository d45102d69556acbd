"""`load`: a file of another compiler's IR, to a mapping from function name to machine code."""

from __future__ import annotations

import ctypes
import os
from collections.abc import Sequence
from typing import NamedTuple

from fmatic import late
from fmatic.api.compile import resolve_target
from fmatic.api.loading.library import Library, SharedLibrary
from fmatic.frontends.flags import Fastmath
from fmatic.frontends.unit import Unit
from fmatic.ir.errors import CompileError, Location
from fmatic.lock import LOCK
from fmatic.machine.target import Target


class Format(NamedTuple):
    """Its parts go by name, so that a reader and its library load only when they are used."""

    reader: str  # takes the path, and gives a `Unit`
    extra: str  # of fmatic's, which installs what the reader imports
    library: str  # a subclass of `Library`


_LLVM = Format("frontends.llvm.reader:read", "llvm", "api.loading.llvm:LinkedFile")

FORMATS = {
    ".ll": _LLVM,
    ".bc": _LLVM,
    ".mlir": Format("frontends.mlir.reader:read", "mlir", "api.loading.mlir:Functions"),
    ".wasm": Format("frontends.wasm.reader:read_binary", "wasm", "api.loading.wasm:Instance"),
    ".wat": Format("frontends.wasm.reader:read_text", "wasm", "api.loading.wasm:Instance"),
}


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
