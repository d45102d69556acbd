"""Prints an image's routines as assembly for GNU as and clang, for Linux or for macOS."""

from __future__ import annotations

import re
from collections.abc import Container, Iterator

from fmatic.machine.assembly import traced
from fmatic.machine.routine import Label
from fmatic.targets.aarch64.assembler.fields import SP, ZERO
from fmatic.targets.aarch64.assembler.image import Image
from fmatic.targets.aarch64.assembler.words import Word
from fmatic.targets.listing import ObjectFormat, Printer
from fmatic.targets.sections import LOOP_ALIGNMENT

_SPELLINGS = {
    **{f"x{SP}": "sp", f"w{SP}": "wsp", f"x{ZERO}": "xzr", f"w{ZERO}": "wzr"},
    **{".+-": ".-", ", #0]": "]", ", lsl #0": ""},
}
_RESPELT = re.compile(r"\b[xw]3[12]\b|\.\+-|, #0\](?!!)|, lsl #0$")
_LAST_NUMBER = re.compile(r"(#|\.\+)<>(?=\]?$)")
# How each format writes a label's page, and its place in that page.
_PAGES = {"ELF": ("{}", ":lo12:{}"), "Mach-O": ("{}@PAGE", "{}@PAGEOFF")}


def spelt(shape: str, numbers: list[int]) -> str:
    for number in numbers:
        shape = shape.replace("<>", hex(number) if number >> 16 > 0 else str(number), 1)
    return _RESPELT.sub(lambda match: _SPELLINGS[match[0]], shape)


def assembly(image: Image, exported: Container[str], format: ObjectFormat, features: str) -> str:
    return f"\t.arch {features}\n" + _ArmPrinter(image, format).module(exported)


class _ArmPrinter(Printer):
    def __init__(self, image: Image, format: ObjectFormat) -> None:
        super().__init__(image, format)
        self.image = image

    def body(self, name: str) -> Iterator[str]:
        lines = self.image.functions[name]
        wanted = {line.destination for line in lines if isinstance(line, Word)}
        for line in lines:
            if isinstance(line, Word):
                yield traced(f"\t{self.instruction(line)}", line.origin)
            elif not isinstance(line, Label):
                yield f"\t{line}"
            else:
                if line.hot:
                    yield f"\t.balign {LOOP_ALIGNMENT}"
                if line in wanted:
                    yield f"{self.label(line)}:"

    def instruction(self, word: Word) -> str:
        shape = word.encoding.shape
        if word.destination is None:
            return spelt(shape, word.numbers)
        spelling = "{}" if ".+" in shape else _PAGES[self.format.name][shape[:4] != "adrp"]
        operand = spelling.format(self.label(word.destination))
        return spelt(_LAST_NUMBER.sub(operand, shape), word.numbers[:-1])
