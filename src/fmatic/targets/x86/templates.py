"""x86 instructions written as templates, and matched against the table of encodings.

A template is a mnemonic and its operands, in Intel order. `;` joins instructions that count as
one, and `|` separates alternatives that differ in which operand is overwritten or in memory.

    x0 y1 z2 k0   use 0, 1 or 2 as an xmm, ymm, zmm or mask register
    b0 w0 d0 q0   as an integer register of 8, 16, 32 or 64 bits
    y=  y=2       the result; the result, which overwrites use 2
    {1} {1z}      use 1 masks the instruction, merging or zeroing
    m m32 my      the address; of that many bits; with a ymm index
    i8 i32 #1     the immediate, of that many bits; a literal one
    RAX XMM6      that very register

Which operand may be memory, how many bytes it reads and whether it can broadcast all come from the
table. So does whether the CPU has the instruction: with AVX-512 each vector instruction needs an
EVEX encoding, so that any of the 32 registers will do, and without it a VEX one.
"""

from __future__ import annotations

from collections.abc import Iterator

from fmatic.machine.cpu import Kind
from fmatic.machine.instructions import INTEGER, MASK, NOWHERE, PURE, VECTOR, Form
from fmatic.machine.selection import UnsupportedError
from fmatic.targets.x86.assembler.encodings import EVEX, VECTOR_BYTES, Encoding, Field, encodings

# Templates use the EVEX name where the two differ.
_VEX_NAMES = {
    "vinsertf32x4": "vinsertf128",
    "vextractf32x4": "vextractf128",
    "vbroadcastf32x4": "vbroadcastf128",
    **{f"vrndscale{suffix}": f"vround{suffix}" for suffix in ("ps", "pd", "ss", "sd")},
}
VEX_CAME_LATER = ("vcvtneps2bf16",)  # so a CPU may have only the EVEX encoding


class Part:
    """One real instruction. `short` is its legacy or VEX encoding, and `long` its EVEX one."""

    def __init__(self, text: str, *, evex: bool) -> None:
        words = text.split()
        self.locked = words[0] == "lock"
        name, *operands = words[self.locked :]
        self.operands = [operand for operand in operands if operand[0] != "{"]
        self.mask = next((operand[1:-1] for operand in operands if operand[0] == "{"), "")
        self.short = self._find(_VEX_NAMES.get(name, name), evex=False)
        self.long = self._find(name, evex=True) if evex else None
        has_vectors = any(operand[0] in VECTOR_BYTES for operand in self.operands)
        widest = self.long if evex and has_vectors else self.short or self.long
        if widest is None:
            raise UnsupportedError(text)
        self.fields = widest.fields
        if self.mask or (evex and name in VEX_CAME_LATER):
            self.short = None

    def _find(self, name: str, *, evex: bool) -> Encoding | None:
        for encoding in encodings(name):
            if (
                (encoding.scheme == EVEX) == evex
                and len(encoding.fields) == len(self.operands)
                and all(map(Field.accepts, encoding.fields, self.operands))
            ):
                return encoding
        return None

    def foldable(self) -> Iterator[tuple[int, Field]]:
        for operand, field in zip(self.operands, self.fields, strict=True):
            if field.memory and operand[0] in "xyzkbwdq" and operand[1] != "=":
                yield int(operand[1]), field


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
