"""An einsum compiled for stated types, with constants among its operands."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from fmatic.api.compiled import Compiled
from fmatic.ir.known import Handle
from fmatic.ir.signature import Program
from fmatic.machine.target import Target
from fmatic.pipeline.options import Options
from fmatic.runtime.entry.sources import Source


class CompiledWithConstants(Compiled):
    """Takes every operand, or only those that are not compiled in."""

    def __init__(
        self, program: Program, target: Target, operands: Sequence[object], options: Options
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
