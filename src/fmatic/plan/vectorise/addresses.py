"""Where each instance of a load or store goes, and the operations that reach it."""

from __future__ import annotations

from fmatic.analysis.linear import Linear, atom
from fmatic.ir import ops
from fmatic.ir.core import Access, Value, constant, i64
from fmatic.ir.types import I32, I64, vector
from fmatic.machine.cpu import Kind
from fmatic.plan.nest.band import Reference
from fmatic.plan.schedule.tile import Key
from fmatic.plan.vectorise.emitter import Emitter
from fmatic.plan.vectorise.network import LaneMap, moved, run_length
from fmatic.plan.vectorise.segment import Place

_SLOW_STORE = 2  # cycles


def lane_map(reference: Reference, key: Key, interleaved: bool) -> tuple[int, LaneMap]:
    """The bytes to the first lane in use, and each lane's distance from there in elements.

    Only constant steps count. An interleaved buffer has a vector for each element.
    """
    found = reference.lane_maps.get((key, interleaved))
    if found is None:
        found = reference.lane_maps[key, interleaved] = _lane_map(reference, key, interleaved)
    return found


def _lane_map(reference: Reference, key: Key, interleaved: bool) -> tuple[int, LaneMap]:
    steps = [(a.field, a.shift, step.offset) for a, step in reference.steps.items() if step.offset]
    if isinstance(key, int):
        return sum([((key & field) >> shift) * step for field, shift, step in steps]), (0,)
    points, size = [point for point in key if point is not None], reference.type.size
    distances = [0] * len(points)
    for field, shift, step in steps:
        distances = [at + ((points[n] & field) >> shift) * step for n, at in enumerate(distances)]
    if interleaved:
        busy = [lane for lane, point in enumerate(key) if point is not None]
        distances = [at * len(key) + lane * size for lane, at in zip(busy, distances, strict=True)]
    first = distances[0]
    lanes = iter([(at - first) // size for at in distances])
    if len(points) == len(key):
        return first, tuple(lanes)
    return first, tuple([None if point is None else next(lanes) for point in key])


class Accesses:
    """Emits one reference for the current tile."""

    def __init__(self, reference: Reference, emitter: Emitter) -> None:
        self.reference = reference
        self.emitter = emitter
        self.instances = instances = emitter.instances
        self.segment = instances.segment
        self.origin = reference.fixed
        for axis, step in reference.steps.items():
            self.origin += step * instances.origins[axis]
        tiled = instances.tile.tiled
        self.symbolic = [
            (axis, Linear(0, step.terms))
            for axis, step in reference.steps.items()
            if step.terms and axis.field & tiled
        ]
        self.interleaved = instances.nest.is_interleaved(reference.root, instances.tile.lane_fields)
        self.scattered = reference.is_scattered(instances.tile.lane_axes)
        # Where a running lane reaches into its own buffer, every other lane has that element too.
        self.is_whole = self.interleaved and not self.scattered

    def load(self) -> dict[Key, Value]:
        loaded = {}
        for key, number in self.instances.tile.project(self.reference.varies).firsts.items():
            if isinstance(key, int) or self.is_whole or not (self.scattered or self.instances.mask):
                loaded[key] = self.segment.load(*self._locate(key, number))
            else:
                (value,) = self._masked(key, number, ())
                loaded[key] = self.segment.widened(value) if self.reference.widens else value
        return loaded

    def store(self) -> None:
        instances, stored = self.instances, self.reference.op.operands[1]
        groups: dict[Place, list[tuple[LaneMap, Value]]] = {}
        for key, number in instances.tile.project(self.reference.varies).firsts.items():
            value = instances.fitted(stored, number, key)
            if isinstance(key, int) or not (self.scattered or instances.mask):
                place, lanes = self._locate(key, number)
                groups.setdefault(place, []).append((lanes, value))
            elif self.is_whole and self._blends(value):
                place, lanes = self._locate(key, number)
                kept, mask = self.segment.load(place, lanes), self.emitter.busy(key)
                value = self.segment.builder.apply(ops.SELECT, mask, value, kept)
                groups.setdefault(place, []).append((lanes, value))
            else:
                self._masked(key, number, (value,))
        for place, values in groups.items():
            self.segment.store(place, values)

    def _blends(self, value: Value) -> bool:
        """Whether a load, a select and a store are quicker than a masked store."""
        target = self.emitter.target
        size = min(value.type.size, target.vector_sizes[-1])
        is_slow = target.cpu.timing(Kind.MASKED_STORE, size).cycles > _SLOW_STORE
        return is_slow

    def _locate(self, key: Key, number: int) -> tuple[Place, LaneMap]:
        """For an instance whose lanes lie at constant distances."""
        first, lanes = lane_map(self.reference, key, self.interleaved)
        reference, base = self.reference, self._base(key, number)
        start, skew = divmod(base.offset + first, reference.type.size)
        root = self.instances.get(reference.root, number)
        place = Place(root, Linear(skew, base.terms), reference.type, reference.widens)
        return place, moved(lanes, start)

    def _base(self, key: Key, number: int) -> Linear:
        """The part of the address that is the same in all lanes, less the constant steps."""
        base = self.origin
        if not (self.symbolic or self.interleaved or self.reference.irregular.terms):
            return base
        lane_fields = 0 if isinstance(key, int) else self.instances.tile.lane_fields
        point = key if isinstance(key, int) else next(p for p in key if p is not None)
        for axis, step in self.symbolic:
            if not axis.field & lane_fields:
                base += step.scaled(axis.coordinate(point))
        for term, coefficient in self.reference.irregular.terms.items():
            if not self.instances.nest.varying(term) & lane_fields:
                product = Linear(coefficient)
                for value in term:
                    product *= atom(self.instances.get(value, number))
                base += product
        return base.scaled(len(key)) if self.interleaved and not isinstance(key, int) else base

    def _masked(self, key: Key, number: int, stored: tuple[Value, ...]) -> tuple[Value, ...]:
        """An access under a mask: to a run of elements, or else a gather or scatter."""
        assert not isinstance(key, int)
        reference, builder, width = self.reference, self.segment.builder, len(key)
        mask = self.emitter.busy(key)
        types = [] if stored else [vector(reference.type, width)]
        root = self.instances.get(reference.root, number)
        first, lanes = lane_map(reference, key, self.interleaved)
        contiguous = not self.scattered and run_length(lanes)
        base = self._base(key, number) + Linear(first if contiguous else 0)
        pointer = self.segment.in_order(Place(root, base, reference.type), stores=bool(stored))
        if contiguous:
            code = ops.MASKED_STORE if stored else ops.MASKED_LOAD
            return builder.op(code, [pointer, *stored, mask], types, Access()).results
        operands = [pointer, *stored, self._distances(key, number), mask]
        return builder.op(ops.SCATTER if stored else ops.GATHER, operands, types, Access()).results

    def _distances(self, key: tuple[int | None, ...], number: int) -> Value:
        """Each lane's bytes from `_base`."""
        reference, instances, builder = self.reference, self.instances, self.segment.builder
        width, wide = len(key), vector(I64, len(key))
        scale = width if self.interleaved else 1
        points = [point or 0 for point in key]
        steps = reference.steps.items()
        fixed = [scale * sum(a.coordinate(p) * step.offset for a, step in steps) for p in points]
        if self.interleaved:
            fixed = [at + lane * reference.type.size for lane, at in enumerate(fixed)]
        parts = []
        for axis, step in self.symbolic:
            if axis.field & instances.tile.lane_fields:
                coordinates = constant(wide, [scale * axis.coordinate(p) for p in points])
                parts.append([coordinates, self.segment.splat(step.build(builder), width)])
        for term, coefficient in reference.irregular.terms.items():
            if instances.nest.varying(term) & instances.tile.lane_fields:
                factors = [instances.fitted(value, number, key) for value in term]
                factors = [builder.convert(ops.SEXT, factor, wide) for factor in factors]
                power = scale * coefficient & -(scale * coefficient)  # which a shift is quicker at
                shift = builder.splat(i64(power.bit_length() - 1), width)
                factors[0] = builder.apply(ops.SHL, factors[0], shift)
                parts.append([*factors, builder.splat(i64(scale * coefficient // power), width)])
        if not parts and max(map(abs, fixed)) < 1 << 31:
            return constant(vector(I32, width), fixed)
        total: Value = constant(wide, fixed)
        for product, *factors in parts:
            for factor in factors:
                product = builder.apply(ops.MUL, product, factor)
            total = builder.apply(ops.ADD, product, total)
        return total
