"""The geometry of a roofline chart: flops a cycle against flops a byte, both logarithmic."""

from __future__ import annotations

from math import atan2, ceil, degrees, floor, log2
from typing import NamedTuple

from fmatic.machine.cost import level_holding
from fmatic.report.prediction import Prediction

_LEFT, _RIGHT, _TOP, _BOTTOM = 50, 392, 22, 216  # of the plot, in a picture of 400 × 256
_MOST_TICKS = 7


class Point(NamedTuple):
    x: float
    y: float


class Slope(NamedTuple):
    name: str
    start: Point
    end: Point  # where it meets the peak
    holds_data: bool


class Roofline:
    """Needs a prediction with flops, and some bytes."""

    left, right, top, bottom = _LEFT, _RIGHT, _TOP, _BOTTOM

    def __init__(self, prediction: Prediction) -> None:
        cpu = prediction.target.cpu
        flops = sum([part.flops for part in prediction.parts])
        self.peak = flops / sum([part.peak_cycles for part in prediction.parts])
        self.unit = "of the arrays" if prediction.footprint else "loaded or stored"
        size = prediction.footprint or prediction.census.moved
        self.intensity, self.rate = flops / size, flops / prediction.cycles
        knees = [self.peak / level.bytes_per_cycle for level in cpu.levels]
        across = [log2(x) for x in (*knees, self.intensity)]
        self._xs = floor(min(across)) - 2, ceil(max(across)) + 1
        lowest = min(self.rate, 2.0 ** self._xs[0] * cpu.levels[0].bytes_per_cycle / 8)
        self._ys = floor(log2(lowest) - 0.5), log2(max(self.peak, self.rate)) + 0.25
        self.call = self._at(self.intensity, self.rate)
        self.ridge = self._at(min(knees), self.peak)
        nearest = level_holding(prediction.footprint, cpu)
        self.slopes = []
        for level, knee in zip(cpu.levels, knees, strict=True):
            first = max(2.0 ** self._xs[0], 2.0 ** self._ys[0] / level.bytes_per_cycle)
            ends = self._at(first, first * level.bytes_per_cycle), self._at(knee, self.peak)
            self.slopes.append(Slope(level.name, *ends, level is nearest))
        low, high = self._at(1, 1), self._at(2, 2)
        self.angle = round(degrees(atan2(high.y - low.y, high.x - low.x)), 1)
        self.x_ticks = [(self._at(n, 1).x, _label(n)) for n in _ticks(*self._xs)]
        self.y_ticks = [(self._at(1, n).y, _label(n)) for n in _ticks(*self._ys)]

    def _at(self, intensity: float, rate: float) -> Point:
        (x0, x1), (y0, y1) = self._xs, self._ys
        x = _LEFT + (_RIGHT - _LEFT) * (log2(intensity) - x0) / (x1 - x0)
        y = _BOTTOM + (_TOP - _BOTTOM) * (log2(rate) - y0) / (y1 - y0)
        return Point(round(x, 1), round(y, 1))


def _ticks(low: int, high: float) -> list[float]:
    step = ceil((high - low + 1) / _MOST_TICKS)
    return [2.0**power for power in range(low, ceil(high)) if power % step == 0]


def _label(power_of_two: float) -> str:
    return f"{power_of_two:.0f}" if power_of_two >= 1 else f"1/{1 / power_of_two:.0f}"
