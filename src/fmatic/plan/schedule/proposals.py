"""Heuristics that propose steps to restructure a nest. The model says which, if any, are taken.

A proposal need not be legal: one that is not is dropped. Its conditions only keep the planner from
spending time on steps that cannot gain.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from enum import Enum, auto
from math import prod
from typing import TYPE_CHECKING

from fmatic.analysis.linear import Linear
from fmatic.analysis.nesting import walk
from fmatic.ir import ops
from fmatic.ir.core import Op, known_int
from fmatic.ir.records import NamedTuple
from fmatic.ir.types import F32
from fmatic.late import Late
from fmatic.machine.cpu import CACHE_LINE
from fmatic.machine.target import Target
from fmatic.machine.widening import widening_kinds, widens_alternate_lanes
from fmatic.plan.cost.traffic import crowds, row_gap
from fmatic.plan.nest.band import Axis, Nest, Reference, typical_count
from fmatic.plan.schedule.names import loop_word, word_for
from fmatic.plan.schedule.steps import (
    Distribute,
    IfCount,
    IfCrowded,
    Reorder,
    Screen,
    Split,
    Stage,
    Step,
    Steps,
    Stream,
)

if TYPE_CHECKING:
    from fmatic.plan.restructure import distribution, staging, streaming
    from fmatic.plan.restructure import terms as early
else:
    distribution = Late("fmatic.plan.restructure.distribution")
    early = Late("fmatic.plan.restructure.terms")
    staging = Late("fmatic.plan.restructure.staging")
    streaming = Late("fmatic.plan.restructure.streaming")


Propose = Callable[[Nest, Target], Iterator[Steps]]


class Scope(Enum):
    """The nests that a heuristic looks at."""

    WHOLE = auto()  # any that is no part of a restructured one, and so sees all of its data
    PLAIN = auto()  # with at most a sum in the body
    CHAINS = auto()  # with nests in the body
    ANY = auto()  # even with no independent loop


class Proposer(NamedTuple):
    propose: Propose
    scope: Scope
    purpose: str  # in the words of `explain`


PROPOSERS: list[Proposer] = []


def _proposes(scope: Scope, purpose: str) -> Callable[[Propose], Propose]:
    def register(propose: Propose) -> Propose:
        PROPOSERS.append(Proposer(propose, scope, purpose))
        return propose

    return register


def _loads(nest: Nest) -> list[Reference]:
    return [each for each in nest.references.values() if not each.stores]


def _stores(nest: Nest) -> list[Reference]:
    return [each for each in nest.references.values() if each.stores]


def _points(axes: Iterable[Axis]) -> int:
    return prod([axis.extent for axis in axes])


def _is_contiguous(reference: Reference, axis: Axis) -> bool:
    return reference.steps.get(axis) == Linear(reference.type.size)


def _split(nest: Nest, axis: Axis, size: int, **how: bool) -> Split:
    return Split(nest.loop_names[axis], size, **how)


def _word(nest: Nest, loop: Axis | Split) -> str:
    return loop.blocks if isinstance(loop, Split) else nest.loop_names[loop]


def _reorder(nest: Nest, *loops: Axis | Split) -> Reorder:
    return Reorder(tuple([_word(nest, loop) for loop in loops]))


def _stage(
    nest: Nest, one: Reference, at: Sequence[Axis | Split], layout: Iterable[Axis], pad: int = 0
) -> Stage:
    """For one way of indexing an array, inside the last of `at`."""
    ways = staging.accesses_to(one.root, nest)
    only = next(n for n, way in enumerate(ways, 1) if one in way) if ways[1:] else 0
    words = tuple([nest.loop_names[axis] for axis in layout])
    return Stage(nest.array_names[one.root], _word(nest, at[-1]) if at else "", words, pad, only)


def _can_stage(reference: Reference, nest: Nest) -> bool:
    way = next(way for way in staging.accesses_to(reference.root, nest) if reference in way)
    return staging.obstacle_to_staging(way, nest) is None


_PARTS = 4  # streams, which are enough to keep memory busy
_SHARED_ROW = 64  # terms; shorter rows may share vectors
_LONG_ROW = 16 << 10  # bytes, which are a long stream already
_ITEMS = range(256, (2 << 10) + 1)  # bytes of a stack's item that stands for a row


@_proposes(Scope.WHOLE, "rows are taken from far apart, as a few long streams")
def _spread_rows(nest: Nest, target: Target) -> Iterator[Steps]:
    """Neighbouring rows are short streams, which end before the prefetcher has caught up."""
    summed = [axis for axis in nest.axes.values() if axis not in nest.band]
    if len(summed) != 1 or nest.masked or any(store.path for store in _stores(nest)):
        return
    (rows, *inner), (terms,) = nest.band, summed
    for load in _loads(nest):
        size = load.type.size * terms.extent * _points(inner)
        suits = size in _ITEMS if inner else terms.extent > _SHARED_ROW and size < _LONG_ROW
        is_read_once = _is_contiguous(load, terms) and load.steps.keys() >= set(nest.band)
        if suits and is_read_once and size * rows.extent > target.cpu.last_cache.capacity:
            yield (_split(nest, rows, _PARTS, spread=True),)
            return


_STREAMED_BLOCK = 1 << 10  # bytes: long against the lines at its ends, and short of a burst
_LANES = 16  # items, of which a block has whole multiples in case items go in lanes


@_proposes(Scope.WHOLE, "a few items at a time go to a buffer, and past the caches")
def _stream_result(nest: Nest, target: Target) -> Iterator[Steps]:
    """A result that would crowd the last cache need not be read before it is written."""
    axis, room = nest.band[0], target.cpu.last_cache.capacity // 2
    for store in _stores(nest) if not nest.masked else ():
        size = store.steps.get(axis, Linear()).offset
        if size * axis.extent > room and streaming.item_size(store.root, nest):
            items = -(-_STREAMED_BLOCK // size)
            split = _split(nest, axis, items + (-items % _LANES if 2 * items > _LANES else 0))
            yield split, Stream(nest.array_names[store.root], split.blocks)
            return


_COLUMNS = 4096  # at a time, whose totals stay in the cache
_NARROW_ROW = 512  # bytes, which a tile takes whole
_SPARSEST = 32  # bytes from one column to the next
_FAR_BEYOND = 4  # times the second cache


@_proposes(Scope.WHOLE, "columns are summed a few rows at a time, into a buffer")
def _sum_in_strips(nest: Nest, target: Target) -> Iterator[Steps]:
    """A tile would go down all the rows of a large matrix, for a few cache lines of each."""
    rows, large = target.cpu.strip, _FAR_BEYOND * target.cpu.levels[1].capacity
    for load in _loads(nest) if not nest.masked else ():
        axes = (*nest.band, *load.path)
        if not load.path or load.path[-1].extent <= 2 * rows or not load.steps.keys() >= set(axes):
            continue
        is_sum = all(axis.loop.results for axis in load.path) and len(axes) == len(nest.axes)
        if is_sum and _points(axes) * load.type.size > large and (across := _row_of(nest, load)):
            columns = _split(nest, across[0], _COLUMNS // _points(across[1:]))
            strips = _split(nest, load.path[-1], rows)
            outer = [axis for axis in nest.band if axis not in across]
            yield columns, strips, _reorder(nest, *outer, columns, *load.path[:-1], strips, *across)
            return


def _row_of(nest: Nest, load: Reference) -> list[Axis]:
    """The band's axes that make a row too wide for a tile, outermost first; or none."""
    known = [axis for axis in nest.band if not load.steps[axis].terms]
    across: list[Axis] = []
    reach, elements = _SPARSEST, 1
    for axis in sorted(known, key=lambda axis: abs(load.steps[axis].offset)):
        if abs(load.steps[axis].offset) > reach or elements > _COLUMNS:
            break
        across.insert(0, axis)
        reach = max(reach, abs(load.steps[axis].offset) * axis.extent)
        elements *= axis.extent
        if axis.count is None:
            break
    down = load.steps[load.path[-1]]
    if not down.terms and 2 * abs(down.offset) < reach:  # the rows overlap, as a filter's do
        return []
    totals = elements * load.type.size * len(load.path)  # each level of a sum may have its own
    return across if totals > _NARROW_ROW else []


_RUN = 512  # bytes of each row at a time; with half of it, copying crowded rows takes twice as long
_MOST_ROWS = 1280  # whose buffers still fit a second cache


@_proposes(Scope.WHOLE, "rows that crowd the cache or lie in memory use buffers")
def _compact_batch(nest: Nest, target: Target) -> Iterator[Steps]:
    """With a batch along the fastest axis, each element of an item is a row of its own.

    A tile visits more rows than the prefetcher follows, and rows that crowd the cache evict each
    other before they are used again. So a stretch of each row is copied once, in or out.
    """
    cpu, batch = target.cpu, _row_axis(nest)
    moving = [x for x in nest.references.values() if batch in x.steps and x.root not in nest.varies]
    if not batch or not all(_is_contiguous(each, batch) and not each.widens for each in moving):
        return
    length, roots = batch.extent * nest.element.size, dict.fromkeys(each.root for each in moving)
    is_reused = any({*nest.band, *each.path} > each.steps.keys() for each in moving)
    is_short = batch.count and length < 2 * _RUN
    if is_short or not is_reused or not all(a.count or a is batch for a in nest.axes.values()):
        return
    ways = [way[0] for root in roots for way in staging.accesses_to(root, nest)]
    rows = sum([_points(each.steps.keys() - {batch}) for each in ways])
    in_memory = rows > 2 * cpu.streams and rows * length > cpu.last_cache.capacity // 2
    widest = max(moving, key=lambda each: (each.stores, len(each.steps)))
    gap = row_gap(widest.steps)
    read = sum([_points(each.steps.keys() - {batch}) for each in ways if not each.stores])
    may_crowd = read >= cpu.streams and (gap.terms or crowds(gap.offset, cpu.crowding))
    if rows <= _MOST_ROWS and (in_memory or may_crowd):
        run = _RUN if rows * _RUN <= cpu.levels[1].capacity else _RUN // 2
        split = _split(nest, batch, run // nest.element.size, overlap=nest.can_run_twice())
        order = _reorder(nest, split, batch, *[axis for axis in nest.band if axis is not batch])
        # A line between the rows spreads them over the cache's sets.
        stages = [
            Stage(nest.array_names[x], split.blocks, (split.loop,), CACHE_LINE) for x in roots
        ]
        guard = [IfCrowded(nest.array_names[widest.root])] if gap.terms and not in_memory else []
        yield split, order, *stages, *guard


_MOST_PACKED = 256 << 10  # bytes
_FEWEST_USES = 16  # of each element; fewer are all served by one tile


def _row_axis(nest: Nest) -> Axis | None:
    """That along which the results lie side by side, and which the lanes had best follow."""
    stores = [each for each in _stores(nest) if not nest.is_private(each.root)]
    return next(
        (a for a in nest.band if stores and all(_is_contiguous(x, a) for x in stores)), None
    )


@_proposes(Scope.PLAIN, "an operand is first copied to a buffer, in the order of the lanes")
def _pack_operand(nest: Nest, target: Target) -> Iterator[Steps]:
    """Copies an operand once into the order that many tiles would each have to give it."""
    row = _row_axis(nest)
    for load in _short_loads(nest):
        if not row or not row.count or row not in load.steps or _is_contiguous(load, row):
            continue
        axes = [*[axis for axis in load.path if axis in load.steps], row]
        uses = _points({*nest.band, *load.path} - load.steps.keys())
        suits = load.held.size * _points(axes) <= _MOST_PACKED and uses >= _FEWEST_USES
        if suits and not _is_in_pairs(load, row, target) and _can_stage(load, nest):
            outer = [axis for axis in nest.band if axis in load.steps and axis is not row]
            order = _reorder(nest, *outer, *[axis for axis in nest.band if axis not in outer])
            yield order, _stage(nest, load, outer, axes, -row.extent * load.held.size % CACHE_LINE)
            return


def _short_loads(nest: Nest) -> list[Reference]:
    """Those within loops of the body whose counts are known."""
    return [x for x in _loads(nest) if not nest.masked and all(axis.count for axis in x.path)]


def _is_in_pairs(load: Reference, row: Axis, target: Target) -> bool:
    """Whether it is laid out as `[k/2][n][2]`, and one instruction widens each half of that."""
    return (
        load.widens
        and load.steps[row] == Linear(2 * load.type.size)
        and any(_is_contiguous(load, axis) for axis in load.path)
        and widens_alternate_lanes(target, load.type, target.vector_sizes[-1] // F32.size)
    )


def _draws_lanes(load: Reference, row: Axis) -> bool:
    """A matrix-vector product has no such load."""
    step = load.steps.get(row)
    return step is not None and not step.terms and abs(step.offset) <= 2 * load.type.size


_FEWEST_BROADCASTS = 6  # the lanes that each element must fill
_MOST_WIDENED = 4096  # elements at a time, which leave room in the first cache
_FEWEST_WIDENED = 1024  # elements at a time, to pay for the loops
_FEWEST_ROWS = 48  # at a time, where they share another operand


@_proposes(Scope.PLAIN, "an operand is first copied to a buffer, as float32")
def _widen_operand(nest: Nest, target: Target) -> Iterator[Steps]:
    """Only what is broadcast: elsewhere one instruction widens a vector for a tile's column."""
    halves, width = [x for x in _short_loads(nest) if x.widens], target.vector_sizes[-1] // F32.size
    row = _row_axis(nest) if halves and not any(_pack_operand(nest, target)) else None
    if row and row.extent >= _FEWEST_BROADCASTS and any(_draws_lanes(x, row) for x in _loads(nest)):
        for load in halves:
            is_costly = row not in load.steps and widening_kinds(target, load.type, (0,) * width)
            if is_costly and _can_stage(load, nest):
                yield from _widen(nest, load)
                return


def _widen(nest: Nest, load: Reference) -> Iterator[Steps]:
    """Takes whole as many of the load's loops as fit, and a block of the next."""

    def is_shared(axis: Axis) -> bool:
        return any(axis not in reference.steps for reference in nest.references.values())

    outer = [axis for axis in (*nest.band, *load.path) if axis in load.steps]
    whole: list[Axis] = []
    while outer and outer[-1].count and _points(whole) * outer[-1].extent <= _MOST_WIDENED:
        whole.append(outer.pop())
        if _points(whole) >= _FEWEST_WIDENED and outer and not is_shared(outer[-1]):
            break
    if not whole or not set(outer).issubset(nest.band):
        return
    whole.sort(key=lambda axis: (bool(load.steps[axis].terms), abs(load.steps[axis].offset)))
    size = -(-_FEWEST_WIDENED // _points(whole))
    if outer and is_shared(outer[-1]):
        size = max(size, min(_FEWEST_ROWS, _MOST_WIDENED // _points(whole)))
    splits = [_split(nest, axis, size) for axis in outer[-1:]]
    inner = [axis for axis in nest.band if axis not in outer]
    order = _reorder(nest, *outer[:-1], *splits, *outer[-1:], *inner)
    yield *splits, order, _stage(nest, load, splits, reversed(whole))


_PANEL_ROW = 512  # bytes: a tile or two, for which each row of the other operand is fetched once
_PANEL_SHARE = 3  # a panel of a whole sum takes one part in so many of the second cache
_WHOLE_DEPTH = 768  # terms; a larger estimate may be a mere guess, which bounds nothing
_DEEPEST_PANEL = 4096  # terms, where there is not even a guess
_DEPTH = 512  # terms in a block of a long sum, beside which its totals cost little to reload
_SLIVER = 48  # rows, which the usual tiles divide
_MOST_TOTALS = 2048  # rows of them at a time


@_proposes(Scope.WHOLE, "a panel of an operand at a time is packed, for all rows")
def _block_for_cache(nest: Nest, target: Target) -> Iterator[Steps]:
    """Cache blocking: a panel of a large operand stays in the second cache for all rows to use."""
    row, (first, second, *_) = _row_axis(nest), target.cpu.levels
    loads = [x for x in _loads(nest) if row in x.steps and x.path and x.steps.keys() >= set(x.path)]
    users = [a for a in nest.band if loads and a not in loads[0].steps]
    if row is None or nest.masked or _points(users) < 2 * _FEWEST_USES:
        return
    *above, terms = path = loads[0].path
    loads = [x for x in loads if x.path == path and x.steps.keys().isdisjoint(users)]
    size = sum([load.held.size for load in loads])
    if size * row.extent * _points(path) <= 2 * first.capacity:
        return
    # An estimate is the middle of its class of sizes, so a whole sum leaves room for a longer one.
    is_whole = not above and terms.extent <= min(
        second.capacity // _PANEL_SHARE // _PANEL_ROW, _WHOLE_DEPTH
    )
    width = _PANEL_ROW if is_whole else min(second.capacity // 2 // _DEPTH, 2 * _PANEL_ROW)
    columns = _split(nest, row, max(width // size // _LANES, 1) * _LANES)
    rows = [] if is_whole else [_split(nest, users[0], _MOST_TOTALS)]
    depth = [] if is_whole else [_split(nest, terms, _DEPTH)]
    outer = [axis for axis in nest.band if axis not in users and axis is not row]
    loops: list[Axis | Split] = [*outer, *rows, columns, *above, *depth]
    # A line between the panel's rows spreads them over the first cache's sets.
    stages = [_stage(nest, load, loops, (terms, row), CACHE_LINE) for load in loads]
    # Where the other operand lies across the sum, a few of its rows at a time are copied too.
    slivers: list[Split] = []
    for load in _loads(nest) if row.extent > 2 * columns.size else ():
        is_other = load.path == (terms,) and load.steps.keys() - outer == {*users, terms}
        is_large = load.type.size * _points([*users, terms]) > second.capacity // 2
        if is_other and is_large and not _draws_lanes(load, terms):
            slivers = [_split(nest, users[0], _SLIVER)]
            stages.append(_stage(nest, load, slivers, (terms, *users), CACHE_LINE))
    # Where nothing is known of the sizes, the call tells whether a panel pays, and whether it fits.
    limits = {users[0]: 0, terms: _DEEPEST_PANEL if is_whole else 0} if not above else {}
    unknown = [axis for axis in limits if not (axis.count or axis.loop.attr.estimate)]
    guards = [IfCount(nest.loop_names[axis], _FEWEST_USES, limits[axis]) for axis in unknown]
    order = _reorder(nest, *loops, *slivers, *users, row)
    yield *rows, columns, *depth, *slivers, order, *dict.fromkeys(stages), *guards


_STAGE_ROOM = 12 << 10  # bytes for the temporaries of a block, well inside the first cache
_STAGED_ITEMS = range(6, 49)  # fewer fill no tile, and more gain nothing


@_proposes(Scope.CHAINS, "a few items at a time go through each stage in turn")
def _distribute_items(nest: Nest, target: Target) -> Iterator[Steps]:
    """Where an item is a chain of nests, each gets the items as an axis to fill its tile with."""
    cut, axis = distribution.Cut(nest, nest.body, distribution.between_nests), nest.band[-1]
    sizes = [known_int(op.operands[0]) for op in cut.buffers]
    if None in sizes or sum([part[-1].code is ops.FOR for part in cut.parts]) < 2:
        return
    each = sum(filter(None, sizes)) + nest.element.size * len(cut.passed())
    items = min(_STAGE_ROOM // max(each, 1), _STAGED_ITEMS[-1])
    if items in _STAGED_ITEMS:
        unit = _LANES if items >= _LANES else 2
        items -= items % unit
        if axis.count is not None:  # the blocks had best be nearly equal
            items = min(-(-axis.count // (-(-axis.count // items) * unit)) * unit, axis.count)
        yield _split(nest, axis, items), Distribute(nest.loop_names[axis])


_TERMS = range(4, 65)  # of a sum whose terms are loops
_STRIP_OF_TERMS = 64  # whose additions overlap with the next strip's terms
_COSTLY_TERM = 6  # float operations, which outlast an addition's latency in scalar code
_CROSSING = 3  # of those, for a choice of floats whose condition lies in an integer register
_ON_DATA = (ops.SELECT, ops.SEXT, ops.ZEXT, ops.SLT, ops.SLE)  # which count as such operations


@_proposes(Scope.ANY, "its terms are computed first, and then used in order")
def _separate_terms(nest: Nest, target: Target) -> Iterator[Steps]:
    """The terms of a loop that must stay in order can still go in lanes."""
    axes = nest.axes.values()
    ordered = [a for a in axes if a not in (*nest.band, *nest.splittable)]
    steps: list[Step] = []
    for axis in [axis for axis in ordered if axis.loop not in nest.masked]:
        step, has_loops = Distribute(nest.loop_names[axis]), any(axis in x.path[:-1] for x in axes)
        is_sum = axis.loop.results and nest.facts.function.ordered_sums
        if has_loops and axis.count in _TERMS and is_sum:
            if [bool(op.regions) for op in early.Terms(axis.loop, nest.facts).first] == [True]:
                steps.append(step)
        elif len(axes) == 1 and axis.extent >= _STRIP_OF_TERMS and _has_costly_terms(axis, nest):
            steps += [_split(nest, axis, _STRIP_OF_TERMS), step]
    if steps:
        yield tuple(steps)


def _has_costly_terms(axis: Axis, nest: Nest) -> bool:
    return _is_costly(walk([axis.loop])) and _is_costly(early.Terms(axis.loop, nest.facts).computed)


def _is_costly(block: Iterable[Op]) -> bool:
    return sum(map(_scalar_work, block)) > _COSTLY_TERM


def _scalar_work(op: Op) -> int:
    if op.code in ops.SLOW:
        return _COSTLY_TERM + 1
    if op.code is ops.SELECT and op.result.type.is_float:
        test = op.operands[0].op
        return 1 if test and "F" in test.code.typing else _CROSSING
    return "F" in op.code.typing or op.code in _ON_DATA


_SCREENED = (32, 16)  # iterations at a time; a loop must have three such strips
_WRITTEN_OUT = 16  # iterations of a loop within a test
_WAITING = frozenset((ops.IF, ops.SELECT, ops.CHECK))


def proposed_screen(loop: Op, nest: Nest | None) -> Screen | None:
    """For a loop that must run in order, and whose iterations may have nothing to do."""
    size = next((size for size in _SCREENED if 3 * size <= typical_count(loop)), None)
    if size is None or (nest and (nest.band or nest.axes[loop] in nest.splittable)):
        return None
    inside = list(loop.regions[0].walk())
    if all(op.code not in _WAITING for op in inside):
        return None
    if any(op.code is ops.STORE for op in loop.regions[0].ops):
        return None
    counts = [known_int(op.operands[0]) for op in inside if op.code is ops.FOR]
    is_short = all(count is not None and count <= _WRITTEN_OUT for count in counts)
    return Screen(word_for(loop_word(loop)), size) if is_short else None
