"""The text form of a schedule: a heading for each nest, and then its steps, one a line.

nest 1  # i, j, k, at line 4
  split j 256
  reorder j/256, i, j
nest 1.1
  vectorise j 8
"""

from __future__ import annotations

import re
from collections.abc import Mapping
from dataclasses import MISSING, Field, fields
from typing import Any

from fmatic.ir.errors import CompileError, Location
from fmatic.ir.records import NamedTuple
from fmatic.plan.schedule.steps import VERBS, IllegalStepError, Step, Steps, require

_HEADING = r"(threaded )?nest [0-9]{1,9}(\.[0-9]{1,9})*"
_LARGEST = 1 << 30  # number in a step


class Written(NamedTuple):
    """The steps of one nest, with where they stand in the text."""

    steps: Steps
    heading: Location
    places: Mapping[Step, Location]


def step_text(step: Step) -> str:
    words = [step.verb]
    for each in _fields(type(step)):
        value = getattr(step, each.name)
        if each.default is MISSING:
            words.append(", ".join(value) if isinstance(value, tuple) else str(value))
        elif value is True:
            words.append(each.name)
        elif value != each.default:
            words.append(f"{each.name}={','.join(value) if isinstance(value, tuple) else value}")
    return " ".join(words)


def nest_text(name: str, steps: Steps, comment: str = "") -> str:
    heading = f"{name}  # {' '.join(comment.split())}" if comment else name
    return "".join([f"{heading}\n", *[f"  {step_text(step)}\n" for step in steps]])


def parse(text: str) -> dict[str, Written]:
    """The steps of each nest, by its heading."""
    nests: dict[str, tuple[Location, dict[Step, Location]]] = {}
    places: dict[Step, Location] | None = None
    for number, line in enumerate(text.removeprefix("\ufeff").splitlines(), 1):
        words = re.sub(r" ?([,=]) ?", r"\1", " ".join(line.partition("#")[0].split()))
        place = Location("schedule", number, text=line)
        try:
            if re.fullmatch(_HEADING, words):
                require(words not in nests, None, f"`{words}` stands twice")
                nests[words] = place, (places := {})
            elif words:
                step = _parse_step(words.split())
                if places is None:
                    raise IllegalStepError(step, "a step must follow a heading such as `nest 1`")
                require(step not in places, step, "this step stands twice")
                places[step] = place
        except IllegalStepError as error:
            raise CompileError(error.reason, place) from None
    return {name: Written(tuple(steps), at, steps) for name, (at, steps) in nests.items()}


def _parse_step(words: list[str]) -> Step:
    verb, *rest = words
    kind = VERBS.get("vectorise" if verb == "vectorize" else verb)
    if kind is None:
        known = f"A line is a heading such as `nest 1`, or one of: {', '.join(VERBS)}"
        raise IllegalStepError(None, f"`{verb}` is no step. {known}")
    needed = [each for each in _fields(kind) if each.default is MISSING]
    optional = {each.name: each for each in _fields(kind) if each.default is not MISSING}
    usage = f"write it as `{_usage(kind)}`"
    require(len(rest) >= len(needed), None, f"`{verb}` needs more: {usage}")
    values = {each.name: _value(each, word) for each, word in zip(needed, rest, strict=False)}
    for word in rest[len(needed) :]:
        name, equals, value = word.partition("=")
        is_known = name in optional and (optional[name].type == "bool") != bool(equals)
        require(is_known and name not in values, None, f"`{word}` does not belong here: {usage}")
        values[name] = _value(optional[name], value) if equals else True
    return kind(**values)


def _value(field: Field[Any], word: str) -> object:
    if field.type != "int":
        return word if field.type == "str" else tuple(word.split(","))
    least = int(field.default is MISSING)
    is_number = re.fullmatch(r"\d{1,10}", word, re.ASCII) and least <= int(word) <= _LARGEST
    require(is_number, None, f"`{field.name}` must be from {least} to {_LARGEST}, not `{word}`")
    return int(word)


def _usage(kind: type[Step]) -> str:
    def shown(field: Field[Any]) -> str:
        if field.default is MISSING:
            return field.name.upper()
        return f"[{field.name}]" if field.type == "bool" else f"[{field.name}=...]"

    return " ".join([kind.verb, *map(shown, _fields(kind))])


def _fields(kind: Any) -> tuple[Field[Any], ...]:
    return fields(kind)
