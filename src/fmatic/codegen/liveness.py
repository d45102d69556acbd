"""Which values are live where, and how many registers that takes.

One backward walk suffices: all that it misses is that what enters a loop is live throughout it.
Scheduling and folding stay within a block, so the sets hold for the rest of the back end.
"""

from __future__ import annotations

from collections.abc import Sequence
from itertools import compress, count

from fmatic.machine.instructions import BANKS, ORDERED, Inst, Reg
from fmatic.machine.routine import Block, RegSet, Routine


def find_liveness(routine: Routine) -> None:
    """Also drops dead instructions and parameters, and finds each value's leader."""
    numbers = count()
    leaving: dict[Block, RegSet] = {}
    imported: dict[Block, set[Reg]] = {}
    for block in reversed(routine.blocks):
        out = leaving[block] = RegSet()
        for edge in block.exits:
            out.include(edge.target.live_in)
            for argument, param in zip(edge.arguments, edge.target.params, strict=True):
                if not argument.constant:
                    out.add(argument, numbers)
                    argument.leader = argument.leader or param
        imported[block] = _sweep(block, out)
        block.live_in.include(out)
        for reg in block.live_out:
            block.live_in.remove(reg)
        for reg in imported[block]:
            block.live_in.add(reg, numbers)
    for loop in routine.loops:
        for block in loop.blocks:
            block.live_in.include(loop.blocks[0].live_in)
            leaving[block].include(loop.blocks[0].live_in)
    for block, out in leaving.items():
        block.live_out.update([reg for reg in imported[block] if reg in out])
        block.passing = [out.count(bank) for bank in BANKS]
        for reg in block.live_out:
            block.passing[reg.bank] -= 1


def _sweep(block: Block, out: RegSet) -> set[Reg]:
    """Puts what the block defines for others in its `live_out`, and gives what it takes of them."""
    needed: set[Reg] = set()
    kept = []

    def is_live(reg: Reg) -> bool:
        if reg.bit and reg in out:
            block.live_out.add(reg)
        elif reg not in needed:
            return False
        needed.discard(reg)
        return True

    for inst in reversed(block.insts):
        result = inst.result
        if result and is_live(result):
            if result.leader and inst.form.ties:
                # An operand that the result overwrites had best be in the result's place already.
                operand = inst.uses[inst.form.ties[0]]
                if not (operand.constant or operand in needed or operand in out):
                    operand.leader = operand.leader or result.leader
        elif inst.form.effect != ORDERED:
            continue
        kept.append(inst)
        needed.update(inst.uses)
    block.insts = kept[::-1]
    wanted = [is_live(param) for param in block.params]
    if not all(wanted):
        for regs in (block.params, *[edge.arguments for edge in block.entries]):
            regs[:] = compress(regs, wanted)
    return {reg for reg in needed if not reg.constant}


def last_uses(block: Block) -> dict[Reg, int]:
    """The instruction at which each value dies, for those that die in the block."""
    last = {reg: at for at, inst in enumerate(block.insts) for reg in inst.uses}
    for reg in block.live_out:
        last.pop(reg, None)
    return last


def pressure(insts: Sequence[Inst], block: Block, bank: int) -> list[int]:
    """The registers that each needs, in some order of `block`. Constants are not counted."""
    live = {reg for reg in block.live_out if reg.bank == bank}
    needs, passing = [], block.passing[bank]
    for inst in reversed(insts):
        after = len(live)
        if inst.result in live:
            live.remove(inst.result)
        for reg in inst.uses:
            if reg.bank == bank and not reg.constant:
                live.add(reg)
        before = len(live)
        needs.append(passing + (before if before > after else after))
    return needs[::-1]


def use_positions(block: Block) -> dict[Reg | None, list[int]]:
    """The instructions that use each value, in order."""
    positions: dict[Reg | None, list[int]] = {}
    for at, inst in enumerate(block.insts):
        for reg in inst.uses:
            positions.setdefault(reg, []).append(at)
    return positions
