"""The state of an expansion: which new value stands for each old one at each point of the tile."""

from __future__ import annotations

from collections.abc import Iterable

from fmatic.analysis.linear import Linear
from fmatic.ir import ops
from fmatic.ir.core import Value, constant
from fmatic.ir.types import I64, Type, vector
from fmatic.plan.nest.band import Axis, Nest
from fmatic.plan.schedule.tile import Key, single_point
from fmatic.plan.vectorise.segment import Segment


def type_at(scalar: Type, key: Key) -> Type:
    return scalar if isinstance(key, int) else vector(scalar, len(key))


class Instances:
    def __init__(self, nest: Nest, segment: Segment) -> None:
        self.nest = nest
        self.segment = segment
        self.tile = single_point()
        self.origins: dict[Axis, Linear] = {}  # each index at the tile's first point
        self.values: dict[Value, dict[Key, Value]] = {}
        # The lanes that really run, never none of them. Only a tile of one vector along its lane
        # axes has a mask, so one serves all.
        self.mask: Value | None = None

    def keys(self, value: Value) -> dict[Key, int]:
        """The instances of `value`, each with a vector of the tile that uses it."""
        return self.tile.project(self.nest.varies.get(value, 0)).firsts

    def get(self, value: Value, number: int) -> Value:
        """The instance of `value` for the tile's vector of that number."""
        varies = self.nest.varies.get(value)
        if varies is None:
            return value
        return self.values[value][self.tile.project(varies).keys[number]]

    def fitted(self, value: Value, number: int, key: Key) -> Value:
        """The same, as a vector if the instance `key` that wants it is one."""
        found = self.get(value, number)
        if isinstance(key, int) or found.type.lanes > 1:
            return found
        return self.segment.splat(found, len(key))

    def flatten(self, given: tuple[Value, ...], like: tuple[Value, ...]) -> list[Value]:
        """Instances of each value given, one for each instance of its counterpart in `like`."""
        return [
            self.fitted(value, number, key)
            for value, other in zip(given, like, strict=True)
            for key, number in self.keys(other).items()
        ]

    def types(self, values: tuple[Value, ...]) -> list[Type]:
        return [type_at(value.type, key) for value in values for key in self.keys(value)]

    def bind(self, values: tuple[Value, ...], flat: Iterable[Value]) -> None:
        """Undoes `flatten`."""
        rest = iter(flat)
        for value in values:
            self.values[value] = {key: next(rest) for key in self.keys(value)}

    def enter(self, axis: Axis, origin: Linear) -> None:
        """Places the tile along `axis`."""
        self.origins[axis] = origin
        if axis.index not in self.nest.needed:
            return
        builder = self.segment.builder
        first = origin.build(builder)
        indices = self.values[axis.index] = {}
        for key in self.keys(axis.index):
            if isinstance(key, int):
                indices[key] = builder.add(first, axis.coordinate(key))
            else:
                steps = constant(vector(I64, len(key)), [axis.coordinate(p or 0) for p in key])
                indices[key] = builder.apply(ops.ADD, self.segment.splat(first, len(key)), steps)
