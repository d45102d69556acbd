"""Loop-carried store forwarding: keeps in registers what one iteration stores and the next few
load.

    for i in range(1, n):            →   last = y[0]
        y[i] = a * y[i - 1] + x[i]       for i in range(1, n):
                                             y[i] = last = a * last + x[i]

A recurrence such as `y[i] = a * y[i - 1] + x[i]` then no longer waits for memory at each step.
"""

from __future__ import annotations

from fmatic.analysis.aliasing import Aliasing
from fmatic.analysis.linear import Linear
from fmatic.analysis.nesting import index_of
from fmatic.ir import ops
from fmatic.ir.builder import Builder
from fmatic.ir.core import Function, Op, Region, Value, constant
from fmatic.ir.ops import Effect
from fmatic.opt.loops.editing import before, substitute
from fmatic.opt.loops.structure import has_loops, runs_to_end

_LONGEST_LAG = 4  # iterations


def forward_stores(function: Function) -> bool:
    return _forward_in(function.body, Aliasing(function), disjoint=False)


def _forward_in(region: Region, aliasing: Aliasing, *, disjoint: bool) -> bool:
    changed = False
    for op in list(region.ops):
        counted = op.code is ops.FOR
        if counted and op.attr.cold:
            continue
        inside = disjoint or (counted and op.attr.disjoint)
        if counted and not has_loops(op.regions[0]) and runs_to_end(op):
            changed |= _Forwarder(region, op, aliasing, inside).run()
        else:
            for inner in op.regions:
                changed |= _forward_in(inner, aliasing, disjoint=inside)
    return changed


class _Forwarder:
    def __init__(self, home: Region, loop: Op, aliasing: Aliasing, disjoint: bool) -> None:
        self.home, self.loop, self.body = home, loop, loop.regions[0]
        self.aliasing, self.disjoint = aliasing, disjoint
        self.inside = list(self.body.walk())
        self.varying = {*self.body.params, *(x for op in self.inside for x in op.results)}

    def run(self) -> bool:
        """A check could be what makes the first loads safe, so a loop with one is left alone."""
        if any(op.code is ops.CHECK for op in self.inside):
            return False
        writes = [op for op in self.inside if op.code.effect is Effect.WRITE]
        plain = [op for op in self.body.ops if op.code in (ops.LOAD, ops.STORE)]
        found: dict[Value, Value] = {}
        for load in plain:
            if load.code is ops.LOAD:
                rivals = [write for write in writes if self._may_meet(load, write)]
                if len(rivals) == 1 and rivals[0] in plain and (lag := self._lag(load, rivals[0])):
                    found[load.result] = self._carry(load, rivals[0].operands[1], lag)
        substitute(self.body.ops, found)
        return bool(found)

    def _may_meet(self, a: Op, b: Op) -> bool:
        roots = (self.aliasing.forms.access(op).root for op in (a, b))
        return self.aliasing.may_share(*roots, disjoint=self.disjoint)

    def _lag(self, load: Op, store: Op) -> int:
        """After how many iterations the load reads just what was stored; or 0."""
        read, written = map(self.aliasing.forms.access, (load, store))
        type = load.result.type
        step, start = read.distance.split(index_of(self.loop))
        if read.root is not written.root or type is not store.operands[1].type:
            return 0
        if step.terms or abs(step.offset) < type.size:
            return 0
        if not self.varying.isdisjoint([read.root, *start.atoms()]):
            return 0
        gap = written.distance - read.distance
        return next((n for n in range(1, _LONGEST_LAG + 1) if gap == step.scaled(n)), 0)

    def _carry(self, load: Op, stored: Value, lag: int) -> Value:
        """Adds a queue of `lag` carried values, and gives its head."""
        loop, body, type = self.loop, self.body, load.result.type
        with before(self.home, loop) as builder:
            initial = [self._early(builder, load, iteration) for iteration in range(lag)]
        queue = [Value(type) for _ in initial]
        loop.operands += tuple(initial)
        loop.results += tuple(Value(type, loop) for _ in initial)
        body.params += tuple(queue)
        body.ops[-1].operands += (*queue[1:], stored)
        return queue[0]

    def _early(self, builder: Builder, load: Op, iteration: int) -> Value:
        """What the load gives in that iteration, if the loop gets so far."""
        address, type = self.aliasing.forms.access(load), load.result.type
        step, start = address.distance.split(index_of(self.loop))
        branch = builder.if_(builder.integer(ops.SLT, iteration, self.loop.operands[0]), [type])
        with builder.inside(branch.regions[0]):
            distance = (start + Linear(step.offset * iteration)).build(builder)
            builder.yield_(builder.load(type, builder.offset(address.root, distance)))
        with builder.inside(branch.regions[1]):
            builder.yield_(constant(type, 0))
        return branch.result
