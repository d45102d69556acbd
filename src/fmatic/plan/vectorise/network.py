"""Lane maps as networks of loads and two-source shuffles.

A lane map gives, for each lane, the number of an element in memory, or None where the lane is
idle. A whole group of maps is lowered at once, so that its members share loads and the stages of
a transposition. Networks are plain data: the search prices them, and the expander emits them.

A load reads only between the group's first and last elements. A store writes only the group's
own elements, and if it overruns, a later store of the group puts the right value there.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import TypeVar

from fmatic.ir.core import Value
from fmatic.ir.records import NamedTuple

LaneMap = tuple[int | None, ...]
_Member = TypeVar("_Member")


class Node:
    __slots__ = ("lanes",)
    lanes: int


class Given(Node):
    """A value computed elsewhere."""

    __slots__ = ("value",)

    def __init__(self, value: Value) -> None:
        self.lanes, self.value = value.type.lanes, value


class Load(Node):
    """The first `count` lanes come from the elements at `start`."""

    __slots__ = ("count", "start")

    def __init__(self, start: int, lanes: int, count: int) -> None:
        self.start, self.lanes, self.count = start, lanes, count


class Shuffle(Node):
    """As the IR's `shuffle`; of a scalar, a splat."""

    __slots__ = ("a", "b", "picks")

    def __init__(self, a: Node, b: Node, picks: tuple[int, ...]) -> None:
        self.lanes, self.a, self.b, self.picks = len(picks), a, b, picks


class Widened(Node):
    """16-bit floats as f32."""

    __slots__ = ("source",)

    def __init__(self, source: Node) -> None:
        self.lanes, self.source = source.lanes, source


class Merged(Shuffle):
    """All the lanes of two vectors of 16-bit floats, which are rounded straight into one."""

    __slots__ = ()


class Store(NamedTuple):
    """The first `filled` lanes of `node` go to the elements at `start`."""

    start: int
    filled: int
    node: Node


Pick = tuple[Node, int]
Request = tuple[Pick | None, ...]


def power_of_two(count: int) -> int:
    return 1 << (count - 1).bit_length()


def moved(lanes: LaneMap, by: int) -> LaneMap:
    return tuple([None if at is None else at + by for at in lanes]) if by else lanes


def repeated_run(lanes: LaneMap) -> int:
    """The length of the run of elements that the map repeats at a power of two; or 0."""
    first = lanes[0]
    if first is None:
        return 0
    count = max([at for at in lanes if at is not None]) - first + 1
    period = power_of_two(count)
    if period > len(lanes):
        return 0
    for lane, at in enumerate(lanes):
        if at is not None and at - first != lane % period:
            return 0
    return count


def blends(maps: Sequence[LaneMap]) -> list[LaneMap]:
    """The vectors whose every element is also wanted alone, and so will have been broadcast."""
    alone = {None, *[lanes[0] for lanes in maps if len(lanes) == 1]}
    return (
        [lanes for lanes in maps if len(lanes) > 1 and alone.issuperset(lanes)]
        if len(alone) > 2
        else []
    )


def load_network(maps: Sequence[LaneMap], block: int, halves: bool) -> list[Node]:
    """A node for each map.

    Shuffles are cheapest within each `block` of lanes. With `halves`, a vector has two blocks and
    it takes several shuffles to cross between them, so loads do that.
    """
    elements = [element for lanes in maps for element in lanes if element is not None]
    loader, half = _Loader(min(elements), max(elements) + 1, block), block * halves
    nodes = {lanes: loader.direct(lanes) for lanes in maps}
    splats: dict[int, Node] = {}
    for lanes in blends(maps):
        for at in lanes:
            if at is not None and at not in splats and (scalar := nodes[(at,)]):
                splats[at] = _resized(scalar, len(lanes))
        request = [None if at is None else (splats[at], lane) for lane, at in enumerate(lanes)]
        nodes[lanes] = nodes[lanes] or assemble([tuple(request)])[0]
    by_distance: dict[int | None, list[LaneMap]] = {}
    for lanes, node in nodes.items():
        if node is None:
            by_distance.setdefault(_half_distance(lanes, half), []).append(lanes)
    for distance, group in by_distance.items():
        if distance is None:
            made = loader.shuffled(group)
        else:
            low = _Loader(loader.start, loader.stop - distance, block)
            made = _doubled(low.shuffled([lanes[:half] for lanes in group]), distance, half)
        nodes.update(zip(group, made, strict=True))
    return [node for lanes in maps if (node := nodes[lanes]) is not None]


class _Loader:
    """Loads that stay within the elements from `start` up to `stop`."""

    def __init__(self, start: int, stop: int, block: int) -> None:
        self.start, self.stop, self.block = start, stop, block

    def window(self, start: int, count: int, width: int) -> Node:
        """`count` elements in the low lanes of `width`."""
        lanes = power_of_two(count)
        return _resized(Load(start, lanes, lanes if start + lanes <= self.stop else count), width)

    def direct(self, lanes: LaneMap) -> Node | None:
        """One load, if the map is a run of elements or repeats a short one."""
        first, width, count = lanes[0], len(lanes), repeated_run(lanes)
        if first is None or not count:
            return None
        period = power_of_two(count)
        if lanes[period:].count(None) == width - period:
            return self.window(first, count, width)
        run = self.window(first, count, period)
        return Shuffle(run, run, tuple(range(period)) * (width // period))

    def shuffled(self, maps: Sequence[LaneMap]) -> list[Node]:
        width = len(maps[0])
        requests: dict[LaneMap, Request] = {}
        spread: dict[LaneMap, list[tuple[int, LaneMap]]] = {}
        windows: list[tuple[int, Node]] = []
        for first, last, lanes in sorted(map(_bounds, maps), key=lambda bounds: bounds[0]):
            if last - first >= width:
                shape = tuple([None if at is None else at - first for at in lanes])
                spread.setdefault(shape, []).append((first, lanes))
                continue
            if not windows or last >= windows[-1][0] + width:
                start = max(self.start, min(first, self.stop - width))
                windows.append((start, self.window(start, min(width, self.stop - start), width)))
            start, node = windows[-1]
            requests[lanes] = tuple([None if at is None else (node, at - start) for at in lanes])
        nodes = dict(zip(requests, assemble(list(requests.values())), strict=True))
        shared: dict[tuple[int, int], Node] = {}
        for siblings in spread.values():
            # Two lanes come from any two windows in one shuffle, so all may share their windows.
            for cluster in _clusters(siblings, width) if width > 2 else [[x for _, x in siblings]]:
                parts = _by_blocks(self._cover(cluster, shared), self.block)
                nodes.update(zip(cluster, assemble(parts), strict=True))
        return [nodes[lanes] for lanes in maps]

    def _cover(self, maps: list[LaneMap], shared: dict[tuple[int, int], Node]) -> list[Request]:
        """Finds each element of `maps` in one of as few windows as hold them all."""
        width = len(maps[0])
        elements = sorted({at for lanes in maps for at in lanes if at is not None})
        places: dict[int | None, Pick | None] = {None: None}
        for run in _clusters([(at, at) for at in elements], width):
            start, count = run[0], run[-1] - run[0] + 1
            if (start, count) not in shared:
                shared[start, count] = self.window(start, count, width)
            places.update({at: (shared[start, count], at - start) for at in run})
        return [tuple([places[at] for at in lanes]) for lanes in maps]


def _bounds(lanes: LaneMap) -> tuple[int, int, LaneMap]:
    elements = [at for at in lanes if at is not None]
    return min(elements), max(elements), lanes


def _clusters(members: Iterable[tuple[int, _Member]], width: int) -> list[list[_Member]]:
    """Cuts members, in order of position, into runs whose positions lie within `width`."""
    clusters: list[list[_Member]] = []
    start = 0
    for position, member in members:
        if not clusters or position >= start + width:
            start = position
            clusters.append([])
        clusters[-1].append(member)
    return clusters


def _resized(node: Node, width: int) -> Node:
    """The same low lanes in a wider or narrower vector."""
    if node.lanes == width:
        return node
    if node.lanes == 1:
        return Shuffle(node, node, (0,) * width)
    return Shuffle(node, node, tuple([i if i < node.lanes else -1 for i in range(width)]))


def _half_distance(lanes: LaneMap, half: int) -> int | None:
    """How far the high half lies beyond the low, if it has the same pattern."""
    if len(lanes) != 2 * half or lanes[0] is None or (high := lanes[half]) is None:
        return None
    distance = high - lanes[0]
    return distance if distance >= 0 and moved(lanes[:half], distance) == lanes[half:] else None


def _in_both_halves(picks: tuple[int, ...]) -> tuple[int, ...]:
    half = len(picks)
    low = [pick + half if pick >= half else pick for pick in picks]
    return (*low, *[pick + half if pick >= 0 else -1 for pick in low])


def _doubled(nodes: list[Node], distance: int, half: int) -> list[Node]:
    """Runs a network in both halves of a vector, the high one `distance` elements further on."""
    made: dict[Node, Node] = {}

    def double(node: Node) -> Node:
        if node not in made:
            if isinstance(node, Shuffle) and node.a.lanes == half:
                made[node] = Shuffle(double(node.a), double(node.b), _in_both_halves(node.picks))
            else:
                made[node] = join(node)
        return made[node]

    def join(low: Node) -> Node:
        load = low.a if isinstance(low, Shuffle) else low
        assert isinstance(load, Load)
        if distance == half == load.count:
            return Load(load.start, 2 * half, 2 * half)
        if distance == 0:
            return Shuffle(low, low, tuple(range(half)) * 2)
        high = _resized(Load(load.start + distance, load.lanes, load.count), half)
        return Shuffle(low, high, tuple(range(2 * half)))

    return [double(node) for node in nodes]


def _by_blocks(requests: list[Request], block: int) -> list[Request]:
    """Where each block of lanes repeats one element, brings several requests' to their blocks."""
    width = len(requests[0])
    starts = range(0, width, block)
    if len(requests) < 2 or width <= block:
        return requests
    if any(
        len(set(r[at : at + block]) - {None}) > 1 or (r[at] is None and any(r[at : at + block]))
        for r in requests
        for at in starts
    ):
        return requests
    if block == 2 and requests[0][0] == requests[0][2]:
        return requests  # two requests would share too little
    groups = [requests[at : at + block] for at in range(0, len(requests), block)]
    packed = [
        tuple([group[n][at] if n < len(group) else None for at in starts for n in range(block)])
        for group in groups
    ]
    return [
        tuple([pick and (node, lane - lane % block + n) for lane, pick in enumerate(request)])
        for group, node in zip(groups, assemble(packed), strict=True)
        for n, request in enumerate(group)
    ]


def assemble(requests: Sequence[Request]) -> list[Node]:
    """A node for each request, whose lanes are picked from nodes of the same width.

    Requests with many sources are built from two parts, each from half of the sources. Parts of
    neighbouring requests share a vector, which makes a transposition cost log2(width) a vector.
    """
    nodes: dict[int, Node] = {}
    hard: dict[int, Request] = {}
    order: dict[Node, None] = {}
    for number, request in enumerate(requests):
        sources = {pick[0]: None for pick in request if pick}
        if len(sources) <= 2:
            nodes[number] = _shuffle(request, list(sources))
        else:
            hard[number] = request
            order.update(sources)
    if hard:
        cut, rewritten = power_of_two(len(order)) // 2, list(hard.values())
        for side in (list(order)[:cut], list(order)[cut:]):
            if len(side) > 1:
                rewritten = _merge_side(rewritten, {node: n for n, node in enumerate(side)})
        nodes.update(zip(hard, assemble(rewritten), strict=True))
    return [nodes[number] for number in range(len(requests))]


def _merge_side(requests: list[Request], side: dict[Node, int]) -> list[Request]:
    """The same requests, each taking from a single node whatever it took from the ranked `side`."""
    width = len(requests[0])
    bins: list[tuple[set[Pick], list[int]]] = []
    for number, request in enumerate(requests):
        part = [pick for pick in request if pick and pick[0] in side]
        if len(dict(part)) < 2:
            continue
        whole = len(part) + request.count(None) == width
        if whole or not bins or len(bins[-1][0].union(part)) > width:
            bins.append((set(), []))
        bins[-1][0].update(part)
        bins[-1][1].append(number)
    packed: list[Request] = []
    for picks, members in bins:
        if len(members) == 1:  # lanes that stay in place merge by a blend
            packed.append(tuple([pick if pick in picks else None for pick in requests[members[0]]]))
        else:
            ranked = sorted([(side[pick[0]], pick[1], pick) for pick in picks])
            packed.append((*[entry[2] for entry in ranked], *[None] * (width - len(picks))))
    merged = list(requests)
    for (_, members), content, node in zip(bins, packed, assemble(packed), strict=True):
        if len(members) == 1:
            old = requests[members[0]]
            new = [(node, lane) if pick else old[lane] for lane, pick in enumerate(content)]
            merged[members[0]] = tuple(new)
            continue
        moves: dict[Pick | None, Pick] = {p: (node, lane) for lane, p in enumerate(content) if p}
        for number in members:
            merged[number] = tuple(map(moves.get, requests[number], requests[number]))
    return merged


def _shuffle(request: Request, sources: list[Node]) -> Node:
    a, b = sources[0], sources[-1]
    for node in sources:
        if isinstance(node, Shuffle) and node.a.lanes == 1:  # any lane of a splat will do
            request = tuple([(node, n) if p and p[0] is node else p for n, p in enumerate(request)])
    second = a.lanes
    picks = [(pick[1] if pick[0] is a else pick[1] + second) if pick else -1 for pick in request]
    for lane, pick in enumerate(picks):
        if pick != lane and pick >= 0:
            return Shuffle(a, b, tuple(picks))
    return a


def run_length(lanes: LaneMap) -> int:
    """How many lanes are in use, if they are the first ones and hold a run of elements; or 0."""
    first, count = lanes[0], len(lanes) - lanes.count(None)
    return count if first is not None and lanes[:count] == tuple(range(first, first + count)) else 0


def store_network(values: Sequence[tuple[Node, LaneMap]], block: int, halves: bool) -> list[Store]:
    """Stores, in the order to make them, of values whose maps share no element."""
    pieces: list[Store] = []
    by_form: dict[tuple[int, int | None], list[tuple[Node, LaneMap]]] = {}
    for node, lanes in values:
        if (count := run_length(lanes)) and lanes[0] is not None:
            pieces.append(Store(lanes[0], count, node))
        else:
            by_form.setdefault((len(lanes), _half_distance(lanes, block * halves)), []).append(
                (node, lanes)
            )
    for (width, distance), group in by_form.items():
        pieces += _runs(group, width) if distance is None else _runs_in_halves(group, distance)
    pieces.sort(key=lambda piece: piece.start)
    stores: list[Store] = []
    reach = 0  # the end of the elements that follow without a gap
    for start, count, node in reversed(pieces):
        if not stores or stores[-1].start != start + count:
            reach = start + count
        lanes_stored = power_of_two(count)
        filled = lanes_stored if start + lanes_stored <= reach else count
        stores.append(Store(start, filled, _resized(node, lanes_stored)))
    return stores[::-1]


def _runs(values: list[tuple[Node, LaneMap]], width: int) -> list[Store]:
    """Regroups the lanes of `values` into runs of neighbouring elements."""
    places = {
        at: (node, lane)
        for node, lanes in values
        for lane, at in enumerate(lanes)
        if at is not None
    }
    runs: list[list[int]] = []
    for at in sorted(places):
        if not runs or runs[-1][-1] != at - 1 or len(runs[-1]) == width:
            runs.append([])
        runs[-1].append(at)
    stores = []
    by_sources: dict[frozenset[Node], list[list[int]]] = {}
    for run in runs:
        node, lane = places[run[0]]
        if len(run) == 1:
            stores.append(Store(run[0], 1, Shuffle(node, node, (lane,))))
        else:
            by_sources.setdefault(frozenset(places[at][0] for at in run), []).append(run)
    # Runs that draw on the same vectors are neighbours, so that `assemble` shares their parts.
    ordered = [run for group in by_sources.values() for run in group]
    requests = [(*[places[at] for at in run], *[None] * (width - len(run))) for run in ordered]
    nodes = assemble(requests)
    return stores + [Store(r[0], len(r), node) for r, node in zip(ordered, nodes, strict=True)]


def _runs_in_halves(values: list[tuple[Node, LaneMap]], distance: int) -> list[Store]:
    """Regroups each half of the vectors alike, and stores the halves apart."""
    half = values[0][0].lanes // 2
    halves = [(_resized(node, half), lanes[:half]) for node, lanes in values]
    made = {low: node for (low, _), (node, _) in zip(halves, values, strict=True)}

    def double(node: Node) -> Node:
        if node not in made:
            assert isinstance(node, Shuffle)
            picks = (*node.picks, *[-1] * (half - node.lanes))
            made[node] = Shuffle(double(node.a), double(node.b), _in_both_halves(picks))
        return made[node]

    stores = []
    for start, count, node in _runs(halves, half):
        both = double(node)
        if distance == half == count:
            stores.append(Store(start, 2 * half, both))
        else:
            high = Shuffle(both, both, tuple(range(half, 2 * half)))
            stores += [Store(start, count, both), Store(start + distance, count, high)]
    return stores
