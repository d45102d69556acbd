"""The cycles that a plan would take in the core, and how much code it would be."""

from __future__ import annotations

from collections.abc import Mapping
from math import ceil, log2, prod
from typing import NamedTuple

from fmatic.ir.core import Value
from fmatic.machine.cost import Cost, Work, cost
from fmatic.machine.cpu import CACHE_LINE, SHUFFLE_BLOCK, Kind
from fmatic.machine.overlap import LOOP_EXIT, WAITING_SHARE, core_cycles, with_memory
from fmatic.plan.cost.accesses import Accesses
from fmatic.plan.cost.balance import Trade, best_amount
from fmatic.plan.cost.lanes import Layout
from fmatic.plan.cost.prices import combining_price
from fmatic.plan.cost.shape import Shape
from fmatic.plan.nest.band import Axis
from fmatic.plan.nest.summary import Block
from fmatic.plan.schedule.tile import Plan

_SPILL = 1.5  # cycles lost to each carried value that lives in memory
# Of the results that leave together after a sum, so many vectors hide behind the next tile.
_BURST, _BURST_COST = 16, 0.5
_SHORT_RUN = 0.25  # cycles for each row of a tile, so that of two equal tiles the longer wins
_MISPREDICTION = 2.0  # cycles that a branch on data loses on average
# Code is charged up to this share of its cycles, half of that at the knee, and beyond it by size.
_SIZE_COST, _SIZE_KNEE, _SIZE_TO_DOUBLE = 0.2, 500, 12000
_HIDDEN = 0.1  # of the core's cycles count even where memory hides them, to decide a tie
_OWN_REGISTERS = 3  # integer ones, for a loop's counter, its limit and the stack
_RELOAD = 0.3  # cycles lost to each address that finds no integer register
_HALVING = 6  # cycles for one step of adding up a vector's lanes: a shuffle and an addition
_MOST_POINTERS = 4  # that a loop steps; further streams share an index
_MASK_STEPS = 3  # operations by which a masked loop finds the lanes that go on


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
    """Prices one tile. It chooses the steps that `factors` leave open, unless a plan is `given`."""

    def __init__(
        self, layout: Layout, factors: Mapping[Axis, int], given: Plan | None = None
    ) -> None:
        self.shape, self.layout = Shape(layout, factors, given), layout
        self.summary, self.target = layout.summary, layout.summary.target
        self.given = given
        self.work = Work()
        self.stalls = 0.0  # cycles that overlap with nothing
        self.registers = max([self._block(block) for block in self.summary.blocks])

    def least_score(self, arithmetic: float) -> float:
        """From its spills and its size, and a bound on the cycles of the whole nest."""
        shape = self.shape
        return with_size(arithmetic + self.stalls * shape.tiles, shape.size * shape.copies)

    def estimate(self) -> Estimate:
        summary, cpu, shape, registers = self.summary, self.target.cpu, self.shape, self.registers
        spare = max(self.target.vector_registers - registers, 0)
        accesses = Accesses(shape, self.work, max(spare - 1, 0))
        # Constants that find no register are loaded at each use.
        if (constants := accesses.patterns + len(summary.constants)) > spare:
            uses = accesses.permutes + len(summary.constants) * shape.instances(-1)
            self.work.add((Kind.LOAD,), shape.vector_size, uses * (1 - spare / constants))
        if (homeless := accesses.rows + _OWN_REGISTERS - self.target.integer_registers) > 0:
            self.work.add((Kind.INTEGER_LOAD, Kind.INTEGER), times=homeless * shape.rolled_runs())
            self.stalls += _RELOAD * homeless * shape.rolled_runs()
        products = self.work.counts.get((Kind.FMA, shape.vector_size), 0.0)
        self.stalls += accesses.stalls + cpu.sharing.transposing * min(
            accesses.transposing, products
        )
        self._evict()
        broadcasts = self._balance(accesses.trades, spare - constants)
        tile = cost(self.work, cpu, self._latency())
        cycles = core_cycles(tile.bounds.values(), cpu) + self._exits() + self.stalls
        loops = tuple(summary.nest.band), self.layout.lanes, shape.factors, shape.unroll
        plan = self.given or Plan(*loops, shape.apart, shape.tails, broadcasts)
        size = (shape.size + accesses.permutes / shape.rolled_runs()) * shape.copies
        return Estimate(plan, cycles * shape.tiles, tile, shape.tiles, size, registers)

    def _evict(self) -> None:
        """Each line of results pushes an earlier one out of the first cache."""
        summary, each = self.summary, self.target.cpu.timing(Kind.EVICTION).cycles
        if each and (lines := summary.evicted / CACHE_LINE / self.shape.tiles):
            self.work.add((Kind.EVICTION,), times=lines)
            stores = [stream.first for stream in summary.streams if stream.first.stores]
            if summary.blocks[1:] and not any(store.path for store in stores):
                self.stalls += _BURST_COST * each * max(self.shape.instances(-1) - _BURST, 0)

    def _balance(self, trades: list[Trade], registers: float) -> dict[Value, int]:
        """Takes the `broadcast` step where it gains, for the array that has the most."""
        if not trades:
            return {}
        trade = max(trades, key=lambda trade: trade.vectors * trade.runs)
        if not self.given:
            amount = best_amount(trade, self.work, self.target.cpu, self._latency(), registers)
        else:
            percent = self.given.broadcasts.get(trade.root)
            amount = trade.changed(percent) if percent else 0
        self.work.include(trade.each, amount * trade.runs)
        return {trade.root: trade.percent(amount)} if amount else {}

    def _block(self, block: Block) -> float:
        """Adds the block's arithmetic, control and spills. Gives the registers that it wants."""
        work, runs, axis = self.work, self.shape.runs(block.path), block.axis
        for varies, computed in self.layout.computed(block):
            work.include(computed, runs * self.shape.multiple(varies)[0])
        registers = sum([n * self.shape.most(varies) for varies, n in block.live.items()])
        # Of two loaded operands, one side stays in registers while the other passes through.
        held = [min(map(self.shape.most, pair)) * (len(pair) > 1) for pair in block.pairs]
        if axis in self.shape.by_vector:  # both do
            held = [sum(map(self.shape.most, pair)) - 1 for pair in block.pairs]
        registers += max(held, default=0) + 1
        if axis and axis.loop in self.summary.nest.masked and self.layout.width > 1:
            # Each vector has a mask of the lanes that go on, and keeps the others' values.
            registers += self.shape.most(-1)
            blends = (_MASK_STEPS + len(axis.carried)) * self.shape.instances(-1) * runs
            work.add((Kind.LOGIC,), self.shape.vector_size, blends)
        room = self.target.vector_registers
        if self.layout.width == 1 and self.summary.nest.element.is_int:
            room = self.target.integer_registers - _OWN_REGISTERS
        if (spilled := registers - room) > 0:
            work.add((Kind.LOAD, Kind.STORE, Kind.LOAD), self.shape.vector_size, spilled * runs)
            self.stalls += _SPILL * (1 + spilled) * runs * bool(block.recurrence)
        tests = (Kind.BRANCH, Kind.MASK, Kind.TRANSFER) if self.layout.width > 1 else (Kind.BRANCH,)
        work.add(tests, times=runs * block.branches * self.shape.instances(-1))
        if not self.shape.is_written_out(axis):
            pointers = sum([s.first.path == block.path for s in self.summary.streams])
            work.add(
                (Kind.INTEGER,), times=self.shape.rolled(block.path) * min(pointers, _MOST_POINTERS)
            )
            work.add((Kind.BRANCH,), times=self.shape.rolled(block.path))
        if axis is not None:
            self._carried(axis)
        return registers

    def _carried(self, axis: Axis) -> None:
        """Starting a loop's carried values, and merging a split one's."""
        varies, entries = self.summary.nest.varies, self.shape.runs(axis.path[:-1])
        for number, param in enumerate(axis.carried):
            count = self.shape.instances(varies[param])
            self.work.add((Kind.MOVE,), times=count * entries)
            if axis in self.shape.joined:
                combine = axis.reductions[number].combine
                results = self.shape.instances(varies[param] & ~axis.field)
                halvings = _halvings(ceil(results), self.shape.unit(axis))
                each = combining_price(self.target, combine, param.type, self.layout.width).work
                self.work.include(each, (count - results + halvings) * entries)
                far = Kind.PERMUTE if self.shape.vector_size > SHUFFLE_BLOCK else Kind.SHUFFLE
                self.work.add((far, Kind.SHUFFLE), times=halvings * entries)

    def _latency(self) -> float:
        """Chains of successive tiles overlap, as far as the CPU can hold their instructions."""
        free = Kind.MOVE
        instructions = 1 + sum([n for (kind, _), n in self.work.counts.items() if kind < free])
        waiting = self.target.cpu.window * WAITING_SHARE
        total = 0.0
        for block in self.summary.blocks:
            runs, entries = self.shape.runs(block.path), self.shape.runs(block.path[:-1])
            chain = block.depth + block.recurrence * max(runs / entries - 1, 0)
            if block.axis is not None and block.axis in self.shape.joined:
                chain += _HALVING * log2(self.shape.unit(block.axis))
            body = block.depth * runs * instructions / (instructions + runs * waiting)
            if block.continues:
                total += max(block.recurrence * runs, body)
                continue
            if block.axis and block.axis.loop in self.summary.nest.masked and self.layout.lanes:
                # Nothing after the loop starts until its mask is known to be empty.
                total += (block.recurrence + self._wait_for_mask(block)) * runs
                continue
            chains = entries if block.recurrence else runs
            alone = chain * chains * instructions / (instructions + chains * waiting)
            total += max(alone, body)
        return total

    def _wait_for_mask(self, block: Block) -> float:
        """What a step of a masked loop adds to its recurrence: masks, and any gather."""
        own = [stream for stream in self.summary.streams if stream.first.path == block.path]
        kinds = [Kind.LOGIC] * _MASK_STEPS + [Kind.GATHER_LANE] * any(
            map(self.layout.is_gathered, own)
        )
        return sum([self.target.cpu.timing(kind).latency for kind in kinds])

    def _exits(self) -> float:
        rolled = [
            b for b in self.summary.blocks if b.axis and not self.shape.is_written_out(b.axis)
        ]
        exits = sum([self.shape.runs(block.path[:-1]) for block in rolled])
        cycles = LOOP_EXIT * (exits + sum([1 / steps for _, steps in self.shape.looped[1:][-1:]]))
        lanes = self.layout.lanes
        if lanes and (along := lanes.axes[-1]).count is None:
            rows = prod([n for axis, n in self.shape.periods.items() if axis is not along])
            cycles += (
                _SHORT_RUN
                * rows
                * self.shape.runs(along.path if along in self.shape.joined else ())
            )
        if self.layout.width == 1 and self.summary.nest.divergent:
            cycles += _MISPREDICTION * sum(
                [self.shape.runs(b.path) * b.doubts for b in self.summary.blocks]
            )
        return cycles


def _halvings(results: int, width: int) -> int:
    """The steps that `horizontal.combined` takes, for groups whose sizes are powers of two."""
    stages, (whole, left) = width.bit_length() - 1, divmod(results, width)
    groups = [n for n in range(stages) if left >> n & 1]
    return whole * (width - 1) + sum([(1 << n) - 1 + stages - n for n in groups])
