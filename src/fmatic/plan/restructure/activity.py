"""Builds the test of whether an iteration would do anything, from the values that it starts with.

    if ok[i] and c[i] < best:    →    ok[i] and c[i] < best
        best, at = c[i], i

An iteration is *active* if it writes, leaves the loop, fails a check or changes a carried value.
The test may call an idle iteration active, but never the reverse.
"""

from __future__ import annotations

from collections import ChainMap
from collections.abc import Callable, Sequence
from functools import partial
from math import copysign
from typing import NamedTuple, TypeAlias

from fmatic.analysis.nesting import falls_through, walk
from fmatic.ir import ops
from fmatic.ir.builder import Builder
from fmatic.ir.clone import Cloner
from fmatic.ir.core import FALSE, TRUE, Constant, Op, Region, Value, constant
from fmatic.ir.ops import Effect
from fmatic.ir.types import BOOL

_EXTREMES = (ops.SMIN, ops.SMAX, ops.UMIN, ops.UMAX)


class Either(NamedTuple):
    """Only the side that the condition picks may be evaluated."""

    condition: Test
    then: Test
    otherwise: Test


class Differs(NamedTuple):
    a: Value
    b: Value


Test: TypeAlias = Value | Either | Differs  # in terms of the loop's own values


def is_harmless(op: Op) -> bool:
    """Whether `op` itself only computes or reads."""
    if op.code is ops.LOAD:
        return not op.attr.volatile
    is_structure = op.code in (ops.IF, ops.YIELD) or (op.code is ops.FOR and not op.attr.ways)
    return is_structure or op.code.effect in (Effect.PURE, Effect.PARTIAL)


def activity(loop: Op) -> Test:
    body = loop.regions[0]
    test: Test = FALSE
    if falls_through(body):
        for param, later in zip(body.params[1:], body.ops[-1].operands, strict=True):
            test = _either(test, TRUE, _changes(later, param))
    return _effects(body.ops, test)


def _effects(block: Sequence[Op], afterwards: Test) -> Test:
    test = afterwards
    for op in reversed(block):
        if op.code is ops.CHECK or op.code is ops.FLAG:
            test = _either(op.operands[0], test, TRUE)
        elif op.code is ops.IF:
            arms = [_effects(region.ops, FALSE) for region in op.regions]
            test = _either(_either(op.operands[0], *arms), TRUE, test)
        elif not all(map(is_harmless, walk([op]))):
            test = TRUE
    return test


def _changes(later: Value, param: Value) -> Test:
    op = later.op
    if later is param or op is None or param.type.lanes > 1:
        return FALSE if later is param else TRUE
    if op.code is ops.SELECT:
        return _either(op.operands[0], *[_changes(value, param) for value in op.operands[1:]])
    if op.code is ops.IF:
        slot = op.results.index(later)
        ends = [arm.ops[-1].operands[slot] if falls_through(arm) else param for arm in op.regions]
        return _either(op.operands[0], *[_changes(value, param) for value in ends])
    if param not in op.operands or len(op.operands) != 2:
        return TRUE
    other = op.operands[op.operands[0] is param]
    if op.code is ops.FADD or op.code is ops.ADD:
        return _is_not_zero(other)
    return Differs(later, param) if op.code in _EXTREMES or later.type is BOOL else TRUE


def _is_not_zero(term: Value) -> Test:
    """Only a negative zero leaves every float as it is."""
    if isinstance(term, Constant):
        (number,) = term.values
        return TRUE if number or (term.type.is_float and copysign(1, number) > 0) else FALSE
    if term.op is not None and term.op.code is ops.SELECT:
        return _either(term.op.operands[0], *map(_is_not_zero, term.op.operands[1:]))
    is_count = term.op is not None and term.op.code is ops.ZEXT
    return (
        term.op.operands[0] if term.op and is_count and term.op.operands[0].type is BOOL else TRUE
    )


def _either(condition: Test, then: Test, otherwise: Test) -> Test:
    if condition is TRUE or condition is FALSE:
        return then if condition is TRUE else otherwise
    then, otherwise = _given(then, condition, TRUE), _given(otherwise, condition, FALSE)
    if then == otherwise:
        return then
    return condition if (then, otherwise) == (TRUE, FALSE) else Either(condition, then, otherwise)


def _given(test: Test, known: Test, truth: Value) -> Test:
    """`test`, where `known` has that truth."""
    if test == known:
        return truth
    if not isinstance(test, Either):
        return test
    if isinstance(known, Either) and (known.then, truth) == (
        TRUE,
        FALSE,
    ):  # neither half of an `or`
        return _given(_given(test, known.condition, FALSE), known.otherwise, FALSE)
    parts = [_given(part, known, truth) for part in test]
    return test if tuple(parts) == test else _either(*parts)


class Evaluator:
    """Emits tests for one iteration. It copies only the operations that they need."""

    def __init__(self, builder: Builder, loop: Op, arguments: Sequence[Value]) -> None:
        self.builder = builder
        self.copied: set[Op] = set()
        self._inside = set(loop.regions[0].walk())
        self._values = ChainMap(dict(zip(loop.regions[0].params, arguments, strict=True)))

    def test(self, test: Test) -> Value:
        if isinstance(test, Either):
            sides = partial(self.test, test.then), partial(self.test, test.otherwise)
            return self._choose(self.test(test.condition), sides)
        if isinstance(test, Differs):
            code = ops.XOR if test.a.type is BOOL else ops.NE
            return self.builder.apply(code, self._value(test.a), self._value(test.b))
        return self._value(test)

    def _value(self, value: Value) -> Value:
        op = value.op
        if value in self._values or op is None or op not in self._inside:
            return self._values.get(value, value)
        members = list(walk([op]))
        is_plain = all(map(is_harmless, members))
        if op.code is ops.IF and (not is_plain or op.attr is None):
            sides = [partial(self._yielded, arm, value) for arm in op.regions]
            self._values[value] = self._choose(self._value(op.operands[0]), sides)
        elif not is_plain:  # the iteration is active, whatever this gives
            return constant(value.type, 0)
        else:
            own = {x for each in members for x in each.results}
            own.update(x for each in members for region in each.regions for x in region.params)
            wanted = [x for each in members for x in each.operands if x not in own]
            copy = Cloner({x: self._value(x) for x in wanted}).op(op)
            self.builder.region.ops.append(copy)
            self._values.update(zip(op.results, copy.results, strict=True))
            self.copied.update(members)
        return self._values[value]

    def _yielded(self, arm: Region, result: Value) -> Value:
        assert result.op is not None
        if not falls_through(arm):
            return constant(result.type, 0)
        return self._value(arm.ops[-1].operands[result.op.results.index(result)])

    def _choose(self, condition: Value, sides: Sequence[Callable[[], Value]]) -> Value:
        """A branch where a side reads or may fault, and else a select."""
        builder, arms, learnt = self.builder, (Region(), Region()), []
        for arm, side in zip(arms, sides, strict=True):
            self._values = self._values.new_child()
            with builder.inside(arm):
                builder.yield_(side())
            learnt.append(self._values.maps[0])
            self._values = self._values.parents
        a, b = (arm.ops[-1].operands[0] for arm in arms)
        if any(op.code.effect is not Effect.PURE for arm in arms for op in arm.ops[:-1]):
            return builder.op(ops.IF, [condition], [a.type], regions=arms).result
        for arm, values in zip(arms, learnt, strict=True):
            builder.region.ops += arm.ops[:-1]
            self._values.update(values)
        if a is FALSE or b is TRUE:
            condition, a, b = builder.invert(condition), b, a
        if a is TRUE or b is FALSE:
            code, other = (ops.OR, b) if a is TRUE else (ops.AND, a)
            return builder.apply(code, condition, other)
        return builder.apply(ops.SELECT, condition, a, b)
