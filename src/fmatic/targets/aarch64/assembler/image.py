"""Encodes routines into one image, which is position-independent by whole pages."""

from __future__ import annotations

import struct
from collections.abc import Iterator, Mapping, Sequence

from fmatic.machine.routine import Label
from fmatic.targets.aarch64.assembler.words import Word, word, written
from fmatic.targets.aarch64.conditions import opposite
from fmatic.targets.aarch64.prologue import Line
from fmatic.targets.sections import FUNCTION_ALIGNMENT, LOOP_ALIGNMENT, Destination, Sections

_PAGE = 4096
_CONDITIONAL_REACH = 1 << 20  # bytes


class Image(Sections):
    def __init__(self, functions: Mapping[str, Sequence[Line]]) -> None:
        super().__init__(functions)
        self.functions = {name: _within_reach(lines) for name, lines in functions.items()}
        (nop,) = written("nop")
        code: list[Word] = []
        for name, lines in self.functions.items():
            code += [nop] * (-len(code) % (FUNCTION_ALIGNMENT // 4))
            self.offsets[name] = 4 * len(code)
            for line in lines:
                if isinstance(line, Word):
                    code.append(line)
                elif isinstance(line, Label):
                    code += [nop] * (-len(code) % (LOOP_ALIGNMENT // 4) * line.hot)
                    self.offsets[line] = 4 * len(code)
        image = bytearray(4 * len(code))
        self.append_data(image, [w.destination for w in code if w.destination is not None], b"\0")
        encoded = [
            w.encoding.encode(
                w.numbers if w.destination is None else self._resolved(w, w.destination, 4 * at)
            )
            for at, w in enumerate(code)
        ]
        struct.pack_into(f"<{len(code)}I", image, 0, *encoded)
        self.data = bytes(image)

    def _resolved(self, w: Word, destination: Destination, here: int) -> list[int]:
        there, shape = self.offsets[destination], w.encoding.shape
        if shape.startswith("adrp"):
            return [*w.numbers[:-1], (there // _PAGE - here // _PAGE) * _PAGE]
        return [*w.numbers[:-1], there - here if ".+" in shape else there % _PAGE]


def _within_reach(lines: Sequence[Line]) -> Sequence[Line]:
    """In a function too long for conditional branches, each skips an unconditional one."""
    most = sum([LOOP_ALIGNMENT if isinstance(line, Label) else 4 for line in lines])
    if most < _CONDITIONAL_REACH:
        return lines
    return [longer for line in lines for longer in _lengthened(line)]


def _lengthened(line: Line) -> Iterator[Line]:
    if isinstance(line, Word) and line.encoding.shape.startswith("b."):
        yield word(f"b.{opposite(line.encoding.shape[2:4])} .+<>", 8)
        yield word("b .+<>", 0, destination=line.destination)
    else:
        yield line
