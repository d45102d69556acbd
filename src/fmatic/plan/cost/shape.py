"""A tile in figures: the instances of each value, how often its loops run, and their unrolling."""

from __future__ import annotations

from collections.abc import Mapping
from math import ceil, log2, prod

from fmatic.machine.cpu import Kind
from fmatic.plan.cost.balance import has_spare_permutes
from fmatic.plan.cost.lanes import Layout
from fmatic.plan.nest.band import Axis
from fmatic.plan.nest.summary import Block, Path, Stream
from fmatic.plan.schedule.tile import Plan, blocks, written_turns
from fmatic.plan.vectorise.broadcasts import window_for
from fmatic.plan.vectorise.network import power_of_two
from fmatic.plan.vectorise.tails import usual_tails

# A loop is written out if that takes no more instructions than this; or than the second, where it
# lets loads share shuffles or keeps a buffer in registers.
_WRITTEN_OUT = 160
_WRITTEN_OUT_TO_SHARE = 1400
_SHORT_BODY = 10  # instructions, beside which a loop's own count
_SHORT_SUM = 13  # steps, up to which a loop is worth writing out to load its factors as vectors
_WINDOWS = (4, 3, 5, 2)  # vectors that a filter keeps in registers, best first
_STRAGGLING = 0.1  # how much longer the slowest lane stays in a loop, as the lanes double
_TAIL_SIZE = 0.4  # of a tile's code, that a tail or a middle tile adds
_TAIL_STEP = 1.5  # what a step of a tail costs beside its share of a tile, as it reuses nothing
_LONG_LOOP = 16  # iterations, beyond which a loop is unrolled and not written out
_UNROLL = 4  # of a short body


class Shape:
    """It chooses how to unroll and to run tails, unless a plan is `given`."""

    def __init__(
        self, layout: Layout, factors: Mapping[Axis, int], given: Plan | None = None
    ) -> None:
        self.layout = layout
        self.summary = layout.summary
        self.target = layout.summary.target
        self.factors = factors
        self.given = given
        nest, lanes = self.summary.nest, layout.lanes
        self.joined = factors.keys() - nest.band  # loops of the body that join the tile
        along = factors.get(lanes.axes[-1], 1) if lanes else 1
        self.tails = given.tails if given else usual_tails(nest, lanes, along, self.target)
        self.unroll: dict[Axis, int] = {}
        self.apart: dict[Axis, int] = {}
        self.by_vector: set[Axis | None] = set()  # loops that load factors a vector at a time
        self.steps: dict[Axis, float] = {}  # of the tile along each axis, tails included
        self.periods: dict[Axis, float] = {}  # in an average tile, along each axis
        self.loops: dict[Axis, int] = {}  # along each axis, one for each size of tile
        self.copies = 1.0  # of the tile's code
        inner = layout.lanes.axes[:-1] if layout.lanes else ()
        for axis, factor in factors.items():
            if axis in inner:
                self.steps[axis] = 1
            else:
                self._cut(axis, factor)
        if layout.lanes:
            together = layout.lanes.points(factors.get(layout.lanes.axes[-1], 1))
            for loop in self.summary.nest.masked & self.summary.nest.axes.keys():
                axis = self.summary.nest.axes[loop]
                self.steps[axis] = axis.extent * (1 + _STRAGGLING * log2(together))
        self._instances: dict[int, float] = {}
        self._multiples: dict[int, tuple[float, int]] = {}
        band = [(axis, self.steps.get(axis, axis.extent)) for axis in self.summary.nest.band]
        self.looped = [(axis, steps) for axis, steps in band if steps > 1]
        sizes: dict[Block, float] = {}
        for block in self.summary.blocks:
            sizes[block] = self._size(block, sizes)
        self.size = sizes[self.summary.blocks[-1]]  # instructions, before any shuffles
        self.tiles = prod([steps for _, steps in band])

    def unit(self, axis: Axis) -> int:
        lanes = self.layout.lanes
        return lanes.span if lanes and axis is lanes.axes[-1] else 1

    def _cut(self, axis: Axis, factor: int) -> None:
        unit, lanes = self.unit(axis), self.layout.lanes
        if axis.count is not None and axis not in self.joined:
            cuts = blocks(axis.count, factor, unit)
            self.steps[axis] = sum([repeats for _, repeats in cuts])
            periods = self.layout.periods_in(axis.count) if unit > 1 else axis.count
            self.periods[axis] = periods / self.steps[axis]
            self.copies *= len(cuts)
            self.loops[axis] = len(cuts)
            return
        self.periods[axis] = factor / unit
        whole, left = divmod(float(axis.extent), factor)
        if axis.count is None:
            left = min(axis.extent, (factor - 1) / 2)
            whole = max(axis.extent - left, 0) / factor
        # A step of the tail does one period or less, and shares nothing.
        if lanes and axis is lanes.axes[-1]:
            middle, masked = self.tails
            self.copies *= 1 + _TAIL_SIZE if middle > unit else 1
            if masked:
                left = -(-left // unit)
            elif middle == unit:
                left = left // unit + unit / 2
        share = max(_TAIL_STEP * unit / factor, self._least_share() if left else 0)
        self.steps[axis] = whole + left * min(1.0, share)
        self.copies *= 1 + _TAIL_SIZE if left else 1

    def _least_share(self) -> float:
        """Of a tile's time, that a narrower one takes all the same, as its sums wait their turn."""
        has_sums = any(block.recurrence for block in self.summary.blocks)
        if self.joined or self.tails.middle or not has_sums:  # a middle tile has sums enough
            return 0.0
        fma = self.target.cpu.timing(Kind.FMA, self.vector_size)
        chains = fma.latency * len(fma.ports) / fma.cycles
        return chains * self.layout.width / prod(self.factors.values())

    def multiple(self, varies: int) -> tuple[float, int]:
        """How many periods' worth of instances a value has, in an average tile and the largest."""
        found = self._multiples.get(varies)
        if found is None:
            average, most = 1.0, 1
            for axis, periods in self.periods.items():
                if axis.field & varies:
                    average, most = average * periods, most * ceil(periods)
            found = self._multiples[varies] = average, most
        return found

    def instances(self, varies: int) -> float:
        found = self._instances.get(varies)
        if found is None:
            found = self.layout.instances(varies) * self.multiple(varies)[0]
            self._instances[varies] = found
        return found

    def most(self, varies: int) -> int:
        """The same in the largest of the tiles."""
        return self.layout.instances(varies) * self.multiple(varies)[1]

    def runs(self, path: Path) -> float:
        """How often a tile runs the body of the last loop of `path`."""
        runs = 1.0
        for axis in path:
            runs *= self.steps.get(axis, axis.extent)
        return runs

    @property
    def vector_size(self) -> int:
        return min(self.layout.width * self.summary.nest.element.size, self.target.vector_sizes[-1])

    def rolled(self, path: Path) -> float:
        """How often the code of the last loop's body runs, once loops are written out."""
        copies = 1
        for axis in path:
            copies *= self.written(axis)
        return self.runs(path) / copies

    def rolled_runs(self) -> float:
        return max([self.rolled(block.path) for block in self.summary.blocks])

    def _size(self, block: Block, sizes: Mapping[Block, float]) -> float:
        """Decides how far to unroll the block's loop, and gives its instructions."""
        size = sum([len(members) * self.instances(v) for v, members in block.computed.items()])
        size += sum([sizes[child] for child in block.children])
        axis, path, sharing, trades = block.axis, block.path, 0, False
        for stream in self.summary.streams:
            if stream.first.path == path:
                size += len(stream.offsets) * self.instances(stream.first.varies)
            if axis in stream.steps and axis is not None:
                step = abs(stream.steps[axis])
                if stream.private:  # only constant subscripts keep a buffer in registers
                    sharing = max(sharing, stream.first.root not in self.summary.indexed)
                elif self.revisits(stream, step):
                    sharing = max(sharing, 1)
                elif self.layout.is_shuffled(stream) and 0 < step < self.reach(stream):
                    sharing = max(sharing, power_of_two(self.reach(stream) // step))
                elif step == stream.first.type.size and self.is_factor(stream):
                    self.by_vector.add(axis)
                elif step == stream.first.type.size * stream.neighbours():
                    trades |= self.can_trade(stream)
        if axis is None or axis.loop in self.summary.nest.masked:
            return size
        if axis in self.joined:
            return size * self.written(axis)
        if self.given:
            self.apart = dict(self.given.apart)
            self.unroll[axis] = factor = self.given.unroll.get(axis, 1)
            return size * factor
        if not all(self.is_written_out(child.axis) for child in block.children):
            return size
        if self._slides(axis) and size * self._window(axis) <= _WRITTEN_OUT:
            self.apart[axis] = self.layout.width
            self.unroll[axis] = self._window(axis)
            return size * self.unroll[axis]
        joins = axis in self.by_vector
        is_short = joins and axis.extent <= _SHORT_SUM
        limit = _WRITTEN_OUT_TO_SHARE if sharing or is_short else _WRITTEN_OUT
        if (
            axis.count is not None
            and size * axis.count <= limit
            and axis.count <= 2 * max(sharing, _LONG_LOOP)
        ):
            self.unroll[axis] = axis.count
            return size * axis.count
        factor = sharing if sharing > 1 and size * sharing <= limit else 1
        if factor == 1 and (joins or trades or (size < _SHORT_BODY and axis.extent >= _LONG_LOOP)):
            factor = _UNROLL
        self.unroll[axis] = factor = min(factor, axis.count or factor)
        return size * (factor + (1 if axis.count is None else axis.count % factor))

    def revisits(self, stream: Stream, step: int) -> bool:
        """Whether `step` leads to what a neighbouring point of the tile loads."""
        for axis in self.periods if step and not stream.first.stores else ():
            if stream.steps.get(axis) == step and self.unit(axis) == 1:
                return True
        return False

    def _slides(self, axis: Axis) -> bool:
        """Whether the loop moves a window along the lanes, by several whole vectors."""
        lanes = self.layout.lanes
        if (
            not lanes
            or axis not in self.summary.nest.splittable
            or axis.reads_ahead
            or self.periods[lanes.axes[-1]] < 2
        ):
            return False
        if lanes.axes[1:] or axis.extent < 2 * lanes.width:
            return False
        steps = [
            (s.steps.get(axis, 0), s.steps.get(lanes.axes[0], 0)) for s in self.summary.streams
        ]
        return any(step and abs(step) == abs(along) for step, along in steps)

    def _window(self, axis: Axis) -> int:
        """The steps of a sliding loop that are taken together, so that few are left over."""
        vectors = axis.extent // self.layout.width
        return min(_WINDOWS, key=lambda n: (vectors % n * bool(axis.count), n > vectors))

    def is_factor(self, stream: Stream) -> bool:
        """Whether it is only broadcast, where a product can take it from any lane of a register."""
        reference = stream.first
        return (
            self.target.multiplies_by_lane
            and self.layout.width > 1
            and reference.type is self.summary.nest.element
            and not (reference.stores or reference.varies & self.layout.period.lane_fields)
        )

    def written(self, axis: Axis) -> int:
        """Of a loop's body in the code."""
        if axis in self.joined:
            return written_turns(axis, (axis.count or 0) // self.factors[axis]) or 1
        return self.unroll.get(axis, 1)

    def is_written_out(self, axis: Axis | None) -> bool:
        if axis in self.joined and axis and axis.count:
            return self.written(axis) == axis.count // self.factors[axis]
        return axis is not None and self.unroll.get(axis, 0) == axis.count

    def reach(self, stream: Stream) -> int:
        return self.layout.width * stream.first.type.size

    def can_trade(self, stream: Stream) -> bool:
        """Whether each vector that it loads repeats an element or two, and serves one FMA."""
        reference = stream.first
        return (
            reference.type is self.summary.nest.element
            and not (reference.stores or reference.widens or stream.private)
            and self.instances(reference.varies) >= self.instances(-1) > 0
            and window_for(self.layout.width, self.layout.width) > 0
            and has_spare_permutes(self.target.cpu, self.vector_size)
            and self.layout.repeated(stream) > 0
        )
