"""Resources work side by side, but never perfectly. This is how their bounds add up to a time."""

from __future__ import annotations

from collections.abc import Iterable

WAITING_SHARE = 0.4  # of the CPU's window: the instructions that can wait for their operands
LOOP_EXIT = 1.0  # cycles
_NORM = 4.2  # fitted to timed plans: two equal bounds take 1.18 times as long as one


def core_cycles(bounds: Iterable[float]) -> float:
    """Past the largest three, bounds mostly count the same ports again."""
    return _together(sorted(bounds)[-3:])


def with_memory(core: float, levels: Iterable[float]) -> float:
    return _together([core, max(levels, default=0.0)])


def _together(bounds: list[float]) -> float:
    most = max(bounds, default=0.0) or 1.0  # a deep nest's cycles would overflow as they stand
    return float(most * sum([(bound / most) ** _NORM for bound in bounds]) ** (1 / _NORM))
