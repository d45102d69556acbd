"""What each command does, given its parsed options."""

from __future__ import annotations

import os
import sys
from argparse import Namespace
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np

from fmatic import targets
from fmatic.api.compile import resolve_target
from fmatic.api.explain import explain_source
from fmatic.api.output.files import replacing
from fmatic.api.output.formats import SUFFIXES, contents, merged
from fmatic.cli.sources import open_source
from fmatic.ir.errors import CompileError, Location
from fmatic.ir.printer import to_text
from fmatic.pipeline import driver
from fmatic.pipeline.options import Options, default_options
from fmatic.pipeline.passes import BY_NAME, OPTIMISING
from fmatic.pipeline.table import with_the_rest
from fmatic.report.explaining import explain
from fmatic.runtime.platform.host import can_run, host_target

_NEVER_ASSEMBLY = (".a", ".lib", ".c", ".cc", ".cpp", ".hpp", ".f90", ".py")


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
    source, chosen = open_source(options.source), _compiler_options(options)
    product = source.output(options.arg, options.fastmath, target, chosen, options.name)
    paths = options.output or [None]
    if options.emit and len(paths) > 1:
        raise ValueError("with several -o, each suffix says what to write; leave --emit out")
    if options.emit in ("obj", "so") and not options.output and sys.stdout.isatty():
        raise ValueError(f"--emit {options.emit} is not for a terminal; give -o FILE")
    files = {path: contents(product, options.emit or _kind_of(path), path) for path in paths}
    for path, data in files.items():
        with output(path) as stream:
            stream.write(data)


def _kind_of(path: str | None) -> str:
    suffix = os.path.splitext(path or "")[1]
    if suffix in _NEVER_ASSEMBLY:
        advice = "Write an object and its header, as in `-o f.o -o f.h`."
        raise CompileError(f"fmatic writes no {suffix} files", Location(path or ""), advice)
    return SUFFIXES.get(suffix, "asm")


def _compiler_options(options: Namespace) -> Options:
    skip, print_after = _names(options.skip), _names(options.print_after)
    driver.rows_named(skip + print_after)  # a mistake shows even where no pass runs
    schedule = "" if options.schedule is None else Path(options.schedule).read_text("utf-8")
    return replace(default_options(), skip=skip, print_after=print_after, schedule=schedule)


def _names(lists: Sequence[str]) -> tuple[str, ...]:
    return tuple(",".join(lists).replace(",", " ").split())


def explain_command(options: Namespace) -> None:
    target, source = resolve_target(options.target), open_source(options.source)
    if origin := source.origin(options.arg, options.fastmath):
        report = explain_source(origin, target)
    else:
        report = explain(source.program(options.arg, options.fastmath), target)
    text = f"{report}\n" if options.html is None else report.html()
    with output(options.html) as stream:
        stream.write(text.encode())


def opt_command(options: Namespace) -> None:
    rows = OPTIMISING if options.passes is None else driver.rows_named(_names([options.passes]))
    target = resolve_target(options.target)
    programs = open_source(options.source).programs(options.arg, options.fastmath)
    module = merged(programs)
    rows = with_the_rest(rows, BY_NAME.values())
    driver.run_passes(rows, module, target, _compiler_options(options))
    # A signature no longer describes a function whose parameters have been lowered.
    kept = [
        program.signature
        for program in programs
        if len(module.functions[program.signature.name].params)
        == len(program.module.functions[program.signature.name].params)
    ]
    with output(options.output) as stream:
        stream.write(to_text(module, kept).encode())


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


def passes_command(options: Namespace) -> None:
    print(driver.listing())


def targets_command(options: Namespace) -> None:
    host = host_target()
    for name in targets.NAMES:
        target = targets.lookup(name)
        aliases = [f"alias {alias}" for alias, meant in targets.ALIASES.items() if meant == name]
        is_host = host is not None and host.name == target.name
        place = ["host"] if is_host else ["runs here"] if can_run(target) else []
        width = f"{8 * target.vector_sizes[-1]}-bit vectors"
        print(f"{'*' if is_host else ' '} {name:<16}{', '.join([width, *aliases, *place])}")
