"""What the backward sweep needs to run a loop or a branch again: the values that it read.

Memory that nothing overwrites is simply read again. Of the rest, either the object is copied,
before the loop or in each iteration (a *checkpoint*), or each load leaves its value on a *tape*,
whichever moves less. The values that a loop carries go on tapes too.

Everything is saved that could be needed. What no adjoint then reads is dead code, so a linear loop
ends up saving nothing.
"""

from __future__ import annotations

import operator
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from math import prod
from typing import NamedTuple

from fmatic.analysis.nesting import index_of, walk
from fmatic.analysis.reductions import reductions
from fmatic.ir import ops
from fmatic.ir.builder import saved_type
from fmatic.ir.core import Op, Region, Value, i64, known_int
from fmatic.ir.ops import Effect, Opcode
from fmatic.ir.types import I64
from fmatic.opt.derive.activity import Activity
from fmatic.opt.derive.pointers import bases_of
from fmatic.opt.derive.replica import Moves, Replica, is_outside_store, outside_update
from fmatic.opt.loops.editing import before

_LONG = 1000  # stands in for an integer that is known only at run time, when costs are compared
_ROUGHLY: dict[Opcode, Callable[[int, int], int]] = {
    ops.ADD: operator.add,
    ops.MUL: operator.mul,
    ops.SMIN: min,
    ops.SMAX: max,
}


class Tape(NamedTuple):
    """An array with a row for each iteration of `loops`."""

    pointer: Value
    loops: Sequence[Op]
    strides: Sequence[Value]


@dataclass(frozen=True)
class View:
    """How one run of some operations sees memory."""

    is_first: bool = False  # only the first run makes checks, and writes what it was given
    moves: Moves = field(default_factory=dict)
    frozen: frozenset[Value] = frozenset()  # groups whose stores are left out
    tapes: Mapping[Op, Tape] = field(default_factory=dict)  # that loads read instead


@dataclass
class Saved:
    view: View  # for running it again
    carried: dict[Value, Tape] = field(default_factory=dict)
    checkpoints: dict[Value, Tape] = field(default_factory=dict)
    rewritten: list[Value] = field(default_factory=list)  # which each run needs its own copy of


class Recorder:
    def __init__(self, replica: Replica, activity: Activity) -> None:
        self.replica = replica
        self.builder = replica.builder
        self.activity = activity

    def run(self, op: Op, view: View, taping: Mapping[Op, Tape] = {}) -> None:
        """Builds a copy of `op`, in which the loads in `taping` also write their tapes."""

        def instead(inner: Op) -> bool:
            if inner in view.tapes:
                self.replica.values[inner.result] = self.read(view.tapes[inner], inner.result)
            elif inner in taping:
                self._write(taping[inner], self.replica.head(inner, view.moves).result)
            elif inner.code is ops.STORE:
                return self.activity.group(inner) in view.frozen
            else:
                return inner.code.effect is Effect.ORDERED and not view.is_first
            return True

        self.replica.copy(op, view.moves, instead)

    def row(self, tape: Tape) -> Value:
        indices = [self.replica.get(index_of(loop)) for loop in tape.loops]
        return self.builder.element(tape.pointer, zip(indices, tape.strides, strict=True))

    def read(self, tape: Tape, value: Value) -> Value:
        return self.builder.restore(value.type, self.row(tape))

    def _write(self, tape: Tape, value: Value) -> None:
        self.builder.save(self.row(tape), value)

    def record(self, op: Op, view: View, written_later: Collection[Value]) -> Saved:
        """Runs a `for` or an `if`, and saves what it takes to run it again."""
        replica, group = self.replica, self.activity.group
        inside = list(walk([op]))
        own = {inner.result for inner in inside if inner.code is ops.BUFFER}
        stored = {group(x) for x in inside if x.code is ops.STORE} - view.frozen
        loads: dict[Value, list[tuple[Op, Sequence[Op]]]] = {}
        for load, around in _loads(op, ()):
            if load not in view.tapes and not own.issuperset(self.activity.members[group(load)]):
                loads.setdefault(group(load), []).append((load, around))
        frozen = {x for x in stored if not own.issuperset(self.activity.members[x])}
        saved, moves, taped = Saved(view), dict(view.moves), dict[Op, Sequence[Op]]()
        for each, readers in loads.items():
            if each not in stored and each not in written_later:
                continue
            repeats = [op] if each in stored and op.code is ops.FOR else []
            accesses = (x for x in inside if x.code in (ops.LOAD, ops.STORE) and group(x) is each)
            bases = dict.fromkeys(
                y for x in accesses for y in bases_of(x.operands[0]) if y not in own
            )
            if not _is_copied([*bases], repeats, readers):
                taped.update(readers)
                continue
            frozen.discard(each)
            saved.rewritten += bases if each in stored else ()
            for base in bases:
                if repeats:
                    saved.checkpoints[base] = self._tape(repeats, replica.size(base), {})
                else:
                    moves[base] = replica.duplicate(base, replica.get(base, view.moves))
        longest = self._longest(op, view, [loop for around in taped.values() for loop in around])
        taping = {
            x: self._tape(around, i64(x.result.type.size), longest) for x, around in taped.items()
        }
        saved.view = View(False, moves, view.frozen | frozen, {**view.tapes, **taping})
        if op.code is ops.FOR:
            self._record_loop(op, view, taping, saved)
        else:
            self.run(op, view, taping)
        return saved

    def _record_loop(self, loop: Op, view: View, taping: Mapping[Op, Tape], saved: Saved) -> None:
        replica, body = self.replica, loop.regions[0]
        for param, found in zip(body.params[1:], reductions(loop), strict=True):
            if found is None or found.combine is not ops.FADD:  # no adjoint reads a running sum
                saved.carried[param] = self._tape([loop], i64(saved_type(param.type).size), {})
        copy = replica.head(loop, view.moves)
        if saved.carried or saved.checkpoints or taping:
            copy.attr = replace(loop.attr, ways=0)
        with self.builder.inside(copy.regions[0]):
            for param, tape in saved.carried.items():
                self._write(tape, replica.get(param))
            for base, tape in saved.checkpoints.items():
                replica.duplicate(base, replica.get(base, view.moves), self.row(tape))
            for op in body.ops:
                self.run(op, view, taping)

    def _tape(self, loops: Sequence[Op], row: Value, longest: Mapping[Op, Value]) -> Tape:
        counts = [longest.get(loop) or self.replica.get(loop.operands[0]) for loop in loops]
        counts = [
            x if (known_int(x) or 0) > 0 else self.builder.integer(ops.SMAX, x, 0) for x in counts
        ]
        size, *strides = self.builder.c_order(counts, row)
        return Tape(self.builder.buffer(size), loops, strides)

    def _longest(self, op: Op, view: View, loops: Sequence[Op]) -> dict[Op, Value]:
        """The greatest count of each of the `loops` whose count is computed inside `op`."""
        builder, replica = self.builder, self.replica
        inside = {value for x in walk([op]) for value in _defined_by(x)}
        slots = {
            x: builder.buffer(I64.size) for x in dict.fromkeys(loops) if x.operands[0] in inside
        }
        if not slots:
            return {}
        for slot in slots.values():
            builder.store(slot, i64(0))
        start = len(builder.region.ops)
        outside = {self.activity.group(x) for x in walk([op]) if is_outside_store(x)}
        self.run(
            op,
            replace(
                view, moves=replica.scratch_for([op], view.moves), frozen=view.frozen | outside
            ),
        )
        for loop, slot in slots.items():
            _note_count(builder.region, start, replica.targets[loop], slot)
        return {loop: builder.load(I64, slot) for loop, slot in slots.items()}


def _is_copied(
    bases: Sequence[Value], repeats: Sequence[Op], readers: Sequence[tuple[Op, Sequence[Op]]]
) -> bool:
    """Only a buffer has a size to copy, and only counted loops can index a tape."""
    uncounted = [x for x, around in readers if any(loop.code is ops.LOOP for loop in around)]
    sizes = [_roughly(base.op.operands[0]) for base in bases if base.op]
    if len(sizes) < len(bases):
        if uncounted:
            raise outside_update(uncounted[0])
        return False
    taped = sum(_runs(around) * load.result.type.size for load, around in readers)
    return bool(uncounted) or _runs(repeats) * sum(sizes) < taped


def _note_count(region: Region, start: int, loop: Op, slot: Value) -> None:
    """Keeps in `slot` the greatest count that `loop` is started with."""
    holders = [region, *(inner for op in walk(region.ops[start:]) for inner in op.regions)]
    holder = next(each for each in holders if loop in each.ops)
    with before(holder, loop) as builder:
        builder.store(slot, builder.apply(ops.SMAX, builder.load(I64, slot), loop.operands[0]))


def _defined_by(op: Op) -> list[Value]:
    return [*op.results, *(param for region in op.regions for param in region.params)]


def _loads(op: Op, around: tuple[Op, ...]) -> Iterator[tuple[Op, Sequence[Op]]]:
    """Each load in `op`, with the loops around it from `op` inwards."""
    if op.code is ops.LOAD:
        yield op, around
    around += (op,) * (op.code in (ops.FOR, ops.LOOP))
    for region in op.regions:
        for inner in region.ops:
            yield from _loads(inner, around)


def _runs(loops: Sequence[Op]) -> int:
    return prod(_roughly(loop.operands[0]) for loop in loops if loop.code is ops.FOR)


def _roughly(value: Value, depth: int = 8) -> int:
    known, op = known_int(value), value.op
    if known is not None:
        return known
    if op is None or op.code not in _ROUGHLY or not depth:
        return _LONG
    return _ROUGHLY[op.code](*(_roughly(operand, depth - 1) for operand in op.operands))
