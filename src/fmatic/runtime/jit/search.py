"""The search of autotuning, for any device: which schedules are timed, and which one is kept.

The nests are taken one at a time, the costliest first, each with the best steps found so far for
the others. The planner offers only steps that keep every rounding, so no result changes.
"""

from __future__ import annotations

import marshal
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from math import inf
from time import perf_counter
from typing import Generic, NamedTuple, TypeVar

from fmatic.ir.signature import Program
from fmatic.machine.target import Target
from fmatic.plan.schedule.script import Candidate, Chooser, Offer
from fmatic.plan.schedule.steps import Steps
from fmatic.runtime.jit import cache

_BUDGET = 2.0  # seconds, after which no further schedule is compiled
_LONGEST_CALL = _BUDGET / 8  # that leaves time to compare a few
_CANDIDATES = 16  # of one nest; the fastest is seldom further down the model's list
_HOPELESS = 3.0  # times the best price, beyond which the model is not that wrong
_LEAST_SHARE = 0.05  # of the costliest nest's cycles, for another to be worth timing
_GAIN = 0.98  # of the time so far, that other steps must stay under, so that noise picks none
_RACE_SECONDS = 0.004  # for each schedule: long against a neighbour's bursts
_ROUNDS = 3  # at least

V = TypeVar("V")  # code that is ready to run


class Finding(NamedTuple):
    """What tuning one variant came to."""

    words: str
    schedule: str = ""


def recall(program: Program, target: Target, recipe: object) -> Finding | None:
    """What an earlier process found. `recipe` prints as whatever else decides the code."""
    stored = cache.fetch(_key(program, target, recipe)) if cache.folder() else None
    return Finding(*marshal.loads(stored)) if stored else None


def remember(program: Program, target: Target, recipe: object, finding: Finding) -> None:
    if finding.schedule and cache.folder():
        cache.keep(_key(program, target, recipe), marshal.dumps(tuple(finding)))


def _key(program: Program, target: Target, recipe: object) -> bytes:
    return cache.key_of(program.module, target, ("tuned", program.signature, recipe))


class Bench(ABC, Generic[V]):
    """One call's arguments on one device, with copies in place of those that it writes."""

    @abstractmethod
    def planned(self, chooser: Chooser) -> str:
        """The schedule that the planner comes to."""

    @abstractmethod
    def built(self, chooser: Chooser) -> V: ...

    @abstractmethod
    def time(self, variant: V) -> float:
        """Of one call, in seconds. Infinite if it fails."""

    def search(self, usual: V, seconds: float) -> Finding:
        """`usual` has the planner's own schedule, and takes about `seconds`."""
        if seconds > _LONGEST_CALL:
            return Finding(f"not tuned: a call takes over {_LONGEST_CALL} s")
        return _Search(self, usual).run(seconds)

    def race(self, variants: Sequence[V], deadline: float) -> list[float]:
        """The least time of each, taken in turns, since the machine's speed drifts."""
        best, rounds = [inf] * len(variants), 0
        end = perf_counter() + _RACE_SECONDS * len(variants)
        while (now := perf_counter()) < end or not rounds or (rounds < _ROUNDS and now < deadline):
            for number, variant in enumerate(variants):
                start = perf_counter()
                best[number] = min(best[number], self.time(variant))
                # The first run of a turn brings the code and its branches back to mind.
                while perf_counter() - start < _RACE_SECONDS / (8 * _ROUNDS):
                    best[number] = min(best[number], self.time(variant))
            rounds += 1
        return best


class _Search(Generic[V]):
    def __init__(self, bench: Bench[V], usual: V) -> None:
        self.bench = bench
        self.usual = self.fastest = usual
        self.chosen: dict[str, Steps] = {}
        self.tried = 1
        self.deadline = perf_counter() + _BUDGET

    def run(self, seconds: float) -> Finding:
        """`seconds` is about how long a call takes."""
        done: set[str] = set()
        offers = self._offers(done)
        least = _LEAST_SHARE * max([each[0].cycles for each in offers.values()], default=0.0)
        while offers and perf_counter() < self.deadline:
            nest = max(offers, key=lambda name: (offers[name][0].cycles, -len(name)))
            first, *others = offers.pop(nest)
            done.add(nest)
            others = [x for x in others[:_CANDIDATES] if x.cycles <= _HOPELESS * first.cycles]
            if first.cycles >= least and self._improves(nest, others, seconds):
                done = {name for name in done if not name.startswith(f"{nest}.")}
                offers = self._offers(done)
        usual, best = self.bench.race([self.usual, self.fastest], self.deadline)
        timed = f"{self.tried} schedules were" if self.tried > 1 else "no other schedule was"
        if not self.chosen or best > _GAIN * usual:
            self.chosen, found = {}, f"the planner's own is kept, and takes {_micros(usual)}"
        else:
            found = f"the fastest takes {_micros(best)}, and the planner's own {_micros(usual)}"
        return Finding(f"{timed} timed; {found}", self.bench.planned(_taking(self.chosen)))

    def _offers(self, done: set[str]) -> dict[str, Sequence[Candidate]]:
        """For each nest that has not had its turn, under the steps chosen so far."""
        offers = {}

        def note(offer: Offer) -> Steps | None:
            if offer.nest not in done and perf_counter() < self.deadline - _BUDGET / 2:
                offers[offer.nest] = offer.candidates()
            return self.chosen.get(offer.nest)

        self.bench.planned(note)
        return {nest: candidates for nest, candidates in offers.items() if candidates}

    def _improves(self, nest: str, candidates: Sequence[Candidate], seconds: float) -> bool:
        kept = {name: x for name, x in self.chosen.items() if not name.startswith(f"{nest}.")}
        trials = [(self.chosen, self.fastest)]
        for candidate in candidates:
            if perf_counter() + _ROUNDS * seconds * len(trials) < self.deadline:
                chosen = kept | {nest: candidate.steps}
                trials.append((chosen, self.bench.built(_taking(chosen))))
        if len(trials) == 1:
            return False
        self.tried += len(trials) - 1
        times = self.bench.race([variant for _, variant in trials], self.deadline)
        if min(times) > _GAIN * times[0]:
            return False
        self.chosen, self.fastest = trials[times.index(min(times))]
        return True


def _taking(chosen: Mapping[str, Steps]) -> Chooser:
    return lambda offer: chosen.get(offer.nest)


def _micros(seconds: float) -> str:
    return f"{seconds * 1e6:,.{2 if seconds < 1e-4 else 0}f} µs"
