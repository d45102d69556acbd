"""Leaves reverse mode only `for` and `if` to run backwards.

A jump sets a flag, and what follows it runs only while no flag is set. A loop that may end at any
point is first run on scratch memory, just to count its iterations:

    while x > 1:         n = 0; y = x
        x = f(x)    →    while y > 1: y = f(y); n += 1
                         for _ in range(n): x = f(x)

The scratch memory is a copy. Where a loop is entered again and again, a large array instead has a
*mirror*, which gets every store from outside that loop. The counting run then leaves the mirror as
the real one leaves the array. Control flow that has no derivative in it stays as it is.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from fmatic.analysis.nesting import escapes, jump_receivers, walk
from fmatic.ir import ops
from fmatic.ir.builder import Builder, saved_type
from fmatic.ir.core import FALSE, TRUE, Loop, Op, Region, Value, constant, i64, known_int
from fmatic.ir.types import BOOL, I64, Type
from fmatic.opt.derive.activity import Activity
from fmatic.opt.derive.pointers import rebased
from fmatic.opt.derive.replica import Moves, Replica, is_outside_store
from fmatic.opt.loops.editing import before

_MOST_COPIED = 256  # bytes, of an array that is copied each time that a loop is entered


def remove_jumps(body: Region, inputs: Sequence[Value]) -> None:
    """Flags and what jumps pass lie in little buffers, for mem2reg to take."""
    block, body.ops = body.ops, []
    source = Region()
    source.ops = block
    structurer = _Structurer(Builder(body), Activity(source, inputs))
    structurer.block(block[:-1], ())
    body.ops.append(block[-1])
    for loop in structurer.uncounted:
        _count(body, inputs, loop)


class _Slots(NamedTuple):
    """Whether a jump to some target is on its way, and then the values that it passes."""

    pointers: Sequence[Value]
    types: Sequence[Type]


class _Structurer:
    def __init__(self, builder: Builder, activity: Activity) -> None:
        self.builder = builder
        self.activity = activity
        self.uncounted: list[Op] = []  # inner loops first
        self.replaced: dict[Value, Value] = {}
        self.slots: dict[Op, _Slots] = {}

    def block(self, block: Sequence[Op], types: Sequence[Type]) -> Sequence[Value]:
        """Builds `block`, and gives what it yields. After a jump, that is anything."""
        builder, anything = self.builder, [constant(type, 0) for type in types]
        for place, op in enumerate(block):
            builder.location = op.location or builder.location
            op.operands = self._current(op.operands)
            if op.code is ops.YIELD:
                return op.operands
            if op.code is ops.JUMP:
                self._put(op.attr, [TRUE, *op.operands])
            if op.code in (ops.JUMP, ops.UNREACHABLE):
                break
            if not op.regions:
                builder.region.ops.append(op)
                continue
            left = _targets_outside(op)
            self._nested(op, left)
            if left:
                rest = builder.if_(self._goes_on(left), types)
                self._fill(rest.regions[0], block[place + 1 :], types)
                rest.regions[1].ops.append(Op(ops.YIELD, anything))
                return rest.results
        return anything

    def _current(self, values: Sequence[Value]) -> tuple[Value, ...]:
        return tuple([self.replaced.get(value, value) for value in values])

    def _fill(self, region: Region, block: Sequence[Op], types: Sequence[Type]) -> None:
        region.ops = []
        with self.builder.inside(region):
            self.builder.yield_(*self.block(block, types))

    def _nested(self, op: Op, left: Sequence[Op]) -> None:
        types = [result.type for result in op.results]
        if not (left or self.activity.involves(op)):
            for inner in walk([op]):
                inner.operands = self._current(inner.operands)
            self.builder.region.ops.append(op)
        elif op.code is ops.BLOCK:
            self._open(op)
            fallen = self.block(op.regions[0].ops, types)
            jumped, *passed = self._take(op)
            for result, *choices in zip(op.results, passed, fallen, strict=True):
                self.replaced[result] = self.builder.apply(ops.SELECT, jumped, *choices)
        elif op.code is ops.LOOP:
            self._while(op, types)
        elif op.code is ops.FOR and left:
            self._broken_for(op, left, types)
        else:
            for region in op.regions:
                self._fill(region, region.ops, types)
            self.builder.region.ops.append(op)

    def _open(self, target: Op) -> None:
        types = [BOOL, *(value.type for value in jump_receivers(target))]
        pointers = [self.builder.buffer(saved_type(type).size) for type in types]
        self.slots[target] = _Slots(pointers, types)
        self._put(target, [constant(type, 0) for type in types])

    def _put(self, target: Op, values: Sequence[Value]) -> None:
        for pointer, value in zip(self.slots[target].pointers, values, strict=True):
            self.builder.save(pointer, value)

    def _take(self, target: Op) -> list[Value]:
        pointers, types = self.slots[target]
        return list(map(self.builder.restore, types, pointers))

    def _goes_on(self, targets: Sequence[Op]) -> Value:
        builder = self.builder
        stopped: Value = FALSE
        for target in targets:
            flag = builder.restore(BOOL, self.slots[target].pointers[0])
            stopped = builder.apply(ops.OR, stopped, flag)
        return builder.invert(stopped)

    def _while(self, loop: Op, types: Sequence[Type]) -> None:
        """An iteration carries the loop's values, its results so far, and whether to go again."""
        source = loop.regions[0]
        body = Region()
        body.params = (Value(I64), *source.params, *map(Value, types), Value(BOOL))
        with self.builder.inside(body):
            self._open(loop)
            results = self.block(source.ops, types)
            again, *carried = self._take(loop)
            self.builder.yield_(*carried, *results, again)
        initial = [*loop.operands, *(constant(type, 0) for type in types), TRUE]
        ends = self._counted(body, initial, Loop("turn"))
        self.replaced.update(zip(loop.results, ends[len(loop.operands) : -1], strict=True))

    def _broken_for(self, loop: Op, left: Sequence[Op], types: Sequence[Type]) -> None:
        builder, source, (count, *initial) = self.builder, loop.regions[0], loop.operands
        body = Region()
        body.params = (*source.params, Value(BOOL))
        with builder.inside(body):
            carried = self.block(source.ops, types)
            more = builder.integer(ops.SLT, builder.add(body.params[0], 1), count)
            builder.yield_(*carried, builder.apply(ops.AND, more, self._goes_on(left)))
        ends = self._counted(body, [*initial, builder.integer(ops.SLT, 0, count)], loop.attr)
        self.replaced.update(zip(loop.results, ends[:-1], strict=True))

    def _counted(self, body: Region, initial: Sequence[Value], attr: Loop) -> Sequence[Value]:
        """Runs `body` as a `for`, for as long as the last value that it carries is true."""
        types = [value.type for value in initial]
        self.uncounted.append(
            self.builder.op(ops.FOR, [i64(0), *initial], types, attr, regions=(body,))
        )
        return self.uncounted[-1].results


def _count(function: Region, inputs: Sequence[Value], loop: Op) -> None:
    """Gives `loop` its count, from a run in front of it."""
    holders = _holders(function)
    mirrors, body = _mirrors(function, inputs, loop, holders), loop.regions[0]
    with before(holders[loop].region, loop) as builder:
        replica = Replica(builder, function)
        scratch = replica.scratch_for(body.ops, mirrors, mirrors)
        counting = builder.loop(loop.operands, [I64])
        with builder.inside(counting.regions[0]) as params:
            with builder.when(params[-1]):
                replica.bind(body.params, params)
                for op in body.ops[:-1]:
                    replica.copy(op, scratch, is_outside_store)
                carried = map(replica.get, body.ops[-1].operands)
                builder.jump(counting, builder.add(params[0], 1), *carried)
            builder.yield_(params[0])
    loop.operands = (counting.result, *loop.operands[1:])


class _Holder(NamedTuple):
    region: Region
    depth: int  # of loops


def _holders(region: Region, depth: int = 0) -> dict[Op, _Holder]:
    found = dict.fromkeys(region.ops, _Holder(region, depth))
    for op in region.ops:
        for inner in op.regions:
            found |= _holders(inner, depth + (op.code in (ops.FOR, ops.LOOP)))
    return found


def _mirrors(
    function: Region, inputs: Sequence[Value], loop: Op, holders: Mapping[Op, _Holder]
) -> Moves:
    """Makes one for each array that `loop` writes, and that would be copied too often."""
    depth, inside = holders[loop].depth, dict.fromkeys(walk([loop]))
    if not depth:
        return {}
    activity, mirrors = Activity(function, inputs), dict[Value, Value]()
    for group in dict.fromkeys(activity.group(op) for op in inside if op.code is ops.STORE):
        members = activity.members[group]
        buffers = [x.op for x in members if x.op and x.op in holders and x.op not in inside]
        if len(buffers) == len(members) and any(
            holders[op].depth < depth and known_int(op.operands[0]) not in range(_MOST_COPIED + 1)
            for op in buffers
        ):
            for op in buffers:
                with before(holders[op].region, op) as builder:
                    mirrors[op.result] = builder.buffer(op.operands[0])
    for op, holder in holders.items():
        if op.code is ops.STORE and op not in inside and activity.group(op) in mirrors:
            with before(holder.region, op) as builder:
                place = rebased(builder, op.operands[0], mirrors.__getitem__, lambda x: x)
                builder.store(place, op.moved, op.attr.offset)
    return mirrors


def _targets_outside(op: Op) -> list[Op]:
    if not escapes([op]):
        return []
    inside = list(walk([op]))
    own = set(inside)
    return list(dict.fromkeys(x.attr for x in inside if x.code is ops.JUMP and x.attr not in own))
