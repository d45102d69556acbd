"""The assembly text around a CPU's instructions: symbols, sections and data."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Container, Iterator
from typing import NamedTuple

from fmatic.machine.assembly import data_lines, quoted, symbol
from fmatic.targets.sections import FUNCTION_ALIGNMENT, Destination, Sections, pool_alignment


class ObjectFormat(NamedTuple):
    name: str
    symbol_prefix: str
    label_prefix: str
    cells: str  # the section for addresses that the loader fills in
    pool: str
    unwinding: tuple[str, str] = ".cfi_startproc", ".cfi_endproc"  # around each function


ELF = ObjectFormat("ELF", "", ".L", '.data.rel.ro, "aw"', ".rodata")
MACH_O = ObjectFormat("Mach-O", "_", "L", "__DATA, __const", "__TEXT, __const")
COFF = ObjectFormat("COFF", "", ".L", ".data", '.rdata, "dr"', (".seh_proc {}", ".seh_endproc"))


class Printer(ABC):
    """Instructions name only local labels, since a user's name could read as a register."""

    def __init__(self, sections: Sections, format: ObjectFormat) -> None:
        self.sections = sections
        self.format = format
        self.labels: dict[Destination, str] = {}

    @abstractmethod
    def body(self, name: str) -> Iterator[str]:
        """The lines of one function."""

    def label(self, destination: Destination) -> str:
        return self.labels.setdefault(destination, f"{self.format.label_prefix}{len(self.labels)}")

    def module(self, exported: Container[str]) -> str:
        lines = ["\t.text"]
        for name in self.sections.names:
            lines += self._function(name, name in exported)
        lines += self._data()
        if self.format is ELF:
            lines.append('\t.section .note.GNU-stack, "", @progbits')
        return "\n".join(lines) + "\n"

    def _symbol(self, name: str) -> str:
        return quoted(self.format.symbol_prefix + symbol(name))

    def _function(self, name: str, exported: bool) -> Iterator[str]:
        spelt = self._symbol(name)
        if exported:
            yield f"\t.globl {spelt}"
        if self.format is ELF:
            yield f"\t.type {spelt}, @function"
        elif self.format is COFF:
            yield f"\t.def {spelt}; .scl {2 if exported else 3}; .type 32; .endef"
        yield from (f"\t.balign {FUNCTION_ALIGNMENT}", f"{spelt}:", f"{self.label(name)}:")
        start, end = self.format.unwinding
        yield from (f"\t{start.format(self.label(name))}", *self.body(name), f"\t{end}")
        if self.format is ELF:
            yield f"\t.size {spelt}, . - {self.label(name)}"

    def _data(self) -> Iterator[str]:
        if self.sections.imports:
            yield from (f"\t.section {self.format.cells}", "\t.balign 8")
        for name in self.sections.imports:
            yield from (f"{self.label(name)}:", f"\t.quad {self._symbol(name)}")
        if self.sections.pool:
            yield f"\t.section {self.format.pool}"
        for data in self.sections.pool:
            yield from (f"\t.balign {pool_alignment(data)}", f"{self.label(data)}:")
            yield from data_lines(data)
