"""A kernel compiled for stated types."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

from fmatic.api.compiled import Compiled
from fmatic.api.kernel.arguments import Binding
from fmatic.api.kernel.serving import answer_of, for_types
from fmatic.ir.signature import Element, Program
from fmatic.machine.target import Target
from fmatic.pipeline.options import Options
from fmatic.runtime.entry.sources import Held, Source

if TYPE_CHECKING:
    from fmatic.api.kernel.decorator import Kernel


class CompiledKernel(Compiled):
    """Takes its function's own parameters. Those that were compiled in must come again."""

    _arrays_are_apart = True

    def __init__(
        self,
        kernel: Kernel[..., Any],
        args: Sequence[object],
        target: Target,
        adjust: Callable[[Program], Program],
        options: Options,
    ) -> None:
        translation, binding = for_types(kernel, args)
        returns, finish = answer_of(translation.result)
        program = adjust(translation.program)
        super().__init__(
            program,
            target,
            returns=returns,
            finish=finish,
            errors=translation.errors,
            options=options,
        )
        self._kernel = kernel
        self._form, self._sizing = binding.form, kernel.sizing
        self._scalars = {x.name for x in binding.passed if isinstance(x.type, Element)}
        self._tables = list(map(Held, translation.held))

    def _sources(self, args: Sequence[object], kwargs: Mapping[str, Any]) -> list[Source | None]:
        takes_out = "out" not in self._kernel.parameters.parameters and self.signature.results
        named = {name: x for name, x in kwargs.items() if name != "out" or not takes_out}
        binding = Binding(self._kernel, args, named, self._sizing, self._scalars)
        if binding.form != self._form:
            raise ValueError(
                f"{self.__name__} was compiled for other tuples, sizes or constant arguments"
            )
        outs = self._out_sources(kwargs.get("out")) if takes_out else []
        return [*binding.sources, *self._tables, *outs]
