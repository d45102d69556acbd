"""Autotuning on a GPU, by the driver's events. `runtime/jit/search.py` chooses what to time."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from math import inf
from typing import TYPE_CHECKING

from fmatic.ir.errors import CompileError
from fmatic.plan.schedule.script import Chooser, Offer
from fmatic.plan.schedule.steps import Steps
from fmatic.runtime.gpu.compiling import Loadable
from fmatic.runtime.gpu.device_call import DeviceCall
from fmatic.runtime.jit.search import Bench, recall, remember

if TYPE_CHECKING:
    from fmatic.runtime.gpu.launch import Launcher

Queue = Callable[[int], None]  # takes a stream


def tuned(launcher: Launcher, call: DeviceCall) -> Loadable:
    """The best code for the launches that this call needs. Tuning comes before the call itself."""
    program, nests = launcher.program, launcher.nests
    key = program.program, program.target, (program.options, launcher.device.name, nests)
    finding = program.findings.get(nests) or recall(*key)
    if not finding and nests and not launcher.device.is_capturing(launcher.stream()):
        bench, usual = _Bench(launcher, call), launcher.queue_of(program.code)
        if (seconds := bench.time(usual)) < inf:  # or else a call with better values will do it
            remember(*key, finding := bench.search(usual, seconds))
    if not finding:
        return program.code
    program.findings[nests] = finding
    return program.compiled(finding.schedule) if finding.schedule else program.code


class _Bench(Bench[Queue | None]):
    """It fills in the launcher's parameters, which each call does afresh."""

    def __init__(self, launcher: Launcher, call: DeviceCall) -> None:
        self.launcher, self.device, self.stream = launcher, launcher.device, launcher.stream()
        library, values = launcher.library, launcher.values(call.args, call.kwargs)
        self._restores: list[Callable[[], None]] = []
        for n in launcher.written:
            original, placement = values[n], library.placement(values[n])
            values[n], (low, high) = library.allocator(call.device, placement)(), placement.bounds
            to, source = (library.address(array) + low for array in (values[n], original))
            self._restores.append(partial(self.device.copy, to, source, high - low, self.stream))
        launcher.fill(values)
        self._values = values

    def planned(self, chooser: Chooser) -> str:
        def of_launched(offer: Offer) -> Steps | None:
            return chooser(offer) if offer.nest in self.launcher.nests else None

        return self.launcher.program.compiled(of_launched).schedule

    def built(self, chooser: Chooser) -> Queue | None:
        try:
            return self.launcher.queue_of(self.launcher.program.compiled(chooser))
        except CompileError:  # as where a thread's temporaries outgrow their room
            return None

    def time(self, variant: Queue | None) -> float:
        if variant is None:
            return inf
        for restore in self._restores:
            restore()
        self.launcher.clear_status(self.stream)
        seconds = self.device.seconds(variant, self.stream)
        return inf if self.launcher.status(self._values, self.stream) else seconds
