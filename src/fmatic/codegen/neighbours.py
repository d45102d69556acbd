"""Loads neighbouring scalars as one vector, where a multiplication can take any lane of it.

That saves loads, but keeps a register from the first load to the last use of any. So it is done
only where the scheduled block has a register to spare throughout. No load rises above a write.
"""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from fmatic.codegen.liveness import pressure
from fmatic.ir.core import Op
from fmatic.machine.backend import CpuTarget
from fmatic.machine.instructions import ORDERED, READS, VECTOR, Inst, Reg
from fmatic.machine.routine import Block

Row = dict[int, int]  # the position of the load at each offset from one base


def join_neighbours(block: Block, target: CpuTarget) -> None:
    if target.multiplies_by_lane and any(inst.form.lane_operand >= 0 for inst in block.insts):
        _Joiner(block, target).run()


class _Joiner:
    def __init__(self, block: Block, target: CpuTarget) -> None:
        self.block = block
        self.insts = block.insts
        self.target = target
        self.positions = {inst: at for at, inst in enumerate(block.insts)}
        self.spare = target.vector_registers - np.array(pressure(block.insts, block, VECTOR))
        self.gone: set[int] = set()
        self.users: dict[Reg | None, list[int]] = {}
        for at, inst in enumerate(block.insts):
            for reg in inst.uses:
                self.users.setdefault(reg, []).append(at)

    def run(self) -> None:
        for width, row in self.rows():
            for start in sorted(row):
                for size in (16, 8):
                    offsets = range(start, start + size, width)
                    if size > width and all(offset in row for offset in offsets):
                        loads = [row[offset] for offset in offsets]
                        if self.reserve(loads):
                            self.join(loads, size)
                            for offset in offsets:
                                del row[offset]
        self.block.insts = [inst for at, inst in enumerate(self.insts) if at not in self.gone]

    def rows(self) -> Iterator[tuple[int, Row]]:
        """Loads of one width from one base, with nothing ordered between them."""
        rows: dict[tuple[object, int], Row] = {}
        for at, inst in enumerate(self.insts):
            address = inst.address
            if inst.form.effect == ORDERED:
                yield from ((width, row) for (_, width), row in rows.items())
                rows = {}
            elif address and not address.index and self.is_factor(inst):
                rows.setdefault((address.base, inst.form.width), {})[address.offset] = at

    def is_factor(self, load: Inst) -> bool:
        """Whether it is a scalar that is only ever taken as a lane."""
        reg = load.result
        if load.form.effect != READS or not load.form.width or reg in self.block.live_out:
            return False
        assert reg is not None
        users = [self.insts[at] for at in self.users[reg]]
        return all(
            user.sole_operand(reg) == user.form.lane_operand >= 0
            and user.form.lane_size == load.form.width
            for user in users
        )

    def reserve(self, loads: list[int]) -> bool:
        """Trades the scalars' registers for the vector's, if there is room."""
        ends = [self.users[self.insts[at].result][-1] for at in loads]
        first, last = min(loads), max(ends)
        spare = self.spare[first : last + 1] - 1
        for start, end in zip(loads, ends, strict=True):
            spare[start - first : end + 1 - first] += 1
        if (spare < np.minimum(self.spare[first : last + 1], 0)).any():
            return False
        self.spare[first : last + 1] = spare
        return True

    def join(self, loads: list[int], size: int) -> None:
        members, whole = [self.insts[at] for at in loads], Reg(VECTOR, size)
        for lane, member in enumerate(members):
            for user in [self.insts[at] for at in self.users[member.result]]:
                user.uses[user.form.lane_operand], user.immediate = whole, lane
        lowest = members[0].address
        # It can be read again for only as long as each of its lanes can.
        op = min([member.op for member in members], key=self.deadline)
        self.insts[min(loads)] = Inst(self.target.load_form(VECTOR, size), whole, (), lowest, 0, op)
        self.gone.update(sorted(loads)[1:])

    def deadline(self, op: Op | None) -> int:
        write = self.block.deadlines.get(op)
        return len(self.insts) if write is None else self.positions[write]
