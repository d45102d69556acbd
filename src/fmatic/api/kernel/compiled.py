"""A kernel compiled for stated types."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from fmatic.api.call.callee import Device
from fmatic.api.call.host import specialisation_of
from fmatic.api.call.request import Request, Routine, Run
from fmatic.api.compiled import Compiled
from fmatic.api.kernel.arguments import Binding, parsed_types
from fmatic.api.kernel.decision import KernelRoutine
from fmatic.api.kernel.decorator import Kernel
from fmatic.frontends.flags import Fastmath, with_flags
from fmatic.frontends.python.results import View
from fmatic.ir import ops
from fmatic.ir.errors import CompileError, OtherType
from fmatic.ir.signature import Element
from fmatic.ir.trees import leaves
from fmatic.late import load
from fmatic.lock import LOCK
from fmatic.machine.target import Target
from fmatic.pipeline.options import Options, default_options
from fmatic.runtime.entry.sources import Call, Source


class CompiledKernel(Compiled):
    """Takes its function's own parameters. Those that were compiled in must come again."""

    _arrays_are_apart = True

    def __init__(
        self,
        kernel: Kernel[..., Any],
        args: Sequence[object],
        target: Target,
        fastmath: Fastmath,
        options: Options,
    ) -> None:
        args = parsed_types(args)
        run = kernel.for_types(args, {})
        made, binding = run.routine, kernel.bind(Call(args, {}))
        if made.takes_locks:
            raise load("api.kernel.drawing:refusal")("from `fm.compile`")
        super().__init__(
            with_flags(made.program, fastmath),
            target,
            returns=made.returns,
            finish=made.finish,
            errors=made.errors,
            options=options,
        )
        self._kernel, self._form, self._sizing = kernel, binding.form, binding.sizing
        self._scalars = {x.name for x in binding.operands if isinstance(x.type, Element)}
        self._tables = [table.source for table in run.operands[len(binding.operands) :]]
        self._as_numpy = _as_numpy(kernel, args) if self._is_runnable else None
        if routine := self._as_numpy:
            routine.program = with_flags(routine.program, fastmath)
            routine.options = replace(options, schedule=default_options().schedule)
            code = specialisation_of(routine, target)
            code.variant(dict.fromkeys(code.signature.names, 1))

    def decide(self, request: Request, device: Device) -> Run:
        run = super().decide(request, device)
        if self._as_numpy and not any(operand.is_out for operand in run.operands):
            return Run(self._as_numpy, run.operands)
        return run

    def _sources(self, args: Sequence[object], kwargs: Mapping[str, Any]) -> list[Source | None]:
        takes_out = "out" not in self._kernel.parameters.parameters and self.signature.results
        named = {name: x for name, x in kwargs.items() if name != "out" or not takes_out}
        binding = Binding(self._kernel, Call(args, named), self._sizing, self._scalars)
        if binding.form != self._form:
            raise ValueError(
                f"{self.__name__} was compiled for other tuples, sizes or constant arguments"
            )
        outs = self._out_sources(kwargs.get("out")) if takes_out else []
        return [*(passed.source for passed in binding.operands), *self._tables, *outs]


class _ForPython(Device):
    makes_views = True


def _as_numpy(kernel: Kernel[..., Any], args: Sequence[object]) -> Routine | None:
    """For calls from Python, where those should give a view or a warning, as C's cannot."""
    try:
        with LOCK:
            routine = kernel.translated(
                kernel.bind(Call(args, {})), _ForPython(kernel, None)
            ).routine
    except CompileError:  # whether a result is a view depends on the sizes
        return None
    assert isinstance(routine, KernelRoutine)
    code = (op for f in routine.program.module.functions.values() for op in f.body.walk())
    warns = any(op.code is ops.CHECK and op.attr.is_warning for op in code)
    has_views = any(isinstance(result, View) for result in leaves(routine.translation.result))
    may_decline = OtherType in (routine.errors or {}).values()
    return routine if (warns or has_views) and not may_decline else None
