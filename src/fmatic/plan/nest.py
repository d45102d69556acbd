"""A loop nest as the planner sees it: a band of independent loops around a body.

Each loop is an axis with a field of bits of its own. A point of a tile is an integer with its
coordinates in those fields, and the axes that a value varies with are a mask of whole fields.
So `point & varies` names the one instance of the value that the point needs.
"""

from __future__ import annotations

from collections.abc import Iterable
from typing import Protocol

from fmatic.analysis.linear import Forms, Linear
from fmatic.analysis.reductions import Reduction, reductions
from fmatic.ir import ops
from fmatic.ir.core import Op, Value, known_int
from fmatic.ir.ops import Effect
from fmatic.ir.types import F64, PTR, Type

FIELD_BITS = 10
MOST_POINTS = 1 << FIELD_BITS  # of a tile along one axis
_INSIDE = 1  # in `varies`: not computable before the nest, whatever else it varies with
_MOST_LOOPS = 96
_USUAL_COUNT = 256  # of a loop that says nothing about its own


class Facts(Protocol):
    """What the analyses say at the place where the nest stands."""

    forms: Forms
    ordered_sums: bool
    disjoint: bool

    def independent(self, loop: Op) -> bool: ...

    def may_alias(self, a: Value, b: Value) -> bool: ...


class Axis:
    __slots__ = ("count", "extent", "field", "index", "loop", "path", "reductions", "shift")

    def __init__(self, loop: Op, number: int, outer: tuple[Axis, ...]) -> None:
        self.loop = loop
        self.index = loop.regions[0].params[0]
        self.shift = 1 + number * FIELD_BITS
        self.field = (MOST_POINTS - 1) << self.shift
        self.count = known_int(loop.operands[0])
        self.extent = typical_count(loop)
        self.path = (*outer, self)  # the loops of the body from the outermost down to this one
        self.reductions: list[Reduction] = []

    @property
    def name(self) -> str:
        return str(self.loop.attr.name)

    def coordinate(self, point: int) -> int:
        return (point & self.field) >> self.shift


def typical_count(loop: Op) -> int:
    count = known_int(loop.operands[0])
    return max(1, (loop.attr.estimate or _USUAL_COUNT) if count is None else count)


class Reference:
    """A load or store at `root + fixed + sum(step * index) + irregular`, in bytes."""

    __slots__ = ("fixed", "irregular", "op", "path", "root", "steps", "type", "varies", "wanders")

    def __init__(self, op: Op, path: tuple[Axis, ...], nest: Nest) -> None:
        address = nest.facts.forms.access(op)
        self.op = op
        self.path = path
        self.root = address.root
        self.type = op.result.type if op.results else op.operands[1].type
        self.fixed = Linear(address.distance.offset)
        self.steps: dict[Axis, Linear] = {}
        self.irregular = Linear()
        self.wanders = 0  # what the irregular part varies with
        for term, coefficient in address.distance.terms.items():
            inner = [value for value in term if value in nest.varies]
            part = Linear(0, {term: coefficient})
            if not inner:
                self.fixed += part
            elif len(inner) == 1 and (axis := nest.indices.get(inner[0])):
                self.steps[axis] = self.steps.get(axis, Linear()) + part.split(axis.index)[0]
            else:
                self.irregular += part
                self.wanders |= nest.varying(inner)
        self.varies = _INSIDE | self.wanders | nest.varying([self.root]) | fields(self.steps)

    @property
    def stores(self) -> bool:
        return not self.op.results

    def is_scattered(self, lane_axes: Iterable[Axis]) -> bool:
        """Whether the distances between its lanes are unknown, or not whole elements."""
        for axis in lane_axes:
            step = self.steps.get(axis)
            if self.wanders & axis.field or (step and (step.terms or step.offset % self.type.size)):
                return True
        return False


def fields(axes: Iterable[Axis]) -> int:
    return sum([axis.field for axis in axes])


class Nest:
    def __init__(self, facts: Facts) -> None:
        self.facts = facts
        self.band: list[Axis] = []
        self.prologue: list[Op] = []  # computed once, before the band
        self.body: list[Op] = []  # with whatever stood between the band's loops
        self.axes: dict[Op, Axis] = {}
        self.indices: dict[Value, Axis] = {}
        self.varies: dict[Value, int] = {}
        self.references: dict[Op, Reference] = {}
        self.outer_roots: set[Value] = set()  # of references, where made before the nest
        self.needed: set[Value] = set()  # as data, and not just within an affine address
        self.splittable: list[Axis] = []  # loops of the body whose iterations may join the tile
        self.rigid = 0  # axes along which a tile holds one point
        self.divergent = 0  # axes along which the points of a tile may branch apart
        self.element: Type = F64  # the type that sets how many lanes fill a register

    def varying(self, values: Iterable[Value]) -> int:
        varies, total = self.varies, 0
        for value in values:
            total |= varies.get(value, 0)
        return total

    def is_private(self, root: Value) -> bool:
        """Whether `root` is a buffer of which each point has its own."""
        return root in self.varies and root.op is not None and root.op.code is ops.BUFFER

    def runs(self, op: Op) -> bool:
        if op.code is ops.STORE or op.regions:
            return True
        return bool(op.results) and op.result in self.needed and op.result in self.varies


def find_nest(loop: Op, facts: Facts) -> Nest | None:
    """None where the points of a tile could not run in lockstep."""
    inner = list(loop.regions[0].walk())
    if not all(map(_runs_in_lockstep, [loop, *inner])):
        return None
    if sum([op.code is ops.FOR for op in inner]) >= _MOST_LOOPS:
        return None
    nest = Nest(facts)
    written = {facts.forms.access(op).root for op in inner if op.code is ops.STORE}
    _Reader(nest).read(loop, written)
    return nest


def _runs_in_lockstep(op: Op) -> bool:
    if any(value.type.lanes > 1 for value in op.results + op.operands):
        return False
    if op.code is ops.FOR:
        return (count := known_int(op.operands[0])) is None or count > 0
    if op.code is ops.LOAD or op.code is ops.STORE:
        return not op.attr.volatile and not op.attr.streaming
    return op.code in _STRUCTURE or op.code.effect in (Effect.PURE, Effect.PARTIAL)


_STRUCTURE = (ops.IF, ops.YIELD, ops.BUFFER)


class _Reader:
    def __init__(self, nest: Nest) -> None:
        self.nest = nest
        self.early: dict[Op, None] = {}

    def read(self, loop: Op, written: set[Value]) -> None:
        nest = self.nest
        level = [loop]
        while (inner := self._band_loop(level, written)) is not None:
            nest.body += [op for op in level if op is not inner]
            nest.band.append(self._axis(inner, ()))
            level = inner.regions[0].ops[:-1]
        nest.body += level
        self._ops(nest.body, (), _INSIDE | fields(nest.band))
        nest.prologue = list(self.early)
        nest.outer_roots = {r.root for r in nest.references.values() if r.root not in nest.varies}
        nest.needed.update(loop.results)
        self._mark_needed(nest.body)
        types = [r.type for r in nest.references.values()]
        types += [value.type for value in nest.needed if value.type.is_float]
        nest.element = max(types, key=lambda t: (t.is_float, t.bits, t.name), default=F64)
        for axis in nest.axes.values():
            if axis not in nest.band and self._is_splittable(axis):
                nest.splittable.append(axis)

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
        self._ops(level[:-1], (), _INSIDE)
        loop = level[-1]
        return loop if loop.operands[0] not in nest.varies and facts.independent(loop) else None

    def _axis(self, loop: Op, path: tuple[Axis, ...]) -> Axis:
        nest = self.nest
        if loop not in nest.axes:
            axis = nest.axes[loop] = Axis(loop, len(nest.axes), path)
            nest.indices[axis.index] = axis
            nest.varies[axis.index] = _INSIDE | axis.field
        return nest.axes[loop]

    def _ops(self, block: list[Op], path: tuple[Axis, ...], enclosing: int) -> None:
        nest, varies = self.nest, self.nest.varies
        for op in block:
            code = op.code
            if code is ops.FOR:
                self._loop(op, path, enclosing)
            elif code is ops.IF:
                self._branch(op, path, enclosing)
            elif code is ops.LOAD:
                nest.references[op] = Reference(op, path, nest)
                varies[op.result] = nest.references[op].varies
            elif code is ops.STORE:
                nest.references[op] = Reference(op, path, nest)
                nest.rigid |= enclosing & ~nest.references[op].varies
            elif code is ops.BUFFER:
                varies[op.result] = enclosing
                nest.rigid |= nest.varying(op.operands)
            elif op.results:
                found = nest.varying(op.operands)
                if found or code.effect is not Effect.PURE:
                    varies[op.result] = found | _INSIDE
                else:
                    self.early[op] = None

    def _loop(self, loop: Op, path: tuple[Axis, ...], enclosing: int) -> None:
        nest, varies = self.nest, self.nest.varies
        axis = self._axis(loop, path)
        nest.rigid |= nest.varying(loop.operands[:1])
        body = loop.regions[0]
        carried = body.params[1:]
        for param, initial in zip(carried, loop.operands[1:], strict=True):
            varies[param] = nest.varying([param, initial]) | _INSIDE | axis.field
        settled = False
        while not settled:
            self._ops(body.ops, axis.path, enclosing | axis.field)
            settled = True
            for param, later in zip(carried, body.ops[-1].operands, strict=True):
                # Axes of loops inside this one have ended by now.
                found = nest.varying([param, later]) & (enclosing | axis.field)
                settled &= found == varies[param]
                varies[param] = found
        for param, result in zip(carried, loop.results, strict=True):
            varies[result] = varies[param] & ~axis.field

    def _branch(self, op: Op, path: tuple[Axis, ...], enclosing: int) -> None:
        nest = self.nest
        condition = nest.varying(op.operands)
        nest.divergent |= condition
        for region in op.regions:
            self._ops(region.ops, path, enclosing)
        for number, result in enumerate(op.results):
            given = [region.ops[-1].operands[number] for region in op.regions]
            nest.varies[result] = nest.varying(given) | condition | _INSIDE

    def _mark_needed(self, block: list[Op]) -> None:
        nest = self.nest
        for op in reversed(block):
            if op.code is not ops.YIELD and not nest.runs(op):
                continue
            for region in op.regions:
                self._mark_needed(region.ops)
            reference = nest.references.get(op)
            if reference:
                nest.needed.update(op.operands[1:], [reference.root], reference.irregular.atoms())
            else:
                nest.needed.update(op.operands)
            # There are no vectors of pointers.
            pointers = [
                v for v in op.results + op.operands[1 if reference else 0 :] if v.type is PTR
            ]
            if pointers and op.code is not ops.BUFFER:
                nest.rigid |= nest.varying(pointers)

    def _is_splittable(self, axis: Axis) -> bool:
        facts = self.nest.facts
        found = [r for r in reductions(axis.loop) if r is not None and r.reorderable]
        if len(found) < len(axis.loop.results) or self.nest.rigid & axis.field:
            return False
        if facts.ordered_sums and any(r.combine in (ops.FADD, ops.FMUL) for r in found):
            return False
        axis.reductions = found
        return facts.independent(axis.loop)
