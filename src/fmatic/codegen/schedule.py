"""Instruction scheduling: orders a block for register pressure first and latency second.

Loads, and the cheap instructions that only prepare an operand, *float*: each is issued just before
its first consumer. What is left is a few whole orders to choose from, of which the first that fits
the registers wins:

1. breadth first, where independent chains advance together and so hide each other's latency;
2. the same, with what frees a register brought forward;
3. the source order, with what floats let down;
4. the source order as it is;
5. depth first, where each value is finished before the next is begun.

Nothing ever rises above an ordered instruction, and a load sinks below none that may alias it.
"""

from __future__ import annotations

from collections.abc import Sequence, Set
from typing import TYPE_CHECKING

from fmatic.codegen.liveness import pressure
from fmatic.late import Late
from fmatic.machine.backend import CpuTarget
from fmatic.machine.cpu import Kind
from fmatic.machine.instructions import ORDERED, READS, VECTOR, Inst, Reg
from fmatic.machine.routine import Block

if TYPE_CHECKING:
    from fmatic.codegen import eager
else:
    eager = Late("fmatic.codegen.eager")

_ARITHMETIC = frozenset(
    (Kind.FMA, Kind.PAIR_DOT, Kind.FADD, Kind.DIVIDE, Kind.SQRT, Kind.VECTOR_MULTIPLY)
)

# Where invariants fill half the registers, much is read from memory in any order. Then this many
# more values there, on average, cost less than chains that run one after another.
_TOLERATED = 4


def schedule(block: Block, target: CpuTarget) -> None:
    if len(block.insts) <= 2:
        return
    registers = target.vector_registers
    # An invariant can be a memory operand, which costs less than the last two orders' latency.
    invariants = block.loop.blocks[0].live_in.count(VECTOR) if block.loop else 0
    # An early store would drag along all the loads that it may alias, away from their consumers.
    drags = len(set(block.deadlines.values())) < len(block.deadlines)
    anchors, by_depth = _anchors(block.insts, spread_stores=not (target.pairs_accesses or drags))
    tried: list[tuple[int, int, list[Inst]]] = []

    def attempt(order: list[Inst]) -> bool:
        """Whether it fits, invariants and all."""
        excess = [need - registers for need in pressure(order, block, VECTOR) if need > registers]
        own = sum([over - invariants for over in excess if over > invariants])
        if excess and 2 * invariants > registers and own <= _TOLERATED * len(order):
            own, excess = 0, [1]  # so that only an order that fits beats it
        tried.append((own, sum(excess), order))
        return not excess

    broad = _on_demand(block, by_depth)
    if not (
        attempt(broad) or attempt(eager.hastened(broad, block, set(anchors))) or by_depth == anchors
    ):
        attempt(_on_demand(block, anchors))
    if all(own for own, _, _ in tried) and not attempt(block.insts):
        attempt(_depth_first(block, anchors))
    block.insts = min(tried, key=lambda entry: entry[:2])[2]


def _depth_first(block: Block, anchors: Sequence[Inst]) -> list[Inst]:
    *body, last = block.insts
    ordered = [inst for inst in body if inst.form.effect == ORDERED]
    outputs = [i for i in body if i.result in block.live_out and i.form.effect != ORDERED]
    return _on_demand(block, [*ordered, *outputs, last], {inst.result for inst in anchors})


def _anchors(insts: Sequence[Inst], *, spread_stores: bool) -> tuple[list[Inst], list[Inst]]:
    """What does not float: in source order, and by depth between ordered instructions."""
    anchors: list[Inst] = []
    by_depth: list[Inst] = []
    levels: list[list[Inst]] = []
    depths: dict[Reg | None, int] = {}
    computed: set[Reg | None] = set()
    stores = [i for i in insts if i.form.effect == ORDERED and i.address] if spread_stores else []
    only_stored = {reg for i in stores for reg in i.uses}
    only_stored -= {reg for i in insts if i.form.effect != ORDERED for reg in i.uses}
    for inst in insts:
        form, result = inst.form, inst.result
        if form.effect == ORDERED:
            anchors.append(inst)
            # The last step of a stored value waits for its store, so that stores come in no burst.
            for level in levels:
                by_depth += [member for member in level if member.result not in only_stored]
            by_depth.append(inst)
            levels, depths = [], {}
        elif form.effect != READS:
            depth = 0
            for reg in inst.uses:
                if reg in depths and depths[reg] > depth:
                    depth = depths[reg]
            prepares = _ARITHMETIC.isdisjoint(form.kinds) and computed.isdisjoint(inst.uses)
            if result and result.bank == VECTOR and not prepares:
                anchors.append(inst)
                computed.add(result)
                if depth == len(levels):
                    levels.append([])
                levels[depth].append(inst)
                depth += 1
            depths[result] = depth
    return anchors, by_depth


def _on_demand(
    block: Block, roots: Sequence[Inst], deep: Set[Reg | None] = frozenset()
) -> list[Inst]:
    """Issues `roots` in order, each after whatever it still waits for: first for what is `deep`."""
    waiting = {inst.result: inst for inst in block.insts if inst.result}
    order: list[Inst] = []

    def issue(root: Inst) -> None:
        stack = [root]
        while stack:
            uses = stack[-1].uses
            for reg in sorted(uses, key=deep.__contains__, reverse=True) if deep else uses:
                if reg in waiting:
                    stack.append(waiting.pop(reg))
                    break
            else:
                order.append(stack.pop())

    due: dict[Inst, list[Reg]] = {}
    for reg, inst in waiting.items() if block.deadlines else ():
        if inst.form.effect == READS and inst.op in block.deadlines:
            due.setdefault(block.deadlines[inst.op], []).append(reg)
    for root in roots[:-1]:
        for reg in due.get(root, ()):
            if reg in waiting:
                issue(waiting.pop(reg))
        if root.result is None or waiting.pop(root.result, None) is not None:
            issue(root)
    for reg in list(waiting):
        if reg in waiting and waiting[reg] is not roots[-1]:
            issue(waiting.pop(reg))
    return [*order, roots[-1]]
