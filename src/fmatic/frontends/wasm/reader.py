"""Reads a `.wasm` or `.wat` file. Wasmtime assembles the text, and validates every module."""

from __future__ import annotations

import re
from collections.abc import Sequence
from functools import cache

import wasmtime

from fmatic.frontends.unit import decode, read_bytes
from fmatic.frontends.wasm.program import program_of
from fmatic.frontends.wasm.sections import Sections
from fmatic.ir.errors import CompileError, Location
from fmatic.ir.signature import Program

# These change how a module is encoded, so the validator refuses them, by name.
_PROPOSALS_OFF = ("gc", "function_references", "exceptions", "custom_page_sizes", "component_model")
_LONGEST_QUOTED_LINE = 200


class WasmUnit:
    def __init__(self, path: str, data: bytes) -> None:
        _validate(path, data)
        self.sections = Sections(path, data)

    @property
    def names(self) -> Sequence[str]:
        return list(self.sections.exported_functions)

    def program(self, name: str) -> Program:
        return program_of(self.sections, self.sections.exported_functions[name], name)


def read_binary(path: str) -> WasmUnit:
    return WasmUnit(path, read_bytes(path))


def read_text(path: str) -> WasmUnit:
    text = decode(read_bytes(path), path)
    try:
        data = bytes(wasmtime.wat2wasm(text))
    except wasmtime.WasmtimeError as error:
        raise _syntax_error(path, text, str(error)) from None
    return WasmUnit(path, data)


def _syntax_error(path: str, text: str, message: str) -> CompileError:
    found = re.search(r"(?:\s+--> | at )<anon>:(\d+):(\d+)", message)
    if found is None:
        return CompileError(message, Location(path))
    line, column = map(int, found.groups())
    quoted = "".join(text.split("\n")[line - 1 : line])
    place = Location(path, line, column, quoted if len(quoted) <= _LONGEST_QUOTED_LINE else "")
    return CompileError(message[: found.start()], place)


@cache
def _validator() -> wasmtime.Engine:
    config = wasmtime.Config()
    config.parallel_compilation = False  # its pool of threads would not survive a fork
    for proposal in _PROPOSALS_OFF:
        setattr(config, f"wasm_{proposal}", False)
    return wasmtime.Engine(config)


def _validate(path: str, data: bytes) -> None:
    if not data.startswith(b"\0asm"):
        advice = "A module in the text format goes in a file that ends in .wat."
        raise CompileError("this is not a WebAssembly binary", Location(path), advice)
    try:
        wasmtime.Module.validate(_validator(), data)
    except wasmtime.WasmtimeError as error:
        message = " ".join(str(error).split())
        found = re.search(r" \(at offset (0x[0-9a-f]+)\)", message)
        place = Location(path, offset=int(found[1], 16) if found else None)
        cause = message.replace(found[0], "") if found else message
        raise CompileError(f"the module is invalid or unsupported: {cause}", place) from None
