"""Finds a nest's best plans: first the lanes, then the register tile, then the loop order."""

from __future__ import annotations

from collections.abc import Iterator
from itertools import permutations
from math import inf, isqrt, lcm, prod

from fmatic.ir.core import known_int
from fmatic.ir.records import NamedTuple
from fmatic.machine.cost import Work, cost
from fmatic.machine.cpu import SHUFFLE_BLOCK
from fmatic.machine.overlap import with_memory
from fmatic.plan.cost.estimate import Estimate, Estimator, score
from fmatic.plan.cost.lanes import Layout
from fmatic.plan.cost.traffic import traffic, walk_of
from fmatic.plan.nest.band import MOST_POINTS, Axis
from fmatic.plan.nest.summary import Summary
from fmatic.plan.schedule.tile import Lanes, Plan
from fmatic.plan.vectorise.network import power_of_two

_FINALISTS = 3  # choices of lanes whose tiles are all tried
_ORDERED = 3  # best tiles, for which the loops are put in order
_PERMUTED = 3  # innermost loops whose orders are all tried
_MOST_LAYOUTS = 6  # that are priced at all
_NEVER_REACHED = 1.08  # how far above its bound a layout with shuffles scores, at least
_LONGEST_PERIOD = 9  # vectors
_SHORT_PERIOD = 3  # vectors, whose shuffles leave registers for a tile
_LONG_CHAIN = 64  # cycles
_MOST_ROWS = 9  # of a row sum at once, each of which the prefetcher must follow
WIDEST_MASK = 32  # lanes
_MOST_TILES = 9  # that are priced for one choice of lanes
_HOPELESS = 1.5  # times the best score, beyond which no other tile saves a choice of lanes
_WORTH_SHUFFLES = 1.15  # how much fuller vectors must get by running on from row to row
_MOST_LANE_AXES = 4
_LONGEST_ROW = 5  # vectors; longer rows waste too little to be worth joining
_MOST_BLOCKS = 6  # of 16 bytes in a row that is taken block by block
_OPERANDS = 6  # registers that a tile of blocks leaves for what it loads
_PASSING = 2  # registers that any other tile leaves for that
_FACTOR_SHARE = 3  # or one register in so many, where a product takes a factor from any lane
_POWERS, _COUNTS = (1, 2, 4, 8), (1, 2, 3, 4, 6, 8, 12)  # of periods along an axis of a tile
_WIDE = (2, 4)  # vectors under one mask
_MANY_TILES = 4  # beside which a part-filled one costs little
_FEWEST_TERMS = 16  # of a sum that is worth partial sums in registers
# The quick guess at a tile, in loads for each vector of results:
_WAITING = (0.05, 0.5)  # what a tile waits for short chains, and for long ones
_PER_VECTOR = 0.004  # for its code, so that the smaller of two equal tiles is tried first
_PER_TAIL = 0.1  # for each axis along which it leaves a tail at run time


class Ranked(NamedTuple):
    estimate: Estimate
    memory: dict[str, float]  # cycles, by the level that the data comes from

    @property
    def cycles(self) -> float:
        """For the whole nest."""
        return with_memory(self.estimate.cycles, self.memory.values())

    @property
    def score(self) -> float:
        return score(self.estimate.cycles, self.estimate.size, self.memory)


def search(summary: Summary, mark: float = inf, *, thorough: bool = False) -> list[Ranked]:
    """The best few plans, best first, or none if no plan can score under `mark`.

    A thorough search ranks all that it can think of.
    """
    return _Search(summary).run(mark, thorough)


def priced(summary: Summary, plan: Plan) -> Ranked:
    """A plan that was given, and not found by the search."""
    layouts = Layout(summary, plan.lanes and plan.lanes._replace(alternate=False))
    layout = layouts.variants(plan.factors)[-1] if plan.lanes and plan.lanes.alternate else layouts
    return Ranked(Estimator(layout, plan.factors, plan).estimate(), traffic(summary, walk_of(plan)))


def _fullest(row: int, width: int, limit: int) -> int:
    """The rows, of at most `limit`, that leave the fewest lanes of a few vectors idle."""
    spans = [min(vectors * width // row, limit) for vectors in range(1, _SHORT_PERIOD + 1)]
    return max(spans, key=lambda span: span / (-(-span * row // width) or 1))


class _Search:
    def __init__(self, summary: Summary) -> None:
        self.summary = summary
        self.nest = summary.nest
        self.target = summary.target
        self.free = [a for a in self.nest.band if not a.field & self.nest.rigid and a.count != 1]
        self.fixed = {axis: axis.ways for axis in self.nest.axes.values() if axis.ways}
        size = self.nest.element.size
        self.widths = [s // size for s in self.target.vector_sizes[::-1] if s // size > 1]
        # Short chains overlap from tile to tile. Long ones need company within their tile.
        chains = [b.depth + b.recurrence * (b.axis.extent if b.axis else 0) for b in summary.blocks]
        self.waiting = _WAITING[max(chains) > _LONG_CHAIN]

    def run(self, mark: float, thorough: bool) -> list[Ranked]:
        layouts = [Layout(self.summary, lanes) for lanes in dict.fromkeys(self._lanes())]
        bounds = {layout: self._least_cycles(layout) for layout in layouts}
        bounded = sorted(bounds.items(), key=lambda entry: entry[1])
        # The plainest choice goes first, to set the mark for the others.
        simple = [x for x in layouts if not x.lanes or len(x.lanes.axes) == 1]
        plain = next((x for x in simple if x.lanes and x.lanes.axes[0] in self.fixed), simple[0])
        bounded.sort(key=lambda entry: entry[0] is not plain)
        trials: list[tuple[Estimate, Layout, list[dict[Axis, int]]]] = []
        tried = 0
        for layout, least in bounded:
            best = min([mark, *[trial[0].score for trial in trials]])
            # The scalar loop is always priced, unless its bound alone shows that it loses.
            is_extra = layout.lanes and tried >= _MOST_LAYOUTS
            if not thorough and (least * _NEVER_REACHED >= best or is_extra):
                continue
            tiles, tried = self._tiles(layout), tried + 1
            if not thorough and self._is_outclassed(layout, tiles[0], [t[0].score for t in trials]):
                continue
            trials.append((self._estimates(layout, tiles[0])[0], layout, tiles[1:]))
        if not trials:
            return []
        trials.sort(key=lambda trial: trial[0].score)
        estimates = [trial[0] for trial in trials]
        for first, layout, tiles in trials if thorough else trials[:_FINALISTS]:
            if first.score <= _HOPELESS * estimates[0].score or thorough:
                for factors in tiles:
                    limit = inf if thorough else _HOPELESS * min([x.score for x in estimates])
                    estimates += self._estimates(layout, factors, bounds[layout], limit)[:1]
        estimates.sort(key=lambda estimate: estimate.score)
        ranked = [self._ordered(estimates[0])]
        # Where memory sets the pace, a tile that is second best in the core may well be first.
        starved = ranked[0].cycles > 2 * estimates[0].cycles and ranked[0].memory.keys() - {"L2"}
        ranked += map(self._ordered, estimates[1 : None if thorough or starved else _ORDERED])
        return sorted(ranked, key=lambda plan: plan.score)

    def _is_outclassed(self, layout: Layout, tile: dict[Axis, int], scores: list[float]) -> bool:
        """Whether it could be no finalist beside these, however well its transpositions went."""
        if not scores or (hoped := layout.hoped_for()) is None:
            return False
        limit = min([_HOPELESS * min(scores), *sorted(scores)[_FINALISTS - 1 :]])
        return Estimator(hoped, tile).estimate().score > limit

    def _estimates(
        self, layout: Layout, factors: dict[Axis, int], least: float = 0.0, limit: float = inf
    ) -> list[Estimate]:
        """Of the layout's variants that might score within the limit, best first."""
        estimators = [Estimator(variant, factors) for variant in layout.variants(factors)]
        estimates = [x.estimate() for x in estimators if x.least_score(least) <= limit]
        return sorted(estimates, key=lambda estimate: estimate.score)

    def _lanes(self) -> Iterator[Lanes | None]:
        """Lanes that follow each stream's memory order, and lanes along each axis alone."""
        singles = list(self.free[-1:])
        streams = sorted(self.summary.streams, key=lambda stream: not stream.first.stores)
        for stream in streams:
            steps = {axis: abs(step) for axis, step in stream.steps.items() if step}
            by_step = sorted(steps, key=steps.__getitem__)
            singles += [a for a in by_step[:1] if a in self.free or a in self.nest.splittable]
            order = [axis for axis in by_step if axis in self.free]
            singles += order[:1]
            if stream.first.stores:
                singles += order[-1:]
                for width in self.widths[:2]:
                    yield from self._across(order, width)
        for axis in dict.fromkeys(singles or self.nest.splittable):
            for width in self.widths:
                if width > self.fixed.get(axis, width):
                    continue
                if axis.extent > width // 2 and (axis in self.free or axis.extent >= width):
                    yield Lanes((axis,), width, width)
        yield None

    def _across(self, order: list[Axis], width: int) -> Iterator[Lanes]:
        """Several rows in one vector, or vectors that run on from row to row."""
        row = 1
        for depth, axis in enumerate(order[:_MOST_LANE_AXES]):
            if depth:
                axes = tuple(order[: depth + 1])
                longest = 1 if any(a.field & self.nest.divergent for a in axes) else _LONGEST_PERIOD
                limit = axis.count or MOST_POINTS
                whole_rows, seamless = width // row, lcm(row, width) // row
                fullest = _fullest(row, width, limit)
                for span in (whole_rows, fullest, min(seamless, limit), limit):
                    used = span * row / (-(-span * row // width) * width or 1)
                    wasteful = row / (-(-row // width) * width)
                    if (
                        1 < span <= limit
                        and span * row <= longest * width
                        and used > _WORTH_SHUFFLES * wasteful
                    ):
                        yield Lanes(axes, width, span)
                if 1 < limit < whole_rows and limit * row > width // 2:
                    yield Lanes(axes, width, limit)
                if depth == 1 and longest > 1:
                    yield from self._blocks(axes, width)
            row *= axis.extent
            if axis.count is None or (depth and row % width == 0) or row > _LONGEST_ROW * width:
                return

    def _blocks(self, axes: tuple[Axis, ...], width: int) -> Iterator[Lanes]:
        """A few columns of several rows in a vector: all columns, or those left over."""
        columns, rows = axes[0].extent, axes[1].extent
        block = SHUFFLE_BLOCK // self.nest.element.size
        whole, pitch = columns - columns % width, power_of_two(columns % width or width)
        if pitch < width and (whole or columns < pitch):
            room = (self.target.vector_registers - _OPERANDS) // (whole // width or 1) - 1
            span = min(width // pitch, max(room, 1))
            span = -(-rows // -(-rows // span))
            if span > 1:
                yield Lanes(axes, width, span, pitch, whole)
        if (
            whole
            and 0 < (left := columns - whole) < pitch
            and (span := _fullest(left, width, rows)) > 1
        ):
            yield Lanes(axes, width, span, left, whole)
        if block < min(columns, width) and columns <= _MOST_BLOCKS * block and rows > 1:
            yield Lanes(axes, width, min(width // block, rows), block)

    def _least_cycles(self, layout: Layout) -> float:
        """No tile with these lanes does better than its arithmetic and a store for each vector."""
        lanes, work = layout.lanes, Work()
        in_lanes = lanes.axes if lanes else ()

        def times(path: tuple[Axis, ...], varies: int) -> float:
            total = 1.0
            for axis in (*self.nest.band, *path):
                if lanes and axis is lanes.axes[-1]:
                    total *= -(-axis.extent // lanes.span) if axis.field & varies else 1
                elif axis.field & varies and axis not in in_lanes:
                    total *= axis.extent
            return total

        for block in self.summary.blocks:
            for varies, computed in layout.computed(block):
                work.include(computed, times(block.path, varies))
        vectors = times((), -1) * layout.instances(-1)
        return max(cost(work, self.target.cpu).cycles, vectors / 2)

    def _tiles(self, layout: Layout) -> list[dict[Axis, int]]:
        """Register tiles worth pricing, the most promising first."""
        lanes, nest = layout.lanes, self.nest
        base = {axis: axis.extent for axis in lanes.axes[:-1]} if lanes else {}
        outer = lanes.axes[-1] if lanes else None
        if lanes and outer:
            base[outer] = lanes.span
        axes = [axis for axis in self.free if axis is outer or axis not in base]
        if outer is not None and outer not in nest.band:
            axes.append(outer)
        elif len(nest.splittable) == 1 and nest.splittable[0].reductions and not axes[1:]:
            axes += [axis for axis in nest.splittable if axis.extent >= _FEWEST_TERMS]
        axes = [axis for axis in axes if not axis.field & nest.divergent]
        sharing = [axis for axis in axes if axis is not outer and self._shares(axis)][-2:]
        leads = [outer] if outer in axes and outer is not None else axes[-1:]
        budget = self._budget(layout)
        tiles: list[dict[Axis, int]] = []
        for lead in leads:
            partners = [axis for axis in sharing if axis is not lead]
            for count in self._counts(lead, base.get(lead, 1), budget):
                tile = {**base, lead: count * base.get(lead, 1)}
                if count in _POWERS or count * 2 > budget or self._is_whole(lead, tile):
                    tiles.append(tile)
                for partner in partners or [a for a in axes if a is not lead][-1:]:
                    room = budget // count
                    tiles += [{**tile, partner: n} for n in self._counts(partner, 1, room)[-2:]]
                if len(partners) == 2 and count <= 2:
                    tiles += [tile | square for square in self._squares(partners, budget // count)]
        if lanes and outer in self.free and outer and outer.field & nest.divergent:
            tiles += self._wide_tiles(lanes, budget)
        tiles.append(base)
        distinct = {frozenset(t.items()): t for t in map(self._trimmed, tiles)}
        return sorted(distinct.values(), key=lambda tile: self._promise(layout, tile))[:_MOST_TILES]

    def _squares(self, axes: list[Axis], room: int) -> Iterator[dict[Axis, int]]:
        """Of two axes, where the operands along the second stay in registers."""
        for side in {2, self._counts(axes[1], 1, isqrt(room))[-1]}:
            for rows in self._counts(axes[0], 1, max(min(room // side - 1, 2 * side), 2))[-2:]:
                yield {axes[0]: rows, axes[1]: side}

    def _wide_tiles(self, lanes: Lanes, budget: int) -> list[dict[Axis, int]]:
        """Several vectors that take their branches together, and so hide each other's latency."""
        axis, widest = lanes.axes[-1], self.widths[0]
        if lanes.axes[1:] or lanes.width != widest:
            return []
        sizes = [n * widest for n in _WIDE if n <= 2 * budget]
        if axis.count is not None:  # a part-filled one would cost as much as a whole
            sizes = [n for n in sizes if axis.count >= _MANY_TILES * n or axis.count % n == 0]
        return [{axis: size} for size in sizes if size <= min(axis.extent, WIDEST_MASK)]

    def _trimmed(self, tile: dict[Axis, int]) -> dict[Axis, int]:
        return {axis: factor for axis, factor in tile.items() if factor > 1} | self.fixed

    def _is_whole(self, axis: Axis, tile: dict[Axis, int]) -> bool:
        return axis.count is not None and tile[axis] >= axis.count

    def _shares(self, axis: Axis) -> bool:
        """Whether neighbouring points along `axis` load any of the same vectors."""
        reach = self.target.vector_sizes[-1]
        return any(
            not stream.first.varies & axis.field
            or abs(step := stream.steps.get(axis, reach)) < reach
            or not {at + step for at in stream.offsets}.isdisjoint(stream.offsets)
            for stream in self.summary.streams
            if not stream.first.stores
        )

    def _budget(self, layout: Layout) -> int:
        """The most periods that a tile's live values leave room for."""
        blocks = self.summary.blocks
        live = max(sum(n * layout.instances(v) for v, n in block.live.items()) for block in blocks)
        # Factors that are loaded a vector at a time stay in registers for several steps.
        by_lane = self.target.multiplies_by_lane
        spare = self.target.vector_registers // _FACTOR_SHARE if by_lane else _PASSING
        live *= prod([n for a, n in self.fixed.items() if a not in layout.period.lane_axes])
        most = (self.target.vector_registers - spare) // max(live, layout.instances(-1))
        most = min(most, _MOST_ROWS) if self.fixed else most
        # Each point has buffers of its own, and a tile's must stay in the first cache.
        buffers = {s.first.root.op for s in self.summary.streams if s.private}
        each = sum([known_int(op.operands[0]) or 0 for op in buffers if op]) * layout.width
        return max(1, min(most, self.target.cpu.levels[0].capacity // 2 // (each or 1)))

    def _counts(self, axis: Axis, unit: int, most: int) -> list[int]:
        """Numbers of periods along `axis` that cut it into nearly equal blocks, ascending."""
        most = min(most, (MOST_POINTS - 1) // unit)
        if axis.count is None or axis not in self.nest.band:
            most = min(most, axis.extent // unit)
            # Any other size takes a division to find the tail, which only a body with loops repays.
            sizes = _COUNTS if self.summary.blocks[1:] else _POWERS
            return [n for n in sizes if n <= most] or [1]
        units = -(-axis.count // unit)
        return sorted({-(-units // -(-units // n)) for n in range(1, min(most, units) + 1)}) or [1]

    def _promise(self, layout: Layout, tile: dict[Axis, int]) -> float:
        """A quick guess, lower for better: few loads for each vector, and enough vectors."""
        lanes = layout.lanes
        periods = {
            axis: factor for axis, factor in tile.items() if not lanes or axis not in lanes.axes
        }
        if lanes:
            periods[lanes.axes[-1]] = -(-tile.get(lanes.axes[-1], 1) // lanes.span)

        def instances(varies: int) -> int:
            total = layout.instances(varies)
            for axis, count in periods.items():
                total *= count if axis.field & varies else 1
            return total

        vectors = instances(-1)
        loads = [instances(s.first.varies) for s in self.summary.streams if not s.first.stores]
        crowded = vectors + min(loads, default=0) * (max(loads, default=0) < vectors) + 1
        penalty = max(crowded - self.target.vector_registers, 0) + _PER_VECTOR * vectors
        tails = sum([axis.count is None for axis in tile]) * _PER_TAIL
        return (sum(loads) + self.waiting) / vectors + penalty + tails

    def _ordered(self, estimate: Estimate) -> Ranked:
        """The plan in whichever order of its innermost loops moves the least data."""
        plan, streams = estimate.plan, self.summary.streams

        def reach(axis: Axis) -> tuple[int, int]:
            steps = [abs(stream.steps.get(axis, 0)) for stream in streams]
            return -sum(map(bool, steps)) * (min(steps, default=0) > 0), -sum(steps)

        whole = [axis for axis in plan.order if plan.factors.get(axis, 1) >= (axis.count or inf)]
        looped = sorted([axis for axis in plan.order if axis not in whole], key=reach)
        fixed, last = looped[:-_PERMUTED], looped[-_PERMUTED:]
        if len(last) == _PERMUTED and all(stream.steps.get(last[0]) for stream in streams):
            fixed.append(last.pop(0))
        options = []
        for order in permutations(last):
            ordered = plan._replace(order=(*fixed, *order, *whole))
            options.append(
                Ranked(estimate._replace(plan=ordered), traffic(self.summary, walk_of(ordered)))
            )
        return min(options, key=lambda ranked: sum(ranked.memory.values()))
