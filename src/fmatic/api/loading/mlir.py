"""The functions of an MLIR file, as Python calls them."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import cache

import numpy as np

from fmatic.api.call.callee import Device
from fmatic.api.call.request import Request, Run
from fmatic.api.compiled import Compiled
from fmatic.api.loading.library import Library
from fmatic.frontends.flags import with_flags
from fmatic.frontends.mlir.reader import File, Translated
from fmatic.ir.signature import Program
from fmatic.lock import LOCK
from fmatic.machine.target import Target
from fmatic.runtime.arrays import overlap


class _Reducing(Compiled):
    """Takes some arrays not to overlap, and turns to other code for a call in which they do."""

    def __init__(
        self,
        program: Program,
        target: Target,
        apart: Sequence[tuple[int, int]],
        careful: Callable[[], Compiled],
    ) -> None:
        super().__init__(program, target)
        self._apart = apart
        self._careful = cache(careful)

    def decide(self, request: Request, device: Device) -> Run:
        pairs = ([request.operands[n].value for n in pair] for pair in self._apart)
        if any(isinstance(a, np.ndarray) and overlap(a, b) for a, b in pairs):
            return self._careful().decide(request, device)
        return super().decide(request, device)


class Functions(Library):
    unit: File

    def _compile(self, name: str) -> Compiled:
        program, apart = self._translated(name, overlapping=False)
        if not apart:
            return Compiled(program, self.target)

        def careful() -> Compiled:
            return Compiled(self._translated(name, overlapping=True).program, self.target)

        return _Reducing(program, self.target, apart, careful)

    def _translated(self, name: str, overlapping: bool) -> Translated:
        with LOCK:
            program, apart = self.unit.translate(name, overlapping)
            return Translated(with_flags(program, self.flags), apart)
