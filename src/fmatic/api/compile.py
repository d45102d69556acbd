"""`compile`: a source and the types of its arguments, to machine code for any target."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np

from fmatic import targets
from fmatic.api.compiled import Compiled
from fmatic.api.foreign.libraries import example
from fmatic.api.origin import Origin, program_of
from fmatic.frontends.flags import Fastmath
from fmatic.frontends.python.kernels import KernelSource
from fmatic.ir.errors import CompileError
from fmatic.ir.known import Handle
from fmatic.ir.signature import ArrayType, Element, Program
from fmatic.late import Late
from fmatic.machine.target import Target
from fmatic.pipeline.options import Options, default_options
from fmatic.runtime.arrays import type_of
from fmatic.runtime.entry.sources import Call, Source
from fmatic.runtime.platform.host import can_run, host_target

if TYPE_CHECKING:
    from fmatic.api import explain
    from fmatic.api.kernel import compiled as kernels
    from fmatic.api.kernel.decorator import Kernel
else:
    explain, kernels = Late("fmatic.api.explain"), Late("fmatic.api.kernel.compiled")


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
    args, machine = tuple(map(example, args)), resolve_target(target)
    if tune and machine.architecture != "ptx" and not can_run(machine):
        raise ValueError(
            f"`tune` times code on this machine's CPU, which cannot run {machine.name}"
        )
    options = _options(schedule, tune or (schedule is None and getattr(source, "tune", False)))
    compiled: Compiled
    if isinstance(source, str):
        compiled = _CompiledEinsum(program_of(source, args, fastmath), machine, options, args)
    elif isinstance(source, KernelSource):
        try:
            compiled = kernels.CompiledKernel(source, args, machine, fastmath, options)
        except CompileError as error:
            raise error.for_user() from error.__cause__
    else:
        raise TypeError(
            f"compile takes a kernel or einsum subscripts, not {type(source).__name__}. "
            "`fm.kernel` makes a kernel of a function"
        )
    # Types stand in for example arrays, which must not be kept alive.
    with suppress(TypeError):  # from a dtype that has no type, such as a byte-swapped one
        types = [type_of(arg) if type(arg) is np.ndarray else arg for arg in args]
        origin = Origin(source, types, fastmath)
        compiled.explainer = lambda *subject, **how: explain.with_origin(origin, *subject, **how)
    if options.tune:
        has_types = any(isinstance(arg, (str, ArrayType, Element)) for arg in args)
        compiled._tune(None if has_types else Call(args, {}))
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


class _CompiledEinsum(Compiled):
    """Takes every operand, or only those that are no constants."""

    def __init__(
        self, program: Program, target: Target, options: Options, operands: Sequence[object]
    ) -> None:
        super().__init__(program, target, options=options)
        self._knowns = [x.known if isinstance(x, Handle) else None for x in operands]

    def _sources(self, args: Sequence[object], kwargs: Mapping[str, Any]) -> list[Source | None]:
        given = [x.known if isinstance(x, Handle) else None for x in args]
        if any(given) and given != self._knowns[: len(given)]:
            raise ValueError(f"{self.__name__} was compiled for other constant operands")
        places = [place for place, known in enumerate(given) if known is None]
        sources = super()._sources([args[place] for place in places], kwargs)
        return [places[source] if isinstance(source, int) else source for source in sources]


def resolve_target(name: str | None) -> Target:
    if name not in (None, "native"):
        return targets.lookup(name)
    host = host_target()
    if host is None:
        raise ValueError("this machine is no target of fmatic's; name one, such as 'x86-64-v3'")
    return host
