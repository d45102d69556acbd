"""The AArch64 target, under the procedure call standard or Apple's variant of it."""

from __future__ import annotations

from collections.abc import Container, Sequence
from typing import TYPE_CHECKING

from fmatic.ir.core import Site
from fmatic.ir.records import entity
from fmatic.late import Late
from fmatic.machine.backend import Convention, CpuTarget
from fmatic.machine.code import MachineCode
from fmatic.machine.cpu import Cpu
from fmatic.machine.instructions import VECTOR, Form, mask_of, places_of
from fmatic.machine.routine import Block, Routine
from fmatic.machine.selection import Selector
from fmatic.targets.aarch64 import forms
from fmatic.targets.aarch64.anchors import anchor_addresses
from fmatic.targets.aarch64.assembler.image import Image
from fmatic.targets.aarch64.broadcasts import drop_idle_broadcasts
from fmatic.targets.aarch64.cpus import APPLE_ABI, EXTENSIONS
from fmatic.targets.aarch64.pairing import combine_accesses
from fmatic.targets.aarch64.prologue import CALLEE_SAVED, Framing
from fmatic.targets.aarch64.select import ArmSelector
from fmatic.targets.aarch64.structures import use_structures

if TYPE_CHECKING:
    from fmatic.targets import listing
    from fmatic.targets.aarch64.assembler import text as printing
else:
    listing = Late("fmatic.targets.listing")
    printing = Late("fmatic.targets.aarch64.assembler.text")

# x16 and x17 are scratch, x18 is the platform's, and x29 and x30 make the frame record.
_INTEGERS = (*range(16), *range(19, 29))
_VECTORS = places_of(VECTOR, range(32))


def _convention(*, packs_stack: bool) -> Convention:
    return Convention(
        allocatable=(_INTEGERS, _VECTORS, ()),
        arguments=(_INTEGERS[:8], _VECTORS[:8]),
        results=(_INTEGERS[:8], _VECTORS[:8]),
        callee=9,
        preserved=mask_of(CALLEE_SAVED),
        preserved_vector_bytes=8,
        packs_stack=packs_stack,
        fills_in_order=True,
        result_pointer=8,
    )


@entity
class ArmTarget(CpuTarget):
    architecture = "aarch64"
    convention = _convention(packs_stack=False)

    def selector(self, defined: Container[str]) -> Selector:
        return ArmSelector(self.cpu.features, defined)

    def copy_form(self, bank: int, size: int) -> Form:
        return forms.copy(bank, size)

    def load_form(self, bank: int, size: int) -> Form:
        return forms.load(bank, size)

    def store_form(self, bank: int, size: int) -> Form:
        return forms.store(bank, size)

    def adjust(self, block: Block) -> None:
        use_structures(block)
        drop_idle_broadcasts(block)
        anchor_addresses(block)

    def assemble(self, routines: Sequence[Routine], sites: tuple[Site, ...]) -> MachineCode:
        image = Image({r.name: Framing(r).lines(combine_accesses(r.listing)) for r in routines})
        exported = {routine.name for routine in routines if routine.exported}

        def text() -> str:
            features = self.cpu.features
            extensions = [name for feature, name in EXTENSIONS.items() if feature in features]
            format = listing.MACH_O if APPLE_ABI in features else listing.ELF
            # Assemblers have different names for the extension with `fcmla`.
            version = "armv8.3-a" if "complxnum" in features else "armv8-a"
            return printing.assembly(image, exported, format, "+".join([version, *extensions]))

        return image.machine_code(sites, text)


class AppleTarget(ArmTarget):
    convention = _convention(packs_stack=True)


def arm_target(cpu: Cpu) -> ArmTarget:
    return (AppleTarget if APPLE_ABI in cpu.features else ArmTarget)(
        cpu.name,
        cpu,
        vector_sizes=(16,),
        vector_registers=len(_VECTORS),
        integer_registers=len(_INTEGERS),
        has_masks=False,
        folds_loads=False,
        multiplies_by_lane=True,
        pairs_accesses=True,
        most_interleaved=4,
    )
