"""Reverse mode: runs a region forwards, and then takes each operation's adjoint in reverse order.

    for i in range(n):              for i in range(n):
        s += sin(x[i])         →        s += sin(x[i])
                                    for i in range(n):
                                        x̄[i] += s̄ * cos(x[i])

The backward sweep of a loop runs each iteration forwards again, so the iteration's values and
temporary arrays are never stored. `saving` keeps what that takes.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

from fmatic.analysis.nesting import index_of, walk
from fmatic.ir import ops
from fmatic.ir.builder import Builder
from fmatic.ir.core import Op, Region, Value, constant, known_int
from fmatic.ir.terms import Term
from fmatic.ir.types import I64
from fmatic.opt.derive.activity import Activity
from fmatic.opt.derive.limits import adjoint_of_pole, take_slopes
from fmatic.opt.derive.pointers import bases_of
from fmatic.opt.derive.replica import Replica
from fmatic.opt.derive.rules import added, applied, derivative_type, partials, zero_for
from fmatic.opt.derive.saving import Recorder, Saved, View
from fmatic.opt.derive.updates import find_updates
from fmatic.opt.derive.zeros import guarded_adjoints
from fmatic.opt.loops.editing import substitute

Adjoints = dict[Value, Value]


def reverse_mode(
    builder: Builder, body: Region, inputs: Sequence[Value], shadows: Sequence[Sequence[Value]]
) -> None:
    """Builds `body` and a backward sweep for each direction. Jumps have been removed."""
    has_poles = any(op.code is ops.POLE for op in body.walk())
    sweep = Builder(Region(), builder.location) if has_poles else builder
    sweeper = _Sweeper(sweep, body, inputs)
    saved = sweeper.forwards(body, View(is_first=True))
    for given in shadows:
        sweeper.shadows = dict(zip(inputs, given, strict=True))
        sweeper.backwards(body, saved, {})
    if has_poles:
        take_slopes(builder, sweep.region)


class _Sweeper:
    def __init__(self, builder: Builder, body: Region, inputs: Sequence[Value]) -> None:
        self.builder = builder
        self.activity = Activity(body, inputs)
        self.guarded = guarded_adjoints(body, self.activity)
        self.primal = Replica(builder, body)
        self.recorder = Recorder(self.primal, self.activity)
        self.shadows: dict[Value, Value] = {}
        # `x[i] += term` leaves the adjoint of `x[i]` as it is.
        self.updates = {op for update in find_updates(body, self.activity.group) for op in update}
        self.only_writes = set(_only_writes(body, self.activity))

    def forwards(self, region: Region, view: View) -> dict[Op, Saved]:
        """Builds all but the terminator."""
        stored, saved = self._stores(region, view), {}
        last_write = {group: place for place, groups in enumerate(stored) for group in groups}
        for place, op in enumerate(region.ops[:-1]):
            unread = self._groups(op, ops.STORE) - stored[place]
            own = replace(view, frozen=view.frozen | unread) if unread else view
            if op.regions and self.activity.involves(op):
                later = {x for x in self._groups(op, ops.LOAD) if last_write.get(x, -1) > place}
                saved[op] = self.recorder.record(op, own, later)
            else:
                self.recorder.run(op, own)
        return saved

    def _stores(self, region: Region, view: View) -> list[set[Value]]:
        """The groups that each operation writes, less those that nothing reads from there on."""
        last_read = {x: at for at, op in enumerate(region.ops) for x in self._groups(op, ops.LOAD)}
        return [
            {
                x
                for x in self._groups(op, ops.STORE) - view.frozen
                if last_read.get(x, -1) >= place or self._is_seen(x, view)
            }
            for place, op in enumerate(region.ops)
        ]

    def _is_seen(self, group: Value, view: View) -> bool:
        return view.is_first and any(base.op is None for base in self.activity.members[group])

    def _groups(self, op: Op, code: ops.Opcode) -> set[Value]:
        return {self.activity.group(inner) for inner in walk([op]) if inner.code is code}

    def backwards(self, region: Region, saved: Mapping[Op, Saved], adjoints: Adjoints) -> None:
        """Takes the adjoints of what `region` defines out of `adjoints`, and adds its operands'."""
        for op in region.ops:
            if op.code is ops.BUFFER and self.activity.has_shadow(
                self.activity.group_of(op.result)
            ):
                self.shadows[op.result] = self.primal.zeros(op.result)
        for op in filter(self.activity.involves, region.ops[::-1]):
            self.builder.location = op.location
            if op.code is ops.FOR:
                self._loop(op, saved[op], adjoints)
            elif op.code is ops.IF:
                self._branch(op, saved[op], adjoints)
            elif op.code is ops.STORE:
                self._store(op, adjoints)
            elif (adjoint := adjoints.pop(op.result, None)) is None:
                continue
            elif op.code is ops.LOAD:
                self._load(op, adjoint)
            else:
                self._operation(op, adjoint, adjoints)

    def _add(self, adjoints: Adjoints, value: Value, term: Value | None) -> None:
        if term is not None and self.activity.varies(value):
            adjoints[value] = added(self.builder, adjoints.get(value), term)

    def _operation(self, op: Op, adjoint: Value, adjoints: Adjoints) -> None:
        operands = list(map(self.primal.get, op.operands))
        if op.code is ops.POLE:
            terms = (Term(self.builder, value) for value in (adjoint, *operands))
            self._add(adjoints, op.operands[0], adjoint_of_pole(*terms))
            return
        factors = partials(self.builder, op, self.primal.get(op.result), operands)
        guarded = op.result in self.guarded
        for operand, partial in zip(op.operands, factors, strict=True):
            if partial is not None and self.activity.varies(operand):
                self._add(
                    adjoints, operand, applied(self.builder, partial, adjoint, operand, guarded)
                )

    def _shadow(self, access: Op) -> tuple[Value, Value]:
        """The address of the element's adjoint, and that."""
        builder, type = self.builder, access.moved.type
        place = self.primal.get(access.operands[0], self.shadows)
        loaded = builder.load(type, place, access.attr.offset)
        return place, builder.convert(ops.FCONVERT, loaded, derivative_type(type))

    def _load(self, op: Op, adjoint: Value) -> None:
        if op not in self.updates:
            builder, (place, old) = self.builder, self._shadow(op)
            total = builder.convert(ops.FCONVERT, added(builder, old, adjoint), op.result.type)
            builder.store(place, total, op.attr.offset)

    def _store(self, op: Op, adjoints: Adjoints) -> None:
        if op.moved.type.is_float:
            place, adjoint = self._shadow(op)
            if op not in self.updates and op not in self.only_writes:
                self.builder.store(place, constant(op.moved.type, 0), op.attr.offset)
            self._add(adjoints, op.moved, adjoint)

    def _again(self, region: Region, saved: Saved, seeds: Sequence[Value | None]) -> Adjoints:
        """Runs `region` forwards and backwards. `seeds` are the adjoints of what it yields."""
        moves = dict(saved.view.moves)
        moves |= {base: self.recorder.row(tape) for base, tape in saved.checkpoints.items()}
        written = set().union(*self._stores(region, saved.view))
        for base in saved.rewritten:
            if self.activity.group_of(base) in written:
                moves[base] = self.primal.duplicate(base, moves[base])
        inner = self.forwards(region, replace(saved.view, moves=moves))
        adjoints: Adjoints = {}
        for value, seed in zip(region.ops[-1].operands, seeds, strict=True):
            self._add(adjoints, value, seed)
        self.backwards(region, inner, adjoints)
        return adjoints

    def _branch(self, op: Op, saved: Saved, adjoints: Adjoints) -> None:
        """The arm that was not taken adds exactly nothing."""
        builder, seeds = self.builder, [adjoints.pop(result, None) for result in op.results]
        branch = builder.if_(self.primal.get(op.operands[0]))
        arms = []
        for source, region in zip(op.regions, branch.regions, strict=True):
            with builder.inside(region):
                arms.append(self._again(source, saved, seeds))
        first, second = arms
        differing = [x for x in first | second if first.get(x) is not second.get(x)]
        branch.set_result_types([derivative_type(value.type) for value in differing])
        for arm, region in zip(arms, branch.regions, strict=True):
            region.ops[-1].operands = tuple(arm.get(x) or zero_for(x) for x in differing)
        for value, term in (first | dict(zip(differing, branch.results, strict=True))).items():
            self._add(adjoints, value, term)

    def _loop(self, op: Op, saved: Saved, adjoints: Adjoints) -> None:
        """Carries the adjoints of the loop's own values, and sums those of values from outside."""
        builder, primal, source = self.builder, self.primal, op.regions[0]
        count, params = primal.get(op.operands[0]), source.params[1:]
        starts = {
            param: adjoints.pop(result, zero_for(result))
            for param, result in zip(params, op.results, strict=True)
            if self.activity.varies(param)
        }
        carried = {param: Value(start.type) for param, start in starts.items()}
        body, index = Region([I64]), Value(I64)
        with builder.inside(body):
            primal.bind([index_of(op)], [index])
            for param in params:
                tape = saved.carried.get(param)
                primal.values[param] = (
                    self.recorder.read(tape, param) if tape else constant(param.type, 0)
                )
            found = self._again(source, saved, [carried.get(param) for param in params])
            steady = {x: starts[x] for x in starts if found.get(x) is carried[x]}
            is_free = len(steady) == len(starts) and self._runs_in_any_order(op)
            for value in found.keys() - starts.keys():
                carried[value] = Value(derivative_type(value.type))
            moving = [
                x for x in [*starts, *(y for y in found if y not in starts)] if x not in steady
            ]
            ends = [
                found.get(x) or zero_for(x) if x in starts else added(builder, carried[x], found[x])
                for x in moving
            ]
            builder.yield_(*ends)
        last = builder.sub(count, 1)
        prologue = Builder(Region())
        place = body.params[0] if is_free else prologue.sub(last, body.params[0])
        body.ops[:0] = prologue.region.ops
        substitute(body.ops, {index: place, **{carried[x]: start for x, start in steady.items()}})
        body.params += tuple(carried[value] for value in moving)
        initial = [starts.get(value) or zero_for(value) for value in moving]
        types, attr = [value.type for value in initial], replace(op.attr, ways=0)
        loop = builder.op(ops.FOR, [count, *initial], types, attr, regions=(body,))
        firsts = dict(zip(params, op.operands[1:], strict=True))
        for value, term in (steady | dict(zip(moving, loop.results, strict=True))).items():
            self._add(adjoints, firsts.get(value, value), term)

    def _runs_in_any_order(self, loop: Op) -> bool:
        """Whether no iteration's adjoints wait for another's in memory, so it may run upwards."""
        inside, group = list(walk([loop])), self.activity.group
        own = {op.result for op in inside if op.code is ops.BUFFER}
        accesses = [op for op in inside if op.code in (ops.LOAD, ops.STORE)]
        shared = [
            op for op in accesses if self.activity.has_shadow(group(op)) and group(op) not in own
        ]
        plain = [op for op in shared if op not in self.updates]
        counts, updated = (
            Counter(map(group, shared)),
            {group(op) for op in shared if op in self.updates},
        )
        return all(
            group(op) not in updated
            if op.code is ops.LOAD
            else counts[group(op)] == 1 and _is_injective(op, loop)
            for op in plain
        )


def _only_writes(body: Region, activity: Activity) -> Iterator[Op]:
    """The stores that overwrite nothing, and so need not clear the adjoint of what was there."""
    counts = Counter(activity.group(op) for op in body.walk() if op.code is ops.STORE)
    for region in [body, *(inner for op in body.walk() for inner in op.regions)]:
        own = {op.result for op in region.ops if op.code is ops.BUFFER}
        for nest in region.ops if own or region is body else ():
            for op in (inner for inner in walk([nest]) if inner.code is ops.STORE):
                base, *others = bases_of(op.operands[0])
                is_only = base in own and counts[base] == 1 and _is_injective(op, nest)
                if not others and (is_only or (region is body and base in activity.inputs)):
                    yield op


def _is_injective(store: Op, nest: Op) -> bool:
    """Whether it reaches another element at each point of the loops around it, from `nest` in."""
    address = store.operands[0].op
    subscripts = set()
    if address and address.code is ops.ELEMENT:
        base, *terms = address.operands
        if base.op is None or base.op.code is ops.BUFFER:
            pairs = zip(terms[::2], terms[1::2], strict=True)
            subscripts = {_without_constant(x) for x, stride in pairs if known_int(stride) != 0}
    around = (op for op in walk([nest]) if op.code is ops.FOR and store in op.regions[0].walk())
    return all(index_of(loop) in subscripts for loop in around)


def _without_constant(value: Value) -> Value:
    op = value.op
    is_shifted = op and op.code is ops.ADD and known_int(op.operands[1]) is not None
    return op.operands[0] if op and is_shifted else value
