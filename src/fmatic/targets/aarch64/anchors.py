"""Shares a second base register among accesses whose offsets are out of reach.

Beyond a few bytes, an offset must be a multiple of its access's size. Rows of odd length break that
for every other vector, and each such access would need an addition of its own. A pair of accesses
reaches less far than one alone.
"""

from __future__ import annotations

from collections.abc import Callable
from itertools import pairwise

from fmatic.machine.instructions import INTEGER, Address, Inst, Reg
from fmatic.machine.routine import Block
from fmatic.targets.aarch64.assembler.fields import field
from fmatic.targets.aarch64.assembler.templates import ArmForm
from fmatic.targets.aarch64.forms import ADDRESS_OF

# In multiples of the access's size.
_SINGLE_REACH, PAIR_REACH = 4096, 64

Group = dict[Inst, int]  # accesses that one new base would reach, with their offsets
Successors = dict[Inst, Inst]


def anchor_addresses(block: Block) -> None:
    _anchor(block, range(_SINGLE_REACH), _misfits)
    _anchor(block, range(-PAIR_REACH, PAIR_REACH), _pairs)


def _misfits(group: Group, size: int, _: Successors) -> list[Inst]:
    fits = field(f"offset{size}")
    return list(group) if [fits(offset) for offset in group.values()].count(None) > 1 else []


def _pairs(group: Group, size: int, following: Successors) -> list[Inst]:
    """Whole vectors that are neighbours both in memory and in the code."""
    paired: list[Inst] = []
    for first, second in pairwise(group) if size == 16 else ():
        if following[first] is second and first not in paired[-1:]:
            is_pair = first.form is second.form and abs(group[first] - group[second]) == size
            paired += [first, second] * is_pair
    return paired


def _anchor(
    block: Block, reach: range, choose: Callable[[Group, int, Successors], list[Inst]]
) -> None:
    """`choose` gives those of a group that take a base of their own, if that pays."""
    groups: dict[tuple[Reg, int, int], Group] = {}
    for inst in block.insts:
        address, size = inst.address, inst.form.access if isinstance(inst.form, ArmForm) else 0
        if size and address and isinstance(address.base, Reg) and not address.index:
            offset = address.offset
            if step := offset - reach[(offset // size - reach.start) % len(reach)] * size:
                groups.setdefault((address.base, step, size), {})[inst] = offset
    if not groups:
        return
    additions: dict[Inst, list[Inst]] = {}
    starts, following = _starts_of_bursts(block.insts), dict(pairwise(block.insts))
    for (base, step, size), group in groups.items():
        if members := choose(group, size, following):
            anchor = Reg(INTEGER, 8)
            addition = Inst(ADDRESS_OF, anchor, (), Address(base, step))
            additions.setdefault(starts[members[0]], []).append(addition)
            for inst in members:
                inst.address, inst.uses[-1] = Address(anchor, group[inst] - step), anchor
    block.insts = [each for inst in block.insts for each in (*additions.get(inst, ()), inst)]


def _starts_of_bursts(insts: list[Inst]) -> dict[Inst, Inst]:
    """For each instruction, the first of the vector loads that lead up to it, or else itself."""
    starts = {insts[0]: insts[0]}
    for before, inst in pairwise(insts):
        starts[inst] = starts[before] if before.form.width == 16 else inst
    return starts
