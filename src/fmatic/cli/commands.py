"""What each command does, given its parsed options."""

from __future__ import annotations

import sys
from argparse import Namespace
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from typing import Any, BinaryIO

import numpy as np

from fmatic import targets
from fmatic.api.compile import resolve_target
from fmatic.api.files import replacing
from fmatic.cli.sources import open_source
from fmatic.ir.clone import clone_function
from fmatic.ir.core import Module, Symbol
from fmatic.ir.errors import CompileError, Location
from fmatic.ir.printer import to_text
from fmatic.ir.signature import Program
from fmatic.machine.target import Target
from fmatic.runtime.host import can_run, host_target
from fmatic.runtime.jit import compile_exported

EMITTERS: dict[str, Callable[[Program, Target], bytes]] = {
    "asm": lambda program, target: compile_exported(program.module, target).assembly().encode(),
    "ir": lambda program, target: to_text(program).encode(),
}


@contextmanager
def output(path: str | None) -> Iterator[BinaryIO]:
    if path is None or path == "-":
        yield sys.stdout.buffer
        sys.stdout.buffer.flush()
    else:
        with replacing(path) as stream:
            yield stream


def compile_command(options: Namespace) -> None:
    target = resolve_target(options.target)
    program = open_source(options.source).program(options.arg, options.fastmath)
    data = EMITTERS[options.emit](_renamed(program, options.name), target)
    with output(options.output) as stream:
        stream.write(data)


def _renamed(program: Program, name: str | None) -> Program:
    old = program.signature.name
    if name is None or name == old:
        return program
    if not (name.isascii() and name.isidentifier()) or name in program.module.functions:
        raise ValueError(f"--name needs a C identifier that the source does not use, not {name!r}")
    module = Module()
    for function in map(clone_function, program.module.functions.values()):
        for op in function.body.walk():
            op.operands = tuple(
                Symbol(name) if isinstance(x, Symbol) and x.name == old else x for x in op.operands
            )
        module.add(replace(function, name=name) if function.name == old else function)
    return Program(module, replace(program.signature, name=name))


def run_command(options: Namespace) -> None:
    source = open_source(options.source)
    values = [_read_input(text) for text in options.inputs]
    results = results_of(source.function(values, options.fastmath), values)
    with output(options.output) as stream:
        if options.output is None:
            with np.printoptions(threshold=sys.maxsize, floatmode="unique"):
                stream.write("".join(f"{result!s}\n" for result in results).encode())
        elif len(results) == 1 and not options.output.endswith(".npz"):
            np.save(stream, results[0], allow_pickle=False)
        else:
            np.savez(stream, *results)


def results_of(function: Callable[..., Any], values: Sequence[Any]) -> list[Any]:
    """What a call on copies of `values` returns or, if nothing, the arrays that it changes."""
    copies = [value.copy("K") if isinstance(value, np.ndarray) else value for value in values]
    answer = function(*copies)
    if answer is not None:
        return list(answer) if isinstance(answer, tuple) else [answer]
    arrays = [pair for pair in zip(copies, values, strict=True) if isinstance(pair[0], np.ndarray)]
    return [after for after, before in arrays if after.tobytes() != before.tobytes()]


def _read_input(text: str) -> object:
    for number in (int, float, complex):
        with suppress(ValueError):
            return number(text)
    with open(text, "rb") as stream:
        try:
            return np.lib.format.read_array(stream, allow_pickle=False)
        except (ValueError, EOFError, MemoryError) as error:
            raise CompileError(f"not a .npy file of numbers ({error})", Location(text)) from None


def targets_command(options: Namespace) -> None:
    host = host_target()
    for name in targets.NAMES:
        target = targets.lookup(name)
        aliases = [f"alias {alias}" for alias, meant in targets.ALIASES.items() if meant == name]
        is_host = host is not None and host.name == name
        place = ["host"] if is_host else ["runs here"] if can_run(target) else []
        width = f"{8 * target.vector_sizes[-1]}-bit vectors"
        print(f"{'*' if is_host else ' '} {name:<16}{', '.join([width, *aliases, *place])}")
