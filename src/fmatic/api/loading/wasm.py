"""An instance of a WebAssembly module: its functions, its memory and its globals."""

from __future__ import annotations

import operator
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from fmatic.api.compiled import Compiled
from fmatic.api.loading.library import Library
from fmatic.frontends.flags import Fastmath, with_flags
from fmatic.frontends.wasm import state
from fmatic.frontends.wasm.linear_memory import OUT_OF_BOUNDS
from fmatic.frontends.wasm.program import VECTOR_BYTES, argument_of, program_of
from fmatic.frontends.wasm.reader import WasmUnit
from fmatic.frontends.wasm.sections import PAGE, Pages, Sections
from fmatic.ir.errors import CompileError, Location
from fmatic.ir.signature import Argument, Element, Program
from fmatic.ir.trees import mapped
from fmatic.lock import locked_property
from fmatic.machine.target import Target
from fmatic.runtime.arrays import Array, dtype_of
from fmatic.runtime.failures import Trap
from fmatic.runtime.jit.binding import scalar_bytes
from fmatic.runtime.platform.host import can_run
from fmatic.runtime.platform.stack import stack_end
from fmatic.runtime.platform.system import Region, system
from fmatic.targets.x86.cpus import WINDOWS_ABI

_STACK_MARGIN = 16 << 10  # for the C library, and the frame of any signal that arrives


class Instance(Library):
    """A module's exported functions by name. They share its memory and globals."""

    def __init__(self, path: str, unit: WasmUnit, target: Target, fastmath: Fastmath) -> None:
        super().__init__(path, unit, target, fastmath)
        sections = unit.sections
        sections.commits_pages = WINDOWS_ABI in target.cpu.features
        self._region, capacity = _reserve(sections.memory or Pages(0, 0))
        self._reserved = np.asarray(self._region)
        self._state = np.frombuffer(state.initial_state(sections, capacity), np.uint8)
        self._sizes = self._state.view(np.int64)
        self.globals = Globals(sections, self._state)
        for table, end, offset in sections.elements:
            if end > sections.tables[table]:
                raise Trap("out of bounds table access", offset)
        for data, address, offset in sections.segments:
            if address is not None:
                if address + len(data) > self.memory.size:
                    raise Trap(OUT_OF_BOUNDS, offset)
                self.memory[address : address + len(data)] = np.frombuffer(data, np.uint8)
        if sections.start is not None and can_run(target):
            self._export(with_flags(program_of(sections, sections.start, "start"), self.flags))()

    @property
    def memory(self) -> Array:
        """The memory as it is now. The array stays valid, and the same size, when that grows."""
        return self._reserved[: self._sizes[state.SIZE // 8]]

    def grow(self, pages: int) -> int:
        """Adds pages of 64 KiB to the memory, and gives the address of the first."""
        size, added = self.memory.size, PAGE * operator.index(pages)
        room = int(self._sizes[state.CAPACITY // 8]) - size
        if not 0 <= added <= room:
            raise ValueError(f"the memory can grow by 0 to {room // PAGE} pages, not by {pages}")
        system().commit(self._region, size + added)
        self._sizes[state.SIZE // 8] = size + added
        return size

    def _compile(self, name: str) -> Compiled:
        return self._export(self._program(name))

    def _export(self, program: Program) -> Export:
        own = {"memory": self._reserved, "state": self._state}
        arguments = enumerate(program.signature.arguments)
        held = {index: own[a.name] for index, a in arguments if a.name in own}
        try:
            return Export(program, self.target, held)
        except RecursionError:
            cause = "its blocks nest too deeply for what is left of Python's recursion limit"
            raise CompileError(cause, Location(self.path)) from None


def _reserve(pages: Pages) -> tuple[Region, int]:
    """Address space for the memory at its largest, which takes no room until it is touched.

    Where the system allows less, the capacity that comes with it is less, and growth fails sooner.
    """
    count = pages.most
    while True:
        try:
            region = system().reserve(PAGE * count)
            system().commit(region, PAGE * pages.initial)
        except OSError:
            if count == pages.initial:
                raise MemoryError(f"there is no room for a memory of {count} pages") from None
            count = max(count // 4, pages.initial)
        else:
            return region, PAGE * count


class Export(Compiled):
    """Takes an integer as signed or unsigned, and a v128 as 16 bytes."""

    def __init__(self, program: Program, target: Target, held: Mapping[int, object]) -> None:
        signature = program.signature
        gives_vectors = any(result.type is VECTOR_BYTES for result in signature.results)
        super().__init__(program, target, held=held, finish=_as_bytes if gives_vectors else None)
        self._own = [a for a in signature.arguments if a.name.startswith("arg")]
        self._is_guarded = any(a.name == "stack_floor" for a in signature.arguments)

    @locked_property
    def _headroom(self) -> int:
        """A call is checked from anywhere in the caller's frame, and the callee's comes next."""
        return 2 * self._require_runnable().variant({}).largest_frame + _STACK_MARGIN

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        if len(args) != len(self._own):
            raise TypeError(f"{self.__name__}() takes {len(self._own)} arguments, not {len(args)}")
        plain = tuple(map(_plain, self._own, args))
        # Calling again lets the call entry serve what Python has converted.
        if self._is_guarded and not kwargs:
            return self(*plain, stack_floor=stack_end() + self._headroom)
        if any(map(operator.is_not, plain, args)):
            return self(*plain, **kwargs)
        return super().__call__(*args, **kwargs)


def _plain(argument: Argument, value: object) -> object:
    """`value` as the signature takes it, which is itself if it is so already."""
    if argument.type is VECTOR_BYTES:
        return _vector(argument.name, value)
    if argument.type in (Element.i32, Element.i64) and isinstance(value, (int, np.integer)):
        half = 1 << 8 * argument.type.size - 1
        if half <= int(value) < 2 * half:
            return int(value) - 2 * half
    return value


def _vector(name: str, value: object) -> Array:
    if isinstance(value, np.ndarray) and not value.dtype.hasobject:
        if value.dtype == np.uint8 and value.shape == (16,) and value.flags.c_contiguous:
            return value
    elif not isinstance(value, (bytes, bytearray, memoryview)):
        raise TypeError(f"`{name}` is a v128, and takes 16 bytes, not {type(value).__name__}")
    data = value.tobytes() if isinstance(value, np.ndarray) else bytes(value)
    if len(data) != 16:
        raise ValueError(f"`{name}` is a v128, and takes 16 bytes, not {len(data)}")
    return np.frombuffer(data, np.uint8)


def _as_bytes(answer: object) -> object:
    return mapped(lambda x: x.tobytes() if isinstance(x, np.ndarray) else x, answer)


class Globals(Mapping[str, Any]):
    """The exported globals by name. A mutable one can be assigned."""

    def __init__(self, sections: Sections, slots: Array) -> None:
        self._sections = sections
        self._slots = slots

    def __iter__(self) -> Iterator[str]:
        return iter(self._sections.exported_globals)

    def __len__(self) -> int:
        return len(self._sections.exported_globals)

    def _find(self, name: str) -> tuple[Argument, Array]:
        index = self._sections.exported_globals[name]
        variable = self._sections.globals[index]
        slot = self._slots[state.global_place(index) :][: variable.type.size]
        slot.flags.writeable = variable.mutable
        return argument_of(name, variable.type), slot

    def __getitem__(self, name: str) -> Any:
        variable, slot = self._find(name)
        if not isinstance(variable.type, Element):
            return slot.tobytes()
        value = slot.view(dtype_of(variable.type))[0]
        return value.item() if variable.weak else value

    def __setitem__(self, name: str, value: object) -> None:
        variable, slot = self._find(name)
        if not slot.flags.writeable:
            raise TypeError(f"the global `{name}` is immutable")
        if isinstance(variable.type, Element):
            data = scalar_bytes(name, variable.type, _plain(variable, value))
            slot[:] = np.frombuffer(data, np.uint8)
        else:
            slot[:] = _vector(name, value)
