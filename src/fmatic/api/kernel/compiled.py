"""A kernel compiled for stated types."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from fmatic.api.compiled import Compiled
from fmatic.api.kernel.arguments import Binding, parsed_types
from fmatic.api.kernel.decorator import Kernel
from fmatic.frontends.flags import Fastmath, with_flags
from fmatic.ir.signature import Element
from fmatic.late import load
from fmatic.machine.target import Target
from fmatic.pipeline.options import Options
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
