"""Decides how many threads share each point of a nest whose points have long loops inside.

That fixes the order of its sums, so it follows from the program and its counts alone. Where a count
is known only at run time, the nest gets a guarded copy for each case:

    if n <= 64, or many points:      a thread for each point
    elif few points and n > 4096:    the sum in parts (see `sums.py`), or else a block for each
    elif n <= 256:                   8 lanes for each
    else:                            a warp for each
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from functools import partial, reduce
from math import prod
from typing import NamedTuple

from fmatic.analysis.nesting import index_of, walk
from fmatic.ir import ops
from fmatic.ir.builder import Builder
from fmatic.ir.clone import Cloner
from fmatic.ir.core import FALSE, TRUE, Function, Op, Region, Value, known_int
from fmatic.ir.ops import Opcode
from fmatic.machine.gpu import MOST_SHARED, WARP, WIDEST, WORD
from fmatic.plan.gpu import sums
from fmatic.plan.gpu.sides import find_sides
from fmatic.plan.gpu.sizes import size_of
from fmatic.plan.gpu.spreading import (
    LONGEST_SERIAL,
    accesses_in,
    can_spread,
    is_dense,
    is_long,
    spread_loops,
)
from fmatic.plan.gpu.staging.banks import Pitch
from fmatic.plan.gpu.steps import Steps
from fmatic.plan.gpu.updates import Analysis
from fmatic.plan.gpu.writer import is_straight, unrolled_size

_PLENTY = 1 << 16  # points that fill a GPU with a thread each
_FILLS_PANELS = 1 << 14  # from which a product's tiles beat a warp for each point
_VAST = 1 << 19  # and from which the largest tiles fill a GPU
_FEW = 1 << 11  # and that do not with a warp each
_LONG_ROW = 4096  # from which a block's threads all have enough to do
BLOCK = 256
_LARGE_BLOCK = 1024
_SHORT_ROW = 256
_FEW_LANES = 8  # for those, and where each point has its own count, as a sparse row has
# The longest row that the registers of so many lanes hold from one loop to the next.
_HELD = {
    128: WARP // 2,
    **dict.fromkeys((256, 512, 1024), WARP),
    **dict.fromkeys((2048, 3072, 4096, 6144, 8192), BLOCK),
    **dict.fromkeys((12288, 16384, 24576, 32768), _LARGE_BLOCK),
}
_USUAL = (256, 1024, 4096)  # of those, where nothing is known of the length
_MOST_HELD = 4000  # operations of one thread
_HELD_BYTES = 128 << 10  # half the registers of a multiprocessor
_JAMMED_WORDS = 128  # of sums that a thread keeps for all the points
# Parts of a split sum, for all its points together: enough for each kind of group to fill a GPU.
_BLOCK_PARTS, _JAMMED_PARTS, _THREAD_PARTS = 2048, 256, 1 << 18


class Group(NamedTuple):
    """`lanes` threads take each point of `band`, and share the iterations of the `spread` loops."""

    band: tuple[Op, ...]
    spread: frozenset[Op] = frozenset()
    lanes: int = 1
    longest: int = 0  # of those loops, if they are to be written out
    jammed: tuple[Op, ...] = ()  # loops of the band whose points all go to the same threads
    staged: tuple[tuple[Value, Pitch], ...] = ()  # temporaries that lie in shared memory
    # Those of which each lane has a column to itself: with the bytes of a row, and of an element.
    columns: tuple[tuple[Op, int, int], ...] = ()
    is_vast: bool = False  # it is a product with points enough for the largest tiles

    @property
    def is_item(self) -> bool:
        return bool(self.staged or self.columns)

    @property
    def item_bytes(self) -> int:
        return sum(pitch.whole for _, pitch in self.staged)

    def fits(self, threads: int, room: int = MOST_SHARED) -> bool:
        return threads // self.lanes * self.item_bytes + WIDEST * len(self.staged) <= room


Case = tuple[Value, Callable[[], None]]


def form_groups(function: Function) -> list[Group]:
    """Rewrites the nests that need it, and says how each new one is to run."""
    analysis = Analysis(function)
    if not function.ordered_sums and _sum_by_rows(analysis):
        analysis = Analysis(function)
    steps, groups = Steps(function.body, analysis, lambda loop: True), list[Group]()
    nests = [_Nest(loop, steps, analysis, groups) for loop in _outermost(function.body)]
    for nest in nests:
        nest.rewrite()
    inside = {loop for group in groups for loop in (*group.band, *group.spread)}
    sums.results_through_buffers(function.body, inside.__contains__)
    return groups


def _outermost(region: Region) -> Iterator[Op]:
    for op in region.ops:
        if op.code is ops.IF:
            yield from (loop for branch in op.regions for loop in _outermost(branch))
        elif op.code is ops.FOR:
            yield op


def _has_known_sizes(loops: Sequence[Op], analysis: Analysis) -> bool:
    """Whether the host can size a scratch array by their counts."""
    return all(size_of(loop.operands[0], analysis.function) is not None for loop in loops)


def _replace(loop: Op, builder: Builder, analysis: Analysis) -> None:
    run = analysis.nesting.home[loop].ops
    run[run.index(loop) : run.index(loop) + 1] = builder.region.ops


def _sum_by_rows(analysis: Analysis) -> bool:
    """A sum of long sums becomes a nest that stores those, and a sum of what it stored."""
    chains = [
        chain
        for loop in _outermost(analysis.function.body)
        if loop.results
        and (chain := _rows(loop, loop, analysis))
        and _has_known_sizes(chain, analysis)
    ]
    for chain in chains:
        builder = Builder(Region(), chain[0].location)
        sums.sum_by_rows(builder, chain)
        _replace(chain[0], builder, analysis)
    return bool(chains)


def _rows(loop: Op, nest: Op, analysis: Analysis) -> list[Op]:
    """The loops from `loop` inwards that only pass a sum on, down to one around long loops."""
    *body, end = loop.regions[0].ops
    spread = spread_loops([loop], analysis)
    if not spread or spread == [loop] or not can_spread(loop, analysis):
        return []
    effects = [op for op in body if op.code.effect is not ops.Effect.PURE]
    inner, carried = effects[0], loop.regions[0].params[1:]
    passes_on = (inner.operands[1:], inner.results, effects) == (carried, end.operands, [inner])
    if inner.code is ops.FOR and passes_on and not analysis.nesting.inside(inner.operands[0], nest):
        return [loop, *_rows(inner, nest, analysis)]
    return [loop]


class _Nest:
    """All that needs the analysis is found first, since rewriting any nest outdates it."""

    def __init__(self, loop: Op, steps: Steps, analysis: Analysis, groups: list[Group]) -> None:
        self.loop, self.analysis, self.groups = loop, analysis, groups
        self.builder = Builder(Region(), loop.location)
        self.band = band = steps.band(loop) if steps.is_parallel(loop) else ()
        self.body = band[-1].regions[0].ops[:-1] if band else [loop]
        is_free = not analysis.function.ordered_sums and not (band and loop.attr.cold)
        is_free = is_free and (
            _has_known_sizes(band, analysis)
            or not any(op.code is ops.BUFFER for op in walk(self.body))
        )
        self.spread = spread = (is_free and spread_loops(self.body, analysis)) or []
        self.is_ragged = any(analysis.nesting.inside(x.operands[0], loop) for x in spread)
        self.along_sum = all(is_dense(x, [x], analysis) for x in spread)
        self.along_points = any(is_dense(x, spread, analysis) for x in band)
        self.has_sides = bool(band and not loop.attr.cold and find_sides(band, analysis))
        self.splits = (
            len(spread) == 1
            and spread[0] in self.body
            and bool(spread[0].results)
            and not self.is_ragged
            and _has_known_sizes(band, analysis)
            and all(
                op.code is ops.CHECK or steps.is_repeatable(op, analysis.nesting.start[loop])
                for op in self.body[: self.body.index(spread[0])]
            )
        )
        self.widened = [
            op for op in walk(self.body) if op.code is ops.BUFFER and self._outgrows(op)
        ]

    def _outgrows(self, buffer: Op) -> bool:
        """Whether it must be a slice of an array in global memory, and not a thread's own."""
        nesting = self.analysis.nesting
        if not self.band or any(nesting.encloses(loop, buffer) for loop in self.spread):
            return False
        if known_int(buffer.operands[0]) is None:
            return not nesting.inside(buffer.operands[0], self.loop)
        return any(
            f.writes and f.root is buffer.result for f in accesses_in(self.spread, self.analysis)
        )

    def rewrite(self) -> None:
        if not self.band:
            if not (self.splits and is_long(self.loop)):
                return
            self._split(_BLOCK_PARTS, BLOCK)
        elif self.spread or self.widened or self.has_sides:
            for buffer in self.widened:
                self._widen(buffer)
            self._emit([*self._product_cases(), *self._cases()])
        else:
            return
        _replace(self.loop, self.builder, self.analysis)

    def _widen(self, buffer: Op) -> None:
        """Array expansion: each point gets a slice of one array."""
        builder = self.builder
        size = builder.integer(ops.SDIV, builder.add(buffer.operands[0], WIDEST - 1), WIDEST)
        counts = [sums.count_of(builder, loop) for loop in self.band]
        whole, *strides = builder.c_order(counts, builder.mul(size, WIDEST))
        array = builder.buffer(whole)
        terms = zip(map(index_of, self.band), strides, strict=True)
        buffer.code, buffer.operands = ops.ELEMENT, (array, *(x for term in terms for x in term))

    def _product_cases(self) -> list[Case]:
        if not self.has_sides:
            return []
        points = sums.points_of(self.builder, self.band)
        cases: list[Case] = [(self._at_least(points, _VAST), partial(self._copy, is_vast=True))]
        if self.splits:
            long = self._at_least(self.spread[0].operands[0], _LONG_ROW + 1)
            cases.append((long, partial(self._split, 2 * _VAST, 1)))
        return cases

    def _cases(self) -> list[Case]:
        if not self.spread:
            return [(TRUE, self._copy)]
        builder, points = self.builder, sums.points_of(self.builder, self.band)
        plenty = self._at_least(points, _PLENTY) if self.along_points else FALSE
        if self.has_sides and not self.is_ragged:
            plenty = self._at_least(points, _FILLS_PANELS)
        if self.is_ragged:
            return [(plenty, self._copy), (TRUE, partial(self._copy, _FEW_LANES))]
        counts = list({loop.operands[0]: None for loop in self.spread})
        count = reduce(partial(builder.integer, ops.SMAX), counts)
        short = self._at_most(count, LONGEST_SERIAL)
        cases: list[Case] = [(self._joined(ops.OR, short, plenty), self._copy)]
        long = self._at_least(count, _LONG_ROW + 1)
        if self.splits and self._jams():
            cases.append((long, partial(self._split, 0, BLOCK)))
        elif self.splits and self.along_points and not self.along_sum:
            cases.append((TRUE, partial(self._split, _THREAD_PARTS, 1)))
        elif len(self.spread) > 1:
            cases += self._held_cases(count, len(counts) == 1)
            cases.append((TRUE, partial(self._copy, _LARGE_BLOCK)))
        else:
            cases.append((self._at_most(count, _SHORT_ROW), partial(self._copy, _FEW_LANES)))
            few = self._at_most(points, _FEW)
            wanted = self._joined(ops.AND, few, long)
            by_parts = partial(self._split, _BLOCK_PARTS, BLOCK)
            cases.append((wanted, by_parts if self.splits else partial(self._copy, _LARGE_BLOCK)))
        return [*cases, (TRUE, partial(self._copy, WARP))]

    def _held_cases(self, count: Value, agree: bool) -> Iterator[Case]:
        """Writing out the loops changes no bit, so it is done only for the lengths expected."""
        known, shortest = known_int(count), 0
        usual = known or self.spread[0].attr.estimate
        bodies = [op for loop in self.spread for op in loop.regions[0].ops[:-1]]
        rows = {f.root: f.size for f in accesses_in(self.spread, self.analysis) if not f.writes}
        for longest, lanes in _HELD.items():
            is_expected = shortest < 2 * usual <= 8 * longest if usual else longest in _USUAL
            size = min(known or longest, longest)
            fits = (
                unrolled_size(bodies) * size <= _MOST_HELD * lanes
                and sum(rows.values()) * size <= _HELD_BYTES
            )
            if is_expected and agree and fits and is_straight(bodies):
                yield self._at_most(count, longest), partial(self._copy, lanes, size)
            elif lanes < _LARGE_BLOCK and _HELD[min(n for n in _HELD if n > longest)] > lanes:
                yield self._at_most(count, longest), partial(self._copy, lanes)
            shortest = longest

    def _jams(self) -> bool:
        counts = [known_int(loop.operands[0]) or _JAMMED_WORDS + 1 for loop in self.band]
        words = sum(-(-result.type.size // WORD) for result in self.spread[0].results)
        pays = len(self.band) > 1 or self.along_sum
        return pays and self.along_points and prod(counts) * words <= _JAMMED_WORDS

    def _at_most(self, value: Value, most: int) -> Value:
        known = known_int(value)
        if known is None:
            return self.builder.integer(ops.SLE, value, most)
        return TRUE if known <= most else FALSE

    def _at_least(self, value: Value, least: int) -> Value:
        below = self._at_most(value, least - 1)
        return FALSE if below is TRUE else TRUE if below is FALSE else self.builder.invert(below)

    def _joined(self, code: Opcode, a: Value, b: Value) -> Value:
        """`and` or `or`, settled now if it can be."""
        decisive, idle = (TRUE, FALSE) if code is ops.OR else (FALSE, TRUE)
        if decisive in (a, b):
            return decisive
        return b if a is idle else a if b is idle else self.builder.apply(code, a, b)

    def _emit(self, cases: Sequence[Case]) -> None:
        """The first case whose condition holds. The last one's is true."""
        (condition, build), *others = (case for case in cases if case[0] is not FALSE)
        if condition is TRUE:
            build()
            return
        taken, other = self.builder.if_(condition).regions
        with self.builder.inside(taken):
            build()
        with self.builder.inside(other):
            self._emit(others)

    def _copy(self, lanes: int = 1, longest: int = 0, is_vast: bool = False) -> None:
        cloner = Cloner()
        self.builder.region.ops.append(cloner.op(self.loop))
        band = tuple(cloner.targets[loop] for loop in self.band)
        spread = frozenset(cloner.targets[loop] for loop in self.spread if lanes > 1)
        self.groups.append(Group(band, spread, lanes, longest, is_vast=is_vast))

    def _split(self, budget: int, lanes: int) -> None:
        """With no budget, a thread keeps a sum for every point."""
        counts = [known_int(loop.operands[0]) or 0 for loop in self.band]
        parts = budget or max(_BLOCK_PARTS, _JAMMED_PARTS * prod(counts))
        first, second = sums.split_sum(
            self.builder, self.band, self.spread[0], parts, cyclic=lanes == 1 and not self.has_sides
        )
        spread = frozenset([first.sum] if lanes > 1 else [])
        self.groups.append(
            Group(first.band, spread, lanes, jammed=() if budget else first.band[1:])
        )
        is_few = 0 < prod(counts) <= _JAMMED_WORDS
        self.groups.append(Group(second.band, frozenset([second.sum]), BLOCK if is_few else WARP))
