"""The integer operations that may overflow, noted while a function is translated.

Each is emitted as the machine's wrapping operation. Only the whole function shows which of them
need a test, and `numbers/overflow.py` adds those at the end.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import NamedTuple

from fmatic.analysis.intervals import Interval
from fmatic.ir.builder import Builder
from fmatic.ir.core import Op, Site, Value
from fmatic.ir.ops import Opcode
from fmatic.ir.types import PTR


class Risk(NamedTuple):
    """How an operation may overflow, and what happens then."""

    site: Site
    fits: Callable[[Builder], Value]  # builds the test that it did not
    signed: tuple[Opcode, Value, Value] | None = None  # its arithmetic, if intervals can judge it


class Reduction(NamedTuple):
    """A mask or modulus known only at run time, which may or may not drop the high bits."""

    by: Value
    drops: Callable[[Builder, Value], Value]  # builds the test that it does


class Ledger:
    def __init__(self) -> None:
        self.warns = frozenset[str]()  # of which events, as `np.errstate` names them
        self.flag = Value(PTR)  # to an i32, which tells the last warning of the call
        self.warnings: dict[Site, Value] = {}  # what each sets the flag to
        self.risks: dict[Value, Risk] = {}
        # Python's operations whose low 64 bits need only those of their operands, each with the
        # operands that must be exact for it to be.
        self.modular: dict[Value, tuple[Value, ...]] = {}
        self.reductions: dict[Value, Reduction] = {}  # by the copy of the number that is reduced
        self.bounds: dict[Value, Interval] = {}  # that the operations alone do not show
        self.conditions: dict[Value, list[tuple[Value, bool]]] = {}  # under which a risk counts

    @property
    def may_warn(self) -> bool:
        return any(risk.site.is_warning for risk in self.risks.values())

    def speculate(self, run: Iterable[Op], condition: Value, holds: bool = True) -> None:
        """`run` has left a branch that is taken where `condition` is `holds`."""
        for op in run:
            if op.results and op.result in self.risks:
                self.conditions.setdefault(op.result, []).append((condition, holds))
