"""The words by which steps speak of a nest's loops and arrays."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Mapping
from typing import Generic, TypeVar

from fmatic.ir import ops
from fmatic.ir.core import Function, Op, Value
from fmatic.plan.schedule.steps import IllegalStepError, Step

T = TypeVar("T")


class Names(Generic[T]):
    """A word for each of some things. A second thing called `i` becomes `i.2`."""

    def __init__(self, kind: str, wanted: Mapping[T, str], *, verbatim: bool = False) -> None:
        self._kind = kind
        self._words: dict[T, str] = {}
        seen: Counter[str] = Counter()
        for thing, name in wanted.items():
            word = name if verbatim else word_for(name)
            seen[word] += 1
            self._words[thing] = word if seen[word] == 1 else f"{word}.{seen[word]}"
        self._things = {word: thing for thing, word in self._words.items()}

    def __getitem__(self, thing: T) -> str:
        return self._words[thing]

    def __contains__(self, thing: T) -> bool:
        return thing in self._words

    @property
    def words(self) -> list[str]:
        return [*self._things]

    def __str__(self) -> str:
        return ", ".join(self._things)

    def find(self, word: str, step: Step) -> T:
        if word not in self._things:
            raise IllegalStepError(step, f"it has no {self._kind} `{word}`, only {self or 'none'}")
        return self._things[word]


def word_for(name: str) -> str:
    return "".join([x if x.isalnum() or x == "/" else "_" for x in name]) or "_"


def loop_word(loop: Op) -> str:
    """What the source calls its index."""
    return str(loop.attr.name) if loop.code is ops.FOR else "while"


def array_names(roots: Iterable[Value], function: Function) -> Names[Value]:
    """A parameter goes by its name, or else as `arg0`. Other arrays are `tmp`, `tmp.2`, ..."""
    params = set(function.params)
    return Names("array", {x: function.name_of(x) if x in params else "tmp" for x in roots})
