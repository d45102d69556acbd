"""Bounds-check elimination by value ranges: folds the comparisons, extremes and remainders in
loops.

    for i in range(len(x)):   →   for i in range(len(x)):
        check(i < len(x))             x[i] = 0
        x[i % len(x)] = 0

This is how most bounds checks and wrap-arounds of negative indices go, with no guard at all.
"""

from __future__ import annotations

from fmatic.analysis.linear import Forms, Linear
from fmatic.analysis.nesting import Nesting
from fmatic.analysis.ranges import ONE, is_sign_mask
from fmatic.analysis.wrapping import WaryRanges
from fmatic.ir import ops
from fmatic.ir.core import FALSE, TRUE, Function, Op, Value, constant
from fmatic.ir.ops import Opcode
from fmatic.machine.patterns import produced_by
from fmatic.opt.loops.editing import substitute
from fmatic.opt.loops.structure import index_arithmetic
from fmatic.opt.loops.survey import COMPARISONS, EXTREMES

ORDERINGS = (ops.SLT, ops.SLE, ops.ULT, ops.ULE)
_UNSIGNED = (ops.ULT, ops.ULE, ops.UMIN, ops.UMAX)
DECIDABLE = COMPARISONS | EXTREMES | {ops.SREM, ops.UREM, ops.AND, ops.ASHR, ops.ZEXT}


class AssumedForms(Forms):
    """Forms in which some values are known to equal others."""

    def __init__(self) -> None:
        super().__init__()
        self.assumed: dict[Value, Linear] = {}

    def integer(self, value: Value, depth: int = 0) -> Linear:
        return self.assumed.get(value) or super().integer(value, depth)


def requirements(code: Opcode, a: Linear, b: Linear, *, holds: bool) -> list[list[Linear]]:
    """Alternatives that each make a comparison `holds`, as forms that must not be negative."""
    if code in (ops.EQ, ops.NE):
        return [[a - b, b - a]] if holds == (code is ops.EQ) else [[a - b - ONE], [b - a - ONE]]
    strict = code in (ops.SLT, ops.ULT)
    if not holds:
        a, b, strict = b, a, not strict
    gap = b - a - ONE if strict else b - a
    return [[gap, a] if code in _UNSIGNED else [gap]]


def modulus(op: Op, right: Linear) -> Linear | None:
    """What `op` takes the remainder by, if it does, given its second operand."""
    if op.code is ops.AND and not right.terms and (right.offset + 1).bit_count() == 1:
        return right + ONE if right.offset > 0 else None
    return right if op.code in (ops.SREM, ops.UREM) else None


def decide_by_ranges(function: Function) -> bool:
    decider = _Decider(function)
    for op in function.body.walk():
        if op.code in DECIDABLE and op.operands[0].type.is_int and op.result.type.lanes == 1:
            decider.decide(op)
        elif op.code is ops.SELECT:
            decider.follow(op)
        elif op.code is ops.CHECK or op.code is ops.IF:
            decider.decide_at_use(op)
    substitute(function.body.ops, decider.values)
    return decider.changed or bool(decider.values)


class _Decider:
    def __init__(self, function: Function) -> None:
        self.forms = AssumedForms()
        self.ranges = WaryRanges(function, Nesting(function), self.forms)
        self.values: dict[Value, Value] = {}
        self.indexing = index_arithmetic(function.body.walk())
        self.is_wary = function.bounds_checked
        self.changed = False

    def decide(self, op: Op) -> None:
        if op.code is ops.ZEXT:
            self._extension(op)
            return
        left, right = op.operands
        if not self._is_indexing(op):
            return
        a, b = self.ranges.exact(left), self.ranges.exact(right)
        if op.code in COMPARISONS:
            if (outcome := self._outcome(op, op)) is not None:
                self.values[op.result] = outcome
        elif (limit := modulus(op, b)) is not None:
            if self._proves(op, ops.ULT, a, limit):
                self._equate(op, left)
        elif is_sign_mask(op):
            if self.ranges.nonnegative(a, op):
                self._equate(op, constant(left.type, 0))
        elif op.code in EXTREMES:
            order = ops.ULE if op.code in _UNSIGNED else ops.SLE
            least = op.code in (ops.SMIN, ops.UMIN)
            if self._proves(op, order, a, b):
                self._equate(op, left if least else right)
            elif self._proves(op, order, b, a):
                self._equate(op, right if least else left)

    def follow(self, select: Op) -> None:
        outcome = self.values.get(select.operands[0])
        if outcome in (TRUE, FALSE) and select.result.type.is_int:
            self._equate(select, select.operands[1 if outcome is TRUE else 2])

    def decide_at_use(self, user: Op) -> None:
        """A condition may have been computed further out, where less was known."""
        test, home = user.operands[0].op, self.ranges.nesting.home
        if test is None or test.code not in COMPARISONS or test.result in self.values:
            return
        if not test.operands[0].type.is_int or home[test] is home[user]:
            return
        if self._is_indexing(test) and (outcome := self._outcome(test, user)) is not None:
            user.operands, self.changed = (outcome, *user.operands[1:]), True

    def _is_indexing(self, op: Op) -> bool:
        """Other arithmetic is left alone: it may well wrap."""
        if op in self.indexing:
            return True
        if self.is_wary and is_sign_mask(op) and produced_by(op.operands[0], ops.SREM):
            return True  # what `//` and `%` add for a negative number
        a, b = map(self.ranges.exact, op.operands)
        return not self.ranges.nesting.loops.keys().isdisjoint((a - b).atoms())

    def _outcome(self, test: Op, at: Op) -> Value | None:
        a, b = map(self.ranges.exact, test.operands)
        if self._proves(at, test.code, a, b):
            return TRUE
        return FALSE if self._proves(at, test.code, a, b, holds=False) else None

    def _proves(self, op: Op, code: Opcode, a: Linear, b: Linear, *, holds: bool = True) -> bool:
        return any(
            all(self.ranges.nonnegative(goal, op) for goal in goals)
            for goals in requirements(code, a, b, holds=holds)
        )

    def _equate(self, op: Op, value: Value) -> None:
        self.values[op.result] = value
        self.forms.assumed[op.result] = self.forms.integer(value)

    def _extension(self, op: Op) -> None:
        """`Forms` sees through an extension by sign, which is the same for a natural number."""
        (narrow,) = op.operands
        if self.ranges.nonnegative(self.forms.integer(narrow), op):
            op.code, self.changed = ops.SEXT, True
