"""Networks for 16-bit floats that are wanted only as f32.

Each load is widened once, and shuffled afterwards as any f32 is. Only what a load or a conversion
can do by itself happens before: repeating or joining short runs, and taking alternate lanes.
"""

from __future__ import annotations

from collections.abc import Sequence

from fmatic.ir.types import BF16, F16, F32, Type
from fmatic.machine.target import Target
from fmatic.machine.widening import widens_alternate_lanes
from fmatic.plan.nest import fields
from fmatic.plan.network import (
    Interleaved,
    LaneMap,
    Load,
    Node,
    Shuffle,
    Store,
    Widened,
    load_network,
    store_network,
)
from fmatic.plan.prices import shuffle_blocks
from fmatic.plan.summary import Summary
from fmatic.plan.tile import Lanes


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
    """The even and the odd elements of a run of 16-bit floats are stored as one vector."""
    nodes = {lanes: node for node, lanes in values}
    for even in list(nodes) if element in (F16, BF16) else ():
        first, width = even[0], len(even)
        if first is None or width == 1 or 2 * width * element.size > target.vector_sizes[-1]:
            continue
        run = tuple(range(first, first + 2 * width))
        if even == run[::2] and even in nodes and run[1::2] in nodes:
            nodes[run] = Interleaved(nodes.pop(even), nodes.pop(run[1::2]))
    joined = [(node, lanes) for lanes, node in nodes.items()]
    return store_network(joined, *shuffle_blocks(target, element))


def wants_alternate_lanes(summary: Summary, lanes: Lanes) -> bool:
    """Whether to try the even and the odd points as two vectors, which share a load or a store."""
    if lanes.pitch or summary.nest.divergent & fields(lanes.axes):
        return False
    return any(
        (stream.first.widens or stream.first.stores)
        and stream.first.type in (F16, BF16)
        and stream.steps.get(lanes.axes[0]) == stream.first.type.size
        and widens_alternate_lanes(summary.target, stream.first.type, lanes.width)
        for stream in summary.streams
    )


def _alternates(target: Target, element: Type, maps: Sequence[LaneMap]) -> dict[LaneMap, Node]:
    """The maps that are the even or the odd lanes of a load within the group."""
    elements = [at for lanes in maps for at in lanes if at is not None]
    low, stop = min(elements), max(elements) + 1
    firsts = {lanes[0] for lanes in maps}
    starts: dict[tuple[int, int], Node] = {}
    nodes: dict[LaneMap, Node] = {}
    for lanes in maps:
        first, width = lanes[0], len(lanes)
        if first is None or width == 1 or lanes[1] != first + 2:
            continue
        parity = int(first - 1 in firsts or first + 2 * width > stop)
        start = first - parity
        if (
            low <= start <= stop - 2 * width
            and all(at in (None, first + 2 * lane) for lane, at in enumerate(lanes))
            and widens_alternate_lanes(target, element, width)
        ):
            pairs = starts.setdefault((start, width), Load(start, 2 * width, 2 * width))
            nodes[lanes] = Widened(Shuffle(pairs, pairs, tuple(range(parity, 2 * width, 2))))
    return nodes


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
