"""The passes' remarks, by topic, with repeats gathered into one note."""

from __future__ import annotations

import os
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

from fmatic.analysis.work import THREADED_WORK, work_of
from fmatic.ir import ops, remarks
from fmatic.ir.errors import Location
from fmatic.ir.signature import Program, evaluate
from fmatic.machine.backend import CpuTarget
from fmatic.machine.target import Target
from fmatic.opt.lowering.convention import POOL
from fmatic.pipeline import driver
from fmatic.pipeline.options import default_options
from fmatic.report.census import TYPICAL_EXTENT
from fmatic.report.wording import counted, figure, place

_HEADINGS = {
    "widening": "Widening",
    "plan": "Planning",
    "threads": "Threads",
    "fusion": "Products",
    "folding": "Loads",
}
_COUNTED = {"fusion": "product", "folding": "load"}
_MOST_PLACES = 6  # that one note lists
# Loads that differ only in these are told as one.
_DETAILS = {
    r"^a load of \d+ bytes is ": "",
    r"^folded into [^:]+": "folded into an operand",
    r"^merged into .*": "merged with a broadcast, shuffle or conversion",
}


class Note(NamedTuple):
    text: str
    locations: Sequence[Location] = ()

    def places(self, main: str | None) -> str:
        """Lines of the file `main` need no name."""
        files: dict[str, dict[str, None]] = {}
        for location in sorted(self.locations, key=lambda at: (at.line, at.offset or 0)):
            if words := place(location):
                files.setdefault(location.file, {})[words] = None
        return "; ".join(
            _listed([*found]) + f" of {os.path.basename(file)}" * (file != main)
            for file, found in files.items()
        )


def _listed(places: Sequence[str]) -> str:
    noun, numbers = places[0].split()[0], [words.split()[1] for words in places]
    rest = f" and {len(numbers) - _MOST_PLACES} more" * (len(numbers) > _MOST_PLACES)
    return f"{noun}{'s' * (len(numbers) > 1)} {', '.join(numbers[:_MOST_PLACES])}{rest}"


def gather(found: Iterable[remarks.Remark]) -> dict[str, list[Note]]:
    """By heading. Remarks that carry figures are left to the prediction."""
    topics: dict[str, dict[str, list[Location | None]]] = {topic: {} for topic in _HEADINGS}
    for remark in found:
        if type(remark) is remarks.Remark:
            text = remark.text
            for pattern, words in _DETAILS.items():
                text = re.sub(pattern, words, text)
            topics.setdefault(remark.topic, {}).setdefault(text, []).append(remark.location)
    return {
        _HEADINGS.get(topic, topic.capitalize()): [_note(topic, *pair) for pair in texts.items()]
        for topic, texts in topics.items()
        if texts
    }


def _note(topic: str, text: str, locations: Sequence[Location | None]) -> Note:
    if topic in _COUNTED:
        text = f"{counted(len(locations), _COUNTED[topic])} {text}"
    return Note(text, [at for at in dict.fromkeys(locations) if at])


def fused_as_written(program: Program) -> list[remarks.Remark]:
    """No pass has a say in these, so none remarks on them."""
    text = "fused as written: `fma`, `fmuladd` and matrix products need no flag"
    return [
        remarks.Remark("fusion", text, op.location)
        for function in program.module.functions.values()
        for op in function.body.walk()
        if op.code is ops.FMA or op.code is ops.FMULADD
    ]


def thread_remarks(
    program: Program, target: Target, sizes: Mapping[str, int]
) -> list[remarks.Remark]:
    """What a call from Python does. Exported code never starts threads."""
    if not isinstance(target, CpuTarget):
        return []
    size, is_bound, counts = work_of(program)
    if isinstance(size, int) and size < THREADED_WORK:
        reason = "is too short to pay for waking another"
        if not is_bound:
            reason = "is not known to be long: the source gives its loops no count"
        return [remarks.Remark("threads", f"one thread, since a call {reason}")]
    with remarks.collecting() as found:
        options = replace(default_options(), threaded=program.signature)
        module = driver.optimise(program.module, target, options)
    splits = any(POOL in op.operands for f in module.functions.values() for op in f.body.walk())
    notes = [remark for remark in found if remark.topic == "threads"]
    arguments = program.signature.arguments
    given = {name: sizes.get(arguments[at].name, TYPICAL_EXTENT) for name, at in counts.items()}
    lacking = THREADED_WORK / max(evaluate(size, {**sizes, **given}), 1)
    if lacking > 1 and splits:
        text = f"this call is too short for that; one with {figure(lacking)}× the work is long"
        notes.append(remarks.Remark("threads", text))
    return notes or [remarks.Remark("threads", "one thread, since no loop is long enough to share")]
