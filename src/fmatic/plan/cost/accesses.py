"""The loads, stores and shuffles of a tile, from samples of their networks."""

from __future__ import annotations

from math import ceil, prod

from fmatic.ir import ops
from fmatic.ir.records import NamedTuple
from fmatic.ir.types import I64
from fmatic.machine.cost import Work, cost
from fmatic.machine.cpu import Kind
from fmatic.machine.overlap import FEW_TRIPS
from fmatic.plan.cost.balance import Trade, change_of
from fmatic.plan.cost.lanes import Spread, spread_offsets
from fmatic.plan.cost.prices import combining_price, scattered_work
from fmatic.plan.cost.shape import Shape
from fmatic.plan.nest.band import Axis
from fmatic.plan.nest.summary import FAR, Stream
from fmatic.plan.vectorise.broadcasts import window_for

_LONE_RESULT = 0.3  # cycles to take a sum out of its lane, and store it
_LONG = 16  # trips of a loop, which the code after it cannot overlap
_MOST_LISTED = 4096  # addresses, beyond which all are taken to differ, to save compile time
# Prime multiples, so that no sum of such steps meets another address by chance.
_UNKNOWN_STEP, _PRIVATE_STEP = FAR * 1009, FAR * 1013


class _Stretch(NamedTuple):
    """The straight code in which a stream's accesses are lowered together."""

    runs: float  # in a tile
    spread: list[tuple[int, int]]  # (step, count) along each loop that is written out in it
    window: int  # the iterations of the body's own loops among those
    is_whole: bool  # it is all of the tile


class Accesses:
    """Adds each stream's instructions to `work`."""

    def __init__(self, shape: Shape, work: Work, room: float) -> None:
        self.shape, self.layout = shape, shape.layout
        self.summary, self.target = shape.summary, shape.target
        self.work = work
        self.room = room  # registers left for loads that several tiles share
        self.rows = 0  # run-time distances, each of which wants an integer register
        self.patterns = 0  # of shuffles, each of which wants a vector register
        self.permutes = 0.0  # that use them
        self.transposing = 0.0  # of those
        self.stalls = 0.0  # cycles that overlap with nothing
        self.trades: list[Trade] = []
        for stream in self.summary.streams:
            self._stream(stream)

    def _stream(self, stream: Stream) -> None:
        reference, shape, layout = stream.first, self.shape, self.layout
        if layout.is_gathered(stream):
            self._gather(stream)
            return
        stretches, spread, window, written_out = self._stretch(stream)
        count = self._addresses(stream, spread, window)
        if reference.has_unknown_steps:
            far = [(step, n) for step, n in spread if abs(step) >= FAR]
            self.rows += _distinct(list({at // FAR * FAR for at in stream.offsets}), far)
        if stream.private and written_out and self._buffers_fit():
            return
        near: Spread = ()
        if layout.is_shuffled(stream) or reference.stores:  # which may overrun into the next
            reach = shape.reach(stream)
            near = tuple((s, min(n, -(-reach // abs(s)))) for s, n in spread if abs(s) < reach)
        sample, sampled = layout.accesses(stream, near)
        self.work.include(sample.ends, stretches)
        times = stretches * count / sampled
        if shape.is_factor(stream):
            run = max([n for step, n in spread if step == reference.type.size], default=1)
            vectors, left = divmod(run, layout.width)
            times *= (vectors + left.bit_count()) / run
        elif self.target.pairs_accesses:
            run = max([n for step, n in spread if step == shape.reach(stream)], default=1)
            self.work.folded += times * (run // 2) / run
        vectors = count * layout.instances(reference.varies)
        if reference.stores:
            times *= self._reunite(stream, spread, times)
        elif written_out and self._is_hoisted(stream, vectors):
            times *= self._hoist(stream, vectors, stretches)
        elif reference.path and shape.can_trade(stream) and not _joins_vectors(sample.work):
            self._trade(stream, spread, vectors, stretches)
        elif sample.permutes and layout.transposes(stream):
            # The vectors of a transposition come all at once, and wait for their turns.
            waiting = shape.most(reference.varies) * min(window, layout.width)
            spilled = max(1 - self.room / waiting, 0) * vectors * stretches
            self.work.add((Kind.STORE, Kind.LOAD), shape.vector_size, spilled)
        self.work.include(sample.work, times)
        if not reference.stores and self.target.folds_loads and not sample.permutes:
            used_once = shape.instances(reference.varies) >= shape.instances(-1)
            self.work.folded += used_once * times * layout.instances(reference.varies)
        self.patterns += sample.patterns
        self.permutes += sample.permutes * times
        if sample.permutes and layout.transposes(stream):
            self.transposing += sample.permutes * times

    def _gather(self, stream: Stream) -> None:
        reference, target, width = stream.first, self.target, self.layout.width
        masked = bool(reference.guards & self.layout.period.lane_fields)
        vectors = reference.type, width, len(stream.offsets)
        each = scattered_work(target, *vectors, stores=reference.stores, masked=masked)
        times = self.shape.instances(reference.varies) * self.shape.runs(reference.path)
        if reference.stores and self.shape.rolled_runs() >= _LONG * self.shape.runs(reference.path):
            self.stalls += cost(each, target.cpu).cycles * times  # the loop before it has drained
        else:
            self.work.include(each, times)
        products = sum([len(term) - 1 for term in reference.irregular.terms])
        self.work.include(combining_price(target, ops.MUL, I64, width).work, products * times)

    def _stretch(self, stream: Stream) -> _Stretch:
        reference, shape = stream.first, self.shape
        times, spread, written_out = shape.runs(reference.path), [], True
        for axis in reversed(reference.path):
            factor = shape.written(axis) if written_out else 1
            times /= factor
            if factor > 1 and axis.field & reference.varies:
                stride = shape.apart.get(axis, shape.factors.get(axis, 1))
                spread.append((_step(stream, axis) * stride, factor))
            written_out &= shape.is_written_out(axis)
        window = prod([factor for _, factor in spread])
        for axis, periods in shape.periods.items():
            if axis.field & reference.varies:
                times *= periods / (whole := ceil(periods))
                step = _step(stream, axis) + _PRIVATE_STEP * stream.private
                spread.append((step * shape.unit(axis), whole))
        return _Stretch(times, spread, window, written_out)

    def _addresses(self, stream: Stream, spread: list[tuple[int, int]], window: int) -> int:
        """Neighbouring points share loads only while their window stays in registers."""
        shape, path, held = self.shape, stream.first.path, 0
        if any(shape.revisits(stream, stream.steps.get(axis, 0)) for axis in path):
            held = 1 + prod([ceil(n) for a, n in shape.periods.items() if shape.unit(a) > 1])
        elif not shape.apart.keys().isdisjoint(path):
            held = 2  # a sliding window, and its factors
        if held and held * window + shape.most(-1) > self.target.vector_registers:
            return len(stream.offsets) * prod([n for _, n in spread])
        return _distinct(stream.offsets, spread)

    def _trade(
        self, stream: Stream, spread: list[tuple[int, int]], count: int, runs: float
    ) -> None:
        element, width = stream.first.type, self.layout.width
        run = stream.neighbours(spread)
        is_single = self.layout.repeated(stream) == 1
        window = window_for(run, width) if is_single else 0
        if window or not is_single:
            most = count // run * (run - run % window) if window else count
            each = change_of(self.target, element, width, window, folded=self.target.folds_loads)
            self.trades.append(Trade(stream.first.root, count, runs, window, most, each))

    def _is_hoisted(self, stream: Stream, vectors: int) -> bool:
        """Whether the next tile wants the same vectors, and LICM will take them out of its loop."""
        if self.target.multiplies_by_lane or stream.private or not self.shape.looped:
            return False
        axis, steps = self.shape.looped[-1]
        return not axis.field & stream.first.varies and (steps > FEW_TRIPS or vectors <= self.room)

    def _hoist(self, stream: Stream, vectors: int, times: float) -> float:
        """Gives the share of its network that a tile runs. What finds no register is reloaded."""
        axis, steps = self.shape.looped[-1]
        held, share = min(vectors, self.room), self.shape.loops.get(axis, 1) / steps
        self.room -= held
        if not self.layout.is_shuffled(stream):
            return 1 - held / vectors * (1 - share)
        self.work.add((Kind.LOAD,), self.shape.vector_size, (vectors - held) * times * (1 - share))
        self.work.add((Kind.STORE,), self.shape.vector_size, (vectors - held) * times * share)
        return share

    def _reunite(self, stream: Stream, spread: list[tuple[int, int]], times: float) -> float:
        """The share of stores that is left, where sums of whole vectors go side by side."""
        lanes = self.layout.lanes
        if not lanes or (axis := lanes.axes[0]) not in self.shape.joined or stream.first.path:
            return 1.0
        run = stream.neighbours(spread)
        whole, left = divmod(run, lanes.width) if not axis.extent % lanes.width else (0, run)
        self.stalls += _LONE_RESULT * times * left / run
        return (whole + left) / run

    def _buffers_fit(self) -> bool:
        stored = [s for s in self.summary.streams if s.private and s.first.stores]
        elements = sum([len(s.offsets) * self.shape.runs(s.first.path) for s in stored])
        return elements * self.shape.instances(-1) <= self.target.vector_registers


def _joins_vectors(work: Work) -> bool:
    return any(kind is Kind.PERMUTE_TWO for kind, _ in work.counts)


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
