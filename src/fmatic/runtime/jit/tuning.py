"""Autotuning on a CPU: when a program is timed, and on which arguments. `search.py` chooses."""

from __future__ import annotations

import ctypes
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from itertools import combinations
from math import inf
from time import perf_counter
from typing import Any

import numpy as np

from fmatic.analysis.aliasing import Aliasing
from fmatic.ir import ops
from fmatic.ir.core import Symbol
from fmatic.ir.signature import Argument, ArrayType, Element, Program, evaluate
from fmatic.lock import LOCK
from fmatic.plan.schedule.script import Chooser
from fmatic.runtime.arrays import Array, dtype_of, overlap
from fmatic.runtime.jit.compiling import planned_schedule
from fmatic.runtime.jit.frame import STATUS
from fmatic.runtime.jit.search import Bench, Finding, recall, remember
from fmatic.runtime.jit.specialisation import Specialisation, Variant

_PAGE = 4096  # bytes, within which a copy lies where its original does
_SAMPLE_BYTES = 128 << 10  # of made-up arguments, at least, where their sizes are free


class Tuner:
    """Tunes each variant after the first call that it serves, unless the cache knows the winner."""

    def __init__(self, code: Specialisation) -> None:
        self._code = code
        self.findings: dict[bool, Finding] = {}  # by whether the variant may use threads
        self._retired: list[Variant] = []  # which another thread may still be running

    def recalled(self, threaded: bool) -> str:
        """The schedule that an earlier process found, if any."""
        code = self._code
        if finding := recall(code.program, code.target, (code.options, threaded)):
            self.findings[threaded] = finding
        return self.findings[threaded].schedule if threaded in self.findings else ""

    def is_due(self, sizes: Mapping[str, int]) -> bool:
        self._code.variant(sizes)
        return self._code.is_threaded(sizes) not in self.findings

    @contextmanager
    def after_call(self, values: Sequence[Any], sizes: Mapping[str, int]) -> Iterator[None]:
        """The call comes first, so that one that is too long to tune is not made twice."""
        bench = self._bench(values, sizes) if self.is_due(sizes) else None
        start = perf_counter()
        yield
        if bench is not None:
            self._tune(bench, sizes, perf_counter() - start)

    def ahead_of_calls(self, values: Sequence[Any] | None) -> None:
        """Without `values` it makes some up, where any are as good as any other."""
        code = self._code
        values = _made_up(code.program) if values is None else values
        if values is not None and self.is_due(sizes := code.bind(values)):
            bench = self._bench(values, sizes)
            seconds = 0.0 if isinstance(bench, str) else bench.time(code.variant(sizes))
            if seconds < inf:  # or else a call with better values will do it
                self._tune(bench, sizes, seconds)

    def _bench(self, values: Sequence[Any], sizes: Mapping[str, int]) -> _Bench | str:
        """Or else why there can be none."""
        if not _keeps_to_its_arguments(self._code.program):
            return "it calls outside code, or writes through a pointer that is no argument"
        pairs = zip(self._code.frame.values, values, strict=False)
        arrays = [(argument.written, x) for argument, x in pairs if isinstance(x, np.ndarray)]
        if any((a or b) and overlap(x, y) for (a, x), (b, y) in combinations(arrays, 2)):
            return "its arguments overlap"
        try:
            return _Bench(self._code, values, sizes)
        except MemoryError:
            return "there is no memory for copies of its arguments"

    def _tune(self, bench: _Bench | str, sizes: Mapping[str, int], seconds: float) -> None:
        code, threaded = self._code, self._code.is_threaded(sizes)
        usual = code.variant(sizes)
        finding = (
            Finding(f"not tuned: {bench}")
            if isinstance(bench, str)
            else bench.search(usual, seconds)
        )
        with LOCK:
            if finding.schedule:
                self._retired.append(usual)
                code.reschedule(finding.schedule, threaded)
            self.findings[threaded] = finding
            remember(code.program, code.target, (code.options, threaded), finding)


class _Bench(Bench[Variant]):
    def __init__(self, code: Specialisation, given: Sequence[Any], sizes: Mapping[str, int]):
        self._code, self._threaded = code, code.is_threaded(sizes)
        values = [*given]
        self._pristine: list[tuple[Array, Array]] = []
        for index, (argument, value) in enumerate(zip(code.frame.values, given, strict=False)):
            if argument.written and isinstance(value, np.ndarray):
                values[index] = _laid_out_like(value)
                if index < len(code.signature.arguments):  # and so perhaps read too
                    self._pristine.append((values[index], value.copy("K")))
        self._values, self._slots = code.packed(values, sizes)

    def planned(self, chooser: Chooser) -> str:
        code = self._code
        options = replace(code.options, schedule=chooser)
        return planned_schedule(code.program, code.target, options, threaded=self._threaded)

    def built(self, chooser: Chooser) -> Variant:
        return self._code.built(chooser, self._threaded)

    def time(self, variant: Variant) -> float:
        for copy, original in self._pristine:
            np.copyto(copy, original)
        base, start = ctypes.addressof(self._slots), perf_counter()
        variant.thunk(base, base + 8 * STATUS)
        seconds, status, self._slots[STATUS] = perf_counter() - start, self._slots[STATUS], 0
        return inf if status else seconds


def _keeps_to_its_arguments(program: Program) -> bool:
    """Whether running it again on copies leaves no trace."""
    functions = program.module.functions
    for function in functions.values():
        aliasing = Aliasing(function)
        for op in function.body.walk():
            if op.code.effect is ops.Effect.WRITE:
                origin = aliasing.origin(aliasing.forms.access(op).root)
                if origin.opaque or op.attr.volatile:
                    return False
            elif op.code.effect is ops.Effect.CALL:
                callee = op.operands[0] if op.code is ops.CALL else None
                if not (isinstance(callee, Symbol) and callee.name in functions):
                    return False
    return True


def _laid_out_like(array: Array) -> Array:
    """With the same strides, which the code may have compiled in, and the same alignment."""
    low, high = np.lib.array_utils.byte_bounds(array)
    memory = np.empty(high - low + _PAGE, np.uint8)
    offset = (low - memory.ctypes.data) % _PAGE + array.ctypes.data - low
    return np.ndarray(array.shape, array.dtype, memory, offset, array.strides)


def _made_up(program: Program) -> list[Any] | None:
    """Ones for every argument; or None, where their values might steer the code."""
    arguments, names = program.signature.arguments, program.signature.names
    codes = {
        op.code for function in program.module.functions.values() for op in function.body.walk()
    }
    if not codes.isdisjoint((ops.LOOP, ops.IF, ops.CHECK)) or not all(
        map(_is_plain_data, arguments)
    ):
        return None

    def ones(type: ArrayType | Element, extent: int) -> Any:
        if isinstance(type, Element):
            return dtype_of(type).type(1)
        shape = [evaluate(size, dict.fromkeys(names, extent)) for size in type.shape]
        return np.ones(shape, dtype_of(type.element))

    for power in range(4, _SAMPLE_BYTES.bit_length()):
        values = [ones(argument.type, 1 << power) for argument in arguments]
        if not names or sum([value.nbytes for value in values]) >= _SAMPLE_BYTES:
            break
    return values


def _is_plain_data(argument: Argument) -> bool:
    if isinstance(type := argument.type, Element):
        return type.part.is_float
    return type.element.part.is_float and not type.strides and not argument.bare
