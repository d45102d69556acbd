"""Bounds the size of a loop's integers by a formula in values that the loop does not change.

    s = 0
    for i in range(n):          |s| <= |n| * |n| * |k|
        s += i * k

A bound is a `Linear` whose atoms stand for their absolute values, with no negative coefficient.
Wrapping only makes a number smaller, so a bound holds whether or not an operation is checked.
"""

from __future__ import annotations

from collections.abc import Iterable
from functools import reduce

from fmatic.analysis.intervals import MOST_ROUNDS, Incoming, Intervals, carried_by
from fmatic.analysis.linear import Linear, atom
from fmatic.analysis.nesting import Nesting
from fmatic.frontends.python.values.emitter import is_total
from fmatic.ir import ops
from fmatic.ir.builder import Builder
from fmatic.ir.core import Op, Value, constant, known_int
from fmatic.ir.types import F64, I64

_SMALL = 1 << 16  # a number that is surely below this is not worth a formula
_MOST_TERMS = 12
_DEEPEST = 40
_UNBOUNDED = Linear(1 << 64)
_SUMS = (ops.ADD, ops.SUB, ops.AND, ops.OR, ops.XOR)
# The operands of which the largest bounds the result.
_BOUNDED_BY = {
    **dict.fromkeys((ops.SELECT, ops.SMIN, ops.SMAX), slice(-2, None)),
    **dict.fromkeys((ops.SDIV, ops.ASHR, ops.SEXT), slice(1)),
    ops.SREM: slice(1, 2),
}


def greatest(bounds: Iterable[Linear]) -> Linear:
    def larger(a: Linear, b: Linear) -> Linear:
        terms = {t: max(a.terms.get(t, 0), b.terms.get(t, 0)) for t in a.terms | b.terms}
        return Linear(max(a.offset, b.offset), terms)

    return reduce(larger, bounds)


class Invariants:
    """The values that can be computed ahead of `scope`, or with None, of the whole function."""

    def __init__(self, nesting: Nesting, scope: Op | None, builder: Builder) -> None:
        self.nesting = nesting
        self.scope = scope
        self.builder = builder  # at that place
        self._known: dict[Value, bool] = {}
        self._copies: dict[Value, Value] = {}

    def _is_outside(self, value: Value) -> bool:
        if self.scope:
            return not self.nesting.inside(value, self.scope)
        first = next(iter(self.nesting.parent))
        return self.nesting.position.get(value, -1) < self.nesting.start[first]

    def holds(self, value: Value, depth: int = _DEEPEST) -> bool:
        if value not in self._known:
            op = value.op
            self._known[value] = self._is_outside(value) or bool(
                op and depth and is_total(op) and all(self.holds(x, depth - 1) for x in op.operands)
            )
        return self._known[value]

    def ahead(self, value: Value) -> Value:
        op = value.op
        if op is None or self._is_outside(value):
            return value
        if value not in self._copies:
            operands = list(map(self.ahead, op.operands))
            copy = self.builder.op(op.code, operands, [value.type], op.attr, op.flags)
            self._copies[value] = copy.result
        return self._copies[value]

    def is_below(self, bound: Linear, limit: int) -> Value:
        """Tests it in floats, which cannot wrap."""
        b = self.builder
        total: Value = constant(F64, bound.offset)
        for term, coefficient in bound.terms.items():
            product: Value = constant(F64, coefficient)
            for value in term:
                size = b.apply(ops.FABS, b.convert(ops.SITOFP, self._wide(value), F64))
                product = b.apply(ops.FMUL, size, product)
            total = b.apply(ops.FADD, product, total)
        return b.apply(ops.FLT, total, constant(F64, limit * (1 - 2.0**-20)))

    def _wide(self, value: Value) -> Value:
        return self.builder.convert(ops.SEXT, self.ahead(value), I64)


class Magnitudes:
    def __init__(self, invariants: Invariants, intervals: Intervals, incoming: Incoming) -> None:
        self.invariants = invariants
        self.intervals = intervals
        self.incoming = incoming
        scope = invariants.scope
        assert scope is not None
        loops = [op for op in (scope, *scope.regions[0].walk()) if op.code in (ops.FOR, ops.LOOP)]
        self._loops = {param: loop for loop in loops for param in carried_by(loop)}
        self._open: dict[Value, Linear] = {}
        self._closed: dict[Value, Linear] = {}

    def bound(self, value: Value) -> Linear:
        """Of the operation that made `value`, before it wraps."""
        return self._resolved(self._formula(value, _DEEPEST) or _UNBOUNDED, _DEEPEST)

    def _resolved(self, bound: Linear, depth: int) -> Linear:
        """Without the values that loops carry, which stand for themselves until here."""
        total = Linear(bound.offset)
        for term, coefficient in bound.terms.items():
            product = Linear(coefficient)
            for value in term:
                product *= self._carried(value, depth) if value in self._loops else atom(value)
            total += product
        return total if len(total.terms) <= _MOST_TERMS else _UNBOUNDED

    def _carried(self, param: Value, depth: int) -> Linear:
        if param not in self._closed:
            self._closed[param] = self._by_interval(param)  # for one that depends on itself
            if depth and (bound := self._over_all_rounds(param, depth)):
                self._closed[param] = self._resolved(bound, depth - 1)
        return self._closed[param]

    def _over_all_rounds(self, param: Value, depth: int) -> Linear | None:
        """Where a round adds to `param` or replaces it, but does not multiply it."""
        first, *later = (self._of(x, depth) for x in self.incoming[param])
        factor, step = greatest([Linear(), *later]).split(param)
        if factor == Linear():
            return greatest([first, step])
        loop = self._loops[param]
        rounds = self._of(loop.operands[0], depth) if loop.code is ops.FOR else Linear(MOST_ROUNDS)
        return first + rounds * step if factor == Linear(1) else None

    def _by_interval(self, value: Value) -> Linear:
        return Linear(self.intervals.of(value).magnitude)

    def _of(self, value: Value, depth: int) -> Linear:
        if value not in self._open:
            found: Linear | None = self._by_interval(value)
            if known_int(value) is not None or self.intervals.of(value).magnitude <= _SMALL:
                pass
            elif value in self._loops or self.invariants.holds(value):
                found = atom(value)
            else:
                found = self._formula(value, depth - 1) if depth > 0 else None
            is_useful = found and len(found.terms) <= _MOST_TERMS and found.offset < 1 << 63
            self._open[value] = found if found and is_useful else self._by_interval(value)
        return self._open[value]

    def _formula(self, value: Value, depth: int) -> Linear | None:
        op, indexed = value.op, self.invariants.nesting.loops.get(value)
        if indexed:
            return self._of(indexed.operands[0], depth)
        if op and op.code is ops.FOR:
            return self._over_all_rounds(self.incoming[value][0], depth)
        if value in self.incoming:
            return greatest(self._of(x, depth) for x in self.incoming[value])
        if op is None:
            return None
        if op.code in _BOUNDED_BY:
            return greatest(self._of(x, depth) for x in op.operands[_BOUNDED_BY[op.code]])
        if op.code not in (*_SUMS, ops.MUL):
            return None
        a, b = (self._of(operand, depth) for operand in op.operands)
        is_high_degree = max(map(len, a.terms), default=0) + max(map(len, b.terms), default=0) > 6
        return a + b if op.code in _SUMS else None if is_high_degree else a * b
