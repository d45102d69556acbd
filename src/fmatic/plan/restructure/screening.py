"""`screen`: tests a strip of iterations in vectors, and runs it only if one of them is active.

    for i in range(n):             for first in range(0, n, 32):
        if x[i] > best:       →        if any(x[first:first + 32] > best):
            best, at = x[i], i             for i in range(first, first + 32):
                                               if x[i] > best: best, at = x[i], i

Up to a strip's first active iteration nothing changes, so the test of that one sees what the loop
would. The tests after it may be wrong, but the strip runs anyway. This serves searches, extremes
with their indices and all other loops that mostly wait for a rare case, and changes no bit.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

from fmatic.analysis.nesting import walk
from fmatic.ir import ops
from fmatic.ir.builder import Builder
from fmatic.ir.clone import Cloner
from fmatic.ir.core import FALSE, TRUE, Constant, Loop, Op, Region, Value, i64
from fmatic.ir.loops import reachable, strip_mined
from fmatic.ir.ops import Effect
from fmatic.ir.remarks import Remark
from fmatic.ir.terms import Term, either_way, select
from fmatic.plan.cost.estimate import Estimate, Estimator
from fmatic.plan.cost.lanes import Layout
from fmatic.plan.nest.band import typical_count
from fmatic.plan.nest.finding import find_nest
from fmatic.plan.nest.summary import Summary
from fmatic.plan.restructure.activity import Evaluator, activity, is_harmless
from fmatic.plan.schedule.describe import describe
from fmatic.plan.schedule.names import loop_word, word_for
from fmatic.plan.schedule.search import WIDEST_MASK, Ranked
from fmatic.plan.schedule.steps import Screen, require
from fmatic.plan.schedule.tile import Lanes
from fmatic.plan.vectorise.expand import expand

if TYPE_CHECKING:
    from fmatic.plan.site import Site

_MOST_OPERATIONS = 400
_MOST_BRANCHES = 12  # beyond which the test may grow much faster than the body
# After so many active strips in a row, so many iterations run untested, which bounds the loss.
_PATIENCE, _UNTESTED = 4, 512


class Screened:
    """`block` holds the new loop. Its test is scalar until `vectorise_test`."""

    def __init__(self, site: Site, step: Screen) -> None:
        self.site, self.loop, self.size = site, site.loop, step.size
        inside, word = list(self.loop.regions[0].walk()), word_for(loop_word(self.loop))
        branches = sum([op.code in (ops.IF, ops.CHECK, ops.FLAG) for op in inside])
        require(step.loop == word, step, f"only its outermost loop, `{word}`, can be screened")
        require(1 < self.size <= WIDEST_MASK, step, f"its size must be from 2 to {WIDEST_MASK}")
        require(self.size.bit_count() == 1, step, "its size must be a power of two")
        require(len(inside) <= _MOST_OPERATIONS, step, "its body is too long")
        require(branches <= _MOST_BRANCHES, step, "its body has too many branches")
        self._activity = activity(self.loop)
        is_open = not isinstance(self._activity, Constant) and not self.loop.attr.ways
        require(is_open, step, "every iteration has an effect")
        self.builder = Builder(Region(), self.loop.location)
        self.block = self.builder.region.ops
        self.plain: list[Op] = []  # the loops that run iterations one by one
        self.origins: dict[Op, Op] = {}  # of the loops inside those
        self._build()
        is_safe = site.function.bounds_checked or self._copied.isdisjoint(self._unsafe(inside))
        require(is_safe, step, "its test might read memory that the loop never would")
        site.planner.know_independent(self._test)
        nest = find_nest(self._test, site)
        require(nest and nest.axes[self._test] in nest.splittable, step, "its test has no lanes")
        assert nest is not None
        self._summary, self._axis = Summary(nest, site.target), nest.axes[self._test]
        width = min(site.target.vector_sizes[-1] // nest.element.size, self.size)
        layout = Layout(self._summary, Lanes((self._axis,), width, width))
        self._estimate = Estimator(layout, {self._axis: width}).estimate()

    @property
    def test_share(self) -> float:
        """The cycles of the test in vectors, over those of idle iterations one by one."""
        scalar = Estimator(Layout(self._summary, None), {}).estimate()
        return _busy_cycles(self._estimate) / max(_busy_cycles(scalar), self.size)

    def vectorise_test(self) -> None:
        nest = self._summary.nest
        plan = self._estimate.plan._replace(factors={self._axis: self.size})
        if self._axis.field & nest.divergent:  # one mask serves the whole strip
            plan = plan._replace(lanes=Lanes((self._axis,), self.size, self.size))
        del self._home.ops[self._home.ops.index(self._test) :]
        out = Builder(self._home, self.loop.location)
        out.yield_(*expand(nest, plan, self.site.target, out))

    def described(self, cycles: float, region: Region, start: int) -> Remark:
        loop, nest, lanes = self.loop, self._summary.nest, self._estimate.plan.lanes
        assert lanes is not None
        test = describe(nest, Ranked(self._estimate, {}), self.site.place.runs, loop, region, start)
        text = (
            f"{lanes.width} lanes test {self.size} iterations, which run only if one has an effect"
        )
        return replace(test, text=text, cycles=cycles, counts={loop: typical_count(loop)})

    def _build(self) -> None:
        builder, (count, *initial) = self.builder, self.loop.operands
        results = either_way(
            Term(builder, count) < self.size,
            lambda: self._one_by_one(i64(0), count, initial, self.size),
            self._strips,
        )
        self.results = [term.value for term in results]

    def _strips(self) -> list[Term]:
        """They carry how many in a row were active, and where the last run ended."""
        builder, (count, *initial) = self.builder, self.loop.operands
        count, initial = reachable(builder, count), [i64(0), i64(0), *initial]
        with strip_mined(builder, count, self.size, self.loop.attr, initial) as strip:
            first, streak, done, *carried = self._terms([strip.first, *strip.carried])
            state = either_way(
                first < done,
                lambda: [streak, done, *carried],
                lambda: self._strip(first, streak, done, carried),
            )
            builder.yield_(*[term.value for term in state])
        return self._terms(strip.loop.results[2:])

    def _terms(self, values: Sequence[Value]) -> list[Term]:
        return [Term(self.builder, value) for value in values]

    def _strip(self, first: Term, streak: Term, done: Term, carried: list[Term]) -> list[Term]:
        builder, values = self.builder, [term.value for term in carried]
        count, is_tested = Term(builder, self.loop.operands[0]), streak < _PATIENCE

        def test() -> list[Term]:
            start = first.apply(ops.SMIN, first, count - self.size)  # the last moves back
            return [Term(builder, self._any_active(start.value, values))]

        def run() -> list[Term]:
            most = select(is_tested, first.like(self.size), _UNTESTED)
            length = first.apply(ops.SMIN, count - first, most)
            usual = self.loop.attr.estimate and min(self.loop.attr.estimate, _UNTESTED)
            results = self._one_by_one(first.value, length.value, values, usual)
            later = select(is_tested, streak + 1, _PATIENCE - 1)
            return [later, first + length, *results]

        (is_active,) = either_way(is_tested, test, lambda: [Term(builder, TRUE)])
        return either_way(is_active, run, lambda: [streak.like(0), done, *carried])

    def _any_active(self, first: Value, carried: Sequence[Value]) -> Value:
        builder = self.builder
        self._home = builder.region
        self._test = builder.for_(self.size, [FALSE], Loop(self.loop.attr.name))
        with builder.inside(self._test.regions[0]) as (index, found):
            evaluator = Evaluator(builder, self.loop, [builder.add(first, index), *carried])
            builder.yield_(builder.apply(ops.OR, found, evaluator.test(self._activity)))
        self._copied = evaluator.copied
        return self._test.result

    def _one_by_one(
        self, first: Value, length: Value, carried: Sequence[Value], usual: int | None
    ) -> list[Term]:
        builder, body = self.builder, self.loop.regions[0]
        plain = builder.for_(length, carried, replace(self.loop.attr, estimate=usual))
        with builder.inside(plain.regions[0]) as (index, *params):
            arguments = builder.add(first, index), *params
            cloner = Cloner(dict(zip(body.params, arguments, strict=True)))
            builder.region.ops += map(cloner.op, body.ops)
        self.origins |= {copy: original for original, copy in cloner.targets.items()}
        self.plain.append(plain)
        return self._terms(plain.results)

    def _unsafe(self, inside: list[Op]) -> Iterator[Op]:
        """What may fault after an active iteration, where no checks keep subscripts in bounds."""
        site, body = self.site, self.loop.regions[0]
        effects = [op for op in inside if not is_harmless(op)]
        if any(op.code is not ops.STORE for op in effects):  # the loop may never get that far
            yield from inside
        written = {site.forms.access(op).root for op in effects if op.code is ops.STORE}
        stale, moving = set(body.params[1:]), {body.params[0]}
        for op in body.ops:
            members = list(walk([op]))
            operands = {value for each in members for value in each.operands}
            roots = [site.forms.access(each).root for each in members if each.code is ops.LOAD]
            rereads = any(site.may_alias(root, other) for root in roots for other in written)
            if op.regions and (rereads or not stale.isdisjoint(operands)):
                yield from members
            elif not moving.isdisjoint(operands) and not stale.isdisjoint(operands):
                yield from [op] if op.code.effect is not Effect.PURE else ()
            stale.update(op.results if rereads or not stale.isdisjoint(operands) else ())
            moving.update(op.results if not moving.isdisjoint(operands) else ())


def _busy_cycles(estimate: Estimate) -> float:
    """Nothing waits for a test but a branch, so its latency does not count."""
    return max([cycles for name, cycles in estimate.cost.bounds.items() if name != "recurrence"])
