"""Loop-invariant code motion (LICM): moves what a loop never changes to just before it.

    for i in range(n):   →   t = a * b
        x[i] *= a * b        for i in range(n):
                                 x[i] *= t

A load must not fault where the program did not. It moves if its bytes are known to exist, or if
the first iteration would certainly have reached it; a loop that may not run at all is then put
under a test of its count.
"""

from __future__ import annotations

import sys

from fmatic.analysis.aliasing import Aliasing, Place
from fmatic.analysis.memory_versions import History
from fmatic.analysis.nesting import is_disjoint, walk
from fmatic.ir import ops
from fmatic.ir.builder import Builder
from fmatic.ir.core import Function, Op, Region, Table, Value, known_int
from fmatic.ir.ops import Effect
from fmatic.machine.overlap import FEW_TRIPS
from fmatic.machine.target import Target

_MAY_LEAVE = frozenset((ops.CHECK, ops.CALL, ops.LOOP, ops.JUMP, ops.RETURN, ops.UNREACHABLE))
_FETCHES = frozenset((ops.LOAD, ops.MASKED_LOAD, ops.SPLAT, ops.SHUFFLE))  # made as they are needed
_PASSING = 4  # registers, for what those fetch


def hoist(function: Function, target: Target | None = None, *, guard: bool = True) -> None:
    """With a target, a loop gives up no more loads than there are registers to hold them.

    Without `guard` no `if` is added, so a perfect nest stays one.
    """
    if any(op.regions for op in function.body.ops):
        _Hoister(Aliasing(function), target, guard).region(function.body, disjoint=False)


class _Hoister:
    def __init__(self, aliasing: Aliasing, target: Target | None, guard: bool) -> None:
        self.aliasing = aliasing
        self.most_loads = target.vector_registers if target else sys.maxsize
        self.target = target
        self.guard = guard

    def region(self, region: Region, *, disjoint: bool) -> None:
        old, region.ops = region.ops, []
        for op in old:
            if not op.regions:
                region.ops.append(op)
                continue
            within = disjoint or is_disjoint(op)
            for inner in op.regions:
                self.region(inner, disjoint=within)
            if op.code is ops.FOR or op.code is ops.LOOP:
                self.loop(op, Builder(region, op.location), within)
            else:
                region.ops.append(op)

    def loop(self, loop: Op, builder: Builder, disjoint: bool) -> None:
        runs = loop.code is ops.LOOP or (known_int(loop.operands[0]) or 0) > 0
        body = loop.regions[0].ops
        free, entered = self.take_invariants(loop, disjoint, runs or self.guard)
        if self.target and (surplus := _surplus(loop, free + entered, self.target)):
            stays = surplus.union(loop.regions[0].ops)
            loop.regions[0].ops = [op for op in body if op in stays]
            free, entered = ([op for op in taken if op not in stays] for taken in (free, entered))
        builder.region.ops += free
        if runs or not entered:
            builder.region.ops += [*entered, loop]
            return
        branch = builder.if_(builder.integer(ops.SLT, 0, loop.operands[0]))
        branch.take_over(loop.results)
        loop.set_result_types(result.type for result in branch.results)
        branch.regions[0].ops = [*entered, loop, Op(ops.YIELD, loop.results)]
        branch.regions[1].ops = [Op(ops.YIELD, loop.operands[1:])]

    def take_invariants(self, loop: Op, disjoint: bool, reached: bool) -> tuple[list[Op], list[Op]]:
        """Those that may run anywhere, and those that may run only if the loop is entered."""
        body = loop.regions[0]
        varying: set[Value] = set(body.params)
        after_entry: set[Value] = set()
        writes: History | None = None
        free, entered, kept = [], [], []
        loads, pure = self.most_loads, Effect.PURE
        for op in body.ops:
            if op.code is ops.IF and not self.target and _has_slow_operations(op):
                free += _take_slow_invariants(op, varying | after_entry)
            effect = op.code.effect
            moves = safe = effect is pure and varying.isdisjoint(op.operands)
            if effect is Effect.PARTIAL:
                moves = reached and varying.isdisjoint(op.operands)
            elif effect is Effect.READ and loads and varying.isdisjoint(op.operands):
                writes = writes or self.writes_in(body, disjoint)
                safe = _exists(self.aliasing.place(op))
                moves = (safe or reached) and writes.unchanged(op, 0)
                loads -= moves
            if not moves:
                kept.append(op)
                varying.update(op.results)
                if reached and effect is not pure and _may_leave(op):
                    reached = False
            elif safe and after_entry.isdisjoint(op.operands):
                free.append(op)
            else:
                entered.append(op)
                after_entry.update(op.results)
        body.ops = kept
        return free, entered

    def writes_in(self, body: Region, disjoint: bool) -> History:
        history = History(self.aliasing, disjoint=disjoint)
        for op in body.walk():
            if op.code.effect is not Effect.PURE and not op.regions:
                history.record(op)
        return history


def _has_slow_operations(op: Op) -> bool:
    return any(inner.code in ops.SLOW for inner in walk([op]))


def _take_slow_invariants(branch: Op, varying: set[Value]) -> list[Op]:
    """Even in a branch that may never run, an elementary function is worth one early call."""
    taken: list[Op] = []
    for arm in branch.regions:
        fixed = []
        for op in arm.ops:
            if op.code is ops.IF:
                fixed += _take_slow_invariants(op, varying)
            if op.code.effect is Effect.PURE and varying.isdisjoint(op.operands):
                fixed.append(op)
            else:
                varying.update(op.results)
        if any(op.code in ops.SLOW for op in fixed):
            taken += fixed
            arm.ops = [op for op in arm.ops if op not in fixed]
    return taken


def _surplus(loop: Op, taken: list[Op], target: Target) -> set[Op]:
    """The loads, with their splats, that would only be spilled and loaded again."""
    inputs = [op for op in taken if op.result.type.is_float and op.code is ops.LOAD]
    if not inputs:
        return set()
    splats = {op.operands[0]: op for op in taken if op.code is ops.SPLAT}
    feeding = {v for op in taken if op.code is not ops.SPLAT for v in op.operands}
    used = {value for op in loop.regions[0].walk() for value in op.operands}
    held = sum([op.result.type.is_float and op.result in used for op in taken])
    excess = held + _busiest(loop.regions[0]) + _PASSING - target.vector_registers
    if excess <= 0:
        return set()
    if loop.code is ops.FOR and (known_int(loop.operands[0]) or FEW_TRIPS + 1) <= FEW_TRIPS:
        moved = {op for op in taken if any(v.type.is_float for v in op.results + op.operands)}
        if all(op.code in _FETCHES for op in moved):
            return moved
    chains = [[op, splats[op.result]] if op.result in splats else [op] for op in inputs]
    chains = [chain for chain in chains if feeding.isdisjoint([op.result for op in chain])]
    # Where products take their factors by lane, those left inside load as whole vectors.
    return {op for chain in chains[0 if target.multiplies_by_lane else -excess :] for op in chain}


def _busiest(region: Region) -> int:
    """The most floats that the region computes and holds at once."""
    live: set[Value] = set()
    own = {p for p in region.params if p.type.is_float}.union(
        [v for op in region.ops if op.code not in _FETCHES for v in op.results if v.type.is_float]
    )
    most = 0
    for op in reversed(region.ops):
        live.difference_update(op.results)
        if op.regions:
            most = max(most, len(live) + max(map(_busiest, op.regions)))
        live.update(own.intersection(op.operands))
        most = max(most, len(live))
    return most


def _may_leave(op: Op) -> bool:
    if not op.regions:
        return op.code in _MAY_LEAVE
    return not _MAY_LEAVE.isdisjoint([inner.code for inner in walk([op])])


def _exists(place: Place) -> bool:
    """Whether the bytes lie within a table or a buffer of known size."""
    root = place.base.root
    if place.base.terms or place.bytes is None or place.start < 0:
        return False
    size = len(root.data) if type(root) is Table else 0
    if root.op is not None and root.op.code is ops.BUFFER:
        size = known_int(root.op.operands[0]) or 0
    return place.start + place.bytes.bit_length() <= size
