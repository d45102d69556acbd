"""The one cost model: a piece of code takes as long as the largest of its bounds."""

from __future__ import annotations

from collections.abc import Iterable
from functools import cache

from fmatic.ir.records import record
from fmatic.machine.cpu import Cpu, Kind, Level

_NAMES = {kind: kind.name.lower() for kind in Kind}


class Work:
    """How many instructions of each kind and size run."""

    __slots__ = ("counts", "folded")

    def __init__(self) -> None:
        self.counts: dict[tuple[Kind, int], float] = {}
        self.folded = 0.0  # loads among them that are another instruction's operand

    def add(self, kinds: Iterable[Kind], size: int = 16, times: float = 1.0) -> None:
        counts = self.counts
        if size < 16:
            size = 16
        elif size > 64:  # wider than any register, so it will be split
            size, times = 64, times * size / 64
        for kind in kinds:
            counts[kind, size] = counts.get((kind, size), 0.0) + times

    def include(self, other: Work, times: float = 1.0) -> None:
        counts = self.counts
        for key, count in other.counts.items():
            counts[key] = counts.get(key, 0.0) + count * times
        self.folded += other.folded * times


@record
class Cost:
    """Cycles by the resource that sets them: a kind of port, "issue", "recurrence" or a level."""

    bounds: dict[str, float]

    @property
    def cycles(self) -> float:
        return max(self.bounds.values())

    @property
    def bottleneck(self) -> str:
        return max(self.bounds, key=self.bounds.__getitem__)


def cost(work: Work, cpu: Cpu, recurrence: float = 0.0) -> Cost:
    """`recurrence` is the longest chain of latencies that the work cannot overlap."""
    busy: dict[str, float] = {}
    names: dict[str, tuple[float, Kind]] = {}  # the kind that keeps those ports busiest
    slots, timings = -work.folded, cpu.timings
    for key, count in work.counts.items():
        timing = timings[key]
        slots += count * timing.slots
        if ports := timing.ports:
            cycles = count * timing.cycles
            if ports not in busy:
                busy[ports], names[ports] = cycles, (cycles, key[0])
                continue
            busy[ports] += cycles
            if (cycles, key[0]) > names[ports]:
                names[ports] = cycles, key[0]
    bounds = {"issue": slots / cpu.issue_width, "recurrence": recurrence}
    for width, members, intruders in _port_groups(frozenset(busy), cpu.sharing.misrouted):
        own, strays, busiest = 0.0, 0.0, names[members[0]]
        for ports in members:
            own += busy[ports]
            if names[ports] > busiest:
                busiest = names[ports]
        for ports, share in intruders:
            strays += busy[ports] * share
        own, name = own / width, _NAMES[busiest[1]]
        bound = own + (strays if strays < own else own)
        if bound >= bounds.get(name, bound):
            bounds[name] = bound
    return Cost(bounds)


@cache
def _port_groups(
    used: frozenset[str], misrouted: tuple[float, float]
) -> tuple[tuple[int, list[str], list[tuple[str, float]]], ...]:
    """Each connected set of ports: its size, the users that must go there, and those that may."""
    groups = {frozenset(ports) for ports in used}
    for ports in sorted(used):
        groups |= {group.union(ports) for group in groups if not group.isdisjoint(ports)}
    found = []
    for group in sorted(groups, key=sorted):
        users = [ports for ports in sorted(used) if not group.isdisjoint(ports)]
        bound = [ports for ports in users if group.issuperset(ports)]
        shares = {
            ports: misrouted[group.issubset(ports)] / len(ports)
            for ports in users
            if ports not in bound
        }
        found.append((len(group), bound, [*shares.items()]))
    return tuple(found)


def level_holding(footprint: float, cpu: Cpu) -> Level:
    return next((level for level in cpu.levels if footprint <= level.capacity), cpu.levels[-1])
