"""Compiles code that is to run in this process. A hit in the cache does not even load the
compiler's passes."""

from __future__ import annotations

import os
from collections.abc import Callable
from dataclasses import replace
from typing import TYPE_CHECKING

from fmatic.ir import remarks
from fmatic.ir.core import STACK_FLOOR, Module
from fmatic.ir.signature import Program
from fmatic.late import Late
from fmatic.lock import LOCK
from fmatic.machine.code import MachineCode
from fmatic.machine.target import Target
from fmatic.pipeline.options import Options, default_options
from fmatic.runtime.jit.frame import thunk
from fmatic.runtime.platform.host import host_target

if TYPE_CHECKING:
    from fmatic.pipeline import driver
    from fmatic.runtime.jit import cache
else:
    driver = Late("fmatic.pipeline.driver")
    cache = Late("fmatic.runtime.jit.cache")


def compile_program(program: Program, target: Target, options: Options) -> MachineCode:
    """The program's code, with the thunk that calls it."""

    def make() -> MachineCode:
        module = driver.optimise(_for_python(program), target, options)
        for function in module.functions.values():
            function.large_frame = False  # a thread of Python's may have a small stack
            function.scratch = False  # and gets a MemoryError
        called = module.functions[program.signature.name]
        called.shows_numbers = True
        module.add(thunk(program.signature, called))
        return driver.emit(module, target, options)

    if not isinstance(options.schedule, str):  # nothing tells one chooser from another
        with LOCK:
            return make()
    return _cached(program.module, target, (program.signature, options), make)


def _for_python(program: Program) -> Module:
    """The runtime knows where a thread's stack ends, which exported code has to guess."""
    functions = {name: f for name, f in program.module.functions.items() if name != STACK_FLOOR}
    return replace(program.module, functions=functions)


def planned_schedule(program: Program, target: Target, options: Options, *, threaded: bool) -> str:
    """The steps that the planner takes for the code that Python calls."""
    options = replace(options, threaded=program.signature if threaded else None)
    with LOCK:
        return driver.optimise(_for_python(program), target, options).schedule


def compile_plainly(module: Module) -> MachineCode:
    """For the runtime's own code, which is written as it should run."""
    target = host_target()
    assert target is not None

    def make() -> MachineCode:
        return driver.emit(module, target, Options(verify=default_options().verify))

    return _cached(module, target, "plain", make)


def compile_exported(module: Module, target: Target, options: Options) -> MachineCode:
    """With nothing of the runtime in it, and never from the cache, which keeps no assembly."""
    with LOCK:
        return driver.compile_module(module, target, options)


def _cached(
    module: Module, target: Target, recipe: object, make: Callable[[], MachineCode]
) -> MachineCode:
    with LOCK:
        if os.environ.get("FMATIC_CACHE_DIR") == "" or remarks.wanted():
            return make()
        return cache.cached(module, target, recipe, make) if cache.folder() else make()
