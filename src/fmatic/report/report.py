"""The report that `explain` returns, and its text."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import TYPE_CHECKING

from fmatic.ir import ops
from fmatic.ir.errors import Location
from fmatic.ir.remarks import Remark
from fmatic.late import Late
from fmatic.lock import locked_property
from fmatic.machine.cost import level_holding
from fmatic.report.gains import Gain, Variant, find_gains
from fmatic.report.notes import Note, fused_as_written, gather, thread_remarks
from fmatic.report.prediction import Part, Prediction
from fmatic.report.wording import bound_words, counted, figure, percent

if TYPE_CHECKING:
    from fmatic.report import page
else:
    page = Late("fmatic.report.page")

_NEGLIGIBLE = 0.02  # of a call, for the code around loops to go unmentioned
_RIVAL = 0.75  # of the largest bound, for the second to be named beside it


class Report:
    """What bounds each loop, and what would make it faster. Print it, or show it in a notebook.

    Every figure is a model's prediction for one core. Nothing is run.
    """

    def __init__(
        self,
        title: str,
        prediction: Prediction | None,
        *,
        source: str = "",
        handover: str = "",
        remarks: Sequence[Remark] = (),
        variants: Sequence[Variant] = (),
        lock: AbstractContextManager[object] | None = None,
    ) -> None:
        """Without a prediction there is no code, and `handover` says what runs instead.

        `lock` is held whenever the report goes back to the compiler.
        """
        self.title = title
        self.prediction = prediction
        self.source = source  # where it is no file's text
        self.handover = handover
        self._remarks = remarks
        self._variants = variants
        self._lock = lock or nullcontext()

    @property
    def cycles(self) -> float | None:
        """For one call; None where an extent or a loop's count is known only at run time."""
        prediction = self.prediction
        return prediction.cycles if prediction and prediction.is_exact else None

    @property
    def share_of_peak(self) -> float | None:
        """The source's flops a cycle, over those of full FMAs on every port."""
        if not self.prediction or not self.prediction.cycles:
            return None
        return sum([part.peak_cycles for part in self.prediction.parts]) / self.prediction.cycles

    @locked_property
    def gains(self) -> list[Gain]:
        """Each takes a compilation, so they wait to be asked for."""
        with self._lock:
            return find_gains(self.prediction, self._variants) if self.prediction else []

    @locked_property
    def parts(self) -> list[Part]:
        if not self.prediction:
            return []
        least = _NEGLIGIBLE * self.prediction.cycles
        holders = set(self.prediction.census.home.values())
        return [
            part
            for part in self.prediction.parts
            if part.plans
            or part.cycles >= least
            or (part.is_loop and holders.isdisjoint(code.loop for code, _ in part.code))
        ]

    @locked_property
    def notes(self) -> dict[str, list[Note]]:
        """By heading."""
        if not (prediction := self.prediction):
            return {}
        with self._lock:
            threads = thread_remarks(prediction.program, prediction.target, prediction.sizes)
        written = fused_as_written(prediction.program)
        gains = [Note(str(gain), [gain.location] if gain.location else []) for gain in self.gains]
        nothing = Note("no flag or layout that was tried gains enough to tell")
        others = gather([*self._remarks, *written, *prediction.remarks, *threads])
        if prediction.launches:
            return {"Launches": [Note(str(launch)) for launch in prediction.launches], **others}
        return {"What would be faster": gains or [nothing], **others} if self.parts else others

    @locked_property
    def file(self) -> str | None:
        """That which most of the source comes from."""
        functions = self.prediction.program.module.functions.values() if self.prediction else ()
        found = (op.location for function in functions for op in function.body.walk())
        files = Counter(location.file for location in found if location)
        return max(files, key=files.__getitem__, default=None)

    @property
    def summary(self) -> list[str]:
        """Sentences about the whole call."""
        sentences = [self.handover] if self.handover else []
        if (prediction := self.prediction) and (launches := prediction.launches):
            time = figure(1e6 * sum(launch.seconds for launch in launches))
            sentences.append(
                f"{_call_words(prediction)} takes about {time} µs on an {launches[0].card}."
            )
        elif prediction and not prediction.parts:
            sentences.append(f"There is no model of cycles for {prediction.target.name}.")
        elif prediction:
            call = _call_words(prediction)
            share = f", at {percent(self.share_of_peak)} of FMA peak" if self.share_of_peak else ""
            sentences.append(f"{call} takes about {figure(prediction.cycles)} cycles{share}.")
            if prediction.census.guessed:
                sentences.append("That is a guess: some loops' counts are known only at run time.")
            if prediction.footprint:
                level = level_holding(prediction.footprint, prediction.target.cpu).name
                size = f"{prediction.footprint:,}"
                if prediction.has_bare_pointers:
                    size = f"about {figure(prediction.footprint)}"
                sentences.append(f"Its arrays, {size} bytes, lie in {level}.")
            elif prediction.census.moved:
                sentences.append("Its data is taken to lie in the nearest cache.")
        return sentences

    def heading(self, part: Part) -> str:
        return self.line(Note(part.title, [part.location] if part.location else []))

    def line(self, note: Note) -> str:
        return ": ".join(filter(None, (note.places(self.file), self._brief(note.text))))

    def _brief(self, text: str) -> str:
        """The passes name a place in full, by its file's path."""
        return re.sub(rf"at {re.escape(self.file or '')}:(\d+)(:\d+)?\b", r"on line \1", text)

    def facts(self, part: Part) -> Iterator[tuple[str, str]]:
        """A label and its words."""
        assert self.prediction
        if part.plans or part.is_loop:
            yield "plan", self._brief(_plan_words(part, self.prediction))
        if len(part.plans) > 1:
            nests: dict[str, list[Location]] = {}
            for plan in part.plans:
                nests.setdefault(plan.text, []).extend(filter(None, [plan.location]))
            yield from (("", self.line(Note(*nest))) for nest in nests.items())
        yield from (("rebuilt", words) for words in dict.fromkeys(part.rebuilt))
        if _prefetches(part):
            yield "prefetch", "later data is fetched ahead of its use"
        yield "bound", _bound_words(part)
        shares = [f"{percent(part.cycles / (self.prediction.cycles or 1))} of the call"]
        if part.flops and part.cycles:
            shares.append(f"{percent(part.peak_cycles / part.cycles)} of FMA peak")
        yield "cycles", f"{figure(part.cycles)} ({', '.join(shares)})"
        yield "registers", _register_words(part)

    def __str__(self) -> str:
        blocks = [[self.title, *self.summary]]
        for part in self.parts:
            facts = [f"  {label:<10} {words}" for label, words in self.facts(part)]
            blocks.append([self.heading(part), *facts])
        for heading, notes in self.notes.items():
            blocks.append([heading, *(f"  {self.line(note)}" for note in notes)])
        return "\n\n".join("\n".join(map(_printable, block)) for block in blocks)

    __repr__ = __str__

    def html(self) -> str:
        """One page that needs nothing else."""
        return page.render(self, whole=True)

    def _repr_html_(self) -> str:
        return page.render(self, whole=False)


def _call_words(prediction: Prediction) -> str:
    sizes = ", ".join(f"{name} = {size}" for name, size in prediction.sizes.items())
    return f"One call with {sizes}" if sizes else "One call"


def _plan_words(part: Part, prediction: Prediction) -> str:
    plans = part.plans
    words = plans[0].text if len(plans) == 1 else counted(len(plans), "nest")
    loops = {code.loop for code, _ in part.code}
    if any(not loops.isdisjoint(plan.expansion) for plan in part.plans):
        return words
    if plans:
        return f"written out in full: {words}"
    if not loops.isdisjoint(prediction.census.home.values()):
        return "one iteration at a time, around other loops"
    reasons = [prediction.obstacles[loop] for loop in loops if loop in prediction.obstacles]
    return ": ".join(["one iteration at a time", *reasons])


def _prefetches(part: Part) -> bool:
    bodies = [code.loop.regions[0] for code, _ in part.code if code.loop]
    return any(op.code is ops.PREFETCH for body in bodies for op in body.ops)


def _bound_words(part: Part) -> str:
    first, largest = bound_words(part.bottleneck), part.bounds.get(part.bottleneck, 0.0)
    if part.bottleneck == "recurrence":
        return f"a recurrence of {figure(part.recurrence)} cycles a trip"
    ranked = sorted(part.bounds, key=part.bounds.__getitem__, reverse=True)
    rivals = [bound_words(name) for name in ranked if part.bounds[name] > _RIVAL * largest]
    return ", then ".join([*dict.fromkeys([first, *rivals])][:2])


def _register_words(part: Part) -> str:
    code = [summary for summary, _ in part.code]
    vector = max([summary.vector_registers for summary in code])
    integer = max([summary.integer_registers for summary in code])
    spills = counted(sum([summary.spills for summary in code]), "spill")
    reloads = sum([summary.reloads for summary in code])
    words = f"{vector} vector, {integer} integer; {spills}"
    return f"{words}, {counted(reloads, 'reload')}" if reloads else words


def _printable(line: str) -> str:
    """Names come from users' files, and must not steer a terminal."""
    return "".join([char if char.isprintable() else ascii(char)[1:-1] for char in line])
