"""A file of MLIR, as programs."""

from __future__ import annotations

from dataclasses import replace
from functools import cache
from typing import NamedTuple

from xdsl.context import Context

from fmatic.frontends.libc import require_no_namesake
from fmatic.frontends.mlir.dialects import (
    affine,
    arithmetic,
    branches,
    calls,
    control,
    linalg,
    memrefs,
    printing,
    products,
    transfers,
    vectors,
    x86,
)
from fmatic.frontends.mlir.entry import Entry
from fmatic.frontends.mlir.lifetimes import require_contained
from fmatic.frontends.mlir.tensors import composites, iree, operations
from fmatic.frontends.mlir.text.formats import TERMINATORS
from fmatic.frontends.mlir.text.source import Source, context_of
from fmatic.frontends.mlir.translation import Translation
from fmatic.frontends.unit import decode, read_bytes
from fmatic.ir.core import Module
from fmatic.ir.errors import CompileError, Location
from fmatic.ir.signature import Program
from fmatic.ir.types import PTR
from fmatic.ir.verify import MalformedError, verify

_DIALECTS = affine, arithmetic, branches, calls, control, linalg, memrefs
HANDLERS = {
    name: handler
    for dialect in (
        *_DIALECTS,
        printing,
        products,
        transfers,
        vectors,
        x86,
        composites,
        iree,
        operations,
    )
    for name, handler in dialect.HANDLERS.items()
}
OPERATIONS = (
    *HANDLERS,
    *sorted(TERMINATORS),
    "func.func",
    "memref.global",
    "util.func",
    "util.global",
)


class Translated(NamedTuple):
    program: Program
    apart: list[tuple[int, int]]  # the pairs of arguments that it takes not to overlap


class File:
    def __init__(self, text: str, path: str) -> None:
        self.source = Source(text, path, _context())
        self.names = [name for name, public in self.source.functions.items() if public]
        self.names = [name for name in self.names if not name.endswith("$async")]  # IREE's twin
        if not self.names:
            raise CompileError("the file has no public `func.func`", Location(path))

    def program(self, name: str) -> Program:
        return self.translate(name).program

    def translate(self, name: str, overlapping: bool = False) -> Translated:
        """With `overlapping`, arguments may overlap wherever the source does not forbid it."""
        t = Translation(self.source, HANDLERS, overlapping)
        entry = Entry(t, name)
        try:
            function, signature = entry.build()
            module = Module({f.name: f for f in (function, *calls.callees(t))})
            self._check(t, module)
        except RecursionError:
            cause = f"`@{name}` nests too deeply"
            raise CompileError(cause, self.source.at(entry.source)) from None
        footprint = t.footprint
        arrays = {param: i for i, param in enumerate(entry.params) if param.type is PTR}
        apart = [pair for pair in footprint.apart if pair <= arrays.keys()]
        for param in arrays:
            if footprint.write_to(param) and 0 < len(arrays) - 1 == sum(param in p for p in apart):
                function.noalias.add(param)
        arguments = tuple(
            replace(argument, written=bool(footprint.write_to(param)))
            for argument, param in zip(signature.arguments, entry.params, strict=True)
        )
        program = Program(module, replace(signature, arguments=arguments))
        return Translated(program, [(arrays[x], arrays[y]) for x, y in apart])

    def _check(self, t: Translation, module: Module) -> None:
        for name, table in t.globals.items():
            if place := t.footprint.written.get(table) or (
                table in t.variables and t.footprint.write_to(table)
            ):
                advice = "Pass the array as an argument."
                raise CompileError(
                    f"writing to the global `@{name}` is not supported", place, advice
                )
        try:
            verify(module)
        except MalformedError as error:
            cause = f"the types here do not fit together: {error.cause}"
            raise CompileError(cause, error.location or Location(self.source.path)) from None
        require_no_namesake(module, t.symbols)
        for function in module.functions.values():
            require_contained(function)


@cache
def _context() -> Context:
    return context_of(OPERATIONS)


def read(path: str) -> File:
    data = read_bytes(path)
    if data.startswith(b"ML\xefR"):
        advice = "Print it as text first, with `mlir-opt`."
        raise CompileError("this is MLIR bytecode", Location(path), advice)
    return File(decode(data, path), path)
