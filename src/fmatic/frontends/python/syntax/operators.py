"""Python's operators by name, and how much is computed with them while compiling."""

from __future__ import annotations

import ast
import math
import operator
from collections.abc import Callable, Sequence
from enum import Enum
from types import FunctionType
from typing import TypeVar

import numpy as np

from fmatic.frontends.python.python_builtins import MOST_UNROLLED
from fmatic.frontends.python.values.kinds import is_sequence
from fmatic.ir.errors import CompileError

# NumPy's name for each operator, and Python's function.
OPERATORS: dict[type[ast.AST], tuple[str, Callable[..., object]]] = {
    ast.Add: ("add", operator.add),
    ast.Sub: ("subtract", operator.sub),
    ast.Mult: ("multiply", operator.mul),
    ast.Div: ("divide", operator.truediv),
    ast.FloorDiv: ("floor_divide", operator.floordiv),
    ast.Mod: ("remainder", operator.mod),
    ast.Pow: ("power", operator.pow),
    ast.LShift: ("left_shift", operator.lshift),
    ast.RShift: ("right_shift", operator.rshift),
    ast.BitAnd: ("bitwise_and", operator.and_),
    ast.BitOr: ("bitwise_or", operator.or_),
    ast.BitXor: ("bitwise_xor", operator.xor),
    ast.USub: ("negative", operator.neg),
    ast.UAdd: ("positive", operator.pos),
    ast.Invert: ("invert", operator.invert),
    ast.Eq: ("equal", operator.eq),
    ast.NotEq: ("not_equal", operator.ne),
    ast.Lt: ("less", operator.lt),
    ast.LtE: ("less_equal", operator.le),
    ast.Gt: ("greater", operator.gt),
    ast.GtE: ("greater_equal", operator.ge),
}
# The right operand's method for each comparison. For arithmetic it has an `r` in front.
REFLECTED = {"eq": "eq", "ne": "ne", "lt": "gt", "le": "ge", "gt": "lt", "ge": "le"}
# The built-in functions that ask their argument's class.
BY_METHOD = [(f, f"__{f.__name__}__") for f in (abs, bool, complex, float, int, len, round)]

_MOST_ITEMS = 50_000  # of a tuple, list or text
_MOST_BITS = 4096  # of an integer that is computed while compiling
_COMBINATORIAL = (math.factorial, math.comb, math.perm)

Items = TypeVar("Items")


def special_name(op: ast.AST) -> str:
    """Of an operator's method, without its underscores."""
    return "matmul" if isinstance(op, ast.MatMult) else OPERATORS[type(op)][1].__name__.rstrip("_")


def special_method(owner: object, name: str) -> FunctionType | None:
    """One that the class of `owner` defines in Python. An enumeration counts as its numbers."""
    method = getattr(type(owner), name, None)
    return method if isinstance(method, FunctionType) and not isinstance(owner, Enum) else None


def folded(function: Callable[..., object], *values: object, **named: object) -> object:
    """What Python makes of a call, or `NotImplemented` if it would raise or warn."""
    try:
        with np.errstate(all="raise"):
            result = function(*values, **named)
    except (ArithmeticError, TypeError, ValueError):
        return NotImplemented
    return NotImplemented if isinstance(result, np.ndarray) else result


def is_huge(name: str, values: Sequence[object]) -> bool:
    """Whether the operator `name` would make too large an integer, text or list."""
    numbers = [int(x) for x in values if isinstance(x, (int, np.integer))]
    lengths = [len(x) for x in values if isinstance(x, (str, bytes, tuple, list))]
    if lengths and name == "multiply":
        return max(numbers, default=0) > MOST_UNROLLED or math.prod(numbers + lengths) > _MOST_ITEMS
    if lengths or not all(isinstance(x, int) for x in values) or len(numbers) < 2:
        return name == "add" and sum(lengths) > _MOST_ITEMS
    bits = numbers[0].bit_length() if abs(numbers[0]) > 1 or name != "power" else 0
    growth = {"power": bits * numbers[1], "left_shift": numbers[1], "multiply": bits}
    return growth.get(name, 0) > _MOST_BITS


def is_slow_call(function: object, arguments: Sequence[object]) -> bool:
    """Whether it would take Python long to call a function on numbers with these."""
    if function is round:
        return any(isinstance(x, int) and x < -_MOST_BITS for x in arguments[1:])
    counts = [int(x) for x in arguments if isinstance(x, (int, np.integer))]
    return function in _COMBINATORIAL and min(counts, default=0) > _MOST_BITS


def limited(items: Items) -> Items:
    """A tuple or list, unless it has too many items at all its depths, as doubling soon gives."""
    count, pending = 0, [items] if is_sequence(items) else []
    while pending:
        level = pending.pop()
        count += len(level)
        if count > _MOST_ITEMS:
            raise CompileError(f"this has over {_MOST_ITEMS:,} items", advice="Use an array.")
        pending += filter(is_sequence, level)
    return items
