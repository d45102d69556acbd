"""Counts and sizes as formulas of the parameters, which the host works out before a launch."""

from __future__ import annotations

from collections.abc import Iterator

from fmatic.ir import ops
from fmatic.ir.core import Function, Value, known_int
from fmatic.ir.signature import Derived, Size, product

_MOST_STEPS = 200  # in a formula, whose shared parts count each time
_OPERATORS = {ops.ADD: "+", ops.SUB: "-", ops.MUL: "*", ops.SMIN: "min", ops.SMAX: "max"}
_BY_NUMBERS = (ops.SHL, ops.ASHR, ops.SDIV)


def size_of(value: Value, function: Function) -> Size | None:
    return _size_of(value, function, iter(range(_MOST_STEPS)))


def _size_of(value: Value, function: Function, steps: Iterator[int]) -> Size | None:
    op = value.op
    if op is None:
        return str(function.params.index(value)) if value in function.params else known_int(value)
    if next(steps, None) is None or op.code not in (*_OPERATORS, *_BY_NUMBERS, ops.SEXT):
        return None
    sizes = [_size_of(operand, function, steps) for operand in op.operands]
    left, right = sizes[0], sizes[-1]
    if left is None or right is None:
        return None
    if op.code is ops.SEXT:
        return left if op.operands[0].type.is_int else None
    if op.code in _OPERATORS:
        return Derived(_OPERATORS[op.code], left, right)
    if op.code is ops.SDIV and _is_positive(op.operands[1]):  # it rounds towards zero
        above, below = (Derived("max", x, 0) for x in (left, Derived("-", 0, left)))
        if _is_positive(op.operands[0], least=0):
            return Derived("//", left, right)
        return Derived("-", Derived("//", above, right), Derived("//", below, right))
    if not isinstance(right, int) or right <= 0:
        return None
    power = 1 << right % 64
    return product(left, power) if op.code is ops.SHL else Derived("//", left, power)


def _is_positive(value: Value, least: int = 1) -> bool:
    op, known = value.op, known_int(value)
    if op is None:
        return known is not None and known >= least
    if op.code is ops.ADD and not least and known_int(op.operands[1]) == -1:
        return _is_positive(op.operands[0])
    positives = (_is_positive(operand, least) for operand in op.operands)
    return (
        any(positives) if op.code is ops.SMAX else op.code in (ops.ADD, ops.MUL) and all(positives)
    )


def ceiling(size: Size, divisor: int) -> Size:
    if divisor == 1:
        return size
    if isinstance(size, int):
        return -(-size // divisor)
    return Derived("//", Derived("+", size, divisor - 1), divisor)
