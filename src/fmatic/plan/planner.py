"""Loop scheduling: tiles, vectorises, and unrolls and jams each nest, by the steps that it chooses.

    for i in range(32):         vectorise i 4       for i in range(0, 32, 8):
        y[i] += a * x[i]    →   unroll i 2      →       y[i:i+4] += a * x[i:i+4]
                                                        y[i+4:i+8] += a * x[i+4:i+8]

A nest's steps shape a register tile that runs all of it; or they `keep` its loops; or they
restructure it. The last two leave nests inside plain loops, which get steps of their own. This file
walks those nests and keeps the script, and `site.py` finds the steps for each.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Collection, Sequence
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING

from fmatic.analysis.aliasing import Aliasing
from fmatic.analysis.dependence import Dependences
from fmatic.analysis.frames import beyond_the_stack
from fmatic.analysis.nesting import is_disjoint
from fmatic.ir import ops
from fmatic.ir.builder import Builder
from fmatic.ir.core import Function, Op, Region, Symbol, Value
from fmatic.late import Late
from fmatic.machine.cpu import Kind
from fmatic.machine.target import Target
from fmatic.plan.choice import Choice, Place
from fmatic.plan.nest.band import typical_count
from fmatic.plan.schedule.names import Names, array_names
from fmatic.plan.schedule.prefetch import prefetch, proposed_prefetches
from fmatic.plan.schedule.rounding import arithmetic_of, check_arithmetic
from fmatic.plan.schedule.script import Script
from fmatic.plan.schedule.steps import Prefetch, Steps
from fmatic.plan.site import Site, is_tile

if TYPE_CHECKING:
    from fmatic.ir import loops as ways
else:
    ways = Late("fmatic.ir.loops")

_CYCLES_PER_OP = 0.6  # of scalar code that no tile covers
_SLOW = {ops.FDIV: Kind.DIVIDE, ops.SQRT: Kind.SQRT}


def plan_loops(function: Function, target: Target, script: Script, verify: bool = False) -> None:
    if not any(op.code is ops.FOR for op in function.body.walk()):
        return
    before = arithmetic_of(function) if verify or script.is_given else None
    # A large frame is for the source's own arrays, and never makes room for the planner's.
    function.large_frame &= _needs_heap(replace(function, large_frame=False))
    is_framed = not _needs_heap(function)
    Planner(function, target, script).run()
    function.scratch = is_framed and _needs_heap(function)  # so no schedule changes a prototype
    if before is not None:
        check_arithmetic(before, arithmetic_of(function))


def _needs_heap(function: Function) -> bool:
    return bool(
        beyond_the_stack([x for x in function.body.walk() if x.code is ops.BUFFER], function)
    )


class Planner:
    def __init__(self, function: Function, target: Target, script: Script) -> None:
        self.function = function
        self.target = target
        self.script = script
        self.aliasing = Aliasing(function)
        self.replaced: dict[Value, Value] = {}  # the results of loops that are gone
        self.origins: dict[Op, Op] = {}  # of each loop that restructuring made
        self.plain: dict[Op, float] = {}  # those of them that only hold nests, with their trips
        self.rare: set[Region] = set()  # and the branches that it adds for unusual calls
        self._dependences = Dependences(function, self.aliasing.forms)
        self._independent: dict[Op, bool] = {}
        self._prefetches: list[Callable[[], None]] = []

    def run(self) -> None:
        body, loops = self.function.body, self._dependences.nesting.loops.values()
        _refill(body, self.sequence(body.ops, Place(self.script.names_in(self.function.name))))
        for op in body.walk() if self.replaced else ():
            op.operands = tuple(map(self._final, op.operands))
        for add in self._prefetches:
            add()
        if any(loop.attr.ways for loop in loops):  # where no tile took them
            ways.write_out_ways(body)

    def _final(self, value: Value) -> Value:
        while value in self.replaced:
            value = self.replaced[value]
        return value

    def source_of(self, loop: Op) -> Op:
        while loop in self.origins:
            loop = self.origins[loop]
        return loop

    def independent(self, loop: Op) -> bool:
        if (loop := self.source_of(loop)) not in self._independent:
            is_known = loop in self._dependences.nesting.parent
            self._independent[loop] = is_known and self._dependences.carried_by(loop) is None
        return self._independent[loop]

    def know_independent(self, loop: Op) -> None:
        """Of a new loop, which the analyses have not seen."""
        self._independent[loop] = True

    def sequence(self, block: Sequence[Op], place: Place, kept: Sequence[Op] = ()) -> Choice:
        """Plans the nests in `block`. The `kept` loops stay plain loops around others."""
        choices = {}
        for op in block:
            if op.regions:
                choices[op] = self._nested(op, place, kept)
            elif op.code is ops.CALL and isinstance(chunk := op.operands[:2][-1], Symbol):
                self.script.note_call(chunk.name, place.names)

        def emit(out: Builder) -> None:
            for op in block:
                choices[op].emit(out) if op.regions else out.region.ops.append(op)

        plain, whole = len(block) - len(choices), _together(choices.values(), emit)
        slow = [self.target.cpu.timing(_SLOW[op.code]).cycles for op in block if op.code in _SLOW]
        cycles = whole.cycles + max(plain * _CYCLES_PER_OP, sum(slow))
        return whole._replace(cycles=cycles, size=whole.size + plain)

    def _nested(self, op: Op, place: Place, kept: Sequence[Op]) -> Choice:
        if op.code is not ops.FOR or op in self.plain or op in kept:
            return self.around(op, place, kept)
        if op.attr.cold:
            return _together((), lambda out: out.region.ops.append(op))
        return self._scheduled(Site(self, op, place))

    def around(self, op: Op, place: Place, kept: Sequence[Op] = ()) -> Choice:
        """Keeps `op`, and plans what is inside it."""
        times = self.plain.get(op) or typical_count(op)
        place = place._replace(
            disjoint=place.disjoint or is_disjoint(op),
            enclosing=op if op.code in (ops.FOR, ops.LOOP) else place.enclosing,
            runs=place.runs * times,
        )
        insides = {region: self.sequence(region.ops, place, kept) for region in op.regions}

        def emit(out: Builder) -> None:
            out.region.ops.append(op)
            for region, inside in insides.items():
                _refill(region, inside)

        usual = [inside for region, inside in insides.items() if region not in self.rare]
        slowest = max(usual, key=lambda inside: inside.cycles)
        memory = {level: times * cycles for level, cycles in slowest.memory.items()}
        whole = _together(insides.values(), emit)
        return whole._replace(cycles=times * (1 + slowest.cycles), memory=memory)

    def _scheduled(self, site: Site) -> Choice:
        """With the script's steps if it has any for this nest, and else with the best."""
        script, name = self.script, site.name
        if not site.place.obeys or not script.is_given:
            return site.best._replace(emit=partial(self._emit, site, site.best, None))
        with script.blaming(name):
            given = script.given(name, site.candidates, site.is_legal, site.words)
            if given is not None:
                choice = site.taken(given, obeys=True)
            elif script.speaks_inside(name) and not is_tile(site.best.steps):
                choice = site.taken(site.best.steps, obeys=True)
            else:
                choice = site.best
        return choice._replace(emit=partial(self._emit, site, choice, given))

    def _emit(self, site: Site, choice: Choice, given: Steps | None, out: Builder) -> None:
        self.script.record(site.name, choice.steps, site.comment)
        if not site.place.is_outermost:
            choice.emit(out)
            return
        accesses = [op for op in site.loop.regions[0].walk() if op.code in ops.ACCESSES]
        arrays = array_names([site.forms.access(op).root for op in accesses], self.function)
        start = len(out.region.ops)
        choice.emit(out)
        planned = out.region.ops[start:]
        self._prefetches.append(partial(self._prefetch, site, choice.steps, given, planned, arrays))

    def _prefetch(
        self, site: Site, taken: Steps, given: Steps | None, code: list[Op], arrays: Names[Value]
    ) -> None:
        """Prefetches go into the planned loops, to be spread among their instructions."""
        steps = [step for step in given or () if isinstance(step, Prefetch)]
        if given is None or not (steps or self.script.is_text):
            steps = proposed_prefetches(code, arrays, self.target)
        if steps:
            with self.script.blaming(site.name):
                for step in steps:
                    prefetch(step, code, arrays, site.nest.loop_names.words if site.nest else ())
            self.script.record(site.name, (*taken, *steps), site.comment)


def _refill(region: Region, choice: Choice) -> None:
    region.ops = []
    choice.emit(Builder(region))


def _together(parts: Collection[Choice], emit: Callable[[Builder], None]) -> Choice:
    memory: Counter[str] = Counter()
    for part in parts:
        memory.update(part.memory)
    cycles, size = sum([part.cycles for part in parts]), sum([part.size for part in parts])
    orders = {loop: order for part in parts for loop, order in part.orders.items()}
    return Choice(cycles, size, emit, memory, orders)
