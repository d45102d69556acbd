"""Two ways to a vector that repeats one or two elements, so that no one port sets the pace.

    vbroadcastsd zmm1, [rdi]            vmovups zmm0, [rdi]
    vbroadcastsd zmm2, [rdi+8]    or    vpermps zmm1, zmm16, zmm0
    ...                                 vpermps zmm2, zmm17, zmm0 ...

Left alone, a network loads each single element, and permutes for each pair. A tile in which each
serves only one FMA is faster with some of either kind.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import TypeVar

from fmatic.plan.vectorise.network import LaneMap, Load, Node, Shuffle, assemble, repeated_run

_WINDOWS = (8, 4)  # lanes of a vector that is permuted, each of which needs a register of picks
_Member = TypeVar("_Member")


def window_for(run: int, width: int) -> int:
    """The elements to load at once from a run of neighbours, for vectors of `width`; or 0."""
    return next((lanes for lanes in _WINDOWS if lanes <= min(run, width)), 0)


def is_pair(lanes: LaneMap) -> bool:
    return len(set(lanes) - {None}) == 2 and not repeated_run(lanes)


def shared_out(maps: Sequence[LaneMap], width: int, percent: int) -> dict[LaneMap, Node]:
    """New nodes for some of `maps`, so that `percent` of the pairs or else scalars are loaded."""
    nodes: dict[LaneMap, Node] = {}
    if pairs := list(filter(is_pair, maps)):
        for lanes in _evenly(pairs, len(pairs) * percent / 100):
            loads = {at: Load(at, 1, 1) for at in lanes if at is not None}
            splats = {at: Shuffle(load, load, (0,) * len(lanes)) for at, load in loads.items()}
            request = tuple([None if at is None else (splats[at], 0) for at in lanes])
            nodes[lanes] = assemble([request])[0]
        return nodes
    scalars = {lanes[0] for lanes in maps if len(lanes) == 1 and lanes[0] is not None}
    windows: list[Load] = []
    for start in sorted([at for at in scalars if at - 1 not in scalars]):
        run = next(n for n in range(len(scalars) + 1) if start + n not in scalars)
        if size := window_for(run, width):
            windows += [Load(at, size, size) for at in range(start, start + run - size + 1, size)]
    wanted = len(scalars) * (1 - percent / 100) / windows[0].lanes if windows else 0
    for load in _evenly(windows, wanted):
        nodes |= {(load.start + n,): Shuffle(load, load, (n,)) for n in range(load.lanes)}
    return nodes


def _evenly(members: Sequence[_Member], wanted: float) -> list[_Member]:
    count = min(round(wanted), len(members))
    return [members[(2 * n + 1) * len(members) // (2 * count)] for n in range(count)]
