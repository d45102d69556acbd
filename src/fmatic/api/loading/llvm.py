"""The functions and globals of a file of LLVM IR, as Python sees them."""

from __future__ import annotations

import ctypes
import operator
import os
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from types import SimpleNamespace
from typing import Any

import numpy as np

from fmatic.api.compiled import Compiled
from fmatic.api.loading.library import Library, SharedLibrary
from fmatic.api.loading.linker import Linker
from fmatic.api.output import formats
from fmatic.api.output.objects import ObjectOutput
from fmatic.frontends.flags import Fastmath, with_flags
from fmatic.frontends.llvm import types
from fmatic.frontends.llvm.reader import LlvmFile
from fmatic.frontends.llvm.variables import declaration
from fmatic.ir.core import Module
from fmatic.ir.signature import Element, Program
from fmatic.ir.types import PTR
from fmatic.lock import LOCK
from fmatic.machine.target import Target
from fmatic.runtime.arrays import Array, dtype_of
from fmatic.runtime.platform.host import can_run

_POINTERS = ctypes.c_void_p, ctypes.c_char_p, ctypes._Pointer, ctypes._CFuncPtr  # type: ignore[attr-defined]


class LinkedFile(Library):
    """A file's functions by name. They share its globals."""

    unit: LlvmFile

    def __init__(self, path: str, unit: LlvmFile, target: Target, fastmath: Fastmath) -> None:
        super().__init__(path, unit, target, fastmath)
        self._linker = Linker(unit.listing, target, self.flags)
        self.globals = Globals(self._linker)

    def link_with(self, libraries: Sequence[SharedLibrary]) -> None:
        self._linker.open(libraries)

    def _compile(self, name: str) -> Compiled:
        linker = self._linker
        with LOCK:
            program = self.unit.program(name, lambda symbol: linker.outside(symbol) is not None)
            program = replace(with_flags(program, self.flags), linker=linker.address)
        if can_run(self.target):
            linker.start()
        return _Function(program, self.target, self.unit, self.flags)


class _Function(Compiled):
    """Takes `bytes` and the pointers of `ctypes` for pointers, as well as arrays."""

    def __init__(self, program: Program, target: Target, unit: LlvmFile, flags: Fastmath) -> None:
        super().__init__(program, target)
        self._unit, self._flags = unit, flags

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        plain, named = tuple(map(_as_array, args)), {k: _as_array(x) for k, x in kwargs.items()}
        # Calling again lets the call entry serve what Python has converted.
        if any(map(operator.is_not, (*plain, *named.values()), (*args, *kwargs.values()))):
            return self(*plain, **named)
        return super().__call__(*args, **kwargs)

    def _module_for_c(self) -> Module:
        """On a CPU it takes no status, and ends the process where C would."""
        functions, aborts = self.program.module.functions, self.target.architecture != "ptx"
        return Module({name: replace(f, aborts=aborts) for name, f in functions.items()})

    def save(self, path: str | os.PathLike[str]) -> None:
        if self.target.architecture == "ptx":
            super().save(path)
            return
        output = ObjectOutput(self._unit, self.__name__, self.target, self.options, self._flags)
        formats.save(output, path)


def _as_array(value: object) -> object:
    if isinstance(value, bytes):
        return np.frombuffer(bytearray(value + b"\0"), np.uint8)
    if isinstance(value, _POINTERS) and (address := ctypes.cast(value, ctypes.c_void_p).value):
        return _bytes_at(address, 1, value)
    return value


def _bytes_at(address: int, size: int, owner: object) -> Array:
    interface = {"data": (address, False), "shape": (size,), "typestr": "|u1"}
    return np.asarray(SimpleNamespace(__array_interface__=interface, owner=owner))


class Globals(Mapping[str, Array]):
    """Each is an array on the variable's own memory. A scalar has no axes."""

    def __init__(self, linker: Linker) -> None:
        self._linker, listing = linker, linker.listing
        hidden = "private", "alias", "ifunc", "appending"
        self._names = dict.fromkeys(
            name
            for name, text in listing.globals.items()
            if not any(word in hidden for word in text.split(maxsplit=4)[:4])
        )

    def __iter__(self) -> Iterator[str]:
        return iter(self._names)

    def __len__(self) -> int:
        return len(self._names)

    def __contains__(self, name: object) -> bool:
        return name in self._names

    def __getitem__(self, name: str) -> Array:
        linker, _ = self._linker, self._names[name]
        if not can_run(linker.target):
            raise RuntimeError(f"this machine cannot run code for {linker.target.name}")
        declared = declaration(linker.listing, name)
        type = declared.type()
        linker.start()
        if not (address := linker.address(name)):
            raise KeyError(name)
        array: Array = np.ndarray((), _dtype(type), _bytes_at(address, type.size, linker))
        array.flags.writeable = declared.kind != "constant"
        return array

    def __setitem__(self, name: str, value: object) -> None:
        self[name][...] = value


def _dtype(type: types.Type) -> np.dtype[Any]:
    if isinstance(type, types.Array):
        item = _dtype(type.item)
        return np.dtype((item.base, (type.count, *item.shape)))
    if isinstance(type, types.Struct):
        return _record(type)
    if not isinstance(type, types.Simple) or type.width != type.held.bits:
        return np.dtype(bool if type.text == "i1" else f"V{type.size}")
    held = type.held
    element = dtype_of(Element.u64 if held is PTR else Element[held.element.name])
    return np.dtype((element, (type.size // element.itemsize,))) if held.lanes > 1 else element


def _record(type: types.Struct) -> np.dtype[Any]:
    """clang writes an array that ends in zeros as a packed struct of its parts."""
    members = [_dtype(member) for _, member in type.fields]
    if type.text.startswith("<{") and members:
        row = min((member.shape for member in members), key=len)
        if all(m.base == members[0].base and row in (m.shape, m.shape[1:]) for m in members):
            count = sum(1 if m.shape == row else m.shape[0] for m in members)
            return np.dtype((members[0].base, (count, *row)))
    names, offsets = [f"f{n}" for n in range(len(members))], [at for at, _ in type.fields]
    return np.dtype({"names": names, "formats": members, "offsets": offsets, "itemsize": type.size})
