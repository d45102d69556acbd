"""Measurements, the targets that they are held to, and how both are printed."""

from collections.abc import Callable
from dataclasses import dataclass
from statistics import geometric_mean, median

from benchmarks.peers import PEERS
from fmatic.cli.timing import spelt_duration


@dataclass(frozen=True)
class Result:
    """Times in seconds."""

    name: str
    fmatic: float
    peers: dict[str, float]
    at_peak: float | None = None  # of the arithmetic alone
    bound: float | None = None
    first_call: float | None = None  # the peer's time for it, over fmatic's

    def fastest(self, native):
        """The fastest peer of one kind, or None."""
        names = [name for name in self.peers if (name in PEERS and PEERS[name].is_native) == native]
        return min(names, key=self.peers.get, default=None)

    def ratio(self, seconds):
        return seconds and seconds / self.fmatic

    def __str__(self):
        cells = [f"{self.name:<28} {spelt_duration(self.fmatic):>8}"]
        for peer in filter(None, (self.fastest(False), self.fastest(True))):
            cells.append(f"{self.ratio(self.peers[peer]):6.2f}× {peer:<6}")
        if self.bound:
            cells.append(
                f"{self.ratio(self.bound):4.0%} of bound {self.ratio(self.at_peak):4.0%} of peak"
            )
        if self.first_call:
            cells.append(f"{self.first_call:5.1f}× in the first call")
        times = ", ".join(f"{name} {spelt_duration(time)}" for name, time in self.peers.items())
        return "  ".join([*cells, f"({times})"] if times else cells)


@dataclass(frozen=True)
class Measure:
    words: str
    of: Callable[[Result], float | None]


PYTHON = Measure("the fastest Python peer", lambda r: r.ratio(r.peers.get(r.fastest(False))))
NATIVE = Measure("the fastest native peer", lambda r: r.ratio(r.peers.get(r.fastest(True))))
ANY_PEER = Measure("the fastest other side", lambda r: r.ratio(min(r.peers.values(), default=None)))
PEAK = Measure("FMA peak", lambda r: r.ratio(r.at_peak))
BOUND = Measure("the bound", lambda r: r.ratio(r.bound))
XSMM = Measure("LIBXSMM", lambda r: r.ratio(r.peers.get("xsmm")))
AWAY_FROM_BOUND = Measure(
    "the fastest Python peer, in rows under 80% of their bound",
    lambda r: PYTHON.of(r) if r.ratio(r.bound) < 0.8 else None,
)


def of_row(name, words):
    return Measure(words, lambda result: PYTHON.of(result) if result.name == name else None)


@dataclass(frozen=True)
class Verdict:
    figure: str
    target: str
    is_met: bool

    def __str__(self):
        return f"{self.figure}; target {self.target}, {'met' if self.is_met else 'MISSED'}"


@dataclass(frozen=True)
class Target:
    """The least geometric mean, and the least for any one row."""

    measure: Measure
    mean: float | None = None
    least: float | None = None

    def ratios(self, results):
        return {r.name: ratio for r in results if (ratio := self.measure.of(r))}

    def summary(self, results):
        ratios = self.ratios(results).values()
        if len(ratios) < 2:
            return "".join(f"{ratio:.3g}× {self.measure.words}" for ratio in ratios)
        spread = f"median {median(ratios):.3g}×, least {min(ratios):.3g}×"
        return f"{geometric_mean(ratios):.3g}× {self.measure.words} ({spread})"

    def verdicts(self, results):
        if not (ratios := self.ratios(results)):
            return
        if self.mean:
            yield self._verdict("geometric mean", geometric_mean(ratios.values()), self.mean)
        if self.least:
            worst = min(ratios, key=ratios.get)
            yield self._verdict(f"least ({worst})", ratios[worst], self.least)

    def _verdict(self, what, ratio, target):
        figure = f"{what}: {ratio:.2f}× {self.measure.words}"
        return Verdict(figure, f"{target}×", bool(ratio >= target))
