"""Resources work side by side, but never perfectly. This is how their bounds add up to a time."""

from __future__ import annotations

from collections.abc import Iterable

from fmatic.machine.cpu import Cpu

WAITING_SHARE = 0.4  # of the CPU's window: the instructions that can wait for their operands
LOOP_EXIT = 1.0  # cycles
FEW_TRIPS = 3  # of a loop, over which a hoisted shuffle does not repay being spilled
_MEMORY_NORM = 4.2  # as `Sharing.norm`, for the core beside memory


def core_cycles(bounds: Iterable[float], cpu: Cpu) -> float:
    """Past the largest three, bounds mostly count the same ports again."""
    return _together(sorted(bounds)[-3:], cpu.sharing.norm)


def with_memory(core: float, levels: Iterable[float]) -> float:
    return _together([core, max(levels, default=0.0)], _MEMORY_NORM)


def _together(bounds: list[float], norm: float) -> float:
    most = max(bounds, default=0.0) or 1.0  # a deep nest's cycles would overflow as they stand
    return float(most * sum([(bound / most) ** norm for bound in bounds]) ** (1 / norm))
