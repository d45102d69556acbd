"""Prints an image's routines as assembly for GNU as and clang, in Intel syntax.

Intel syntax reads a symbol such as `rax` or `byte` as a keyword, quoted or not. So instructions
name only local labels, and the users' own names stand in directives outside that syntax.
"""

from __future__ import annotations

import re
from collections.abc import Container, Iterator

from iced_x86 import Code, Formatter, FormatterSyntax, MemorySizeOptions

from fmatic.machine.assembly import traced
from fmatic.machine.instructions import Inst
from fmatic.machine.routine import Branch, Label
from fmatic.targets.listing import ELF, Printer
from fmatic.targets.sections import LOOP_ALIGNMENT, Destination
from fmatic.targets.x86.encode import instructions
from fmatic.targets.x86.image import Image, direct_callee, jump_name
from fmatic.targets.x86.prologue import Line

_RELATIVE = re.compile(r"\[rip[^\]]*\]")
# iced-x86 spells gathers and scatters as Intel's own tools do, which neither assembler reads.
_MASK_OPERAND = re.compile(r", (k\d)")
_MEMORY_SIZE = re.compile(r"\w+ ptr ")
# Assemblers take these for the AVX-512 instructions of the same name.
_NEED_VEX_HINT = (Code.VEX_VCVTNEPS2BF16_XMM_XMMM128, Code.VEX_VCVTNEPS2BF16_XMM_YMMM256)


def assembly(image: Image, exported: Container[str]) -> str:
    return _X86Printer(image).module(exported)


class _X86Printer(Printer):
    def __init__(self, image: Image) -> None:
        super().__init__(image, ELF)
        self.image = image
        self.wanted: set[Destination] = {
            line.label
            for lines in image.functions.values()
            for line in lines
            if isinstance(line, Branch)
        }
        self.formatter = formatter = Formatter(FormatterSyntax.INTEL)
        formatter.hex_prefix, formatter.hex_suffix, formatter.uppercase_hex = "0x", "", False
        formatter.space_after_operand_separator = formatter.rip_relative_addresses = True
        formatter.signed_immediate_operands = True
        formatter.memory_size_options = MemorySizeOptions.ALWAYS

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
            yield f"\t{line}"
        elif line in self.wanted:
            if line.hot:
                yield f"\t.balign {LOOP_ALIGNMENT}"
            yield f"{self.label(line)}:"

    def inst(self, inst: Inst) -> Iterator[str]:
        if callee := direct_callee(inst, self.image.functions):
            yield traced(f"\tcall {self.label(callee)}", inst.op)
            return
        for instruction in instructions(inst):
            text = self.formatter.format(instruction)
            if instruction.code in _NEED_VEX_HINT:
                text = "{vex} " + text
            if instruction.is_vsib:
                text = _MASK_OPERAND.sub(r"{\1}", _MEMORY_SIZE.sub("", text))
            if inst.address and isinstance(inst.address.base, (bytes, str)):
                offset = f"{inst.address.offset:+}" if inst.address.offset else ""
                text = _RELATIVE.sub(f"[rip+{self.label(inst.address.base)}{offset}]", text)
            yield traced(f"\t{text}", inst.op)
