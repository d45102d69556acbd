"""Autotuning: times the schedules that the model likes best, and keeps the fastest.

The nests are taken one at a time, the costliest first, each with the best steps found so far for
the others. The planner offers only steps that keep every rounding, so no result changes.
"""

from __future__ import annotations

import ctypes
import marshal
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from itertools import combinations
from math import inf
from time import perf_counter
from typing import Any, NamedTuple

import numpy as np

from fmatic.analysis.aliasing import Aliasing
from fmatic.ir import ops
from fmatic.ir.core import Symbol
from fmatic.ir.signature import Argument, ArrayType, Element, Program, evaluate
from fmatic.lock import LOCK
from fmatic.plan.schedule.script import Candidate, Chooser, Offer
from fmatic.plan.schedule.steps import Steps
from fmatic.runtime.arrays import Array, dtype_of, overlap
from fmatic.runtime.jit import cache
from fmatic.runtime.jit.compiling import planned_schedule
from fmatic.runtime.jit.frame import STATUS
from fmatic.runtime.jit.specialisation import Specialisation, Variant

_BUDGET = 2.0  # seconds, after which no further schedule is compiled
_LONGEST_CALL = _BUDGET / 8  # that leaves time to compare a few
_CANDIDATES = 16  # of one nest; the fastest is seldom further down the model's list
_HOPELESS = 3.0  # times the best price, beyond which the model is not that wrong
_LEAST_SHARE = 0.05  # of the costliest nest's cycles, for another to be worth timing
_GAIN = 0.98  # of the time so far, that other steps must stay under, so that noise picks none
_RACE_SECONDS = 0.004  # for each schedule: long against a neighbour's bursts
_ROUNDS = 3  # at least
_PAGE = 4096  # bytes, within which a copy lies where its original does
_SAMPLE_BYTES = 128 << 10  # of made-up arguments, at least, where their sizes are free


class Finding(NamedTuple):
    """What tuning one variant came to."""

    words: str
    schedule: str = ""


class Tuner:
    """Tunes each variant after the first call that it serves, unless the cache knows the winner."""

    def __init__(self, code: Specialisation) -> None:
        self._code = code
        self.findings: dict[bool, Finding] = {}  # by whether the variant may use threads
        self._retired: list[Variant] = []  # which another thread may still be running

    def recalled(self, threaded: bool) -> str:
        """The schedule that an earlier process found, if any."""
        if cache.folder() and (stored := cache.fetch(self._key(threaded))):
            self.findings[threaded] = Finding(*marshal.loads(stored))
        return self.findings[threaded].schedule if threaded in self.findings else ""

    def _key(self, threaded: bool) -> bytes:
        code = self._code
        recipe = "tuned", code.signature, code.options, threaded
        return cache.key_of(code.program.module, code.target, recipe)

    def is_due(self, sizes: Mapping[str, int]) -> bool:
        self._code.variant(sizes)
        return self._code.is_threaded(sizes) not in self.findings

    @contextmanager
    def after_call(self, values: Sequence[Any], sizes: Mapping[str, int]) -> Iterator[None]:
        """The call comes first, so that one that is too long to tune is not made twice."""
        bench = self._bench(values, sizes) if self.is_due(sizes) else None
        start = perf_counter()
        yield
        if bench is not None:
            self._tune(bench, sizes, perf_counter() - start)

    def ahead_of_calls(self, values: Sequence[Any] | None) -> None:
        """Without `values` it makes some up, where any are as good as any other."""
        code = self._code
        values = _made_up(code.program) if values is None else values
        if values is not None and self.is_due(sizes := code.bind(values)):
            bench = self._bench(values, sizes)
            seconds = 0.0 if isinstance(bench, str) else bench.time(code.variant(sizes))
            if seconds < inf:  # or else a call with better values will do it
                self._tune(bench, sizes, seconds)

    def _bench(self, values: Sequence[Any], sizes: Mapping[str, int]) -> _Bench | str:
        """Or else why there can be none."""
        if not _keeps_to_its_arguments(self._code.program):
            return "it calls outside code, or writes through a pointer that is no argument"
        pairs = zip(self._code.frame.values, values, strict=False)
        arrays = [(argument.written, x) for argument, x in pairs if isinstance(x, np.ndarray)]
        if any((a or b) and overlap(x, y) for (a, x), (b, y) in combinations(arrays, 2)):
            return "its arguments overlap"
        try:
            return _Bench(self._code, values, sizes)
        except MemoryError:
            return "there is no memory for copies of its arguments"

    def _tune(self, bench: _Bench | str, sizes: Mapping[str, int], seconds: float) -> None:
        code, threaded = self._code, self._code.is_threaded(sizes)
        if isinstance(bench, str) or seconds > _LONGEST_CALL:
            reason = bench if isinstance(bench, str) else f"a call takes over {_LONGEST_CALL} s"
            self.findings[threaded] = Finding(f"not tuned: {reason}")
            return
        self._retired.append(code.variant(sizes))
        finding = _Search(code, bench, code.variant(sizes), threaded).run(seconds)
        with LOCK:
            code.reschedule(finding.schedule, threaded)
            self.findings[threaded] = finding
            if cache.folder():
                cache.keep(self._key(threaded), marshal.dumps(tuple(finding)))


class _Bench:
    """One call's arguments, with copies in place of those that it writes."""

    def __init__(self, code: Specialisation, given: Sequence[Any], sizes: Mapping[str, int]):
        values = [*given]
        self._pristine: list[tuple[Array, Array]] = []
        for index, (argument, value) in enumerate(zip(code.frame.values, given, strict=False)):
            if argument.written and isinstance(value, np.ndarray):
                values[index] = _laid_out_like(value)
                if index < len(code.signature.arguments):  # and so perhaps read too
                    self._pristine.append((values[index], value.copy("K")))
        self._values, self._slots = code.packed(values, sizes)

    def time(self, variant: Variant) -> float:
        for copy, original in self._pristine:
            np.copyto(copy, original)
        base, start = ctypes.addressof(self._slots), perf_counter()
        variant.thunk(base, base + 8 * STATUS)
        seconds, status, self._slots[STATUS] = perf_counter() - start, self._slots[STATUS], 0
        return inf if status else seconds

    def race(self, variants: Sequence[Variant], deadline: float) -> list[float]:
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


class _Search:
    def __init__(self, code: Specialisation, bench: _Bench, usual: Variant, threaded: bool):
        self.code = code
        self.bench = bench
        self.threaded = threaded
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
        return Finding(f"{timed} timed; {found}", self._planned(_taking(self.chosen)))

    def _planned(self, chooser: Chooser) -> str:
        code = self.code
        options = replace(code.options, schedule=chooser)
        return planned_schedule(code.program, code.target, options, threaded=self.threaded)

    def _offers(self, done: set[str]) -> dict[str, Sequence[Candidate]]:
        """For each nest that has not had its turn, under the steps chosen so far."""
        offers = {}

        def note(offer: Offer) -> Steps | None:
            if offer.nest not in done and perf_counter() < self.deadline - _BUDGET / 2:
                offers[offer.nest] = offer.candidates()
            return self.chosen.get(offer.nest)

        self._planned(note)
        return {nest: candidates for nest, candidates in offers.items() if candidates}

    def _improves(self, nest: str, candidates: Sequence[Candidate], seconds: float) -> bool:
        kept = {name: x for name, x in self.chosen.items() if not name.startswith(f"{nest}.")}
        trials = [(self.chosen, self.fastest)]
        for candidate in candidates:
            if perf_counter() + _ROUNDS * seconds * len(trials) < self.deadline:
                chosen = kept | {nest: candidate.steps}
                trials.append((chosen, self.code.built(_taking(chosen), self.threaded)))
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


def _keeps_to_its_arguments(program: Program) -> bool:
    """Whether running it again on copies leaves no trace."""
    functions = program.module.functions
    for function in functions.values():
        aliasing = Aliasing(function)
        for op in function.body.walk():
            if op.code.effect is ops.Effect.WRITE:
                origin = aliasing.origin(aliasing.forms.access(op).root)
                if origin.opaque or op.attr.volatile:
                    return False
            elif op.code.effect is ops.Effect.CALL:
                callee = op.operands[0] if op.code is ops.CALL else None
                if not (isinstance(callee, Symbol) and callee.name in functions):
                    return False
    return True


def _laid_out_like(array: Array) -> Array:
    """With the same strides, which the code may have compiled in, and the same alignment."""
    low, high = np.lib.array_utils.byte_bounds(array)
    memory = np.empty(high - low + _PAGE, np.uint8)
    offset = (low - memory.ctypes.data) % _PAGE + array.ctypes.data - low
    return np.ndarray(array.shape, array.dtype, memory, offset, array.strides)


def _made_up(program: Program) -> list[Any] | None:
    """Ones for every argument; or None, where their values might steer the code."""
    arguments, names = program.signature.arguments, program.signature.names
    codes = {
        op.code for function in program.module.functions.values() for op in function.body.walk()
    }
    if not codes.isdisjoint((ops.LOOP, ops.IF, ops.CHECK)) or not all(
        map(_is_plain_data, arguments)
    ):
        return None

    def ones(type: ArrayType | Element, extent: int) -> Any:
        if isinstance(type, Element):
            return dtype_of(type).type(1)
        shape = [evaluate(size, dict.fromkeys(names, extent)) for size in type.shape]
        return np.ones(shape, dtype_of(type.element))

    for power in range(4, _SAMPLE_BYTES.bit_length()):
        values = [ones(argument.type, 1 << power) for argument in arguments]
        if not names or sum([value.nbytes for value in values]) >= _SAMPLE_BYTES:
            break
    return values


def _is_plain_data(argument: Argument) -> bool:
    if isinstance(type := argument.type, Element):
        return type.part.is_float
    return type.element.part.is_float and not type.strides and not argument.bare
