"""Writes the code of one lane of a group: the threads that share a point.

Every lane runs the point's scalar code, and lane 0 makes its stores. Of a spread loop, lane `l`
takes the iterations `l`, `l + lanes`, and so on. The partial results then meet by halves, through
shuffles, which leaves every lane with the same total.

A lone thread is a group of one lane. Its long sums are unrolled and blocked in the same way.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from itertools import product

from fmatic.analysis.dependence import Footprint, is_buffer
from fmatic.analysis.linear import Address, Linear, atom
from fmatic.analysis.nesting import walk
from fmatic.analysis.reductions import Reduction
from fmatic.ir import ops
from fmatic.ir.builder import saved_type
from fmatic.ir.core import FALSE, TRUE, Op, Region, Value, constant, i64, known_int
from fmatic.ir.loops import strip_mined
from fmatic.ir.ops import Opcode
from fmatic.ir.types import I32, PTR
from fmatic.machine.gpu import BARRIER, EXCHANGE, WARP, WARP_BARRIER
from fmatic.plan.gpu.groups import Group
from fmatic.plan.gpu.spreading import (
    LONGEST_SERIAL,
    accesses_in,
    can_spread,
    free_sums,
    is_long,
    lane_place,
)
from fmatic.plan.gpu.staging.padding import in_column, moved
from fmatic.plan.gpu.updates import Analysis
from fmatic.plan.gpu.writer import (
    EXISTS,
    STORES,
    Point,
    Writer,
    gathered,
    is_straight,
    scatter,
    unrolled_size,
)

_BLOCK_TURNS = 512  # terms that a lane adds up before it starts afresh, to keep the error small
# The largest body, in operations, that is unrolled so many times to have enough loads in flight.
_UNROLLS = ((24, 8), (64, 4), (192, 2))


def usual_unroll(loop: Op, points: int) -> int:
    body = loop.regions[0].ops[:-1]
    size = points * unrolled_size(body)
    return next((times for most, times in _UNROLLS if size <= most and is_straight(body)), 1)


class LaneWriter(Writer):
    """`shared` gains the arrays in shared memory that it needs."""

    def __init__(self, body: Region, analysis: Analysis) -> None:
        super().__init__(body, analysis)
        self.group = Group(())
        self.unrolls: Mapping[Op, int] = {}
        self.shared: dict[Value, int] = {}
        self._lane: Value = i64(0)
        self._members: Value = constant(I32, -1)  # of the warp
        self._fenced: dict[Op, list[Value]] = {}
        self._arrays: dict[Value, Value] = {}  # in shared memory, for each staged temporary

    def join(
        self,
        group: Group,
        body: Sequence[Op],
        thread: Value,
        groups: int,
        unrolls: Mapping[Op, int],
    ) -> None:
        """Makes the thread a lane of one of a block's groups, whose points have this body."""
        self.group, self.unrolls = group, unrolls
        builder, lanes = self.builder, group.lanes
        if lanes == 1:
            return
        lane = builder.integer(ops.AND, thread, lanes - 1)
        self._lane, self.values[STORES] = self.wide(lane), builder.integer(ops.EQ, lane, 0)
        if lanes < WARP:
            first = builder.integer(ops.AND, thread, WARP - lanes)
            self._members = builder.integer(ops.SHL, (1 << lanes) - 1, first)
        self._fenced = _fenced(body, group, self.analysis)
        for buffer, row, size in group.columns:
            column = builder.buffer(-(-(known_int(buffer.operands[0]) or 0) // row) * size)
            self.moved[buffer.result] = partial(in_column, column, row, size)
        number = atom(self.wide(builder.integer(ops.UDIV, thread, lanes)))
        for root, pitch in group.staged:
            array = self._arrays[root] = Value(PTR)
            self.shared[array] = pitch.start(groups)
            item = Address(array, number.scaled(pitch.whole))
            self.moved[root] = partial(moved, item, Linear(), pitch)

    def lockstep(self, run: Iterable[Op], points: Sequence[Point]) -> None:
        for op in run:
            self._fence(op)
            super().lockstep([op], points)
            self._fence(op)

    def sums_of(self, loop: Op) -> list[Reduction]:
        """What a thread's own loop carries, if those are long sums that may be taken in blocks."""
        is_free = (
            is_long(loop)
            and not self.group.is_item
            and not loop.attr.cold
            and not self.analysis.function.ordered_sums
        )
        return (is_free and free_sums(loop)) or []

    def jam(self, loop: Op, points: Sequence[Point]) -> bool:
        is_spread = loop in self.group.spread
        sums = free_sums(loop) if is_spread else self.sums_of(loop) or None
        counts = set(gathered(points, loop.operands[:1]))
        if sums is None or len(counts) > 1 or any(EXISTS in point for point in points):
            return not is_spread and super().jam(loop, points)
        initial, count = gathered(points, loop.operands[1:]), counts.pop()
        if is_spread:
            totals = self._spread(loop, points, count, sums * len(points), initial)
        else:
            totals = Turns(self, loop, points, i64(0), 1).blocks(count, sums * len(points), initial)
        scatter(points, loop.results, totals)
        return True

    def _spread(
        self,
        loop: Op,
        points: Sequence[Point],
        count: Value,
        sums: Sequence[Reduction],
        initial: Sequence[Value],
    ) -> Sequence[Value]:
        builder, lanes = self.builder, self.group.lanes
        own = [{k: v for k, v in point.items() if k is not STORES} for point in points]
        turns = Turns(self, loop, own, self._lane, lanes)
        identities: Sequence[Value] = [each.identity for each in sums]
        # A lane whose check fails still has to meet the others, and tell them.
        may_fail = any(op.code is ops.CHECK for op in loop.regions[0].walk())
        with self.catching([*identities, *[FALSE] * may_fail]) as parts:
            carried = identities
            known = known_int(count)
            longest = self.group.longest
            if known is not None and known <= LONGEST_SERIAL and not longest:
                longest = max(known, 0)
            elif not longest:
                carried = turns.blocks(count, sums, identities)
            for turn in range(-(-longest // lanes)):
                is_whole = (known or 0) >= (turn + 1) * lanes
                carried = turns.several(i64(turn * lanes), 1, carried, None if is_whole else count)
            builder.yield_(*carried, *[TRUE] * may_fail)
        combines = [each.combine for each in sums]
        totals = self._combined([*combines, *[ops.AND] * may_fail], parts)
        if may_fail:
            builder.op(ops.CHECK, [totals.pop()])
        return list(map(builder.apply, combines, initial, totals))

    def _combined(self, combines: Sequence[Opcode], parts: Sequence[Value]) -> list[Value]:
        builder, lanes = self.builder, self.group.lanes
        parts = self._by_halves(combines, parts, min(lanes, WARP))
        if lanes <= WARP or not parts:
            return parts
        warps, arrays = lanes // WARP, [Value(PTR) for _ in parts]
        sizes = [saved_type(part.type).size for part in parts]
        self.shared |= {array: warps * size for array, size in zip(arrays, sizes, strict=True)}

        def places(warp: Value) -> list[Value]:
            return [builder.element(x, [(warp, n)]) for x, n in zip(arrays, sizes, strict=True)]

        with builder.when(
            builder.integer(ops.EQ, builder.integer(ops.AND, self._lane, WARP - 1), 0)
        ):
            for place, part in zip(
                places(builder.integer(ops.UDIV, self._lane, WARP)), parts, strict=True
            ):
                builder.save(place, part)
        builder.call(BARRIER, arrays)
        ours = places(builder.integer(ops.AND, self._lane, warps - 1))
        parts = [builder.restore(part.type, place) for part, place in zip(parts, ours, strict=True)]
        builder.call(BARRIER, arrays)
        return self._by_halves(combines, parts, warps)

    def _by_halves(
        self, combines: Sequence[Opcode], parts: Sequence[Value], lanes: int
    ) -> list[Value]:
        builder = self.builder
        while lanes := lanes // 2:
            others = [
                builder.call(EXCHANGE, (self._members, part, constant(I32, lanes)), [part.type])[0]
                for part in parts
            ]
            parts = list(map(builder.apply, combines, parts, others))
        return list(parts)

    def _fence(self, op: Op) -> None:
        if op not in self._fenced:
            return
        arrays = [self._arrays.get(root) or self.value(root) for root in self._fenced[op]]
        head = (BARRIER,) if self.group.lanes > WARP else (WARP_BARRIER, self._members)
        run = self.builder.region.ops
        last = next((x for x in reversed(run) if x.code.effect is not ops.Effect.PURE), None)
        if last and last.code is ops.CALL and last.operands[0] is head[0]:
            last.operands += tuple(x for x in arrays if x not in last.operands)
        else:
            self.builder.op(ops.CALL, (*head, *arrays))


class Turns:
    """The iterations of a loop that fall to one lane."""

    def __init__(
        self, writer: LaneWriter, loop: Op, points: Sequence[Point], lane: Value, lanes: int
    ) -> None:
        self.writer, self.builder = writer, writer.builder
        self.loop, self.points, self.lane, self.lanes = loop, points, lane, lanes
        self.unroll = writer.unrolls.get(loop) or usual_unroll(loop, len(points))
        self.unroll = 1 if writer.group.is_item else self.unroll

    def blocks(
        self, count: Value, sums: Sequence[Reduction], initial: Sequence[Value]
    ) -> Sequence[Value]:
        builder, size = self.builder, _BLOCK_TURNS * self.lanes
        known = known_int(count)
        rounds = any(each.combine is ops.FADD for each in sums) and not self.writer.group.jammed
        if not rounds or (known is not None and known <= size):
            return self.run(i64(0), count, initial)
        identities = [each.identity for each in sums]
        with strip_mined(builder, count, size, self.loop.attr, [*identities, *initial]) as strip:
            totals, starts = strip.carried[: len(sums)], strip.carried[len(sums) :]
            parts = self.run(strip.first, strip.length, starts)
            builder.yield_(
                *map(builder.apply, [x.combine for x in sums], totals, parts), *identities
            )
        totals, unused = strip.loop.results[: len(sums)], strip.loop.results[len(sums) :]
        return list(map(builder.apply, [each.combine for each in sums], totals, unused))

    def run(self, first: Value, length: Value, carried: Sequence[Value]) -> Sequence[Value]:
        """Whole unrolled turns, and then one under masks."""
        builder, span, known = self.builder, self.unroll * self.lanes, known_int(length)
        turns = builder.integer(ops.SDIV, length, span) if known is None else i64(known // span)
        carried = builder.counted(
            turns,
            carried,
            lambda n, so_far: self.several(
                builder.add(first, builder.mul(n, span)), self.unroll, so_far
            ),
            replace(self.loop.attr, estimate=None),
        )
        if span == 1 or (known is not None and not known % span):
            return carried
        start, stop = builder.add(first, builder.mul(turns, span)), builder.add(first, length)
        tail = partial(self.several, start, self.unroll, carried, stop)
        return self.choose(builder.integer(ops.SLT, start, stop), tail, lambda: carried)

    def several(
        self, first: Value, turns: int, carried: Sequence[Value], stop: Value | None = None
    ) -> Sequence[Value]:
        """That many turns from iteration `first`. Those from `stop` on do not exist."""
        builder, start = self.builder, self.builder.add(self.lane, first)
        for turn in range(turns):
            index = builder.add(start, turn * self.lanes)
            exists = stop and builder.integer(ops.SLT, index, stop)
            if exists is None:
                carried = self.writer.iteration(self.loop, self.points, index, carried)
            elif any(op.regions for op in self.loop.regions[0].ops):
                iteration = partial(self.writer.iteration, self.loop, self.points, index, carried)
                carried = self.choose(exists, iteration, partial(list, carried))
            else:  # masks let the loads of several turns be in flight together
                points = [point | {EXISTS: exists} for point in self.points]
                new = self.writer.iteration(self.loop, points, index, carried)
                carried = list(map(partial(builder.apply, ops.SELECT, exists), new, carried))
        return carried

    def choose(self, condition: Value, *sides: Callable[[], Sequence[Value]]) -> Sequence[Value]:
        """An `if` whose two sides give what the loop carries."""
        builder, types = self.builder, [x.type for x in self.loop.results] * len(self.points)
        branch = builder.if_(condition, types)
        for region, build in zip(branch.regions, sides, strict=True):
            with builder.inside(region):
                builder.yield_(*build())
        return branch.results


def _fenced(body: Sequence[Op], group: Group, analysis: Analysis) -> dict[Op, list[Value]]:
    """The spread loops and lone stores that need a barrier on each side, with what they write.

    Those are the ones that write what another lane may touch.
    """
    nesting = analysis.nesting
    loops = {f: loop for loop in group.spread for f in accesses_in([loop], analysis)}
    footprints = [
        f
        for f in analysis.footprints(op for op in walk(body) if op in nesting.parent)
        if f.op not in analysis.updates and not _is_private(f.root, group, analysis)
    ]
    places = {f: lane_place(f, loop, group.band, analysis) for f, loop in loops.items()}
    nests = {loop: _nest_around(loop, group, analysis) for loop in group.spread}
    phases = {f: nests[loop] for f, loop in loops.items()}

    def is_safe(write: Footprint, other: Footprint) -> bool:
        if write not in loops or other not in loops:
            return other.writes and write not in loops and other not in loops
        repeats = any(
            op.code is not ops.IF and op not in group.band for op in nesting.around(phases[write])
        )
        is_own = places[write] is not None and places[write] == places[other]
        return is_own or (loops[write] is loops[other] and not repeats)

    found: dict[Op, list[Value]] = {}
    for write, other in product([f for f in footprints if f.writes], footprints):
        if not is_safe(write, other) and analysis.may_alias(write.root, other.root, write.op):
            roots = found.setdefault(phases.get(write, write.op), [])
            roots += [write.root] * (write.root not in roots)
    return found


def _nest_around(loop: Op, group: Group, analysis: Analysis) -> Op:
    """The outermost independent loop that holds only this one, and so needs no barrier inside."""
    for outer in analysis.nesting.around(loop):
        if outer.code is not ops.FOR or outer in group.band or not can_spread(outer, analysis):
            break
        if [op for op in outer.regions[0].ops[:-1] if op.code.effect is not ops.Effect.PURE] != [
            loop
        ]:
            break
        loop = outer
    return loop


def _is_private(root: Value, group: Group, analysis: Analysis) -> bool:
    """Whether each lane has a copy of its own."""
    is_inner = bool(group.band) and is_buffer(root) and analysis.nesting.inside(root, group.band[0])
    return is_inner and root not in dict(group.staged)
