"""Counted-loop recovery: makes a `for` of a `loop` whose trip count can be worked out on entry.

Its one exit must compare an induction variable with a fixed bound, or wait for `v &= v - 1` to
clear all the bits of `v`.

    i = 0                  →   for _ in range((n + 1) // 2):
    while i < n:                   x[i] = 0; i += 2
        x[i] = 0; i += 2
"""

from __future__ import annotations

from dataclasses import dataclass

from fmatic.analysis.linear import Forms
from fmatic.analysis.nesting import Nesting, escapes, falls_through, walk
from fmatic.analysis.wrapping import Modesty, size_parameters
from fmatic.ir import ops
from fmatic.ir.builder import Builder
from fmatic.ir.clone import Cloner
from fmatic.ir.core import Function, Loop, Op, Region, Value, constant
from fmatic.opt.loops.canonical.inductions import Inductions
from fmatic.opt.loops.canonical.trip_counts import BitTrips, Trips, count_trips
from fmatic.opt.loops.editing import substitute, take_results
from fmatic.opt.loops.structure import has_loops, is_pure, size

_MOST_COPIED = 64  # operations ahead of the test, which run once more after the `for`
_MOST_SHARED = 8  # operations after a branch, which both its arms may get
_DEEPEST_LATCH = 16


def count_loops(function: Function, *, versioned: bool = True) -> None:
    """Works from the inside out, and leaves blocks for `simplify` to clear away.

    With `versioned`, a loop that counts only if its variable does not wrap stays as a fallback.
    """
    trusted = size_parameters(function) | {*Nesting(function).loops}

    def is_granted(value: Value) -> bool:
        return value in trusted or not function.bounds_checked

    _count_in(function.body, _Policy(versioned, Modesty(Forms(), is_granted)))


@dataclass(frozen=True, slots=True)
class _Policy:
    versioned: bool
    modesty: Modesty


def _count_in(region: Region, policy: _Policy) -> None:
    old, region.ops = region.ops, []
    for op in old:
        for inner in op.regions:
            _count_in(inner, policy)
        block = _counted(op, policy) if op.code is ops.LOOP else None
        if block is None:
            region.ops.append(op)
        elif falls_through(block.regions[0]) or _jumps_to(block, [block]):
            region.ops.append(block)
        else:
            region.ops += block.regions[0].ops
            break


def _jumps_to(target: Op, run: list[Op]) -> list[Op]:
    return [op for op in walk(run) if op.code is ops.JUMP and op.attr is target]


@dataclass(frozen=True, slots=True)
class _Parts:
    """A loop's body as `head; if not stay: leave; tail; jump again`."""

    head: list[Op]
    leave: list[Op]
    tail: list[Op]
    again: Op


def _counted(loop: Op, policy: _Policy) -> Op:
    """A block that does what `loop` did, with a `for` if it counts."""
    block = Op(ops.BLOCK, location=loop.location, regions=(Region(),))
    take_results(block, loop)
    body, builder = loop.regions[0], Builder(block.regions[0], loop.location)
    straight = len(_jumps_to(loop, body.ops)) == 1 and _straighten(loop, block)
    if straight and _count(builder, loop, policy):
        return block
    builder.region.ops.append(loop)
    if straight:
        builder.op(ops.UNREACHABLE)
    else:
        builder.yield_(*loop.results)
    return block


def _straighten(loop: Op, block: Op) -> bool:
    """Brings the one jump back to the end of the body. Exits become jumps to `block`."""
    body = loop.regions[0]
    if falls_through(body):
        body.ops[-1] = Op(ops.JUMP, body.ops[-1].operands, attr=block)
    for _ in range(_DEEPEST_LATCH):
        at = next((at for at, op in enumerate(body.ops) if _jumps_to(loop, [op])), None)
        if at is None or body.ops[at].code is not ops.IF:
            return at is not None and body.ops[at].code is ops.JUMP
        branch = body.ops[at]
        if not _absorb_rest(body, at):
            return False
        latch = next(arm for arm in branch.regions if _jumps_to(loop, arm.ops))
        branch.results = ()
        body.ops += latch.ops
        latch.ops = [Op(ops.YIELD)]
    return False


def _absorb_rest(region: Region, at: int) -> bool:
    """Moves all that follows the `if` at `at` into its arms. The region is left with no end."""
    branch, rest = region.ops[at], region.ops[at + 1 :]
    open_arms = list(filter(falls_through, branch.regions))
    if len(open_arms) == 2 and size(rest) > _MOST_SHARED:
        return False
    for arm in open_arms:
        given = dict(zip(branch.results, arm.ops.pop().operands, strict=True))
        arm.ops += map(Cloner(given).op, rest)
    del region.ops[at + 1 :]
    return True


def _count(builder: Builder, loop: Op, policy: _Policy) -> bool:
    body = loop.regions[0]
    exits = [op for op in body.ops[:-1] if escapes([op])]
    if len(exits) != 1 or exits[0].code is not ops.IF:
        return False
    test, again = exits[0], body.ops[-1]
    stays = falls_through(test.regions[0])
    stay, leave = test.regions if stays else test.regions[::-1]
    if falls_through(leave) or not falls_through(stay) or escapes(stay.ops):
        return False
    at = body.ops.index(test)
    substitute(body.ops[at + 1 :], dict(zip(test.results, stay.ops[-1].operands, strict=True)))
    body.ops[at + 1 : at + 1] = stay.ops[:-1]
    stay.ops, test.results = [Op(ops.YIELD)], ()
    parts = _Parts(body.ops[:at], leave.ops, body.ops[at + 1 : -1], again)
    rotated = all(map(is_pure, parts.tail)) and len(parts.tail) <= len(parts.head)
    rotated &= not any(op.code is ops.BUFFER for op in parts.head)
    if not rotated and size(parts.head) > _MOST_COPIED:
        return False
    inductions = Inductions(loop, body.params, loop.operands, again.operands, Forms())
    trips = count_trips(test.operands[0], stays, inductions, int(rotated), policy.modesty)
    if trips is None or (trips.needs_fallback and (has_loops(body) or not policy.versioned)):
        return False
    _emit(builder, loop, parts, trips, rotated=rotated)
    return True


def _emit(
    builder: Builder, loop: Op, parts: _Parts, trips: Trips | BitTrips, *, rotated: bool
) -> None:
    count, exact = trips.build(builder)
    if exact is not None:
        with builder.when(builder.invert(exact)):
            builder.region.ops.append(Cloner().op(loop))
            builder.op(ops.UNREACHABLE)
    params = loop.regions[0].params
    later = list(parts.again.operands)
    # Tested at its end, the loop leaves with values of its last iteration, which it has to carry.
    kept = _used_from(parts.leave, params, parts.head) if rotated else []
    kept = [value for value in kept if value not in later]
    last = [] if rotated else parts.head
    initial = [*loop.operands, *(constant(value.type, 0) for value in kept)]
    counted = builder.for_(count, initial, Loop(recovered=True, unblocked=True))
    after = zip(later + kept if rotated else params, counted.results, strict=True)
    made = {*params, *(result for op in parts.head for result in op.results)}
    cloner = Cloner({value: result for value, result in after if value in made})
    builder.region.ops += [cloner.op(op) for op in last]
    substitute(parts.leave, cloner.values)
    builder.region.ops += parts.leave
    body = counted.regions[0]
    body.params = (body.params[0], *params, *body.params[1 + len(params) :])
    body.ops = [*parts.head, *parts.tail, Op(ops.YIELD, later + kept)]


def _used_from(run: list[Op], params: tuple[Value, ...], makers: list[Op]) -> list[Value]:
    used = {value for op in walk(run) for value in op.operands}
    made = (*params, *(result for op in makers for result in op.results))
    return [value for value in made if value in used]
