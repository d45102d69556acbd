"""Compiles a program afresh, and predicts one call from the instructions that come out."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from math import prod
from typing import TYPE_CHECKING

from fmatic.analysis.dependence import Dependences
from fmatic.codegen.summary import CodeSummary
from fmatic.ir import ops, remarks
from fmatic.ir.core import Module, Op
from fmatic.ir.errors import Location
from fmatic.ir.signature import ArrayType, Program, evaluate
from fmatic.late import Late
from fmatic.machine.backend import CpuTarget
from fmatic.machine.cost import Work, cost, level_holding
from fmatic.machine.cpu import Cpu, Kind
from fmatic.machine.overlap import LOOP_EXIT, WAITING_SHARE, core_cycles, with_memory
from fmatic.machine.target import Target
from fmatic.pipeline import driver
from fmatic.pipeline.options import Options
from fmatic.plan.schedule.describe import PartsRemark, PlanRemark
from fmatic.report.census import Census, Owner

if TYPE_CHECKING:
    from fmatic.report import gpu_model
else:
    gpu_model = Late("fmatic.report.gpu_model")

_ACCESSES = ("load", "store")
_MOVERS = (Kind.LOAD, Kind.MASKED_LOAD, Kind.STORE, Kind.MASKED_STORE)


@dataclass(eq=False)
class Part:
    """A planned nest, a loop that no plan took, or what a function does outside its loops.

    Figures are for a whole call, and leave out the parts inside this one.
    """

    title: str
    location: Location | None
    plans: list[PlanRemark] = field(default_factory=list)
    rebuilt: list[str] = field(default_factory=list)  # how, of each nest that it is a piece of
    code: list[tuple[CodeSummary, float]] = field(default_factory=list)  # and how often it runs
    work: Work = field(default_factory=Work)
    bounds: dict[str, float] = field(default_factory=dict)  # cycles that each resource would take
    cycles: float = 0.0
    flops: float = 0.0
    peak_cycles: float = 0.0  # that its flops would take in full FMAs
    is_loop: bool = True

    @property
    def bottleneck(self) -> str:
        return max(self.bounds, key=self.bounds.__getitem__, default="issue")

    @property
    def busiest(self) -> CodeSummary | None:
        """The machine loop in which it spends longest."""
        found = max(self.code, key=lambda pair: pair[0].cost.cycles * pair[1], default=None)
        return found[0] if found else None

    @property
    def recurrence(self) -> float:
        """Its cycles for one of the source's iterations, of which an unrolled trip has several."""
        if not (code := self.busiest):
            return 0.0
        steps = [(op.code, op.location) for op in code.chain]
        return code.cost.bounds["recurrence"] / (steps.count(steps[0]) if steps else 1)


class Prediction:
    """For one core, with the data as near as its size allows, and every branch foreseen."""

    def __init__(self, program: Program, target: Target, options: Options | None = None) -> None:
        self.program = program
        self.target = target
        with remarks.collecting() as self.remarks:
            module = driver.optimise(program.module, target, options)
            plans = [remark for remark in self.remarks if isinstance(remark, PlanRemark)]
            self.census = Census(program, module, plans)
            self.obstacles = dict(_obstacles(module, plans))
            self.code = driver.emit(module, target, options)
        self.sizes = self.census.sizes
        self._wholes = [
            (whole, inside)
            for whole in self.remarks
            if isinstance(whole, PartsRemark)
            and (inside := [p for p in plans if not whole.expansion.isdisjoint(p.expansion)])
        ]
        self.parts = self._parts(plans) if isinstance(target, CpuTarget) else []
        self.launches: list[gpu_model.LaunchPrediction] = []
        if target.architecture == "ptx":
            self.launches = gpu_model.predict(program, self.code, target.name, self.sizes)
        self.has_bare_pointers = any(argument.bare for argument in program.signature.arguments)
        self.footprint = (
            self.census.reach if self.has_bare_pointers else _footprint(program, self.sizes)
        )
        for part in self.parts:
            self._price(part)
        if self.parts:
            self._stream_arguments()
        for part in self.parts:
            part.cycles = self._cycles(part)
        self.cycles = sum([part.cycles for part in self.parts])

    @property
    def is_exact(self) -> bool:
        """Whether there is a model of the target, and the types fix every loop's count."""
        return bool(self.parts) and not self.sizes and not self.census.guessed

    def _parts(self, plans: Sequence[PlanRemark]) -> list[Part]:
        census, target = self.census, self.target
        parts: dict[Owner, Part] = {}

        def part_of(owner: Owner) -> Part:
            if owner not in parts:
                parts[owner] = _unplanned(owner, self.program.signature.name)
            return parts[owner]

        for plan in plans:
            loops = [op for op in plan.expansion if op in census.home]
            # A nest that is written out in full shares the instructions of what it lies in.
            part = Part(_title(plan.names), plan.location)
            part = part if loops else part_of(census.home[plan.loop])
            part.plans.append(plan)
            parts.update(dict.fromkeys([plan.loop, *loops], part))
        for whole, inside in self._wholes:
            if whole.text:
                for part in dict.fromkeys([parts[plan.loop] for plan in inside]):
                    part.rebuilt.append(whole.text)
                # The loops that rebuilding adds are not the source's, so they get no block.
                main = parts[max(inside, key=_planned_cycles).loop]
                for loop in whole.expansion.intersection(census.home):
                    parts.setdefault(loop, main)
        order: dict[Part, None] = {}
        planned = {op for plan in plans for op in plan.expansion}
        for code in self.remarks:
            if isinstance(code, CodeSummary) and (runs := census.runs[code.loop or code.function]):
                part = part_of(code.loop or code.function)
                part.code.append((code, runs))
                part.work.include(code.work, runs)
                if code.loop in planned:  # a loop around several parts has no place among them
                    order.pop(part, None)
                order[part] = None
        for owner, flops in census.flops.items():
            part_of(owner).flops += flops
            part_of(owner).peak_cycles += census.flop_bytes[owner] / _peak_bytes(target)
        return [*order]

    def _price(self, part: Part) -> None:
        cpu = self.target.cpu
        waiting = sum([runs * self._exposed(code, runs, cpu) for code, runs in part.code])
        part.bounds = cost(part.work, cpu, waiting).bounds
        planned: defaultdict[str, float] = defaultdict(float)
        for plan in part.plans:
            # Only the planner knows which vectors straddle cache lines, and so count twice.
            accesses = {name: plan.bounds.get(name, 0.0) for name in _ACCESSES}
            for name, cycles in (self._memory(plan) | accesses).items():
                planned[name] += cycles * self._runs(plan)
        if self.footprint and not self.is_exact:  # the planner could only guess at the data's size
            for level in cpu.levels[cpu.levels.index(level_holding(self.footprint, cpu)) + 1 :]:
                planned.pop(level.name, None)
        for name, cycles in planned.items():
            part.bounds[name] = max(part.bounds.get(name, 0.0), cycles)

    def _runs(self, plan: PlanRemark) -> float:
        """How often the call does the work that the plan's figures are for."""
        if self.is_exact:
            return self.census.entries[plan.loop]
        assumed = dict(plan.counts)
        for loop, count in plan.counts.items():
            for inner in plan.counts.keys() & loop.regions[0].walk():
                assumed[inner] *= count
        return max(self.census.runs[loop] for loop in assumed) / max(assumed.values())

    def _memory(self, plan: PlanRemark) -> dict[str, float]:
        """For one run, with its share of what the nests that it is a piece of must fetch."""
        memory = dict(plan.memory)
        for whole, inside in self._wholes:
            if any(other is plan for other in inside):
                share = whole.runs * plan.cycles / (sum(map(_planned_cycles, inside)) or 1)
                for level, cycles in whole.memory.items():
                    memory[level] = max(memory.get(level, 0.0), share * cycles)
        return memory

    def _cycles(self, part: Part) -> float:
        core = dict(part.bounds)
        memory = [core.pop(level.name, 0.0) for level in self.target.cpu.levels]
        exits = sum([self.census.entries[code.loop] for code, _ in part.code if code.loop])
        return with_memory(core_cycles(core.values(), self.target.cpu) + LOOP_EXIT * exits, memory)

    def _exposed(self, code: CodeSummary, runs: float, cpu: Cpu) -> float:
        """A trip's recurrence, less what the next run of a short loop hides by starting early."""
        entries = self.census.entries[code.loop] if code.loop else 0.0
        length = code.instructions * runs / entries if entries > 1 else cpu.window
        return code.cost.bounds["recurrence"] * min(1.0, length / (cpu.window * WAITING_SHARE))

    def _stream_arguments(self) -> None:
        """Plans see only their own nests, but the call as a whole must fetch its arrays."""
        levels = self.target.cpu.levels
        level = level_holding(self.footprint, self.target.cpu)
        moved = {part: _moved_bytes(part.work) for part in self.parts}
        cycles = min(self.footprint, sum(moved.values())) / level.bytes_per_cycle
        cycles -= sum([part.bounds.get(level.name, 0.0) for part in self.parts])
        if level is not levels[0] and cycles > 0:
            for part, size in moved.items():
                share = cycles * size / sum(moved.values())
                part.bounds[level.name] = part.bounds.get(level.name, 0.0) + share


def _planned_cycles(plan: PlanRemark) -> float:
    return plan.cycles * plan.runs


def _peak_bytes(target: Target) -> float:
    """Flops a cycle at the FMA peak, times the size of the element."""
    size = target.vector_sizes[-1]
    timing = target.cpu.timing(Kind.FMA, size)
    return 2 * size * len(timing.ports) / timing.cycles


def _moved_bytes(work: Work) -> float:
    """At most: a scalar counts as the narrowest vector."""
    scalars = (Kind.INTEGER_LOAD, Kind.INTEGER_STORE, Kind.GATHER_LANE, Kind.SCATTER_LANE)
    return sum(
        count * (size if kind in _MOVERS else 8)
        for (kind, size), count in work.counts.items()
        if kind in _MOVERS + scalars
    )


def _obstacles(module: Module, plans: Sequence[PlanRemark]) -> Iterator[tuple[Op, str]]:
    """Why the iterations of each innermost loop that no plan took cannot run side by side."""
    expanded = {op for plan in plans for op in plan.expansion}
    for function in module.functions.values():
        dependences = None
        for op in function.body.walk():
            if op.code is not ops.FOR or op in expanded or op.attr.cold:
                continue
            if any(inner.code in (ops.FOR, ops.LOOP) for inner in op.regions[0].walk()):
                continue
            if op.results:
                yield op, "each needs a value from the one before"
                continue
            dependences = dependences or Dependences(function)
            if dependence := dependences.carried_by(op):
                yield op, dependence.reason


def _unplanned(owner: Owner, main: str) -> Part:
    if isinstance(owner, Op):
        title = _title([owner.attr.name]) if owner.code is ops.FOR else "uncounted loop"
        return Part(title, owner.location)
    return Part("outside loops" + f" in {owner}" * (owner != main), None, is_loop=False)


def _title(names: Sequence[str]) -> str:
    return f"loop{'s' * (len(names) > 1)} over {', '.join(names)}"


def _footprint(program: Program, sizes: Mapping[str, int]) -> int:
    """The bytes of the arguments and results."""
    total = 0
    for value in program.signature.arguments + program.signature.results:
        if isinstance(type := value.type, ArrayType):
            axes = zip(type.shape, type.byte_strides, strict=True)
            total += type.element.size * prod([evaluate(n, sizes) for n, step in axes if step])
    return total
