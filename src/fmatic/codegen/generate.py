"""The back end that every CPU target shares: legal IR in, machine code out."""

from __future__ import annotations

from dataclasses import replace
from typing import TYPE_CHECKING

from fmatic.analysis.aliasing import Aliasing
from fmatic.codegen.allocate import allocate_registers
from fmatic.codegen.deadlines import find_deadlines
from fmatic.codegen.flatten import flatten
from fmatic.codegen.fold import fold_loads
from fmatic.codegen.layout import lay_out
from fmatic.codegen.liveness import find_liveness
from fmatic.codegen.rematerialisation import repeat_loads
from fmatic.codegen.schedule import schedule
from fmatic.ir import remarks
from fmatic.ir.core import Function, Module
from fmatic.late import Late
from fmatic.machine.backend import CpuTarget
from fmatic.machine.code import MachineCode
from fmatic.machine.routine import Routine
from fmatic.machine.target import Target

if TYPE_CHECKING:
    from fmatic.codegen import check as checker
    from fmatic.codegen import load_combining, summary
else:
    load_combining = Late("fmatic.codegen.load_combining")
    checker = Late("fmatic.codegen.check")
    summary = Late("fmatic.codegen.summary")


def generate(module: Module, target: Target, *, check: bool) -> MachineCode:
    """With `check`, each allocation is proved right before it is encoded."""
    assert isinstance(target, CpuTarget)
    routines = [allocated(function, module, target) for function in module.functions.values()]
    for routine in routines:
        if check:
            checker.check_allocation(routine, target)
        if remarks.wanted():
            summary.summarise(routine, target)
        lay_out(routine)
    largest = max([r.frame_size + r.frame_alignment for r in routines], default=0)
    return replace(target.assemble(routines, tuple(module.sites)), largest_frame=largest)


def allocated(function: Function, module: Module, target: CpuTarget) -> Routine:
    routine = flatten(function, target.selector(module.functions), target)
    find_liveness(routine)
    aliasing = Aliasing(function)
    for block in routine.blocks:
        find_deadlines(block, aliasing)
        repeat_loads(block, target)
        schedule(block, target)
        if target.multiplies_by_lane or target.pairs_accesses:
            load_combining.join_neighbours(block, target)
        fold_loads(block, target)
        target.adjust(block)
    allocate_registers(routine, target)
    return routine
