"""Brings forward what frees a register, and otherwise keeps an order as it is.

Breadth first, a transposition leaves most of each block of elements waiting for later steps of the
sum. Here a chain goes on for as long as it needs no new load, so the block is used up at once and
the chains still take turns. Only pure vector instructions move.
"""

from __future__ import annotations

from collections.abc import Sequence, Set

from fmatic.machine.instructions import PURE, VECTOR, Inst, Reg
from fmatic.machine.routine import Block


def hastened(order: Sequence[Inst], block: Block, anchors: Set[Inst]) -> list[Inst]:
    """`anchors` are the instructions that do more than prepare an operand."""
    waiting = {inst.result: inst for inst in order if inst.result}
    users: dict[Reg | None, dict[Inst, None]] = {
        reg: {} for reg in waiting if reg.bank == VECTOR and reg not in block.live_out
    }
    for inst in order:
        for reg in inst.uses:
            if reg in users:
                users[reg][inst] = None

    def preparations(inst: Inst, found: dict[Inst, None]) -> bool:
        """Collects what `inst` waits for, if that is only shuffles and the like."""
        for reg in inst.uses:
            if (source := waiting.get(reg)) and source not in found:
                if source in anchors or not _moves(source) or not preparations(source, found):
                    return False
                found[source] = None
        return True

    def freeing(inst: Inst) -> list[Inst]:
        found: dict[Inst, None] = {}
        if inst.result not in waiting or not _moves(inst) or not preparations(inst, found):
            return []
        freed = len({reg for reg in inst.uses if len(users.get(reg, ())) == 1})
        return [*found, inst] if freed > (inst in anchors or bool(found)) else []

    issued: dict[Inst, None] = {}
    for root in order:
        batch, candidates = [] if root in issued else [root], list[Inst]()
        while batch or candidates:
            for inst in batch:
                issued[inst] = None
                if inst.result:
                    del waiting[inst.result]
                for reg in inst.uses:
                    if left := users.get(reg):
                        left.pop(inst, None)
                        candidates += left if len(left) == 1 else ()
                candidates += left if len(left := users.get(inst.result, {})) == 1 else ()
            batch = freeing(candidates.pop()) if candidates else []
    return list(issued)


def _moves(inst: Inst) -> bool:
    return inst.form.effect == PURE and inst.result is not None and inst.result.bank == VECTOR
