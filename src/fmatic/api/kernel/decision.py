"""Translates a kernel for a call that is unlike any before it."""

from __future__ import annotations

from collections.abc import Callable, Collection, Mapping
from functools import partial
from itertools import count
from typing import TYPE_CHECKING

import numpy as np

from fmatic.analysis.rounding import is_relaxed, rounds_by_extents
from fmatic.api.call.callee import Device
from fmatic.api.call.host import Host
from fmatic.api.call.request import Operand, Routine, Run
from fmatic.api.kernel.answers import answer_of
from fmatic.api.kernel.arguments import Binding
from fmatic.api.kernel.sizes import History, is_brief, short_vectors
from fmatic.frontends.python.program import Translation, translate
from fmatic.frontends.python.refusals import NeedsValues
from fmatic.frontends.python.syntax.outside import MISSING, Assumption, Entry, Field
from fmatic.ir.errors import CompileError
from fmatic.ir.guarded import is_guarded
from fmatic.ir.plain import require_plain
from fmatic.ir.signature import evaluate
from fmatic.late import Late
from fmatic.pipeline.options import Options
from fmatic.runtime.arrays import blank, type_of
from fmatic.runtime.entry.sources import Held
from fmatic.runtime.entry.watches import ABSENT, Attribute, Holds, Item
from fmatic.runtime.jit.layout import SMALL_EXTENT, Layout, Varying, describe, kept_apart

if TYPE_CHECKING:
    from fmatic.api.kernel import drawing
else:
    drawing = Late("fmatic.api.kernel.drawing")


class KernelRoutine(Routine):
    def __init__(self, translation: Translation, options: Options) -> None:
        program, held = translation.program, translation.held
        super().__init__(program, options, *answer_of(translation.result), translation.errors)
        self.translation, self.is_relaxed = translation, is_relaxed(program)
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


class Translating:
    """Chooses the layout for one call, and finds or makes its routine."""

    def __init__(self, binding: Binding, device: Device, options: Options) -> None:
        self.binding, self.device, self.options = binding, device, options
        self.family = binding.key
        self.arrays = [passed.value for passed in binding.arrays]

    def decided(self) -> Run:
        """Raises `NeedsValues` where an integer argument turns out to set a size."""
        if not isinstance(self.device, Host):
            return self._usual()
        binding = self.binding
        shapes = [*(array.shape for array in self.arrays), *((n,) for n in binding.sizers.values())]
        kind = "history", *((x.dtype, x.ndim) for x in self.arrays), *binding.sizers
        history = self.device.function.specialise(kind, lambda: History(shapes))
        # The items of a stack lie in lanes, which takes constant extents.
        changing = history.changing(shapes, self._layout(None, ()))
        if changing and not any(binding.batch_axes):
            run = self._general(changing, history)
            if run and not rounds_by_extents(run.routine.program):
                return run
        run = (binding.sizers and self._general(None, history)) or self._usual()
        vectors = None if binding.kernel.core else short_vectors(shapes)
        if vectors and is_relaxed(run.routine.program):
            general = self._general(vectors, history)
            return general if general and is_brief(general.routine.program) else run
        return run

    def _usual(self) -> Run:
        layout = partial(self.device.layout, self.arrays, self.binding.batch_axes, self.family)
        try:
            return self._run(lambda fixed: (self.binding, layout(fixed)))
        except CompileError as error:
            axes = zip(self.arrays, self.binding.batch_axes, strict=True)
            long = {n for x, batch in axes for n in x.shape[len(batch) :] if n > SMALL_EXTENT}
            if not long or (
                isinstance(error, NeedsValues) and error.names - {*self.binding.sizing}
            ):
                raise
        # What compiles for short arrays must for long ones too, at the cost of a compile for each.
        return self._run(lambda fixed: (self.binding, layout({*fixed, *long})))

    def _general(self, varying: Varying | None, history: History) -> Run | None:
        """With integers as extents too. None where the kernel needs one of those to be known."""
        arrays = len(self.arrays)

        def prepared(fixed: Collection[int]) -> tuple[Binding, Layout]:
            layout = self._layout(varying, fixed)
            sizers = zip(self.binding.sizers, layout.types[arrays:], strict=True)
            sizes = {name: n for name, kind in sizers if isinstance(n := kind.shape[0], str)}
            return self.binding.with_sizes(sizes), layout._replace(types=layout.types[:arrays])

        binding, layout = prepared(())
        key = *binding.form, layout.key
        if key in history.refused or (varying is None and binding is self.binding):
            return None
        try:
            return self._run(prepared)
        except CompileError:
            history.refused.add(key)
            return None

    def _layout(self, varying: Varying | None, fixed: Collection[int]) -> Layout:
        """An integer that sets a size counts as an array of that length."""
        assert self.device.target is not None
        integers = [blank((n,), np.uint8) for n in self.binding.sizers.values()]
        loose = [*self.binding.batch_axes, *[()] * len(integers)]
        capacity = self.device.target.cpu.last_cache.capacity
        return describe([*self.arrays, *integers], loose, capacity, fixed, varying)

    def _run(self, prepared: Callable[[Collection[int]], tuple[Binding, Layout]]) -> Run:
        binding, layout = prepared(())
        routine = self._routine(binding, layout)
        # Only a translation shows which constants the kernel uses. Their extents are compiled in.
        if (extents := routine.translation.extents) and layout.sizes:
            binding, layout = prepared(extents)
            routine = self._routine(binding, layout)
        conditions = [*layout.conditions, *routine.translation.conditions]
        conditions += kept_apart(layout) if routine.is_relaxed else ()
        return Run(routine, [*binding.operands, *routine.held], conditions, binding.watches)

    def _routine(self, binding: Binding, layout: Layout) -> KernelRoutine:
        def make() -> KernelRoutine:
            request = binding.to_translate(layout, self.device.makes_views)
            routine = KernelRoutine(translate(request), self.options)
            if any(is_guarded(x.value) for x in (*binding.operands, *routine.held)):
                drawing.prepare(routine, self.device)
            if binding.overlap:
                routine.shared = range(len(routine.program.signature.arguments))
            return routine

        binding.settle(layout.types)
        key = binding.key, layout.key, binding.overlap is None
        # A translation may hold for only some of the sizes that share a layout.
        routines = (self.device.routine((key, number), make) for number in count())
        return next(routine for routine in routines if routine.serves(layout.sizes))


def _watch(assumption: Assumption) -> Holds:
    if isinstance(assumption, Entry):
        mapping, key, value = assumption
        return Item(mapping, key, ABSENT if value is MISSING else value)
    return Attribute(*assumption) if isinstance(assumption, Field) else Holds(assumption)
