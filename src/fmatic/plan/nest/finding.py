"""Reads a loop into a `Nest`: finds its band, and what each value of its body varies with."""

from __future__ import annotations

from fmatic.analysis.linear import Linear
from fmatic.analysis.reductions import reductions
from fmatic.ir import ops
from fmatic.ir.core import Op, Value, known_int
from fmatic.ir.ops import Effect
from fmatic.ir.types import BF16, F16, F64, PTR
from fmatic.machine.widening import is_widening
from fmatic.plan.nest.band import INSIDE, Axis, Facts, Nest, Reference, fields

_MOST_LOOPS = 96
_MOST_JUMPS = 32
_LONE_COUNT = 2048  # a loop that is all the work there is must be long to matter
_LOOPS = (ops.FOR, ops.LOOP)
_STRUCTURE = (
    ops.IF,
    ops.BLOCK,
    ops.LOOP,
    ops.YIELD,
    ops.JUMP,
    ops.UNREACHABLE,
    ops.BUFFER,
    ops.CHECK,
    ops.FLAG,
)


def find_nest(loop: Op, facts: Facts) -> Nest | None:
    """None where the points of a tile could not run in lockstep."""
    inner = list(loop.regions[0].walk())
    if not all(map(_runs_in_lockstep, [loop, *inner])):
        return None
    jumps = [op.attr for op in inner if op.code is ops.JUMP]
    if sum([op.code in _LOOPS for op in inner]) >= _MOST_LOOPS or len(jumps) > _MOST_JUMPS:
        return None
    if jumps and not set(inner).issuperset(jumps):
        return None
    nest = Nest(facts)
    written = {facts.forms.access(op).root for op in inner if op.code is ops.STORE}
    _Survey(nest).read(loop, written)
    if facts.enclosing is None and len(nest.axes) == 1:
        (axis,) = nest.axes.values()
        axis.extent = axis.count or loop.attr.estimate or _LONE_COUNT
    elif facts.enclosing is not None and not nest.band:
        stores = [op for op in facts.enclosing.regions[0].ops if op.code is ops.STORE]
        nest.rereads = any(facts.forms.access(op).root in nest.outer_roots for op in stores)
    if not nest.band:
        summed = set(nest.splittable)
        read = {r.root for r in nest.references.values() if summed.intersection(r.path[1:])}
        nest.rereads |= not written.isdisjoint(read)
    fixed = [axis for axis in nest.axes.values() if axis.ways]
    if any(a.field & (nest.rigid | nest.divergent) or not a.reductions for a in fixed):
        return None  # its partial sums could not join a tile
    return nest if not (nest.checks and nest.band) or _can_start_again(nest, inner) else None


def _runs_in_lockstep(op: Op) -> bool:
    if any(value.type.lanes > 1 for value in op.results + op.operands):
        return False
    if op.code is ops.FOR:
        return (count := known_int(op.operands[0])) is None or count > 0
    if op.code is ops.LOAD or op.code is ops.STORE:
        return not op.attr.volatile and not op.attr.streaming
    return op.code in _STRUCTURE or op.code.effect in (Effect.PURE, Effect.PARTIAL)


def _can_start_again(nest: Nest, inner: list[Op]) -> bool:
    """A tile that fails a check is run again point by point, so it must have written nothing."""
    if len(nest.band) != 1:
        return False
    stored = False
    for op in inner:
        if op.code in _LOOPS:  # its stores come before the checks of its next iteration
            stored |= any(_is_visible_store(nest, other) for other in op.regions[0].walk())
        stored |= _is_visible_store(nest, op)
        if stored and op.code is ops.CHECK:
            return False
    return True


def _is_visible_store(nest: Nest, op: Op) -> bool:
    return op.code is ops.STORE and not nest.is_private(nest.references[op].root)


class _Survey:
    def __init__(self, nest: Nest) -> None:
        self.nest = nest
        self.early: dict[Op, None] = {}
        self.guards = 0

    def read(self, loop: Op, written: set[Value]) -> None:
        nest = self.nest
        level = [loop]
        while (inner := self._band_loop(level, written)) is not None:
            nest.body += level[:-1]
            nest.band.append(self._axis(inner, ()))
            level = inner.regions[0].ops[:-1]
        nest.body += level
        self._find_escapes(nest.body)
        self._ops(nest.body, (), INSIDE | fields(nest.band))
        nest.prologue = list(self.early)
        nest.outer_roots = {r.root for r in nest.references.values() if r.root not in nest.varies}
        nest.needed.update(loop.results)
        self._mark_needed(nest.body)
        self._find_widening(loop)
        types = [reference.type for reference in nest.references.values()]
        types += [value.type for value in nest.needed if value.type.is_float]
        if not nest.masked.isdisjoint(nest.axes):  # each vector of these needs masks of its own
            types += [value.type for axis in nest.axes.values() for value in axis.carried]
        nest.element = max(types, key=lambda t: (t.is_float, t.bits, t.name), default=F64)
        for axis in nest.axes.values():
            if axis not in nest.band and self._is_splittable(axis):
                nest.splittable.append(axis)
            if axis.ways and axis not in nest.splittable:
                axis.reductions = [found for found in reductions(axis.loop) if found]

    def _find_widening(self, loop: Op) -> None:
        references = self.nest.references.values()
        if halves := [r for r in references if r.type in (F16, BF16) and not r.stores]:
            others = [op for op in loop.regions[0].walk() if not is_widening(op)]
            narrow = {value for op in others for value in op.operands}
            for reference in halves:
                reference.widens = reference.op.result not in narrow

    def _band_loop(self, level: list[Op], written: set[Value]) -> Op | None:
        """The loop that ends `level`, if it is independent and all before it can move into it."""
        nest, facts = self.nest, self.nest.facts
        if not level or level[-1].code is not ops.FOR or level[-1].results:
            return None
        for op in level[:-1]:
            if op.code is ops.LOAD:
                root = facts.forms.access(op).root
                if any(facts.may_alias(root, other) for other in written):
                    return None
            elif op.code.effect not in (Effect.PURE, Effect.PARTIAL):
                return None
        self._ops(level[:-1], (), INSIDE)
        loop = level[-1]
        return loop if loop.operands[0] not in nest.varies and facts.independent(loop) else None

    def _axis(self, loop: Op, path: tuple[Axis, ...]) -> Axis:
        nest = self.nest
        if loop not in nest.axes:
            axis = nest.axes[loop] = Axis(loop, len(nest.axes), path)
            nest.indices[axis.index] = axis
            nest.varies[axis.index] = INSIDE | axis.field
        return nest.axes[loop]

    def _find_escapes(self, block: list[Op]) -> set[Op]:
        found: set[Op] = set()
        for op in block:
            targets = {op.attr} if op.code is ops.JUMP else set()
            for region in op.regions:
                targets |= self._find_escapes(region.ops)
            if (
                op.code in (ops.LOOP, ops.BLOCK)
                or any(r.ops[-1].code is not ops.YIELD for r in op.regions)
                or (op.regions and targets)
            ):
                self.nest.masked.add(op)
            if targets - {op}:
                self.nest.escapes[op] = targets - {op}
                found |= targets - {op}
        return found

    def _ops(self, block: list[Op], path: tuple[Axis, ...], enclosing: int) -> None:
        nest, varies = self.nest, self.nest.varies
        for op in block:
            code = op.code
            if code is ops.FOR and nest.varying(op.operands[:1]) & fields(nest.band):
                nest.masked.add(op)
            if op in nest.masked:
                self._masked(op, path, enclosing)
            elif code is ops.FOR:
                self._loop(op, path, enclosing)
            elif code is ops.IF:
                self._branch(op, path, enclosing)
            elif code is ops.LOAD:
                nest.references[op] = Reference(op, path, self.guards, nest)
                varies[op.result] = nest.references[op].varies
            elif code is ops.STORE:
                nest.references[op] = Reference(op, path, self.guards, nest)
                nest.rigid |= enclosing & ~nest.references[op].varies
            elif code is ops.BUFFER:
                varies[op.result] = enclosing
                nest.rigid |= nest.varying(op.operands)
            elif code is ops.CHECK:
                nest.checks = True
            elif op.results:
                found = nest.varying(op.operands)
                if found or code.effect is not Effect.PURE:
                    varies[op.result] = found | INSIDE
                else:
                    self.early[op] = None

    def _masked(self, op: Op, path: tuple[Axis, ...], enclosing: int) -> None:
        """Each lane goes its own way, so whatever passes through varies with everything."""
        nest = self.nest
        nest.divergent |= enclosing
        nest.varies.update(dict.fromkeys(op.results, enclosing))
        if op.code in _LOOPS:
            axis = self._axis(op, path)
            path, enclosing = axis.path, enclosing | axis.field
            nest.varies.update(dict.fromkeys(axis.carried, enclosing))
        self._guarded(op, enclosing, path, enclosing)

    def _guarded(self, op: Op, guards: int, path: tuple[Axis, ...], enclosing: int) -> None:
        outer, self.guards = self.guards, self.guards | guards | INSIDE
        for region in op.regions:
            self._ops(region.ops, path, enclosing)
        self.guards = outer

    def _loop(self, loop: Op, path: tuple[Axis, ...], enclosing: int) -> None:
        nest, varies = self.nest, self.nest.varies
        axis = self._axis(loop, path)
        nest.rigid |= nest.varying(loop.operands[:1])
        body = loop.regions[0]
        for param, initial in zip(axis.carried, loop.operands[1:], strict=True):
            varies[param] = nest.varying([param, initial]) | INSIDE | axis.field
        settled = False
        while not settled:
            self._ops(body.ops, axis.path, enclosing | axis.field)
            settled = True
            for param, later in zip(axis.carried, body.ops[-1].operands, strict=True):
                found = nest.varying([param, later])
                settled &= found == varies[param]
                varies[param] = found
        for param, result in zip(axis.carried, loop.results, strict=True):
            varies[result] = varies[param] & ~axis.field

    def _branch(self, op: Op, path: tuple[Axis, ...], enclosing: int) -> None:
        nest = self.nest
        condition = nest.varying(op.operands)
        nest.divergent |= condition
        self._guarded(op, condition, path, enclosing)
        for number, result in enumerate(op.results):
            given = [region.ops[-1].operands[number] for region in op.regions]
            nest.varies[result] = nest.varying(given) | condition | INSIDE

    def _mark_needed(self, block: list[Op]) -> None:
        nest = self.nest
        for op in reversed(block):
            if op.code.effect is not Effect.TERMINATOR and not nest.runs(op):
                continue
            for region in op.regions:
                self._mark_needed(region.ops)
            used = op.operands
            if reference := nest.references.get(op):
                used = op.operands[1:]
                nest.needed.update([reference.root], reference.irregular.atoms())
            nest.needed.update(used)
            if op.code is not ops.BUFFER:  # there are no vectors of pointers
                nest.rigid |= nest.varying([v for v in op.results + used if v.type is PTR])

    def _is_splittable(self, axis: Axis) -> bool:
        nest, loop = self.nest, axis.loop
        if nest.checks or nest.rigid & axis.field or loop in nest.masked:
            return False
        # A loop that took the lanes would leave the nests beside it scalar: they are planned apart.
        for block in (nest.body, *(outer.loop.regions[0].ops for outer in axis.path[:-1])):
            if sum([op.code is ops.FOR and not op.results for op in block]) > 1:
                return False
        found = [r for r in reductions(loop) if r is not None and r.reorderable]
        if len(found) < len(loop.results):
            return False
        is_ordered = nest.facts.function.ordered_sums and not axis.ways
        if is_ordered and any(r.combine in (ops.FADD, ops.FMUL) for r in found):
            return False
        axis.reductions = found
        if nest.facts.independent(loop):
            return True
        axis.reads_ahead = self._only_reads_ahead(axis)
        return axis.reads_ahead

    def _only_reads_ahead(self, axis: Axis) -> bool:
        """As `a[i] = a[i + 1]` does. A tile loads before it stores, so it sees the old values."""
        nest, body = self.nest, axis.loop.regions[0].ops
        if any(op.regions for op in body):
            return False
        references = [nest.references[op] for op in body if op in nest.references]
        for place, store in enumerate(references):
            step = store.steps.get(axis, Linear()) if store.stores else None
            if step is None:
                continue
            if step.terms or abs(step.offset) < store.type.size or store.irregular.terms:
                return False
            for other in references:
                if other is store or not nest.facts.may_alias(other.root, store.root):
                    continue
                here, there = (nest.facts.forms.access(each.op) for each in (store, other))
                gap = there.distance - here.distance
                is_earlier = not other.stores and other in references[:place]
                is_alike = there.root is here.root and other.type is store.type and not gap.terms
                if not (is_earlier and is_alike and gap.offset * step.offset >= 0):
                    return False
        return not any(each.root in nest.varies for each in references)
