"""Reads the rows of `table`, at each of their sizes, when a mnemonic is first used."""

from __future__ import annotations

from functools import cache

from fmatic.targets.x86.assembler.table import ROWS

LEGACY, VEX, EVEX = "LVE"
VECTOR_BYTES = {"x": 16, "y": 32, "z": 64}
REGISTER_BYTES = {"b": 1, "w": 2, "d": 4, "q": 8, "k": 8, **VECTOR_BYTES}

_FRACTIONS = {"V": 1, "H": 2, "Q": 4, "O": 8}
_PREFIXES = {"66": 1, "F3": 2, "F2": 3}  # as VEX numbers them
_MAPS = {"0F": 1, "0F38": 2, "0F3A": 3}
_NAMED_CLASSES = {"R": "q", "E": "d", "X": "x"}


def _sized(word: str, size: str) -> tuple[str, int]:
    """The class of register that a layout's word stands for, and the bytes of it in use."""
    if word in _FRACTIONS:
        used = VECTOR_BYTES[size] // _FRACTIONS[word]
        return "x" if used <= 16 else "y" if used == 32 else "z", used
    word = size if word == "R" else word
    return word, REGISTER_BYTES[word]


class Field:
    """One operand of an encoding: a class of register, a size of memory, or either."""

    def __init__(self, text: str, size: str, element: int, *, evex: bool) -> None:
        self.register = ""  # or the template's word for an immediate or a vector of indices
        self.memory: int | None = None  # bytes; 0 where the instruction reads none
        self.broadcast = element if evex and text[-1] == "*" else 0
        self.index = ""  # the class of a vector of indices
        register, _, memory = text.rstrip("*").partition("m")
        if text[0] == "i":
            self.register = text
        elif register == "v":
            self.index = _sized(memory, size)[0]
            self.register = "m" + self.index
        else:
            if register:
                self.register, used = _sized(register[0], size)
            if memory:
                self.memory = int(memory) // 8 if memory.isdigit() else _sized(memory, size)[1]
            elif register[-1] == "/":
                self.memory = used
        self.is_memory = self.memory is not None or bool(self.index)

    def accepts(self, operand: str) -> bool:
        """Of a template's operand."""
        if operand[0] == "m" and operand[1:] not in VECTOR_BYTES:
            return self.memory is not None and operand[1:] in ("", str(self.memory * 8))
        if operand[0] in "im":
            return operand == self.register
        if operand[0] == "#":
            return self.register == "i8"
        return self.register == _NAMED_CLASSES.get(operand[0], operand[0])


class Encoding:
    """One row of the table, in one scheme and at one size."""

    def __init__(self, mnemonic: str, scheme: str, size: str, layout: str, opcode: str) -> None:
        self.mnemonic = mnemonic
        self.scheme = scheme
        _, _, self.roles, *operands = layout.split()
        words = opcode.split(".")
        bit = words.pop() if words[-1][0] in "wW" else ""
        self.wide = size == "q" or bit == "W1" or (bit == "w1" and scheme == EVEX)
        byte, _, digit = words.pop().partition("/")
        self.opcode = int(byte, 16)
        self.digit = int(digit or 0)
        self.has_modrm = bool(digit) or "M" in self.roles
        self.map = _MAPS[words.pop()] if words and words[-1] in _MAPS else 0
        self.prefix = _PREFIXES[words.pop()] if words else int(size == "w")
        self.length = max("xyz".find(size), 0)
        self.element = 8 if self.wide else 4
        self.fields = [_field(word, size, self.element, evex=scheme == EVEX) for word in operands]


_field = cache(Field)


@cache
def encodings(mnemonic: str) -> list[Encoding]:
    return [
        Encoding(mnemonic, scheme, size, layout, opcode)
        for layout, opcode in ROWS.get(mnemonic, ())
        for schemes, sizes, _ in [layout.split(" ", 2)]
        for scheme in schemes
        for size in sizes
        if size != "z" or scheme == EVEX
    ]
