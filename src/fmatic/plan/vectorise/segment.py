"""Straight-line code whose loads and stores wait to be lowered in groups.

A load gives a placeholder, and is emitted just before its first use. A group of stores is emitted
where its last member stood. Neither passes an access that may touch the same bytes: such an access
closes the groups in its way, and a group of stores first forces out the loads that came before it.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable

from fmatic.analysis.linear import Linear
from fmatic.ir import ops
from fmatic.ir.builder import Builder
from fmatic.ir.core import (
    Access,
    Op,
    Region,
    Table,
    Value,
    constant_from_bytes,
    prefix_mask,
)
from fmatic.ir.errors import Location
from fmatic.ir.records import NamedTuple
from fmatic.ir.types import F32, Type, vector
from fmatic.machine.patterns import produced_by
from fmatic.machine.target import Target
from fmatic.plan.schedule.tile import Plan
from fmatic.plan.vectorise.broadcasts import shared_out
from fmatic.plan.vectorise.network import (
    Given,
    LaneMap,
    Load,
    Node,
    Shuffle,
    Widened,
    run_length,
)
from fmatic.plan.vectorise.widening import lowered_loads, lowered_stores


class Place(NamedTuple):
    """Element `n` of a place lies at `root + distance + n * element.size`."""

    root: Value
    distance: Linear
    element: Type
    widens: bool = False  # its loads give f32


class _Group:
    __slots__ = ("elements", "location", "members", "nodes", "place", "position", "preceding")

    def __init__(self, place: Place, location: Location | None) -> None:
        self.place = place
        self.location = location
        self.members: dict[LaneMap, Value] = {}
        self.nodes: dict[Value, Node] = {}  # of loads, once lowered
        self.elements: set[int | None] = set()  # that stores write
        self.position = 0  # of stores: how many operations, and how many loads, come first
        self.preceding = 0


class Segment:
    """Build with `builder`, then `flush` into the real region. A segment is then empty again."""

    def __init__(
        self, plan: Plan, target: Target, may_alias: Callable[[Value, Value], bool]
    ) -> None:
        self.builder = Builder(Region())
        self._plan = plan
        self._target = target
        self._may_alias = may_alias
        self._real: dict[Value, Value] = {}  # for each placeholder that has been emitted
        self._clear()

    def _clear(self) -> None:
        self.builder.region = Region()
        self._open_loads: dict[Place, _Group] = {}
        self._open_stores: dict[Place, _Group] = {}
        self._stores: dict[_Group, None] = {}  # in the order of their last members
        self._loads: dict[Value, _Group] = {}
        self._splats: dict[tuple[Value, int], Value] = {}
        self._pointers: dict[Place, Value] = {}
        self._emitted: dict[Node, Value] = {}

    def splat(self, scalar: Value, width: int) -> Value:
        found = self._splats.get((scalar, width))
        if found is None:
            found = self._splats[scalar, width] = self.builder.splat(scalar, width)
        return found

    def widened(self, value: Value) -> Value:
        return self.builder.convert(ops.FCONVERT, value, vector(F32, value.type.lanes))

    def load(self, place: Place, lanes: LaneMap) -> Value:
        type = vector(place.element, len(lanes))
        if isinstance(place.root, Table) and (data := _table_lanes(place.root, place, lanes)):
            known = constant_from_bytes(type, data)
            return self.widened(known) if place.widens else known
        if self._open_stores:
            self._close_stores(place, lanes)
        group = self._open_loads.get(place)
        if group is None:
            group = self._open_loads[place] = _Group(place, self.builder.location)
        placeholder = group.members.get(lanes)
        if placeholder is None:
            type = vector(F32, len(lanes)) if place.widens else type
            placeholder = group.members[lanes] = Value(type)
            self._loads[placeholder] = group
        return placeholder

    def store(self, place: Place, values: list[tuple[LaneMap, Value]]) -> None:
        """All instances of one store, which share no element."""
        self._close_stores(place, [at for lanes, _ in values for at in lanes])
        group = self._open_stores.get(place) or _Group(place, self.builder.location)
        self._open_stores[place] = group
        for lanes, value in values:
            group.members[lanes] = value
            group.elements.update(lanes)
        group.elements.discard(None)
        self._mark(group)
        if len(group.members) == len(values) and all(
            len(lanes) > 1 and run_length(lanes) == len(lanes) for lanes, _ in values
        ):
            self._close(group)  # whole vectors gain nothing by waiting

    def in_order(self, place: Place, *, stores: bool) -> Value:
        """The pointer for an access that the caller emits next, itself."""
        self._close_stores(place, None)
        if stores:
            group = _Group(place, None)
            self._mark(group)
            self._close(group)
        return self.builder.offset(place.root, place.distance.build(self.builder))

    def _mark(self, group: _Group) -> None:
        group.position, group.preceding = len(self.builder.region.ops), len(self._loads)
        self._stores.pop(group, None)
        self._stores[group] = None

    def _close_stores(self, place: Place, elements: Iterable[int | None] | None) -> None:
        for other, group in list(self._open_stores.items()):
            if other == place and elements is not None:
                if not group.elements.isdisjoint(elements):
                    self._close(group)
            elif self._may_alias(other.root, place.root):
                self._close(group)

    def _close(self, stores: _Group) -> None:
        self._open_stores.pop(stores.place, None)
        for place in [p for p in self._open_loads if self._may_alias(p.root, stores.place.root)]:
            del self._open_loads[place]

    def real(self, values: Iterable[Value]) -> list[Value]:
        """What stands for `values` after a flush."""
        real = self._real
        return [real.get(value, value) for value in values]

    def flush(self, out: Builder) -> None:
        pending, loads = self.builder.region.ops, list(self._loads)
        done = seen = 0
        waiting: dict[Value, list[Value]] = {}
        for group in self._stores:
            self._copy(pending[done : group.position], out)
            for placeholder in loads[seen : group.preceding]:
                waiting.setdefault(self._loads[placeholder].place.root, []).append(placeholder)
            done, seen = group.position, group.preceding
            for root in [root for root in waiting if self._may_alias(root, group.place.root)]:
                self._force(waiting.pop(root), out)
            if group.members:
                self._emit_stores(group, out)
        self._copy(pending[done:], out)
        self._force(loads, out)
        self._clear()

    def _copy(self, pending: list[Op], out: Builder) -> None:
        for op in pending:
            op.operands = tuple(self._force(op.operands, out))
            out.region.ops.append(op)

    def _force(self, values: Iterable[Value], out: Builder) -> list[Value]:
        real, loads, found = self._real, self._loads, []
        for value in values:
            if value in real:
                value = real[value]
            elif value in loads:
                group = loads[value]
                if not group.nodes:
                    self._lower_loads(group)
                real[value] = self._emit(group.nodes[value], group, out)
                value = real[value]
            found.append(value)
        return found

    def _lower_loads(self, group: _Group) -> None:
        place, maps, plan = group.place, list(group.members), self._plan
        nodes = lowered_loads(self._target, place.element, maps, place.widens)
        if plan.lanes and place.root in plan.broadcasts and not place.widens:
            others = shared_out(maps, plan.lanes.width, plan.broadcasts[place.root])
            nodes = list(map(others.get, maps, nodes))
        group.nodes = dict(zip(group.members.values(), nodes, strict=True))

    def _pointer(self, place: Place, out: Builder) -> Value:
        if place not in self._pointers:
            atoms = [place.root, *place.distance.atoms()]
            real = dict(zip(atoms, self._force(atoms, out), strict=True))
            terms = {tuple(real[v] for v in t): c for t, c in place.distance.terms.items()}
            self._pointers[place] = out.offset(real[place.root], Linear(0, terms).build(out))
        return self._pointers[place]

    def _access(self, group: _Group, start: int, out: Builder) -> tuple[Value, Access]:
        place = group.place
        out.location = group.location
        return self._pointer(place, out), Access(place.distance.offset + start * place.element.size)

    def _emit(self, node: Node, group: _Group, out: Builder) -> Value:
        value = self._emitted.get(node)
        if value is not None:
            return value
        if isinstance(node, Load):
            pointer, access = self._access(group, node.start, out)
            type = vector(group.place.element, node.lanes)
            if node.count == node.lanes:
                value = out.op(ops.LOAD, [pointer], [type], access).result
            else:
                mask = prefix_mask(node.count, node.lanes)
                value = out.op(ops.MASKED_LOAD, [pointer, mask], [type], access).result
        elif isinstance(node, Shuffle):
            a, b = self._emit(node.a, group, out), self._emit(node.b, group, out)
            value = out.splat(a, node.lanes) if node.a.lanes == 1 else out.shuffle(a, b, node.picks)
        elif isinstance(node, Widened):
            narrow = self._emit(node.source, group, out)
            value = out.convert(ops.FCONVERT, narrow, vector(F32, node.lanes))
        else:
            assert isinstance(node, Given)
            (value,) = self._force([node.value], out)
        self._emitted[node] = value
        return value

    def _emit_stores(self, group: _Group, out: Builder) -> None:
        values = _reunited(group.members, self._target)
        for start, filled, node in lowered_stores(self._target, group.place.element, values):
            value = self._emit(node, group, out)
            pointer, access = self._access(group, start, out)
            if filled == node.lanes:
                out.op(ops.STORE, [pointer, value], (), access)
            else:
                out.op(
                    ops.MASKED_STORE, [pointer, value, prefix_mask(filled, node.lanes)], (), access
                )


def _reunited(members: dict[LaneMap, Value], target: Target) -> list[tuple[Node, LaneMap]]:
    """Scalars that are all the lanes of one vector, and go to a run of elements, go as that."""
    parts: dict[Value, dict[int, int]] = {}  # the lane that each element gets
    for (at, *_), value in members.items():
        if at is not None and (part := produced_by(value, ops.EXTRACT)):
            parts.setdefault(part.operands[0], {})[at] = part.attr
    nodes: dict[LaneMap, Node] = {lanes: Given(value) for lanes, value in members.items()}
    for whole, picks in parts.items():
        run = tuple(range(min(picks), min(picks) + whole.type.lanes))
        if picks.keys() == set(run) and target.vector_sizes[-1] % whole.type.size == 0:
            for at in run:
                del nodes[at,]
            source = Given(whole)
            nodes[run] = Shuffle(source, source, tuple([picks[at] for at in run]))
    return [(node, lanes) for lanes, node in nodes.items()]


def _table_lanes(table: Table, place: Place, lanes: LaneMap) -> bytes | None:
    if place.distance.terms:
        return None
    size = place.element.size
    busy = next(at for at in lanes if at is not None)
    starts = [place.distance.offset + size * (busy if at is None else at) for at in lanes]
    if min(starts) < 0 or max(starts) + size > len(table.data):
        return None
    return b"".join([table.data[start : start + size] for start in starts])
