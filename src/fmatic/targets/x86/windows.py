"""Frames for Windows x64, and the data by which the system unwinds them.

    push rbp; push rbx          the saved integer registers
    sub rsp, 40                 room for the saved vector registers
    lea rbp, [rsp+48]           points at the saved `rbp`, as under System V
    vmovaps [rsp], xmm6 ...     the prologue, as the unwinder knows it, ends after these
    and rsp, -64; sub rsp, ...  the rest of the frame, which `rbp` makes no matter

The unwinder knows an epilogue by its instructions, so that must be a `lea`, pops and `ret`.
"""

from __future__ import annotations

from collections.abc import Iterator

from fmatic.machine.instructions import BANK_SIZE, Inst, Slot
from fmatic.targets.x86.assembler.operands import ARGUMENTS_FROM_RBP, QUADS
from fmatic.targets.x86.forms import RBP
from fmatic.targets.x86.prologue import Directive, Framing, Line

_PUSH, _ALLOCATE_LARGE, _ALLOCATE_SMALL, _SET_FRAME, _SAVE_VECTOR = 0, 1, 2, 3, 8
_LARGEST_SMALL = 128
_VERSION = 1


def _code(operation: int, info: int, *words: int) -> bytes:
    """An unwind code, but for its first byte: where in the prologue its instruction ends."""
    return bytes([operation | info << 4]) + b"".join([w.to_bytes(2, "little") for w in words])


class WindowsFraming(Framing):
    frameless = (Directive(".seh_endprologue"),)

    @property
    def _depth(self) -> int:
        """From `rbp` to the lowest saved register. It is a multiple of 16, and at most 224."""
        return 8 * (len(self.saved) + len(self.saved) % 2) + 16 * len(self.saved_vectors)

    def _vectors(self, template: str) -> Iterator[tuple[Inst, int]]:
        for at, place in enumerate(self.saved_vectors):
            slot = Slot(16, 16 * at - self._depth - ARGUMENTS_FROM_RBP, incoming=True)
            yield self.inst(template, place, slot=slot), 16 * at

    def prologue(self) -> Iterator[Line]:
        for place in (RBP, *self.saved):
            yield self.inst("push q0", place)
            yield Directive(f".seh_pushreg {QUADS[place]}", _code(_PUSH, place))
        if room := self._depth - 8 * len(self.saved):
            is_small = room <= _LARGEST_SMALL
            how = (_ALLOCATE_SMALL, room // 8 - 1) if is_small else (_ALLOCATE_LARGE, 0, room // 8)
            yield self.inst(f"sub RSP {'i8' if room < 128 else 'i32'}", immediate=room)
            yield Directive(f".seh_stackalloc {room}", _code(*how))
        yield self.inst("lea RBP m", slot=Slot(8, self._depth))
        yield Directive(f".seh_setframe rbp, {self._depth}", _code(_SET_FRAME, self._depth // 16))
        for store, at in self._vectors("vmovaps m x0"):
            number = store.places[0] % BANK_SIZE
            yield store
            yield Directive(
                f".seh_savexmm xmm{number}, {at}", _code(_SAVE_VECTOR, number, at // 16)
            )
        yield from self.frameless
        yield from self.allocation(is_aligned=True)

    def epilogue(self) -> Iterator[Line]:
        yield from (load for load, _ in self._vectors("vmovaps x0 m"))
        yield from (*self.pops(), self.inst("ret"))


def unwind_info(steps: list[tuple[int, bytes]]) -> bytes:
    """For a prologue's codes, each with the offset at which its instruction ends."""
    # That code's information, the frame pointer's height, belongs in the header.
    setting = next(code for _, code in steps if code[0] & 0xF == _SET_FRAME)
    frame = RBP | setting[0] & 0xF0
    plain = [(end, _code(_SET_FRAME, 0) if code is setting else code) for end, code in steps]
    codes = b"".join([bytes([end]) + code for end, code in reversed(plain)])
    return bytes([_VERSION, steps[-1][0], len(codes) // 2, frame]) + codes + bytes(-len(codes) % 4)
