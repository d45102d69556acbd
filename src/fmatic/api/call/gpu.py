"""Calls whose arrays lie on a GPU. What is decided for one serves all with the same key."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from fmatic.api.einsum.decision import Contraction, choose_route
from fmatic.ir.errors import CompileError
from fmatic.ir.signature import Element
from fmatic.machine.target import Target
from fmatic.runtime.arrays import Array, device_library, self_overlapping
from fmatic.runtime.entry.dispatch import Dispatcher
from fmatic.runtime.entry.sources import Source
from fmatic.runtime.entry.watches import Holds
from fmatic.runtime.gpu.device_call import DeviceCall
from fmatic.runtime.gpu.driver import device
from fmatic.runtime.gpu.launch import DeviceProgram, Launcher
from fmatic.runtime.jit.layout import UNBOUNDED, describe

if TYPE_CHECKING:
    from fmatic.api.einsum.dropins import DropIn

LARGEST_EXTENT = 32  # of an item; the array library's own products are made for larger ones

Server = Callable[[DeviceCall], Any]
Decision = tuple[Server, Sequence[Holds]]  # and what must hold for it to stay right


def serve(
    owner: Dispatcher,
    args: Sequence[object],
    kwargs: Mapping[str, object],
    decide: Callable[[Any, DeviceCall], Decision],
) -> Any:
    call = DeviceCall(args, kwargs)

    def make() -> tuple[Server, Sequence[Holds], object]:
        return *decide(owner, call), call.objects

    server, watches, _ = owner.specialise(call.key, make)
    if not all(watches):
        owner.forget()
        server, _, _ = owner.specialise(call.key, make)
    return server(call)


def target_of(call: DeviceCall) -> Target:
    return device(call.device).targets[-1]


def decide_dropin(dropin: DropIn, call: DeviceCall) -> Decision:
    convention, twin, target = dropin.convention, call.twin(), target_of(call)
    args, places = tuple(twin.args), convention.operand_places(tuple(twin.args))
    out, out_path = convention.out(args, twin.kwargs)
    sources: list[Source] = [*places, *[out_path] * (out is not None)]
    arrays: list[Array] = twin.values(sources)
    handover: Decision = partial(_hand_over, dropin), ()
    if not all(map(device_library, call.values(sources))):
        return handover
    route = choose_route(convention, args, twin.kwargs, target)
    if not isinstance(route, Contraction) or (out is not None and self_overlapping(out)):
        return handover
    subscripts, count = route.subscripts, len(places)
    if any(n > LARGEST_EXTENT and x not in subscripts.batch for x, n in route.sizes.items()):
        return handover
    terms = [*subscripts.inputs, subscripts.output][: len(arrays)]
    batches = [{n for n, label in enumerate(term) if label in subscripts.batch} for term in terms]
    layout = describe(arrays, batches, UNBOUNDED)

    def build() -> DeviceProgram | None:
        program = route.program(layout.types, layout.estimates)
        try:
            return DeviceProgram(program, target, returns=count)
        except CompileError:  # an item's temporaries outgrow a block
            return None

    built = dropin.specialise((target, subscripts, route.element, route.order, layout.types), build)
    return (Launcher(built, call, twin, sources, outs=[count]), ()) if built else handover


def _hand_over(dropin: DropIn, call: DeviceCall) -> Any:
    """To the array library's function of the same name. Neither `einsum` takes an `out`."""
    function = getattr(call.library.module, dropin.__name__)
    out, path = dropin.convention.out(tuple(call.args), call.kwargs)
    args = call.args if isinstance(path[0], str) else call.args[: path[0]]
    kwargs = {name: x for name, x in call.kwargs.items() if name not in ("out", "optimize")}
    if dropin.__name__ == "einsum" and call.library.name == "cupy":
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
