"""The cost model against the clock: its cycles for a call, and its choice among plans."""

from dataclasses import dataclass
from statistics import median

import numpy as np

import fmatic as fm
from benchmarks import probes
from benchmarks.peers import side_of
from benchmarks.problem import Call, check
from benchmarks.results import Verdict
from fmatic.cli.timing import best_times
from fmatic.pipeline.options import Options, by_default

RIVALS = 10


@dataclass(frozen=True)
class Trial:
    """In cycles."""

    name: str
    predicted: float
    measured: float
    best_rival: float
    rank: int  # that the planner gave that rival

    @property
    def error(self):
        return self.predicted / self.measured - 1

    @property
    def regret(self):
        return max(self.measured / self.best_rival - 1, 0)

    def __str__(self):
        return (
            f"{self.name:<28} {self.measured:>9,.0f} cycles, predicted {self.error:+5.0%};"
            f" {self.measured / self.best_rival:.2f}× the time of rival {self.rank}"
        )


@dataclass(frozen=True)
class Tolerance:
    """The most that the median of one of `Trial`'s properties may be, or else that of any row."""

    field: str
    most: float
    of_each: bool = False

    def verdicts(self, trials):
        sizes = {trial.name: abs(getattr(trial, self.field)) for trial in trials}
        middle, worst = median(sizes.values()), max(sizes, key=sizes.get)
        within = sum(size <= self.most for size in sizes.values())
        is_met = (sizes[worst] if self.of_each else middle) <= self.most
        yield Verdict(
            f"{self.field}: median {middle:.1%}, worst {sizes[worst]:.0%} ({worst}), {within} of"
            f" {len(sizes)} rows within {self.most:.0%}",
            f"{self.most:.0%} for {'every row' if self.of_each else 'the median'}",
            bool(is_met),
        )


def compiled_call(problem, rival):
    """The row's call with every extent compiled in, so that there is a prediction."""
    call = problem.fmatic()
    source, *args = call.args if call.function is fm.einsum else (call.function, *call.args)

    def choose(offer):
        candidates = offer.candidates()
        return candidates[rival % len(candidates)].steps

    with by_default(Options(schedule=choose)):
        return Call(fm.compile(source, *args), args, call.kwargs)


def measure_model(row, settings):
    problem = row.build(row.footprint)
    calls = [compiled_call(problem, rival) for rival in range(RIVALS + 1)]
    sides = {rival: side_of(call, problem.out) for rival, call in enumerate(calls)}
    expected = problem.formula(np, *problem.inputs)
    for rival, side in sides.items():
        check(f"{row.name}, plan {rival},", side.answer(), expected)
    # The clock's rate drifts, so it is timed in alternation with the plans.
    repeaters = {"clock": probes.clock(), **{rival: side.repeat for rival, side in sides.items()}}
    times = best_times(repeaters, settings.seconds)
    cycle = times.pop("clock") / probes.CLOCK_CYCLES
    measured, rank = times.pop(0), min(times, key=times.get)
    predicted = calls[0].function.explain().prediction.cycles
    return Trial(row.name, predicted, measured / cycle, times[rank] / cycle, rank)
