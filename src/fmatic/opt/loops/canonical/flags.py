"""Takes out of a loop the flags that it carries, where they follow from something else.

One that only marks the first iteration goes by loop peeling:

    first = True                        y[0] = x[0]
    for i in range(n):             →    for i in range(1, n):
        y[i] = x[i] if first else ...       y[i] = ...
        first = False

One that is set with a new minimum or maximum is found afterwards, so that this can be a reduction:

    for x in xs:                        for x in xs:
        if x < m: m = x; found = True  →    if x < m: m = x
                                        found |= m < m_before

The Python front end has such a flag for a number that starts as Python's and becomes NumPy's.
"""

from __future__ import annotations

from collections import Counter

from fmatic.analysis.nesting import escapes, falls_through
from fmatic.ir import ops
from fmatic.ir.builder import Builder
from fmatic.ir.core import FALSE, TRUE, Function, Op, Region, Value, i64
from fmatic.ir.types import BOOL
from fmatic.opt.loops.editing import choose, instead_of, paste, splice, take_results
from fmatic.opt.loops.structure import has_loops, size

_LARGEST_BODY = 200
_OPPOSITES = {ops.SLT: ops.SLE, ops.ULT: ops.ULE}  # with the operands exchanged
_STRICT_ORDERS = (ops.FLT, *_OPPOSITES)


def remove_flags(function: Function) -> bool:
    uses = Counter(value for op in function.body.walk() for value in op.operands)
    regions = [function.body, *(region for op in function.body.walk() for region in op.regions)]
    loops = [(region, op) for region in regions for op in region.ops if op.code is ops.FOR]
    changed = False
    for region, loop in loops:
        if any(x.type is BOOL for x in loop.results) and falls_through(loop.regions[0]):
            changed |= _find_afterwards(region, loop, uses) or _peel(region, loop, uses)
    return changed


def _peel(region: Region, loop: Op, uses: Counter[Value]) -> bool:
    body = loop.regions[0]
    carried = zip(body.params[1:], body.ops[-1].operands, strict=True)
    if not any(later in (TRUE, FALSE) and uses[param] for param, later in carried):
        return False
    if has_loops(body) or escapes(body.ops) or size(body.ops) > _LARGEST_BODY:
        return False
    count, *initial = loop.operands
    with instead_of(region, loop) as outside:
        runs, skipped = choose(outside, outside.integer(ops.SLT, 0, count), loop)
        Builder(skipped).yield_(*initial)
        b = Builder(runs, loop.location)
        rest = b.for_(b.sub(count, 1), paste(b, body, [i64(0), *initial]), loop.attr)
        with b.inside(rest.regions[0]) as (index, *values):
            b.yield_(*splice(b, body, [b.add(index, 1), *values]))
        b.yield_(*rest.results)
    return True


def _find_afterwards(region: Region, loop: Op, uses: Counter[Value]) -> bool:
    body = loop.regions[0]
    params, later, initial = body.params[1:], body.ops[-1].operands, loop.operands[1:]
    flags: dict[int, tuple[Op, int]] = {}  # the test that sets each, and where its extreme is
    for place, (best, value) in enumerate(zip(params, later, strict=True)):
        test = _improvement(value.op, best)
        for slot, flag in enumerate(params) if test else ():
            if (
                test
                and uses[flag] == uses[later[slot]] == 1
                and _is_set_by(test, flag, later[slot])
            ):
                flags[slot] = test, place
    if not flags:
        return False
    with instead_of(region, loop) as b:
        whole = b.block()
        take_results(whole, loop)
        with b.inside(whole.regions[0]):
            b.region.ops.append(loop)
            results = list(loop.results)
            for slot, (test, place) in flags.items():
                ends = [
                    initial[place] if x is params[place] else results[place] for x in test.operands
                ]
                moved = b.apply(test.code, *ends)
                is_set = (op := later[slot].op) is not None and op.code is ops.OR
                results[slot] = b.apply(ops.SELECT, moved, TRUE if is_set else FALSE, initial[slot])
            b.yield_(*results)
    return True


def _improvement(choice: Op | None, best: Value) -> Op | None:
    """The test, if `choice` replaces `best` by a value that is strictly less, or greater."""
    if choice is None or choice.code is not ops.SELECT or choice.operands[2] is not best:
        return None
    test = choice.operands[0].op
    is_strict = test is not None and test.code in _STRICT_ORDERS
    return test if test and is_strict and {*test.operands} == {*choice.operands[1:]} else None


def _is_set_by(test: Op, flag: Value, later: Value) -> bool:
    """Whether `later` is `flag or test`, or `flag and not test`."""
    op = later.op
    if op is None or op.code not in (ops.OR, ops.AND) or flag not in op.operands:
        return False
    other = op.operands[op.operands[0] is flag]
    if op.code is ops.OR or other.op is None:
        return op.code is ops.OR and other is test.result
    if other.op.code is ops.XOR:
        return other.op.operands == (test.result, TRUE)
    return other.op.code is _OPPOSITES.get(test.code) and other.op.operands == test.operands[::-1]
