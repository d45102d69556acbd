"""Networks for 16-bit floats that are wanted only as f32.

Each load is widened once, and shuffled afterwards as any f32 is. Only what a load or a conversion
can do by itself happens before: repeating or joining short runs, and taking alternate lanes.
"""

from __future__ import annotations

from collections.abc import Container, Sequence

from fmatic.ir.types import BF16, F16, F32, Type, vector
from fmatic.machine.target import Target
from fmatic.machine.widening import interleaving, merging_work, widens_alternate_lanes
from fmatic.plan.cost.prices import has_masked_access, shuffle_blocks
from fmatic.plan.nest.band import fields
from fmatic.plan.nest.summary import Summary
from fmatic.plan.schedule.tile import Lanes
from fmatic.plan.vectorise.network import (
    LaneMap,
    Load,
    Merged,
    Node,
    Shuffle,
    Store,
    Widened,
    load_network,
    moved,
    run_length,
    store_network,
)

_HALVES = F16, BF16


def lowered_loads(
    target: Target, element: Type, maps: Sequence[LaneMap], widens: bool
) -> list[Node]:
    """A node for each map."""
    if not widens:
        return load_network(maps, *shuffle_blocks(target, element))
    nodes = _alternates(target, element, maps)
    if others := [lanes for lanes in maps if lanes not in nodes]:
        network = load_network(others, *shuffle_blocks(target, F32))
        made: dict[Node, Node] = {}
        nodes |= {lanes: _widened(node, made) for lanes, node in zip(others, network, strict=True)}
    return [nodes[lanes] for lanes in maps]


def lowered_stores(
    target: Target, element: Type, values: Sequence[tuple[Node, LaneMap]]
) -> list[Store]:
    """16-bit floats are stored two vectors at a time: the even with the odd, or two neighbours."""
    nodes = {lanes: node for node, lanes in values}
    for even in list(nodes) if element in _HALVES else ():
        width, odd = len(even), moved(even, 1)
        starts = None if None in even else _alternated_runs(even)
        if starts and even in nodes and odd in nodes and 4 * width <= target.vector_sizes[-1]:
            both = Merged(nodes.pop(even), nodes.pop(odd), interleaving(width))
            low, high = (tuple(range(start, start + width)) for start in starts)
            if high[0] == low[0] + width:
                nodes[low + high] = both
            else:
                nodes[low] = Shuffle(both, both, tuple(range(width)))
                nodes[high] = Shuffle(both, both, tuple(range(width, 2 * width)))
        elif even in nodes and _joins_next(target, element, even, nodes):
            after = moved(even, width)
            nodes[even + after] = Merged(nodes.pop(even), nodes.pop(after), tuple(range(2 * width)))
    joined = [(node, lanes) for lanes, node in nodes.items()]
    return store_network(joined, *shuffle_blocks(target, element))


def _joins_next(target: Target, element: Type, lanes: LaneMap, others: Container[LaneMap]) -> bool:
    """Whether it is a whole run, and takes no more instructions to pack together with the next."""
    width = len(lanes)
    if run_length(lanes) != width or 4 * width not in target.vector_sizes:
        return False
    work = merging_work(target, vector(element, width), tuple(range(2 * width)))
    return moved(lanes, width) in others and sum(work.counts.values()) <= 0


def wants_overlap(summary: Summary, lanes: Lanes) -> bool:
    """Whether a part-filled vector would be loaded or stored in pieces, for want of a mask."""
    return lanes.axes[0] in summary.nest.band and any(
        not lanes.axes[1:] and not has_masked_access(summary.target, element, lanes.width)
        for element in _along(summary, lanes)
    )


def wants_alternate_lanes(summary: Summary, lanes: Lanes) -> bool:
    """Whether to try the even and the odd points as two vectors, which share a load or a store."""
    elements = _along(summary, lanes) if lanes.pitch or not lanes.axes[1:] else set()
    if lanes.axes[0].extent < 2 * lanes.width:
        elements.discard(F16)  # its pairs would be joined in a register, and widen only from memory
    return any(widens_alternate_lanes(summary.target, x, lanes.width) for x in elements)


def _along(summary: Summary, lanes: Lanes) -> set[Type]:
    """The 16-bit floats that lie side by side along the lanes, if those may be rearranged."""
    if summary.nest.divergent & fields(lanes.axes):
        return set()
    firsts = [s.first for s in summary.streams if s.steps.get(lanes.axes[0]) == s.first.type.size]
    return {first.type for first in firsts if first.type in _HALVES}


def _alternated_runs(lanes: LaneMap) -> tuple[int, int] | None:
    """Where each half of the map starts, if it takes every second element from there."""
    half = len(lanes) // 2
    low, high = lanes[0], lanes[half]
    if half < 2 or low is None or high is None:
        return None
    wanted = [start + 2 * lane for start in (low, high) for lane in range(half)]
    return (low, high) if all(a in (None, b) for a, b in zip(lanes, wanted, strict=True)) else None


def _alternates(target: Target, element: Type, maps: Sequence[LaneMap]) -> dict[LaneMap, Node]:
    """The maps that are the even or the odd lanes of one or two loads within the group."""
    elements = [at for lanes in maps for at in lanes if at is not None]
    first, stop = min(elements), max(elements) + 1
    loaded: dict[tuple[int, int, int], Node] = {}
    nodes: dict[LaneMap, Node] = {}
    for lanes in maps:
        starts, width = _alternated_runs(lanes), len(lanes)
        if starts is None or not widens_alternate_lanes(target, element, width):
            continue
        parity = int(moved(lanes, -1) in maps or max(starts) + width > stop)
        low, high = starts[0] - parity, starts[1] - parity
        if first <= min(low, high) and max(low, high) + width <= stop:
            pairs = loaded.setdefault((low, high, width), _joined(low, high, width))
            nodes[lanes] = Widened(Shuffle(pairs, pairs, tuple(range(parity, 2 * width, 2))))
    return nodes


def _joined(low: int, high: int, width: int) -> Node:
    """The runs of `width` elements at `low` and at `high`."""
    if high == low + width:
        return Load(low, 2 * width, 2 * width)
    run = Load(low, width, width)
    if high == low:
        return Shuffle(run, run, tuple(range(width)) * 2)
    return Shuffle(run, Load(high, width, width), tuple(range(2 * width)))


def _widened(node: Node, made: dict[Node, Node]) -> Node:
    if node not in made:
        if isinstance(node, Shuffle) and not _is_loaded(node):
            made[node] = Shuffle(_widened(node.a, made), _widened(node.b, made), node.picks)
        else:
            made[node] = Widened(node)
    return made[node]


def _is_loaded(node: Node) -> bool:
    if not isinstance(node, Shuffle):
        return True
    return node.a.lanes < node.lanes and _is_loaded(node.a) and _is_loaded(node.b)
