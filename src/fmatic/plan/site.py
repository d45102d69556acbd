"""One loop nest at its place in a function: the ways to run it, and the best of them.

The candidates are the heuristics' proposals, the loops kept as they are, and the tiles that the
search finds, among which are the scalar loops. One score ranks them all.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import cached_property, partial
from itertools import count
from math import inf
from typing import TYPE_CHECKING

from fmatic.analysis.nesting import walk
from fmatic.ir import ops, remarks
from fmatic.ir.builder import Builder
from fmatic.ir.core import Op, Region, Value
from fmatic.late import Late
from fmatic.plan.choice import Choice, Place
from fmatic.plan.cost.estimate import score
from fmatic.plan.cost.traffic import Walk, stalls, traffic, walk_of
from fmatic.plan.nest.finding import find_nest
from fmatic.plan.nest.summary import Summary
from fmatic.plan.schedule.names import loop_word
from fmatic.plan.schedule.proposals import PROPOSERS, Proposer, Scope, proposed_screen
from fmatic.plan.schedule.rounding import Orders, may_reorder, orders_of, require_same
from fmatic.plan.schedule.script import Candidate
from fmatic.plan.schedule.search import Ranked, priced, search
from fmatic.plan.schedule.spelling import steps_of
from fmatic.plan.schedule.steps import (
    Distribute,
    IfCrowded,
    IllegalStepError,
    Keep,
    Prefetch,
    Restructuring,
    Screen,
    Split,
    Steps,
    Vectorise,
    require,
)
from fmatic.plan.vectorise.expand import expand

if TYPE_CHECKING:
    from fmatic.plan.planner import Planner
    from fmatic.plan.restructure import build, screening
    from fmatic.plan.schedule import describe, tiling
else:
    build, describe = Late("fmatic.plan.restructure.build"), Late("fmatic.plan.schedule.describe")
    tiling = Late("fmatic.plan.schedule.tiling")
    screening = Late("fmatic.plan.restructure.screening")

_NEST_START = 12.0  # cycles to enter a nest and drain its chains
_SHORT_LOOP = 8  # iterations on average
_MANY_LOOPS = 16
_RAGGED_SHARE = 3  # one loop in so many is short and triangular, in a factorisation
_DEEPEST = 5  # restructurings within each other that are proposed, so that planning always ends
_STRIPS_OVERLAP = 0.1  # a guess at how much of a strip's chain hides behind the next one's terms
_ACTIVE_SHARE = 0.3  # of the strips of a screened loop that are taken to run, for want of the data


def is_tile(steps: Steps) -> bool:
    return not any(isinstance(step, (Keep, Screen, Restructuring)) for step in steps)


def _is_plain(choice: Choice) -> bool:
    """Whether its loop runs one iteration after another, with each sum in order."""
    return not choice.orders and not any(
        isinstance(step, (Vectorise, Restructuring)) for step in choice.steps
    )


class Site:
    """It is also the nest's `Facts`: what the analyses say here."""

    def __init__(self, planner: Planner, loop: Op, place: Place) -> None:
        self.planner = planner
        self.loop = loop
        self.name = next(place.names)
        self.place = place._replace(disjoint=place.disjoint or loop.attr.disjoint)
        self.target = planner.target
        self.function, self.forms = planner.function, planner.aliasing.forms
        self.disjoint, self.enclosing, self.runs = self.place.disjoint, place.enclosing, place.runs
        self.nest = nest = find_nest(loop, self)
        self._has_tiles = bool(nest and (nest.band or nest.splittable))

    def independent(self, loop: Op) -> bool:
        return self.planner.independent(loop)

    def may_alias(self, a: Value, b: Value) -> bool:
        return self.planner.aliasing.may_share(a, b, disjoint=self.disjoint)

    @property
    def comment(self) -> str:
        loops, at = self.nest.loop_names if self.nest else loop_word(self.loop), self.loop.location
        return f"over {loops}" + (f", at line {at.line}" if at and at.line else "")

    def words(self) -> list[list[str]]:
        """Its loops, those of its band, and its arrays."""
        if (nest := self.nest) is None:
            return []
        band = [nest.loop_names[axis] for axis in nest.band]
        return [nest.loop_names.words, band, nest.array_names.words]

    @cached_property
    def best(self) -> Choice:
        found = self._choices(self.place.orders, thorough=False)
        found = found or self._choices(self.place.orders, thorough=True)
        require(found, None, f"no steps for {self.name} would keep the rounding of its sums")
        return min(found, key=lambda choice: choice.score)

    def candidates(self) -> list[Candidate]:
        others = {choice.steps: choice for choice in self._choices(self._orders, thorough=True)}
        others.pop(self.best.steps, None)
        ranked = [self.best, *sorted(others.values(), key=lambda choice: choice.score)]
        return [Candidate(choice.steps, choice.score * self.place.runs) for choice in ranked]

    def is_legal(self, steps: Steps) -> bool:
        with suppress(IllegalStepError):
            return bool(self.taken(steps, obeys=False))
        return False

    def taken(self, steps: Steps, *, obeys: bool) -> Choice:
        """Steps that somebody else chose. With `obeys`, the nests inside ask the script too."""
        for step in steps if not self.place.is_outermost else ():
            require(not isinstance(step, Prefetch), step, "it belongs to the outermost nest")
        steps = tuple([step for step in steps if not isinstance(step, Prefetch)])
        inside = self._inside(self._orders, obeys=obeys)
        if Keep() in steps:
            require(len(steps) == 1, Keep(), "it leaves the loops as they are, so it stands alone")
            choice = self._kept(inside)
        elif screens := [step for step in steps if isinstance(step, Screen)]:
            require(len(steps) == 1, screens[0], "it stands alone")
            choice = self._screened(screens[0], self.best, inside)
        elif self.nest is None:
            reason = (
                "its loop has a call, a vector or a way out, and so takes only `keep` or `screen`"
            )
            raise IllegalStepError(steps[0] if steps else None, reason)
        elif is_tile(steps):
            is_in_order = self.nest.checks and not self.nest.band
            require(not is_in_order, steps[0] if steps else None, "a check in it may fail")
            choice = self._tiled(self._given_tile(steps))
        else:
            purposes = {proposed: proposer.purpose for proposer, proposed in self._proposals()}
            choice = self._restructured(steps, inside, purposes.get(steps, "it is restructured"))
        return self._rounding_as(self._orders, choice)

    def _given_tile(self, steps: Steps) -> Ranked:
        """No tile that the search itself finds is refused for its size: it must be replayed."""
        summary, nest = self._summary, self._summary.nest
        plan = tiling.plan_of(steps, nest, self.target)
        if tiling.is_too_large(plan, nest):
            found = (x for full in (False, True) for x in search(summary, thorough=full))
            is_own = any(steps_of(x.estimate.plan, nest) == steps for x in found)
            most = tiling.MOST_OPERATIONS
            require(is_own, None, f"its tile would have over {most:,} operations")
        return priced(summary, plan)

    @cached_property
    def _orders(self) -> Orders | None:
        """What any other steps are held to: the rounding of the planner's own."""
        if self.place.orders is None and may_reorder(self.loop, self.function):
            return self.best.orders
        return self.place.orders

    def _rounding_as(self, orders: Orders | None, choice: Choice) -> Choice:
        if orders is not None:
            loops = set(map(self.planner.source_of, walk([self.loop])))
            require_same(choice.orders, {loop: x for loop, x in orders.items() if loop in loops})
        return choice

    def _choices(self, orders: Orders | None, *, thorough: bool) -> list[Choice]:
        """All that is worth pricing, of what gives sums these orders. Tiles come first."""
        found: list[Choice] = []

        def mark() -> float:
            return inf if thorough else min([choice.score for choice in found], default=inf)

        def is_open() -> bool:
            return mark() == inf or mark() > self._least_score

        def consider(make: Callable[[], Choice]) -> None:
            with suppress(IllegalStepError):
                if is_open():
                    found.insert(0, self._rounding_as(orders, make()))

        is_cut = False  # and so no longer worth keeping whole
        for proposer, steps in self._proposals():
            consider(partial(self._restructured, steps, self._inside(orders), proposer.purpose))
            if not thorough and found and IfCrowded in map(type, found[0].steps):
                return found[
                    :1
                ]  # other calls than the typical one gain, and that one loses nothing
            is_cut |= proposer.scope is Scope.CHAINS and bool(found) and not thorough
        if self._has_parts and not is_cut and (thorough or not self._has_ragged_parts):
            consider(partial(self._kept, self._inside(orders)))
        if self._has_tiles and is_open():
            for plan in search(self._summary, mark(), thorough=thorough)[: None if thorough else 1]:
                consider(partial(self._tiled, plan))
        plain = min(found, key=lambda choice: choice.score, default=None)
        if plain and not plain.steps and self._summary.nest.masked and not self._has_parts:
            # A tile of one point would follow with flags what the loops themselves do with jumps.
            kept = self._kept(self._inside(orders))
            found[found.index(plain)] = plain._replace(emit=kept.emit, steps=kept.steps)
        if plain and _is_plain(plain) and (screen := proposed_screen(self.loop, self.nest)):
            consider(partial(self._screened, screen, plain, self._inside(orders)))
        return found

    @cached_property
    def _least_score(self) -> float:
        """Of any steps that take the data from memory in the ordinary way, even just once."""
        if self.nest is None or not self.nest.band or self.place.depth:
            return 0.0
        once = Walk([], dict.fromkeys(self.nest.axes.values(), 1))
        return score(0.0, 0.0, traffic(self._summary, once, wary=True))

    @cached_property
    def _has_parts(self) -> bool:
        """Whether the body's loops might do better planned on their own. A lone sum would not."""
        if (nest := self.nest) is None or not self._has_tiles:
            return True
        inner = [a for a in nest.axes.values() if a not in nest.band and a.loop is not self.loop]
        inner = [axis for axis in inner if axis.loop.code is ops.FOR]
        if any(a not in nest.splittable and proposed_screen(a.loop, None) for a in inner):
            return True
        lone = nest.band and not nest.masked and sum([len(axis.path) == 1 for axis in inner]) == 1
        return bool(inner) and not (lone and all(axis.loop.results for axis in inner))

    @property
    def _has_ragged_parts(self) -> bool:
        """Whether a stack's items have many short triangular loops, as a factorisation's are.

        Those fill no vector, so planning each on its own would take long and could not win.
        """
        if (nest := self.nest) is None or not nest.band or nest.rigid & nest.band[-1].field:
            return False
        if any(r.is_scattered(nest.band[-1:]) for r in nest.references.values()):
            return False
        inner = [axis for axis in nest.axes.values() if axis not in nest.band]
        ragged = sum([a.count is None and a.extent <= _SHORT_LOOP for a in inner])
        is_ragged = _RAGGED_SHARE * ragged >= len(inner) >= _MANY_LOOPS
        return nest.band[-1].extent > 2 * _SHORT_LOOP and is_ragged

    def _proposals(self) -> Iterator[tuple[Proposer, Steps]]:
        if (
            (nest := self.nest) is None
            or (nest.checks and nest.band)
            or self.place.depth >= _DEEPEST
        ):
            return
        scopes = {Scope.ANY}
        if nest.band:
            scopes.add(Scope.CHAINS if self._has_parts else Scope.PLAIN)
            scopes.update(() if self.place.depth else [Scope.WHOLE])
        for proposer in PROPOSERS:
            if proposer.scope in scopes:
                yield from [(proposer, steps) for steps in proposer.propose(nest, self.target)]

    @cached_property
    def _summary(self) -> Summary:
        assert self.nest is not None
        return Summary(self.nest, self.target)

    def _inside(self, orders: Orders | None, *, obeys: bool = False) -> Place:
        names = (f"{self.name}.{number}" for number in count(1))
        return self.place._replace(names=names, obeys=obeys, orders=orders, is_outermost=False)

    def _tiled(self, ranked: Ranked) -> Choice:
        loop, nest, plan = self.loop, self._summary.nest, ranked.estimate.plan

        def emit(out: Builder) -> None:
            start = len(out.region.ops)
            results = expand(nest, plan, self.target, out)
            self.planner.replaced.update(zip(loop.results, results, strict=True))
            if remarks.wanted():
                runs = self.place.runs
                remarks.record(describe.describe(nest, ranked, runs, loop, out.region, start))

        memory = traffic(self._summary, walk_of(plan), wary=True)
        orders = orders_of(plan, nest, self.planner.source_of)
        cycles = ranked.estimate.cycles + _NEST_START + stalls(self._summary, plan)
        return Choice(cycles, ranked.estimate.size, emit, memory, orders, steps_of(plan, nest))

    def _kept(self, inside: Place) -> Choice:
        band = self.nest.band if self.nest else []
        choice = self.planner.around(self.loop, inside, [axis.loop for axis in band])
        if self._has_tiles:
            whole = Walk([(axis, 1) for axis in band], dict.fromkeys(band[:-1], 1))
            choice = self._in_parts(choice, whole, "")
        return choice._replace(steps=(Keep(),))

    def _restructured(self, steps: Steps, inside: Place, purpose: str) -> Choice:
        planner, rebuilt = self.planner, build.Rebuilt(self._summary.nest, steps, self.target)
        planner.origins |= rebuilt.copier.origins
        planner.plain |= rebuilt.copier.plain
        for loop in rebuilt.copier.independent:
            planner.know_independent(loop)
        planner.rare.update([rebuilt.fallback] if rebuilt.fallback else ())
        parts = planner.sequence(rebuilt.copier.block, inside._replace(depth=inside.depth + 1))

        def emit(out: Builder) -> None:
            parts.emit(out)
            planner.replaced.update(zip(self.loop.results, rebuilt.results, strict=True))

        choice = parts._replace(emit=emit, steps=steps)
        if not self._summary.nest.band and list(map(type, steps)) == [Split, Distribute]:
            choice = choice._replace(cycles=choice.cycles * (1 - _STRIPS_OVERLAP))
        return self._in_parts(choice, rebuilt.outline.walk(), purpose)

    def _screened(self, step: Screen, plain: Choice, inside: Place) -> Choice:
        """It is priced as a share of the `plain` loop. Its sums keep the order of its test's."""
        planner, screened = self.planner, screening.Screened(self, step)
        planner.origins |= screened.origins
        insides = [planner.around(loop, inside._replace(orders={})) for loop in screened.plain]

        cycles = plain.cycles * (_ACTIVE_SHARE + screened.test_share)

        def emit(out: Builder) -> None:
            start = len(out.region.ops)
            screened.vectorise_test()
            for each in insides:
                each.emit(Builder(Region()))  # in place
            out.region.ops += screened.block
            planner.replaced.update(zip(self.loop.results, screened.results, strict=True))
            if remarks.wanted():
                remarks.record(screened.described(cycles, out.region, start))

        return Choice(cycles, plain.size, emit, plain.memory, {}, (step,))

    def _in_parts(self, choice: Choice, whole: Walk, purpose: str) -> Choice:
        """A part sees too little of the data to know where it comes from. The whole nest does."""

        def emit(out: Builder) -> None:
            start = len(out.region.ops)
            choice.emit(out)
            if remarks.wanted():
                memory, parts = traffic(self._summary, whole), out.region.ops[start:]
                remarks.record(describe.describe_parts(purpose, memory, self.place.runs, parts))

        memory = traffic(self._summary, whole, wary=True)
        memory |= {level: max(n, memory.get(level, 0)) for level, n in choice.memory.items()}
        return choice._replace(emit=emit, memory=memory)
