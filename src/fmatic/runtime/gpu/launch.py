"""A program loaded on a GPU, and all that can be settled ahead for calls of one form."""

from __future__ import annotations

import ctypes
import threading
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import replace
from functools import partial
from itertools import compress, permutations
from typing import TYPE_CHECKING, Any, Literal

import numpy as np

from fmatic.ir.parameters import returned_type
from fmatic.ir.signature import Argument, ArrayType, Element, Program, evaluate
from fmatic.late import Late
from fmatic.machine.gpu import MOST_BLOCKS, WORD, Need
from fmatic.machine.gpu_needs import need_for
from fmatic.machine.target import Target
from fmatic.pipeline.options import Options
from fmatic.pipeline.settled import Settled
from fmatic.runtime.arrays import Array, device_library, supported_element
from fmatic.runtime.entry.sources import Call, Held, Source
from fmatic.runtime.failures import Errors, raise_failure
from fmatic.runtime.gpu.compiling import Loadable, loadable
from fmatic.runtime.gpu.device_call import DeviceCall, Server, on_host
from fmatic.runtime.gpu.driver import device
from fmatic.runtime.gpu.libraries import Placement, bytes_of
from fmatic.runtime.jit.binding import bind_sizes, scalar_bytes
from fmatic.runtime.jit.frame import Frame
from fmatic.runtime.jit.specialisation import DEFAULT, Returns, answer_from, settled

if TYPE_CHECKING:
    from fmatic.plan.schedule.script import Chooser
    from fmatic.runtime.gpu import tuning
    from fmatic.runtime.jit.search import Finding
else:
    tuning = Late("fmatic.runtime.gpu.tuning")

_LARGEST_GRID = 2**31 - 1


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
        self.program = program
        self.target = target
        self.options, self.tunes = replace(options, tune=False), options.tune
        self.findings: dict[tuple[str, ...], Finding] = {}  # by the nests that a call launches
        self._codes: dict[str, Loadable] = {}
        self.code = self.compiled(options.schedule)
        self.signature = program.signature
        self.values = Frame(program.signature).values
        self.assumes_apart = bool(program.module.functions[program.signature.name].noalias)
        self.returns = settled(returns, program.signature)
        self.finish = finish
        self.errors = errors or {}

    def compiled(self, schedule: str | Chooser) -> Loadable:
        make = partial(loadable, self.program.module, self.target)
        if not isinstance(schedule, str):
            return make(replace(self.options, schedule=schedule))
        if schedule not in self._codes:
            self._codes[schedule] = make(replace(self.options, schedule=schedule))
        return self._codes[schedule]

    def settled(self) -> Settled:
        """With the schedule that won last, since other sizes may launch other nests."""
        findings = [*self.findings.values()]
        schedules = [self.options.schedule, *(x.schedule for x in findings if x.schedule)]
        return Settled(replace(self.options, schedule=schedules[-1]), [x.words for x in findings])


class Overlapping(Exception):
    """These pairs of arrays overlap, and the code needs them apart. Nothing was launched."""

    def __init__(self, pairs: Sequence[tuple[int, int]]) -> None:
        self.pairs = pairs


class Launcher:
    """Serves calls with the key of `call`. `sources` are as for `Dispatcher.run`.

    A call's values are the signature's, and then its scratch arrays and any status word. Each has a
    slot among the words that the kernels take as their parameters.
    """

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
        given, held = self._arrays(call)
        values = twin.values(self.sources)
        sizes = bind_sizes([(program.values[n], values[n]) for n in (*given, *held)])
        placements = {n: _placement(program.values[n], values[n]) for n in given}
        self._results = {
            n: _allocated(result.type, sizes)
            for n, result in enumerate(program.values[count:], count)
            if values[n] is None
        }
        slots, words = self._parameters(values, sizes, {*given, *held})
        made = [(slots[n], placement) for n, placement in self._results.items()]
        made += self._prepare_launches(words, max(len(words), max(slots, default=-1) + 1))
        numbers = [*self._results, *range(len(values), len(values) + len(made))]
        self._made = [
            (n, slot, self.library.allocator(call.device, placement))
            for n, (slot, placement) in zip(numbers, made, strict=False)
        ]
        self._given = [(n, slots[n], placements[n].element.part.size) for n in given]
        self._held = [(n, slots[n]) for n in held]
        self._scalars = [(n, slots[n]) for n in range(count) if n not in (*given, *held)]
        self.written = [n for n in given if program.values[n].written]
        self._pairs = [
            (a, b, slots[a], slots[b], *placements[a].bounds, *placements[b].bounds)
            for a, b in permutations(given, 2)
            if a in self.written and program.assumes_apart and values[a].size and values[b].size
        ]
        self.may_overlap = bool(self._pairs)
        self.values = _picker(self.sources, len(made) - len(self._results))
        self.stream = self.library.stream(call.device)
        self._lock = threading.Lock()  # over the words, until the driver has copied them
        code = tuning.tuned(self, call) if program.tunes else program.code
        self._queue, self._sites = self.queue_of(code), code.sites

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

    def _parameters(
        self, values: Sequence[object], sizes: dict[str, int], arrays: Collection[int]
    ) -> tuple[list[int], list[int]]:
        """Each value's slot, and the words of the function's own parameters, with null pointers."""
        program, signature = self.program, self.program.signature
        pointed = len(program.values) - bool(returned_type(signature))
        slots, words = list[int](), list[int]()
        for n, argument in enumerate(program.values[:pointed]):
            slots.append(len(words))
            words += _words(argument, values[n]) if n < self._count and n not in arrays else [0]
        words += [sizes[name] for name in signature.names]
        return slots + [len(words)] * (len(program.values) - pointed), words

    def _prepare_launches(self, words: Sequence[int], first: int) -> list[tuple[int, Placement]]:
        """Gives the slot and size of each spare array that they need. Slots start at `first`."""
        code, self._known = self.program.code, {str(n): word for n, word in enumerate(words)}
        self._needs = needs = [need_for(launch, words) for launch in code.launches]
        launches = list(compress(code.launches, needs))
        self.nests = tuple(launch.nest for launch in launches if launch.nest)
        used = sorted({n for launch in launches for n in launch.scratch})
        spares = {first + n: evaluate(code.scratch[n], self._known) for n in used}
        total = first + len(code.scratch) + 1  # a kernel that takes no status ignores the last
        block = (ctypes.c_uint64 * total)(*words)
        self._words, start = memoryview(block).cast("B").cast("Q"), ctypes.addressof(block)
        self._pointers = (ctypes.c_void_p * total)(*range(start, start + 8 * total, 8))
        self._may_fail = Need.LAUNCH_AND_WAIT in needs
        if self._may_fail:
            spares[total - 1] = WORD
        elif code.sites:
            self._words[-1] = self.device.zero
        return [(slot, bytes_of(max(size, 1))) for slot, size in spares.items()]

    def queue_of(self, code: Loadable) -> Callable[[int], None]:
        """What launches it on a stream. Every schedule of a program has the same needs."""
        most, launches = MOST_BLOCKS * self.device.multiprocessors, []
        kernels = self.device.kernels(code.image, [launch.name for launch in code.launches])
        for kernel, launch in compress(zip(kernels, code.launches, strict=True), self._needs):
            blocks = most if launch.blocks is None else evaluate(launch.blocks, self._known)
            limit = most if launch.lingers else _LARGEST_GRID
            launches.append((kernel, min(max(blocks, 1), limit), launch.threads))
        return self.device.launcher(launches, ctypes.addressof(self._pointers))

    def server(self) -> Server:
        """`serve`, or the little that is left of it where arrays go in and a new one comes out."""
        is_plain = not (self._held or self._scalars or self.written or self._may_fail)
        program, made, count = self.program, self._made, len(self._given)
        first = self.sources[0] if count else None
        if not is_plain or self.library.finished or program.finish or program.returns != count:
            return self.serve
        if (
            len(made) != 1
            or not isinstance(first, int)
            or self.sources[:count] != [*range(first, first + count)]
        ):
            return self.serve
        given = [(first + n, slot, size - 1) for n, slot, size in self._given]
        ((_, last, allocate),), words, address = made, self._words, self.library.address
        lock, queue, stream = self._lock, self._queue, self.stream

        def serve(args: Sequence[object], kwargs: Mapping[str, object]) -> Any:
            result = allocate()
            with lock:
                for place, slot, low_bits in given:
                    words[slot] = start = address(args[place])
                    if start & low_bits or not start:
                        self._refuse(place - first, args[place], start)
                words[last] = address(result)
                queue(stream())
            return result

        return serve

    def serve(self, args: Sequence[object], kwargs: Mapping[str, object]) -> Any:
        values, stream = self.values(args, kwargs), self.stream()
        with self._lock:
            self.fill(values)
            self.clear_status(stream)
            self._queue(stream)
        if self._may_fail or self.library.finished:
            self._wait(values, stream)
        return answer_from(values, self.program.returns, self.program.finish)

    def fill(self, values: list[Any]) -> None:
        """Sets the kernels' parameters, and puts the arrays that it makes among `values`."""
        words, address = self._words, self.library.address
        for n, slot, size in self._given:
            words[slot] = start = address(values[n])
            if start % size or not start:
                self._refuse(n, values[n], start)
        if self.written:
            self._before_writes(values)
        for n, slot, allocate in self._made:
            values[n] = array = allocate()
            words[slot] = address(array)
        for n, slot in self._held:
            values[n], words[slot] = self._uploaded(values[n])
        for n, first in self._scalars:
            for slot, word in enumerate(_words(self.program.values[n], values[n]), first):
                words[slot] = word % 2**64

    def clear_status(self, stream: int) -> None:
        if self._may_fail:
            self.device.clear_word(self._words[-1], stream)

    def status(self, values: Sequence[object], stream: int) -> int:
        """Waits for the stream, if a check can fail."""
        return self._may_fail and self.device.read_word(self.library.address(values[-1]), stream)

    def _refuse(self, number: int, array: Any, address: int) -> None:
        """A launch on such an address would ruin the whole context. An empty array's is null."""
        if address:
            raise _misaligned(self.program.values[number])
        if obstacle := self.library.obstacle(array):
            raise obstacle

    def _before_writes(self, values: Sequence[object]) -> None:
        for n in self.written:
            self.library.note_write(values[n])
        words = self._words
        pairs = [
            (a, b)
            for a, b, slot, other, low, high, other_low, other_high in self._pairs
            if other_low - high < words[slot] - words[other] < other_high - low
        ]
        if pairs:
            raise Overlapping(pairs)

    def _wait(self, values: list[Any], stream: int) -> None:
        if self._may_fail:
            raise_failure(self._sites, self.program.errors, self.status(values, stream))
        if finished := self.library.finished:
            self.device.wait(stream)
            for n, placement in self._results.items():
                values[n] = finished(values[n], placement)

    def _uploaded(self, array: Array) -> tuple[object, int]:
        """Copied for each call, since nothing tells when the host changes it."""
        low, high = np.lib.array_utils.byte_bounds(array) if array.size else (0, 0)
        data = np.frombuffer(ctypes.string_at(low, high - low), np.uint8)
        copy = self.library.upload(self.device.ordinal, data)
        return copy, self.library.address(copy) + (array.ctypes.data - low if array.size else 0)


def _picker(sources: Sequence[Source | None], spares: int) -> Callable[..., list[Any]]:
    """What gives a call's values from its `args` and `kwargs`, with None for those to be made."""
    passed = [source for source in sources if source is not None]
    first = passed[0] if passed and isinstance(passed[0], int) else 0
    stop, rest = first + len(passed), [None] * (len(sources) - len(passed) + spares)
    if sources[: len(passed)] == [*range(first, stop)]:
        return lambda args, _: [*args[first:stop], *rest]
    return lambda args, kwargs: Call(args, kwargs).values([*sources, *[None] * spares])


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
