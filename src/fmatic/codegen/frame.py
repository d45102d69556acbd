"""Gives each slot its offset. Spilled values whose lifetimes are apart share their bytes."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

from fmatic.ir.ops import BUFFER_ALIGNMENT
from fmatic.late import Late
from fmatic.machine.instructions import Slot
from fmatic.machine.routine import Routine

if TYPE_CHECKING:
    import heapq
else:
    heapq = Late("heapq")


def lay_out_frame(routine: Routine, spills: Sequence[tuple[float, float, Slot]]) -> None:
    """Each spill comes with the first and last position at which it matters."""
    top = routine.outgoing.size
    for size in sorted({slot.size for _, _, slot in spills}):
        top += -top % size
        taken: list[tuple[float, int]] = []
        alike = [spill for spill in spills if spill[2].size == size]
        for birth, death, slot in sorted(alike, key=lambda spill: spill[0]):
            if routine.shares_slots and taken and taken[0][0] < birth:
                slot.offset = heapq.heappop(taken)[1]
            else:
                slot.offset, top = top, top + size
            heapq.heappush(taken, (death, slot.offset))
        routine.frame_alignment = max(routine.frame_alignment, size)
    if routine.buffers.size:
        routine.frame_alignment = BUFFER_ALIGNMENT
        routine.buffers.offset = top + -top % BUFFER_ALIGNMENT
        top = routine.buffers.offset + routine.buffers.size
    routine.frame_size = top + -top % routine.frame_alignment
