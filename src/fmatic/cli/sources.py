"""What a command's SOURCE names. A new kind of file is a subclass and a row of `READERS`."""

from __future__ import annotations

import os
import re
import runpy
import sys
import traceback
from abc import ABC, abstractmethod
from collections.abc import Callable, Container, Mapping, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

import fmatic as fm
from fmatic.api.compile import resolve_target
from fmatic.api.kernel.decorator import Kernel
from fmatic.api.loading.load import FORMATS, open_library, read_unit
from fmatic.api.origin import Origin, program_of
from fmatic.api.output.formats import Output, renamed
from fmatic.frontends.flags import Fastmath, with_flags
from fmatic.ir.errors import CompileError, Location
from fmatic.ir.parser import read_program
from fmatic.ir.signature import Program
from fmatic.late import Late
from fmatic.machine.target import Target
from fmatic.pipeline.options import Options

if TYPE_CHECKING:
    from fmatic.api.output import objects
    from fmatic.frontends.llvm import reader
else:
    objects, reader = Late("fmatic.api.output.objects"), Late("fmatic.frontends.llvm.reader")

Function = Callable[..., Any]


class Source(ABC):
    @abstractmethod
    def program(self, arguments: Sequence[object], fastmath: Fastmath) -> Program:
        """Each argument is a type or an example value."""

    def origin(self, arguments: Sequence[object], fastmath: Fastmath) -> Origin | None:
        """None where the source states its own types."""
        return None

    def programs(self, arguments: Sequence[object], fastmath: Fastmath) -> list[Program]:
        """More than one, for a file of functions of which none is named."""
        return [self.program(arguments, fastmath)]

    def output(
        self,
        arguments: Sequence[object],
        fastmath: Fastmath,
        target: Target,
        options: Options,
        name: str | None,
    ) -> Output:
        """`name` is a new one for its function."""
        programs = self.programs(arguments, fastmath)
        if name is not None:
            old = programs[0].signature.name
            _require_free(name, len(programs), programs[0].module.functions.keys() - {old})
            programs = [renamed(programs[0], {old: name})]
        return Output(programs, target, options)

    @abstractmethod
    def function(self, values: Sequence[object], fastmath: Fastmath) -> Function:
        """Something that runs on this machine, and takes those values."""

    def references(self) -> Mapping[str, Function]:
        """The same job done by NumPy, in each way that may be the fastest."""
        return {}


def _require_free(name: str, count: int, others: Container[str]) -> None:
    if count != 1:
        raise ValueError("--name needs one function; write FILE:FUNCTION")
    if not (name.isascii() and name.isidentifier()) or name in others:
        raise ValueError(f"--name needs a C identifier that the source does not use, not {name!r}")


class Einsum(Source):
    def __init__(self, subscripts: str) -> None:
        self.subscripts = subscripts

    def program(self, arguments: Sequence[object], fastmath: Fastmath) -> Program:
        return program_of(self.subscripts, arguments, fastmath)

    def origin(self, arguments: Sequence[object], fastmath: Fastmath) -> Origin:
        return Origin(self.subscripts, arguments, fastmath)

    def function(self, values: Sequence[object], fastmath: Fastmath) -> Function:
        if fastmath:
            return fm.compile(self.subscripts, *values, fastmath=fastmath)
        return partial(fm.einsum, self.subscripts)

    def references(self) -> Mapping[str, Function]:
        found: dict[str, Function] = {
            "numpy.einsum(optimize=True)": partial(np.einsum, self.subscripts, optimize=True)
        }
        if self.subscripts.count(",") < 2:  # beyond a pair, its single loop can take hours
            found["numpy.einsum"] = partial(np.einsum, self.subscripts)
        if re.fullmatch(r"(\w*|\.\.\.)(\w)(\w),\1\3(\w)->\1\2\4", self.subscripts) and all(
            len(set(term)) == len(term) for term in re.findall(r"\w+", self.subscripts)
        ):
            found["numpy.matmul"] = np.matmul
        return found


class PythonFile(Source):
    """The file is run as a module, so code under `if __name__ == "__main__"` is not."""

    def __init__(self, path: str, name: str | None) -> None:
        namespace = _run_module(path)
        kernels = [key for key, value in namespace.items() if isinstance(value, Kernel)]
        if name is None and len(kernels) == 1:
            name = kernels[0]
        if name is None or not callable(namespace.get(name)):
            cause = f"there is no function `{name}`" if name else "which function?"
            advice = f"Write {path}:FUNCTION. Its kernels are: {', '.join(kernels) or 'none'}."
            raise CompileError(cause, Location(path), advice)
        self.kernel = namespace[name] if name in kernels else fm.kernel(namespace[name])
        self.name = name

    def program(self, arguments: Sequence[object], fastmath: Fastmath) -> Program:
        program = program_of(*self.origin(arguments, fastmath))
        if hasattr(self.kernel.py_func, "derivative"):  # which has no `def` to take a name from
            return renamed(program, {program.signature.name: self.name})
        return program

    def origin(self, arguments: Sequence[object], fastmath: Fastmath) -> Origin:
        try:
            self.kernel.parameters.bind(*arguments)
        except TypeError as error:
            if len(arguments) < len(self.kernel.parameters.parameters):
                raise TypeError(
                    f"{self.name}{self.kernel.parameters} is {error}\n"
                    "Give each argument's type, in order, as in --arg 'f64[n,3]' --arg f32."
                ) from None
        return Origin(self.kernel, arguments, fastmath)

    def function(self, values: Sequence[object], fastmath: Fastmath) -> Function:
        return fm.compile(self.kernel, *values, fastmath=fastmath) if fastmath else self.kernel

    def references(self) -> Mapping[str, Function]:
        return {"NumPy": self.kernel.reference}


def _run_module(path: str) -> dict[str, Any]:
    sys.path.insert(0, os.path.dirname(os.path.abspath(path)))
    with open(path, "rb"):  # so that a missing file is reported as one, and not as the code's fault
        pass
    try:
        return runpy.run_path(path, run_name="__fmatic__")
    except CompileError:
        raise
    except SyntaxError as error:
        text = error.text or ""
        place = Location(error.filename or path, error.lineno or 0, error.offset or 0, text)
        raise CompileError(error.msg, place) from None
    except Exception as error:
        own = [f for f in traceback.extract_tb(error.__traceback__) if f.filename == path]
        place = Location(path)
        if own:
            place = Location(
                path, own[-1].lineno or 0, (own[-1].colno or 0) + 1, own[-1].line or ""
            )
        raise CompileError(f"{type(error).__name__}: {error}", place) from None


class IrFile(Source):
    def __init__(self, path: str, name: str | None) -> None:
        self.path = path
        self.parsed = read_program(path, name)

    def program(self, arguments: Sequence[object], fastmath: Fastmath) -> Program:
        _require_no_types(arguments, self.path)
        return with_flags(self.parsed, fastmath)

    def function(self, values: Sequence[object], fastmath: Fastmath) -> Function:
        return fm.Compiled(self.program((), fastmath), resolve_target(None))


def _require_no_types(arguments: Sequence[object], path: str) -> None:
    if arguments:
        raise CompileError("the file states its own types; leave --arg out", Location(path))


class LoadedFile(Source):
    """Any that `load` reads."""

    def __init__(self, path: str, name: str | None) -> None:
        self.path = path
        self.unit = read_unit(path)
        self.names = self.unit.names if name is None else [name]
        self.is_whole = name is None
        if name is not None and name not in self.unit.names:
            raise self._which(f"there is no function `{name}`")

    def _which(self, cause: str) -> CompileError:
        advice = f"Write {self.path}:FUNCTION. It has: {', '.join(self.unit.names) or 'none'}."
        return CompileError(cause, Location(self.path), advice)

    def _require_some(self) -> None:
        if not self.names:
            raise CompileError("the file defines no function", Location(self.path))

    def _name(self) -> str:
        self._require_some()
        if len(self.names) > 1:
            raise self._which("which function?")
        return self.names[0]

    def program(self, arguments: Sequence[object], fastmath: Fastmath) -> Program:
        self._name()
        return self.programs(arguments, fastmath)[0]

    def programs(self, arguments: Sequence[object], fastmath: Fastmath) -> list[Program]:
        _require_no_types(arguments, self.path)
        self._require_some()
        return [with_flags(self.unit.program(name), fastmath) for name in self.names]

    def function(self, values: Sequence[object], fastmath: Fastmath) -> Function:
        return open_library(self.path, self.unit, resolve_target(None), fastmath)[self._name()]


class LlvmFile(LoadedFile):
    """For a CPU, it gives what its own compiler's object would hold."""

    unit: reader.LlvmFile

    def output(
        self,
        arguments: Sequence[object],
        fastmath: Fastmath,
        target: Target,
        options: Options,
        name: str | None,
    ) -> Output:
        if target.architecture == "ptx":
            return super().output(arguments, fastmath, target, options, name)
        _require_no_types(arguments, self.path)
        unit, listing = self.unit, self.unit.listing
        if name is not None:
            others = {*listing.functions, *listing.globals} - {*self.names}
            _require_free(name, len(self.names), others)
            unit = reader.LlvmFile(listing.renamed(self.names[0], name))
        chosen = None if self.is_whole else name or self.names[0]
        return objects.ObjectOutput(unit, chosen, target, options, fastmath)


READERS: dict[str, Callable[[str, str | None], Source]] = {
    ".py": PythonFile,
    ".fm": IrFile,
    **dict.fromkeys(FORMATS, LoadedFile),
    **dict.fromkeys((".ll", ".bc"), LlvmFile),
}


def open_source(text: str) -> Source:
    # A function's name may hold any character, and so may a folder's.
    suffixes = "|".join(map(re.escape, READERS))
    endings = re.finditer(rf"(?<=[^.])({suffixes})(?::(?=.)|\Z)", text, re.I | re.S)
    splits = [(text[: end.end(1)], end[1].lower(), text[end.end() :] or None) for end in endings]
    if splits:
        path, suffix, name = max(splits, key=lambda split: os.path.isfile(split[0]))
        return READERS[suffix](path, name)
    # A suffix has one dot, where subscripts have three or none.
    if file := re.match(r".*[^.]\.\w+(?=:|\Z)", text):
        raise CompileError(f"a source file ends in one of {', '.join(READERS)}", Location(file[0]))
    return Einsum(text)
