"""The two kinds of row in the table of passes: a pass, and a group that says when passes run."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from enum import Enum
from typing import TypeAlias

from fmatic.ir.ops import Opcode
from fmatic.ir.records import entity
from fmatic.opt.loops.survey import Survey


class Devices(Enum):
    ALL = "all"
    CPU = "cpu"
    GPU = "gpu"


@entity
class Pass:
    """A function that rewrites IR in place, and may return whether it changed anything.

    `home` is its place below the package, as `module:function`. The driver imports it when it first
    runs, so a program loads only the passes that it needs.
    """

    name: str
    home: str
    summary: str
    takes: tuple[str, ...] = ()  # "target", "script" or fields of `Options`; a None skips the pass
    settings: tuple[tuple[str, object], ...] = ()  # further keyword arguments
    on: Devices = Devices.ALL
    needs: frozenset[Opcode] = frozenset()  # if any, it runs only where one of these occurs
    whole_module: bool = False  # it takes the module, and not each function in turn
    required: bool = False  # no code can be generated without it

    def but(self, **settings: object) -> Pass:
        return replace(self, settings=tuple(settings.items()))

    def then(self, *cleanups: Row) -> Group:
        return Group([self], then=cleanups)


@entity
class Group:
    """Rows that run on one function, if a survey of its loops says `when` they may apply.

    They run up to `times` times, while one of them changes something. If one did, `then` runs.
    """

    rows: Sequence[Row]
    when: Callable[[Survey], bool] | None = None
    times: int = 1
    then: Sequence[Row] = ()
    name: str = ""  # of one that the command line can run or skip whole
    summary: str = ""


Row: TypeAlias = Pass | Group


def with_the_rest(rows: Sequence[Row], table: Iterable[Row]) -> list[Row]:
    """`rows`, and then the table's other passes where they never run, but can be printed after."""
    present = {row.name for row in named_rows(rows)}
    return [*rows, Group([], then=[row for row in named_rows(table) if row.name not in present])]


def named_rows(rows: Iterable[Row]) -> Iterator[Row]:
    """Each pass and named group, in order, as often as it stands."""
    for row in rows:
        if row.name:
            yield row
        if isinstance(row, Group):
            yield from named_rows([*row.rows, *row.then])
