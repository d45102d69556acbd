"""The instruction set of one CPU, and the shapes of instruction that selection asks for most."""

from __future__ import annotations

from functools import cache

from fmatic.ir.types import Type
from fmatic.machine.cpu import Cpu, Kind
from fmatic.machine.instructions import INTEGER, MASK, ORDERED, PURE, READS, VECTOR
from fmatic.machine.selection import UnsupportedError
from fmatic.targets.x86.templates import X86Form

RAX, RCX, RDX, RBX, RSP, RBP, RSI, RDI, R8, R9, R10, R11, R12, R13, R14, R15 = range(16)

LANE_LETTERS = {8: "b", 16: "w", 32: "d", 64: "q"}  # in mnemonics, and of integer registers

_INTEGER_LOADS = {1: "movzx d= m8", 2: "movzx d= m16", 4: "mov d= m", 8: "mov q= m"}
_VECTOR_LOADS = {1: "vpbroadcastb", 2: "vpbroadcastw", 4: "vmovss", 8: "vmovsd"}
_VECTOR_STORES = {1: "vpextrb m x0 #0", 2: "vpextrw m x0 #0", 4: "vmovss m x0", 8: "vmovsd m x0"}
_BROADCASTS = {
    **{1: "vpbroadcastb", 2: "vpbroadcastw", 4: "vbroadcastss", 8: "vbroadcastsd"},
    **{16: "vbroadcastf32x4", 32: "vbroadcastf64x4"},
}


def letter(size: int) -> str:
    """Of the smallest vector register that holds that many bytes."""
    return "x" if size <= 16 else "y" if size == 32 else "z"


def float_suffix(type: Type) -> str:
    return ("p" if type.lanes > 1 else "s") + ("d" if type.bits == 64 else "s")


def packed_suffix(bits: int) -> str:
    """For moving bits about. It matters only to masks and broadcasts."""
    return "pd" if bits == 64 else "ps"


class Isa:
    """Makes each form once. A form that the CPU lacks raises `UnsupportedError`."""

    def __init__(self, cpu: Cpu) -> None:
        self.cpu = cpu
        self.evex = "avx512f" in cpu.features
        self._lacking: set[str] = set()
        self.form = cache(self._form)
        self.load = cache(self._load)
        self.store = cache(self._store)
        self.copy = cache(self._copy)
        self.lanewise = cache(self._lanewise)

    def _form(
        self,
        template: str,
        *kinds: Kind,
        effect: int = PURE,
        width: int = 0,
        spreads: bool = False,
        merged: tuple[X86Form, int] | None = None,
        folded: tuple[Kind, ...] | None = None,
    ) -> X86Form:
        """`folded` is the kinds with an operand in memory, where they differ; none forbids that."""
        if template in self._lacking:
            raise UnsupportedError(template)
        try:
            form = X86Form(template, kinds, effect, evex=self.evex)
        except UnsupportedError:
            self._lacking.add(template)
            raise
        form.width, form.spreads, form.merged = width, spreads, merged
        if folded:
            form.folded_kinds = folded
        elif folded is not None:
            form.reads = {}
        return form

    def _load(self, bank: int, size: int, effect: int = READS) -> X86Form:
        if bank == INTEGER:
            return self.form(_INTEGER_LOADS[size], Kind.INTEGER_LOAD, effect=effect, width=size)
        if bank == MASK:
            return self.form("kmovq k= m", Kind.INTEGER_LOAD, effect=effect)
        template = f"{_VECTOR_LOADS.get(size, 'vmovups')} {letter(size)}= m"
        return self.form(template, Kind.LOAD, effect=effect, width=size)

    def broadcast(self, element: int, size: int) -> X86Form:
        mnemonic = "vmovddup" if (element, size) == (8, 16) else _BROADCASTS[element]
        template = f"{mnemonic} {letter(size)}= m"
        kinds = (Kind.LOAD, Kind.SPREAD) if element >= 16 else (Kind.LOAD,)
        return self.form(template, *kinds, effect=READS, width=element, spreads=True)

    def _store(self, bank: int, size: int) -> X86Form:
        if bank == VECTOR:
            template = _VECTOR_STORES.get(size, f"vmovups m {letter(size)}0")
            return self.form(template, Kind.STORE, effect=ORDERED)
        template = "kmovq m k0" if bank == MASK else f"mov m {LANE_LETTERS[size * 8]}0"
        return self.form(template, Kind.INTEGER_STORE, effect=ORDERED)

    def _copy(self, bank: int, size: int) -> X86Form:
        v = letter(size)
        template = ("mov q= q0", f"vmovaps {v}= {v}0", "kmovq k= k0")[bank]
        return self.form(template, Kind.MASK if bank == MASK else Kind.MOVE, folded=())

    def _lanewise(self, mnemonic: str, size: int, kind: Kind, commutes: bool = False) -> X86Form:
        """Of two vectors."""
        v = letter(size)
        swapped = f" | {mnemonic} {v}= {v}1 {v}0" if commutes else ""
        return self.form(f"{mnemonic} {v}= {v}0 {v}1{swapped}", kind)
