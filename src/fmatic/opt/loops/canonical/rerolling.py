"""Loop rerolling: undoes another compiler's unrolling and vectorising of an elementwise loop.

    for i in range(n):                            →   for i in range(4 * n):
        y[4*i : 4*i + 4] = 2 * x[4*i : 4*i + 4]           y[i] = 2 * x[i]

The planner can then choose for the real machine: WebAssembly's vectors have 16 bytes, and the CPU's
may have 64. Every element keeps its own arithmetic, so no bit changes. The elements change order,
which is safe because a guard shows that none reads what another writes.
"""

from __future__ import annotations

from dataclasses import replace
from functools import partial

from fmatic.analysis.dependence import Dependences, Footprint, is_opaque
from fmatic.analysis.linear import Linear, atom
from fmatic.analysis.nesting import index_of, is_disjoint
from fmatic.ir import ops
from fmatic.ir.builder import Builder
from fmatic.ir.core import TRUE, Constant, Function, Op, Region, Value, constant_from_bytes
from fmatic.ir.types import PTR
from fmatic.machine.target import Target
from fmatic.opt.loops.checks.guard import Guard
from fmatic.opt.loops.checks.overlap import require_apart
from fmatic.opt.loops.editing import build, choose, fill, instead_of, mark_cold
from fmatic.opt.loops.rounds import transform_loops
from fmatic.opt.loops.structure import is_pure

_MOST_COPIES = 16
_MOST_OPS = 512  # in the formula of one element
_LEAST_BYTES = 128  # written by a loop, below which its tails would cost more than is gained
_ACROSS_LANES = frozenset((ops.SHUFFLE, ops.EXTRACT, ops.INSERT, ops.ANY))


def reroll_loops(function: Function, target: Target) -> bool:
    """Leaves alone a loop whose vectors are already the target's widest."""
    return transform_loops(function, partial(_reroll, widest=target.vector_sizes[-1]))


def _reroll(loop: Op, analysis: Dependences, widest: int) -> bool:
    *body, end = loop.regions[0].ops
    if loop.results or not loop.attr.recovered or end.code is not ops.YIELD:
        return False
    if any(not (is_pure(op) or op.code in (ops.LOAD, ops.STORE)) or is_opaque(op) for op in body):
        return False
    stores = analysis.footprints(op for op in body if op.code is ops.STORE)
    stores.sort(key=lambda store: store.distance.offset)
    if not 0 < len(stores) <= _MOST_COPIES or stores[0].size >= widest:
        return False
    copies = _Copies(loop, analysis, stores)
    if copies.elements == 1 or not copies.are_alike():
        return False
    formula = copies.formula()
    return formula is not None and _replace(copies, formula)


class _Copies:
    """A body that may be one formula, repeated for each of its stores and each of their lanes."""

    def __init__(self, loop: Op, analysis: Dependences, stores: list[Footprint]) -> None:
        self.loop = loop
        self.analysis = analysis
        self.stores = stores
        self.lanes = stores[0].type.lanes
        self.elements = self.lanes * len(stores)
        self.steps: dict[Op, int] = {}  # of each access whose address is a plain progression
        self.moving = {index_of(loop)}
        for op in loop.regions[0].ops[:-1]:
            if op.code in ops.ACCESSES:
                self._note_step(analysis.footprint(op))
            if self.steps.get(op, not self.moving.isdisjoint(op.operands)):
                self.moving.update(op.results)

    def _note_step(self, access: Footprint) -> None:
        step, start = access.distance.split(index_of(self.loop))
        fixed = not self.analysis.ranges.varies(start + atom(access.root), self.loop)
        if fixed and not step.terms and step.offset % self.elements == 0:
            self.steps[access.op] = step.offset

    def are_alike(self) -> bool:
        first = self.stores[0]
        if self.steps.get(first.op) != first.size * len(self.stores):
            return False
        return all(self._is_copy(first.op, s.op, n) for n, s in enumerate(self.stores) if n)

    def _is_copy(self, first: Op, other: Op, number: int) -> bool:
        """Whether `other` does what `first` would do that many copies further on."""
        pending, seen = [(first, other)], set()
        inside = self.analysis.nesting.inside
        while pending:
            a, b = pair = pending.pop()
            if pair in seen:
                continue
            seen.add(pair)
            operands = list(zip(a.operands, b.operands, strict=False))
            if a.code is not b.code or len(seen) > _MOST_OPS or _types(a) != _types(b):
                return False
            if a.code in ops.ACCESSES:
                if not self._is_shifted(a, b, number):
                    return False
                del operands[0]
            elif (a.attr, a.flags) != (b.attr, b.flags):
                return False
            for x, y in operands:
                if x is not y or x in self.moving:
                    if not (x.op and y.op and inside(x, self.loop) and inside(y, self.loop)):
                        return False
                    pending.append((x.op, y.op))
        return True

    def _is_shifted(self, a: Op, b: Op, number: int) -> bool:
        if a not in self.steps or a.attr.streaming:
            return False
        x, y = self.analysis.footprint(a), self.analysis.footprint(b)
        shift = Linear(self.steps[a] // len(self.stores) * number)
        return x.root is y.root and y.distance - x.distance == shift

    def formula(self) -> list[Op] | None:
        """What the first store needs, in order, if each of its lanes does just the same."""
        found, pending = {self.stores[0].op}, [self.stores[0].op.operands[1]]
        nesting = self.analysis.nesting
        while pending:
            value = pending.pop()
            if isinstance(value, Constant) and value.type.lanes > 1:
                if value.data != _first_lane(value).data * self.lanes:
                    return None
            elif value.op not in found and (
                value.type.lanes > 1 or nesting.inside(value, self.loop)
            ):
                if value.op is None or len(found) > _MOST_OPS or not self._is_lanewise(value.op):
                    return None
                found.add(value.op)
                pending += () if _load_behind(value.op) else value.op.operands
        return sorted(found, key=nesting.start.__getitem__)

    def _is_lanewise(self, op: Op) -> bool:
        type, load = op.results[0].type, _load_behind(op)
        if type is PTR or type.lanes not in (1, self.lanes):
            return False
        if type.lanes != self.lanes and op.result in self.moving:
            return False
        if load is not None:
            step = self.steps.get(load)
            return step is not None and (type.lanes == 1 or step == type.size * len(self.stores))
        crosses = op.code in _ACROSS_LANES or op.operands[0].type.lanes not in (1, type.lanes)
        reshapes = op.code is ops.BITCAST and op.operands[0].type.lanes != type.lanes
        return is_pure(op) and not (crosses or reshapes) if op.operands else False

    def address(self, access: Op, index: Value) -> Linear:
        """The distance from its root at that index of the loop over single elements."""
        _, start = self.analysis.footprint(access).distance.split(index_of(self.loop))
        return start + atom(index).scaled(self.steps[access] // self.elements)


def _types(op: Op) -> list[object]:
    return [value.type for value in op.operands + op.results]


def _load_behind(op: Op) -> Op | None:
    """The load that `op` is, or gives another shape to."""
    source = op.operands[0].op if op.code is ops.BITCAST else op
    return source if source is not None and source.code is ops.LOAD else None


def _first_lane(value: Constant) -> Constant:
    return constant_from_bytes(
        value.type.element, value.data[: len(value.data) // value.type.lanes]
    )


def _replace(copies: _Copies, formula: list[Op]) -> bool:
    loop, analysis, store = copies.loop, copies.analysis, copies.stores[0]
    loads = analysis.footprints(filter(None, map(_load_behind, formula)))
    in_place = [
        x for x in loads if (x.root, x.distance, x.size) == (store.root, store.distance, store.size)
    ]
    others = [
        x for x in loads if x not in in_place and analysis.may_alias(x.root, store.root, loop)
    ]
    # A promise about the old roots would not hold of a new one.
    around = (loop, *analysis.nesting.around(loop))
    if others and any(map(is_disjoint, around)):
        return False
    everything = analysis.footprints(loop.regions[0].ops)
    shapes = {(x.root, x.shape) for x in others}
    read = [x for x in everything if not x.writes and (x.root, x.shape) in shapes]
    guard = Guard(loop.location)
    if not require_apart(copies.stores, read, loop, analysis.ranges, guard):
        return False
    if copies.lanes > 1:
        least = _LEAST_BYTES // copies.steps[store.op]
        guard.require(guard.builder.integer(ops.SLE, least, loop.operands[0]))
    condition = guard.condition()
    rebased = {x.op for x in (store, *in_place)} if others else set()
    with instead_of(analysis.nesting.home[loop], loop) as builder:
        if condition is not TRUE:
            builder.region.ops += guard.builder.region.ops
            fast, plain = choose(builder, condition, loop)
            fill(plain, loop)
            builder = Builder(fast, loop.location)
        _emit(builder, copies, formula, rebased)
        mark_cold([loop])
        if condition is not TRUE:
            builder.yield_()
    return True


def _emit(builder: Builder, copies: _Copies, formula: list[Op], rebased: set[Op]) -> None:
    """The `rebased` accesses get a root of their own, so that the loop can be called disjoint."""
    loop, footprint = copies.loop, copies.analysis.footprint
    store = copies.stores[0]
    _, start = store.distance.split(index_of(loop))
    own_root = builder.convert(ops.BITCAST, build(builder, atom(store.root) + start), PTR)
    attr = replace(loop.attr, disjoint=loop.attr.disjoint or bool(rebased), estimate=None)
    body: Region = builder.for_(builder.mul(loop.operands[0], copies.elements), (), attr).regions[0]
    scalars: dict[Value, Value] = {}

    def scalar(value: Value) -> Value:
        return _first_lane(value) if isinstance(value, Constant) else scalars.get(value, value)

    def pointer(access: Op) -> Value:
        distance, root = copies.address(access, body.params[0]), footprint(access).root
        if access in rebased:
            distance, root = distance - start, own_root
        return builder.offset(root, distance.build(builder))

    with builder.inside(body):
        for op in formula:
            builder.location = op.location
            if op.code is ops.STORE:
                builder.store(pointer(op), scalar(op.operands[1]))
            elif load := _load_behind(op):
                scalars[op.result] = builder.load(op.result.type.element, pointer(load))
            elif op.code is ops.SPLAT:
                scalars[op.result] = scalar(op.operands[0])
            else:
                operands, type = [*map(scalar, op.operands)], op.result.type.element
                scalars[op.result] = builder.op(
                    op.code, operands, (type,), op.attr, op.flags
                ).result
