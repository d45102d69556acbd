"""Shares a second base register among accesses whose offsets are out of reach.

Beyond a few bytes, an offset must be a multiple of its access's size. Rows of odd length break that
for every other vector, and each such access would need an addition of its own. A pair of accesses
reaches less far than one alone.
"""

from __future__ import annotations

from collections.abc import Callable, Set
from itertools import pairwise

from fmatic.machine.instructions import INTEGER, Address, Inst, Reg
from fmatic.machine.routine import Block
from fmatic.targets.aarch64.fields import field
from fmatic.targets.aarch64.forms import ADDRESS_OF
from fmatic.targets.aarch64.templates import ArmForm

# In multiples of the access's size.
_SINGLE_REACH, PAIR_REACH = 4096, 64


def anchor_addresses(block: Block) -> None:
    _anchor(block, range(_SINGLE_REACH), _misfits)
    _anchor(block, range(-PAIR_REACH, PAIR_REACH), _pairs)


def _misfits(offsets: list[int], size: int) -> Set[int]:
    fits = field(f"offset{size}")
    return set(offsets) if [fits(offset) for offset in offsets].count(None) > 1 else set()


def _pairs(offsets: list[int], size: int) -> Set[int]:
    """Whole vectors that are neighbours, and come one after the other."""
    paired: set[int] = set()
    for pair in pairwise(offsets):
        if abs(pair[1] - pair[0]) == size and paired.isdisjoint(pair):
            paired.update(pair)
    return paired if size == 16 and len(paired) > 2 else set()


def _anchor(block: Block, reach: range, choose: Callable[[list[int], int], Set[int]]) -> None:
    """`choose` gives those of a group's offsets that take a base of their own, if that pays."""
    groups: dict[tuple[Reg, int, int], dict[Inst, int]] = {}
    for inst in block.insts:
        address, size = inst.address, inst.form.access if isinstance(inst.form, ArmForm) else 0
        if size and address and isinstance(address.base, Reg) and not address.index:
            offset = address.offset
            if step := offset - reach[(offset // size - reach.start) % len(reach)] * size:
                groups.setdefault((address.base, step, size), {})[inst] = offset
    additions: dict[Inst, Inst] = {}
    for (base, step, size), group in groups.items():
        chosen = choose(list(group.values()), size)
        if members := {inst: offset for inst, offset in group.items() if offset in chosen}:
            anchor = Reg(INTEGER, 8)
            additions[next(iter(members))] = Inst(ADDRESS_OF, anchor, (), Address(base, step))
            for inst, offset in members.items():
                inst.address, inst.uses[-1] = Address(anchor, offset - step), anchor
    if additions:
        block.insts = [each for inst in block.insts for each in (additions.get(inst), inst) if each]
