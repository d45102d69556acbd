"""Prints an image's routines as assembly for GNU as and clang, in Intel syntax.

Intel syntax reads a symbol such as `rax` or `byte` as a keyword, quoted or not. So instructions
name only local labels, and the users' own names stand in directives outside that syntax.
"""

from __future__ import annotations

from collections.abc import Container, Iterator

from fmatic.machine.assembly import traced
from fmatic.machine.instructions import Inst
from fmatic.machine.routine import Branch, Label
from fmatic.targets.listing import COFF, ELF, ObjectFormat, Printer
from fmatic.targets.sections import LOOP_ALIGNMENT, Destination
from fmatic.targets.x86.assembler.spelling import spelt
from fmatic.targets.x86.image import Image, direct_callee, jump_name
from fmatic.targets.x86.prologue import Line


def assembly(image: Image, exported: Container[str], *, windows: bool) -> str:
    return _X86Printer(image, COFF if windows else ELF).module(exported)


class _X86Printer(Printer):
    def __init__(self, image: Image, format: ObjectFormat) -> None:
        super().__init__(image, format)
        self.image = image
        self.wanted: set[Destination] = {
            line.label
            for lines in image.functions.values()
            for line in lines
            if isinstance(line, Branch)
        }

    def body(self, name: str) -> Iterator[str]:
        yield "\t.intel_syntax noprefix"
        for line in self.image.functions[name]:
            yield from self.line(line)
        yield "\t.att_syntax"

    def line(self, line: Line) -> Iterator[str]:
        if isinstance(line, Inst):
            yield from self.inst(line)
        elif isinstance(line, Branch):
            if line.test:
                yield from self.inst(line.test)
            yield f"\t{jump_name(line)} {self.label(line.label)}"
        elif not isinstance(line, Label):
            yield f"\t{line.text}"
        elif line in self.wanted:
            if line.hot:
                yield f"\t.balign {LOOP_ALIGNMENT}"
            yield f"{self.label(line)}:"

    def inst(self, inst: Inst) -> Iterator[str]:
        if callee := direct_callee(inst, self.image.functions):
            yield traced(f"\tcall {self.label(callee)}", inst.op)
            return
        for text in spelt(inst, self.label):
            yield traced(f"\t{text}", inst.op)
