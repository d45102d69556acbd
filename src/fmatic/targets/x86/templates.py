"""x86 instructions written as templates, and matched against iced-x86's table of encodings.

A template is a mnemonic and its operands, in Intel order. `;` joins instructions that count as
one, and `|` separates alternatives that differ in which operand is overwritten or in memory.

    x0 y1 z2 k0   use 0, 1 or 2 as an xmm, ymm, zmm or mask register
    b0 w0 d0 q0   as an integer register of 8, 16, 32 or 64 bits
    y=  y=2       the result; the result, which overwrites use 2
    {1} {1z}      use 1 masks the instruction, merging or zeroing
    m m32 my      the address; of that many bits; with a ymm index
    i8 i32 #1     the immediate, of that many bits; a literal one
    RAX           that very register

Which operand may be memory, how many bytes it reads and whether it can broadcast all come from the
table. So does whether the CPU has the instruction: with AVX-512 each vector instruction needs an
EVEX encoding, so that any of the 32 registers will do, and without it a VEX one.
"""

from __future__ import annotations

import re
from bisect import bisect_left
from collections.abc import Iterator
from functools import cache

from fmatic.machine.cpu import Kind
from fmatic.machine.instructions import INTEGER, MASK, NOWHERE, PURE, VECTOR, Form
from fmatic.machine.selection import UnsupportedError
from fmatic.targets.x86.iced import Code

VECTOR_BYTES = {"x": 16, "y": 32, "z": 64}
_REGISTER_CLASSES = {
    **{"XMM": "x", "YMM": "y", "ZMM": "z", "KR": "k", "K": "k"},
    **{"R8": "b", "R16": "w", "R32": "d", "R64": "q"},
}
_NAMED_CLASSES = {"R": "q", "E": "d"}
_DECORATIONS = ("K1", "K1Z", "ER", "SAE")
_FIELD = re.compile(r"([XYZ]MM|KR?|R\d*)?(?:M(\d*))?(?:B(\d+))?")

# Templates use the EVEX name where the two differ.
_VEX_NAMES = {
    "vinsertf32x4": "vinsertf128",
    "vextractf32x4": "vextractf128",
    "vbroadcastf32x4": "vbroadcastf128",
    **{f"vrndscale{suffix}": f"vround{suffix}" for suffix in ("ps", "pd", "ss", "sd")},
}
_VEX_CAME_LATER = ("vcvtneps2bf16",)  # so a CPU may have only the EVEX encoding
_OTHER_NAMES = {"ret": "retnq", "leave": "leaveq"}


class Field:
    """One operand of an encoding: a class of register, a size of memory, or either."""

    def __init__(self, text: str) -> None:
        self.register = ""
        self.memory: int | None = None  # bytes; 0 where the instruction reads none
        self.broadcast = 0
        if text.startswith("IMM"):
            self.register = "i" + text[3:]
        elif text.startswith("VM"):
            self.register = "m" + text[-1].lower()
        elif match := _FIELD.fullmatch(text):
            register, memory, broadcast = match.groups()
            self.register = _REGISTER_CLASSES.get(f"R{memory}" if register == "R" else register, "")
            self.memory = None if memory is None else int(memory or 0) // 8
            self.broadcast = int(broadcast or 0) // 8
        self.is_memory = self.memory is not None or text.startswith("VM")

    def accepts(self, operand: str) -> bool:
        if operand[0] == "m" and operand[1:] not in VECTOR_BYTES:
            return self.memory is not None and operand[1:] in ("", str(self.memory * 8))
        if operand[0] in "im":
            return operand == self.register
        if operand[0] == "#":
            return self.register == "i8"
        return self.register == _NAMED_CLASSES.get(operand[0], operand[0])


class Encoding:
    def __init__(self, name: str, fields: list[Field]) -> None:
        self.code: int = getattr(Code, name)
        self.fields = fields


class Part:
    """One real instruction. `short` is its legacy or VEX encoding, and `long` its EVEX one."""

    def __init__(self, text: str, *, evex: bool) -> None:
        words = text.split()
        self.locked = words[0] == "lock"
        self.mnemonic, *operands = words[self.locked :]
        self.operands = [operand for operand in operands if operand[0] != "{"]
        self.mask = next((operand[1:-1] for operand in operands if operand[0] == "{"), "")
        name = _OTHER_NAMES.get(self.mnemonic, self.mnemonic)
        self.short = self._find(name) or self._find("vex_" + _VEX_NAMES.get(name, name))
        self.long = self._find("evex_" + name) if evex else None
        has_vectors = any(operand[0] in VECTOR_BYTES for operand in self.operands)
        widest = self.long if evex and has_vectors else self.short
        if widest is None:
            raise UnsupportedError(text)
        self.fields = widest.fields
        if self.mask or (evex and name in _VEX_CAME_LATER):
            self.short = None

    def _find(self, name: str) -> Encoding | None:
        """Of two that fit, takes the one that can have a later operand in memory."""
        found = [
            encoding
            for encoding in _encodings(name.upper())
            if len(encoding.fields) == len(self.operands)
            and all(map(Field.accepts, encoding.fields, self.operands))
        ]
        return max(found, key=_last_memory_field, default=None)

    def foldable(self) -> Iterator[tuple[int, Field]]:
        for operand, field in zip(self.operands, self.fields, strict=True):
            if field.memory and operand[0] in "xyzkbwdq" and operand[1] != "=":
                yield int(operand[1]), field


def _last_memory_field(encoding: Encoding) -> int:
    return max([at for at, field in enumerate(encoding.fields) if field.memory], default=-1)


@cache
def _code_names() -> list[str]:
    return sorted(vars(Code))


@cache
def _encodings(name: str) -> list[Encoding]:
    names = _code_names()
    found = [Encoding(name, [])] if hasattr(Code, name) else []
    for full in names[bisect_left(names, name + "_") : bisect_left(names, name + "`")]:
        words = full[len(name) + 1 :].split("_")
        found.append(Encoding(full, [_field(word) for word in words if word not in _DECORATIONS]))
    return found


_field = cache(Field)


class X86Form(Form):
    """`variants` has the instructions by which use is overwritten and which is in memory."""

    def __init__(
        self, template: str, kinds: tuple[Kind, ...], effect: int = PURE, *, evex: bool
    ) -> None:
        super().__init__(template.split()[0], kinds, effect=effect)
        self.variants: dict[tuple[int, int], list[Part]] = {}
        reads: dict[int, int] = {}
        for alternative in template.split("|"):
            parts = [Part(text, evex=evex) for text in alternative.split(";")]
            operands = [operand for part in parts for operand in part.operands]
            tie = self._note_result(operands)
            self.variants.setdefault((tie, NOWHERE), parts)
            self.size = max(self.size, *[VECTOR_BYTES.get(o[0], 16) for o in ["x", *operands]])
            numbers = [operand[-1] for operand in operands if operand[0] in "xyzkbwdq"]
            for use, field in [pair for part in parts for pair in part.foldable()]:
                if numbers.count(str(use)) == 1 and field.memory:
                    self.variants.setdefault((tie, use), parts)
                    reads[use], self.broadcast = field.memory, field.broadcast
        self.reads = reads

    def _note_result(self, operands: list[str]) -> int:
        """Gives the use that it overwrites, if any."""
        widest = 0  # a later step may read back only a part of the result
        for operand in operands:
            if operand[1:2] == "=":
                size = VECTOR_BYTES.get(operand[0])
                widest = max(widest, size or 0)
                self.result = (
                    (VECTOR, widest) if size else (MASK if operand[0] == "k" else INTEGER, 8)
                )
                if operand[2:]:
                    self.ties = tuple(dict.fromkeys((*self.ties, int(operand[2:]))))
                    return int(operand[2:])
        return NOWHERE
