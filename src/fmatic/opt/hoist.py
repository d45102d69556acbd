"""Moves what a loop never changes to just before it, innermost loops first.

A load must not fault where the program did not. It moves if its bytes are known to exist, or if
the first iteration would certainly have reached it; a loop that may not run at all is then put
under a test of its count.
"""

from __future__ import annotations

import sys

from fmatic.analysis.aliasing import Place
from fmatic.analysis.memory import Aliasing, History
from fmatic.ir import ops
from fmatic.ir.builder import Builder
from fmatic.ir.core import Function, Op, Region, Table, Value, known_int
from fmatic.ir.ops import Effect
from fmatic.machine.target import Target

_MAY_LEAVE = frozenset((ops.CHECK, ops.CALL, ops.LOOP, ops.JUMP, ops.RETURN, ops.UNREACHABLE))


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
        self.joins_loads = bool(target and target.multiplies_by_lane)
        self.guard = guard

    def region(self, region: Region, *, disjoint: bool) -> None:
        old, region.ops = region.ops, []
        for op in old:
            if not op.regions:
                region.ops.append(op)
                continue
            within = disjoint or (op.code is ops.FOR and op.attr.disjoint)
            for inner in op.regions:
                self.region(inner, disjoint=within)
            if op.code is ops.FOR or op.code is ops.LOOP:
                self.loop(op, Builder(region, op.location), within)
            else:
                region.ops.append(op)

    def loop(self, loop: Op, builder: Builder, disjoint: bool) -> None:
        runs = loop.code is ops.LOOP or (known_int(loop.operands[0]) or 0) > 0
        body, reached = loop.regions[0].ops, runs or self.guard
        free, entered = self.take_invariants(loop, disjoint, reached, floats=True)
        if self.joins_loads and self.crowds(loop, free + entered):
            loop.regions[0].ops = body
            free, entered = self.take_invariants(loop, disjoint, reached, floats=False)
        builder.region.ops += free
        if runs or not entered:
            builder.region.ops += [*entered, loop]
            return
        branch = builder.if_(builder.integer(ops.SLT, 0, loop.operands[0]))
        branch.results = loop.results
        for result in branch.results:
            result.op = branch
        loop.set_result_types(result.type for result in branch.results)
        branch.regions[0].ops = [*entered, loop, Op(ops.YIELD, loop.results)]
        branch.regions[1].ops = [Op(ops.YIELD, loop.operands[1:])]

    def crowds(self, loop: Op, taken: list[Op]) -> bool:
        """Spilled, floats would be reloaded one by one. Left inside, they load as vectors."""
        loaded = [op.result for op in taken if op.code.effect is Effect.READ]
        if not loaded:
            return False
        regions = [region for op in (loop, *loop.regions[0].walk()) for region in op.regions]
        carried = max([region.params for region in regions], key=len)
        return sum([value.type.is_float for value in (*loaded, *carried)]) > self.most_loads // 2

    def take_invariants(
        self, loop: Op, disjoint: bool, reached: bool, *, floats: bool
    ) -> tuple[list[Op], list[Op]]:
        """Those that may run anywhere, and those that may run only if the loop is entered."""
        body = loop.regions[0]
        varying: set[Value] = set(body.params)
        after_entry: set[Value] = set()
        writes: History | None = None
        free, entered, kept = [], [], []
        loads, pure = self.most_loads, Effect.PURE
        for op in body.ops:
            effect = op.code.effect
            moves = safe = effect is pure and varying.isdisjoint(op.operands)
            if effect is Effect.PARTIAL:
                moves = reached and varying.isdisjoint(op.operands)
            elif effect is Effect.READ and loads and varying.isdisjoint(op.operands):
                writes = writes or self.writes_in(body, disjoint)
                safe = _exists(self.aliasing.place(op))
                wanted = floats or not op.result.type.is_float
                moves = wanted and (safe or reached) and writes.unchanged(op, 0)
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


def _may_leave(op: Op) -> bool:
    return op.code in _MAY_LEAVE or any(
        inner.code in _MAY_LEAVE for region in op.regions for inner in region.walk()
    )


def _exists(place: Place) -> bool:
    """Whether the bytes lie within a table or a buffer of known size."""
    root = place.base.root
    if place.base.terms or place.bytes is None or place.start < 0:
        return False
    size = len(root.data) if type(root) is Table else 0
    if root.op is not None and root.op.code is ops.BUFFER:
        size = known_int(root.op.operands[0]) or 0
    return place.start + place.bytes.bit_length() <= size
