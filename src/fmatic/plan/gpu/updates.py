"""Finds scatter-adds and their like, which atomic instructions let run in any order.

    for i in range(n):
        out[index[i]] += w[i]

An integer update is exact in any order. A float sum needs `reassoc`.
"""

from __future__ import annotations

from collections import defaultdict

from fmatic.analysis.dependence import Dependences, Footprint, Sweep, is_buffer
from fmatic.analysis.independence import obstacle
from fmatic.analysis.linear import Linear
from fmatic.analysis.nesting import walk
from fmatic.analysis.reductions import LINKS, Reduction, identity, reductions
from fmatic.ir import ops
from fmatic.ir.core import Flags, Function, Op, Value
from fmatic.machine.gpu import ATOMICS, WORD


class Analysis(Dependences):
    """Dependences, less those between the `updates`: the loads and stores that become atomic."""

    def __init__(self, function: Function) -> None:
        super().__init__(function)
        self.updates: dict[Op, Reduction] = {}
        self.ordered: set[Op] = set()  # loops whose updates lack only `reassoc`
        for loop in self.nesting.repeated:
            if loop.code is ops.FOR and (found := self._updates_in(loop)):
                if not obstacle(loop, self):
                    continue
                self.updates |= found
                is_parallel = not self.carried_by(loop)
                is_free = all(reduction.reorderable for reduction in found.values())
                if not (is_parallel and is_free):
                    self.updates = {op: x for op, x in self.updates.items() if op not in found}
                if is_parallel and not is_free:
                    self.ordered.add(loop)

    def sweeps(
        self, footprints: list[Footprint], loop: Op, within: Op | None = None
    ) -> list[Sweep]:
        return super().sweeps([f for f in footprints if f.op not in self.updates], loop, within)

    def _updates_in(self, loop: Op) -> dict[Op, Reduction]:
        """Of the arrays that the loop only ever updates, in one way, and in colliding places."""
        by_root: defaultdict[Value, list[Footprint]] = defaultdict(list)
        for footprint in self.footprints(loop.regions[0].walk()):
            by_root[footprint.root].append(footprint)
        found: dict[Op, Reduction] = {}
        for root, footprints in by_root.items():
            stores = [f.op for f in footprints if f.writes]
            updates = {op: x for store in stores for op, x in self._update(store).items()}
            if (
                len(updates) == len(footprints)
                and len({x.combine for x in updates.values()}) == 1
                and not (is_buffer(root) and self.nesting.inside(root, loop))
                and not any(self.may_alias(root, x, loop) for x in by_root if x is not root)
                and self.between(self.sweeps(footprints, loop))
            ):
                found |= updates
        return found

    def _update(self, store: Op) -> dict[Op, Reduction]:
        """The load and the store, if this stores what it loaded, combined with something."""
        link, type, uses = store.moved.op, store.moved.type, self.nesting.uses
        if store.code is not ops.STORE or not link or uses[store.moved] > 1:
            return {}
        reduction, starts = _combination(link, store.moved)
        if not reduction or reduction.combine not in ATOMICS or type.lanes > 1 or type.size < WORD:
            return {}
        for load in (start.op for start in starts):
            if (
                load
                and load.code is ops.LOAD
                and uses[load.result] == 1
                and self.nesting.home[load] is self.nesting.home[store]
                and self.forms.access(load) == self.forms.access(store)
                and not self._may_overwrite(load, store)
            ):
                return {load: reduction, store: reduction}
        return {}

    def _may_overwrite(self, load: Op, store: Op) -> bool:
        """Whether the element may have been stored to since it was loaded."""
        run, ours = self.nesting.home[load].ops, self.footprint(store)
        between = self.footprints(walk(run[run.index(load) : run.index(store)]))
        return not all(
            self.ranges.nonnegative(ours.distance - f.distance - Linear(f.size), f.op)
            or self.ranges.nonnegative(f.distance - ours.distance - Linear(ours.size), f.op)
            for f in between
            if f.writes and f.root is ours.root
        )


def _combination(link: Op, result: Value) -> tuple[Reduction | None, list[Value]]:
    """How an operation or a loop combines `result`, and the operands that it may start from."""
    if link.code is ops.FOR:
        slot = link.results.index(result)
        return reductions(link)[slot], [link.operands[slot + 1]]
    if link.code not in LINKS:
        return None, []
    combine, places = LINKS[link.code]
    is_free = combine is not ops.FADD or bool(link.flags & Flags.REASSOC)
    found = Reduction(combine, identity(combine, result.type), is_free, (link,))
    return found, [link.operands[place] for place in places]
