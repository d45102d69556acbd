"""Wraps a routine's listing in what the procedure call standard asks for.

Every routine that has a frame starts it with a frame record, at which x29 points. That keeps
unwinding simple however the stack is aligned, and macOS demands it.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from fmatic.machine.instructions import (
    BANK_SIZE,
    MEMBER,
    RETURN,
    TRAP,
    VECTOR,
    Inst,
    Slot,
    places_of,
)
from fmatic.machine.routine import Branch, Label, Routine
from fmatic.targets.aarch64.assembler.fields import SP, ZERO
from fmatic.targets.aarch64.assembler.words import (
    FRAME,
    FRAME_RECORD,
    Word,
    added,
    word,
    words,
    written,
)
from fmatic.targets.aarch64.conditions import opposite

# Only the lower halves of the vector registers are preserved.
CALLEE_SAVED = (*range(19, 29), *places_of(VECTOR, range(8, 16)))
_PAGE = 4096
_DWARF_VECTORS = 64

Line = Word | Label | str  # a string is a directive, which only the text has


class Framing:
    def __init__(self, routine: Routine) -> None:
        self.routine = routine
        saved = [place for place in CALLEE_SAVED if routine.touched >> place & 1]
        self.pairs = [*_paired(saved, 0), *_paired(saved, VECTOR)]
        self.saved_bytes = 16 * len(self.pairs)
        self.has_frame = bool(saved or routine.frame_size or routine.calls)

    def lines(self, listing: Sequence[Inst | Label | Branch]) -> list[Line]:
        lines: list[Line] = list(self.prologue()) if self.has_frame else []
        if self.routine.reads_stack_arguments and not self.has_frame:
            _count_from_stack_pointer(listing)
        for item in listing:
            if isinstance(item, Label):
                lines.append(item)
            elif isinstance(item, Branch):
                lines += _branch(item)
            elif item.form is RETURN:
                lines += self.epilogue() if self.has_frame else written("ret")
            elif item.form is TRAP:
                lines += written("brk #1")
            elif item.form.name == "bl":
                assert item.address is not None
                assert isinstance(item.address.base, str)
                lines.append(word("bl .+<>", 0, destination=item.address.base))
            elif item.form is not MEMBER:
                lines += words(item)
        return lines

    def prologue(self) -> Iterator[Line]:
        yield from written("stp X29, X30, [SP, #-16]!")
        yield from (".cfi_def_cfa_offset 16", ".cfi_offset 29, -16", ".cfi_offset 30, -8")
        yield from added(FRAME, SP, 0)
        yield ".cfi_def_cfa_register 29"
        yield from self._transfers("stp", "[x<>, #<>]!", -self.saved_bytes)
        for count, (bank, pair) in enumerate(self.pairs, 1):
            for number, offset in zip(pair, (0, 8), strict=True):
                column = number + bank * _DWARF_VECTORS
                yield f".cfi_offset {column}, {offset - 16 * count - FRAME_RECORD}"
        left, alignment = self.routine.frame_size, self.routine.frame_alignment
        if alignment > 16:
            yield from written(f"add X16, SP, #0; and SP, X16, #{-alignment % (1 << 64)}")
        # Touching each page in turn means that a large frame cannot step over the guard page.
        while left >= _PAGE // 4:
            step = min(left, _PAGE - alignment)
            yield from (*added(SP, SP, -step), word("str x<>, [x<>, #<>]", ZERO, SP, 0))
            left -= step
        if left:
            yield from added(SP, SP, -left)

    def epilogue(self) -> Iterator[Line]:
        yield ".cfi_remember_state"
        if self.routine.frame_size or self.routine.frame_alignment > 16:
            yield from added(SP, FRAME, -self.saved_bytes)
        yield from reversed([*self._transfers("ldp", "[x<>], #<>", self.saved_bytes)])
        yield from written("ldp X29, X30, [SP], #16")
        yield from (".cfi_def_cfa 31, 0", ".cfi_restore 29", ".cfi_restore 30")
        for bank, pair in self.pairs:
            yield from (f".cfi_restore {number + bank * _DWARF_VECTORS}" for number in pair)
        yield from written("ret")
        yield ".cfi_restore_state"

    def _transfers(self, name: str, stepping: str, step: int) -> Iterator[Word]:
        """Of the saved pairs, from the lowest. That one moves the stack pointer for all."""
        for count, (bank, pair) in enumerate(reversed(self.pairs)):
            r = "xd"[bank]
            mode, offset = ("[x<>, #<>]", 16 * count) if count else (stepping, step)
            yield word(f"{name} {r}<>, {r}<>, {mode}", *pair, SP, offset)


def _count_from_stack_pointer(listing: Sequence[Inst | Label | Branch]) -> None:
    """Without a frame, it points at the first stack argument."""
    for item in listing:
        if isinstance(item, Inst) and item.address and isinstance(item.address.base, Slot):
            item.address.base.incoming = False


def _paired(saved: Sequence[int], bank: int) -> Iterator[tuple[int, tuple[int, int]]]:
    """Whole pairs of neighbours, which is all that macOS's compact unwind tables can describe."""
    numbers = [place % BANK_SIZE for place in CALLEE_SAVED if place // BANK_SIZE == bank]
    for pair in zip(numbers[::2], numbers[1::2], strict=True):
        if any(place in saved for place in places_of(bank, pair)):
            yield bank, pair


def _branch(branch: Branch) -> list[Word]:
    test = branch.test
    if test is None:
        return [word("b .+<>", 0, destination=branch.label)]
    condition = opposite(test.condition) if branch.negated else test.condition
    return [*words(test), word(f"b.{condition} .+<>", 0, destination=branch.label)]
