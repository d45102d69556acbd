"""What `load` gives."""

from __future__ import annotations

import ctypes
import os
from collections.abc import Iterator, Mapping, Sequence
from typing import NoReturn

from fmatic.api.compiled import Compiled
from fmatic.frontends.flags import Fastmath, parse_flags, with_flags
from fmatic.frontends.unit import Unit
from fmatic.ir.signature import Program
from fmatic.lock import LOCK
from fmatic.machine.target import Target

SharedLibrary = str | os.PathLike[str] | ctypes.CDLL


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
