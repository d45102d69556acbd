"""What a flag or a layout would gain, found by compiling with it and comparing predictions."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import NamedTuple

from fmatic.ir import ops
from fmatic.ir.errors import Location
from fmatic.ir.signature import Program
from fmatic.report.prediction import Part, Prediction
from fmatic.report.wording import bound_words

_LEAST_GAIN = 1.15  # the model cannot be trusted with less
SUMS = {ops.FADD, ops.FSUB, ops.FMA, ops.FMULADD}


class Variant(NamedTuple):
    """Another way to compile the same source."""

    change: str  # in words that "would make it faster" can follow
    program: Callable[[], Program | None]
    includes: frozenset[str] = frozenset()  # the flags that it adds


class Gain(NamedTuple):
    change: str
    factor: float  # for the whole call
    cause: str  # what holds back the part that gains most
    location: Location | None

    def __str__(self) -> str:
        factor = f"{self.factor:.{1 if self.factor < 5 else 0}f}"
        return f"{self.cause}; {self.change} would make the call {factor}× faster"


def find_gains(base: Prediction, variants: Iterable[Variant]) -> list[Gain]:
    """Largest first. Several flags are offered only where they beat any fewer of them."""
    gains: list[tuple[Variant, Gain]] = []
    for variant in variants if base.cycles else ():
        program = variant.program()
        if program is None:
            continue
        other = Prediction(program, base.target)
        factor = base.cycles / (other.cycles or base.cycles)
        fewer = [gain.factor for v, gain in gains if v.includes and v.includes < variant.includes]
        if factor >= _LEAST_GAIN * max(fewer, default=1):
            cause, location = _cause(_most_improved(base, other))
            gains.append((variant, Gain(variant.change, factor, cause, location)))
    return sorted([gain for _, gain in gains], key=lambda gain: -gain.factor)


def _most_improved(base: Prediction, other: Prediction) -> Part:
    after = {(part.title, part.location): part.cycles for part in other.parts}
    return max(base.parts, key=lambda part: part.cycles - after.get((part.title, part.location), 0))


def _cause(part: Part) -> tuple[str, Location | None]:
    code = part.busiest
    if part.bottleneck == "recurrence" and code and code.chain:
        last = code.chain[0]
        what = "sum" if all(op.code in SUMS for op in code.chain) else "value"
        cause = f"this {what} is a {part.recurrence:.3g}-cycle recurrence"
        return cause, last.location or part.location
    what = f"the {part.title}" if part.is_loop else "the code"
    verb = "are" if what.startswith("the loops") else "is"
    return f"{what} {verb} bound by {bound_words(part.bottleneck)}", part.location
