"""Turns `if x > m: m = x` into a reduction by a maximum, and likewise a minimum.

For floats, the comparison passes over a NaN in `x`, so that is first replaced by an infinity. It
also keeps the first of two zeros, so their signs must not matter, or must all be positive.
"""

from __future__ import annotations

from collections import Counter
from math import copysign, inf

from fmatic.ir import ops
from fmatic.ir.core import Constant, Flags, Function, Op, Value, constant
from fmatic.opt.loops.editing import before
from fmatic.opt.loops.survey import most_trips

_FEW_TRIPS = 16  # such a loop gets no lanes of its own, and a select is the cheaper

# For each comparison, what gives the lesser and the greater of its operands.
_EXTREMES = {
    ops.FLT: (ops.FMIN, ops.FMAX),
    ops.SLT: (ops.SMIN, ops.SMAX),
    ops.SLE: (ops.SMIN, ops.SMAX),
    ops.ULT: (ops.UMIN, ops.UMAX),
    ops.ULE: (ops.UMIN, ops.UMAX),
}


def find_extremes(function: Function) -> bool:
    uses = Counter(value for op in function.body.walk() for value in op.operands)
    loops = [op for op in function.body.walk() if op.code is ops.FOR]
    first = {
        param: initial
        for loop in loops
        for param, initial in zip(loop.regions[0].params[1:], loop.operands[1:], strict=True)
    }
    later = {
        param: (loop, value)
        for loop in loops
        if loop.regions[0].ops[-1].code is ops.YIELD
        for param, value in zip(
            loop.regions[0].params[1:], loop.regions[0].ops[-1].operands, strict=True
        )
    }
    changed = False
    for best, (loop, value) in later.items():
        select = value.op
        if select is None or select.code is not ops.SELECT or most_trips(loop) <= _FEW_TRIPS:
            continue
        if (uses[best], uses[value], uses[select.operands[0]]) == (2, 1, 1):
            changed |= _rewrite(loop, select, best, _starts_unsigned(best, first, later))
    return changed


def _starts_unsigned(
    best: Value, first: dict[Value, Value], later: dict[Value, tuple[Op, Value]]
) -> bool:
    """Whether `best` starts from a positive number, perhaps carried by the loops around its own."""
    while (start := first[best]) in later:
        inner, slot = later[best][0], later[best][0].regions[0].params.index(best) - 1
        if later[start][1] is not inner.results[slot]:
            return False
        best = start
    return isinstance(start, Constant) and copysign(1, start.values[0]) > 0


def _rewrite(loop: Op, select: Op, best: Value, starts_unsigned: bool) -> bool:
    test, chosen = select.operands[0].op, select.operands[1:]
    if test is None or test.code not in _EXTREMES or set(test.operands) != set(chosen):
        return False
    if best not in chosen or chosen[0] is chosen[1] or best.type.lanes > 1:
        return False
    new = chosen[0] if chosen[1] is best else chosen[1]
    greatest = chosen[0] is test.operands[1]
    if test.code is ops.FLT:
        unsigned = starts_unsigned and new.op is not None and new.op.code is ops.FABS
        if chosen[1] is not best or not (unsigned or test.flags & Flags.NSZ):
            return False
        with before(loop.regions[0], select) as builder:
            worst = constant(new.type, -inf if greatest else inf)
            counts = builder.apply(ops.FLT, *((worst, new) if greatest else (new, worst)))
            new = builder.apply(ops.SELECT, counts, new, worst)
    select.code, select.operands = _EXTREMES[test.code][greatest], (best, new)
    return True
