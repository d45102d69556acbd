"""The price of the `broadcast` step, which trades loads for permutes, and its best share."""

from __future__ import annotations

from fmatic.ir.core import Value
from fmatic.ir.records import NamedTuple
from fmatic.ir.types import Type
from fmatic.machine.cost import Work, cost
from fmatic.machine.cpu import Cpu, Kind
from fmatic.machine.overlap import core_cycles
from fmatic.machine.target import Target
from fmatic.plan.cost.prices import access_work

_STEPS = 8  # shares that are tried, from none to all
_LEAST_GAIN = 0.98


class Trade(NamedTuple):
    """The vectors of one array that a tile could make in the other way."""

    root: Value
    vectors: int  # in a stretch of straight code
    runs: float  # of that stretch in a tile
    window: int  # scalars that one load would replace; or 0 for pairs
    most: int  # of them that can change
    each: Work  # what that changes, for one

    def registers(self, changed: float) -> float:
        """For the windows, and the picks of all their lanes but the first."""
        return changed / self.window + self.window - 1 if self.window and changed else 0

    def percent(self, changed: int) -> int:
        share = changed / self.vectors
        return max(round(100 * (1 - share if self.window else share)), 1)

    def changed(self, percent: int) -> int:
        unit, share = self.window or 1, 1 - percent / 100 if self.window else percent / 100
        return min(round(self.vectors * share / unit) * unit, self.most)

    def amounts(self) -> range:
        unit = self.window or 1
        step = unit * max(self.vectors // _STEPS // unit, 1)
        return range(step, self.most + 1, step)


def has_spare_permutes(cpu: Cpu, size: int) -> bool:
    """Whether a permute of that many bytes can run beside all the FMAs."""
    permute = cpu.timing(Kind.PERMUTE, size)
    return permute.slots == 1 and not set(permute.ports) <= set(cpu.timing(Kind.FMA, size).ports)


def change_of(target: Target, element: Type, width: int, window: int, *, folded: bool) -> Work:
    """For one scalar that comes from a window, or without one for a pair that is blended."""
    work, size = Work(), width * element.size
    if window:
        work.add((Kind.PERMUTE,), size)
        work.include(access_work(target, element, 1, 1, False), -1)
        work.include(access_work(target, element, window, window, False), 1 / window)
        work.folded -= folded
    else:
        work.add((Kind.PERMUTE,), size, -1)
        work.add((Kind.LOAD, Kind.LOAD, Kind.LOGIC), size)
        work.folded += 1
    return work


def best_amount(trade: Trade, work: Work, cpu: Cpu, latency: float, registers: float) -> int:
    """How many vectors to change, with so many registers to spare."""
    best, least = 0, core_cycles(cost(work, cpu, latency).bounds.values(), cpu) * _LEAST_GAIN
    for amount in trade.amounts():
        if trade.registers(amount) > registers:
            break
        trial = Work()
        trial.include(work)
        trial.include(trade.each, amount * trade.runs)
        cycles = core_cycles(cost(trial, cpu, latency).bounds.values(), cpu)
        if cycles >= least:
            break
        best, least = amount, cycles
    return best
