"""Puts blocks and the moves on their edges in one row, with what is cold at the end."""

from __future__ import annotations

from fmatic.machine.instructions import Inst
from fmatic.machine.routine import Block, Branch, Edge, Label, Routine


def lay_out(routine: Routine) -> None:
    order = [b for b in routine.blocks if not b.cold and not _is_empty(b)]
    order += [b for b in routine.blocks if b.cold and not _is_empty(b)]
    hot = {loop.blocks[0] for loop in routine.loops if loop.innermost}
    labels = {block: Label(hot=block in hot and not block.cold) for block in order}
    for block in reversed(routine.blocks):
        if block not in labels:
            labels[block] = labels[block.exits[0].target]
    ranks = {labels[block]: rank for rank, block in enumerate(order)}
    listing = routine.listing
    stubs: list[Inst | Label | Branch] = []
    for rank, block in enumerate(order):
        listing.append(labels[block])
        listing += [part for inst in block.insts[:-1] for part in (inst, *inst.sequel)]
        last, exits = block.insts[-1], block.exits
        if not exits:
            listing.append(last)
            continue
        onward = exits[0]
        if len(exits) == 2:
            # The edge that goes straight on is the next block's, or a back edge that has moves.
            aside, onward = sorted(exits, key=lambda e: _pull(e, ranks[labels[e.target]] - rank))
            label = labels[aside.target]
            if aside.moves:
                stubs += [stub := Label(), *aside.moves, Branch(label)]
                label = stub
            listing.append(Branch(label, last, negated=aside is exits[1]))
        listing += onward.moves
        if ranks[labels[onward.target]] != rank + 1:
            listing.append(Branch(labels[onward.target]))
    listing += stubs


def _is_empty(block: Block) -> bool:
    """Whether it only passes control forward."""
    if len(block.insts) > 1 or len(block.exits) != 1 or not block.entries:
        return False
    edge = block.exits[0]
    return not edge.moves and not (edge.target.is_header and edge is not edge.target.entries[0])


def _pull(edge: Edge, distance: int) -> int:
    if distance <= 0:
        return 2 if edge.moves and edge.target.is_header else -1
    return int(distance == 1)
