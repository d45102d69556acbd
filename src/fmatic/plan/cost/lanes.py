"""The price of a choice of lanes, for one period: the fewest points after which the lanes repeat.

That is one vector where the lanes follow one loop, and three where rows of 6 run on through vectors
of 8. A tile is a whole number of periods, so its price is a multiple of this one.
"""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from functools import cached_property, lru_cache
from math import log2

from fmatic.ir.core import Value
from fmatic.ir.types import F32, Type, vector
from fmatic.machine.cost import Work
from fmatic.machine.cpu import SHUFFLE_BLOCK, Kind
from fmatic.machine.target import Target
from fmatic.plan.cost.prices import (
    NetworkPrice,
    access_work,
    network_price,
    price,
    shuffle_blocks,
    structure_price,
)
from fmatic.plan.nest.band import Axis
from fmatic.plan.nest.summary import Block, Stream, Summary
from fmatic.plan.schedule.tile import Lanes, single_point
from fmatic.plan.vectorise.addresses import lane_map
from fmatic.plan.vectorise.broadcasts import is_pair
from fmatic.plan.vectorise.network import (
    Given,
    LaneMap,
    blends,
    moved,
    repeated_run,
    run_length,
)
from fmatic.plan.vectorise.widening import (
    lowered_loads,
    lowered_stores,
    wants_alternate_lanes,
    wants_overlap,
)

Spread = tuple[tuple[int, int], ...]  # (step in bytes, count) along each of some axes


def spread_offsets(offsets: Iterable[int], spread: Spread) -> set[int]:
    found = set(offsets)
    for step, count in spread:
        found = {offset + step * n for offset in found for n in range(count)}
    return found


def _follows_memory(summary: Summary, lanes: Lanes) -> bool:
    """Whether every vector is a run of elements, so that a full one costs no more than a part."""
    axis = lanes.axes[0]
    if lanes.axes[1:] or axis not in summary.nest.band or axis.field & summary.nest.divergent:
        return False
    if summary.target.pairs_accesses and ((axis.count or 0) % lanes.width).bit_count() == 1:
        return False  # the part is a single narrow access, and leaves the others in pairs
    along = [stream for stream in summary.streams if stream.first.varies & axis.field]
    return all(s.steps.get(axis) == s.first.type.size and not s.private for s in along)


class Layout:
    def __init__(self, summary: Summary, lanes: Lanes | None) -> None:
        self.summary = summary
        if lanes and (wants_overlap(summary, lanes) or _follows_memory(summary, lanes)):
            lanes = lanes._replace(overlapped=True)
        self.lanes = lanes
        self.period = single_point()
        if lanes:
            self.period = self.period.in_lanes(
                lanes, min(lanes.span, lanes.axes[-1].count or lanes.span)
            )
        self.width = self.period.width
        self._instances: dict[int, int] = {}
        self._computed: dict[Block, list[tuple[int, Work]]] = {}
        self._maps: dict[Stream, list[tuple[int, LaneMap]]] = {}
        self._prices: dict[tuple[Stream, Spread], tuple[NetworkPrice, int]] = {}
        self._shuffled: dict[Stream, bool] = {}
        self._repeated: dict[Stream, int] = {}
        self._transposing: dict[Stream, bool] = {}
        self._parts: dict[int, float] = {}

    def variants(self, factors: Mapping[Axis, int]) -> list[Layout]:
        """This layout, and the same with even and odd points apart if the tile has room for it."""
        lanes = self.lanes
        if lanes and lanes.points(factors.get(lanes.axes[-1], 1)) >= 2 * self.width:
            return [self, *self._alternating]
        return [self]

    @cached_property
    def _alternating(self) -> list[Layout]:
        if self.lanes and wants_alternate_lanes(self.summary, self.lanes):
            return [_Alternating(self, self.lanes._replace(alternate=True))]
        return []

    def hoped_for(self) -> Layout | None:
        """The same with a bound for each transposition, if it has any: those are slow to price."""
        if self._alternating or self.summary.target.most_interleaved > 1:
            return None
        return _HopedFor(self) if any(map(self.transposes, self.summary.streams)) else None

    def transposes(self, stream: Stream) -> bool:
        """Whether a vector draws on more runs of memory than one shuffle can join."""
        if stream not in self._transposing:
            maps = self._lane_maps(stream) if self.is_shuffled(stream) else []
            found = not stream.first.widens and any(_runs_in(lanes) > 2 for _, lanes in maps)
            self._transposing[stream] = found
        return self._transposing[stream]

    def instances(self, varies: int) -> int:
        found = self._instances.get(varies)
        if found is None:
            found = self._instances[varies] = len(self.period.project(varies).firsts)
        return found

    def periods_in(self, count: int) -> float:
        """Along the last axis of the lanes. A part of one takes only the vectors that it needs."""
        assert self.lanes is not None
        whole, left = divmod(count, self.lanes.span)
        if not (left and whole and self.lanes.axes[1:]):
            return whole + bool(left)
        if left not in self._parts:
            self._parts[left] = len(self.lanes.vectors(left)) / len(self.period.vectors)
        return whole + self._parts[left]

    def computed(self, block: Block) -> list[tuple[int, Work]]:
        """The arithmetic of one period, by what it varies with."""
        if block not in self._computed:
            found = self._computed[block] = []
            for varies, members in block.computed.items():
                keys = self.period.project(varies).firsts
                scalars = sum([isinstance(key, int) for key in keys])
                work = Work()
                for width, times in ((1, scalars), (self.width, len(keys) - scalars)):
                    for op in members if times else ():
                        if width > 1 or op not in self.summary.rare:
                            work.include(price(self.summary.target, op, width).work, times)
                if scalars and self.width > 1:
                    work.add((Kind.PERMUTE,), times=scalars)
                found.append((varies, work))
        return self._computed[block]

    def is_shuffled(self, stream: Stream) -> bool:
        """Whether its vectors come through a network that neighbouring elements could share."""
        if stream not in self._shuffled:
            reference = stream.first
            maps = [moved(x, first // reference.type.size) for first, x in self._lane_maps(stream)]
            plain = set(filter(run_length if reference.stores else repeated_run, maps))
            plain.update(() if reference.stores else blends(maps))
            scattered = reference.is_scattered(self.period.lane_axes)
            self._shuffled[stream] = not scattered and not plain.issuperset(maps)
        return self._shuffled[stream]

    def is_gathered(self, stream: Stream) -> bool:
        """Under a mask, only a run of elements can be reached without a gather."""
        reference, lane_fields = stream.first, self.period.lane_fields
        if reference.is_scattered(self.period.lane_axes):
            return True
        return bool(reference.guards & lane_fields) and self.is_shuffled(stream)

    def repeated(self, stream: Stream) -> int:
        """1 if it loads only scalars, 2 if only vectors of two elements, and otherwise 0."""
        if stream not in self._repeated:
            maps = [lanes for _, lanes in self._lane_maps(stream)]
            self._repeated[stream] = 1 if max(map(len, maps)) == 1 else 2 * all(map(is_pair, maps))
        return self._repeated[stream]

    def _lane_maps(self, stream: Stream) -> list[tuple[int, LaneMap]]:
        if stream not in self._maps:
            keys = self.period.project(stream.first.varies).firsts
            interleaved = self.summary.nest.is_interleaved(
                stream.first.root, self.period.lane_fields
            )
            self._maps[stream] = [lane_map(stream.first, key, interleaved) for key in keys]
        return self._maps[stream]

    def accesses(self, stream: Stream, near: Spread) -> tuple[NetworkPrice, int]:
        """The price of a sample: the period at each of some offsets, and how many those are."""
        found = self._prices.get((stream, near))
        if found is None:
            found = self._prices[stream, near] = self._sample(stream, near)
        return found

    def _sample(self, stream: Stream, near: Spread) -> tuple[NetworkPrice, int]:
        target, element, stores = self.summary.target, stream.first.type, stream.first.stores
        offsets = {0}
        if near or self.is_shuffled(stream):
            least = min(stream.offsets)
            close = [at - least for at in stream.offsets if at - least < self.width * element.size]
            offsets = spread_offsets(close, near)
        maps = {
            moved(lanes, (first + offset) // element.size): None
            for offset in sorted(offsets)
            for first, lanes in self._lane_maps(stream)
        }
        widened = self.width * stream.first.widens
        return _price_of(target, element, tuple(maps), stores, widened), len(offsets)


@lru_cache(maxsize=512)
def _price_of(
    target: Target, element: Type, maps: Sequence[LaneMap], stores: bool, widened: int
) -> NetworkPrice:
    """`widened` is the lanes of a vector, where loads give f32. Many layouts have equal maps."""
    if not widened and (whole := structure_price(target, element, maps, stores)):
        return whole
    if stores:
        values = [(Given(Value(vector(element, len(lanes)))), lanes) for lanes in maps]
        return network_price(target, element, (), lowered_stores(target, element, values))
    if widened:  # a scalar's broadcast is no longer just a load
        maps = [lanes * (widened // len(lanes)) for lanes in maps]
    nodes = lowered_loads(target, element, maps, bool(widened))
    return network_price(target, F32 if widened else element, nodes, (), element)


def _runs_in(lanes: LaneMap) -> int:
    """About how many vectors of memory hold the map's elements."""
    return len({at // len(lanes) for at in lanes if at is not None})


class _HopedFor(Layout):
    """Neighbours share every access, and each stage of shuffles halves the runs in a vector."""

    def __init__(self, real: Layout) -> None:
        vars(self).update(vars(real), _prices={})
        self._real = real

    def _sample(self, stream: Stream, near: Spread) -> tuple[NetworkPrice, int]:
        if not self.transposes(stream):
            return self._real.accesses(stream, near)
        target, element, width, work = self.summary.target, stream.first.type, self.width, Work()
        access = access_work(target, element, width, width, stream.first.stores)
        size = width * element.size
        kind = Kind.PERMUTE_TWO if size > 2 * SHUFFLE_BLOCK else Kind.SHUFFLE
        for _, lanes in self._lane_maps(stream):
            filled = len(set(lanes) - {None}) / width
            stages = log2(_runs_in(lanes)) - shuffle_blocks(target, element)[1]
            work.include(access, filled)
            work.add((kind,), size, filled * max(stages, 0))
        return NetworkPrice(work, 0, 0), 1


class _Alternating(Layout):
    """Vectors come in twos, so an access is priced over two periods."""

    def __init__(self, plain: Layout, lanes: Lanes) -> None:
        super().__init__(plain.summary, lanes)
        self.period = plain.period
        self._doubled = Layout(plain.summary, lanes._replace(span=2 * lanes.span))

    def _sample(self, stream: Stream, near: Spread) -> tuple[NetworkPrice, int]:
        sample, offsets = self._doubled.accesses(stream, near)
        varies = stream.first.varies
        return sample, offsets * max(self._doubled.instances(varies) // self.instances(varies), 1)
