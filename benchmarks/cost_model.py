"""The cost model against the clock: its cycles for a call, and its choice among plans."""

from dataclasses import dataclass
from functools import partial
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
    """The most that one of `Trial`'s properties may be, in all but `misses` of the rows."""

    field: str
    most: float
    misses: float = 0  # as a share

    def verdicts(self, trials):
        sizes = {trial.name: abs(getattr(trial, self.field)) for trial in trials}
        middle, worst = median(sizes.values()), max(sizes, key=sizes.get)
        within = sum(size <= self.most for size in sizes.values())
        wanted = len(sizes) - int(self.misses * len(sizes))
        yield Verdict(
            f"{self.field}: median {middle:.1%}, worst {sizes[worst]:.0%} ({worst}), {within} of"
            f" {len(sizes)} rows within {self.most:.0%}",
            f"{wanted} rows",
            bool(within >= wanted),
        )


MODEL_TARGETS = [
    Tolerance("error", 0.15, misses=0.5),
    Tolerance("regret", 0.05, misses=0.05),
    Tolerance("regret", 0.15),
]


def compiled_calls(problem, tune):
    """The planner's choice and its rivals, with every extent compiled in for the prediction."""
    call, known = problem.fmatic(), {}
    source, *args = call.args if call.function is fm.einsum else (call.function, *call.args)

    def choose(rival, offer):
        if "." in offer.nest or offer.nest not in known:  # an inner nest depends on the rival
            known[offer.nest] = offer.candidates()
        return known[offer.nest][rival % len(known[offer.nest])].steps

    functions = [fm.compile(source, *args, tune=tune)]
    for rival in range(1, RIVALS + 1):
        with by_default(Options(schedule=partial(choose, rival))):
            functions.append(fm.compile(source, *args))
    return [Call(function, args, call.kwargs) for function in functions]


def measure_model(row, settings, tune=False):
    problem = row.build(row.footprint)
    calls = compiled_calls(problem, tune)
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
