"""The output for a file of LLVM IR: code that links in place of its own compiler's."""

from __future__ import annotations

from dataclasses import replace

from fmatic.api.output.data import data_text
from fmatic.api.output.formats import Output
from fmatic.api.output.header import Export, header
from fmatic.frontends.flags import Fastmath, add_flags, with_flags
from fmatic.frontends.llvm.reader import LlvmFile
from fmatic.frontends.objects import Binding, ObjectFile, Platform
from fmatic.ir.core import Module
from fmatic.ir.signature import Program
from fmatic.lock import LOCK, locked_property
from fmatic.machine.code import MachineCode
from fmatic.machine.target import Target
from fmatic.pipeline import driver
from fmatic.pipeline.options import Options
from fmatic.targets.aarch64.cpus import APPLE_ABI
from fmatic.targets.x86.cpus import WINDOWS_ABI


def platform_of(target: Target) -> Platform:
    system = "windows" if WINDOWS_ABI in target.cpu.features else "linux"
    system = "macos" if APPLE_ABI in target.cpu.features else system
    return Platform(target.architecture, system, target.vector_sizes[-1])


class ObjectOutput(Output):
    """Of one function with all that it needs, or else of the whole file.

    With `same_bits`, results are rounded as in the build of the compiler that wrote the file.
    """

    def __init__(
        self,
        unit: LlvmFile,
        name: str | None,
        target: Target,
        options: Options,
        fastmath: Fastmath = None,
        *,
        same_bits: bool = False,
    ) -> None:
        self.unit, self.name, self.target, self.options = unit, name, target, options
        self.fastmath, self.same_bits = fastmath, same_bits
        self.names = unit.names if name is None else [name]

    @locked_property
    def programs(self) -> list[Program]:  # type: ignore[override]
        return [with_flags(self.unit.program(name), self.fastmath) for name in self.names]

    @locked_property
    def _file(self) -> ObjectFile:
        file = self.unit.object_file(self.name, platform_of(self.target), self.same_bits)
        return replace(file, module=add_flags(file.module, self.fastmath))

    @locked_property
    def _compiled(self) -> tuple[Module, MachineCode]:
        module = driver.optimise(self._file.module, self.target, self.options)
        for name, function in module.functions.items():
            linkage = self._file.linkage.get(name)
            function.exported = linkage is not None and linkage.binding is Binding.GLOBAL
        return module, driver.emit(module, self.target, self.options)

    def assembly(self) -> str:
        return super().assembly() + data_text(self._file, platform_of(self.target))

    def header(self) -> str:
        """The source's own header must declare what takes a struct, a vector or `...`."""
        plain = [name for name in self.names if self.unit.has_plain_prototype(name)]
        with LOCK:
            programs = [self.unit.program(name) for name in plain]
        exports = [Export(p.signature, p.module.functions[p.signature.name], ()) for p in programs]
        return header(exports, self.target, [name for name in self.names if name not in plain])
