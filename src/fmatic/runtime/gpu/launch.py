"""A program loaded on a GPU, and all that can be settled ahead for calls of one form."""

from __future__ import annotations

import ctypes
import threading
from collections.abc import Callable, Sequence
from itertools import permutations
from typing import Any, Literal

import numpy as np

from fmatic.ir.parameters import returned_type
from fmatic.ir.signature import Argument, ArrayType, Element, Program, evaluate
from fmatic.machine.gpu import DeviceCode
from fmatic.machine.target import Target
from fmatic.pipeline.options import Options
from fmatic.runtime.arrays import Array, device_library, supported_element
from fmatic.runtime.entry.sources import Call, Held, Source
from fmatic.runtime.failures import Errors, raise_failure
from fmatic.runtime.gpu.device_call import DeviceCall, on_host
from fmatic.runtime.gpu.driver import device
from fmatic.runtime.gpu.libraries import Placement, bytes_of
from fmatic.runtime.jit.binding import bind_sizes, scalar_bytes
from fmatic.runtime.jit.compiling import compile_exported
from fmatic.runtime.jit.frame import Frame
from fmatic.runtime.jit.specialisation import DEFAULT, Returns, answer_from, settled

# For each multiprocessor. A block takes several tiles beyond that, and so repeats its start less.
_MOST_BLOCKS = 64
_STATUS = bytes_of(4)


class DeviceProgram:
    """Takes what `Specialisation` does."""

    def __init__(
        self,
        program: Program,
        target: Target,
        options: Options,
        returns: Returns | Literal["results"] = DEFAULT,
        finish: Callable[[Any], object] | None = None,
        errors: Errors | None = None,
    ) -> None:
        code = compile_exported(program.module, target, options)
        assert isinstance(code, DeviceCode)
        self.code = code
        self.target = target
        self.signature = program.signature
        self.values = Frame(program.signature).values
        self.assumes_apart = bool(program.module.functions[program.signature.name].noalias)
        self.returns = settled(returns, program.signature)
        self.finish = finish
        self.errors = errors or {}


class Overlapping(Exception):
    """These pairs of arrays overlap, and the code needs them apart. Nothing was launched."""

    def __init__(self, pairs: Sequence[tuple[int, int]]) -> None:
        self.pairs = pairs


class Launcher:
    """Serves calls with the key of `call`. `sources` are as for `Dispatcher.run`."""

    def __init__(
        self,
        program: DeviceProgram,
        call: DeviceCall,
        twin: Call,
        sources: Sequence[Source | None],
    ) -> None:
        self.program, self.library, self.device = program, call.library, device(call.device)
        if program.target not in self.device.targets:
            raise RuntimeError(f"GPU {call.device} cannot run code for {program.target.name}")
        self._count = count = len(program.signature.arguments)
        self.sources = [*sources, *[None] * (len(program.values) - len(sources))]
        self._given, self._held = self._arrays(call)
        values = twin.values(self.sources)
        sizes = bind_sizes([(program.values[n], values[n]) for n in (*self._given, *self._held)])
        self._placements = {n: _placement(program.values[n], values[n]) for n in self._given}
        self._placements |= {
            n: _allocated(result.type, sizes)
            for n, result in enumerate(program.values[count:], count)
            if values[n] is None
        }
        self._scalars = [n for n in range(count) if n not in (*self._given, *self._held)]
        self._written = [n for n in self._given if program.values[n].written]
        self._pairs = [
            (a, b, *self._placements[a].bounds, *self._placements[b].bounds)
            for a, b in permutations(self._given, 2)
            if a in self._written and program.assumes_apart and values[a].size and values[b].size
        ]
        self._lay_out(values, sizes)

    def _arrays(self, call: DeviceCall) -> tuple[list[int], list[int]]:
        """Which values the call passes as arrays, and which are the function's own."""
        given, held = [], []
        for n, value in enumerate(call.values(self.sources)):
            argument = self.program.values[n]
            if isinstance(argument.type, Element) or (n >= self._count and value is None):
                if device_library(value):
                    raise TypeError(f"`{argument.name}` must be a number, not an array on a GPU")
            elif device_library(value):
                given.append(n)
            elif isinstance(self.sources[n], Held) and not argument.written:
                held.append(n)
            else:
                raise on_host(f"`{argument.name}`")
        return given, held

    def _lay_out(self, values: Sequence[object], sizes: dict[str, int]) -> None:
        """Gives each of the kernels' parameters a word, and fills those that never change."""
        program, signature = self.program, self.program.signature
        pointed = len(program.values) - bool(returned_type(signature))
        self._slots, words = list[int](), list[int]()
        for n, argument in enumerate(program.values[:pointed]):
            self._slots.append(len(words))
            words += _words(argument, values[n]) if n in self._scalars else [0]
        words += [sizes[name] for name in signature.names]
        known = {str(number): word for number, word in enumerate(words)}
        self._slots += [len(words)] * (len(program.values) - pointed)
        self._first_spare = len(words) + len(program.values) - pointed
        self._spares = [bytes_of(max(evaluate(size, known), 1)) for size in program.code.scratch]
        self._spares += [_STATUS] * bool(program.code.sites)
        total = self._first_spare + len(self._spares)
        self._words = (ctypes.c_uint64 * total)(*words)
        start = ctypes.addressof(self._words)
        self._pointers = (ctypes.c_void_p * total)(*range(start, start + 8 * total, 8))
        self._lock = threading.Lock()  # over the words, until the driver has copied them
        most = _MOST_BLOCKS * self.device.multiprocessors
        self._launches = [
            (
                kernel,
                most if blocks is None else min(max(evaluate(blocks, known), 1), most),
                threads,
            )
            for kernel, (_, threads, blocks) in zip(
                self.device.kernels(program.code), program.code.launches, strict=True
            )
        ]

    def __call__(self, call: DeviceCall) -> Any:
        library, ordinal, program = self.library, call.device, self.program
        values = call.values(self.sources)
        addresses = {n: library.address(values[n]) for n in self._given}
        if pairs := self._overlapping(addresses):
            raise Overlapping(pairs)
        with library.on(ordinal):
            for n in self._held:
                values[n], addresses[n] = self._uploaded(values[n])
            for n, placement in self._placements.items():
                if values[n] is None:
                    values[n] = library.empty(ordinal, placement)
                    addresses[n] = library.address(values[n])
                elif addresses[n] % placement.element.part.size:
                    raise _misaligned(program.values[n])
            for n in self._written:
                library.note_write(values[n])
            self._launch(values, addresses)
        return answer_from(values, program.returns, program.finish)

    def _overlapping(self, addresses: dict[int, int]) -> list[tuple[int, int]]:
        return [
            (a, b)
            for a, b, low, high, other_low, other_high in self._pairs
            if other_low - high < addresses[a] - addresses[b] < other_high - low
        ]

    def _uploaded(self, array: Array) -> tuple[object, int]:
        """Copied for each call, since nothing tells when the host changes it."""
        low, high = np.lib.array_utils.byte_bounds(array) if array.size else (0, 0)
        data = np.frombuffer(ctypes.string_at(low, high - low), np.uint8)
        copy = self.library.upload(self.device.ordinal, data)
        return copy, self.library.address(copy) + (array.ctypes.data - low if array.size else 0)

    def _launch(self, values: Sequence[object], addresses: dict[int, int]) -> None:
        library, device, words, slots = self.library, self.device, self._words, self._slots
        program, stream = self.program, library.stream(device.ordinal)
        spares = [library.empty(device.ordinal, placement) for placement in self._spares]
        with device:
            with self._lock:
                for n, address in addresses.items():
                    words[slots[n]] = address
                for n in self._scalars:
                    for slot, word in enumerate(_words(program.values[n], values[n]), slots[n]):
                        words[slot] = word
                for slot, spare in enumerate(spares, self._first_spare):
                    words[slot] = library.address(spare)
                if program.code.sites:
                    device.clear_word(words[-1], stream)
                for kernel, blocks, threads in self._launches:
                    device.launch(kernel, blocks, threads, stream, ctypes.addressof(self._pointers))
            if program.code.sites:
                status = device.read_word(library.address(spares[-1]), stream)
                raise_failure(program.code.sites, program.errors, status)


def _words(argument: Argument, value: object) -> list[int]:
    """Each part of a scalar as a signed integer, which is how the sizes of a launch read it."""
    assert isinstance(argument.type, Element)
    data, size = scalar_bytes(argument.name, argument.type, value), argument.type.part.size
    return [
        int.from_bytes(data[at : at + size], "little", signed=True)
        for at in range(0, len(data), size)
    ]


def _placement(argument: Argument, array: Array) -> Placement:
    element = supported_element(array)
    if any(
        n > 1 and s % element.part.size for n, s in zip(array.shape, array.strides, strict=True)
    ):
        raise _misaligned(argument)
    return Placement(element, array.shape, array.strides)


def _allocated(type: ArrayType | Element, sizes: dict[str, int]) -> Placement:
    """A scalar result stays on the device too, as an array without axes."""
    if isinstance(type, Element):
        return Placement(type, (), ())
    shape, strides = ((*(evaluate(s, sizes) for s in x),) for x in (type.shape, type.byte_strides))
    return Placement(type.element, shape, strides)


def _misaligned(argument: Argument) -> ValueError:
    return ValueError(f"the elements of `{argument.name}` must be aligned on a GPU; pass a copy")
