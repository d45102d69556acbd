"""Repeats loads where registers are short, on a target that cannot fold them into their users.

Stores part a block into stretches, such as the tiles of a product. A value that several stretches
share is loaded afresh in each, as long as no write that may alias lies between.
"""

from __future__ import annotations

from fmatic.codegen.deadlines import Reach
from fmatic.codegen.liveness import last_uses, pressure
from fmatic.machine.backend import CpuTarget
from fmatic.machine.instructions import ORDERED, READS, VECTOR, Inst, Reg
from fmatic.machine.routine import Block

_NEAR = 32  # instructions, within which a value may as well wait in its register


def repeat_loads(block: Block, target: CpuTarget) -> None:
    if target.folds_loads or max(pressure(block.insts, block, VECTOR)) <= target.vector_registers:
        return
    reach, last, stretch = Reach(block), last_uses(block), 0
    loads: dict[Reg, Inst] = {}
    latest: dict[Reg, tuple[Reg, int, int]] = {}  # each one's copy, and where that was last used
    out: list[Inst] = []
    for at, inst in enumerate(block.insts):
        for position, reg in enumerate(inst.uses):
            if load := loads.get(reg):
                copy, used_in, used_at = latest.get(reg, (reg, stretch, at))
                if used_in != stretch and at - used_at > _NEAR:
                    copy = Reg(VECTOR, reg.size)
                    out.append(Inst(load.form, copy, (), load.address, 0, load.op))
                inst.uses[position], latest[reg] = copy, (copy, stretch, at)
        out.append(inst)
        form, result = inst.form, inst.result
        stretch += form.effect == ORDERED
        is_load = form.effect == READS and form.width and result and result.bank == VECTOR
        if is_load and result in last and reach.allows(inst, last[result]):
            loads[result] = inst
    block.insts = out
