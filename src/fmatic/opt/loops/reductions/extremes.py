"""Min/max idiom recognition: turns a comparison and an assignment into a reduction.

    for x in xs:          →   for x in xs:
        if x > m: m = x           m = max(m, x)

For floats, the comparison passes over a NaN in `x`, so that is first replaced by an infinity. It
also keeps the first of two zeros, so their signs must not matter, or must all be positive.
C's `fmax` is the same with a test for a NaN in front, and may give either zero.
"""

from __future__ import annotations

from collections import Counter
from math import copysign, inf, isnan

from fmatic.ir import ops
from fmatic.ir.clone import Cloner
from fmatic.ir.core import Constant, Flags, Function, Op, Region, Value, constant
from fmatic.opt.loops.editing import before, choose, fill, instead_of, mark_cold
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
    loops = [op for op in function.body.walk() if op.code is ops.FOR and not op.attr.cold]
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
    homes = {op: region for region in _regions(function) for op in region.ops if op.regions}
    changed = False
    for best, (loop, value) in later.items():
        select = value.op
        if select is None or select.code is not ops.SELECT or most_trips(loop) <= _FEW_TRIPS:
            continue
        start = _start(best, first, later)
        if uses[value] == 1 and (found := _passing_nans(select, best, uses)):
            if start is None:
                start = -1.0  # a number, whose sign is not known
                _unless_nan(first[best], loop, homes)
            _reduce(loop, select, best, *found, start)
            changed = True
        elif (uses[best], uses[value], uses[select.operands[0]]) == (2, 1, 1):
            changed |= _rewrite(loop, select, best, start)
    return changed


def _regions(function: Function) -> list[Region]:
    return [function.body, *(region for op in function.body.walk() for region in op.regions)]


def _unless_nan(start: Value, loop: Op, homes: dict[Op, Region]) -> None:
    """Leaves a start that is NaN to a plain copy of the loop."""
    with instead_of(homes[loop], loop) as builder:
        plain, homes[loop] = choose(builder, builder.apply(ops.FNE, start, start), loop)
        fill(plain, Cloner().op(loop))
        mark_cold(plain.ops)
        fill(homes[loop], loop)


def _start(
    best: Value, first: dict[Value, Value], later: dict[Value, tuple[Op, Value]]
) -> float | None:
    """The number that `best` starts from, perhaps carried by the loops around its own."""
    while (start := first[best]) in later:
        inner, slot = later[best][0], later[best][0].regions[0].params.index(best) - 1
        if later[start][1] is not inner.results[slot]:
            return None
        best = start
    return start.values[0] if isinstance(start, Constant) and not isnan(start.values[0]) else None


def _extreme(select: Op | None, best: Value) -> tuple[Op, Value, bool] | None:
    """If it picks by comparing `best` with a new value: the test, that value, and whether the
    greater wins."""
    if select is None or select.code is not ops.SELECT or best.type.lanes > 1:
        return None
    test, chosen = select.operands[0].op, select.operands[1:]
    if test is None or test.code not in _EXTREMES or set(test.operands) != set(chosen):
        return None
    if best not in chosen or chosen[0] is chosen[1]:
        return None
    return test, chosen[0] if chosen[1] is best else chosen[1], chosen[0] is test.operands[1]


def _passing_nans(select: Op, best: Value, uses: Counter[Value]) -> tuple[Op, Value, bool] | None:
    """`b if isnan(a) else (b if b > a else a)`, where nothing else reads `best`."""
    is_nan, b, inner = select.operands
    found = _extreme(inner.op, best)
    if found is None or inner.op is None or is_nan.op is None or is_nan.op.code is not ops.FNE:
        return None
    a = inner.op.operands[2]
    fits = is_nan.op.operands == (a, a) and inner.op.operands[1] is b
    alone = uses[is_nan] == uses[inner] == uses[found[0].result] == 1
    return found if fits and alone and uses[best] == (4 if a is best else 3) else None


def _is_unsigned(new: Value, start: float | None) -> bool:
    is_size = new.op is not None and new.op.code is ops.FABS
    return is_size and start is not None and copysign(1, start) > 0


def _rewrite(loop: Op, select: Op, best: Value, start: float | None) -> bool:
    found = _extreme(select, best)
    if found is None:
        return False
    test, new, _ = found
    if test.code is ops.FLT:
        any_zero = _is_unsigned(new, start) or test.flags & Flags.NSZ
        if select.operands[2] is not best or not any_zero:
            return False
    _reduce(loop, select, best, *found, start)
    return True


def _reduce(
    loop: Op, select: Op, best: Value, test: Op, new: Value, greatest: bool, start: float | None
) -> None:
    if test.code is ops.FLT:
        select.flags |= Flags.NSZ if _is_unsigned(new, start) else test.flags & Flags.NSZ
        if start is not None or test.flags & Flags.NNAN:
            select.flags |= Flags.NNAN
    if test.code is ops.FLT and not test.flags & Flags.NNAN:
        with before(loop.regions[0], select) as builder:
            worst = constant(new.type, -inf if greatest else inf)
            counts = builder.apply(ops.FLT, *((worst, new) if greatest else (new, worst)))
            new = builder.apply(ops.SELECT, counts, new, worst)
    select.code, select.operands = _EXTREMES[test.code][greatest], (best, new)
