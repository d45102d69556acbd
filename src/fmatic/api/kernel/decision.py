"""Translates a kernel for a call that is unlike any before it."""

from __future__ import annotations

from collections.abc import Callable, Collection
from typing import Any

from fmatic.api.call.callee import Device
from fmatic.api.call.request import Operand, Routine, Run
from fmatic.api.kernel.arguments import Binding
from fmatic.frontends.python.program import Output, Translation, translate
from fmatic.frontends.python.syntax.outside import MISSING, Assumption, Entry, Field
from fmatic.pipeline.options import Options
from fmatic.runtime.arrays import type_of
from fmatic.runtime.entry.sources import Held, mapped
from fmatic.runtime.entry.watches import ABSENT, Attribute, Holds, Item
from fmatic.runtime.jit.layout import Layout
from fmatic.runtime.jit.specialisation import Returns


class KernelRoutine(Routine):
    def __init__(self, translation: Translation, options: Options) -> None:
        program, held = translation.program, translation.held
        super().__init__(program, options, *_answer_of(translation.result), translation.errors)
        self.translation = translation
        self.watches = list(map(_watch, translation.assumptions))
        hidden = program.signature.arguments[len(program.signature.arguments) - len(held) :]
        self.held = [Operand(a.name, Held(x), x) for a, x in zip(hidden, held, strict=True)]

    def is_current(self) -> bool:
        """An array's shape and dtype can be assigned. The call entry tests them on its own."""
        hidden = self.program.signature.arguments[::-1]
        types = zip(self.held[::-1], hidden, strict=False)
        return super().is_current() and all(type_of(x.value) == a.type for x, a in types)


def decide_kernel(binding: Binding, device: Device, options: Options) -> Run:
    """Raises `NeedsValues` where an integer argument turns out to set a size."""
    arrays, family = [passed.value for passed in binding.arrays], binding.key

    def make(layout: Layout) -> KernelRoutine:
        routine = KernelRoutine(translate(binding.to_translate(layout)), options)
        if binding.overlap:
            routine.shared = range(len(routine.program.signature.arguments))
        return routine

    def translated(layout: Layout) -> KernelRoutine:
        binding.settle(layout.types)
        key = binding.key, layout.key, binding.overlap is None
        return device.routine(key, lambda: make(layout))

    def layout_with(fixed: Collection[int]) -> Layout:
        return device.layout(arrays, binding.batch_axes, family, fixed)

    routine = translated(layout := layout_with(()))
    # Only a translation shows which constants the kernel uses. Their extents are compiled in.
    if (extents := routine.translation.extents) and layout.sizes:
        routine = translated(layout := layout_with(extents))
    return Run(routine, [*binding.operands, *routine.held], layout.conditions, binding.watches)


def _watch(assumption: Assumption) -> Holds:
    if isinstance(assumption, Entry):
        mapping, key, value = assumption
        return Item(mapping, key, ABSENT if value is MISSING else value)
    return Attribute(*assumption) if isinstance(assumption, Field) else Holds(assumption)


def _answer_of(result: object) -> tuple[Returns, Callable[[Any], object] | None]:
    """Which of a program's values make up `result`, and what builds it from them if need be."""
    if result is None or isinstance(result, Output):
        return result.index if result else None, None
    indices: list[int] = []

    def rebuilt(take: Callable[[int], object]) -> object:
        return mapped(lambda x: take(x.index) if isinstance(x, Output) else x, result)

    rebuilt(indices.append)
    if type(result) is tuple and indices and all(isinstance(item, Output) for item in result):
        return tuple(indices), None
    return tuple(indices) or None, lambda items: rebuilt(lambda n: items[indices.index(n)])
