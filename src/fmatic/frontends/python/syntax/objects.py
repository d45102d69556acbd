"""Operators on what is neither a number nor an array: tuples, lists, sets, None, named tuples."""

from __future__ import annotations

import ast
from collections.abc import Iterable, Sequence
from functools import partial, reduce
from typing import TYPE_CHECKING

import numpy as np

from fmatic.frontends.python.numpy.written import Written
from fmatic.frontends.python.python_builtins import condition, items_of, python_bool
from fmatic.frontends.python.refusals import BadType, NeedsValues
from fmatic.frontends.python.syntax.operators import (
    OPERATORS,
    REFLECTED,
    is_huge,
    limited,
    special_name,
)
from fmatic.frontends.python.values.emitter import Emitter
from fmatic.frontends.python.values.kinds import (
    Array,
    Container,
    Counted,
    MaybeNone,
    Method,
    Records,
    Scalar,
    definite,
    is_constant,
    is_sequence,
    python_int,
)
from fmatic.frontends.python.values.scalars import static_int
from fmatic.ir import ops
from fmatic.ir.core import FALSE, TRUE, Value
from fmatic.late import Late

if TYPE_CHECKING:
    from fmatic.frontends.python.containers import functions as containers
    from fmatic.frontends.python.syntax.expressions import Expressions
else:
    containers = Late("fmatic.frontends.python.containers.functions")

_IN_RANGE = Written("containers.lists", "is_in_range")
_ORDERS = (ast.Lt, ast.LtE, ast.Gt, ast.GtE)


def operate(frame: Expressions, op: ast.AST, values: Sequence[object]) -> object:
    """`NotImplemented` where the operands are to be taken as numbers and arrays after all."""
    if any(isinstance(x, Records) for x in values):
        raise BadType("records take no operator", advice="Take their fields.")
    if any(isinstance(x, MaybeNone) for x in values):
        return _of_optionals(frame, op, values)
    if any(map(is_sequence, values)) or not all(map(is_constant, values)):
        result = _overloaded(frame, op, *values)
        if result is not NotImplemented:
            return result
    if isinstance(op, ast.MatMult) or any(isinstance(x, Array) for x in values):
        return NotImplemented
    if any(isinstance(x, Container) or _is_counted_list(frame.e, x) for x in values):
        return _of_containers(frame, op, values)
    return _of_sequences(frame, op, values) if any(map(is_sequence, values)) else NotImplemented


def _is_counted_list(e: Emitter, value: object) -> bool:
    return isinstance(value, Counted) and bool(e.lessons.origin(value))


def _of_optionals(frame: Expressions, op: ast.AST, values: Sequence[object]) -> object:
    if not isinstance(op, (ast.Eq, ast.NotEq)):
        return frame.operate(op, *(definite(frame.e, x) for x in values))
    maybe, other = sorted(values, key=lambda x: not isinstance(x, MaybeNone))
    assert isinstance(maybe, MaybeNone)
    arms = (partial(frame.operate, op, x, other) for x in (maybe.value, None))
    return frame.choose(maybe.is_given, *arms)


def _overloaded(frame: Expressions, op: ast.AST, first: object, *others: object) -> object:
    name = special_name(op)
    result = frame.special(first, f"__{name}__", *others)
    for other in others if result is NotImplemented else ():
        # NumPy's own operands would rather take a named tuple for an array.
        is_numpy = isinstance(first, (Array, np.generic)) or (
            isinstance(first, Scalar) and not first.weak
        )
        if name in REFLECTED and isinstance(first, tuple) and isinstance(first, type(other)):
            break  # a tuple's own comparison answers
        if not is_numpy or getattr(other, "__array_ufunc__", ...) is None:
            result = frame.special(other, f"__{REFLECTED.get(name, 'r' + name)}__", first)
    return result


def _of_containers(frame: Expressions, op: ast.AST, values: Sequence[object]) -> object:
    name = "equal" if isinstance(op, ast.NotEq) else OPERATORS[type(op)][0]
    result = containers.operator(frame.calls, name, values[0], values[-1])
    return python_bool(frame.negated(frame.holds(result))) if isinstance(op, ast.NotEq) else result


def _of_sequences(frame: Expressions, op: ast.AST, values: Sequence[object]) -> object:
    calls, (name, function) = frame.calls, OPERATORS[type(op)]
    a, b = values[0], values[-1]
    if name == "multiply" and is_sequence(a) != is_sequence(b):
        items, times = (a, b) if is_sequence(a) else (b, a)
        assert is_sequence(items)
        known = partial(_repeated, frame.e, items, times)
        if isinstance(items, tuple):
            return known()
        return calls.new_list(
            calls.early_or_late(known, partial(_of_containers, frame, op, values))
        )
    if is_sequence(a) and is_sequence(b) and isinstance(a, list) == isinstance(b, list):
        if name == "add":
            return calls.new_list(limited(function(a, b)))
        if isinstance(op, _ORDERS):
            return python_bool(_precedes(frame, op, a, b))
    if not isinstance(op, (ast.Eq, ast.NotEq)):
        raise BadType(f"a tuple or list has no `{name}`", advice="Use `np.array`.")
    is_equal = equal(frame, a, b)
    return python_bool(is_equal if name == "equal" else frame.negated(is_equal))


def _repeated(e: Emitter, items: Sequence[object], times: object) -> object:
    count = static_int(e, times, "the count of a tuple's repetition")
    if is_huge("multiply", [items, count]):
        error = NeedsValues("this tuple is too long", advice="Use `np.full`.")
        error.is_hopeless = True
        raise error
    return limited(items * count)  # type: ignore[operator]


def equal(frame: Expressions, a: object, b: object) -> Value:
    if not (is_sequence(a) or is_sequence(b)) or any(
        isinstance(x, (Container, MaybeNone)) for x in (a, b)
    ):
        return condition(frame.e, frame.operate(ast.Eq(), a, b))
    if not (is_sequence(a) and is_sequence(b) and len(a) == len(b)):
        return FALSE
    is_alike = isinstance(a, list) == isinstance(b, list)
    return joined(frame.e, ops.AND, map(partial(equal, frame), a, b)) if is_alike else FALSE


def _precedes(frame: Expressions, op: ast.AST, a: Sequence[object], b: Sequence[object]) -> Value:
    """The first items that differ decide, or else the lengths."""
    e = frame.e
    answer: Value = TRUE if OPERATORS[type(op)][1](len(a), len(b)) else FALSE
    for x, y in reversed(list(zip(a, b, strict=False))):
        strictly = ast.Lt() if isinstance(op, (ast.Lt, ast.LtE)) else ast.Gt()
        tie = joined(e, ops.AND, [answer] if answer is FALSE else [equal(frame, x, y), answer])
        answer = joined(e, ops.OR, [condition(e, frame.operate(strictly, x, y)), tie])
    return answer


def contains(frame: Expressions, items: object, item: object) -> Value:
    e, items = frame.e, definite(frame.e, items)
    if (answer := frame.special(items, "__contains__", item)) is not NotImplemented:
        return frame.holds(answer)
    if isinstance(items, Container):
        return frame.holds(containers.contains(frame.calls, items, item))

    def known() -> object:
        return python_bool(joined(e, ops.OR, [equal(frame, item, x) for x in items_of(e, items)]))

    if is_sequence(items):
        return condition(e, known())
    if isinstance(items, Counted) and items.progression:
        terms = map(python_int, (items.count, *items.progression))
        return frame.holds(frame.calls.call(Method(_IN_RANGE, item, "in"), list(terms), {}))
    return condition(
        e, frame.calls.early_or_late(known, partial(containers.contains, frame.calls, items, item))
    )


def joined(e: Emitter, code: ops.Opcode, tests: Iterable[Value]) -> Value:
    neutral, decisive = (TRUE, FALSE) if code is ops.AND else (FALSE, TRUE)
    open_tests = [test for test in tests if test is not neutral]
    if decisive in open_tests or not open_tests:
        return decisive if open_tests else neutral
    return reduce(partial(e.apply, code), open_tests)
