"""Translates a kernel for a call that is unlike any before it."""

from __future__ import annotations

from collections.abc import Callable, Collection, Hashable
from functools import partial
from typing import TYPE_CHECKING

import numpy as np

from fmatic.analysis.rounding import is_relaxed
from fmatic.analysis.work import work_of
from fmatic.api.call.callee import Device
from fmatic.api.call.request import Operand, Routine, Run
from fmatic.api.call.sizes import History
from fmatic.api.kernel.answers import answer_of
from fmatic.api.kernel.arguments import Binding
from fmatic.frontends.python.program import Translation, translate
from fmatic.frontends.python.refusals import NeedsValues
from fmatic.frontends.python.syntax.outside import MISSING, Assumption, Entry, Field
from fmatic.ir import ops
from fmatic.ir.errors import CompileError
from fmatic.ir.guarded import is_guarded
from fmatic.ir.plain import require_plain
from fmatic.ir.signature import SMALL_EXTENT, Program
from fmatic.late import Late
from fmatic.pipeline.options import Options
from fmatic.runtime.arrays import blank, type_of
from fmatic.runtime.entry.sources import Held
from fmatic.runtime.entry.watches import ABSENT, Attribute, Holds, Item
from fmatic.runtime.jit.layout import Layout, Varying, describe, kept_apart

if TYPE_CHECKING:
    from fmatic.api.kernel import drawing
else:
    drawing = Late("fmatic.api.kernel.drawing")

# Extents that one code serves. Where a long sum rules the first out, the second may still do.
_CHANGING = range(2, 1025), range(2, SMALL_EXTENT + 1)
_SHORT_VECTOR = range(5, SMALL_EXTENT + 1)


class KernelRoutine(Routine):
    def __init__(self, translation: Translation, options: Options) -> None:
        program, held = translation.program, translation.held
        super().__init__(program, options, *answer_of(translation.result), translation.errors)
        self.translation, self.is_relaxed = translation, is_relaxed(program)
        self.conditions = translation.conditions
        require_plain("a global array", held)
        self.watches = list(map(_watch, translation.assumptions))
        hidden = program.signature.arguments[len(program.signature.arguments) - len(held) :]
        self.held = [Operand(a.name, Held(x), x) for a, x in zip(hidden, held, strict=True)]

    def is_current(self) -> bool:
        """An array's shape and dtype can be assigned. The call entry tests them on its own."""
        hidden = self.program.signature.arguments[::-1]
        types = zip(self.held[::-1], hidden, strict=False)
        return super().is_current() and all(type_of(x.value) == a.type for x, a in types)


class Translating:
    """Chooses the layout for one call, and finds or makes its routine."""

    def __init__(self, binding: Binding, device: Device, options: Options) -> None:
        self.binding, self.device, self.options = binding, device, options
        self.family = binding.key
        self.arrays = [passed.value for passed in binding.arrays]
        # An integer that sets a size counts as an array of that length.
        self.sized = [*self.arrays, *(blank((n,), np.uint8) for n in binding.sizers.values())]
        self.loose = [*binding.batch_axes, *[range(0)] * len(binding.sizers)]

    def decided(self) -> Run:
        """Raises `NeedsValues` where an integer argument turns out to set a size."""
        if not self.device.follows_sizes:
            return self._usual()
        kind = "history", *((x.dtype, x.ndim) for x in self.arrays), *self.binding.sizers
        extents = {
            (number, axis): ((number, axis), array.shape[axis])
            for number, (array, batch) in enumerate(zip(self.sized, self.loose, strict=True))
            for axis in range(len(batch), array.ndim)
        }
        history, usual = self.device.function.specialise(kind, History), self._layout(None, ())
        if run := history.general_run(self.arrays, extents, usual, _CHANGING, self._general):
            return run
        found = self._general(None) if self.binding.sizers else None
        run = found[0] if found else self._usual()
        return self._for_short_vectors(run) or run

    def _for_short_vectors(self, usual: Run) -> Run | None:
        """A program whose rounding depends on its sizes must choose them by the call alone.

        The length of a short vector seldom stays the same, and gains little by being compiled in.
        """
        if self.binding.kernel.core or any(x.ndim > 1 for x in self.sized):
            return None
        lengths = {(number, 0): len(x) for number, x in enumerate(self.sized) if x.ndim}
        if max(lengths.values(), default=0) in _SHORT_VECTOR and is_relaxed(usual.routine.program):
            found = self._general(Varying(lengths, _SHORT_VECTOR))
            return found[0] if found and _is_brief(found[0].routine.program) else None
        return None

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

    def _general(self, varying: Varying | None) -> tuple[Run, Layout] | None:
        """With integers as extents too. None where the kernel needs one of those to be known."""
        arrays = len(self.arrays)

        def prepared(fixed: Collection[int]) -> tuple[Binding, Layout]:
            layout = self._layout(varying, fixed)
            sizers = zip(self.binding.sizers, layout.types[arrays:], strict=True)
            sizes = {name: n for name, kind in sizers if isinstance(n := kind.shape[0], str)}
            return self.binding.with_sizes(sizes), layout._replace(types=layout.types[:arrays])

        binding, layout = prepared(())
        key = *binding.form, layout.key
        refused = self.device.function.specialise("refused", set[Hashable])
        if key in refused or (varying is None and binding is self.binding):
            return None
        try:
            return self._run(prepared), layout
        except CompileError:
            refused.add(key)
            return None

    def _layout(self, varying: Varying | None, fixed: Collection[int]) -> Layout:
        assert self.device.target is not None
        capacity = self.device.target.cpu.last_cache.capacity
        return describe(self.sized, self.loose, capacity, fixed, varying)

    def _run(self, prepared: Callable[[Collection[int]], tuple[Binding, Layout]]) -> Run:
        binding, layout = prepared(())
        routine = self._routine(binding, layout)
        # Only a translation shows which constants the kernel uses. Their extents are compiled in.
        if (extents := routine.translation.extents) and layout.sizes:
            binding, layout = prepared(extents)
            routine = self._routine(binding, layout)
        conditions = [*layout.conditions, *routine.conditions]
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
        return self.device.serving(key, make, layout.sizes)


def _is_brief(program: Program) -> bool:
    """Whether its arrays alone set its length. Else even short ones may repay being compiled in."""
    loops = (op for function in program.module.functions.values() for op in function.body.walk())
    return not work_of(program).counts and all(op.code is not ops.LOOP for op in loops)


def _watch(assumption: Assumption) -> Holds:
    if isinstance(assumption, Entry):
        mapping, key, value = assumption
        return Item(mapping, key, ABSENT if value is MISSING else value)
    return Attribute(*assumption) if isinstance(assumption, Field) else Holds(assumption)
