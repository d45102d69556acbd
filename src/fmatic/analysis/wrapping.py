"""Ranges that hold whatever integers a caller passes, in an argument or in an array.

`k + 10 <= n` says nothing about `k` if the sum wrapped. So arithmetic is read as a form only where
its values are *modest*: far from the ends of their type, as sizes and indices are.
"""

from __future__ import annotations

from collections.abc import Callable

from fmatic.analysis.counters import Counter, Counters
from fmatic.analysis.linear import Forms, Linear, atom
from fmatic.analysis.nesting import Nesting, index_of
from fmatic.analysis.ranges import ONE, Facts, Goal, Ranges, is_sign_mask
from fmatic.ir import ops
from fmatic.ir.core import Function, Op, Value
from fmatic.ir.types import I64

_DEEPEST = 12
_LARGEST_NUMBER = 1 << 61
_ABOVE = 1
_SIDES = _ABOVE, -_ABOVE
# The operands that bound a result, if all of them are bounded.
_BOUNDED_BY = {
    **dict.fromkeys((ops.SMIN, ops.SMAX, ops.UMIN, ops.UMAX, ops.SELECT), slice(-2, None)),
    **dict.fromkeys((ops.SDIV, ops.UDIV, ops.ASHR, ops.LSHR), slice(1)),
    **dict.fromkeys((ops.SREM, ops.UREM), slice(1, 2)),
    **dict.fromkeys((ops.AND, ops.OR, ops.XOR), slice(2)),
}


class Modesty:
    """Follows values back to those that are `granted`, such as sizes and indices."""

    def __init__(self, forms: Forms, granted: Callable[[Value], bool]) -> None:
        self._forms = forms
        self._granted = granted
        self._found: dict[tuple[Value, int], bool] = {}

    def holds(self, form: Linear, depth: int = _DEEPEST) -> bool:
        return abs(form.offset) <= _LARGEST_NUMBER and all(
            self.is_bounded(value, side, depth) for value in form.atoms() for side in _SIDES
        )

    def is_bounded(self, value: Value, side: int, depth: int = _DEEPEST) -> bool:
        if value.type is not I64 or self._granted(value):
            return True
        if (value, side) not in self._found:
            found = bool(value.op and depth and self._bounds(value.op, side, depth - 1))
            self._found[value, side] = found
        return self._found[value, side]

    def _bounds(self, op: Op, side: int, depth: int) -> bool:
        if op.code is ops.ZEXT or is_sign_mask(op):
            return True
        if op.code not in _BOUNDED_BY:
            return False
        forms = [self._forms.integer(operand) for operand in op.operands[_BOUNDED_BY[op.code]]]
        if op.code in (ops.AND, ops.UMIN) and any(map(_is_mask, forms)):
            return True
        if op.code not in (ops.SMIN, ops.SMAX, ops.SELECT):
            return all(self.holds(form, depth) for form in forms)
        sides = (
            self.is_bounded(next(form.atoms()), side, depth)
            if form.terms and form.is_bare
            else self.holds(form, depth)
            for form in forms
        )
        return any(sides) if op.code is (ops.SMIN if side == _ABOVE else ops.SMAX) else all(sides)


def _is_mask(form: Linear) -> bool:
    return not form.terms and 0 <= form.offset <= _LARGEST_NUMBER


def size_parameters(function: Function) -> set[Value]:
    return set(function.params) - function.unbounded


class WaryRanges(Ranges):
    """`vouch` may undertake to test at run time that a value is modest.

    Other languages leave an index that wraps undefined, so only `bounds_checked` code needs this.
    """

    def __init__(
        self,
        function: Function,
        nesting: Nesting,
        forms: Forms,
        vouch: Callable[[Value], bool] = lambda _: False,
    ) -> None:
        super().__init__(nesting, forms)
        self._is_wary = function.bounds_checked
        self._sizes, self._counters = (
            size_parameters(function) | {*nesting.loops},
            Counters(nesting),
        )
        self._modesty = Modesty(
            forms, lambda v: v in self._sizes or bool(self._counter(v) or self._chosen(v))
        )
        self._ends: dict[Value, list[Goal]] = {}
        self._vouched = Modesty(forms, lambda v: self._modesty.holds(atom(v)) or vouch(v))

    def count(self, loop: Op) -> Linear:
        form = super().count(loop)
        return form if self._cannot_wrap(form, loop) else atom(loop.operands[0])

    def exact(self, value: Value) -> Linear:
        form = super().exact(value)
        return form if self._cannot_wrap(form, value.op) else atom(value)

    def _counter(self, value: Value) -> Counter | None:
        """One that starts from a modest value stays modest, for it takes too few steps to wrap."""
        found = self._counters.of(value) if self._is_wary else None
        return found if found and self._modesty.holds(self.forms.integer(found.start)) else None

    def _defining(self, value: Value, facts: Facts) -> Facts:
        if counter := self._counter(value):
            return ((atom(value) - self.exact(counter.start)).scaled(counter.direction),)
        return super()._defining(value, facts)

    def _chosen(self, value: Value) -> list[Goal]:
        """The ends of the range of a carried value that is only ever a copy of an index."""
        if value not in self._ends:
            self._ends[value] = []
            found = self._counters.choices(value) if self._is_wary else None
            self._ends[value] = self._ends_of(*found) if found else []
        return self._ends[value]

    def _ends_of(self, loop: Op, choices: list[Value]) -> list[Goal]:
        ends: list[Goal] = []
        for choice in choices:
            step, rest = self.forms.integer(choice).split(index_of(loop))
            if (
                step not in (Linear(), ONE)
                or self.varies(rest, loop)
                or not self._modesty.holds(rest)
            ):
                return []
            last = self.count(loop) - ONE
            ends += [(rest, (last,)), (rest + last, (last,))] if step == ONE else [(rest, ())]
        return ends

    def _cases(self, value: Value) -> list[Goal]:
        return self._chosen(value) or super()._cases(value)

    def _cannot_wrap(self, form: Linear, at: Op | None) -> bool:
        if not self._is_wary or form.is_bare or self._modesty.holds(form):
            return True
        facts = self._known_at(at) if at in self.nesting.home else ()
        return abs(form.offset) <= _LARGEST_NUMBER and all(
            all(self._is_bounded(value, side, facts) for side in _SIDES)
            or self._vouched.holds(atom(value))
            for value in form.atoms()
        )

    def _is_bounded(self, value: Value, side: int, facts: Facts) -> bool:
        """By the way it was made, or by a branch around the place."""
        return self._modesty.is_bounded(value, side) or any(
            self._modesty.holds(fact + atom(value).scaled(side)) for fact in facts
        )
