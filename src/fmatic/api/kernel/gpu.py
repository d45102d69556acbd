"""Decides how a kernel serves a call whose arrays lie on a GPU."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

from fmatic.api.call.gpu import Decision, serve, target_of
from fmatic.api.kernel.arguments import Binding
from fmatic.api.kernel.serving import answer_of, watch, with_sizes
from fmatic.frontends.python.program import Request, translate
from fmatic.machine.target import Target
from fmatic.runtime.arrays import type_of
from fmatic.runtime.entry.sources import Held
from fmatic.runtime.entry.watches import Holds
from fmatic.runtime.gpu.device_call import DeviceCall
from fmatic.runtime.gpu.launch import DeviceProgram, Launcher
from fmatic.runtime.jit.layout import UNBOUNDED, describe

if TYPE_CHECKING:
    from fmatic.api.kernel.decorator import Kernel


class _Variant:
    def __init__(self, request: Request, target: Target) -> None:
        translation = translate(request)
        self.held = translation.held
        types = list(map(type_of, self.held))
        self.watches = list(map(watch, translation.assumptions))
        self.watches += [Holds(lambda: list(map(type_of, self.held)) == types)] * bool(types)
        returns, finish = answer_of(translation.result)
        self.program = DeviceProgram(
            translation.program, target, returns, finish, translation.errors
        )


def call_on_gpu(kernel: Kernel[..., Any], args: Sequence[object], kwargs: Mapping[str, Any]) -> Any:
    return serve(kernel, args, kwargs, _decide)


def _decide(kernel: Kernel[..., Any], call: DeviceCall) -> Decision:
    twin, target = call.twin(), target_of(call)

    def attempt() -> tuple[Binding, _Variant]:
        binding = Binding(kernel, twin.args, twin.kwargs, kernel.sizing)
        layout = describe([x.value for x in binding.arrays], binding.batch_axes, UNBOUNDED)
        binding.settle(layout.types)
        key = target, binding.key, layout.key
        variant = kernel.specialise(key, lambda: _Variant(binding.request(layout), target))
        if not all(variant.watches):
            kernel.forget()
            return attempt()
        return binding, variant

    binding, variant = with_sizes(kernel, attempt)
    sources = [*binding.sources, *map(Held, variant.held)]
    outs = [number for number, passed in enumerate(binding.passed) if passed in binding.outs]
    launcher = Launcher(variant.program, call, twin, sources, outs)
    return launcher, [*variant.watches, *binding.watches]
