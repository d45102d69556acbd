"""Resources work side by side, but never perfectly. This is how their bounds add up to a time."""

from __future__ import annotations

from collections.abc import Iterable

WAITING_SHARE = 0.4  # of the CPU's window: the instructions that can wait for their operands
LOOP_EXIT = 1.0  # cycles


def core_cycles(bounds: Iterable[float]) -> float:
    first, second = sorted([0.0, 0.0, *bounds])[:-3:-1]
    return first and first + 0.15 * second * (second / first) ** 2


def with_memory(core: float, levels: Iterable[float]) -> float:
    """The core works while data moves, but not quite all the time."""
    less, more = sorted([core, max(levels, default=0.0)])
    return more and more + 0.25 * less**2 / more
