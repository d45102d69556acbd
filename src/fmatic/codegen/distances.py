"""Where each value is defined and used, counting instructions through the whole routine."""

from __future__ import annotations

from bisect import bisect_left, bisect_right, insort

from fmatic.machine.instructions import Reg
from fmatic.machine.routine import Block, MachineLoop, Routine

_BEYOND_THE_LOOP = 1 << 20


class Distances:
    """Made before allocation changes any block, and only for routines that run out of registers."""

    def __init__(self, routine: Routine) -> None:
        self.starts: dict[Block, int] = {}
        self.ends: dict[Block, int] = {}
        self.births: dict[Reg, int] = {}
        self.uses: dict[Reg, list[int]] = {}
        self.last_blocks: dict[Reg, Block] = {}
        at = 0
        for block in routine.blocks:
            self.starts[block] = at
            for inst in block.insts:
                for reg in [*inst.uses, inst.reloaded] if inst.reloaded else inst.uses:
                    self._use(reg, at, block)
                if inst.result:
                    self.births[inst.result] = at
                at += 1
            self.ends[block] = at - 1
            for edge in block.exits:
                # An edge may write a parameter's slot, so the parameter lasts from edge to edge.
                for reg in (*edge.arguments, *edge.target.params):
                    self._use(reg, at - 1, block)
                for param in edge.target.params:
                    self.births.setdefault(param, at - 1)

    def _use(self, reg: Reg, at: int, block: Block) -> None:
        self.uses.setdefault(reg, []).append(at)
        self.last_blocks[reg] = block

    def add_use(self, reg: Reg, block: Block, index: int) -> None:
        """For a value that the block uses already."""
        insort(self.uses[reg], self.starts[block] + index)

    def _span(self, loop: MachineLoop) -> tuple[int, int]:
        return self.starts[loop.blocks[0]], self.ends[loop.blocks[-1]]

    def to_next_use(self, reg: Reg, block: Block, index: int) -> int:
        """From the block's instruction at `index`, supposing that its loop goes round again."""
        at, uses = self.starts[block] + index, self.uses.get(reg, [])
        following = bisect_right(uses, at)
        ahead = uses[following] - at if following < len(uses) else _BEYOND_THE_LOOP
        if block.loop is None:
            return ahead
        start, end = self._span(block.loop)
        if at + ahead <= end:
            return ahead
        first = bisect_left(uses, start)
        if first < following and self.births.get(reg, -1) < start:
            return end - at + uses[first] - start + 1
        return ahead + _BEYOND_THE_LOOP

    def lifetime(self, reg: Reg) -> tuple[int, int]:
        """Bounds on where `reg` is live, ends included."""
        birth = self.births.get(reg, -1)
        death = self.uses[reg][-1]
        for loop in self.last_blocks[reg].loops():
            start, end = self._span(loop)
            if birth < start:
                death = end
        return birth, death
