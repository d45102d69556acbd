"""Measures each recorded function, and judges them together."""

import gc
import time
import warnings
from contextlib import contextmanager
from dataclasses import dataclass
from importlib.util import find_spec
from statistics import median

import fmatic.numba
from benchmarks.libraries.comparing import difference, outcome, repeating
from benchmarks.libraries.recording import Recorder
from benchmarks.results import PYTHON, Measure, Result, Target, Verdict
from fmatic.cli.timing import best_times


@dataclass(frozen=True)
class Failed:
    name: str
    cause: str

    def __str__(self):
        return f"{self.name:<28} FAILED: {self.cause}"


@dataclass(frozen=True)
class Targets:
    """The speeds are of the functions that give Numba's answer."""

    share = 0.95
    speed = Target(Measure("Numba", PYTHON.of), 2.5, 0.9)
    first_call = Target(Measure("Numba, in the first call", lambda r: r.first_call), least=1)

    def verdicts(self, results):
        right = [result for result in results if isinstance(result, Result)]
        if right:
            share, middle = len(right) / len(results), median(map(PYTHON.of, right))
            figure = f"{len(right)} ({share:.1%}) give Numba's answer, at a median {middle:.2f}×"
            yield Verdict(f"{figure} its speed", f"{self.share:.0%}", share >= self.share)
            yield from self.speed.verdicts(right)
            yield from self.first_call.verdicts(right)


PORTING_TARGETS = [Targets()]


def measure_libraries(workloads, settings):
    if "numba" not in settings.peers:
        return
    if missing := [library for library in workloads if not find_spec(library)]:
        print(f"  not installed, so left out: {', '.join(missing)}")
    for library in [name for name in workloads if name not in missing][: settings.quick or None]:
        recorder = Recorder()
        recorder.record(library, workloads[library])
        for name, sample in recorder.named().items():
            with warnings.catch_warnings(action="ignore"):
                yield _measured(name, sample, recorder, settings)


def _measured(name, sample, recorder, settings):
    import numba

    try:
        first, ours, answer = _first_call(sample, fmatic.numba)
    except Exception as error:
        return Failed(name, str(error).partition("\n")[0].rpartition("error: ")[2])
    if cause := difference(answer, outcome(sample.compiled, sample)):
        return Failed(name, cause)

    def numbas_first():
        with _uncompiled(recorder.decorated):
            return _first_call(sample, numba)[0]

    sides = {"fmatic": repeating(ours, sample), "numba": repeating(sample.compiled, sample)}
    times = best_times(sides, settings.seconds)
    ratio = settings.record.get(f"compiling {name}", numbas_first) / first
    return Result(name, times.pop("fmatic"), times, first_call=ratio)


def _first_call(sample, compiler):
    """Its time on the CPU, the function, and the outcome."""
    gc.collect()  # so that neither pays to sweep up after the other
    start = time.process_time()
    function = sample.decorated.under(compiler)
    answer = outcome(function, sample)
    return time.process_time() - start, function, answer


@contextmanager
def _uncompiled(functions):
    """Makes Numba compile them again where they are called, as it would in a new process."""
    from numba.core.caching import NullCache

    states = {f: (f.overloads, f._cache) for f in functions if getattr(f, "_can_compile", False)}
    for function in states:
        function.overloads, function._cache = {}, NullCache()
    try:
        yield
    finally:
        for function, (overloads, cache) in states.items():
            function.overloads, function._cache = {**function.overloads, **overloads}, cache
