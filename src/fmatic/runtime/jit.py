"""Compiles code that is to run in this process."""

from __future__ import annotations

from fmatic.ir.core import Module
from fmatic.ir.signature import Program
from fmatic.machine.code import MachineCode
from fmatic.machine.target import Target
from fmatic.runtime.frame import thunk
from fmatic.runtime.lock import LOCK


def compile_program(program: Program, target: Target) -> MachineCode:
    """The program's code, with the thunk that calls it."""
    with LOCK:
        from fmatic import pipeline

        module = pipeline.optimise(program.module, target)
        module.add(thunk(program.signature, module.functions[program.signature.name]))
        return pipeline.emit(module, target)


def compile_plainly(module: Module, target: Target) -> MachineCode:
    """For the runtime's own code, which is written as it should run."""
    with LOCK:
        from fmatic import pipeline

        return pipeline.emit(module, target)


def compile_exported(module: Module, target: Target) -> MachineCode:
    with LOCK:
        from fmatic import pipeline

        return pipeline.compile_module(module, target)
