"""Bounds the work of a call by its sizes, to tell whether releasing the GIL is worth its cost."""

from __future__ import annotations

from fmatic.ir import ops
from fmatic.ir.core import Region, Value, known_int
from fmatic.ir.signature import Program, Size, product, total

_MOST_BOUNDS = 8  # steps of arithmetic behind one loop's count

# Operations whose result is no larger in magnitude than their operands' sum, or than the first.
_SUMS = {ops.ADD, ops.SUB, ops.SMIN, ops.SMAX, ops.UMIN, ops.UMAX, ops.SELECT}
_SHRINKING = {ops.SDIV, ops.SREM, ops.ASHR, ops.SEXT, ops.NARROW}


class _Unbounded(Exception):
    """The work depends on the data."""


def work_bound(program: Program) -> Size | None:
    function = program.module.functions[program.signature.name]
    names = program.signature.names
    bounds: dict[Value, Size] = dict(zip(function.params[::-1], names[::-1], strict=False))
    terms: list[Size] = []
    pending: list[tuple[Region, Size]] = [(function.body, 1)]
    try:
        while pending:
            region, runs = pending.pop()
            terms.append(product(runs, len(region.ops)))
            for op in region.ops:
                if op.code is ops.LOOP or op.code is ops.CALL:
                    raise _Unbounded
                count: Size = 1
                if op.code is ops.FOR:
                    count = _magnitude(op.operands[0], bounds, _MOST_BOUNDS)
                    bounds[op.regions[0].params[0]] = count
                pending += [(inner, product(runs, count)) for inner in op.regions]
    except _Unbounded:
        return None
    return total(terms)


def _magnitude(value: Value, bounds: dict[Value, Size], depth: int) -> Size:
    if value in bounds:
        return bounds[value]
    if (known := known_int(value)) is not None:
        return abs(known)
    if not value.type.is_int:
        return 1  # a condition
    op = value.op
    if op is None or not depth or not (op.code is ops.MUL or op.code in _SUMS | _SHRINKING):
        raise _Unbounded
    operands = op.operands[:1] if op.code in _SHRINKING else op.operands
    parts = [_magnitude(operand, bounds, depth - 1) for operand in operands]
    bounds[value] = product(*parts) if op.code is ops.MUL else total(parts)
    return bounds[value]
