"""A module's schedule while it is planned: the steps that a caller gave, and those that were taken.

A planner goes through its nests like this:

    name = script.next_nest()
    with script.blaming(name):
        steps = script.given(name)
        steps = propose(nest) if steps is None else steps
        plan = checked(nest, steps)  # which may raise IllegalStepError
    script.record(name, steps, "i, j, at line 4")
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager

from fmatic.ir.errors import CompileError
from fmatic.ir.records import NamedTuple
from fmatic.plan.schedule.steps import IllegalStepError, Steps
from fmatic.plan.schedule.text import nest_text, parse, step_text

_THREADED = "threaded "
_CHUNK = ".chunk"  # ends the name of what the pool of threads calls


class Candidate(NamedTuple):
    """Legal steps for a nest, with the model's price for all its runs in one call."""

    steps: Steps
    cycles: float


class Offer(NamedTuple):
    """What a chooser is told of a nest. Both functions take time, so it calls what it needs."""

    nest: str
    candidates: Callable[[], Sequence[Candidate]]  # best first, all with the same rounding
    is_legal: Callable[[Steps], bool]
    loops: Sequence[str] = ()
    band: Sequence[str] = ()  # the outer loops whose iterations are independent
    arrays: Sequence[str] = ()


# Stands in for a text where the steps are chosen as planning goes on. None leaves a nest alone.
Chooser = Callable[[Offer], Steps | None]


class Script:
    def __init__(self, schedule: str | Chooser = "", *, threaded: bool = False) -> None:
        """Code that may use threads has headings of its own, such as `threaded nest 1`.

        Where the text has none of those, that code takes the other steps as far as they suit it.
        """
        self._prefix = _THREADED * threaded
        written = parse(schedule) if isinstance(schedule, str) else {}
        self._written = {k: x for k, x in written.items() if k.startswith(f"{self._prefix}nest")}
        self._borrowed = {} if self._written or not threaded else written
        self._chooser = None if isinstance(schedule, str) else schedule
        self.is_text = self._chooser is None
        self.is_given = bool(self._chooser or self._written or self._borrowed)
        self._taken: dict[str, str] = {}
        self._outlined: dict[str, str] = {}  # the nest that each function was made of
        self._count = 0

    def next_nest(self) -> str:
        """The name of the next outermost nest. Those inside `nest 1` are `nest 1.1`, and so on."""
        self._count += 1
        return f"{self._prefix}nest {self._count}"

    def note_call(self, function: str, names: Iterator[str]) -> None:
        """A nest that has moved to a function for threads keeps the name that it had here."""
        if self._prefix and function.endswith(_CHUNK):
            self._outlined[function.removesuffix(_CHUNK)] = next(names)

    def names_in(self, function: str) -> Iterator[str]:
        if function in self._outlined:
            yield self._outlined[function]
        yield from iter(self.next_nest, None)

    def given(
        self,
        nest: str,
        candidates: Callable[[], Sequence[Candidate]] = tuple,
        is_legal: Callable[[Steps], bool] = lambda steps: False,
        words: Callable[[], Iterable[Sequence[str]]] = tuple,
    ) -> Steps | None:
        """None where the planner is to choose. The functions make up a chooser's `Offer`."""
        if self._chooser:
            return self._chooser(Offer(nest, candidates, is_legal, *words()))
        if nest in self._written:
            return self._written[nest].steps
        borrowed = self._borrowed.get(nest.removeprefix(_THREADED))
        return borrowed.steps if borrowed and is_legal(borrowed.steps) else None

    def speaks_inside(self, nest: str) -> bool:
        """Whether steps may be given for the nests inside this one."""
        inner = any(name.startswith(f"{nest}.") for name in self._written)
        return bool(self._chooser or self._borrowed or inner)

    @contextmanager
    def blaming(self, nest: str) -> Iterator[None]:
        """Turns an illegal step into an error at its line of the text."""
        try:
            yield
        except IllegalStepError as error:
            written, step = self._written.get(nest), error.step
            place = written.heading if written else None
            if written and step:
                place = written.places.get(step, place)
            what = f"`{step_text(step)}` is not legal in" if step else "these steps do not suit"
            raise CompileError(f"{what} {nest}: {error.reason}", place) from None

    def record(self, nest: str, steps: Steps, comment: str = "") -> None:
        self._taken[nest] = nest_text(nest, steps, comment)

    def finish(self) -> str:
        """The text of the steps that were taken, once every nest has been planned."""
        for name, written in self._written.items():
            if name not in self._taken:
                there = f"It has {', '.join(self._taken)}." if self._taken else "It has no loops."
                raise CompileError(f"this program has no {name}", written.heading, there)
        return "".join(self._taken.values())
