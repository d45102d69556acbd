"""Cuts a run of operations into steps, each of which many threads can take, or else one.

The same cut serves twice: a function's steps are kernels, and an item's steps lie between barriers.
What is cheap and safe to do again is repeated by every step. Any other value reaches later steps
through a buffer of its own.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from itertools import pairwise, zip_longest
from typing import NamedTuple

from fmatic.analysis.dependence import Dependences, is_opaque
from fmatic.analysis.independence import obstacle
from fmatic.analysis.nesting import escapes
from fmatic.ir import ops
from fmatic.ir.builder import Builder, saved_type
from fmatic.ir.core import Op, Region, Value
from fmatic.ir.ops import Effect

_FORMULAS = (Effect.PURE, Effect.PARTIAL)


class Guard(NamedTuple):
    """What follows runs only where `condition` is `holds`."""

    condition: Value
    holds: bool


Context = tuple[Op | Guard, ...]


class Step(NamedTuple):
    context: Context  # what each thread does first
    band: tuple[Op, ...]  # perfectly nested loops whose points are all independent; perhaps none
    body: Sequence[Op]  # of one point


Round = list[Step]  # alternatives, of which at most one runs


def between(band: Sequence[Op]) -> list[Op]:
    """The operations that lie around the inner loops of a band."""
    return [
        op for loop, inner in pairwise(band) for op in loop.regions[0].ops[:-1] if op is not inner
    ]


class Steps:
    """Only loops that `admits` enter a band. `bands` are known to be independent."""

    def __init__(
        self,
        region: Region,
        analysis: Dependences,
        admits: Callable[[Op], bool],
        bands: Iterable[tuple[Op, ...]] = (),
    ) -> None:
        self.analysis = analysis
        self.admits = admits
        self.buffers: list[Op] = []
        self._bands = {band[0]: band for band in bands if band}
        self._parallel = dict.fromkeys(self._bands, True)
        self._last_use: dict[Value, int] = {}  # by an effect, directly or through formulas
        self._last_write: dict[Value, int] = {}  # by root
        for op in reversed(list(region.walk())):
            self._survey(op)
        self._region = region

    def cut(self) -> list[Round]:
        """The rounds, which run in order. It adds to `buffers` those that the rounds share."""
        run = self._region.ops
        return self._cut(run, ()) if any(map(self._has_band, run)) else [[Step((), (), run[:-1])]]

    def _survey(self, op: Op) -> None:
        at = self.analysis.nesting.start[op]
        if op.code.effect is Effect.WRITE:
            self._last_write.setdefault(self.analysis.footprint(op).root, at)
        elif op.code.effect in _FORMULAS:
            at = self._last_use.get(op.result, -1)
        for operand in op.operands:
            self._last_use[operand] = max(at, self._last_use.get(operand, -1))

    def is_parallel(self, op: Op) -> bool:
        if op.code is ops.FOR and op not in self._parallel:
            self._parallel[op] = self.admits(op) and not obstacle(op, self.analysis)
        return self._parallel.get(op, False)

    def _has_band(self, op: Op) -> bool:
        if op.code is ops.IF and not op.results:
            return any(self._has_band(inner) for region in op.regions for inner in region.ops)
        return self.is_parallel(op)

    def is_repeatable(self, op: Op, since: int) -> bool:
        """Whether `op` gives the same whenever it runs after position `since`."""
        if op.code.effect is not Effect.READ or is_opaque(op):
            return op.code.effect in _FORMULAS
        root, around = self.analysis.footprint(op).root, self.analysis.nesting.parent[op]
        return not any(
            at > since and self.analysis.may_alias(root, written, around)
            for written, at in self._last_write.items()
        )

    def _cut(self, run: Sequence[Op], outer: Context) -> list[Round]:
        """`run` ends with a terminator, after which nothing that depends on it is left to do."""
        rounds: list[Round] = []
        context, serial = list(outer), list[Op]()
        unchecked = False  # the context has a check that no step has made yet
        for place, op in enumerate(run[:-1]):
            at = self.analysis.nesting.start[op]
            if op.code is ops.BUFFER:
                self.buffers.append(op)
                continue
            if not serial and (op.code is ops.CHECK or self.is_repeatable(op, at)):
                context.append(op)
                unchecked |= op.code is ops.CHECK
                continue
            rest = run[place + 1 :] if escapes([op]) else ()
            branches = self._branches(op, rest)
            if branches is None and not self.is_parallel(op):
                serial += [op, *rest[:-1]]
                if rest:
                    break
                continue
            if serial or (unchecked and branches):
                rounds.append([self._serial_step(context, serial, at)])
            serial, unchecked = [], False
            if branches is None:
                band = self.band(op)
                rounds.append([Step(tuple(context), band, band[-1].regions[0].ops[:-1])])
                continue
            taken, other = (
                self._cut(branch, (*context, Guard(op.operands[0], holds)))
                for branch, holds in zip(branches, (True, False), strict=True)
            )
            rounds += [a + b for a, b in zip_longest(taken, other, fillvalue=list[Step]())]
            if rest:
                return rounds
        if serial or unchecked:
            rounds.append([Step(tuple(context), (), serial)])
        return rounds

    def _branches(self, op: Op, rest: Sequence[Op]) -> list[list[Op]] | None:
        """The two ways on from an `if` that is cut in its turn. `rest` follows one that leaves."""
        if op.code is not ops.IF or op.results or not any(map(self._has_band, (op, *rest))):
            return None
        goes_on = [region.ops[-1].code is ops.YIELD for region in op.regions]
        if all(goes_on) and len(rest) > 1:
            return None
        return [
            [*region.ops[:-1], *rest] if rest and more else region.ops
            for region, more in zip(op.regions, goes_on, strict=True)
        ]

    def _serial_step(self, context: list[Op | Guard], run: Sequence[Op], end: int) -> Step:
        """Adds to `context` what gives the values of `run` that are used from `end` on."""
        before, saves = tuple(context), Builder(Region())
        for op in run:
            live = [value for value in op.results if self._last_use.get(value, -1) >= end]
            if op.code.effect in _FORMULAS:
                context += [op] * len(live)
            else:
                context += [load for value in live for load in self._passed_on(value, saves)]
        return Step(before, (), [*run, *saves.region.ops])

    def _passed_on(self, value: Value, saves: Builder) -> list[Op]:
        loads = Builder(Region())
        buffer = loads.buffer(saved_type(value.type).size)
        self.buffers.append(loads.region.ops.pop())
        saves.save(buffer, value)
        loads.restore(value.type, buffer)
        loads.region.ops[-1].results = (value,)  # so that a copy of it stands for the original
        return loads.region.ops

    def band(self, nest: Op) -> tuple[Op, ...]:
        if nest in self._bands:
            return self._bands[nest]
        band, nesting = [nest], self.analysis.nesting
        while True:
            body = band[-1].regions[0].ops[:-1]
            effects = [op for op in body if not self.is_repeatable(op, nesting.start[nest])]
            if len(effects) != 1 or not self.is_parallel(effects[0]):
                return tuple(band)
            if nesting.inside(effects[0].operands[0], nest):
                return tuple(band)
            band.append(effects[0])
