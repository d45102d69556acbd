"""The fast-math flags, as users and their files name them."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import replace

from fmatic.ir import ops
from fmatic.ir.clone import clone_function
from fmatic.ir.core import FREE_ORDER, STRICT, Flags, Module
from fmatic.ir.signature import Program

NAMED = {name.lower(): flag for name, flag in Flags.__members__.items() if flag < Flags.NSW}
FAST = FREE_ORDER | Flags.NSZ | Flags.ARCP | Flags.AFN
# As LLVM and MLIR write them on an operation.
KEYWORDS = NAMED | {"fast": FAST | Flags.NNAN | Flags.NINF, "nsw": Flags.NSW}

Fastmath = bool | str | Iterable[str] | Flags | None


def parse_flags(given: object) -> Flags:
    """True is all that leave tests for NaN and infinity working."""
    if isinstance(given, Flags):
        return given
    if given is None or isinstance(given, bool):
        return FAST if given else STRICT
    if not isinstance(given, Iterable):
        raise TypeError(f"fastmath takes True, False or names of flags, not {given!r}")
    flags = STRICT
    for name in (
        filter(None, given.replace(" ", "").split(",")) if isinstance(given, str) else given
    ):
        if name is not True and name not in NAMED:
            raise ValueError(f"{name!r} is not a fastmath flag; they are {', '.join(NAMED)}")
        flags |= FAST if name is True else NAMED[name]
    return flags


def with_flags(program: Program, fastmath: Fastmath) -> Program:
    """A copy in which every floating-point operation has these flags as well as its own."""
    module = add_flags(program.module, fastmath)
    return program if module is program.module else replace(program, module=module)


def add_flags(source: Module, fastmath: Fastmath) -> Module:
    flags = parse_flags(fastmath)
    if not flags:
        return source
    module = Module()
    for function in source.functions.values():
        for op in module.add(clone_function(function)).body.walk():
            if op.code is not ops.FENCE and not {"F", "H"}.isdisjoint(op.code.typing):
                op.flags |= flags
    return module
