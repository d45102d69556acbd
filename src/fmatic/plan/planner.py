"""Gives each loop nest of a function a schedule, and replaces the nest by what that makes of it.

A nest's steps are of one of three kinds. They shape a register tile that runs the whole nest; or
they `keep` its loops; or they restructure it. The last two leave nests inside plain loops, which
get steps of their own. Steps come from the caller's text, or else the model picks among the plans
of the search and the proposals of the heuristics.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import suppress
from functools import cached_property, partial
from itertools import count
from math import inf
from typing import NamedTuple

from fmatic.analysis.aliasing import Aliasing
from fmatic.analysis.dependence import Dependences
from fmatic.analysis.nesting import is_disjoint, walk
from fmatic.ir import ops, remarks
from fmatic.ir.builder import Builder
from fmatic.ir.core import Function, Op, Region, Value
from fmatic.ir.loops import write_out_ways
from fmatic.machine.target import Target
from fmatic.plan.cost.estimate import score
from fmatic.plan.cost.traffic import Walk, traffic, walk_of
from fmatic.plan.nest.band import typical_count
from fmatic.plan.nest.finding import find_nest
from fmatic.plan.nest.summary import Summary
from fmatic.plan.restructure.build import Rebuilt
from fmatic.plan.restructure.outline import RESTRUCTURING, Outline
from fmatic.plan.schedule import rounding
from fmatic.plan.schedule.describe import describe, describe_parts
from fmatic.plan.schedule.names import Names, array_names, loop_word
from fmatic.plan.schedule.prefetch import prefetch, proposed_prefetches
from fmatic.plan.schedule.proposals import PROPOSERS, Proposer, Scope
from fmatic.plan.schedule.rounding import Orders
from fmatic.plan.schedule.script import Candidate, Script
from fmatic.plan.schedule.search import Ranked, priced, search
from fmatic.plan.schedule.steps import IllegalStepError, Keep, Prefetch, Steps, require
from fmatic.plan.schedule.tiling import plan_of, steps_of
from fmatic.plan.vectorise.expand import expand

_CYCLES_PER_OP = 0.6  # of scalar code that no plan covers
_NEST_START = 12.0  # cycles to enter a nest and drain its chains


class Choice(NamedTuple):
    """A way to run some operations. Nothing changes until `emit`."""

    cycles: float  # in the core
    size: float  # instructions
    emit: Callable[[Builder], None]
    memory: Mapping[str, float]  # cycles, by the level that the data comes from
    orders: Orders  # of the sums whose terms it does not add one after another
    steps: Steps = ()
    trust: float = 1.0  # of the heuristic that proposed the steps

    @property
    def score(self) -> float:
        return self.trust * score(self.cycles, self.size, self.memory)


class _Place(NamedTuple):
    """Where in the function, and in its schedule, some operations stand."""

    names: Iterator[str]  # for the nests among them
    obeys: bool = True  # False while the planner only tries out steps of its own
    orders: Orders | None = None  # that sums must have, where that is settled
    disjoint: bool = False
    enclosing: Op | None = None  # the loop around them
    runs: float = 1.0  # in one call
    is_part: bool = False  # of a nest that has been restructured
    is_outermost: bool = True


def plan_loops(function: Function, target: Target, script: Script, verify: bool = False) -> None:
    if not any(op.code is ops.FOR for op in function.body.walk()):
        return
    before = rounding.arithmetic_of(function) if verify or script.is_given else None
    planner = _Planner(function, target, script)
    choice = planner.sequence(function.body.ops, _Place(iter(script.next_nest, None)))
    _refill(function.body, choice)
    if replaced := planner.replaced:
        for op in function.body.walk():
            op.operands = tuple([_final(value, replaced) for value in op.operands])
    for finish in planner.finishing:
        finish()
    if planner.has_ways:  # in a loop that no tile took
        write_out_ways(function.body)
    if before is not None:
        rounding.check_arithmetic(before, rounding.arithmetic_of(function))


def _final(value: Value, replaced: dict[Value, Value]) -> Value:
    while value in replaced:
        value = replaced[value]
    return value


def _refill(region: Region, choice: Choice) -> None:
    region.ops = []
    choice.emit(Builder(region))


class _Planner:
    def __init__(self, function: Function, target: Target, script: Script) -> None:
        self.function = function
        self.target = target
        self.script = script
        self.aliasing = Aliasing(function)
        self.dependences = Dependences(function, self.aliasing.forms)
        self.has_ways = any(loop.attr.ways for loop in self.dependences.nesting.loops.values())
        self.replaced: dict[Value, Value] = {}
        self.finishing: list[Callable[[], None]] = []  # once every nest has been emitted
        self.origins: dict[Op, Op] = {}  # of each loop that restructuring made
        self.plain: set[Op] = set()  # those of them that only hold nests
        self.rare: set[Region] = set()  # and the branches that it adds for unusual sizes
        self._independent: dict[Op, bool] = {}

    def source_of(self, loop: Op) -> Op:
        while loop in self.origins:
            loop = self.origins[loop]
        return loop

    def independent(self, loop: Op) -> bool:
        loop = self.source_of(loop)
        if loop not in self._independent:
            is_known = loop in self.dependences.nesting.parent
            self._independent[loop] = is_known and self.dependences.carried_by(loop) is None
        return self._independent[loop]

    def sequence(self, block: Sequence[Op], place: _Place, kept: Sequence[Op] = ()) -> Choice:
        """Plans the nests in `block`. The `kept` loops are none."""
        choices = {op: self._nested(op, place, kept) for op in block if op.regions}

        def emit(out: Builder) -> None:
            for op in block:
                choices[op].emit(out) if op.regions else out.region.ops.append(op)

        plain, parts = len(block) - len(choices), choices.values()
        cycles = sum([part.cycles for part in parts]) + plain * _CYCLES_PER_OP
        return _joined(parts, cycles, sum([part.size for part in parts]) + plain, emit)

    def _nested(self, op: Op, place: _Place, kept: Sequence[Op]) -> Choice:
        if op.code is not ops.FOR or op in self.plain or op in kept:
            return self.around(op, place, kept)
        if op.attr.cold:
            return Choice(0.0, 0.0, lambda out: out.region.ops.append(op), {}, {})
        return _Site(self, op, place).chosen()

    def around(self, op: Op, place: _Place, kept: Sequence[Op] = ()) -> Choice:
        """Keeps `op`, and plans what is inside it."""
        times = typical_count(op)
        place = place._replace(
            disjoint=place.disjoint or is_disjoint(op),
            enclosing=op if op.code in (ops.FOR, ops.LOOP) else place.enclosing,
            runs=place.runs * times,
        )
        insides = {region: self.sequence(region.ops, place, kept) for region in op.regions}

        def emit(out: Builder) -> None:
            out.region.ops.append(op)
            for region, inside in insides.items():
                _refill(region, inside)

        usual = [inside for region, inside in insides.items() if region not in self.rare]
        slowest = max(usual, key=lambda inside: inside.cycles)
        size = sum([inside.size for inside in insides.values()])
        memory = {level: times * cycles for level, cycles in slowest.memory.items()}
        whole = _joined(insides.values(), times * (1 + slowest.cycles), size, emit)
        return whole._replace(memory=memory)


def _joined(
    parts: Collection[Choice], cycles: float, size: float, emit: Callable[[Builder], None]
) -> Choice:
    memory: Counter[str] = Counter()
    for part in parts:
        memory.update(part.memory)
    return Choice(cycles, size, emit, memory, {k: v for x in parts for k, v in x.orders.items()})


class _Site:
    """One nest, and the ways to run it. It also tells the nest what the analyses say here."""

    def __init__(self, planner: _Planner, loop: Op, place: _Place) -> None:
        self.planner = planner
        self.loop = loop
        self.name = next(place.names)
        self.place = place._replace(disjoint=place.disjoint or loop.attr.disjoint)
        self.target = planner.target
        self.function, self.forms = planner.function, planner.aliasing.forms
        self.disjoint, self.enclosing = self.place.disjoint, place.enclosing
        self.nest = find_nest(loop, self)

    def independent(self, loop: Op) -> bool:
        return self.planner.independent(loop)

    def may_alias(self, a: Value, b: Value) -> bool:
        return self.planner.aliasing.may_share(a, b, disjoint=self.disjoint)

    def chosen(self) -> Choice:
        script = self.planner.script
        given = (
            script.given(self.name, self._candidates, self._is_legal, self._words)
            if self.place.obeys
            else None
        )
        if given is not None:
            with script.blaming(self.name):
                choice = self._taken(given, obeys=True)
        elif (
            self.place.obeys
            and script.speaks_inside(self.name)
            and not self._is_tile(self._best.steps)
        ):
            with script.blaming(self.name):
                choice = self._taken(self._best.steps, obeys=True)
        else:
            choice = self._best
        return choice._replace(emit=partial(self._emit, choice, given))

    def _emit(self, choice: Choice, given: Steps | None, out: Builder) -> None:
        start, script = len(out.region.ops), self.planner.script
        script.record(self.name, choice.steps, self._comment)
        arrays = self._arrays() if self.place.is_outermost else None
        choice.emit(out)
        if arrays:
            planned = out.region.ops[start:]
            self.planner.finishing.append(partial(self._prefetch, choice, given, planned, arrays))

    def _words(self) -> list[list[str]]:
        if (nest := self.nest) is None:
            return []
        band = [nest.loop_names[axis] for axis in nest.band]
        return [nest.loop_names.words, band, nest.array_names.words]

    def _arrays(self) -> Names[Value]:
        accesses = [op for op in self.loop.regions[0].walk() if op.code in ops.ACCESSES]
        return array_names([self.forms.access(op).root for op in accesses], self.function)

    def _prefetch(
        self, choice: Choice, given: Steps | None, planned: list[Op], arrays: Names[Value]
    ) -> None:
        """Prefetches go into the planned loops, to be spread among their instructions."""
        steps = [step for step in given or () if isinstance(step, Prefetch)]
        if given is None or not self.planner.script.is_text:
            steps = steps or proposed_prefetches(planned, arrays, self.target)
        with self.planner.script.blaming(self.name):
            for step in steps:
                prefetch(step, planned, arrays)
        self.planner.script.record(self.name, (*choice.steps, *steps), self._comment)

    @cached_property
    def _comment(self) -> str:
        loops = self.nest.loop_names if self.nest else loop_word(self.loop)
        at = self.loop.location
        return f"over {loops}" + (f", at line {at.line}" if at and at.line else "")

    @cached_property
    def _summary(self) -> Summary:
        assert self.nest is not None
        return Summary(self.nest, self.target)

    @cached_property
    def _orders(self) -> Orders | None:
        """What any other steps are held to: the rounding of the planner's own."""
        if self.place.orders is None and rounding.may_reorder(self.loop, self.function):
            return self._best.orders
        return self.place.orders

    def _keeps(self, choice: Choice, orders: Orders | None) -> Choice:
        if orders is not None:
            loops = set(map(self.planner.source_of, walk([self.loop])))
            rounding.require_same(choice.orders, {x: n for x, n in orders.items() if x in loops})
        return choice

    @cached_property
    def _best(self) -> Choice:
        found = self._choices(self.place.orders, thorough=False)
        found = found or self._choices(self.place.orders, thorough=True)
        require(found, None, f"no steps for {self.name} would keep the rounding of its sums")
        return min(found, key=lambda choice: choice.score)

    def _candidates(self) -> list[Candidate]:
        others = {x.steps: x for x in self._choices(self._orders, thorough=True)}
        others.pop(self._best.steps, None)
        ranked = [self._best, *sorted(others.values(), key=lambda choice: choice.score)]
        return [Candidate(choice.steps, choice.score * self.place.runs) for choice in ranked]

    def _choices(self, orders: Orders | None, *, thorough: bool) -> list[Choice]:
        """All that is worth pricing, of what gives sums these orders."""
        nest, inside, found = self.nest, partial(self._inside, False, orders), []

        def consider(make: Callable[[], Choice], trust: float = 1.0) -> None:
            with suppress(IllegalStepError):
                found.append(self._keeps(make(), orders)._replace(trust=trust))

        def mark() -> float:
            return min([choice.score for choice in found if not thorough], default=inf)

        def is_open() -> bool:
            return mark() == inf or mark() > self._least_score

        is_cut = False
        for proposer, steps in self._proposals():
            if is_open():
                make = partial(self._restructured, steps, inside(), proposer.purpose)
                consider(make, proposer.trust)
            is_cut |= proposer.scope is Scope.CHAINS
        if self._has_parts and (thorough or not (is_cut and found)) and is_open():
            consider(partial(self._kept, inside()))
        if nest and (nest.band or nest.splittable) and is_open():
            for plan in search(self._summary, mark(), thorough=thorough)[: None if thorough else 1]:
                consider(partial(self._tiled, plan))
        return found[::-1]

    @cached_property
    def _least_score(self) -> float:
        """Of any steps that take the data from memory in the ordinary way, even just once."""
        if self.nest is None or not self.nest.band or self.place.is_part:
            return 0.0
        once = Walk([], dict.fromkeys(self.nest.axes.values(), 1))
        return score(0.0, 0.0, traffic(self._summary, once, wary=True))

    @cached_property
    def _has_parts(self) -> bool:
        """Whether the body's loops might do better planned on their own. A lone sum would not."""
        if (nest := self.nest) is None or not (nest.band or nest.splittable):
            return True
        inner = [a for a in nest.axes.values() if a not in nest.band and a.loop is not self.loop]
        inner = [axis for axis in inner if axis.loop.code is ops.FOR]
        lone = nest.band and not nest.masked and sum([len(axis.path) == 1 for axis in inner]) == 1
        return bool(inner) and not (lone and all(axis.loop.results for axis in inner))

    def _proposals(self) -> Iterator[tuple[Proposer, Steps]]:
        if (nest := self.nest) is None or nest.checks:
            return
        scopes = {Scope.ANY}
        if nest.band:
            scopes.add(Scope.CHAINS if self._has_parts else Scope.PLAIN)
            scopes.update(() if self.place.is_part else [Scope.WHOLE])
        for proposer in PROPOSERS:
            if proposer.scope in scopes:
                yield from [(proposer, steps) for steps in proposer.propose(nest, self.target)]

    def _inside(self, obeys: bool, orders: Orders | None) -> _Place:
        names = (f"{self.name}.{number}" for number in count(1))
        return self.place._replace(names=names, obeys=obeys, orders=orders, is_outermost=False)

    def _is_legal(self, steps: Steps) -> bool:
        with suppress(IllegalStepError):
            return bool(self._taken(steps, obeys=False))
        return False

    @staticmethod
    def _is_tile(steps: Steps) -> bool:
        return not any(isinstance(step, (Keep, *RESTRUCTURING)) for step in steps)

    def _taken(self, steps: Steps, *, obeys: bool) -> Choice:
        for step in steps if not self.place.is_outermost else ():
            require(not isinstance(step, Prefetch), step, "it belongs to the outermost nest")
        steps = tuple([step for step in steps if not isinstance(step, Prefetch)])
        if Keep() in steps:
            require(len(steps) == 1, Keep(), "it leaves the loops as they are, so it stands alone")
            choice = self._kept(self._inside(obeys, self._orders))
        elif self.nest is None:
            reason = "it can only `keep` its loop, which has a call, a vector or a way out"
            raise IllegalStepError(steps[0] if steps else None, reason)
        elif self._is_tile(steps):
            choice = self._tiled(priced(self._summary, plan_of(steps, self.nest, self.target)))
        else:
            proposed = self._proposals()
            purpose = next(
                (p.purpose for p, x in proposed if x == steps), "its loops are restructured"
            )
            choice = self._restructured(steps, self._inside(obeys, self._orders), purpose)
        return self._keeps(choice, self._orders)

    def _tiled(self, ranked: Ranked) -> Choice:
        planner, loop, nest, plan = (
            self.planner,
            self.loop,
            self._summary.nest,
            ranked.estimate.plan,
        )

        def emit(out: Builder) -> None:
            start = len(out.region.ops)
            planner.replaced.update(
                zip(loop.results, expand(nest, plan, self.target, out), strict=True)
            )
            if remarks.wanted():
                remarks.record(describe(nest, ranked, self.place.runs, loop, out.region, start))

        memory = traffic(self._summary, walk_of(plan), wary=True)
        orders = rounding.orders_of(plan, nest, planner.source_of)
        cycles = ranked.estimate.cycles + _NEST_START
        return Choice(cycles, ranked.estimate.size, emit, memory, orders, steps_of(plan, nest))

    def _kept(self, inside: _Place) -> Choice:
        band = self.nest.band if self.nest else []
        choice = self.planner.around(self.loop, inside, [axis.loop for axis in band])
        if self.nest and (band or self.nest.splittable):
            whole = Walk([(axis, 1) for axis in band], dict.fromkeys(band[:-1], 1))
            choice = self._in_parts(choice, whole, "")
        return choice._replace(steps=(Keep(),))

    def _restructured(self, steps: Steps, inside: _Place, purpose: str) -> Choice:
        planner, outline = self.planner, Outline(self._summary.nest, steps)
        rebuilt = Rebuilt(outline, self.target)
        planner.origins |= rebuilt.copier.origins
        planner.plain |= rebuilt.copier.plain
        planner.rare.update([rebuilt.fallback] if rebuilt.fallback else ())
        parts = planner.sequence(rebuilt.copier.block, inside._replace(is_part=True))

        def emit(out: Builder) -> None:
            parts.emit(out)
            planner.replaced.update(zip(self.loop.results, rebuilt.results, strict=True))

        return self._in_parts(parts._replace(emit=emit, steps=steps), outline.walk(), purpose)

    def _in_parts(self, choice: Choice, whole: Walk, purpose: str) -> Choice:
        """A part sees too little of the data to know where it comes from. The whole nest does."""

        def emit(out: Builder) -> None:
            start = len(out.region.ops)
            choice.emit(out)
            if remarks.wanted():
                memory, parts = traffic(self._summary, whole), out.region.ops[start:]
                remarks.record(describe_parts(purpose, memory, self.place.runs, parts))

        memory = traffic(self._summary, whole, wary=True)
        memory |= {level: max(n, memory.get(level, 0)) for level, n in choice.memory.items()}
        return choice._replace(emit=emit, memory=memory)
