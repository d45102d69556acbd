"""Where every user of a load is a broadcast or a conversion, each becomes a load in its own right.

This comes before scheduling, which then sees that the loaded value needs no register, and is free
to put each such user beside its own consumer. Each inherits the load's deadline.
"""

from __future__ import annotations

from fmatic.codegen.deadlines import Reach
from fmatic.ir import remarks
from fmatic.machine.instructions import READS, Inst, Reg
from fmatic.machine.routine import Block


def merge_loads(block: Block) -> None:
    if not any(inst.form.merged for inst in block.insts):
        return
    users: dict[Reg | None, list[int]] = {}
    for at, inst in enumerate(block.insts):
        for reg in inst.uses:
            users.setdefault(reg, []).append(at)
    reach, kept = Reach(block), []
    for load in block.insts:
        places = users.get(load.result, []) if load.form.width and load.form.effect == READS else []
        takers = [block.insts[at] for at in dict.fromkeys(places)]
        forms = [m[0] for user in takers if (m := user.form.merged) and m[1] == load.form.width]
        if (
            not takers
            or len(forms) < len(takers)
            or load.result in block.live_out
            or not reach.allows(load, places[-1])
        ):
            kept.append(load)
            continue
        for user, form in zip(takers, forms, strict=True):
            user.form, user.op, user.address, user.uses = form, load.op, load.address, [*load.uses]
        explain_load(load, f"merged into {forms[0]}")
    block.insts = kept


def explain_load(load: Inst, outcome: str) -> None:
    if remarks.wanted():
        text = f"a load of {load.form.width} bytes is {outcome}"
        remarks.record(remarks.Remark("folding", text, load.op.location if load.op else None))
