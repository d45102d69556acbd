"""This machine's CPU as a device."""

from __future__ import annotations

from collections.abc import Collection, Hashable, Sequence
from itertools import combinations
from typing import TYPE_CHECKING, Any

import numpy as np

from fmatic.api.call.callee import Callee, LiveDevice
from fmatic.api.call.request import Handover, Operand, Request, Routine, Run
from fmatic.late import Late
from fmatic.lock import LOCK
from fmatic.machine.target import Target
from fmatic.runtime.arrays import Array, overlap
from fmatic.runtime.entry.sources import Alike
from fmatic.runtime.jit.layout import Layout
from fmatic.runtime.jit.specialisation import Specialisation
from fmatic.runtime.platform.host import host_target

if TYPE_CHECKING:
    from fmatic.api.call import copies
else:
    copies = Late("fmatic.api.call.copies")

_DATA = list, tuple, int, float, complex, np.number


class Host(LiveDevice):
    makes_views = follows_sizes = True

    def __init__(self, function: Callee) -> None:
        super().__init__(function, host_target())

    def layout(
        self,
        arrays: Sequence[Array],
        loose: Sequence[Collection[int]],
        family: Hashable,
        fixed: Collection[int],
    ) -> Layout:
        return self.function.describe(arrays, loose, family, fixed)

    def serve(self, request: Request) -> Any:
        function, args, kwargs = self.function, request.call.args, request.call.kwargs
        decision = self.decision(request)
        function.note_writes(operand.source for operand in decision.written)
        converted = [operand.given for operand in decision.operands if operand.converter]
        if converted and (converting := copies.with_conversions(function, decision)):
            if not all(isinstance(given, _DATA) for given in converted):
                return converting(*args, **kwargs)
            alike = Alike(any_shape=True, by_value=False, converted=converting.paths)
            return function.forward(converting.if_unwritten, args, kwargs, alike)
        if isinstance(decision, Handover):
            if not decision.repeats:
                return decision.function(*args, **kwargs)
            return function.forward(decision.function, args, kwargs, Alike(decision.any_shape))
        code = specialisation_of(decision.routine, self.target)
        if pairs := _overlapping(decision):
            code.bind([operand.value for operand in decision.operands])  # which names other faults
            if separating := copies.with_spare_outs(function, pairs, np.empty_like):
                paths = copies.paths_of(next(pair for pair in pairs if any(x.is_out for x in pair)))
                if len(paths) < 2:  # the other is a global
                    return separating(*args, **kwargs)
                alike = Alike(any_shape=True, by_value=False, overlapping=paths)
                return function.forward(separating, args, kwargs, alike)
            request.overlap = pairs[0]
            return self.serve(request)
        sources = [operand.source for operand in decision.operands]
        watches = [*decision.routine.watches, *decision.watches]
        takes_locks = decision.routine.takes_locks
        return function.run(code, args, kwargs, sources, decision.conditions, watches, takes_locks)


def specialisation_of(routine: Routine, target: Target | None) -> Specialisation:
    with LOCK:
        if routine.loaded is None:
            assert target is not None, "calls are handed over where no code can be generated"
            answering = routine.returns, routine.finish, routine.errors
            routine.loaded = Specialisation(routine.program, target, routine.options, *answering)
            if routine.twin:
                routine.loaded.share_code_of(specialisation_of(routine.twin, target))
        loaded: Specialisation = routine.loaded
        loaded.heat = routine.heat
        return loaded


def _overlapping(run: Run) -> list[tuple[Operand, Operand]]:
    """The pairs of arrays that overlap, though the code was compiled for them not to."""
    written, shared = run.written, run.routine.shared
    arrays = [(n, x) for n, x in enumerate(run.operands) if isinstance(x.value, np.ndarray)]
    return [
        (a, b)
        for (m, a), (n, b) in combinations(arrays if written else (), 2)
        if (a in written or b in written)
        and not (m in shared and n in shared)
        and overlap(a.value, b.value)
    ]
