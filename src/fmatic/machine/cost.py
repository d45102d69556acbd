"""The one cost model: a piece of code takes as long as the largest of its bounds."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cache

from fmatic.machine.cpu import Cpu, Kind, Level


class Work:
    """How many instructions of each kind and size run."""

    __slots__ = ("counts", "folded")

    def __init__(self) -> None:
        self.counts: dict[tuple[Kind, int], float] = {}
        self.folded = 0.0  # loads among them that are another instruction's operand

    def add(self, kinds: Iterable[Kind], size: int = 16, times: float = 1.0) -> None:
        counts, size = self.counts, max(size, 16)
        for kind in kinds:
            counts[kind, size] = counts.get((kind, size), 0.0) + times

    def include(self, other: Work, times: float = 1.0) -> None:
        counts = self.counts
        for key, count in other.counts.items():
            counts[key] = counts.get(key, 0.0) + count * times
        self.folded += other.folded * times


@dataclass(frozen=True, slots=True)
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
    names: dict[str, tuple[float, Kind]] = {}
    slots = -work.folded
    for key, count in work.counts.items():
        timing = cpu.timings[key]
        slots += count * timing.slots
        if timing.ports:
            cycles = count * timing.cycles
            busy[timing.ports] = busy.get(timing.ports, 0.0) + cycles
            names[timing.ports] = max(names.get(timing.ports, (0.0, key[0])), (cycles, key[0]))
    bounds = {"issue": slots / cpu.issue_width, "recurrence": recurrence}
    for width, members in _port_groups(frozenset(busy)):
        name = max([names[ports] for ports in members])[1].name.lower()
        bounds[name] = max(bounds.get(name, 0.0), sum([busy[ports] for ports in members]) / width)
    return Cost(bounds)


@cache
def _port_groups(used: frozenset[str]) -> tuple[tuple[int, tuple[str, ...]], ...]:
    """Each connected set of ports, by its size and the users that cannot go elsewhere."""
    groups = {frozenset(ports) for ports in used}
    for ports in sorted(used):
        groups |= {group.union(ports) for group in groups if not group.isdisjoint(ports)}
    return tuple(
        (len(group), tuple(ports for ports in sorted(used) if group.issuperset(ports)))
        for group in sorted(groups, key=sorted)
    )


def level_holding(footprint: float, cpu: Cpu) -> Level:
    return next((level for level in cpu.levels if footprint <= level.capacity), cpu.levels[-1])
