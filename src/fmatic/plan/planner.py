"""Plans every loop nest of a function, and replaces it by its expansion.

A nest runs whole in lockstep, or stays a plain loop around nests that are planned on their own,
perhaps after being cut into stages or having an operand packed. The cost model picks.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

from fmatic.analysis.aliasing import Aliasing
from fmatic.analysis.dependence import Dependences
from fmatic.analysis.nesting import is_disjoint, outermost_loops
from fmatic.ir import ops, remarks
from fmatic.ir.builder import Builder
from fmatic.ir.core import Function, Op, Region, Value
from fmatic.machine.target import Target
from fmatic.plan.cost.estimate import with_size
from fmatic.plan.nest.band import Nest, typical_count
from fmatic.plan.nest.finding import find_nest
from fmatic.plan.nest.rewrite import Rewrite
from fmatic.plan.schedule.copy_in_out import gathered
from fmatic.plan.schedule.packing import packed
from fmatic.plan.schedule.prefetch import prefetch
from fmatic.plan.schedule.script import Script
from fmatic.plan.schedule.search import search
from fmatic.plan.schedule.spreading import with_rows_spread
from fmatic.plan.schedule.stages import Staging
from fmatic.plan.schedule.streaming import streamed
from fmatic.plan.schedule.strips import in_strips
from fmatic.plan.schedule.terms import separate_terms
from fmatic.plan.vectorise.expand import expand

_CYCLES_PER_OP = 0.6  # of scalar code that no plan covers
_NEST_START = 12.0  # cycles to enter a nest and drain its chains

# The ways to rebuild a nest, in the words of `explain`. These are taken wherever they apply.
_FOR_MEMORY = {
    with_rows_spread: "rows are taken from far apart, so that memory sees a few long streams",
    streamed: "a few items at a time go to a buffer, and from there past the caches",
    in_strips: "columns are summed a few rows at a time, with their totals in a buffer",
    gathered: "where rows lie in memory or crowd the cache, they go through buffers",
}
_PACKED = "an operand is first copied to a buffer, in the order or precision that the lanes want"
_STAGED = "a few items at a time go through each stage in turn"


class Choice(NamedTuple):
    """A way to run some operations. Nothing changes until `emit`."""

    cycles: float
    size: float
    emit: Callable[[Builder], None]

    @property
    def score(self) -> float:
        return with_size(self.cycles, self.size)


def plan_loops(function: Function, target: Target, script: Script, rival: int = 0) -> None:
    """`rival` passes over that many of each nest's best plans, to test the others or the model."""
    if not any(op.code is ops.FOR for op in function.body.walk()):
        return
    if function.ordered_sums:
        separate_terms(function.body)
    planner = _Planner(function, target, rival)
    _refill(function.body, planner.sequence(function.body.ops))
    if replaced := planner.replaced:
        for op in function.body.walk():
            op.operands = tuple([_final(value, replaced) for value in op.operands])
    for loop in outermost_loops(function.body):
        prefetch(loop, target)


def _has_nests_inside(loop: Op, nest: Nest) -> bool:
    """Whether the body's loops might do better planned on their own. A lone sum would not."""
    inner = [a for a in nest.axes.values() if a not in nest.band and a.loop is not loop]
    inner = [axis for axis in inner if axis.loop.code is ops.FOR]
    lone = nest.band and not nest.masked and sum([len(axis.path) == 1 for axis in inner]) == 1
    return bool(inner) and not (lone and all(axis.loop.results for axis in inner))


def _final(value: Value, replaced: dict[Value, Value]) -> Value:
    while value in replaced:
        value = replaced[value]
    return value


def _refill(region: Region, choice: Choice) -> None:
    region.ops = []
    choice.emit(Builder(region))


class _Facts:
    """What the analyses say inside one loop."""

    def __init__(self, planner: _Planner, disjoint: bool) -> None:
        self.enclosing = planner.enclosing
        self._planner = planner
        self.disjoint = disjoint
        self.forms = planner.aliasing.forms
        self.ordered_sums = planner.function.ordered_sums

    def independent(self, loop: Op) -> bool:
        return self._planner.independent(loop)

    def may_alias(self, a: Value, b: Value) -> bool:
        return self._planner.aliasing.may_share(a, b, disjoint=self.disjoint)


class _Planner:
    def __init__(self, function: Function, target: Target, rival: int) -> None:
        self.rival = rival
        self.function = function
        self.target = target
        self.aliasing = Aliasing(function)
        self.dependences = Dependences(function, self.aliasing.forms)
        self.replaced: dict[Value, Value] = {}
        self.enclosing: Op | None = None  # the loop whose inside is being planned
        self._runs = 1.0  # of the code being emitted, in one call
        self._independent: dict[Op, bool] = {}
        self._origins: dict[Op, Op] = {}
        self._made: set[Op] = set()  # loops that only hold nests

    def independent(self, loop: Op) -> bool:
        while loop in self._origins:
            loop = self._origins[loop]
        if loop not in self._independent:
            self._independent[loop] = self.dependences.carried_by(loop) is None
        return self._independent[loop]

    def sequence(self, block: list[Op], disjoint: bool = False) -> Choice:
        choices = {op: self._nested(op, disjoint) for op in block if op.regions}

        def emit(out: Builder) -> None:
            for op in block:
                choices[op].emit(out) if op.regions else out.region.ops.append(op)

        plain = len(block) - len(choices)
        cycles = sum([choice.cycles for choice in choices.values()]) + plain * _CYCLES_PER_OP
        return Choice(cycles, sum([choice.size for choice in choices.values()]) + plain, emit)

    def _nested(self, op: Op, disjoint: bool) -> Choice:
        if op.code is not ops.FOR or op in self._made:
            return self._around(op, disjoint)
        if op.attr.cold:
            return Choice(0.0, 0.0, lambda out: out.region.ops.append(op))
        disjoint |= op.attr.disjoint
        nest = find_nest(op, _Facts(self, disjoint))
        if nest is None or not (nest.band or nest.splittable):
            return self._around(op, disjoint)
        for rebuild, how in () if op in self._origins else _FOR_MEMORY.items():
            if rewrite := rebuild(nest, self.target):
                return self._rewritten(rewrite, disjoint, how)
        has_parts = _has_nests_inside(op, nest)
        rewrite = None if has_parts else packed(nest, self.target)
        if rewrite and rewrite.always_wins:
            return self._rewritten(rewrite, disjoint, _PACKED)
        choices = [self._lockstep(op, nest)]
        if has_parts:
            staging = Staging(nest)
            if staging.items:
                choices.append(self._rewritten(staging.build(), disjoint, _STAGED))
            else:
                choices.append(self._apart(op, nest, disjoint))
        elif rewrite:
            choices.append(self._rewritten(rewrite, disjoint, _PACKED))
        return min(choices, key=lambda choice: choice.score)

    def _in_parts(self, nest: Nest, choice: Choice, how: str = "") -> Choice:
        """A part sees too little of the data to know where it comes from, so `explain` is told."""

        def emit(out: Builder) -> None:
            start = len(out.region.ops)
            choice.emit(out)
            if remarks.wanted():
                from fmatic.plan.schedule.describe import describe_parts

                parts = out.region.ops[start:]
                remarks.record(describe_parts(nest, self.target, how, self._runs, parts))

        return choice._replace(emit=emit)

    def _apart(self, loop: Op, nest: Nest, disjoint: bool) -> Choice:
        self._made.update(axis.loop for axis in nest.band)
        return self._in_parts(nest, self._around(loop, disjoint))

    def _around(self, op: Op, disjoint: bool) -> Choice:
        """Keeps `op`, and plans what is inside it."""
        disjoint |= is_disjoint(op)
        times = typical_count(op)
        enclosing = self.enclosing
        self.enclosing = op if op.code in (ops.FOR, ops.LOOP) else enclosing
        insides = [self.sequence(region.ops, disjoint) for region in op.regions]
        self.enclosing = enclosing

        def emit(out: Builder) -> None:
            out.region.ops.append(op)
            outer, self._runs = self._runs, self._runs * times
            for region, inside in zip(op.regions, insides, strict=True):
                _refill(region, inside)
            self._runs = outer

        cycles = times * (1 + max([inside.cycles for inside in insides]))
        return Choice(cycles, sum([inside.size for inside in insides]), emit)

    def _rewritten(self, rewrite: Rewrite, disjoint: bool, how: str) -> Choice:
        self._origins.update(rewrite.origins)
        self._made.update(rewrite.frames)
        return self._in_parts(rewrite.nest, self.sequence(rewrite.block, disjoint), how)

    def _lockstep(self, loop: Op, nest: Nest) -> Choice:
        plans = search(nest, self.target, thorough=self.rival > 0)
        best = plans[self.rival % len(plans)]
        cycles = best.estimate.cycles + _NEST_START

        def emit(out: Builder) -> None:
            start = len(out.region.ops)
            results = expand(nest, best.estimate.plan, self.target, out)
            self.replaced.update(zip(loop.results, results, strict=True))
            if remarks.wanted():
                from fmatic.plan.schedule.describe import describe

                remarks.record(describe(nest, best, self._runs, loop, out.region, start))

        return Choice(cycles, best.estimate.size, emit)
