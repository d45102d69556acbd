"""What the backward sweep needs to run a loop or a branch again: the values that it read.

Memory that nothing overwrites is simply read again. Of the rest, either the object is copied,
before the loop or in each iteration (a *checkpoint*), or each load leaves its value on a *tape*,
whichever moves less. The values that a loop carries go on tapes too. A `loop` has no derivative in
it and no index for a tape, so it leaves its results there, and is not run again.

Everything is saved that could be needed. What no adjoint then reads is dead code, so a linear loop
ends up saving nothing.
"""

from __future__ import annotations

import operator
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from math import prod
from typing import NamedTuple

from fmatic.analysis.nesting import escapes, index_of, walk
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

_LONG, _FEW = 1000, 4  # for integers that are known only at run time, when costs are compared
_SMALL = 1 << 15  # bytes
_MOST_KEPT = 64  # values of an elementary function, which are then not computed again
_WORD = 8  # bytes on a tape, for each result of a `loop`
_ROUGHLY: dict[Opcode, Callable[[int, int], int]] = {
    ops.ADD: operator.add,
    ops.SUB: lambda a, b: a,
    ops.MUL: operator.mul,
    ops.SMIN: min,
    ops.SMAX: max,
}


class Tape(NamedTuple):
    """An array with a row for each iteration of `loops`.

    If the data decide the first one's count, its runs lie end to end, and `starts` says where.
    """

    pointer: Value
    loops: Sequence[Op]
    strides: Sequence[Value]
    starts: Tape | None = None


class _Extents(NamedTuple):
    """Of the loops whose counts are computed inside the operation that is recorded."""

    longest: dict[Op, Value]
    totals: dict[Op, Value]  # of all runs, where the data decide the count
    starts: dict[Op, Tape]  # for each of those, once a tape needs it


_NO_EXTENTS = _Extents({}, {}, {})


@dataclass(frozen=True)
class View:
    """How one run of some operations sees memory."""

    is_first: bool = False  # only the first run makes checks, and writes what it was given
    moves: Moves = field(default_factory=dict)
    frozen: frozenset[Value] = frozenset()  # groups whose stores are left out
    tapes: Mapping[Op, Tape] = field(default_factory=dict)  # read in place of these operations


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
        self._used: dict[Op, Value] = {}  # points to the number of a loop's iterations so far

    def run(self, op: Op, view: View, taping: Mapping[Op, Tape] = {}) -> None:
        """Builds a copy of `op`, in which the operations in `taping` also write their tapes."""
        builder, replica = self.builder, self.replica

        def instead(inner: Op) -> bool:
            if inner in view.tapes:
                row = self.row(view.tapes[inner])
                for place, result in enumerate(inner.results):
                    replica.values[result] = builder.restore(result.type, row, place * _WORD)
            elif inner in taping and inner.code is ops.FOR:
                self._note_start(inner, taping[inner])
                return False
            elif inner in taping:
                self.run(inner, view)
                for place, result in enumerate(inner.results):
                    builder.save(self.row(taping[inner]), replica.get(result), place * _WORD)
            elif inner.code is ops.STORE:
                return self.activity.group(inner) in view.frozen
            else:
                return inner.code.effect is Effect.ORDERED and not view.is_first
            return True

        replica.copy(op, view.moves, instead)

    def _note_start(self, loop: Op, starts: Tape) -> None:
        builder, used = self.builder, self._used[loop]
        builder.store(self.row(starts), start := builder.load(I64, used))
        count = builder.integer(ops.SMAX, self.replica.get(loop.operands[0]), 0)
        builder.store(used, builder.add(start, count))

    def row(self, tape: Tape) -> Value:
        builder, indices = self.builder, [self.replica.get(index_of(x)) for x in tape.loops]
        if tape.starts:
            indices[0] = builder.add(builder.load(I64, self.row(tape.starts)), indices[0])
        return builder.element(tape.pointer, zip(indices, tape.strides, strict=True))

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
        frozen = {x for x in stored if not own.issuperset(self.activity.members[x])}
        taped = self._taped_loops(op, view, frozen) if op.code is ops.FOR else {}
        uncopied = {group(x) for x in walk(taped) if x.code is ops.STORE}
        loads: dict[Value, list[tuple[Op, Sequence[Op]]]] = {}
        for load, around in _found(op, ops.LOAD, view.tapes.keys() | taped):
            if not own.issuperset(self.activity.members[group(load)]):
                loads.setdefault(group(load), []).append((load, around))
        saved, moves = Saved(view), dict(view.moves)
        for each, readers in loads.items():
            if each not in stored and each not in written_later:
                continue
            repeats = [op] if each in stored and op.code is ops.FOR else []
            accesses = (x for x in inside if x.code in (ops.LOAD, ops.STORE) and group(x) is each)
            bases = dict.fromkeys(
                y for x in accesses for y in bases_of(x.operands[0]) if y not in own
            )
            if each in uncopied or not _is_copied([*bases], repeats, readers):
                taped.update(readers)
                continue
            frozen.discard(each)
            saved.rewritten += bases if each in stored else ()
            for base in bases:
                if repeats:
                    saved.checkpoints[base] = self._tape(repeats, replica.size(base))
                else:
                    moves[base] = replica.duplicate(base, replica.get(base, view.moves))
        for call, around in _found(op, ops.MATH, view.tapes.keys() | taped):
            counts = [known_int(x.operands[0]) if x.code is ops.FOR else None for x in around]
            if counts and all(counts) and prod(filter(None, counts)) <= _MOST_KEPT:
                taped[call] = around
        extents = self._extents(op, view, [loop for around in taped.values() for loop in around])
        taping = {x: self._tape(around, i64(_row_size(x)), extents) for x, around in taped.items()}
        saved.view = View(False, moves, view.frozen | frozen, {**view.tapes, **taping})
        taping |= extents.starts
        if op.code is ops.FOR:
            self._record_loop(op, view, taping, saved)
        else:
            self.run(op, view, taping)
        return saved

    def _taped_loops(self, op: Op, view: View, changed: set[Value]) -> dict[Op, Sequence[Op]]:
        """The `loop`s in `op` that use what it changes, unless one of them has to run again."""
        group, found = self.activity.group, {}
        for loop, around in _found(op, ops.LOOP, view.tapes):
            accesses = [x for x in walk([loop]) if x.code in (ops.LOAD, ops.STORE)]
            if any(x.code is ops.LOAD and group(x) in changed for x in accesses):
                written = {group(x) for x in accesses if x.code is ops.STORE}
                read_elsewhere = {group(x) for x, _ in _found(op, ops.LOAD, [loop])}
                if escapes([loop]) or (written & read_elsewhere) - changed - view.frozen:
                    return {}
                found[loop] = around
        return found

    def _record_loop(self, loop: Op, view: View, taping: Mapping[Op, Tape], saved: Saved) -> None:
        replica, body = self.replica, loop.regions[0]
        for param, found in zip(body.params[1:], reductions(loop), strict=True):
            if found is None or found.combine is not ops.FADD:  # no adjoint reads a running sum
                saved.carried[param] = self._tape([loop], i64(saved_type(param.type).size))
        copy = replica.head(loop, view.moves)
        if saved.carried or saved.checkpoints or any(x.code is not ops.MATH for x in taping):
            copy.attr = replace(loop.attr, ways=0)
        with self.builder.inside(copy.regions[0]):
            for param, tape in saved.carried.items():
                self._write(tape, replica.get(param))
            for base, tape in saved.checkpoints.items():
                replica.duplicate(base, replica.get(base, view.moves), self.row(tape))
            for op in body.ops:
                self.run(op, view, taping)

    def _tape(self, loops: Sequence[Op], row: Value, extents: _Extents = _NO_EXTENTS) -> Tape:
        builder, starts = self.builder, None
        if ragged := [place for place, loop in enumerate(loops) if loop in extents.totals]:
            outer, loops = loops[: ragged[-1]], loops[ragged[-1] :]
            if loops[0] not in extents.starts:
                extents.starts[loops[0]] = self._tape(outer, i64(I64.size), extents)
                self._used[loops[0]] = self._zero()
            starts = extents.starts[loops[0]]
        measured = extents.longest | extents.totals
        counts = [measured.get(loop) or self.replica.get(loop.operands[0]) for loop in loops]
        counts = [x if (known_int(x) or 0) > 0 else builder.integer(ops.SMAX, x, 0) for x in counts]
        size, *strides = builder.c_order(counts, row)
        return Tape(builder.buffer(size), loops, strides, starts)

    def _zero(self) -> Value:
        self.builder.store(slot := self.builder.buffer(I64.size), i64(0))
        return slot

    def _extents(self, op: Op, view: View, loops: Sequence[Op]) -> _Extents:
        """Measures `loops` in a run of `op` on scratch memory."""
        builder, replica, found = self.builder, self.replica, _Extents({}, {}, {})
        inside = {value for x in walk([op]) for value in _defined_by(x)}
        slots = {x: self._zero() for x in dict.fromkeys(loops) if x.operands[0] in inside}
        if not slots:
            return found
        start = len(builder.region.ops)
        outside = {self.activity.group(x) for x in walk([op]) if is_outside_store(x)}
        scratch = replica.scratch_for([op], view.moves)
        self.run(op, replace(view, moves=scratch, frozen=view.frozen | outside))
        for loop, slot in slots.items():
            is_ragged = _follows_data(loop.operands[0])
            combine = ops.ADD if is_ragged else ops.SMAX
            _note_count(builder.region, start, replica.targets[loop], slot, combine)
            (found.totals if is_ragged else found.longest)[loop] = builder.load(I64, slot)
        return found


def _row_size(op: Op) -> int:
    return _WORD * max(len(op.results), 1) if op.regions else op.result.type.size


def _is_copied(
    bases: Sequence[Value], repeats: Sequence[Op], readers: Sequence[tuple[Op, Sequence[Op]]]
) -> bool:
    """Only a buffer has a size to copy, and only counted loops can index a tape."""
    uncounted = [x for x, around in readers if any(loop.code is ops.LOOP for loop in around)]
    sizes = [base.op.operands[0] for base in bases if base.op]
    if len(sizes) < len(bases) and uncounted:
        raise outside_update(uncounted[0])
    if len(sizes) < len(bases) or uncounted:
        return bool(uncounted)
    # A tape is never longer than the work done, but copies can be. So a count is taken to be long
    # only if it makes the object long too, or if the object is small anyway.
    extents: dict[Value, int] = {}
    size = sum(_roughly(x, lambda extent: extents.setdefault(extent, _LONG)) for x in sizes)
    other = _FEW if extents or size > _SMALL else _LONG

    def runs(loops: Sequence[Op]) -> int:
        counts = (loop.operands[0] for loop in loops if loop not in repeats)
        return prod(_roughly(n, lambda x: extents.get(x, other)) for n in counts)

    return size < sum(runs(around) * _row_size(x) for x, around in readers)


def _note_count(region: Region, start: int, loop: Op, slot: Value, combine: Opcode) -> None:
    """Combines in `slot` the counts that `loop` is started with."""
    holders = [region, *(inner for op in walk(region.ops[start:]) for inner in op.regions)]
    holder = next(each for each in holders if loop in each.ops)
    with before(holder, loop) as builder:
        count = builder.integer(ops.SMAX, loop.operands[0], 0)
        builder.store(slot, builder.apply(combine, builder.load(I64, slot), count))


def _defined_by(op: Op) -> list[Value]:
    return [*op.results, *(param for region in op.regions for param in region.params)]


def _found(
    op: Op, code: Opcode, skipped: Collection[Op], around: tuple[Op, ...] = ()
) -> Iterator[tuple[Op, Sequence[Op]]]:
    """The outermost such operations in `op`, each with the loops around it from `op` inwards."""
    if op in skipped:
        return
    if op.code is code:
        yield op, around
        return
    around += (op,) * (op.code in (ops.FOR, ops.LOOP))
    for region in op.regions:
        for inner in region.ops:
            yield from _found(inner, code, skipped, around)


def _follows_data(value: Value, depth: int = 8) -> bool:
    op = value.op
    if op is None or not depth:
        return False
    return not op.code.evaluate or any(_follows_data(x, depth - 1) for x in op.operands)


def _roughly(value: Value, guess: Callable[[Value], int], depth: int = 8) -> int:
    """`guess` stands in for each part that is known only at run time."""
    known, op = known_int(value), value.op
    if known is not None:
        return known
    if op is None or op.code not in _ROUGHLY or not depth:
        return guess(value)
    return _ROUGHLY[op.code](*(_roughly(operand, guess, depth - 1) for operand in op.operands))
