"""Fission of a loop that must run in order: its terms are independent, and so can go in lanes.

    for i in range(n):                 for i in range(n):
        s += f(x[i])            →          t[i], u[i] = f(x[i]), g(x[i])
        y[k[i]] += g(x[i])             for i in range(n):
                                           s += t[i]
                                           y[k[i]] += u[i]

A *term* is a value that needs nothing that the loop carries or writes. One that is only loaded, or
is part of an address, is computed again in the second loop. The others pass through buffers.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from fmatic.analysis.nesting import walk
from fmatic.ir import ops
from fmatic.ir.builder import Builder, saved_type
from fmatic.ir.clone import Cloner
from fmatic.ir.core import Op, Region, Value, i64, known_int
from fmatic.ir.loops import reachable, strip_mined
from fmatic.ir.ops import Effect
from fmatic.ir.types import PTR
from fmatic.plan.nest.band import Axis, Facts, Nest, typical_count
from fmatic.plan.restructure.activity import is_harmless
from fmatic.plan.restructure.copying import Copier
from fmatic.plan.schedule.steps import Step, require

_ADDRESSING = (ops.LOAD, ops.ELEMENT, ops.OFFSET, ops.ADD, ops.SUB, ops.MUL)
_LEAVING = (ops.JUMP, ops.LOOP, ops.UNREACHABLE)


class Terms:
    """`first` and `second` are the operations of the two loops. Branches may be in both."""

    def __init__(self, loop: Op, facts: Facts) -> None:
        body = loop.regions[0]
        self.first: set[Op] = set()
        self.second: set[Op] = set()
        self.handed: list[Value] = []
        self._facts = facts
        self._early: set[Op] = set()
        self._shared: set[Op] = set()  # branches whose condition is a term, but not all else
        self._late: set[Value] = set(body.params[1:])
        self._costly: set[Value] = set()
        self._loaded: set[Value] = set()  # what depends on memory
        self._moving: set[Value] = {body.params[0]}  # and on the index, by arithmetic alone
        self._checks: list[Value] = []
        if loop.code is not ops.FOR or any(op.code in _LEAVING for op in body.walk()):
            return
        self._written = {facts.forms.access(op).root for op in body.walk() if op.code is ops.STORE}
        self._sort(body.ops[:-1])
        self._mark_second(body.ops, set())
        self._mark_first(body.ops, set(self.handed))

    def _sort(self, block: Sequence[Op]) -> None:
        for op in block:
            members = list(walk([op]))
            operands = {value for each in members for value in each.operands}
            if op.code is ops.LOAD or not self._loaded.isdisjoint(operands) or op.regions:
                self._loaded.update(op.results)
            if op.code is not ops.LOAD and not self._moving.isdisjoint(operands):
                self._moving.update(op.results)
            if self._late.isdisjoint(operands) and all(self._may_run_early(x, op) for x in members):
                self._early.add(op)
                if op.code not in _ADDRESSING or not self._costly.isdisjoint(operands):
                    self._costly.update(op.results)
                continue
            self._late.update(op.results)
            if op.code is ops.IF and op.operands[0] not in self._late:
                self._shared.add(op)
                for arm in op.regions:
                    self._sort(arm.ops[:-1])
            else:
                checks = [each.operands[0] for each in members if each.code is ops.CHECK]
                self._checks += checks
                self._moving.update(checks if op.regions else ())

    def _may_run_early(self, op: Op, outermost: Op) -> bool:
        """Past a check, it may only read a run of elements, which no check of data can protect."""
        if op.code is not ops.LOAD:
            return is_harmless(op) and not (self._checks and op.code.effect is Effect.PARTIAL)
        root, pointer = self._facts.forms.access(op).root, op.operands[0]
        if not is_harmless(op) or any(self._facts.may_alias(root, x) for x in self._written):
            return False
        is_run = op is outermost and pointer in self._moving and pointer not in self._loaded
        return all(
            is_run and check not in self._moving and (check in self._loaded or check in self._late)
            for check in self._checks
        )

    def _mark_second(self, block: Sequence[Op], wanted: set[Value]) -> None:
        for op in reversed(block):
            used = [result for result in op.results if result in wanted]
            if op in self._early and not used:
                continue
            if op in self._early and used[0] in self._costly and used[0].type is not PTR:
                self.handed += used
                continue
            self.second.add(op)
            for arm in op.regions if op in self._shared else ():
                self._mark_second(arm.ops, wanted)
            wanted.update(op.operands if op in self._shared else _inputs(op))

    def _mark_first(self, block: Sequence[Op], wanted: set[Value]) -> bool:
        found = False
        for op in reversed(block):
            arms = [self._mark_first(x.ops, wanted) for x in op.regions if op in self._shared]
            if any(arms):
                wanted.update(op.operands)
            elif op in self._early and not wanted.isdisjoint(op.results):
                wanted.update(_inputs(op))
            else:
                continue
            self.first.add(op)
            found = True
        return found

    @property
    def computed(self) -> list[Op]:
        """All that the first loop does."""
        return list(walk([op for op in self.first if op in self._early]))

    def copy_first(
        self, builder: Builder, block: Sequence[Op], cloner: Cloner, cells: Cells
    ) -> None:
        for op in [op for op in block if op in self.first]:
            if op in self._early:
                builder.region.ops.append(cloner.op(op))
                for value in [result for result in op.results if result in cells]:
                    builder.save(cells[value], cloner.values[value])
                continue
            branch = builder.if_(cloner.mapped(op.operands)[0])
            for arm, copy in zip(op.regions, branch.regions, strict=True):
                with builder.inside(copy):
                    self.copy_first(builder, arm.ops, cloner, cells)

    def copy_second(
        self, builder: Builder, block: Sequence[Op], cloner: Cloner, cells: Cells
    ) -> None:
        for op in block:
            for value in [result for result in op.results if result in cells]:
                cloner.values[value] = builder.restore(value.type, cells[value])
            if op in self._shared:
                branch = builder.if_(cloner.mapped(op.operands)[0], [x.type for x in op.results])
                branch.attr = op.attr
                cloner.values.update(zip(op.results, branch.results, strict=True))
                for arm, copy in zip(op.regions, branch.regions, strict=True):
                    with builder.inside(copy):
                        self.copy_second(builder, arm.ops, cloner, cells)
            elif op in self.second:
                builder.region.ops.append(cloner.op(op))


Cells = dict[Value, Value]  # where each value that is handed on lies


def _inputs(op: Op) -> list[Value]:
    return [value for each in walk([op]) for value in each.operands]


def check_terms(step: Step, axis: Axis, nest: Nest) -> None:
    require(not axis.ways, step, "it is no loop that adds up its terms in order")
    handed = Terms(axis.loop, nest.facts).handed
    require(handed, step, "all that it computes depends on what it carries or writes")
    require(all(x.type is not PTR for x in handed), step, "one of its terms is a pointer")


def separate_terms(copier: Copier, region: Region, loop: Op, size: int | None) -> None:
    """With a `size`, each strip of the loop is cut in two."""
    builder, body = Builder(Region(), loop.location), loop.regions[0]
    terms, (count, *initial) = Terms(loop, copier.nest.facts), loop.operands
    attr = replace(loop.attr, estimate=size) if size else loop.attr
    room = size or known_int(count) or builder.integer(ops.SMAX, count, 0)
    sizes = {value: saved_type(value.type).size for value in terms.handed}
    buffers = {value: builder.buffer(builder.mul(room, each)) for value, each in sizes.items()}

    def part(first: Value, length: Value, carried: Sequence[Value] | None) -> Op:
        made = builder.for_(length, carried or (), attr)
        with builder.inside(made.regions[0]) as (index, *params):
            given = builder.add(first, index), *params
            cloner = Cloner(dict(zip(body.params, given, strict=False)))
            cells = {x: builder.element(buffers[x], [(index, sizes[x])]) for x in terms.handed}
            copy = terms.copy_first if carried is None else terms.copy_second
            copy(builder, body.ops, cloner, cells)
        copier.origins.update({copy: original for original, copy in cloner.targets.items()})
        return made

    def both(first: Value, length: Value, carried: Sequence[Value]) -> Op:
        copier.independent.append(part(first, length, None))
        copier.origins[ordered := part(first, length, carried)] = loop
        return ordered

    if size is None:
        whole = both(i64(0), count, initial)
    else:
        count = reachable(builder, count) if copier.nest.checks else count
        with strip_mined(builder, count, size, loop.attr, initial) as strip:
            builder.yield_(*both(strip.first, strip.length, strip.carried).results)
        whole = strip.loop
        copier.plain[whole] = max(typical_count(loop) / size, 1)
    whole.take_over(loop.results)
    at = region.ops.index(loop)
    region.ops[at : at + 1] = builder.region.ops
