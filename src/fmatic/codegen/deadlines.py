"""How far down its block each read may move. Scheduling, folding and reloading all go by this."""

from __future__ import annotations

from fmatic.analysis.aliasing import Aliasing
from fmatic.analysis.memory_versions import next_writes
from fmatic.analysis.nesting import is_disjoint
from fmatic.machine.instructions import ORDERED, PURE, READS, Inst
from fmatic.machine.routine import Block


def find_deadlines(block: Block, aliasing: Aliasing) -> None:
    """Ordered instructions never change their order, so a deadline holds in any schedule."""
    accesses = [inst for inst in block.insts[:-1] if inst.form.effect != PURE and inst.op]
    effects = [inst.form.effect for inst in accesses]
    if READS not in effects or ORDERED not in effects[effects.index(READS) :]:
        return
    firsts = {inst.op: inst for inst in reversed(accesses) if inst.op}
    run = list(dict.fromkeys([inst.op for inst in accesses if inst.op]))
    disjoint = any(is_disjoint(loop.op) for loop in block.loops())
    for read, write in next_writes(aliasing, run, disjoint=disjoint).items():
        block.deadlines[read] = firsts[write]


class Reach:
    """Deadlines as positions in the block's present order."""

    def __init__(self, block: Block) -> None:
        self._deadlines = block.deadlines
        self._positions = (
            {inst: at for at, inst in enumerate(block.insts)} if block.deadlines else {}
        )

    def allows(self, read: Inst, position: int) -> bool:
        """Whether `read` gives the same just before the instruction at `position`."""
        deadline = self._deadlines.get(read.op)
        return deadline is None or position <= self._positions[deadline]
