"""Cuts a loop over items, each a chain of nests, into one nest a stage over a few items.

A stage then has the items as an axis of its own, to fill lanes and registers with. Temporaries get
a copy for each item, which is exact because the items are independent.
"""

from __future__ import annotations

from collections import Counter

from fmatic.analysis.nesting import walk
from fmatic.ir import ops
from fmatic.ir.builder import saved_type
from fmatic.ir.core import Op, Value, known_int
from fmatic.ir.ops import Effect
from fmatic.plan.nest.band import Nest
from fmatic.plan.nest.rewrite import Rewrite

_ROOM = 12 << 10  # bytes for all the copies, well inside the first cache
_FEWEST, _MOST = 6, 48  # items


class Staging:
    def __init__(self, nest: Nest) -> None:
        self.nest = nest

        self.repeatable: dict[Value, Op] = {}  # computed afresh by each stage that wants it
        self.buffers: list[Op] = []
        self.stages: list[list[Op]] = [[]]
        written = {r.root for r in nest.references.values() if r.stores}
        for op in nest.body:
            if op.code is ops.BUFFER:
                self.buffers.append(op)
            elif self._is_repeatable(op, written):
                self.repeatable[op.result] = op
            else:
                if op.code is ops.FOR and not op.results and self.stages[-1]:
                    self.stages.append([])
                self.stages[-1].append(op)
                if op.code is ops.FOR:
                    self.stages.append([])
        self.stages = [stage for stage in self.stages if stage]
        self.wanted = [self._inputs(stage) for stage in self.stages]
        made = [result for stage in self.stages for op in stage for result in op.results]
        users = Counter(value for inputs in self.wanted for value in inputs)
        self.passed = [value for value in made if users[value]]  # from one stage to a later one
        self.items = self._items()

    def _is_repeatable(self, op: Op, written: set[Value]) -> bool:
        nest = self.nest
        if op.code is ops.LOAD:
            root = nest.references[op].root
            if any(nest.facts.may_alias(root, other) for other in written):
                return False
        elif op.code.effect is not Effect.PURE:
            return False
        made = {result for stage in self.stages for other in stage for result in other.results}
        return made.isdisjoint(op.operands)

    def _inputs(self, stage: list[Op]) -> set[Value]:
        """What a stage takes from outside itself, through repeatable operations too."""
        members = list(walk(stage))
        pending = [value for op in members for value in op.operands]
        found: set[Value] = set()
        while pending:
            value = pending.pop()
            if value not in found:
                found.add(value)
                pending += self.repeatable[value].operands if value in self.repeatable else ()
        return found.difference(result for op in members for result in op.results)

    def _items(self) -> int:
        """How many items to take at once; 0 if staging has nothing to offer."""
        sizes = [known_int(op.operands[0]) for op in self.buffers]
        nests = sum([stage[-1].code is ops.FOR for stage in self.stages])
        if None in sizes or nests < 2 or not self.nest.band or self.nest.checks:
            return 0
        items = min(_ROOM // max(sum(filter(None, sizes)) + 8 * len(self.passed), 1), _MOST)
        if items < _FEWEST:
            return 0
        unit, count = 16 if items >= 16 else 2, self.nest.band[-1].count
        items -= items % unit
        if count is None:
            return items
        groups = -(-count // items)  # which had best be nearly equal
        return min(-(-count // (groups * unit)) * unit, count)

    def build(self) -> Rewrite:
        rewrite, (*outer, axis) = Rewrite(self.nest), self.nest.band
        with rewrite.over(outer, frames=True), rewrite.groups(axis, self.items) as group:
            self._group(rewrite, group)
        return rewrite

    def _group(self, rewrite: Rewrite, group: tuple[Value, Value, int]) -> None:
        axis, builder = self.nest.band[-1], rewrite.builder
        sizes = {op.result: known_int(op.operands[0]) or 0 for op in self.buffers}
        sizes |= {value: saved_type(value.type).size for value in self.passed}
        copies = {value: builder.buffer(size * self.items) for value, size in sizes.items()}
        for stage, wanted in zip(self.stages, self.wanted, strict=True):
            with rewrite.stretch(axis, *group) as item:
                homes = {v: builder.offset(copies[v], builder.mul(item, sizes[v])) for v in sizes}
                for value in filter(wanted.__contains__, sizes):
                    home = homes[value]
                    rewrite.values[value] = (
                        builder.restore(value.type, home) if value in self.passed else home
                    )
                repeated = [op for value, op in self.repeatable.items() if value in wanted]
                cloner = rewrite.copy(repeated + stage)
                for value in self.passed:
                    if value.op in stage:
                        builder.save(homes[value], cloner.values[value])
