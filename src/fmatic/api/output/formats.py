"""Each kind of output, for one program or for all those of a file."""

from __future__ import annotations

import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace

from fmatic.api.output.files import replacing
from fmatic.api.output.header import Export, header
from fmatic.api.output.toolchain import assemble, link
from fmatic.ir.clone import clone_function
from fmatic.ir.core import Module, Symbol
from fmatic.ir.printer import to_text
from fmatic.ir.signature import Program
from fmatic.lock import locked_property
from fmatic.machine.code import MachineCode
from fmatic.machine.target import Target
from fmatic.pipeline import driver
from fmatic.pipeline.options import Options


def renamed(program: Program, names: Mapping[str, str]) -> Program:
    module = Module()
    for function in map(clone_function, program.module.functions.values()):
        for op in function.body.walk():
            op.operands = tuple(
                Symbol(names[x.name]) if isinstance(x, Symbol) and x.name in names else x
                for x in op.operands
            )
        module.add(replace(function, name=names.get(function.name, function.name)))
    old = program.signature.name
    return Program(module, replace(program.signature, name=names.get(old, old)))


def merged(programs: Sequence[Program]) -> Module:
    """Each program keeps a copy of its own of what it calls."""
    module, taken = Module(), {program.signature.name for program in programs}
    for program in programs:
        names = {}
        for name in program.module.functions.keys() - {program.signature.name}:
            names[name], copies = name, 0
            while names[name] in taken or (copies and names[name] in program.module.functions):
                copies += 1
                names[name] = f"{name}.{copies}"
            taken.add(names[name])
        module.functions |= renamed(program, names).module.functions
    return module


class Output:
    def __init__(self, programs: Sequence[Program], target: Target, options: Options) -> None:
        self.programs = programs
        self.options = options
        self.target = target

    @locked_property
    def _compiled(self) -> tuple[Module, MachineCode]:
        module = driver.optimise(merged(self.programs), self.target, self.options)
        return module, driver.emit(module, self.target, self.options)

    def assembly(self) -> str:
        return self._compiled[1].assembly()

    def schedule(self) -> str:
        return self._compiled[1].schedule

    def shared_library(self, name: str = "fmatic.dll") -> bytes:
        """A DLL holds the name of its file, under which programs then look for it."""
        return link(self.assembly(), self.target, name, imports=bool(self._compiled[1].imports))

    def ir(self) -> str:
        return to_text(merged(self.programs), [program.signature for program in self.programs])

    def header(self) -> str:
        if self.target.architecture == "ptx":
            raise ValueError(f"code for {self.target.name} is launched, and has no C header")
        module, code = self._compiled
        exports = []
        for program in self.programs:
            name = program.signature.name
            sites = code.sites if module.functions[name].takes_status else ()
            exports.append(Export(program.signature, program.module.functions[name], sites))
        return header(exports, self.target)


KINDS: dict[str, Callable[[Output], bytes]] = {
    "asm": lambda output: output.assembly().encode(),
    "ir": lambda output: output.ir().encode(),
    "schedule": lambda output: output.schedule().encode(),
    "header": lambda output: output.header().encode(),
    "obj": lambda output: assemble(output.assembly(), output.target, ["-c"]),
    "so": Output.shared_library,
}
SUFFIXES = {
    **{".s": "asm", ".ptx": "asm", ".fm": "ir", ".h": "header"},
    **{".o": "obj", ".obj": "obj", ".so": "so", ".dll": "so", ".dylib": "so"},
}


def contents(output: Output, kind: str, path: str | os.PathLike[str] | None) -> bytes:
    """Of a file that is to have that path."""
    if kind == "so" and (name := os.path.basename(path or "")):
        return output.shared_library(name)
    return KINDS[kind](output)


def save(output: Output, path: str | os.PathLike[str]) -> None:
    suffix = os.path.splitext(path)[1]
    if suffix not in SUFFIXES:
        raise ValueError(f"`save` writes files that end in {', '.join(SUFFIXES)}, not {suffix!r}")
    data = contents(output, SUFFIXES[suffix], path)
    with replacing(path) as stream:
        stream.write(data)
