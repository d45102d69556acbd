"""Proves that an integer form is not negative, or finds what would make it so.

The method is Fourier and Motzkin's: the form's latest value is replaced by one of its bounds, which
mention only earlier values, until a number is left. Bounds come from loop counts, from the
conditions of enclosing branches and of exits that were not taken, and from the operation that made
the value. Counts, and small multiples of indices and sizes, are read as if their 64-bit arithmetic
did not wrap: see `exact`. `WaryRanges`, in `wrapping.py`, is for the proofs that bounds checks rest
on.
"""

from __future__ import annotations

from bisect import bisect_left
from collections.abc import Callable, Iterator, Sequence
from functools import partial

from fmatic.analysis.linear import Forms, Linear, atom
from fmatic.analysis.nesting import Nesting, falls_through
from fmatic.ir import ops
from fmatic.ir.core import FALSE, TRUE, Op, Region, Value, known_int
from fmatic.ir.records import record
from fmatic.ir.types import BOOL, I64

Clause = tuple[Linear, ...]  # holds if any one of these is not negative
Condition = list[Clause]  # holds if every clause does
Facts = tuple[Linear, ...]  # none of these is negative
Goal = tuple[Linear, Facts]
SignSplitter = Callable[[Linear], Linear]  # gives max(form, 0) as a form

ONE = Linear(1)
GREATEST = (1 << 63) - 1
_MOST_STEPS = 160  # for one question
_MOST_FACTS = 24
_LARGEST_FACTOR = 1 << 24
_MOST_CLAUSES = 8


@record
class Extent:
    """The least and the greatest value."""

    low: Linear
    high: Linear


class Ranges:
    def __init__(self, nesting: Nesting, forms: Forms) -> None:
        self.nesting = nesting
        self.forms = forms
        self.measured: dict[Value, Extent] = {}  # bounds that a caller knows by other means
        self._facts: dict[Region | Op, Facts] = {}  # within a region, or after an exit
        self._exits: dict[Region, list[Op]] = {}
        self._steps = 0

    def nonnegative(self, form: Linear, at: Op) -> bool:
        """Whether `form` is at least 0 whenever `at` runs."""
        return self.sufficient(form, at, None) is not None if form.terms else form.offset >= 0

    def sufficient(self, form: Linear, at: Op, loop: Op | None) -> Condition | None:
        """A condition on values from outside `loop` under which `nonnegative` would hold."""
        self._steps = _MOST_STEPS
        return self._eliminate(form, self._known_at(at), loop)

    def count(self, loop: Op) -> Linear:
        """The count of a `for` as its body sees it, where it is positive."""
        count = loop.operands[0]
        if count.op is not None and count.op.code is ops.SMAX:
            for floor, other in (count.op.operands, count.op.operands[::-1]):
                if known_int(floor) == 0:
                    return self.forms.integer(other)
        return self._distance(count) or self.forms.integer(count)

    def _distance(self, value: Value) -> Linear | None:
        """`b - a`, if `value` is that where `a < b`, as far as it fits, and 0 elsewhere."""
        op = value.op
        if op is None or op.code is not ops.SELECT or known_int(op.operands[2]) != 0:
            return None
        test, span = op.operands[0].op, op.operands[1]
        if span.op and span.op.code is ops.UMIN and known_int(span.op.operands[1]) == GREATEST:
            span = span.op.operands[0]
        chosen = self.forms.integer(span)
        if test is None or test.code is not ops.SLT:
            return None
        a, b = map(self.forms.integer, test.operands)
        return chosen if chosen == b - a else None

    def exact(self, value: Value) -> Linear:
        """The form of `value` if it is index arithmetic. Hashes and generators wrap on purpose."""
        form, data = self.forms.integer(value), 0
        if not form.terms or value.type is not I64:
            return form
        for term, coefficient in form.terms.items():
            if abs(coefficient) > _LARGEST_FACTOR:
                return atom(value)
            if any(map(self._is_data, term)):
                data += len(term) * abs(coefficient)
        return form if data <= 1 and abs(form.offset) < 1 << 40 else atom(value)

    def _is_data(self, value: Value) -> bool:
        if value.type is not I64 or (value.op and value.op.code in (ops.SREM, ops.UREM)):
            return False
        return self.nesting.in_any_loop(value) and self._plain_bounds(value) is None

    def varies(self, form: Linear, loop: Op) -> bool:
        return self.nesting.varies(form, loop)

    def extent(
        self, form: Linear, at: Op, loop: Op, positive_part: SignSplitter | None = None
    ) -> Extent | None:
        """Bounds on `form` at `at` over a whole run of `loop`, in values from outside it."""
        high = self._highest(form, at, loop, positive_part)
        low = high and self._highest(form.scaled(-1), at, loop, positive_part)
        return Extent(low.scaled(-1), high) if low and high else None

    def _highest(
        self, form: Linear, at: Op, loop: Op, positive_part: SignSplitter | None
    ) -> Linear | None:
        while self.varies(form, loop):
            value = self._latest(form)
            step, rest = form.split(value)
            bounds = self._plain_bounds(value, widest=8 if positive_part else 32)
            if bounds is None or value in step.atoms():
                return None
            if self.nonnegative(step, at):
                form = rest + step * bounds.high
            elif self.nonnegative(step.scaled(-1), at):
                form = rest + step * bounds.low
            elif positive_part is None or self.varies(step, loop):
                return None
            else:
                form = rest + step * bounds.low + positive_part(step) * (bounds.high - bounds.low)
        return form

    def _plain_bounds(self, value: Value, widest: int = 32) -> Extent | None:
        if value in self.nesting.loops:
            return Extent(Linear(), self.count(self.nesting.loops[value]) - ONE)
        if value in self.measured:
            return self.measured[value]
        op = value.op
        if op is not None and op.code is ops.ZEXT and op.operands[0].type.bits <= widest:
            return Extent(Linear(), Linear((1 << op.operands[0].type.bits) - 1))
        if op is not None and op.code in (ops.AND, ops.UMIN):
            for operand in op.operands:
                if (most := known_int(operand)) is not None and 0 <= most < 1 << 32:
                    return Extent(Linear(), Linear(most))
        return None

    def _latest(self, form: Linear) -> Value:
        return max(form.atoms(), key=lambda value: self.nesting.position.get(value, -1))

    def _known_at(self, op: Op) -> Facts:
        region, owner = self.nesting.home[op], self.nesting.parent[op]
        if owner is None:
            return ()
        start = self.nesting.start
        if region not in self._exits:
            self._exits[region] = [x for x in region.ops if _is_exit(x) and x in start]
        exits = self._exits[region]
        passed = bisect_left(exits, start[op], key=start.__getitem__)
        place = exits[passed - 1] if 0 < passed <= _MOST_FACTS else region
        if place not in self._facts:
            own: Facts = ()
            if isinstance(place, Op):
                own, owner = self.implied(place.operands[0], falls_through(place.regions[0])), place
            elif owner.code is ops.IF:
                own = self.implied(owner.operands[0], region is owner.regions[0])
            elif owner.code is ops.FOR:
                own = (self.count(owner) - ONE,)
            own = tuple(fact for fact in own if fact.terms)
            self._facts[place] = (own + self._known_at(owner))[:_MOST_FACTS]
        return self._facts[place]

    def implied(self, condition: Value, holds: bool, depth: int = 10) -> Facts:
        """What follows where `condition` is `holds`."""
        op = condition.op
        if op is None or condition.type is not BOOL or not depth:
            return ()
        if op.code is ops.IF:
            return self._implied_by_arm(op, op.results.index(condition), holds, depth - 1)
        if len(op.operands) != 2 or op.regions:
            return ()
        code, (left, right) = op.code, op.operands
        if code is ops.XOR and TRUE in op.operands:
            return self.implied(right if left is TRUE else left, not holds, depth - 1)
        if code is (ops.AND if holds else ops.OR):
            return self.implied(left, holds, depth - 1) + self.implied(right, holds, depth - 1)
        if not left.type.is_int:
            return ()
        a, b = self.exact(left), self.exact(right)
        if code in (ops.SLT, ops.SLE):
            gap = b - a - ONE if code is ops.SLT else b - a
            return (gap if holds else gap.scaled(-1) - ONE,)
        if code in (ops.ULT, ops.ULE) and holds and not b.terms and b.offset >= 0:
            return a, b - a - ONE if code is ops.ULT else b - a
        if code in (ops.EQ, ops.NE):
            return (a - b, b - a) if (code is ops.EQ) == holds else self._off_the_end(a - b)
        return ()

    def _implied_by_arm(self, branch: Op, slot: int, holds: bool, depth: int) -> Facts:
        """`a and b` is a branch on `a` where `b` reads memory, and so is `a or b`."""
        ends = [
            arm.ops[-1].operands[slot] if falls_through(arm) else None for arm in branch.regions
        ]
        for side, (end, other) in enumerate([ends, ends[::-1]]):
            if end is not None and other is (FALSE if holds else TRUE):
                facts = self.implied(branch.operands[0], not side, depth)
                facts += self.implied(end, holds, depth)
                inside = partial(self.nesting.inside, op=branch)
                return tuple([fact for fact in facts if not any(map(inside, fact.atoms()))])
        return ()

    def _off_the_end(self, gap: Linear) -> Facts:
        """What follows from `gap != 0` where that says an index is not its first or its last."""
        if not gap.terms:
            return ()
        bounds = self._plain_bounds(value := self._latest(gap))
        ends = (atom(value) - bounds.low, bounds.high - atom(value)) if bounds else ()
        return tuple([end - ONE for end in ends if end in (gap, gap.scaled(-1))])

    def _eliminate(self, form: Linear, facts: Facts, loop: Op | None) -> Condition | None:
        if not form.terms:
            return [] if form.offset >= 0 else None
        if loop is not None and not self.varies(form, loop):
            return [(form,)]
        self._steps -= 1
        if self._steps < 0:
            return None
        found: Condition | None = None
        for goals in self._ways(form, facts, hopeful=loop is not None):
            way: Condition = []
            for goal, assumed in goals:
                part = self._eliminate(goal, assumed, loop)
                if part is None:
                    break
                way += part
            else:
                if not way:
                    return way
                found = way if found is None else _either(found, way)
        return found

    def _ways(self, form: Linear, facts: Facts, *, hopeful: bool) -> Iterator[Sequence[Goal]]:
        """Sets of goals without the form's latest value. Any one set proves the form.

        A `hopeful` caller will test the goals at run time, where a type's width would fail them.
        """
        value = self._latest(form)
        step, rest = form.split(value)
        if value in step.atoms():
            return
        sign = next(
            (s for s in (1, -1) if self._eliminate(step.scaled(s), facts, None) is not None), 0
        )
        if bounds := self._plain_bounds(value, widest=8 if hopeful else 32):
            ends = (
                (bounds.low,) if sign > 0 else (bounds.high,) if sign else (bounds.low, bounds.high)
            )
            yield [(rest + step * end, facts) for end in ends]
        for fact in facts + self._defining(value, facts) + (() if hopeful else _width(value)):
            weight = fact.terms.get((value,), 0) * sign
            if weight > 0 and self._latest(fact) is value:
                goal = form.scaled(weight) - step.scaled(sign) * fact + Linear(weight - 1)
                if value not in goal.atoms():
                    yield [(goal, facts)]
        if cases := self._cases(value):
            yield [(rest + step * case, assumed + facts) for case, assumed in cases]

    def _cases(self, value: Value) -> list[Goal]:
        """The forms that `value` chooses between, each with what holds when it is chosen."""
        op = value.op
        if op is not None and op.code is ops.AND:
            for mask, other in (op.operands, op.operands[::-1]):
                if mask.op is not None and is_sign_mask(mask.op):
                    signed = self.exact(mask.op.operands[0])
                    return [(Linear(), (signed,)), (self.exact(other), (Linear(-1) - signed,))]
        if op is None or op.code not in (ops.SELECT, ops.SMIN, ops.SMAX):
            return []
        a, b = map(self.exact, op.operands[-2:])
        if op.code is ops.SELECT:
            return [
                (a, self.implied(op.operands[0], True)),
                (b, self.implied(op.operands[0], False)),
            ]
        lead = a - b if op.code is ops.SMAX else b - a
        return [(a, (lead,)), (b, (lead.scaled(-1),))]

    def _defining(self, value: Value, facts: Facts) -> Facts:
        """What the division that made `value` says about it."""
        op, own = value.op, atom(value)
        if op is None or op.code not in _DIVISIONS:
            return ()
        a, b = map(self.exact, op.operands)
        natural = self._eliminate(a, facts, None) is not None
        natural |= op.code is ops.SDIV and own - ONE in facts
        if op.code in (ops.SREM, ops.UREM):
            if self._eliminate(b - ONE, facts, None) is None:
                return ()
            return b - ONE - own, own if natural or op.code is ops.UREM else own + b - ONE
        if b.terms or b.offset < 1 or not (natural or op.code is ops.ASHR):
            return ()
        divisor = 1 << min(b.offset, 64) if op.code in (ops.ASHR, ops.LSHR) else b.offset
        remainder = a - own.scaled(divisor)
        return remainder, Linear(divisor - 1) - remainder


_DIVISIONS = frozenset((ops.SREM, ops.UREM, ops.SDIV, ops.UDIV, ops.ASHR, ops.LSHR))


def _is_exit(op: Op) -> bool:
    return op.code is ops.IF and falls_through(op.regions[0]) != falls_through(op.regions[1])


def is_sign_mask(op: Op) -> bool:
    """Whether `op` gives -1 of a negative number, and 0 of any other."""
    return op.code is ops.ASHR and known_int(op.operands[1]) == op.result.type.bits - 1


def _width(value: Value) -> Facts:
    if value.type.bits == 64:
        return ()
    half = Linear(1 << value.type.bits - 1)
    return atom(value) + half, half - ONE - atom(value)


def _either(a: Condition, b: Condition) -> Condition:
    if len(a) * len(b) > _MOST_CLAUSES or any(len(clause) > 2 for clause in a):
        return a
    return [tuple(dict.fromkeys(x + y)) for x in a for y in b]
