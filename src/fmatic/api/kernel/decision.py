"""Translates a kernel for a call that is unlike any before it."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from itertools import count

from fmatic.api.call.callee import Device
from fmatic.api.call.request import Operand, Routine, Run
from fmatic.api.kernel.answers import answer_of
from fmatic.api.kernel.arguments import Binding
from fmatic.frontends.python.program import Translation, translate
from fmatic.frontends.python.syntax.outside import MISSING, Assumption, Entry, Field
from fmatic.ir.plain import require_plain
from fmatic.ir.signature import evaluate
from fmatic.pipeline.options import Options
from fmatic.runtime.arrays import type_of
from fmatic.runtime.entry.sources import Held
from fmatic.runtime.entry.watches import ABSENT, Attribute, Holds, Item
from fmatic.runtime.jit.layout import Layout


class KernelRoutine(Routine):
    def __init__(self, translation: Translation, options: Options) -> None:
        program, held = translation.program, translation.held
        super().__init__(program, options, *answer_of(translation.result), translation.errors)
        self.translation = translation
        require_plain("a global array", held)
        self.watches = list(map(_watch, translation.assumptions))
        hidden = program.signature.arguments[len(program.signature.arguments) - len(held) :]
        self.held = [Operand(a.name, Held(x), x) for a, x in zip(hidden, held, strict=True)]

    def is_current(self) -> bool:
        """An array's shape and dtype can be assigned. The call entry tests them on its own."""
        hidden = self.program.signature.arguments[::-1]
        types = zip(self.held[::-1], hidden, strict=False)
        return super().is_current() and all(type_of(x.value) == a.type for x, a in types)

    def serves(self, sizes: Mapping[str, int]) -> bool:
        conditions = self.translation.conditions
        return all(low <= evaluate(size, sizes) <= high for size, low, high in conditions)


def decide_kernel(binding: Binding, device: Device, options: Options) -> Run:
    """Raises `NeedsValues` where an integer argument turns out to set a size."""
    arrays, family = [passed.value for passed in binding.arrays], binding.key

    def make(layout: Layout) -> KernelRoutine:
        routine = KernelRoutine(
            translate(binding.to_translate(layout, device.makes_views)), options
        )
        if binding.overlap:
            routine.shared = range(len(routine.program.signature.arguments))
        return routine

    def translated(layout: Layout) -> KernelRoutine:
        binding.settle(layout.types)
        key = binding.key, layout.key, binding.overlap is None
        # A translation may hold for only some of the sizes that share a layout.
        routines = (device.routine((key, number), lambda: make(layout)) for number in count())
        return next(routine for routine in routines if routine.serves(layout.sizes))

    def layout_with(fixed: Collection[int]) -> Layout:
        return device.layout(arrays, binding.batch_axes, family, fixed)

    routine = translated(layout := layout_with(()))
    # Only a translation shows which constants the kernel uses. Their extents are compiled in.
    if (extents := routine.translation.extents) and layout.sizes:
        routine = translated(layout := layout_with(extents))
    conditions = [*layout.conditions, *routine.translation.conditions]
    return Run(routine, [*binding.operands, *routine.held], conditions, binding.watches)


def _watch(assumption: Assumption) -> Holds:
    if isinstance(assumption, Entry):
        mapping, key, value = assumption
        return Item(mapping, key, ABSENT if value is MISSING else value)
    return Attribute(*assumption) if isinstance(assumption, Field) else Holds(assumption)
