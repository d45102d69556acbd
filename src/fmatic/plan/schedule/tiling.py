"""The steps that shape a register tile, read into the `Plan` that they stand for.

    reorder i, j            for i in range(0, m, 6):            # 6 rows of 4 vectors are
    vectorise j 8               for j in range(0, n, 32):       # 24 sums in registers
    unroll j 4                      for k in range(p):
    unroll i 6                          s[:6, :32] += a[i:i+6, k] * b[k, j:j+32]

A nest with no steps is its scalar loops. The search proposes only legal plans, so the checks here
are for steps that somebody wrote.
"""

from __future__ import annotations

from collections.abc import Sequence
from math import prod

from fmatic.ir.core import Op, Value
from fmatic.machine.target import Target
from fmatic.plan.nest.band import MOST_POINTS, Axis, Nest, fields
from fmatic.plan.schedule.search import WIDEST_MASK
from fmatic.plan.schedule.spelling import unit_of
from fmatic.plan.schedule.steps import (
    Broadcast,
    IllegalStepError,
    PartialSums,
    Reorder,
    Step,
    Steps,
    Tail,
    Unroll,
    Vectorise,
    require,
)
from fmatic.plan.schedule.tile import Lanes, Plan, Tails
from fmatic.plan.vectorise.tails import can_mask_tail

_LONGEST_PERIOD = 16  # vectors
MOST_OPERATIONS = 40_000  # in a tile, which take seconds to compile
_BRANCHES_APART = "its iterations may take different branches"


def plan_of(steps: Steps, nest: Nest, target: Target) -> Plan:
    """Raises `IllegalStepError` unless the plan computes what the nest does."""
    reader = _Reader(nest, target)
    seen: set[object] = set()
    # Other steps count in vectors, and a tail's size depends on the tile's.
    for step in sorted(steps, key=lambda s: (not isinstance(s, Vectorise), isinstance(s, Tail))):
        subject = step.loop if isinstance(step, (Unroll, PartialSums)) else type(step)
        require(subject not in seen, step, "an earlier step has decided that already")
        seen.add(subject)
        reader.take(step)
    return reader.finished()


def is_too_large(plan: Plan, nest: Nest) -> bool:
    """Whether copies of the nest's operations would make a tile of over `MOST_OPERATIONS`."""
    times = {axis.loop: n for axis, n in plan.unroll.items()}

    def size(block: Sequence[Op], times: dict[Op, int]) -> int:
        inner = [times.get(op, 1) * size(x.ops, times) for op in block for x in op.regions]
        return sum(map(nest.runs, block)) + sum(inner)

    vectors = prod(plan.factors.values()) / (plan.lanes.width if plan.lanes else 1)
    return vectors * size(nest.body, times) > max(MOST_OPERATIONS, size(nest.body, {}))


class _Reader:
    def __init__(self, nest: Nest, target: Target) -> None:
        self.nest = nest
        self.target = target
        self.order = tuple(nest.band)
        self.lanes: Lanes | None = None
        self.factors: dict[Axis, int] = {}
        self.unroll = {axis: 1 for axis in nest.axes.values() if axis not in nest.band}
        self.apart: dict[Axis, int] = {}
        self.tails = Tails()
        self.broadcasts: dict[Value, int] = {}

    def take(self, step: Step) -> None:
        find = self.nest.loop_names.find
        if isinstance(step, Reorder):
            self._reorder(step, tuple([find(word, step) for word in step.loops]))
        elif isinstance(step, Vectorise):
            self._vectorise(step, tuple([find(word, step) for word in step.loops]))
        elif isinstance(step, Unroll):
            self._unroll(step, find(step.loop, step))
        elif isinstance(step, PartialSums):
            self._partial_sums(step, find(step.loop, step))
        elif isinstance(step, Tail):
            self._tail(step, find(step.loop, step))
        elif isinstance(step, Broadcast):
            require(step.percent <= 100, step, "it takes a percentage")
            require(self.lanes, step, "only vectors have broadcasts")
            self.broadcasts[self.nest.array_names.find(step.array, step)] = step.percent
        else:
            raise IllegalStepError(step, "a CPU's loops take no such step")

    def finished(self) -> Plan:
        nest = self.nest
        for axis in nest.axes.values():
            if axis.ways and self.factors.get(axis) != axis.ways:
                wanted = f"`partial_sums {nest.loop_names[axis]} {axis.ways}`"
                raise IllegalStepError(None, f"its rounding is that of {wanted}")
        shape = self.order, self.lanes, self.factors, self.unroll, self.apart
        return Plan(*shape, self.tails, self.broadcasts)

    def _reorder(self, step: Reorder, order: tuple[Axis, ...]) -> None:
        band = ", ".join(self.nest.loop_names[axis] for axis in self.nest.band) or "none"
        is_whole = len(order) == len(self.order) and set(order) == set(self.order)
        require(is_whole, step, f"it must name each independent outer loop once: {band}")
        self.order = order

    def _require_independent(self, step: Step, axis: Axis) -> None:
        """So that several of its iterations can run side by side."""
        nest, name = self.nest, self.nest.loop_names[axis]
        if axis not in nest.band and axis not in nest.splittable:
            raise IllegalStepError(step, f"the iterations of `{name}` must run in their order")
        reason = f"a pointer, a count or the size of an array changes with `{name}`"
        require(not axis.field & nest.rigid, step, reason)

    def _vectorise(self, step: Vectorise, axes: tuple[Axis, ...]) -> None:
        nest, (*inner, last), width = self.nest, axes, step.width
        widths = [n for size in self.target.vector_sizes if (n := size // nest.element.size) > 1]
        known = ", ".join(map(str, widths))
        require(width in widths, step, f"the target's vectors of {nest.element} hold {known}")
        require(len(set(axes)) == len(axes), step, "it names a loop twice")
        for axis in axes:
            self._require_independent(step, axis)
        lanes = Lanes(
            axes, width, step.span or width, step.pitch, step.whole, step.overlap, step.alternate
        )
        if inner:
            self._check_rows(step, lanes)
        else:
            is_plain = lanes.span == width and not lanes.pitch and not lanes.whole
            require(is_plain, step, "`span`, `pitch` and `whole` are for lanes over several loops")
        if lanes.overlapped or lanes.alternate:
            require(not fields(axes) & nest.divergent, step, _BRANCHES_APART)
            can_overlap = not inner and last in nest.band
            require(can_overlap or not step.overlap, step, "only one outer loop can `overlap`")
            can_alternate = not inner or lanes.pitch
            require(not last.ways, step, "its partial sums must keep their order")
            require(can_alternate or not step.alternate, step, "rows that run on cannot alternate")
        self.lanes = lanes
        self.factors = {axis: n for axis in axes if (n := unit_of(lanes, axis)) > 1}

    def _check_rows(self, step: Vectorise, lanes: Lanes) -> None:
        """For lanes over several loops."""
        nest, (*inner, last), width = self.nest, lanes.axes, lanes.width
        require(set(lanes.axes) <= set(nest.band), step, "only outer loops can share vectors")
        require(all(a.count for a in inner), step, "only its last loop may have a run-time count")
        require(1 < lanes.span <= (last.count or width), step, "`span` does not fit its last loop")
        points, pitch = lanes.points(lanes.span), lanes.pitch
        branches = fields(lanes.axes) & nest.divergent
        require(not branches or (points <= width and not pitch), step, _BRANCHES_APART)
        if pitch:
            is_block = pitch.bit_count() == 1 and pitch * lanes.span <= width
            is_rest = pitch == inner[0].extent - lanes.whole < width and lanes.span <= width
            reason = "`pitch` must be what `whole` leaves, or a power of two that fits `span` times"
            require(not inner[1:] and (is_block or is_rest), step, reason)
            require(inner[0].extent < MOST_POINTS, step, "its rows are too long")
        else:
            require(points <= _LONGEST_PERIOD * width, step, "its rows are too long")
        is_whole = not lanes.whole % width and lanes.whole < inner[0].extent * bool(pitch)
        require(is_whole or not lanes.whole, step, "`whole` must be whole vectors of a row")

    def _jam(self, step: Step, axis: Axis, factor: int) -> None:
        lanes, unit = self.lanes, unit_of(self.lanes, axis)
        require(factor < MOST_POINTS, step, f"a tile has under {MOST_POINTS} iterations of a loop")
        if axis.field & self.nest.divergent and factor > unit:
            # Several vectors can take their branches together, under one wide mask.
            is_wide = lanes and lanes.axes == (axis,) and axis in self.nest.band
            fits = factor.bit_count() == 1 and factor <= WIDEST_MASK
            require(is_wide and fits, step, _BRANCHES_APART)
        if factor > 1:
            self.factors[axis] = factor

    def _unroll(self, step: Unroll, axis: Axis) -> None:
        nest, in_lanes = self.nest, self.lanes.axes if self.lanes else ()
        require(axis not in in_lanes[:-1], step, "the lanes hold the whole of that loop")
        if axis in nest.band or axis in in_lanes:
            require(not axis.carried, step, "a sum in lanes takes `partial_sums` instead")
            require(not step.apart, step, "`apart` is for a loop whose iterations are not jammed")
            self._require_independent(step, axis)
            self._jam(step, axis, step.times * unit_of(self.lanes, axis))
            return
        require(axis.loop not in nest.masked, step, "its count differs from lane to lane")
        require(step.times <= (axis.count or step.times), step, "it has fewer iterations")
        self.unroll[axis] = step.times
        if step.apart > 1 and step.times > 1:
            self._require_independent(step, axis)
            require(not axis.reads_ahead, step, "it reads what later iterations write")
            self.apart[axis] = step.apart

    def _partial_sums(self, step: PartialSums, axis: Axis) -> None:
        require(axis.carried, step, "that loop sums nothing")
        is_free = axis.ways or axis in self.nest.splittable
        require(is_free, step, "it would change the rounding of a sum that must stay whole")
        unit = unit_of(self.lanes, axis)
        require(step.count % unit == 0, step, f"they must fill whole vectors of {unit}")
        self._jam(step, axis, step.count)

    def _tail(self, step: Tail, axis: Axis) -> None:
        nest, lanes = self.nest, self.lanes
        if not lanes or axis is not lanes.axes[-1] or (axis in nest.band and axis.count):
            raise IllegalStepError(step, "only a vectorised loop whose tiles may not fit has one")
        can_mask = can_mask_tail(nest, lanes, self.target)
        require(can_mask or not step.masked, step, "the target has no masks for these accesses")
        if middle := step.middle:
            fits = axis in nest.band and not middle % lanes.span and middle < self.factors[axis]
            require(fits, step, "`middle` must be whole vectors of an outer loop, and under a tile")
            require(
                middle.bit_count() == 1 or not axis.field & nest.divergent, step, _BRANCHES_APART
            )
        self.tails = Tails(step.middle, step.masked)
