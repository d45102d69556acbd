"""The cycles that a plan would take in the core, and how much code it would be."""

from __future__ import annotations

from collections.abc import Mapping
from math import ceil, log2, prod
from typing import NamedTuple

from fmatic.ir import ops
from fmatic.ir.types import I64
from fmatic.machine.cost import Cost, Work, cost
from fmatic.machine.cpu import Kind
from fmatic.machine.overlap import LOOP_EXIT, WAITING_SHARE, core_cycles, with_memory
from fmatic.plan.cost.lanes import Layout, Spread, spread_offsets
from fmatic.plan.cost.prices import combining_price, scattered_work
from fmatic.plan.nest.band import Axis
from fmatic.plan.nest.summary import FAR, Block, Path, Stream
from fmatic.plan.schedule.tile import Plan, blocks
from fmatic.plan.vectorise.network import power_of_two
from fmatic.plan.vectorise.tails import usual_tails

# A loop is written out if that takes no more instructions than this; or than the second, where it
# lets loads share shuffles or keeps a buffer in registers.
_WRITTEN_OUT = 160
_WRITTEN_OUT_TO_SHARE = 1400
_SHORT_BODY = 10  # instructions, beside which a loop's own count
_SHORT_SUM = 13  # steps, up to which a loop is worth writing out to load its factors as vectors
_WINDOWS = (4, 3, 5, 2)  # vectors that a filter keeps in registers, best first
_SPILL = 1.5  # cycles lost to each carried value that lives in memory
_STRAGGLING = 0.1  # how much longer the slowest lane stays in a loop, as the lanes double
_SHORT_RUN = 0.25  # cycles for each row of a tile, so that of two equal tiles the longer wins
_MISPREDICTION = 2.0  # cycles that a branch on data loses on average
# Code is charged up to this share of its cycles, half of that at the knee, and beyond it by size.
_SIZE_COST, _SIZE_KNEE, _SIZE_TO_DOUBLE = 0.2, 500, 12000
_HIDDEN = 0.1  # of the core's cycles count even where memory hides them, to decide a tie
_TAIL_SIZE = 0.4  # of a tile's code, that a tail or a middle tile adds
_TAIL_STEP = 1.5  # what a step of a tail costs beside its share of a tile, as it reuses nothing
_OWN_REGISTERS = 3  # integer ones, for a loop's counter, its limit and the stack
_RELOAD = 0.3  # cycles lost to each address that finds no integer register
_HALVING = 6  # cycles for one step of adding up a vector's lanes: a shuffle and an addition
_MOST_POINTERS = 4  # that a loop steps; further streams share an index
_MASK_STEPS = 3  # operations by which a masked loop finds the lanes that go on
_LONG_LOOP = 16  # iterations, beyond which a loop is unrolled and not written out
_UNROLL = 4  # of a short body
_MOST_LISTED = 4096  # addresses, beyond which all are taken to differ, to save compile time
# Prime multiples, so that no sum of such steps meets another address by chance.
_UNKNOWN_STEP, _PRIVATE_STEP = FAR * 1009, FAR * 1013


def with_size(cycles: float, size: float) -> float:
    """Code costs compile time and instruction cache, so it must earn its size."""
    return cycles * (1 + _SIZE_COST * size / (size + _SIZE_KNEE) + size / _SIZE_TO_DOUBLE)


def score(cycles: float, size: float, memory: Mapping[str, float]) -> float:
    """What plans and schedules are ranked by, from their cycles in the core and in memory."""
    return with_memory(cycles, memory.values()) + with_size(cycles, size) - (1 - _HIDDEN) * cycles


class Estimate(NamedTuple):
    plan: Plan
    cycles: float  # for the whole nest
    cost: Cost  # of one tile
    tiles: float
    size: float  # instructions
    registers: float  # that the busiest loop wants

    @property
    def score(self) -> float:
        return with_size(self.cycles, self.size)


class Estimator:
    """Prices one tile. It chooses how to unroll and to run tails, unless a plan is `given`."""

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
        self.work = Work()
        self.unroll: dict[Axis, int] = {}
        self.apart: dict[Axis, int] = {}
        self.by_vector: set[Axis | None] = (
            set()
        )  # loops whose factors are loaded a vector at a time
        self.steps: dict[Axis, float] = {}  # of the tile along each axis, tails included
        self.periods: dict[Axis, float] = {}  # in an average tile, along each axis
        self.stalls = 0.0  # cycles that overlap with nothing
        self.rows = 0  # run-time distances, each of which wants an integer register
        self.copies = 1.0  # of the tile's code
        self.room = 0.0  # registers left for loads that several tiles share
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
        self._multiples: dict[int, tuple[float, int]] = {}
        band = [(axis, self.steps.get(axis, axis.extent)) for axis in self.summary.nest.band]
        self._looped = [(axis, steps) for axis, steps in band if steps > 1]

    def _unit(self, axis: Axis) -> int:
        lanes = self.layout.lanes
        return lanes.span if lanes and axis is lanes.axes[-1] else 1

    def _cut(self, axis: Axis, factor: int) -> None:
        unit, lanes = self._unit(axis), self.layout.lanes
        if axis.count is not None and axis not in self.joined:
            cuts = blocks(axis.count, factor, unit)
            self.steps[axis] = sum([repeats for _, repeats in cuts])
            self.periods[axis] = -(-axis.count // unit) / self.steps[axis]
            self.copies *= len(cuts)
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
        self.steps[axis] = whole + left * min(1.0, _TAIL_STEP * unit / factor)
        self.copies *= 1 + _TAIL_SIZE if left else 1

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
        return self.layout.instances(varies) * self.multiple(varies)[0]

    def _most(self, varies: int) -> int:
        """The same in the largest of the tiles."""
        return self.layout.instances(varies) * self.multiple(varies)[1]

    def runs(self, path: Path) -> float:
        """How often a tile runs the body of the last loop of `path`."""
        runs = 1.0
        for axis in path:
            runs *= self.steps.get(axis, axis.extent)
        return runs

    def estimate(self) -> Estimate:
        summary, cpu = self.summary, self.target.cpu
        sizes: dict[Block, float] = {}
        for block in summary.blocks:
            sizes[block] = self._size(block, sizes)
        registers = max([self._block(block) for block in summary.blocks])
        self.room = max(self.target.vector_registers - registers - 1, 0)
        patterns = permutes = 0.0
        for stream in summary.streams:
            wanted, used = self._stream(stream)
            patterns, permutes = patterns + wanted, permutes + used
        # Constants that find no register are loaded at each use.
        spare = max(self.target.vector_registers - registers, 0)
        if (constants := patterns + len(summary.constants)) > spare:
            uses = permutes + len(summary.constants) * self.instances(-1)
            self.work.add((Kind.LOAD,), self._vector_size, uses * (1 - spare / constants))
        if (homeless := self.rows + _OWN_REGISTERS - self.target.integer_registers) > 0:
            self.work.add((Kind.INTEGER_LOAD, Kind.INTEGER), times=homeless * self._rolled_runs())
            self.stalls += _RELOAD * homeless * self._rolled_runs()
        tile = cost(self.work, cpu, self._latency())
        cycles = core_cycles(tile.bounds.values()) + self._exits() + self.stalls
        nest = summary.nest
        tiles = prod([self.steps.get(axis, axis.extent) for axis in nest.band])
        plan = self.given or Plan(
            tuple(nest.band), self.layout.lanes, self.factors, self.unroll, self.apart, self.tails
        )
        size = (sizes[summary.blocks[-1]] + permutes / self._rolled_runs()) * self.copies
        return Estimate(plan, cycles * tiles, tile, tiles, size, registers)

    @property
    def _vector_size(self) -> int:
        return min(self.layout.width * self.summary.nest.element.size, self.target.vector_sizes[-1])

    def _rolled(self, path: Path) -> float:
        """How often the code of the last loop's body runs, once loops are written out."""
        copies = 1
        for axis in path:
            copies *= self.unroll.get(axis, 1)
        return self.runs(path) / copies

    def _rolled_runs(self) -> float:
        return max([self._rolled(block.path) for block in self.summary.blocks])

    def _size(self, block: Block, sizes: Mapping[Block, float]) -> float:
        """Decides how far to unroll the block's loop, and gives its instructions."""
        size = sum([len(members) * self.instances(v) for v, members in block.computed.items()])
        size += sum([sizes[child] for child in block.children])
        axis, path, sharing = block.axis, block.path, 0
        for stream in self.summary.streams:
            if stream.first.path == path:
                size += len(stream.offsets) * self.instances(stream.first.varies)
            if axis in stream.steps and axis is not None:
                step = abs(stream.steps[axis])
                if stream.private:  # only constant subscripts keep a buffer in registers
                    sharing = max(sharing, stream.first.root not in self.summary.indexed)
                elif self._revisits(stream, step):
                    sharing = max(sharing, 1)
                elif self.layout.is_shuffled(stream) and 0 < step < self._reach(stream):
                    sharing = max(sharing, power_of_two(self._reach(stream) // step))
                elif step == stream.first.type.size and self._is_factor(stream):
                    self.by_vector.add(axis)
        if axis is None or axis in self.joined or axis.loop in self.summary.nest.masked:
            return size
        if self.given:
            self.apart = dict(self.given.apart)
            self.unroll[axis] = factor = self.given.unroll.get(axis, 1)
            return size * factor
        if not all(map(self._is_written_out, block.children)):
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
        if factor == 1 and (joins or (size < _SHORT_BODY and axis.extent >= _LONG_LOOP)):
            factor = _UNROLL
        self.unroll[axis] = factor = min(factor, axis.count or factor)
        return size * (factor + (1 if axis.count is None else axis.count % factor))

    def _revisits(self, stream: Stream, step: int) -> bool:
        """Whether `step` leads to what a neighbouring point of the tile loads."""
        for axis in self.periods if step and not stream.first.stores else ():
            if stream.steps.get(axis) == step and self._unit(axis) == 1:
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

    def _is_factor(self, stream: Stream) -> bool:
        """Whether it is only broadcast, where a product can take it from any lane of a register."""
        reference = stream.first
        return (
            self.target.multiplies_by_lane
            and self.layout.width > 1
            and reference.type is self.summary.nest.element
            and not (reference.stores or reference.varies & self.layout.period.lane_fields)
        )

    def _is_written_out(self, block: Block) -> bool:
        return block.axis is not None and self.unroll.get(block.axis, 0) == block.axis.count

    def _reach(self, stream: Stream) -> int:
        return self.layout.width * stream.first.type.size

    def _stream(self, stream: Stream) -> tuple[float, float]:
        """Adds the stream's work. Gives its shuffles' patterns, and their uses."""
        reference = stream.first
        if self._is_gathered(stream):
            shape = reference.type, self.layout.width, len(stream.offsets)
            masked = bool(reference.guards & self.layout.period.lane_fields)
            each = scattered_work(self.target, *shape, stores=reference.stores, masked=masked)
            count = self.instances(reference.varies)
            self.work.include(each, count * self.runs(reference.path))
            products = sum([len(term) - 1 for term in reference.irregular.terms])
            each = combining_price(self.target, ops.MUL, I64, self.layout.width).work
            self.work.include(each, products * count * self.runs(reference.path))
            return 0, 0
        times, spread, written_out = self.runs(reference.path), [], True
        for axis in reversed(reference.path):
            factor = self.unroll.get(axis, 1) if written_out else 1
            times /= factor
            if factor > 1 and axis.field & reference.varies:
                spread.append((_step(stream, axis) * self.apart.get(axis, 1), factor))
            written_out &= factor == axis.count
        window = prod([factor for _, factor in spread])
        for axis, periods in self.periods.items():
            if axis.field & reference.varies:
                whole = ceil(periods)
                times *= periods / whole
                step = _step(stream, axis) + _PRIVATE_STEP * stream.private
                spread.append((step * self._unit(axis), whole))
        count = _distinct(stream.offsets, spread)
        if any(self._revisits(stream, stream.steps.get(axis, 0)) for axis in reference.path):
            # Neighbouring points share loads only while their window stays in registers.
            across = prod([ceil(n) for axis, n in self.periods.items() if self._unit(axis) > 1])
            if window * (across + 1) + self._most(-1) > self.target.vector_registers:
                count = len(stream.offsets) * prod([n for _, n in spread])
        slides = not self.apart.keys().isdisjoint(reference.path)
        # A sliding window and its factors stay in registers, or else each use is a load.
        if slides and 2 * window + self._most(-1) > self.target.vector_registers:
            count = len(stream.offsets) * prod([n for _, n in spread])
        if any(step.terms for step in reference.steps.values()):
            far = [(step, n) for step, n in spread if abs(step) >= FAR]
            self.rows += _distinct(list({at // FAR * FAR for at in stream.offsets}), far)
        if stream.private and written_out and self._buffers_fit():
            return 0, 0
        near: Spread = ()
        if self.layout.is_shuffled(stream) or reference.stores:  # which may overrun into the next
            reach = self._reach(stream)
            near = tuple((s, min(n, -(-reach // abs(s)))) for s, n in spread if abs(s) < reach)
        sample, sampled = self.layout.accesses(stream, near)
        times *= count / sampled
        if self._is_factor(stream):
            run = max([n for step, n in spread if step == reference.type.size], default=1)
            vectors, left = divmod(run, self.layout.width)
            times *= (vectors + left.bit_count()) / run
        elif self.target.pairs_accesses:
            run = max([n for step, n in spread if step == self._reach(stream)], default=1)
            self.work.folded += times * (run // 2) / run
        if written_out and not reference.stores and not self.target.multiplies_by_lane:
            times *= self._unhoisted(stream, count * self.layout.instances(reference.varies))
        self.work.include(sample.work, times)
        if not reference.stores and self.target.folds_loads and not sample.permutes:
            used_once = self.instances(reference.varies) >= self.instances(-1)
            self.work.folded += used_once * times * self.layout.instances(reference.varies)
        return sample.patterns, sample.permutes * times

    def _unhoisted(self, stream: Stream, vectors: float) -> float:
        """The share of its loads that a tile makes, where the next tile wants the same ones."""
        if not self._looped or self._looped[-1][0].field & stream.first.varies or stream.private:
            return 1.0
        held = min(vectors, self.room)
        self.room -= held
        return 1 - held / vectors * (1 - 1 / self._looped[-1][1])

    def _is_gathered(self, stream: Stream) -> bool:
        """Under a mask, only a run of elements can be reached without a gather."""
        reference, lane_fields = stream.first, self.layout.period.lane_fields
        if reference.is_scattered(self.layout.period.lane_axes):
            return True
        return bool(reference.guards & lane_fields) and self.layout.is_shuffled(stream)

    def _buffers_fit(self) -> bool:
        stored = [s for s in self.summary.streams if s.private and s.first.stores]
        elements = sum([len(s.offsets) * self.runs(s.first.path) for s in stored])
        return elements * self.instances(-1) <= self.target.vector_registers

    def _block(self, block: Block) -> float:
        """Adds the block's arithmetic, control and spills. Gives the registers that it wants."""
        work, runs, axis = self.work, self.runs(block.path), block.axis
        for varies, computed in self.layout.computed(block):
            work.include(computed, runs * self.multiple(varies)[0])
        registers = sum([n * self._most(varies) for varies, n in block.live.items()])
        # Of two loaded operands, one side stays in registers while the other passes through.
        held = [min(map(self._most, pair)) * (len(pair) > 1) for pair in block.pairs]
        if axis in self.by_vector:  # both do
            held = [sum(map(self._most, pair)) - 1 for pair in block.pairs]
        registers += max(held, default=0) + 1
        if axis and axis.loop in self.summary.nest.masked and self.layout.width > 1:
            # Each vector has a mask of the lanes that go on, and keeps the others' values.
            registers += self._most(-1)
            blends = (_MASK_STEPS + len(axis.carried)) * self.instances(-1) * runs
            work.add((Kind.LOGIC,), self._vector_size, blends)
        if (spilled := registers - self.target.vector_registers) > 0:
            work.add((Kind.LOAD, Kind.STORE, Kind.LOAD), self._vector_size, spilled * runs)
            self.stalls += _SPILL * (1 + spilled) * runs * bool(block.recurrence)
        tests = (Kind.BRANCH, Kind.MASK, Kind.TRANSFER) if self.layout.width > 1 else (Kind.BRANCH,)
        work.add(tests, times=runs * block.branches * self.instances(-1))
        if not self._is_written_out(block):
            pointers = sum([s.first.path == block.path for s in self.summary.streams])
            work.add(
                (Kind.INTEGER,), times=self._rolled(block.path) * min(pointers, _MOST_POINTERS)
            )
            work.add((Kind.BRANCH,), times=self._rolled(block.path))
        if axis is not None:
            self._carried(axis)
        return registers

    def _carried(self, axis: Axis) -> None:
        """Starting a loop's carried values, and merging a split one's."""
        varies, entries = self.summary.nest.varies, self.runs(axis.path[:-1])
        for number, param in enumerate(axis.carried):
            count = self.instances(varies[param])
            self.work.add((Kind.MOVE,), times=count * entries)
            if axis in self.joined:
                combine = axis.reductions[number].combine
                results = self.instances(varies[param] & ~axis.field)
                halvings = (results - 1 + log2(self._unit(axis))) * (self._unit(axis) > 1)
                each = combining_price(self.target, combine, param.type, self.layout.width).work
                self.work.include(each, (count + halvings) * entries)
                self.work.add((Kind.PERMUTE,), times=halvings * entries)

    def _latency(self) -> float:
        """Chains of successive tiles overlap, as far as the CPU can hold their instructions."""
        free = Kind.MOVE
        instructions = 1 + sum([n for (kind, _), n in self.work.counts.items() if kind < free])
        waiting = self.target.cpu.window * WAITING_SHARE
        total = 0.0
        for block in self.summary.blocks:
            runs, entries = self.runs(block.path), self.runs(block.path[:-1])
            chain = block.depth + block.recurrence * max(runs / entries - 1, 0)
            if block.axis is not None and block.axis in self.joined:
                chain += _HALVING * log2(self._unit(block.axis))
            if block.continues:
                total += block.recurrence * runs
                continue
            if block.axis and block.axis.loop in self.summary.nest.masked and self.layout.lanes:
                # Nothing after the loop starts until its mask is known to be empty.
                total += (block.recurrence + self._wait_for_mask(block)) * runs
                continue
            chains = entries if block.recurrence else runs
            alone = chain * chains * instructions / (instructions + chains * waiting)
            total += max(alone, block.depth * runs * instructions / (instructions + runs * waiting))
        return total

    def _wait_for_mask(self, block: Block) -> float:
        """What a step of a masked loop adds to its recurrence: masks, and any gather."""
        own = [stream for stream in self.summary.streams if stream.first.path == block.path]
        kinds = [Kind.LOGIC] * _MASK_STEPS + [Kind.GATHER_LANE] * any(map(self._is_gathered, own))
        return sum([self.target.cpu.timing(kind).latency for kind in kinds])

    def _exits(self) -> float:
        rolled = [b for b in self.summary.blocks if b.axis and not self._is_written_out(b)]
        exits = sum([self.runs(block.path[:-1]) for block in rolled])
        cycles = LOOP_EXIT * (exits + sum([1 / steps for _, steps in self._looped[1:][-1:]]))
        lanes = self.layout.lanes
        if lanes and (along := lanes.axes[-1]).count is None:
            rows = prod([n for axis, n in self.periods.items() if axis is not along])
            cycles += _SHORT_RUN * rows * self.runs(along.path if along in self.joined else ())
        if self.layout.width == 1 and self.summary.nest.divergent:
            cycles += _MISPREDICTION * sum(
                [self.runs(b.path) * b.branches for b in self.summary.blocks]
            )
        return cycles


def _step(stream: Stream, axis: Axis) -> int:
    """Where an address varies along an axis but by no step, it is taken to share nothing."""
    return stream.steps.get(axis) or _UNKNOWN_STEP * axis.shift


def _distinct(offsets: list[int], spread: list[tuple[int, int]]) -> int:
    """How many different addresses the offsets reach when spread."""
    total, reach = len(offsets), max(offsets) - min(offsets)
    apart = True
    for step, count in sorted([(abs(step), count) for step, count in spread]):
        apart &= step > reach or count == 1
        total, reach = total * count, reach + step * (count - 1)
    return total if apart or total > _MOST_LISTED else len(spread_offsets(offsets, tuple(spread)))
