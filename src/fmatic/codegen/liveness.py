"""Which values are live where, and how many registers that takes.

One backward walk suffices: all that it misses is that what enters a loop is live throughout it.
Scheduling and folding stay within a block, so the sets hold for the rest of the back end.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence

from fmatic.machine.instructions import ORDERED, Inst, Reg
from fmatic.machine.routine import Block, Routine


def find_liveness(routine: Routine) -> None:
    """Also drops dead instructions and parameters, and finds each value's leader."""
    for block in reversed(routine.blocks):
        for edge in block.exits:
            block.live_out |= edge.target.live_in
            for argument, param in zip(edge.arguments, edge.target.params, strict=True):
                if not argument.constant:
                    block.live_out.add(argument)
                    argument.leader = argument.leader or param
        _sweep(block)
    for loop in routine.loops:
        invariants = loop.blocks[0].live_in
        for block in loop.blocks:
            block.live_in |= invariants
            block.live_out |= invariants


def _sweep(block: Block) -> None:
    live, kept = set(block.live_out), []
    for inst in reversed(block.insts):
        result = inst.result
        if result in live:
            live.remove(result)
            if result.leader and inst.uses:
                _pass_lead(inst, result, live)
        elif inst.form.effect != ORDERED:
            continue
        kept.append(inst)
        live.update(inst.uses)
    block.insts = kept[::-1]
    wanted = [param in live for param in block.params]
    if not all(wanted):
        for regs in (block.params, *[edge.arguments for edge in block.entries]):
            regs[:] = [reg for reg, needed in zip(regs, wanted, strict=True) if needed]
    live.difference_update(block.params)
    block.live_in = {reg for reg in live if not reg.constant}


def _pass_lead(inst: Inst, result: Reg, live: set[Reg]) -> None:
    """An operand that the result will overwrite had best be in the result's place already."""
    if inst.form.ties:
        operand = inst.uses[inst.form.ties[0]]
        if operand not in live and not operand.constant:
            operand.leader = operand.leader or result.leader


def last_uses(block: Block) -> dict[Reg, int]:
    """The instruction at which each value dies, for those that die in the block."""
    last = {reg: at for at, inst in enumerate(block.insts) for reg in inst.uses}
    for reg in block.live_out:
        last.pop(reg, None)
    return last


def pressure(insts: Sequence[Inst], live_out: Iterable[Reg], bank: int) -> list[int]:
    """The registers of one bank that each instruction needs. Constants are not counted."""
    live = {reg for reg in live_out if reg.bank == bank}
    needs = []
    for inst in reversed(insts):
        after = len(live)
        if inst.result in live:
            live.remove(inst.result)
        for reg in inst.uses:
            if reg.bank == bank and not reg.constant:
                live.add(reg)
        before = len(live)
        needs.append(before if before > after else after)
    return needs[::-1]
