"""The x86-64 target, under the System V ABI or that of Windows."""

from __future__ import annotations

from collections.abc import Container, Sequence
from dataclasses import field
from typing import TYPE_CHECKING

from fmatic.ir.core import Site
from fmatic.ir.records import entity
from fmatic.late import Late
from fmatic.machine.backend import Convention, CpuTarget
from fmatic.machine.code import MachineCode
from fmatic.machine.cpu import Cpu
from fmatic.machine.instructions import MASK, VECTOR, Form, mask_of, places_of
from fmatic.machine.routine import Routine
from fmatic.machine.selection import Selector
from fmatic.targets.x86.cpus import WINDOWS_ABI
from fmatic.targets.x86.floats import drop_signs
from fmatic.targets.x86.forms import (
    R8,
    R9,
    R10,
    R11,
    R12,
    R13,
    R14,
    R15,
    RAX,
    RBX,
    RCX,
    RDI,
    RDX,
    RSI,
    Isa,
)
from fmatic.targets.x86.image import Image
from fmatic.targets.x86.prologue import Framing
from fmatic.targets.x86.select import X86Selector

if TYPE_CHECKING:
    from fmatic.targets.x86 import text as printing
    from fmatic.targets.x86 import windows
else:
    printing = Late("fmatic.targets.x86.text")
    windows = Late("fmatic.targets.x86.windows")

_SAVED = (RBX, R12, R13, R14, R15)
_INTEGERS = (RAX, RCX, RDX, RSI, RDI, R8, R9, R10, R11, *_SAVED)
_VECTORS = places_of(VECTOR, range(32))
_ALLOCATABLE = _INTEGERS, _VECTORS, places_of(MASK, range(1, 8))  # k0 cannot mask
_RESULTS = (RAX, RDX, RCX), _VECTORS[:4]


@entity
class X86Target(CpuTarget):
    architecture = "x86-64"
    convention = Convention(
        allocatable=_ALLOCATABLE,
        arguments=((RDI, RSI, RDX, RCX, R8, R9), _VECTORS[:8]),
        results=_RESULTS,
        callee=R11,
        preserved=mask_of(_SAVED),
        vector_count=RAX,
    )

    isa: Isa = field(kw_only=True, repr=False)

    @property
    def framing(self) -> type[Framing]:
        return windows.WindowsFraming if WINDOWS_ABI in self.cpu.features else Framing

    def selector(self, defined: Container[str]) -> Selector:
        return X86Selector(self.isa, defined)

    def copy_form(self, bank: int, size: int) -> Form:
        return self.isa.copy(bank, size)

    def load_form(self, bank: int, size: int) -> Form:
        return self.isa.load(bank, size)

    def store_form(self, bank: int, size: int) -> Form:
        return self.isa.store(bank, size)

    def assemble(self, routines: Sequence[Routine], sites: tuple[Site, ...]) -> MachineCode:
        for inst in (inst for r in routines for block in r.blocks for inst in block.insts):
            drop_signs(self.isa, inst)
        preserved = self.convention.preserved
        image = Image({r.name: self.framing(r, self.isa, preserved).lines() for r in routines})
        exported = {routine.name for routine in routines if routine.exported}

        def text() -> str:
            return printing.assembly(image, exported, windows=WINDOWS_ABI in self.cpu.features)

        return image.machine_code(sites, text)


@entity
class WindowsTarget(X86Target):
    convention = Convention(
        allocatable=_ALLOCATABLE,
        arguments=((RCX, RDX, R8, R9), _VECTORS[:4]),
        results=_RESULTS,
        callee=R11,
        preserved=mask_of((*_SAVED, RSI, RDI, *_VECTORS[6:16])),
        preserved_vector_bytes=16,
        shadow_space=32,
    )


def x86_target(cpu: Cpu) -> X86Target:
    isa = Isa(cpu)
    return (WindowsTarget if WINDOWS_ABI in cpu.features else X86Target)(
        cpu.name,
        cpu,
        vector_sizes=(16, 32, 64) if isa.evex else (16, 32),
        vector_registers=32 if isa.evex else 16,
        integer_registers=len(_INTEGERS),
        has_masks=True,
        folds_loads=True,
        isa=isa,
    )
