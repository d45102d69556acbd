"""AArch64 instructions written as templates, and matched against the table of encodings.

A template is assembly text. `;` joins instructions that count as one, and `|` separates
alternatives that differ in which operand is overwritten, or in that one is in memory.

    x0 w1 s0 v2.4s   use 0, 1 or 2, seen as that kind of register
    x=  v=2.4s       the result; the result, which overwrites use 2
    v+1.4s           the register that follows the result's by one
    X16 XZR SP       that very register
    #i [i]  #8 [1]   the immediate, as a number or a lane; a literal one
    [m]              the address, in whichever mode reaches it

The allocator never uses x16 and x17. They hold nothing from one template to the next.
"""

from __future__ import annotations

import re
from collections.abc import Sequence
from functools import lru_cache

from fmatic.machine.cpu import Kind
from fmatic.machine.instructions import BANK_SIZE, INTEGER, NOWHERE, PURE, VECTOR, Form
from fmatic.machine.selection import UnsupportedError
from fmatic.targets.aarch64.assembler.encodings import encoding
from fmatic.targets.aarch64.assembler.fields import SP, ZERO

MEMORY = "[m]"

_OPERAND = re.compile(
    r"(?<=[ {\[])(?:([xwbhsdqv])(=\d?|\+?\d)|([XWD])(\d+|ZR)|(SP))|(#|\[|\.\+)(-?\d+|i)"
)
_HALF = re.compile(r"[bhsd]=|v=\d?\.(8b|4h|2s)")
# Where an operand's number comes from, when that is no use.
_RESULT, _IMMEDIATE, _LITERAL = -1, -2, -3


class Part:
    """One real instruction."""

    def __init__(self, text: str) -> None:
        self.sources: list[tuple[int, int]] = []
        self.tie = NOWHERE
        self.bank: int | None = None  # of the result
        self.shape = _OPERAND.sub(self._operand, text.strip())
        if MEMORY not in self.shape and encoding(self.shape) is None:
            raise UnsupportedError(text)

    def _operand(self, match: re.Match[str]) -> str:
        kind, use, named, number, stack, mark, value = match.groups()
        if mark:
            self.sources.append((_IMMEDIATE, 0) if value == "i" else (_LITERAL, int(value)))
        elif not kind:
            self.sources.append(
                (_LITERAL, SP if stack else ZERO if number == "ZR" else int(number))
            )
        elif use[0] == "+":
            self.sources.append((_RESULT, int(use)))
        elif use[0] == "=":
            self.sources.append((_RESULT, 0))
            self.tie = int(use[1:] or NOWHERE)
            self.bank = INTEGER if kind in "xw" else VECTOR
        else:
            self.sources.append((int(use), 0))
        return f"{mark or kind or (named or 'x').lower()}<>"

    def numbers(self, places: Sequence[int], place: int, immediate: int) -> list[int]:
        """Of all the operands but the address."""
        return [
            places[source] % BANK_SIZE
            if source >= 0
            else (literal, immediate, place % BANK_SIZE + literal)[source]
            for source, literal in self.sources
        ]


class ArmForm(Form):
    """`variants` has the instructions by which use is overwritten, and whether one is in memory."""

    def __init__(self, template: str, kinds: tuple[Kind, ...], effect: int) -> None:
        super().__init__(template.split()[0], kinds, effect=effect)
        self.template = template
        self.access = 0  # bytes, of a plain load or store
        self.picks: Sequence[int] = ()  # of a fixed shuffle: its bytes, counting through its uses
        self.variants: dict[tuple[int, bool], list[Part]] = {}
        for number, alternative in enumerate(template.split("|")):
            parts = [Part(text) for text in alternative.split(";")]
            tie = max([part.tie for part in parts])
            self.variants[tie, number > 0 and MEMORY in alternative] = parts
            if tie != NOWHERE and tie not in self.ties:
                self.ties = (*self.ties, tie)
            for part in parts:
                if part.bank is not None:
                    is_half = part.bank == INTEGER or _HALF.search(alternative)
                    self.result = part.bank, 8 if is_half else 16


@lru_cache(maxsize=4096)
def form(template: str, *kinds: Kind, effect: int = PURE) -> ArmForm:
    """Raises `UnsupportedError` if the table lacks one of the instructions."""
    return ArmForm(template, kinds, effect)
