"""Load combining: loads neighbouring scalars as one vector, where a multiplication can take any
lane of it, and neighbouring vectors side by side, where the target makes one instruction of the
two.

That saves loads, but keeps a register from the first load to the last use of any. So it is done
only where the scheduled block has a register to spare throughout. No load rises above a write.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from itertools import pairwise

import numpy as np

from fmatic.codegen.liveness import pressure, use_positions
from fmatic.ir.core import Op
from fmatic.machine.backend import CpuTarget
from fmatic.machine.instructions import ORDERED, PURE, READS, VECTOR, Inst, Reg
from fmatic.machine.routine import Block

_BURST = 32  # instructions, over which loads gather

Row = dict[int, int]  # the position of the load at each offset from one base


def join_neighbours(block: Block, target: CpuTarget) -> None:
    if target.multiplies_by_lane and any(inst.form.lane_operand >= 0 for inst in block.insts):
        _Joiner(block, target).join_scalars()
    if target.pairs_accesses and sum([_is_whole(inst) for inst in block.insts]) > 1:
        _Joiner(block, target).gather_vectors()
    if target.pairs_accesses:
        _gather_stores(block, target)


def _gather_stores(block: Block, target: CpuTarget) -> None:
    """A store waits for its neighbour, if only arithmetic lies between and a register is spare."""
    whole = target.store_form(VECTOR, 16)
    accesses = [(at, inst) for at, inst in enumerate(block.insts) if inst.form.effect != PURE]
    needs, taken = None, -1
    for (start, first), (end, second) in pairwise(accesses):
        low, high = first.address, second.address
        follows = low and high and low.base is high.base and high.offset - low.offset == 16
        if follows and first.form is second.form is whole and start > taken:
            needs, taken = needs or pressure(block.insts, block, VECTOR), end
            if max(needs[start:end]) < target.vector_registers:
                block.insts.insert(end - 1, block.insts.pop(start))


def _is_whole(load: Inst) -> bool:
    return load.form.width == 16 and load.form.effect == READS


class _Joiner:
    def __init__(self, block: Block, target: CpuTarget) -> None:
        self.block = block
        self.insts = block.insts
        self.target = target
        self.positions = {inst: at for at, inst in enumerate(block.insts)}
        self.spare = target.vector_registers - np.array(pressure(block.insts, block, VECTOR))
        self.gone: set[int] = set()
        self.users = use_positions(block)

    def gather_vectors(self) -> None:
        """The nearest pairs get the spare registers first. Then loads rise into bursts, which fill
        whole dispatch groups and leave the arithmetic unbroken."""
        self.spare -= sum([reg.constant and reg.bank == VECTOR for reg in self.users if reg])
        pairs = []
        for width, row in self.rows(_is_whole):
            for start in sorted(row):
                if start in row and start + width in row:
                    pairs.append(sorted([row.pop(start), row.pop(start + width)]))
        stays = {at: [inst] for at, inst in enumerate(self.insts)}

        def rises(at: int, to: int) -> bool:
            spare = self.spare[to + 1 : at]
            if has_room := bool((spare >= len(stays[at])).all()):
                spare -= len(stays[at])
                stays[to] += stays.pop(at)
            return has_room

        for first, second in sorted(pairs, key=lambda pair: pair[1] - pair[0]):
            rises(second, first)
        paired = {inst for insts in stays.values() if insts[1:] for inst in insts}
        burst, made = -_BURST, set[Reg | None]()
        for at, inst in enumerate(self.insts):
            if inst.form.effect == ORDERED:
                burst = -_BURST
            elif at in stays and _is_whole(inst):
                if not (at - burst < _BURST and made.isdisjoint(inst.uses) and rises(at, burst)):
                    burst, made = at, set()
            else:
                made.add(inst.result)
        pairs_first = [sorted(s, key=paired.__contains__, reverse=True) for s in stays.values()]
        self.block.insts = [inst for insts in pairs_first for inst in insts]

    def join_scalars(self) -> None:
        for width, row in self.rows(self.is_factor):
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

    def rows(self, is_wanted: Callable[[Inst], bool]) -> Iterator[tuple[int, Row]]:
        """Loads of one width from one base, with nothing ordered between them."""
        rows: dict[tuple[object, int], Row] = {}
        for at, inst in enumerate(self.insts):
            address = inst.address
            if inst.form.effect == ORDERED:
                yield from ((width, row) for (_, width), row in rows.items())
                rows = {}
            elif address and not address.index and is_wanted(inst):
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
