"""Loop unswitching: clears branches from between the loops of a nest.

for i in range(n):         if up:
    if up: x[i] += 1   →       for i in range(n): x[i] += 1
    else: x[i] -= 1        else:
                               for i in range(n): x[i] -= 1
"""

from __future__ import annotations

from fmatic.analysis.dependence import Dependences
from fmatic.analysis.nesting import walk
from fmatic.analysis.ranges import ONE, Ranges
from fmatic.ir import ops
from fmatic.ir.clone import Cloner
from fmatic.ir.core import Function, Op, Region, Value, known_int
from fmatic.opt.loops.editing import choose, fill, instead_of, mark_cold, splice, substitute
from fmatic.opt.loops.rounds import transform_loops
from fmatic.opt.loops.structure import is_loop, is_pure

_ROUNDS = 3  # so a loop becomes at most eight
_MOST_COPIED = 160


def drop_entry_tests(function: Function) -> bool:
    """Removes `if count > 0` from around a `for`, which makes that test itself."""
    ranges = Dependences(function).ranges
    values: dict[Value, Value] = {}
    found = [op for op in function.body.walk() if op.code is ops.IF]
    changed = False
    for branch in found:
        for holds, (arm, other) in ((True, branch.regions), (False, branch.regions[::-1])):
            loop = _lone_loop(arm, other)
            if loop is not None and _asks_whether_it_runs(branch, holds, loop, ranges):
                with instead_of(ranges.nesting.home[branch], branch) as builder:
                    values.update(zip(branch.results, splice(builder, arm, ()), strict=True))
                changed = True
                break
    substitute(function.body.ops, values)
    return changed


def _lone_loop(arm: Region, other: Region) -> Op | None:
    """The `for` in `arm`, if without an iteration of it `arm` does just what `other` does."""
    effects = [op for op in arm.ops if not is_pure(op)]
    if [op.code for op in (*effects, *other.ops)] != [ops.FOR, ops.YIELD, ops.YIELD]:
        return None
    loop, end = effects
    initial = dict(zip(loop.results, loop.operands[1:], strict=True))
    return loop if tuple(initial.get(v, v) for v in end.operands) == other.ops[0].operands else None


def _asks_whether_it_runs(branch: Op, holds: bool, loop: Op, ranges: Ranges) -> bool:
    """Whether the count is not positive where the condition is not `holds`.

    The count may have been simplified by what the condition says, so it must be the very form.
    """
    excess = ranges.forms.integer(loop.operands[0]).scaled(-1)
    if any(ranges.nesting.inside(value, branch) for value in excess.atoms()):
        return False
    return excess in ranges.implied(branch.operands[0], not holds) and not _may_wrap(loop)


def _may_wrap(loop: Op) -> bool:
    """Narrow arithmetic keeps its promise not to wrap only where the program really does it."""
    count = loop.operands[0]
    while count.op is not None and count.op.code is ops.SEXT:
        count = count.op.operands[0]
    return count.type.bits < 64 and count.op is not None and is_pure(count.op)


def unswitch(function: Function) -> bool:
    """Moves branches on conditions that a nest does not change out of it, by copying the nest."""
    return transform_loops(function, _unswitch, _ROUNDS, copies=True)


def _unswitch(loop: Op, analysis: Dependences) -> bool:
    for branch in loop.regions[0].walk():
        if branch.code is not ops.IF or known_int(branch.operands[0]) is not None:
            continue
        if not analysis.nesting.inside(branch.operands[0], loop) and _is_cheap(
            loop, branch.operands[0]
        ):
            break
    else:
        return False
    condition = branch.operands[0]
    idle = [_skips_loops(branch, holds, analysis.ranges) for holds in (True, False)]
    with instead_of(analysis.nesting.home[loop], loop) as builder:
        arms = choose(builder, condition, loop)
        for side, copy in enumerate((loop, Cloner().op(loop))):
            fill(arms[side], copy)
            _take_side(copy, condition, side)
            if idle[side]:
                mark_cold([copy])
    return True


def _is_cheap(loop: Op, condition: Value) -> bool:
    """Whether all that both copies would get is a little code, and the loops around the branch."""
    shared, pending = 0, list(loop.regions[0].ops)
    while pending:
        op = pending.pop()
        if _branches_on(op, condition):
            continue
        if is_loop(op) and not any(_branches_on(inner, condition) for inner in walk([op])):
            return False
        shared += 1
        pending += [inner for region in op.regions for inner in region.ops]
    return shared <= _MOST_COPIED


def _branches_on(op: Op, condition: Value) -> bool:
    return op.code is ops.IF and op.operands[0] is condition


def _skips_loops(branch: Op, holds: bool, ranges: Ranges) -> bool:
    """Whether this side is taken only where a loop on the other would have had nothing to do."""
    facts = ranges.implied(branch.operands[0], not holds)
    other = branch.regions[holds]
    return any(op.code is ops.FOR and ranges.count(op) - ONE in facts for op in other.walk())


def _take_side(loop: Op, condition: Value, side: int) -> None:
    values: dict[Value, Value] = {}
    pending = list(loop.regions)
    while pending:
        region = pending.pop()
        rest, region.ops = region.ops[::-1], []
        while rest:
            op = rest.pop()
            if not _branches_on(op, condition):
                region.ops.append(op)
                pending += op.regions
            elif (arm := op.regions[side].ops)[-1].code is ops.YIELD:
                values.update(zip(op.results, arm[-1].operands, strict=True))
                rest += arm[-2::-1]
            else:
                rest = arm[::-1]
    substitute([loop], values)
