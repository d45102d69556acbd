"""A plan, and the tiles of points that it runs at once."""

from __future__ import annotations

from collections.abc import Mapping
from math import prod

from fmatic.ir.core import Value
from fmatic.ir.records import NamedTuple
from fmatic.plan.nest.band import Axis, fields

_FEW_TURNS = 3

Vector = tuple[int | None, ...]  # a point for each lane, or None where the lane is idle
Key = int | Vector  # names one instance of a value: a scalar, or a vector


class Lanes(NamedTuple):
    """The points that share a vector.

    They are the whole of each axis but the last, and `span` steps along that, in order, cut into
    vectors of `width`. With a `pitch` there are two axes, and a vector holds a block: `pitch`
    columns from each of the `span` rows. Only the first `whole` columns have a row to a vector.
    With `overlapped`, a last vector along one axis is filled up with points of the one before.
    With `alternate`, two full vectors become one of their even points and one of their odd.
    """

    axes: tuple[Axis, ...]  # the fastest first
    width: int
    span: int
    pitch: int = 0
    whole: int = 0
    overlapped: bool = False
    alternate: bool = False

    def vectors(self, extent: int) -> list[Vector]:
        """Covers `extent` steps along the last axis."""
        row: list[int | None] = [0]
        for axis in self.axes[:-1]:
            row = _repeated(row, axis, range(axis.extent))
        pieces = [row]
        if self.pitch:
            pieces = [row[: self.whole], *_chopped(row[self.whole :], self.pitch)]
        vectors: list[Vector] = []
        for start in range(0, extent, self.span):
            steps = range(start, min(start + self.span, extent))
            for piece in pieces:
                vectors += map(tuple, _chopped(_repeated(piece, self.axes[-1], steps), self.width))
        if self.overlapped and extent > self.width:
            # Two vectors that will be paired move back together, where there is room.
            count = 2 if self.alternate and len(vectors) % 2 == 0 and len(vectors) > 2 else 1
            last = _repeated(row, self.axes[0], range(extent - count * self.width, extent))
            vectors[-count:] = map(tuple, _chopped(last, self.width))
        return _alternated(vectors, self.axes[0]) if self.alternate else vectors

    def points(self, extent: int) -> int:
        return extent * prod([axis.extent for axis in self.axes[:-1]])


def _alternated(vectors: list[Vector], axis: Axis) -> list[Vector]:
    """Pairs the neighbours that are full, and whose lanes differ only along `axis`."""

    def row(point: int | None) -> int | None:
        return point and point & ~axis.field

    paired, at = list(vectors), 0
    while at + 1 < len(vectors):
        a, b = vectors[at : at + 2]
        rows = list(map(row, a))
        if None not in rows and rows == list(map(row, b)):
            points = tuple([p for each in dict.fromkeys(rows) for p in a + b if row(p) == each])
            paired[at : at + 2] = points[::2], points[1::2]
            at += 1
        at += 1
    return paired


def _chopped(points: list[int | None], width: int) -> list[list[int | None]]:
    padded = points + [None] * (-len(points) % width)
    return [padded[at : at + width] for at in range(0, len(padded), width)]


def _repeated(row: list[int | None], axis: Axis, steps: range) -> list[int | None]:
    shift = axis.shift
    return [None if point is None else point + (c << shift) for c in steps for point in row]


class Tails(NamedTuple):
    """How the points along the lanes run that are left after the last whole tile."""

    middle: int = 0  # points in a smaller tile, which runs first
    masked: bool = False  # the last few run under a mask, and not one by one


class Plan(NamedTuple):
    """A nest's steps once their names are looked up: what the model prices and `expand` builds."""

    order: tuple[Axis, ...]  # of the band's loops, outermost first
    lanes: Lanes | None
    factors: Mapping[Axis, int]  # a tile's points along each axis, where more than one
    unroll: Mapping[Axis, int]  # iterations of the body's other loops that are written out
    # Reorderable loops whose written-out iterations lie this far apart, so that a sliding window
    # meets the same vectors again.
    apart: Mapping[Axis, int]
    tails: Tails = Tails()
    broadcasts: Mapping[Value, int] = {}  # by array: the percentage that are loaded

    @property
    def joined(self) -> list[Axis]:
        """The loops of the body whose iterations join the tile, as partial sums if they sum."""
        return [axis for axis in self.factors if axis not in self.order]


def written_turns(axis: Axis, turns: int | None) -> int:
    """The turns of a loop that joins the tile, if they are few enough to write out; or else 0."""
    is_flat = not any(op.regions for op in axis.loop.regions[0].ops)
    return turns if turns and turns <= _FEW_TURNS and is_flat else 0


def blocks(count: int, factor: int, unit: int) -> list[tuple[int, int]]:
    """Cuts `count` into (size, repeats): at most two sizes, nearly equal, in whole units if so."""
    units, number = -(-count // unit), -(-count // factor)
    size = -(-units // number) * unit
    if count % unit:
        cuts = [(size, count // size), (count % size, 1)]
    else:
        larger = units % number or number
        cuts = [(size, larger), (size - unit, number - larger)]
    return [(size, repeats) for size, repeats in cuts if size and repeats]


class Projection(NamedTuple):
    keys: list[Key]  # for each vector of the tile
    firsts: dict[Key, int]  # each distinct key, with the first vector that has it


class Tile:
    """The points that run in lockstep."""

    __slots__ = ("_projections", "lane_axes", "lane_fields", "tiled", "vectors", "width")

    def __init__(self, vectors: list[Vector], lane_axes: tuple[Axis, ...], tiled: int) -> None:
        self.vectors = vectors
        self.width = len(vectors[0])
        self.lane_axes = lane_axes
        self.lane_fields = fields(lane_axes)
        self.tiled = tiled | self.lane_fields
        self._projections: dict[int, Projection] = {}

    def in_lanes(self, lanes: Lanes, extent: int) -> Tile:
        """This tile, which has no lanes, times `extent` steps of `lanes`."""
        if lanes.points(extent) == 1:
            return self
        starts = [point for vector in self.vectors for point in vector if point is not None]
        return Tile(_product(lanes.vectors(extent), starts), lanes.axes, self.tiled)

    def unrolled(self, axis: Axis, extent: int) -> Tile:
        if extent == 1:
            return self
        starts = [step << axis.shift for step in range(extent)]
        return Tile(_product(self.vectors, starts), self.lane_axes, self.tiled | axis.field)

    def project(self, varies: int) -> Projection:
        varies &= self.tiled
        found = self._projections.get(varies)
        if found is None:
            found = self._projections[varies] = Projection([], {})
            for number, vector in enumerate(self.vectors):
                key = self._key(vector, varies, found.firsts)
                found.keys.append(key)
                found.firsts.setdefault(key, number)
        return found

    def _key(self, vector: Vector, varies: int, earlier: Mapping[Key, int]) -> Key:
        if not varies & self.lane_fields:
            first = vector[0] if vector[0] is not None else next(p for p in vector if p is not None)
            return first & varies
        key = vector
        if varies != self.tiled:
            key = tuple([None if point is None else point & varies for point in vector])
        if key in earlier or (key[0] != key[-1] and None not in key):
            return key
        busy = [point for point in key if point is not None]
        if len(busy) > 1 and min(busy) == max(busy):
            return busy[0]
        if len(busy) < len(key):  # a part-filled vector makes do with a fuller one's instance
            for other in earlier:
                if not isinstance(other, int) and other[0] == key[0] and _covers(other, key):
                    return other
        return key


def _covers(fuller: Vector, vector: Vector) -> bool:
    return all(point is None or point == other for point, other in zip(vector, fuller, strict=True))


def _product(vectors: list[Vector], starts: list[int]) -> list[Vector]:
    """The shorter list varies fastest, so that fewer shared operands are live at once."""
    if len(vectors) <= len(starts):
        pairs = [(vector, start) for start in starts for vector in vectors]
    else:
        pairs = [(vector, start) for vector in vectors for start in starts]
    return [tuple([None if p is None else p + start for p in vector]) for vector, start in pairs]


def single_point() -> Tile:
    return Tile([(0,)], (), 0)
