"""Finds the carried integers that only go one way, by small steps, or that are only chosen.

while a[j] > v: j -= 1          j is at most what it started from
if keep[i]: count += 1          count is at least that
    if x[i] > x[at]: at = i         at is that, or one of the values of i
"""

from __future__ import annotations

from functools import cached_property
from typing import NamedTuple

from fmatic.analysis.intervals import carried_by
from fmatic.analysis.nesting import Nesting, falls_through
from fmatic.ir import ops
from fmatic.ir.core import Op, Value, known_int
from fmatic.ir.types import BOOL, I64

_LARGEST_STEP = 16  # with which all the steps that a call has time for stay far within 64 bits
_MOST_LINKS = 64


class Counter(NamedTuple):
    start: Value
    direction: int  # 1 or -1


class Counters:
    def __init__(self, nesting: Nesting) -> None:
        self._nesting = nesting
        self._found: dict[Value, Counter | None] = {}

    def of(self, value: Value) -> Counter | None:
        """For a loop's parameter, or the result of a `for`."""
        if value.type is not I64 or (value.op is not None and value.op.code is not ops.FOR):
            return None
        if value.op is not None:
            value = carried_by(value.op)[value.op.results.index(value)]
        if value not in self._found:
            self._found[value] = self._follow(value) if value in self._loops else None
        return self._found[value]

    def choices(self, value: Value) -> tuple[Op, list[Value]] | None:
        """For what a `for` carries or gives: the loop, and all that it may be a copy of."""
        if value.op is not None and value.op.code is ops.FOR:
            value = carried_by(value.op)[value.op.results.index(value)]
        loop = self._loops.get(value) if value.op is None and value.type is I64 else None
        if loop is None or loop.code is not ops.FOR:
            return None
        links, found = [value], []
        for link in links:
            sources = self._sources(link) if self._nesting.inside(link, loop) else []
            links += [source for source in dict.fromkeys(sources) if source not in links]
            found += [] if sources else [link]
            if len(links) > _MOST_LINKS:
                return None
        return loop, found

    @cached_property
    def _loops(self) -> dict[Value, Op]:
        loops = [op for op in self._nesting.parent if op.code in (ops.FOR, ops.LOOP)]
        return {param: loop for loop in loops for param in carried_by(loop)}

    @cached_property
    def _jumps(self) -> dict[Op, list[Op]]:
        jumps: dict[Op, list[Op]] = {}
        for op in self._nesting.parent:
            if op.code is ops.JUMP:
                jumps.setdefault(op.attr, []).append(op)
        return jumps

    def _follow(self, param: Value) -> Counter | None:
        loop = self._loops[param]
        start, *pending = self._sources(param)
        seen, steps = {param}, {0}
        while pending:
            if (link := pending.pop()) in seen:
                continue
            seen.add(link)
            sources = self._sources(link) if self._nesting.inside(link, loop) else []
            if link.op and link.op.code is ops.ADD and (step := _step(link.op.operands[1])):
                sources = [link.op.operands[0]]
                steps.add(step)
            if not sources or len(seen) > _MOST_LINKS:
                return None
            pending += sources
        if min(steps) < 0 < max(steps):
            return None
        return Counter(start, -1 if min(steps) < 0 else 1)

    def _sources(self, value: Value) -> list[Value]:
        """All that it may be a copy of. A parameter has its first value first."""
        op = value.op
        if op is not None and op.code is ops.SELECT:
            return list(op.operands[1:])
        if op is not None and op.code is ops.FOR:
            return [carried_by(op)[op.results.index(value)]]
        if op is not None and op.regions:
            ends = [region.ops[-1] for region in op.regions if falls_through(region)]
            ends += self._jumps.get(op, []) if op.code is ops.BLOCK else []
            return [end.operands[op.results.index(value)] for end in ends]
        if (loop := self._loops.get(value)) is None:
            return []
        slot, body = carried_by(loop).index(value), loop.regions[0]
        ends = (
            self._jumps.get(loop, [])
            if loop.code is ops.LOOP
            else body.ops[-1:] * falls_through(body)
        )
        return [loop.operands[slot + (loop.code is ops.FOR)], *[end.operands[slot] for end in ends]]


def _step(value: Value) -> int | None:
    if value.op is not None and value.op.code is ops.ZEXT and value.op.operands[0].type is BOOL:
        return 1
    number = known_int(value)
    return number if number is not None and abs(number) <= _LARGEST_STEP else None
