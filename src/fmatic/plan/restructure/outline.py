"""Reads `split`, `reorder`, `distribute`, `stage` and `stream` into a new order of a nest's loops.

    split j 128                      for j0 in range(0, n, 128):                # outer loops
    split k 256                          for k0 in range(0, p, 256):
    reorder j/128, k/256, i, j               copy b[k0:k0+256, j0:j0+128]       # one smaller nest
    stage arg1 at=k/256                      for i: for j: for k: ...           # and another

Every loop down to the last that goes over blocks, comes out of the body or has a buffer filled in
it is an outer loop. The points of the band are independent, so any order is legal that keeps each
point's own operations in theirs. Nothing is built here.
"""

from __future__ import annotations

from typing import NamedTuple

from fmatic.ir import ops
from fmatic.ir.core import Op
from fmatic.plan.cost.traffic import Walk
from fmatic.plan.nest.band import Axis, Nest, fields
from fmatic.plan.restructure.staging import Staged, staged_by
from fmatic.plan.restructure.streaming import Streamed, streamed_by
from fmatic.plan.restructure.terms import check_terms
from fmatic.plan.schedule.names import Names
from fmatic.plan.schedule.steps import (
    Distribute,
    Reorder,
    Restructuring,
    Split,
    Stage,
    Step,
    Steps,
    Stream,
    require,
)

_MOST_STEPS = 32


class Piece(NamedTuple):
    """One of the loops that an axis becomes: over the blocks of a split, or over iterations."""

    axis: Axis
    split: Split | None = None

    @property
    def size(self) -> int:
        return self.split.size if self.split else 1


class Outline:
    """Raises `IllegalStepError` unless the rebuilt nest computes what the nest does."""

    def __init__(self, nest: Nest, steps: Steps) -> None:
        self.nest = nest
        self.steps = steps
        require(len(steps) <= _MOST_STEPS, None, f"a nest takes at most {_MOST_STEPS} steps")
        is_in_order = not (nest.checks and nest.band)
        require(is_in_order, steps[0], "a check in it may fail, so its order must stay")
        for step in steps:
            where = "it shapes a tile, and so belongs to one of the nests that the other steps make"
            require(isinstance(step, (Restructuring, Reorder)), step, where)
        find = nest.loop_names.find
        self.splits = [Piece(find(s.loop, s), s) for s in steps if isinstance(s, Split)]
        self.distributed = {find(s.loop, s): s for s in steps if isinstance(s, Distribute)}
        words = {Piece(axis): nest.loop_names[axis] for axis in nest.axes.values()}
        words |= {piece: piece.split.blocks for piece in self.splits if piece.split}
        self._names = Names("loop", words, verbatim=True)
        self.order = self._order()
        stages = [(self._depth(s.at, s), s) for s in steps if isinstance(s, Stage)]
        last = [n for n, p in enumerate(self.order, 1) if p.split or p.axis not in nest.band]
        self.outer = self.order[: max([*last, *[depth for depth, _ in stages]], default=0)]
        self.inner = [piece.axis for piece in self.order[len(self.outer) :]]
        self._check_order()
        is_cut_alone = (
            all(isinstance(step, (Split, Distribute)) for step in steps) and not self.outer
        )
        require(nest.band or is_cut_alone, steps[0], "the nest has no independent outer loop")
        self.stages: dict[int, list[Staged]] = {}  # by how many outer loops lie around them
        for depth, stage in stages:
            around = [p.axis for p in self.outer[:depth] if p.axis not in nest.band]
            self.stages.setdefault(depth, []).extend(staged_by(stage, nest, around))
        copied = [r for each in self.stages.values() for x in each for r in x.references]
        require(len(set(copied)) == len(copied), None, "an array is staged twice")
        self.streamed = self._streamed()
        self._check_splits()
        self._check_distribution()

    def _depth(self, word: str, step: Step) -> int:
        if not word:
            return 0
        piece = self._names.find(word, step)
        require(piece in self.order, step, f"`{word}` is inside the body; `reorder` moves it out")
        return self.order.index(piece) + 1

    def _order(self) -> list[Piece]:
        """By default, the loops over an axis's blocks stand just outside it."""
        movable = [
            p for p in self.splits if p.axis in self.nest.band or p.axis not in self.distributed
        ]
        movable.sort(key=lambda piece: -piece.size)
        usual = [p for a in self.nest.band for p in (*movable, Piece(a)) if p.axis is a]
        reorders = [step for step in self.steps if isinstance(step, Reorder)]
        require(not reorders[1:], None, "a nest takes one `reorder`")
        order = [self._names.find(word, s) for s in reorders for word in s.loops] or usual
        step = reorders[0] if reorders else None
        require(len(set(order)) == len(order), step, "it names a loop twice")
        for piece in (*usual, *movable):
            require(piece in order, step, f"`reorder` must say where `{self._names[piece]}` goes")
        return order

    def _check_order(self) -> None:
        nest, step = self.nest, next((s for s in self.steps if isinstance(s, Reorder)), None)
        for depth, piece in enumerate(self.order):
            axis, name, before = piece.axis, self._names[piece], self.order[:depth]
            for other in before:
                is_smaller = other.split and (not piece.split or other.size > piece.size)
                require(
                    other.axis is not axis or is_smaller, step, f"`{name}` holds a loop before it"
                )
            if axis in nest.band:
                continue
            # A loop comes out of the body with its carried values in buffers, one for each point.
            *around, _ = axis.path
            block = around[-1].loop.regions[0].ops if around else nest.body
            is_next = all(Piece(x) in before for x in around) and axis.loop in block
            is_next &= all(p.axis in (*nest.band, *axis.path) for p in before)
            require(is_next, step, f"`{name}` can move only out of loops that stand before it")
            require(_is_uniform(axis.loop, nest), step, f"the count of `{name}` is not fixed")
            require(not axis.ways, step, f"it would change the rounding of the sum over `{name}`")
            require(axis not in self.distributed, step, f"`{name}` is distributed where it stands")

    def _streamed(self) -> Streamed | None:
        streams = [step for step in self.steps if isinstance(step, Stream)]
        if not streams:
            return None
        (step, *others), first = streams, self.outer[:1]
        is_alone = not others and len(self.steps) == 2 and len(self.outer) == 1
        require(is_alone, step, "it goes with a `split` of the outermost loop, and nothing else")
        is_outermost = self._depth(step.at, step) == 1 and first[0].axis is self.nest.band[0]
        require(is_outermost, step, "`at` must be the loop over blocks of the outermost loop")
        return streamed_by(step, self.nest, first[0].size)

    def _check_splits(self) -> None:
        nest = self.nest
        for axis, split in self.splits:
            if split is None or not (split.overlap or split.spread):
                continue
            is_plain = axis in nest.band and not self.streamed and split.overlap != split.spread
            is_plain &= sum([piece.axis is axis for piece in self.splits]) == 1
            require(is_plain, split, "such a split must be the only one of an outer loop")
            is_alone = all(isinstance(step, (Split, Reorder)) for step in self.steps)
            is_alone &= axis in self.inner and all(p.axis in nest.band for p in self.outer)
            require(is_alone or not split.spread, split, "a spread block cannot use buffers")
            before = self.order[: self.order.index(Piece(axis, split))]
            is_outside = all(piece.axis in nest.band for piece in before)
            require(is_outside, split, "an iteration may run twice, and so add its terms twice")
            require(split.size <= (axis.count or split.size), split, "it has fewer iterations")
            require(
                nest.can_run_twice(), split, "an iteration may run twice, and reads what it writes"
            )

    def _check_distribution(self) -> None:
        for axis, step in self.distributed.items():
            if axis in self.nest.band:
                require(axis in self.inner, step, "that loop lies outside a buffer or a block")
                is_whole = all(piece.axis in self.nest.band for piece in self.outer)
                require(is_whole, step, "a loop has moved out of the body that it would cut")
            else:
                check_terms(step, axis, self.nest)
                sizes = [piece.size for piece in self.splits if piece.axis is axis]
                require(not sizes[1:], step, "a loop that stays in the body takes one `split`")

    def walk(self) -> Walk:
        """For the model of memory, which sees the outer loops and not the tiles inside them."""
        stages = [each for level in self.stages.values() for each in level]
        loops = [(piece.axis, piece.size) for piece in self.outer]
        return Walk(
            loops,
            {axis: axis.extent for axis in self.nest.axes.values()} | dict(loops),
            staged=frozenset([each.references[0].root for each in stages]),
            streamed=self.streamed and self.streamed.stores[0].root,
            parts=max([p.size for p in self.outer if p.split and p.split.spread], default=1),
        )


def _is_uniform(loop: Op, nest: Nest) -> bool:
    """Whether it is a `for` whose count is a formula that is the same for every point."""
    if loop.code is not ops.FOR or loop in nest.masked:
        return False
    pending, seen = [loop.operands[0]], set()
    while pending:
        if (value := pending.pop()) not in nest.varies or value in seen:
            continue
        seen.add(value)
        if value.op and value.op.code.effect is ops.Effect.PURE:
            pending += value.op.operands
        elif value not in nest.indices or nest.varies[value] & fields(nest.band):
            return False
    return True
