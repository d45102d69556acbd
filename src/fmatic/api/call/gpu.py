"""A GPU as a device. What is decided for one call serves all with the same key."""

from __future__ import annotations

from collections.abc import Callable, Collection, Hashable, Sequence
from functools import partial
from typing import Any

import numpy as np

from fmatic.api.call.callee import Arguments, Callee, Convention, Keywords, LiveDevice
from fmatic.api.call.copies import with_spare_outs
from fmatic.api.call.request import Handover, Routine, Run
from fmatic.ir.errors import CompileError
from fmatic.ir.signature import Element
from fmatic.machine.target import Target
from fmatic.runtime.arrays import Array, device_library
from fmatic.runtime.entry.watches import Holds
from fmatic.runtime.gpu.device_call import DeviceCall
from fmatic.runtime.gpu.driver import device
from fmatic.runtime.gpu.launch import DeviceProgram, Launcher, Overlapping
from fmatic.runtime.jit.layout import UNBOUNDED, Layout, describe

Server = Callable[[DeviceCall], Any]


def serve(function: Callee, args: Arguments, kwargs: Keywords) -> Any:
    call = DeviceCall(args, kwargs)

    def make() -> tuple[Server, Sequence[Holds], object]:
        return *Gpu(function, device(call.device).targets[-1]).server(call), call.objects

    server, watches, _ = function.specialise(call.key, make)
    if not all(watches):
        function.forget()
        server, _, _ = function.specialise(call.key, make)
    return server(call)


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
        """What serves calls like this one, and what must hold for it to stay right."""
        twin, convention = call.twin(), self.function.convention
        decision = self.decided(twin)
        if isinstance(decision, Handover):
            if convention is None:
                raise ValueError(f"this call cannot run on a GPU: {decision.reason}")
            return partial(_hand_over, convention), ()
        if convention and any(operand.converter for operand in decision.operands):
            return partial(_hand_over, convention), ()
        try:
            program = load(decision.routine, self.target)
        except CompileError:  # as where an item's temporaries outgrow a block
            if convention is None:
                raise
            return partial(_hand_over, convention), ()
        launcher = Launcher(program, call, twin, [x.source for x in decision.operands])
        watches = [Holds(decision.routine.is_current), *decision.watches]
        return partial(self._launch, launcher, decision), watches

    def _launch(self, launcher: Launcher, run: Run, call: DeviceCall) -> Any:
        try:
            return launcher(call)
        except Overlapping as found:
            pairs = [(run.operands[a], run.operands[b]) for a, b in found.pairs]
        library = call.library

        def spare(array: Any) -> Any:
            return library.empty(call.device, library.placement(array))

        if separating := with_spare_outs(self.function, pairs, spare):
            with library.on(call.device):
                return separating(*call.args, **call.kwargs)
        first, second = (operand.name for operand in pairs[0])
        raise ValueError(f"on a GPU, `{first}` and `{second}` must not share memory or interleave")


def load(routine: Routine, target: Target) -> DeviceProgram:
    if routine.loaded is None:
        answering = routine.returns, routine.finish, routine.errors
        routine.loaded = DeviceProgram(routine.program, target, routine.options, *answering)
    loaded: DeviceProgram = routine.loaded
    return loaded


def _hand_over(convention: Convention, call: DeviceCall) -> Any:
    """To the array library's function of the same name. Neither `einsum` takes an `out`."""
    function = convention.counterpart(call.library.module)
    out, path = convention.out(tuple(call.args), call.kwargs)
    args = call.args if isinstance(path[0], str) else call.args[: path[0]]
    kwargs = {name: x for name, x in call.kwargs.items() if name not in ("out", "optimize")}
    if convention.name == "einsum" and call.library.name == "cupy":
        kwargs["optimize"] = call.kwargs.get("optimize", True)  # or it contracts from left to right
    if out is not None and not device_library(out):
        raise TypeError(f"`out` must be an array on the operands' GPU, not {type(out).__name__}")
    with call.library.on(call.device):
        result = function(*args, **kwargs)
        if out is None:
            return result
        if tuple(out.shape) != tuple(result.shape):
            raise ValueError(f"`out` must have shape {(*result.shape,)}, not {(*out.shape,)}")
        given, wanted = (_kind(call.library.placement(array).element) for array in (result, out))
        if not np.can_cast(given, wanted, "same_kind"):
            raise TypeError(
                f"a result of dtype {result.dtype} does not fit an `out` of {out.dtype}"
            )
        out[...] = result
    return out


def _kind(element: Element) -> str:
    return "float16" if element is Element.bf16 else element.numpy_name
