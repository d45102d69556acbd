"""Chooses the invariants that stay in registers throughout a loop.

What the loop itself computes comes first. Deciding at the header keeps the spills and reloads of
everything else out of the loop.
"""

from __future__ import annotations

from fmatic.codegen.liveness import pressure
from fmatic.machine.backend import CpuTarget
from fmatic.machine.instructions import BANKS, INTEGER, Reg, mask_of
from fmatic.machine.routine import Block, MachineLoop

_TRIPS = 8  # a guess at how much more often an inner loop runs
_UNFOLDABLE = 3  # how much worse a use is if it needs a reload of its own


class Residents:
    def __init__(self, target: CpuTarget) -> None:
        self.target = target
        self._peaks: dict[tuple[Block, int], int] = {}

    def choose(self, loop: MachineLoop, held: dict[Reg, int]) -> list[Reg]:
        """`held` is what registers hold on entry."""
        header = loop.blocks[0]
        hot = [block for block in loop.blocks if block.cold == header.cold]
        every = {reg: None for block in hot for inst in block.insts for reg in inst.uses}
        used = {r: None for r in every if r.constant or (r.bit and r in header.live_in)}
        idle = [reg for reg in held if reg not in used and (reg.constant or reg in header.live_in)]
        chosen = []
        for bank in BANKS:
            wanted = [reg for reg in used if reg.bank == bank]
            passing = [reg for reg in idle if reg.bank == bank]
            if wanted or passing:
                room = self._room(loop, hot, bank)
                if len(wanted) > room:
                    wanted, room = self._dearest(wanted, hot, room), 0
                # The peak leaves out constants and copies, which would evict one in every trip.
                spare = bank == INTEGER and loop.innermost
                chosen += wanted + passing[: max(room - len(wanted) - spare, 0)]
        return chosen

    def _room(self, loop: MachineLoop, blocks: list[Block], bank: int) -> int:
        for block in blocks:
            if (block, bank) not in self._peaks:
                self._peaks[block, bank] = max(pressure(block.insts, block, bank))
        invariants = loop.blocks[0].live_in.count(bank)
        places = self.target.allocatable(bank)
        room = len(places) - max(self._peaks[block, bank] for block in blocks) + invariants
        return max(min(room, (mask_of(places) & self.safe_places(loop)).bit_count()), 0)

    def safe_places(self, loop: MachineLoop) -> int:
        """Those that no call in the loop ruins, nor an instruction with fixed registers."""
        if loop.calls:
            return self.target.convention.preserved
        safe = -1
        for block in [block for block in loop.blocks if not block.cold] if loop.innermost else ():
            for inst in block.insts:
                safe &= ~(inst.fixed.clobbers | mask_of(inst.fixed.uses)) if inst.fixed else -1
        return safe

    def _dearest(self, regs: list[Reg], blocks: list[Block], room: int) -> list[Reg]:
        weights = dict.fromkeys(regs, 0)
        rigid = set()
        for block in blocks:
            weight = _TRIPS ** (block.loop.depth if block.loop else 0)
            for inst in block.insts:
                for reg in inst.uses:
                    if reg in weights:
                        folds = inst.sole_operand(reg) in inst.form.reads
                        weights[reg] += weight if folds else weight * _UNFOLDABLE
                        if not folds:
                            rigid.add(reg)
        ranked = sorted(regs, key=weights.__getitem__, reverse=True)
        # A reload that cannot fold needs a register to pass through.
        return ranked[: room if rigid.isdisjoint(ranked[room:]) else max(room - 1, 0)]
