"""A GPU as a device. What is decided for one call serves all with the same key."""

from __future__ import annotations

from collections.abc import Callable, Collection, Hashable, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from fmatic.api.call.callee import Arguments, Callee, Convention, Device, Keywords, LiveDevice
from fmatic.api.call.copies import with_spare_outs
from fmatic.api.call.request import Handover, Routine, Run
from fmatic.ir.errors import CompileError
from fmatic.ir.signature import Element
from fmatic.ir.trees import mapped
from fmatic.late import Late
from fmatic.lock import LOCK
from fmatic.machine.target import Target
from fmatic.runtime.arrays import Array, device_library
from fmatic.runtime.entry.sources import Call, Held
from fmatic.runtime.entry.watches import Holds
from fmatic.runtime.gpu.device_call import DeviceCall, Server, Servers
from fmatic.runtime.gpu.driver import UnfitDeviceError, device
from fmatic.runtime.gpu.launch import DeviceProgram, Launcher, Overlapping
from fmatic.runtime.gpu.libraries import Library
from fmatic.runtime.jit.layout import UNBOUNDED, Layout, describe

if TYPE_CHECKING:
    from fmatic.report import explaining
    from fmatic.report.report import Report
else:
    explaining = Late("fmatic.report.explaining")


# What serves a call instead of a launch, if the arrays' library is watching it.
Watcher = Callable[[Callee, Arguments, Keywords], Server | None]


def serve(function: Callee, args: Arguments, kwargs: Keywords, watcher: Watcher) -> Any:
    """For a call that `function.gpu_servers` does not know."""
    call = DeviceCall(args, kwargs)
    with LOCK:
        server, watches = _server(function, call, watcher)
        if function.gpu_servers is None:
            function.gpu_servers = Servers()
        function.gpu_servers.keep(call, server, watches)
    return server(args, kwargs)


def on_host(args: Arguments, kwargs: Keywords) -> Call:
    """The call with a copy of each array in the host's memory, to look into a failure."""
    call = DeviceCall(args, kwargs)
    return call.with_arrays(partial(_downloaded, call))


def by_host(function: Callee, args: Arguments, kwargs: Keywords) -> Any:
    """The CPU's error for the call, or else its answer, on the GPU. It must write no argument."""
    call, copy = DeviceCall(args, kwargs), on_host(args, kwargs)
    answer = function(*copy.args, **copy.kwargs)
    return mapped(lambda x: call.library.upload(call.device, np.array(x, order="C")), answer)


def _downloaded(call: DeviceCall, array: object) -> Array:
    library, placement = call.library, call.library.placement(array)
    low, high = placement.bounds
    memory, stream = np.empty(high - low, np.uint8), library.stream(call.device)()
    if memory.size:
        source = library.address(array) + low
        device(call.device).read(memory.ctypes.data, source, memory.size, stream)
    return placement.array_in(memory)


def explain(function: Callee, name: str, args: Arguments, kwargs: Keywords) -> Report:
    """For a drop-in."""
    call = DeviceCall(args, kwargs)
    target = device(call.device).targets[-1]
    decision = Device(function, target).decided(call.twin())
    if isinstance(decision, Handover):
        return explaining.explain_handover(name, decision.reason, call.library.name)
    routine = decision.routine
    return explaining.explain(routine.program, target, name=name, source=routine.source)


def _server(function: Callee, call: DeviceCall, watcher: Watcher) -> tuple[Server, Sequence[Holds]]:
    """What serves calls like this one, and what must hold for it to stay right."""
    obstacles = call.obstacles
    if not any(isinstance(x, UnfitDeviceError) for x in obstacles):
        try:
            target = device(call.device).targets[-1]
            is_plain = not (obstacles or call.library.casts())
            if not is_plain and (server := watcher(function, tuple(call.args), call.kwargs)):
                return server, ()
            if not obstacles:
                return Gpu(function, target).server(call)
        except UnfitDeviceError as error:
            obstacles = [error]
    if function.convention is None:
        raise obstacles[0]
    return partial(_hand_over, function.convention, call.library, call.device), ()


class Gpu(LiveDevice):
    target: Target

    def layout(
        self,
        arrays: Sequence[Array],
        loose: Sequence[Collection[int]],
        family: Hashable,
        fixed: Collection[int],
    ) -> Layout:
        return describe(arrays, loose, UNBOUNDED, fixed)

    def server(self, call: DeviceCall) -> tuple[Server, Sequence[Holds]]:
        twin, convention = call.twin(), self.function.convention
        decision = self.decided(twin)
        if convention is None and isinstance(decision, Handover):
            raise ValueError(f"this call cannot run on a GPU: {decision.reason}")
        if isinstance(decision, Run) and not (
            convention and any(x.converter for x in decision.operands)
        ):
            try:
                return self._launching(call, twin, decision)
            except CompileError:  # as where an item's temporaries outgrow a block
                if convention is None:
                    raise
        assert convention is not None
        return partial(_hand_over, convention, call.library, call.device), ()

    def _launching(self, call: DeviceCall, twin: Call, run: Run) -> tuple[Server, Sequence[Holds]]:
        program = load(run.routine, self.target)
        self.function.note_writes(operand.source for operand in run.written)
        launcher = Launcher(program, call, twin, [x.source for x in run.operands])
        server = partial(self._apart, launcher, run) if launcher.may_overlap else launcher.server()
        has_globals = any(isinstance(operand.source, Held) for operand in run.operands)
        watches = [Holds(run.routine.is_current)] if has_globals else run.routine.watches
        return server, [*watches, *run.watches]

    def _apart(self, launcher: Launcher, run: Run, args: Arguments, kwargs: Keywords) -> Any:
        try:
            return launcher.serve(args, kwargs)
        except Overlapping as found:
            pairs = [(run.operands[a], run.operands[b]) for a, b in found.pairs]
        library, ordinal = launcher.library, launcher.device.ordinal

        def spare(array: Any) -> Any:
            return library.allocator(ordinal, library.placement(array))()

        if separating := with_spare_outs(self.function, pairs, spare):
            with library.on(ordinal):
                return separating(*args, **kwargs)
        first, second = (operand.name for operand in pairs[0])
        raise ValueError(f"on a GPU, `{first}` and `{second}` must not share memory or interleave")


def load(routine: Routine, target: Target) -> DeviceProgram:
    if routine.loaded is None:
        answering = routine.returns, routine.finish, routine.errors
        routine.loaded = DeviceProgram(routine.program, target, routine.options, *answering)
    loaded: DeviceProgram = routine.loaded
    return loaded


def _hand_over(
    convention: Convention, library: Library, ordinal: int, args: Arguments, keywords: Keywords
) -> Any:
    """To the array library's function of the same name. Neither `einsum` takes an `out`."""
    function = convention.counterpart(library.module)
    out, path = convention.out(args, keywords)
    args = args if isinstance(path[0], str) else args[: path[0]]
    kwargs = {name: x for name, x in keywords.items() if name not in ("out", "optimize")}
    if convention.name == "einsum" and library.name == "cupy":
        kwargs["optimize"] = keywords.get("optimize", True)  # or it contracts from left to right
    if convention.name in ("einsum", "matmul") and library.name == "jax":
        kwargs["precision"] = "highest"
    if out is not None and not device_library(out):
        raise TypeError(f"`out` must be an array on the operands' GPU, not {type(out).__name__}")
    with library.on(ordinal):
        result = function(*args, **kwargs)
        if out is None:
            return result
        if tuple(out.shape) != tuple(result.shape):
            raise ValueError(f"`out` must have shape {(*result.shape,)}, not {(*out.shape,)}")
        given, wanted = (_kind(library.placement(array).element) for array in (result, out))
        if not np.can_cast(given, wanted, "same_kind"):
            raise TypeError(
                f"a result of dtype {result.dtype} does not fit an `out` of {out.dtype}"
            )
        out[...] = result
    return out


def _kind(element: Element) -> str:
    return "float16" if element is Element.bf16 else element.numpy_name
