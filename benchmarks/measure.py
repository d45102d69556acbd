"""Measures rows: how long each takes to run, and to compile."""

import gc
import json
import time
from dataclasses import dataclass

import numpy as np

from benchmarks import probes
from benchmarks.peers import PEERS, numba_function, side_of
from benchmarks.problem import BUILD, check
from benchmarks.results import Result
from fmatic.cli.timing import best_times
from fmatic.runtime.platform.host import host_target


class Record:
    """The latest time of everything but fmatic, kept between runs."""

    def __init__(self, reuse):
        self.path = BUILD / f"times-{host_target().name}.json"
        self.values = json.loads(self.path.read_text()) if self.path.exists() else {}
        self.usable = set(self.values) if reuse else set()

    def has(self, key):
        return key in self.usable

    def put(self, key, value):
        self.values[key] = value
        self.usable.add(key)
        BUILD.mkdir(parents=True, exist_ok=True)
        self.path.write_text(json.dumps(self.values))

    def get(self, key, measure):
        if not self.has(key):
            self.put(key, measure())
        return self.values[key]


@dataclass(frozen=True)
class Settings:
    peers: list[str]
    seconds: float  # spent on each side of a row
    quick: bool
    seed: int
    record: Record
    reuse: bool


def measure_running(row, settings):
    problem, record = row.build(row.footprint), settings.record
    keys = {peer: f"{row.name} {peer}" for peer in settings.peers}
    fresh = [peer for peer, key in keys.items() if not (settings.reuse and record.has(key))]
    sides = {("fmatic", 0): side_of(problem.fmatic(), problem.out)}
    for peer in fresh:
        sides |= {(peer, n): side for n, side in enumerate(PEERS[peer].sides(problem))}
    expected = problem.formula(np, *problem.inputs)
    for (peer, _), side in sides.items():
        check(f"{row.name}: {peer}", side.answer(), expected)
    times = best_times({key: side.repeat for key, side in sides.items()}, settings.seconds)
    for peer in fresh:
        record.put(keys[peer], min((t for key, t in times.items() if key[0] == peer), default=None))

    peak = record.get("peak", probes.peak_flops) * 8 / problem.out.real.itemsize
    bandwidth = record.get(f"bandwidth {row.footprint}", lambda: probes.bandwidth(row.footprint))
    at_peak = problem.flops / peak
    peers = {peer: record.values[key] for peer, key in keys.items() if record.values[key]}
    bound = max(at_peak, problem.bytes / bandwidth)
    return Result(row.name, times["fmatic", 0], peers, at_peak, bound)


def measure_compiling(row, settings):
    """The first call of each, once both compilers have been imported and used."""
    problem = row.build(row.footprint)

    def first_call(call):
        gc.collect()  # so that neither pays to sweep up after the other
        start = time.perf_counter()
        call()
        return time.perf_counter() - start

    def numba():
        function = numba_function(problem.numba[0], problem.fastmath, cached=False)
        return first_call(lambda: function(*problem.inputs, problem.out))

    seconds = first_call(problem.fmatic())
    check(row.name, problem.out, problem.formula(np, *problem.inputs))
    if "numba" not in settings.peers:
        return Result(row.name, seconds, {})
    return Result(row.name, seconds, {"numba": settings.record.get(f"compiling {row.name}", numba)})
