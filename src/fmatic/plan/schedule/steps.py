"""The steps that a schedule is made of, for CPUs and GPUs alike.

A step is a small record that names loops and arrays by words (see `names.py`), so it can be
printed, compared and replayed. Its text form follows from its fields:

    Split("j", 256, overlap=True)           split j 256 overlap
    Stage("arg1", at="j/256", pad=64)       stage arg1 at=j/256 pad=64
    Reorder(("j/256", "i", "j"))            reorder j/256, i, j

A field is a `str`, an `int`, a `bool` or a `tuple[str, ...]`. To add a step, declare it here with
`@step`, and follow "Adding a step" in docs/schedules.md.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import ClassVar, TypeVar, dataclass_transform


class Step:
    """All steps share these methods, since compiling a set for each would slow the first result."""

    verb: ClassVar[str]

    def __init__(self, *values: object, **named: object) -> None:
        names = type(self).__annotations__
        vars(self).update(zip(names, values, strict=False), **named)

    def _values(self) -> tuple[object, ...]:
        return type(self), *[getattr(self, name) for name in type(self).__annotations__]

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Step) and self._values() == other._values()

    def __hash__(self) -> int:
        return hash(self._values())

    def __repr__(self) -> str:
        return f"{type(self).__name__}{self._values()[1:]}"


class Restructuring(Step):
    """On a CPU, such a step leaves smaller nests inside plain loops.

    `restructure/outline.py` checks it, and `restructure/build.py` builds it. Steps of other kinds
    shape a register tile, and are read by `tiling.py`.
    """


Steps = tuple[Step, ...]
VERBS: dict[str, type[Step]] = {}
S = TypeVar("S", bound=Step)


class IllegalStepError(Exception):
    """A step that cannot be taken. Whoever knows where the step was written tells the user."""

    def __init__(self, step: Step | None, reason: str) -> None:
        super().__init__(reason)
        self.step = step
        self.reason = reason


def require(condition: object, step: Step | None, reason: str) -> None:
    if not condition:
        raise IllegalStepError(step, reason)


@dataclass_transform(frozen_default=True, field_specifiers=(field,))
def step(verb: str) -> Callable[[type[S]], type[S]]:
    def declare(cls: type[S]) -> type[S]:
        cls.verb = verb
        made = VERBS[verb] = dataclass(init=False, repr=False, eq=False)(cls)
        return made

    return declare


@step("keep")
class Keep(Step):
    """The loops stay as they are. Each loop inside them is a nest with steps of its own."""


@step("screen")
class Screen(Step):
    """`size` iterations are tested at once, and run only if one of them has an effect."""

    loop: str
    size: int


@step("split")
class Split(Restructuring):
    """Strip-mining: a new loop `LOOP/SIZE` goes over blocks, and `LOOP` over one block."""

    loop: str
    size: int
    overlap: bool = False  # the last block moves back, so that it is whole
    spread: bool = False  # a block's iterations lie as far apart as they can

    @property
    def blocks(self) -> str:
        return f"{self.loop}/{self.size}"


@step("reorder")
class Reorder(Step):
    """Loop interchange. The loops are named from the outermost in."""

    loops: tuple[str, ...]


@step("distribute")
class Distribute(Restructuring):
    """Loop fission: each nest in the body gets a copy of `loop` for itself."""

    loop: str


@step("stage")
class Stage(Restructuring):
    """The part of an array that one iteration of `at` uses goes through a buffer.

    That is packing for an operand, and shared memory on a GPU.
    """

    array: str
    at: str = ""  # or else the buffer is filled once, before all loops
    layout: tuple[str, ...] = ()  # the buffer's last and fastest axes; others keep their order
    pad: int = 0  # bytes between its rows
    only: int = 0  # which of the ways in which the nest indexes the array, counted from 1


@step("if_crowded")
class IfCrowded(Restructuring):
    """The other steps apply only in calls where the array's rows crowd a few sets of the cache."""

    array: str


@step("if_count")
class IfCount(Restructuring):
    """The other steps apply only in calls where the loop has so many iterations."""

    loop: str
    least: int
    most: int = 0  # or else any number


@step("stream")
class Stream(Restructuring):
    """What one iteration of `at` writes goes to a buffer, and from there past the caches."""

    array: str
    at: str


@step("vectorise")
class Vectorise(Step):
    """The iterations of these loops share vectors of `width` lanes. See `tile.Lanes`."""

    loops: tuple[str, ...]  # the fastest first
    width: int
    span: int = 0  # iterations of the last loop, where that is not `width`
    pitch: int = 0
    whole: int = 0
    overlap: bool = False
    alternate: bool = False


@step("unroll")
class Unroll(Step):
    """Writes out `times` iterations, or vectors of them. Independent ones are jammed."""

    loop: str
    times: int
    apart: int = 0  # iterations from one that is written out to the next, if more than one


@step("partial_sums")
class PartialSums(Step):
    """A reduction takes its terms in turn into `count` results, which are combined by halves."""

    loop: str
    count: int


@step("broadcast")
class Broadcast(Step):
    """Of the vectors that repeat an element or two, so many are loaded, and the rest permuted."""

    array: str
    percent: int


@step("tail")
class Tail(Step):
    """How the iterations run that are left after the last whole tile. By default, one by one."""

    loop: str
    middle: int = 0  # iterations in a smaller tile, which runs first
    masked: bool = False  # the last few run in vectors, under a mask


@step("prefetch")
class Prefetch(Step):
    """Fetches the part of an array that the loop `along` will reach `ahead` iterations later."""

    array: str
    along: str
    ahead: int
    within: str = ""  # beside each vector load of this loop; or else evenly through an iteration


@step("bind")
class Bind(Step):
    """The iterations of these loops run side by side, on a GPU's blocks, warps or threads."""

    loops: tuple[str, ...]
    to: str
    count: int = 0  # of those, where the loops do not decide it
