"""Times several ways of doing one job, fairly: in alternation, keeping each one's best."""

from __future__ import annotations

import time
import timeit
from collections.abc import Callable, Mapping

Repeater = Callable[[int], float]  # does the job that many times, and gives the seconds taken

SAMPLE_SECONDS = 4e-4  # long against the clock's cost, short against a neighbour's bursts
LEAST_ROUNDS = 3


def repeater(function: Callable[..., object], /, *args: object, **kwargs: object) -> Repeater:
    """Repeats the call as a user would write it, with no wrapper in between."""
    values = {f"a{position}": arg for position, arg in enumerate(args)}
    spelt = [*values, *(f"{name}=k_{name}" for name in kwargs)]
    values |= {f"k_{name}": value for name, value in kwargs.items()}
    return timeit.Timer(f"f({', '.join(spelt)})", globals={"f": function, **values}).timeit


def best_times(sides: Mapping[str, Repeater], seconds: float = 0.1) -> dict[str, float]:
    """Each side's least time for the job, after about `seconds` for each."""
    counts = {name: _sample_size(side) for name, side in sides.items()}
    best = dict.fromkeys(sides, float("inf"))
    deadline = time.perf_counter() + seconds * len(sides)
    rounds = 0
    while rounds < LEAST_ROUNDS or time.perf_counter() < deadline:
        for name, side in sides.items():
            best[name] = min(best[name], side(counts[name]) / counts[name])
        rounds += 1
    return best


def _sample_size(side: Repeater) -> int:
    side(1)  # which may compile
    count = 1
    while (taken := side(count)) < SAMPLE_SECONDS / 4:
        count *= 4
    return max(1, round(count * SAMPLE_SECONDS / taken))


def spelt_duration(seconds: float) -> str:
    unit, scale = next(
        (pair for pair in (("s", 1.0), ("ms", 1e-3), ("µs", 1e-6)) if seconds >= pair[1]),
        ("ns", 1e-9),
    )
    value = seconds / scale
    return f"{value:.{(value < 10) + (value < 100)}f} {unit}"
