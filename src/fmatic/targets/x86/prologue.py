"""Wraps a routine's listing in what the System V ABI asks for.

`rbp` is the frame pointer of every routine that has a frame, which keeps unwinding simple
however the stack is aligned.
"""

from __future__ import annotations

from collections.abc import Iterator

from fmatic.machine.instructions import RETURN, TRAP, Address, Inst, Slot
from fmatic.machine.routine import Branch, Label, Routine
from fmatic.targets.x86.forms import R12, R13, R14, R15, RBX, Isa

CALLEE_SAVED = (RBX, R12, R13, R14, R15)
_PAGE = 4096

Line = Inst | Label | Branch | str  # a string is a directive, which only the text has


class Framing:
    def __init__(self, routine: Routine, isa: Isa) -> None:
        self.routine = routine
        self.isa = isa
        self.saved = [place for place in CALLEE_SAVED if routine.touched >> place & 1]
        self.has_frame = bool(
            self.saved or routine.frame_size or routine.calls or routine.reads_stack_arguments
        )

    def inst(self, template: str, place: int = 0, immediate: int = 0) -> Inst:
        inst = Inst(self.isa.form(template), immediate=immediate)
        inst.places = [place]
        return inst

    def lines(self) -> list[Line]:
        listing = self.routine.listing
        # SSE code is slow while the upper halves of the vector registers hold anything.
        is_wide = any(isinstance(item, Inst) and item.form.size > 16 for item in listing)
        clear = [self.inst("vzeroupper")] if is_wide else []
        lines: list[Line] = list(self.prologue()) if self.has_frame else []
        for item in listing:
            if not isinstance(item, Inst):
                lines.append(item)
            elif item.form is RETURN:
                lines += [*clear * _is_narrow(item), *self.epilogue()]
            elif item.form is TRAP:
                lines.append(self.inst("ud2"))
            elif item.form.name == "call":
                lines += [*clear * _is_narrow(item), item]
            else:
                lines.append(item)
        return lines

    def prologue(self) -> Iterator[Line]:
        routine = self.routine
        yield from (self.inst("push RBP"), ".cfi_def_cfa_offset 16", ".cfi_offset 6, -16")
        yield from (self.inst("mov RBP RSP"), ".cfi_def_cfa_register 6")
        for count, place in enumerate(self.saved, 3):
            # DWARF numbers these five as the encoding does.
            yield from (self.inst("push q0", place), f".cfi_offset {place}, {-8 * count}")
        left = routine.frame_size
        if routine.frame_alignment > 16:
            yield self.inst("and RSP i8", immediate=-routine.frame_alignment)
        elif len(self.saved) % 2 and (left or routine.calls):
            left += 8
        # Touching each page in turn means that a large frame cannot step over the guard page.
        while left >= _PAGE // 2:
            step = min(left, _PAGE - routine.frame_alignment)
            probe = Inst(self.isa.form("or m64 #0"), address=Address(Slot(8)))
            yield from (self.inst("sub RSP i32", immediate=step), probe)
            left -= step
        if left:
            yield self.inst("sub RSP i32", immediate=left)

    def epilogue(self) -> Iterator[Line]:
        if not self.has_frame:
            yield self.inst("ret")
            return
        yield ".cfi_remember_state"
        if self.saved:
            lowest = Slot(8, -16 - 8 * len(self.saved), incoming=True)
            yield Inst(self.isa.form("lea RSP m"), address=Address(lowest))
            yield from (self.inst("pop q0", place) for place in reversed(self.saved))
        yield self.inst("pop RBP" if self.saved else "leave")
        yield from (".cfi_def_cfa 7, 8", self.inst("ret"), ".cfi_restore_state")


def _is_narrow(inst: Inst) -> bool:
    """Whether a call or return passes nothing in the upper halves."""
    return all(reg.size <= 16 for reg in inst.uses)
