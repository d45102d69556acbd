"""Prints an image's routines as assembly for GNU as and clang, in Intel syntax.

Intel syntax reads a symbol such as `rax` or `byte` as a keyword, quoted or not. So instructions
name only local labels, and the users' own names stand in directives outside that syntax.
"""

from __future__ import annotations

import re
from collections.abc import Container, Iterator

from iced_x86 import Formatter, FormatterSyntax, MemorySizeOptions

from fmatic.machine.assembly import data_lines, quoted, traced
from fmatic.machine.instructions import Inst
from fmatic.machine.routine import Branch, Label
from fmatic.targets.x86.encode import instructions
from fmatic.targets.x86.image import (
    FUNCTION_ALIGNMENT,
    LOOP_ALIGNMENT,
    Destination,
    Image,
    direct_callee,
    jump_name,
    pool_alignment,
)
from fmatic.targets.x86.prologue import Line

_RELATIVE = re.compile(r"\[rip[^\]]*\]")
# iced-x86 spells gathers and scatters as Intel's own tools do, which neither assembler reads.
_MASK_OPERAND = re.compile(r", (k\d)")
_MEMORY_SIZE = re.compile(r"\w+ ptr ")


def assembly(image: Image, exported: Container[str]) -> str:
    return "\n".join(_Printer(image, exported).module()) + "\n"


class _Printer:
    def __init__(self, image: Image, exported: Container[str]) -> None:
        self.image = image
        self.exported = exported
        self.labels: dict[Destination, str] = {}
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

    def label(self, destination: Destination) -> str:
        return self.labels.setdefault(destination, f".L{len(self.labels)}")

    def module(self) -> Iterator[str]:
        yield "\t.text"
        for name, lines in self.image.functions.items():
            symbol = quoted(name)
            if name in self.exported:
                yield f"\t.globl {symbol}"
            yield from (f"\t.type {symbol}, @function", f"\t.balign {FUNCTION_ALIGNMENT}")
            yield from (f"{symbol}:", f"{self.label(name)}:")
            yield from ("\t.intel_syntax noprefix", "\t.cfi_startproc")
            for line in lines:
                yield from self.line(line)
            yield from (
                "\t.cfi_endproc",
                "\t.att_syntax",
                f"\t.size {symbol}, . - {self.label(name)}",
            )
        if self.image.imports:
            yield from ('\t.section .data.rel.ro, "aw"', "\t.balign 8")
        for name in self.image.imports:
            yield from (f"{self.label(name)}:", f"\t.quad {quoted(name)}")
        if self.image.pool:
            yield "\t.section .rodata"
        for data in self.image.pool:
            yield from (f"\t.balign {pool_alignment(data)}", f"{self.label(data)}:")
            yield from data_lines(data)
        yield '\t.section .note.GNU-stack, "", @progbits'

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
            if instruction.is_vsib:
                text = _MASK_OPERAND.sub(r"{\1}", _MEMORY_SIZE.sub("", text))
            if inst.address and isinstance(inst.address.base, (bytes, str)):
                offset = f"{inst.address.offset:+}" if inst.address.offset else ""
                text = _RELATIVE.sub(f"[rip+{self.label(inst.address.base)}{offset}]", text)
            yield traced(f"\t{text}", inst.op)
