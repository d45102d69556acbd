"""Recognises carried values that only gather: sums, products, extremes and bit masks.

A reduction's partial value reaches nothing but its own next value, so a loop may start several
from the identity and combine them afterwards, if it may reorder.
"""

from __future__ import annotations

from collections import defaultdict
from math import inf

from fmatic.ir import ops
from fmatic.ir.core import Constant, Flags, Op, Value, constant
from fmatic.ir.ops import Opcode
from fmatic.ir.records import record
from fmatic.ir.types import Type


@record
class Reduction:
    combine: Opcode  # merges two partial results
    identity: Constant
    reorderable: bool
    chain: tuple[Op, ...]  # in order, with the selects, `if`s and inner loops passed through
    partial: frozenset[Value] = frozenset()  # the values in the loop that hold the result so far


_SYMMETRIC = (
    *(ops.FADD, ops.FMUL, ops.FMIN, ops.FMAX, ops.ADD, ops.MUL, ops.AND, ops.OR, ops.XOR),
    *(ops.SMIN, ops.SMAX, ops.UMIN, ops.UMAX),
)
# For each link, how partial results combine, and which operands the partial value may be.
LINKS: dict[Opcode, tuple[Opcode, tuple[int, ...]]] = {
    **{code: (code, (0, 1)) for code in _SYMMETRIC},
    ops.FSUB: (ops.FADD, (0,)),
    ops.FMA: (ops.FADD, (2,)),
    ops.FMULADD: (ops.FADD, (2,)),
    ops.PAIR_DOT: (ops.FADD, (2,)),
    ops.SUB: (ops.ADD, (0,)),
}
_ROUNDING = (ops.FADD, ops.FMUL)
_IDENTITIES: dict[Opcode, float] = {
    ops.FADD: -0.0,  # 0.0 would turn a sum of negative zeros positive
    ops.FMUL: 1.0,
    ops.FMIN: inf,
    ops.FMAX: -inf,
    ops.MUL: 1,
    ops.AND: -1,
    ops.UMIN: -1,
}


def identity(combine: Opcode, type: Type) -> Constant:
    if combine in (ops.SMIN, ops.SMAX):
        return constant(type, (1 << type.bits - 1) - (combine is ops.SMIN))
    return constant(type, _IDENTITIES.get(combine, 0))


def reductions(loop: Op) -> list[Reduction | None]:
    """One entry for each value that the `for` carries."""
    body = loop.regions[0]
    if len(body.params) == 1:
        return []
    uses = _Uses(loop)
    return [uses.reduction(slot) for slot in range(len(body.params) - 1)]


class _Uses:
    def __init__(self, loop: Op) -> None:
        self.loop = loop
        self.users: dict[Value, list[tuple[Op, int]]] = defaultdict(list)
        self.order: dict[Op, int] = {}
        self.owner = {loop.regions[0].ops[-1]: loop}  # of each terminator
        for op in loop.regions[0].walk():
            self.order[op] = len(self.order)
            for place, operand in enumerate(op.operands):
                self.users[operand].append((op, place))
            self.owner.update((end, op) for region in op.regions for end in region.ops[-1:])

    def reduction(self, slot: int) -> Reduction | None:
        body = self.loop.regions[0]
        carried, end = body.params[slot + 1], body.ops[-1]
        partial, pending, chain = {carried}, [carried], set()
        while pending:
            for user, place in self.users[pending.pop()]:
                if user is end and place == slot:
                    continue
                op = self.owner[user] if user.code is ops.YIELD else user
                reached = None if op is self.loop else _reached(op, user, place)
                if reached is None:
                    return None
                chain.add(op)
                pending += [value for value in reached if value not in partial]
                partial.update(reached)
        if end.code is not ops.YIELD or end.operands[slot] not in partial:
            return None
        links = [op for op in chain if op.code in LINKS]
        combines = {LINKS[op.code][0] for op in links}
        if len(combines) != 1 or not all(_takes_partial_once(op, partial) for op in chain):
            return None
        (combine,) = combines
        free = combine not in _ROUNDING or all(op.flags & Flags.REASSOC for op in links)
        ordered = tuple(sorted(chain, key=self.order.__getitem__))
        return Reduction(
            combine, identity(combine, carried.type), free, ordered, frozenset(partial)
        )


def _reached(op: Op, user: Op, place: int) -> tuple[Value, ...] | None:
    """What becomes partial when `user`, which is `op` or its yield, takes a partial operand."""
    if op.code in LINKS:
        return op.results if place in LINKS[op.code][1] else None
    if op.code is ops.SELECT:
        return op.results if place else None
    slot = place if user is not op else place - 1
    if slot < 0 or op.code not in (ops.IF, ops.FOR):
        return None
    return op.results[slot], *op.regions[0].params[slot + 1 : slot + 2]


def _takes_partial_once(op: Op, partial: set[Value]) -> bool:
    """Whether, on every path, what `op` passes on holds the partial value exactly once."""
    if op.code in LINKS:
        return sum(operand in partial for operand in op.operands) == 1
    if op.code is ops.SELECT:
        return partial.issuperset(op.operands[1:])
    sources = [region.ops[-1].operands for region in op.regions if region.ops[-1].code is ops.YIELD]
    if op.code is ops.FOR:
        sources.append(op.operands[1:])
    slots = [slot for slot, result in enumerate(op.results) if result in partial]
    return all(source[slot] in partial for source in sources for slot in slots)
