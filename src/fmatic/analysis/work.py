"""How much a function or a loop does, roughly: enough to tell long calls from short ones.

The unit is one simple operation in a loop that vectorises well.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

from fmatic.ir import ops
from fmatic.ir.core import Op, Region, Value, known_int
from fmatic.ir.signature import Program, Size, product, total

THREADED_WORK = 12_000_000  # even at the peak rate, longer than it takes to wake a thread
GUESSED_COUNT = 16  # of a loop whose count depends on the data

_WEIGHTS = {
    ops.STORE: 16,
    ops.FDIV: 16,
    ops.SQRT: 16,
    ops.SDIV: 64,
    ops.SREM: 64,
    ops.IF: 16,
    ops.JUMP: 64,
    ops.MATH: 64,
}
_MOST_STEPS = 8  # of arithmetic behind one loop's count

# Operations whose result is no larger in magnitude than their operands' sum, or than the first.
_SUMS = {ops.ADD, ops.SUB, ops.SMIN, ops.SMAX, ops.UMIN, ops.UMAX, ops.SELECT}
_SHRINKING = {ops.SDIV, ops.SREM, ops.ASHR, ops.SEXT, ops.NARROW}


class Work(NamedTuple):
    size: Size
    is_bound: bool  # no count was guessed


def region_work(top: Region, count: Callable[[Op], Size | None]) -> Work:
    """`count` gives that of a `for`, if it is known. It is asked of outer loops first."""
    terms: list[Size] = []
    is_bound = True
    pending: list[tuple[Region, Size]] = [(top, 1)]
    while pending:
        region, runs = pending.pop()
        weight = 0
        for op in region.ops:
            weight += _WEIGHTS.get(op.code, 1)
            if op.regions or op.code is ops.CALL:
                repeats = 1 if op.code in (ops.IF, ops.BLOCK) else None
                known = count(op) if op.code is ops.FOR else repeats
                is_bound &= known is not None
                inner_runs = product(runs, GUESSED_COUNT if known is None else known)
                pending += [(inner, inner_runs) for inner in op.regions]
        terms.append(product(runs, weight))
    return Work(total(terms), is_bound)


def work_of(program: Program) -> Work:
    """Of one call, in terms of the signature's names."""
    function = program.module.functions[program.signature.name]
    names = program.signature.names
    bounds: dict[Value, Size | None] = dict(zip(function.params[::-1], names[::-1], strict=False))

    def count(loop: Op) -> Size | None:
        bound = _magnitude(loop.operands[0], bounds, _MOST_STEPS)
        bounds[loop.regions[0].params[0]] = bound
        return bound

    return region_work(function.body, count)


def _magnitude(value: Value, bounds: dict[Value, Size | None], steps: int) -> Size | None:
    if value in bounds:
        return bounds[value]
    if (known := known_int(value)) is not None:
        return abs(known)
    if not value.type.is_int:
        return 1  # a condition
    op = value.op
    if op is None or not steps or not (op.code is ops.MUL or op.code in _SUMS | _SHRINKING):
        return None
    operands = op.operands[:1] if op.code in _SHRINKING else op.operands
    found = [_magnitude(operand, bounds, steps - 1) for operand in operands]
    parts = [part for part in found if part is not None]
    bounds[value] = None
    if parts == found:
        bounds[value] = product(*parts) if op.code is ops.MUL else total(parts)
    return bounds[value]
