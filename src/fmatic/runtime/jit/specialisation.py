"""A program compiled for this machine, and the general way to call it."""

from __future__ import annotations

import ctypes
from collections.abc import Callable, Mapping, Sequence
from contextlib import nullcontext
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any, Literal

import numpy as np

from fmatic.analysis.work import THREADED_WORK, work_of
from fmatic.ir.core import PRINT, STACK_FLOOR
from fmatic.ir.signature import ArrayType, Element, Program, Signature, evaluate
from fmatic.late import Late
from fmatic.lock import LOCK
from fmatic.machine.target import Target
from fmatic.pipeline.options import POLL, Options
from fmatic.pipeline.settled import Settled
from fmatic.runtime.arrays import Array, dtype_of
from fmatic.runtime.failures import Errors, raise_failure
from fmatic.runtime.jit.binding import bind_sizes, scalar_bytes
from fmatic.runtime.jit.compiling import compile_program, planned_schedule
from fmatic.runtime.jit.frame import OUTCOME, STATUS, THUNK, Frame
from fmatic.runtime.jit.layout import UNBOUNDED, Condition
from fmatic.runtime.platform.pages import Executable, symbol_address

if TYPE_CHECKING:
    from fmatic.plan.schedule.script import Chooser
    from fmatic.runtime.jit import computed, printer, tuning
    from fmatic.runtime.jit.heat import Heat
    from fmatic.runtime.threads import floor, interrupts, pool, workers
else:
    computed, tuning = Late("fmatic.runtime.jit.computed"), Late("fmatic.runtime.jit.tuning")
    printer, floor = Late("fmatic.runtime.jit.printer"), Late("fmatic.runtime.threads.floor")
    interrupts = Late("fmatic.runtime.threads.interrupts")
    pool, workers = Late("fmatic.runtime.threads.pool"), Late("fmatic.runtime.threads.workers")

# Indices into a signature's arguments and results: of the answer, or of each item of a tuple.
Returns = int | tuple[int, ...] | None
DEFAULT: Literal["results"] = "results"

_Thunk = ctypes.CFUNCTYPE(None, ctypes.c_void_p, ctypes.c_void_p)  # which releases the GIL


class Variant:
    """A program's code in memory, with or without threads."""

    def __init__(
        self, program: Program, target: Target, errors: Errors, options: Options, threaded: bool
    ) -> None:
        poll = options.poll
        options = replace(options, threaded=program.signature if threaded else None)
        code = compile_program(program, target, options)
        find = program.linker or symbol_address

        def resolve(name: str) -> int:
            if name == poll:
                return interrupts.address(name)
            if name in (PRINT, STACK_FLOOR):
                return printer.ADDRESS if name == PRINT else floor.address(code.largest_frame)
            return workers.resolve(name) if threaded and name == pool.ENTRY else find(name)

        self._executable = Executable(code, resolve)
        self.address = self._executable.address(THUNK)
        self.thunk = _Thunk(self.address)
        self.sites, self.can_fail = code.sites, bool(code.sites)
        self.largest_frame = code.largest_frame
        self.raise_failure = partial(raise_failure, code.sites, errors)


class Specialisation:
    """`finish` is applied to what `returns` picks. `errors` are exception classes by name."""

    def __init__(
        self,
        program: Program,
        target: Target,
        options: Options,
        returns: Returns | Literal["results"] = DEFAULT,
        finish: Callable[[Any], object] | None = None,
        errors: Errors | None = None,
    ) -> None:
        self.program = program
        self.signature = signature = program.signature
        self.frame = Frame(signature)
        self.returns = settled(returns, signature)
        self.finish = finish
        self.errors = errors or {}
        self.calls = 0
        self.heat: Heat | None = None  # where it has small sizes that other code could compile in
        self.work = work_of(program)
        # The sizes that are integer arguments, each with its place.
        self.integers = {x.size: n for n, x in enumerate(signature.arguments) if x.size}
        self.integers |= self.work.counts
        self.target = target
        self.options = replace(options, tune=False)
        self._variants: dict[bool, Variant] = {}  # by whether they may use threads
        self.tuner = tuning.Tuner(self) if options.tune else None

    def work_condition(self, sizes: Mapping[str, int]) -> Condition:
        """The range of work that shares a variant with a call of these sizes."""
        size = self.work.size
        if evaluate(size, sizes) < THREADED_WORK:
            return size, 0, THREADED_WORK - 1
        # Counted in 64 bits, far more work than any call can finish would wrap.
        return size, THREADED_WORK, max(UNBOUNDED, evaluate(size, sizes))

    def is_threaded(self, sizes: Mapping[str, int]) -> bool:
        sizes = {**dict.fromkeys(self.work.counts, 0), **sizes}
        return evaluate(self.work.size, sizes) >= THREADED_WORK

    def variant(self, sizes: Mapping[str, int]) -> Variant:
        return self.variant_of(self.is_threaded(sizes))

    def variant_of(self, threaded: bool) -> Variant:
        """Compiled when first needed, so that short calls pay nothing for threads."""
        if threaded not in self._variants:
            with LOCK:
                if threaded not in self._variants:
                    tuned = self.tuner and self.tuner.recalled(threaded)
                    self._variants[threaded] = self.built(tuned or self.options.schedule, threaded)
        return self._variants[threaded]

    def share_code_of(self, twin: Specialisation) -> None:
        """For the same program under other conditions."""
        self._variants = twin._variants

    def built(self, schedule: str | Chooser, threaded: bool) -> Variant:
        # Code that is known to be short need not be stopped.
        poll = POLL if threaded or not self.work.is_bound else None
        options = replace(self.options, schedule=schedule, poll=poll)
        return Variant(self.program, self.target, self.errors, options, threaded)

    def reschedule(self, schedule: str, threaded: bool) -> None:
        self._variants[threaded] = self.built(schedule, threaded)

    def schedule(self) -> str:
        """That of the code without threads, and then of that with them, if there is any yet."""
        options, kinds = self.settled().options, sorted({False, *self._variants})
        return "".join(
            planned_schedule(self.program, self.target, options, threaded=x) for x in kinds
        )

    def settled(self) -> Settled:
        findings = [*self.tuner.findings.values()] if self.tuner else []
        schedule = "".join([finding.schedule for finding in findings]) or self.options.schedule
        return Settled(replace(self.options, schedule=schedule), [x.words for x in findings])

    def __call__(self, *values: object) -> Any:
        """Takes the arguments, then perhaps an array or None for each result."""
        return self.run(values, self.bind(values))

    def bind(self, values: Sequence[object]) -> dict[str, int]:
        """Checks the arrays among `values`, and gives the value of each named size."""
        count = len(self.signature.arguments)
        if not count <= len(values) <= len(self.frame.values):
            raise TypeError(f"{self.signature.name} takes {count} arguments, not {len(values)}")
        given = enumerate(zip(self.frame.values, values, strict=False))
        sizes = bind_sizes(
            [
                (argument, value)
                for index, (argument, value) in given
                if isinstance(argument.type, ArrayType) and (index < count or value is not None)
            ]
        )
        for name, place in self.integers.items():
            value = values[place]
            sizes[name] = int(value) if isinstance(value, (int, np.integer)) else 0
        if self.tuner and self.tuner.is_due(sizes):
            self.calls = 0  # so that the call entry is not yet given this variant
        return sizes

    def run(self, given: Sequence[Any], sizes: Mapping[str, int]) -> Any:
        """`sizes` is what `bind` gave for these values."""
        frame, count, variant = self.frame, len(self.signature.arguments), self.variant(sizes)
        values, slots = self.packed(given, sizes)
        base = ctypes.addressof(slots)
        with self.tuner.after_call(given, sizes) if self.tuner else nullcontext():
            variant.thunk(base, base + 8 * STATUS)
            variant.raise_failure(*(slots[slot] for slot in OUTCOME))
        for index, result in enumerate(self.signature.results, count):
            if isinstance(result.type, Element):
                scalar = np.frombuffer(
                    bytes(slots), dtype_of(result.type), 1, 8 * frame.slots[index]
                )[0]
                values[index] = scalar.item() if result.weak else scalar
            elif result.computed:
                values[index] = values[index].array()
        return answer_from(values, self.returns, self.finish)

    def packed(
        self, given: Sequence[Any], sizes: Mapping[str, int]
    ) -> tuple[list[Any], ctypes.Array[ctypes.c_int64]]:
        """The values, with an array for each result that lacked one, and the frame for them."""
        frame, count = self.frame, len(self.signature.arguments)
        values = [*given] + [None] * (len(frame.values) - len(given))
        slots = (ctypes.c_int64 * frame.size)()
        base = ctypes.addressof(slots)
        for index, (argument, slot) in enumerate(zip(frame.values, frame.slots, strict=True)):
            if isinstance(argument.type, ArrayType) and argument.computed:
                values[index] = computed.Holder(argument.type)
                slots[slot] = values[index].address
            elif isinstance(argument.type, ArrayType):
                if values[index] is None:
                    values[index] = _allocate(argument.type, sizes)
                slots[slot] = values[index].ctypes.data
            elif index < count:
                data = scalar_bytes(argument.name, argument.type, values[index])
                ctypes.memmove(base + 8 * slot, data, len(data))
        for name, slot in frame.names.items():
            slots[slot] = sizes[name]
        return values, slots


def settled(returns: Returns | Literal["results"], signature: Signature) -> Returns:
    if returns != DEFAULT:
        return returns
    first = len(signature.arguments)
    results = tuple(range(first, first + len(signature.results)))
    return results[0] if len(results) == 1 else results or None


def answer_from(
    values: Sequence[object], returns: Returns, finish: Callable[[Any], object] | None
) -> object:
    answer: object = None
    if isinstance(returns, tuple):
        answer = tuple([values[index] for index in returns])
    elif returns is not None:
        answer = values[returns]
    return finish(answer) if finish else answer


def _allocate(type: ArrayType, sizes: Mapping[str, int]) -> Array:
    shape = [evaluate(size, sizes) for size in type.shape]
    strides = type.strides and [evaluate(size, sizes) for size in type.strides]
    return np.ndarray(shape, dtype_of(type.element), strides=strides or None)
