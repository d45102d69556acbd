"""Arithmetic on a shuffle's picks, in which -1 stands for any lane."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence

Picks = tuple[int, ...]


def matches(picks: Sequence[int], pattern: Iterable[int]) -> bool:
    return all(pick < 0 or pick == wanted for pick, wanted in zip(picks, pattern, strict=True))


def views(bits: int, picks: Picks) -> dict[int, Picks]:
    """The same shuffle at each lane width that can express it."""
    found = {bits: picks}
    width = bits
    while width > 8:
        finer = [2 * pick + half if pick >= 0 else -1 for pick in found[width] for half in (0, 1)]
        width //= 2
        found[width] = tuple(finer)
    while len(picks) > 1:
        coarser = tuple([max(pair) // 2 for pair in zip(picks[::2], picks[1::2], strict=True)])
        if not matches(picks, [2 * pick + half for pick in coarser for half in (0, 1)]):
            break
        bits, picks = bits * 2, coarser
        found[bits] = picks
    return found


def fields(
    picks: Picks, period: int, width: int, starts: Sequence[int], grain: int = 1
) -> int | None:
    """The immediate in which field `i % period` is how far lane i's pick is from `starts[i]`.

    Where any lane will do, each `grain` of lanes, which are one element, stay together.
    """
    chosen: dict[int, int] = {}
    for lane, (pick, start) in enumerate(zip(picks, starts, strict=True)):
        if pick >= 0:
            field = pick - start
            if not 0 <= field < 1 << width or chosen.setdefault(lane % period, field) != field:
                return None
    for position in range(min(period, len(picks))):
        chosen.setdefault(position, position % grain % (1 << width))
    return sum([field << position * width for position, field in chosen.items()])


def halves_of(picks: Picks) -> Iterator[tuple[Picks, Picks, Picks]]:
    """Ways to gather whole halves into two vectors, so that no lane then has to leave its half.

    Each gives the halves of the two vectors, and the picks from those.
    """
    n = len(picks)
    lanes = n // 2
    needs = [
        sorted({p // lanes for p in half if p >= 0}) for half in (picks[:lanes], picks[lanes:])
    ]
    if all(len(need) <= 2 for need in needs):
        low, high = ([*need, -1, -1][:2] for need in needs)
        for upper in (high, high[::-1]):
            within = [
                (low, upper)[i // lanes].index(p // lanes) * n + i - i % lanes + p % lanes
                if p >= 0
                else -1
                for i, p in enumerate(picks)
            ]
            yield (low[0], upper[0]), (low[1], upper[1]), tuple(within)
