"""A kernel's plan as the steps of a schedule, and back.

bind i, j to=threads         the band, with neighbouring threads along the last loop
split j 64                   a block is a rectangle, with 64 threads along `j`
unroll i 8                   each thread takes 8 points
partial_sums k 32            32 threads share `k`; it fixes bits, and so cannot be changed

split j 16                   a block takes 16 terms of a large product at a time,
stage arg0 at=j/16           through shared memory

split n 16                   a block takes 16 items of `n` at a time,
stage arg0 at=n/16 pad=16    through shared memory,
bind i to=team               with several threads to an item,
bind i, k, j to=tensor_cores     or with warps that take tiles of a product
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from functools import cached_property
from math import prod
from typing import TypeVar

from fmatic.analysis.nesting import walk
from fmatic.ir import ops
from fmatic.ir.core import Op, known_int
from fmatic.machine.gpu import MOST_THREADS, WARP
from fmatic.plan.gpu import items
from fmatic.plan.gpu.groups import Group
from fmatic.plan.gpu.lanes import usual_unroll
from fmatic.plan.gpu.points import Axis, Points, choose_points
from fmatic.plan.gpu.sides import Sides, find_sides
from fmatic.plan.gpu.staging.panels import Panels, choose_panels
from fmatic.plan.gpu.staging.tiling import Tiling, Wishes, choose_tiling
from fmatic.plan.gpu.steps import Step as Work
from fmatic.plan.gpu.updates import Analysis
from fmatic.plan.gpu.writer import MOST_UNROLLED, unrolled_size
from fmatic.plan.schedule.names import Names, array_names, loop_word
from fmatic.plan.schedule.steps import (
    Bind,
    IllegalStepError,
    PartialSums,
    Split,
    Stage,
    Step,
    Steps,
    Unroll,
    require,
)

Plan = Tiling | Points | Panels
S = TypeVar("S", bound=Step)


class Scheduler:
    """For one kernel. `group` is what its sums have fixed, if they have."""

    def __init__(self, work: Work, group: Group | None, analysis: Analysis) -> None:
        self.work, self.fixed, self.analysis = work, group, analysis
        inside = list(walk(work.band[:1] or work.body))
        self.loops = Names("loop", {op: loop_word(op) for op in inside if op.code is ops.FOR})
        self.roots = {footprint.root: None for footprint in analysis.footprints(inside)}
        self.arrays = array_names(self.roots, analysis.function)

    @cached_property
    def usual(self) -> Plan:
        band, analysis, group = self.work.band, self.analysis, self.fixed
        if group is None and not band[0].attr.cold:
            if items.is_large(band) and items.works_in_place(band, analysis):
                group = items.share_item(band, analysis)
            if group is None and (tiling := choose_tiling(band, analysis)):
                return tiling
        points = choose_points(self.work, group or Group(band), analysis)
        return ((sides := self._sides()) and choose_panels(points, sides)) or points

    def _sides(self) -> Sides | None:
        is_free = self.fixed and self.fixed.lanes == 1
        return find_sides(self.work.band, self.analysis) if is_free else None

    def steps(self, plan: Plan) -> Steps:
        if isinstance(plan, Panels):
            found = self._of_panels(plan)
        else:
            found = self._of_tiling(plan) if isinstance(plan, Tiling) else self._of_points(plan)
        return tuple(dict.fromkeys(found))

    def _words(self, loops: Sequence[Op]) -> tuple[str, ...]:
        return tuple(self.loops[loop] for loop in loops)

    def _of_points(self, plan: Points) -> Iterator[Step]:
        group = plan.group
        if plan.axes:
            yield Bind(self._words([axis.loop for axis in plan.axes]), "threads", plan.threads)
        for loop, unroll, threads, apart in plan.axes:
            if threads > 1:
                yield Split(self.loops[loop], threads)
            if unroll > 1 and apart:
                yield Split(self.loops[loop], unroll, spread=True)
            elif unroll > 1:
                yield Unroll(self.loops[loop], unroll)
        spread = sorted(group.spread, key=self.analysis.nesting.start.__getitem__)
        if spread:
            yield Bind(self._words(spread), "lanes", group.lanes)
        for loop in spread if self.fixed else ():
            yield from [PartialSums(self.loops[loop], group.lanes)] * bool(loop.results)
            if not group.longest:
                points = prod(axis.unroll for axis in plan.axes)
                yield Unroll(self.loops[loop], plan.unrolls.get(loop) or usual_unroll(loop, points))

    def _of_panels(self, plan: Panels) -> Iterator[Step]:
        yield from self._of_points(Points(plan.axes, plan.threads, Group(self.work.band)))
        yield (strips := Split(self.loops[plan.sides.sum], plan.depth))
        for footprint in self.analysis.footprints(op for run in plan.sides.runs for op in run):
            yield Stage(self.arrays[footprint.root], strips.blocks)
        if plan.fixes_bits:
            yield Bind(self._words([*plan.sides.loops, plan.sides.sum]), "tensor_cores")

    def _of_tiling(self, plan: Tiling) -> Iterator[Step]:
        items = self.loops[plan.band[-1]]
        tiles = f"{items}/{plan.items}"
        yield Split(items, plan.items)
        yield Bind((*self._words(plan.band[:-1]), tiles), "blocks", plan.threads)
        for piece in plan.pieces:
            yield Stage(self.arrays[piece.root], "" if piece.is_common else tiles)
        for share in (share for shares in plan.rounds for share in shares):
            if share.across:
                yield Bind(self._words(share.across), "team")
            if share.product:
                yield from map(Split, self._words(share.product.loops), share.product.tile)
                yield Bind(self._words(share.product.loops), "tensor_cores")

    def is_legal(self, steps: Steps) -> bool:
        try:
            self.replay(steps)
        except IllegalStepError:
            return False
        return True

    def replay(self, steps: Steps) -> Plan:
        """Builds the plan that has the numbers of these steps, and then holds it to all of them."""
        if steps == self.steps(self.usual):
            return self.usual
        binds = {step.to: step for step in _only(Bind, steps)}
        for bind in (binds[to] for to in ("blocks", "threads") if to in binds):
            is_legal = 0 < bind.count <= MOST_THREADS and not bind.count % WARP
            require(is_legal, bind, f"a block has whole warps, of at most {MOST_THREADS} threads")
        plan = (
            self._tiling(steps, binds["blocks"])
            if "blocks" in binds
            else self._points(steps, binds)
        )
        taken = self.steps(plan)
        for step in steps:
            require(step in taken, step, "a GPU's planner cannot take it beside the other steps")
        return plan

    def _tiling(self, steps: Steps, bind: Bind) -> Tiling:
        require(self.fixed is None, bind, "the order of its sums needs other steps")
        staged = {self.arrays.find(step.array, step) for step in _only(Stage, steps)}
        binds = [
            (step.to, [self.loops.find(word, step) for word in step.loops])
            for step in _only(Bind, steps)
            if step is not bind
        ]
        wishes = Wishes(
            {self.loops.find(step.loop, step): step.size for step in _only(Split, steps)},
            bind.count,
            staged,
            {loop for to, loops in binds if to == "team" for loop in loops},
            {loop for to, loops in binds if to == "tensor_cores" for loop in loops},
        )
        tiling = choose_tiling(self.work.band, self.analysis, wishes)
        if tiling is None:
            raise IllegalStepError(bind, "such a tile does not suit the items, or shared memory")
        return tiling

    def _points(self, steps: Steps, binds: dict[str, Bind]) -> Points | Panels:
        band, group, bind = self.work.band, self.fixed, binds.get("threads")
        require(bool(bind) == bool(band), None, "bind its loops to `threads` or to `blocks`")
        is_free = isinstance(self.usual, Points) or not self.usual.fixes_bits
        require(is_free, bind, "its 16-bit products must stay on the tensor cores, as they are")
        if group is None and "lanes" in binds:
            lanes = binds["lanes"].count
            is_legal = 1 < lanes <= WARP and lanes.bit_count() == 1
            require(is_legal, binds["lanes"], f"an item's lanes are a power of two up to {WARP}")
            group = items.share_item(band, self.analysis, lanes)
        group = group or Group(band)
        loops = [self.loops.find(word, bind) for word in bind.loops] if bind else []
        require(sorted(loops, key=id) == sorted(band, key=id), bind, "it must name the whole band")
        splits = {(self.loops.find(x.loop, x), x.spread): x.size for x in _only(Split, steps)}
        unrolls = {self.loops.find(x.loop, x): x.times for x in _only(Unroll, steps)}
        axes = tuple(
            Axis(
                x,
                splits.get((x, True), unrolls.get(x, 1)),
                splits.get((x, False), 1),
                (x, True) in splits,
            )
            for x in loops
        )
        plan = Points(
            axes,
            bind.count if bind else group.lanes,
            group,
            {x: n for x, n in unrolls.items() if x in group.spread},
        )
        self._check(plan, [*splits.values(), *unrolls.values()], bind)
        sides = self._sides()
        if not (sides and _only(Stage, steps)):
            return plan
        panels = Panels(axes, plan.threads, sides, splits.get((sides.sum, False), 1))
        require(tuple(loops[-2:]) == sides.loops, bind, "it must end with the rows and the columns")
        reason = "a product's tiles have powers of two, fit in shared memory, and fill the block"
        require(panels.is_legal, bind, reason)
        size = panels.depth * prod(axis.unroll for axis in axes) * unrolled_size(sides.rest)
        require(size <= MOST_UNROLLED, None, f"a thread may have {MOST_UNROLLED} operations")
        return panels

    def _check(self, plan: Points, numbers: Sequence[int], bind: Bind | None) -> None:
        group, points = plan.group, prod(axis.unroll for axis in plan.axes)
        require(min(numbers, default=1) > 0, None, "a size must be positive")
        # The writer leaves any loop rolled that would not fit, but for the shared ones.
        size = sum(op.code is not ops.ELEMENT for op in walk(self.work.body))
        size += sum(n * unrolled_size(x.regions[0].ops) for x, n in plan.unrolls.items() if n > 1)
        is_small = points * size <= MOST_UNROLLED or points == max([1, *plan.unrolls.values()]) == 1
        require(is_small, None, f"a thread may have {MOST_UNROLLED} operations")
        is_whole = plan.is_flat or prod(axis.threads for axis in plan.axes) == plan.threads
        require(is_whole, bind, "the splits must share out all the threads of a block")
        if group.lanes > 1:
            fits = plan.threads == group.lanes or (group.lanes <= WARP and group.fits(plan.threads))
            require(
                fits and plan.is_flat,
                bind,
                f"a block cannot be made of such groups of {group.lanes}",
            )
            for loop, unroll, _, apart in plan.axes:
                is_jammed = loop in group.jammed and unroll == known_int(loop.operands[0])
                require(unroll == 1 or (is_jammed and not apart), None, "a group takes one point")


def _only(kind: type[S], steps: Steps) -> list[S]:
    return [step for step in steps if isinstance(step, kind)]
