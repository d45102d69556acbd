"""What a benchmark row is: one job, written for each side."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from fmatic.ir.signature import Element

IN_CACHE = 256 << 10
IN_MEMORY = 200 << 20
BUILD = Path(__file__).parent.parent / "build" / "benchmarks"  # peers' code and times
RESULTS = BUILD / "results.json"  # of the latest whole run of each group

_random = np.random.default_rng(0)


@dataclass(frozen=True)
class Call:
    function: Callable
    args: Sequence
    kwargs: dict = field(default_factory=dict)

    def __call__(self):
        return self.function(*self.args, **self.kwargs)


@dataclass(frozen=True)
class Problem:
    """Every side leaves its answer in `out`, but for `formula`, which returns it."""

    inputs: Sequence[np.ndarray]
    out: np.ndarray
    flops: float
    fmatic: Callable[[], Call]  # with nothing compiled yet
    formula: Callable  # of an array library and the inputs: the right answer, and JAX's side
    numpy: Sequence[Call] = ()  # ways that may beat `formula`
    scipy: Sequence[Call] = ()  # each returns the answer
    # Source text. Each defines `kernel`, which takes the inputs and `out`.
    numba: Sequence[str] = ()
    c: Sequence[str] = ()
    xsmm: Sequence[str] = ()
    fastmath: bool = True

    @property
    def bytes(self):
        return sum(array.nbytes for array in (*self.inputs, self.out))


@dataclass(frozen=True)
class Row:
    name: str
    build: Callable[[int], Problem]  # of about that many bytes
    footprint: int = IN_CACHE


def random_array(element, *shape):
    """Values between -1 and 1."""
    dtype = np.dtype(Element[element].numpy_name)
    array = np.empty(shape, dtype)
    parts = array.reshape(-1).view(array.real.dtype)
    _random.random(dtype=parts.dtype, out=parts)
    parts *= 2
    parts -= 1
    return array


def check(name, result, expected, scale=0):
    """Stops the run at a wrong answer, whose time would mean nothing.

    `scale` is the size that the answer would have if its terms did not happen to cancel.
    """
    tolerance = 1000 * np.finfo(expected.dtype).eps * np.abs(expected).max(initial=scale)
    result = np.asarray(result)
    if result.shape != expected.shape or not np.abs(result - expected).max(initial=0) <= tolerance:
        raise SystemExit(f"{name} gave a wrong result")
