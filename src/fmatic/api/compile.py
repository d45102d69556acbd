"""`compile`: a source and the types of its arguments, to machine code for any target."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from fmatic import targets
from fmatic.api.compiled import Compiled
from fmatic.api.foreign import example
from fmatic.frontends.einsum.program import einsum_program
from fmatic.frontends.flags import Fastmath, parse_flags
from fmatic.frontends.typenames import parse_type
from fmatic.ir import ops
from fmatic.ir.clone import clone_function
from fmatic.ir.core import Module
from fmatic.ir.known import Handle, Known
from fmatic.ir.signature import ArrayType, Element, Program
from fmatic.machine.target import Target
from fmatic.pipeline.options import Options, default_options
from fmatic.runtime.arrays import type_of
from fmatic.runtime.platform.host import host_target

if TYPE_CHECKING:
    from fmatic.api.kernel.decorator import Kernel


class Origin(NamedTuple):
    """What a program was translated from."""

    source: str | Kernel[..., Any]
    args: Sequence[object]
    fastmath: Fastmath


def compile(
    source: str | Kernel[..., Any],
    *args: object,
    target: str | None = None,
    fastmath: Fastmath = None,
    schedule: str | None = None,
    tune: bool = False,
) -> Compiled:
    """Compiles a kernel or einsum subscripts.

    Each of `args` is an example value, which fixes every extent, or a type such as `"f32"` or
    `"f64[n,4,4]"`, which is in C order and whose names are run-time extents. `fastmath` has flags
    to add to every operation's own. `schedule` has steps for the planner to take, as
    `Compiled.schedule` gives them; `tune` times the best few schedules here instead.
    """
    options = _options(schedule, tune)
    args = tuple(map(example, args))
    compiled = _compiled(source, args, resolve_target(target), fastmath, options)
    # Types stand in for example arrays, which must not be kept alive.
    with suppress(TypeError):  # from a dtype that has no type, such as a byte-swapped one
        types = [type_of(arg) if type(arg) is np.ndarray else arg for arg in args]
        compiled.origin = Origin(source, types, fastmath)
    return compiled


def _options(schedule: str | None, tune: bool) -> Options:
    options = default_options()
    if schedule is None:
        return replace(options, tune=tune or options.tune)
    if not isinstance(schedule, str):
        raise TypeError(f"`schedule` must be text, not {type(schedule).__name__}")
    if tune:
        raise ValueError("`tune` chooses a schedule, so it cannot be given one")
    return replace(options, schedule=schedule, tune=False)


def _compiled(
    source: str | Kernel[..., Any],
    args: Sequence[object],
    machine: Target,
    fastmath: Fastmath,
    options: Options,
) -> Compiled:
    if isinstance(source, str):
        if not any(isinstance(arg, Handle) for arg in args):
            return Compiled(program_of(source, args, fastmath), machine, options=options)
        from fmatic.api.einsum.constant_compiled import CompiledWithConstants

        return CompiledWithConstants(program_of(source, args, fastmath), machine, args, options)
    from fmatic.api.kernel.decorator import Kernel

    if not isinstance(source, Kernel):
        raise TypeError(f"compile takes a kernel or einsum subscripts, not {type(source).__name__}")
    return source.compile(args, machine, partial(with_flags, fastmath=fastmath), options)


def resolve_target(name: str | None) -> Target:
    if name not in (None, "native"):
        return targets.lookup(name)
    host = host_target()
    if host is None:
        raise ValueError("this machine is no target of fmatic's; name one, such as 'x86-64-v3'")
    return host


def program_of(
    source: str | Kernel[..., Any], args: Sequence[object], fastmath: Fastmath
) -> Program:
    if isinstance(source, str):
        return with_flags(einsum_program(source, *map(_operand_type, args)), fastmath)
    return with_flags(source.program(args), fastmath)


def with_flags(program: Program, fastmath: Fastmath) -> Program:
    """A copy in which every floating-point operation has these flags as well as its own."""
    flags = parse_flags(fastmath)
    if not flags:
        return program
    module = Module()
    for function in program.module.functions.values():
        for op in module.add(clone_function(function)).body.walk():
            if op.code is not ops.FENCE and not {"F", "H"}.isdisjoint(op.code.typing):
                op.flags |= flags
    return replace(program, module=module)


def _operand_type(operand: object) -> ArrayType | Element | Known:
    if isinstance(operand, Handle):
        return operand.known
    if isinstance(operand, (str, ArrayType)):
        return parse_type(operand) if isinstance(operand, str) else operand
    type = type_of(np.asarray(operand))
    return type if type.shape or isinstance(operand, np.ndarray) else type.element
