"""Wraps a routine's listing in what the System V ABI asks for. `windows` has the other one.

`rbp` is the frame pointer of every routine that has a frame, which keeps unwinding simple
however the stack is aligned.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import ClassVar

from fmatic.ir.records import NamedTuple
from fmatic.machine.instructions import BANK_SIZE, RETURN, TRAP, Address, Inst, Slot
from fmatic.machine.routine import Branch, Label, Routine
from fmatic.targets.x86.assembler.operands import ARGUMENTS_FROM_RBP
from fmatic.targets.x86.forms import Isa

_PAGE = 4096


class Directive(NamedTuple):
    """Tells an unwinder what the instruction before it did."""

    text: str
    unwind_code: bytes = b""  # the same for an image that Windows runs


Line = Inst | Label | Branch | Directive


class Framing:
    frameless: ClassVar[tuple[Directive, ...]] = ()  # what stands for no prologue

    def __init__(self, routine: Routine, isa: Isa, preserved: int) -> None:
        self.routine = routine
        self.isa = isa
        ruined = routine.touched & preserved
        places = [place for place in range(ruined.bit_length()) if ruined >> place & 1]
        self.saved = [place for place in places if place < BANK_SIZE]
        self.saved_vectors = places[len(self.saved) :]
        self.has_frame = bool(
            places or routine.frame_size or routine.calls or routine.reads_stack_arguments
        )

    def inst(
        self, template: str, place: int = 0, immediate: int = 0, slot: Slot | None = None
    ) -> Inst:
        inst = Inst(self.isa.form(template), None, (), Address(slot) if slot else None, immediate)
        inst.places = [place]
        return inst

    def lines(self) -> list[Line]:
        listing = self.routine.listing
        # SSE code is slow while the upper halves of the vector registers hold anything.
        is_wide = any(isinstance(item, Inst) and item.form.size > 16 for item in listing)
        clear = [self.inst("vzeroupper")] if is_wide else []
        lines: list[Line] = list(self.prologue() if self.has_frame else self.frameless)
        for item in listing:
            if not isinstance(item, Inst):
                lines.append(item)
            elif item.form is RETURN:
                lines += clear * _is_narrow(item)
                lines += self.epilogue() if self.has_frame else [self.inst("ret")]
            elif item.form is TRAP:
                lines.append(self.inst("ud2"))
            elif item.form.name == "call":
                lines += [*clear * _is_narrow(item), item]
            else:
                lines.append(item)
        return lines

    def prologue(self) -> Iterator[Line]:
        yield self.inst("push RBP")
        yield from map(Directive, (".cfi_def_cfa_offset 16", ".cfi_offset 6, -16"))
        yield from (self.inst("mov RBP RSP"), Directive(".cfi_def_cfa_register 6"))
        for count, place in enumerate(self.saved, 3):
            # DWARF numbers these five as the encoding does.
            yield from (
                self.inst("push q0", place),
                Directive(f".cfi_offset {place}, {-8 * count}"),
            )
        yield from self.allocation(is_aligned=len(self.saved) % 2 == 0)

    def allocation(self, *, is_aligned: bool) -> Iterator[Inst]:
        """Of the frame below the saved registers, which may or may not end on 16 bytes."""
        routine = self.routine
        left = routine.frame_size
        if routine.frame_alignment > 16:
            yield self.inst("and RSP i8", immediate=-routine.frame_alignment)
        elif not is_aligned and (left or routine.calls):
            left += 8
        # Touching each page in turn means that a large frame cannot step over the guard page.
        while left >= _PAGE // 2:
            step = min(left, _PAGE - routine.frame_alignment)
            yield self.inst("sub RSP i32", immediate=step)
            yield self.inst("or m64 #0", slot=Slot(8))
            left -= step
        if left:
            yield self.inst("sub RSP i32", immediate=left)

    def epilogue(self) -> Iterator[Line]:
        yield Directive(".cfi_remember_state")
        yield from self.pops() if self.saved else [self.inst("leave")]
        yield from (Directive(".cfi_def_cfa 7, 8"), self.inst("ret"))
        yield Directive(".cfi_restore_state")

    def pops(self) -> Iterator[Inst]:
        lowest = Slot(8, -ARGUMENTS_FROM_RBP - 8 * len(self.saved), incoming=True)
        yield self.inst("lea RSP m", slot=lowest)
        yield from (self.inst("pop q0", place) for place in reversed(self.saved))
        yield self.inst("pop RBP")


def _is_narrow(inst: Inst) -> bool:
    """Whether a call or return passes nothing in the upper halves."""
    return all(reg.size <= 16 for reg in inst.uses)
