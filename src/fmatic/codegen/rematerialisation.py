"""Rematerialisation: repeats loads, and broadcasts that merge with them, where registers are short.

Stores part a block into stretches, such as the tiles of a product. A value that several stretches
share is loaded afresh in each, as long as no write that may alias lies between. So are pairs
of 16-bit floats, for each half that is widened.
"""

from __future__ import annotations

from fmatic.codegen.deadlines import Reach
from fmatic.codegen.liveness import last_uses, pressure
from fmatic.machine.backend import CpuTarget
from fmatic.machine.instructions import ORDERED, READS, VECTOR, Inst, Reg
from fmatic.machine.routine import Block
from fmatic.machine.widening import is_widening

_NEAR = 32  # instructions, within which a value may as well wait in its register


def repeat_loads(block: Block, target: CpuTarget) -> None:
    if max(pressure(block.insts, block, VECTOR)) <= target.vector_registers:
        return
    reach, last, stretch = Reach(block), last_uses(block), 0
    recipes: dict[Reg, list[Inst]] = {}  # a load, and perhaps its broadcast
    latest: dict[Reg, tuple[Reg, int, int]] = {}  # each one's copy, and where that was last used
    out: list[Inst] = []
    for at, inst in enumerate(block.insts):
        for position, reg in enumerate(inst.uses):
            if recipe := recipes.get(reg):
                copy, used_in, used_at = latest.get(reg, (reg, stretch, at))
                is_far = used_in != stretch and at - used_at > _NEAR
                if is_far or (at > used_at and inst.op and is_widening(inst.op)):
                    copy = _repeated(recipe, out)
                inst.uses[position], latest[reg] = copy, (copy, stretch, at)
        out.append(inst)
        form, result = inst.form, inst.result
        stretch += form.effect == ORDERED
        if not result or result.bank != VECTOR or result not in last:
            continue
        source = recipes.get(inst.uses[0], []) if form.merged else []
        recipe = [*source, inst]
        is_load = recipe[0].form.effect == READS and recipe[0].form.width
        if is_load and reach.allows(recipe[0], last[result]):
            recipes[result] = recipe
    block.insts = out


def _repeated(recipe: list[Inst], out: list[Inst]) -> Reg:
    made: list[Reg] = []
    for inst in recipe:
        assert inst.result is not None
        made = [Reg(VECTOR, inst.result.size), *made]
        out.append(Inst(inst.form, made[0], made[1:2], inst.address, inst.immediate, inst.op))
    return made[0]
