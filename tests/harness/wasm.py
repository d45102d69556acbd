"""Runs one WebAssembly module under fmatic and under Wasmtime, and compares what can be seen."""

import platform
import re
import tempfile
from pathlib import Path

import numpy as np
import pytest

import fmatic as fm
from fmatic.frontends.wasm.instructions import read_instruction
from fmatic.frontends.wasm.stream import Stream
from fmatic.runtime.platform.host import can_run
from fmatic.targets import lookup
from tests.harness.needs import require_module
from tests.harness.running import TARGETS

wasmtime = require_module("wasmtime")

on_each_target = pytest.mark.parametrize("machine", [t for t in TARGETS if can_run(lookup(t))])

_TRAP_KINDS = {
    "MEMORY_OUT_OF_BOUNDS": "out of bounds memory access",
    "INTEGER_DIVISION_BY_ZERO": "integer divide by zero",
    "INTEGER_OVERFLOW": "integer overflow",
    "BAD_CONVERSION_TO_INTEGER": "invalid conversion to integer",
    "UNREACHABLE": "unreachable",
}
_OUT_OF_BOUNDS = _TRAP_KINDS["MEMORY_OUT_OF_BOUNDS"]
# On Arm, Wasmtime makes the first part of a store that runs past the end, where none may be made.
_TEARS_STORES = platform.machine() in ("aarch64", "arm64")

_config = wasmtime.Config()
_config.wasm_relaxed_simd_deterministic = True
_config.parallel_compilation = False
_config.cranelift_opt_level = "none"  # its optimiser moves traps to other offsets
_ENGINE = wasmtime.Engine(_config)


def load(source, **options):
    """An instance of a module's text or bytes."""
    with tempfile.TemporaryDirectory() as folder:
        is_text = isinstance(source, str)
        path = Path(folder, "module.wat" if is_text else "module.wasm")
        path.write_bytes(source.encode() if is_text else source)
        return fm.load(path, **options)


def inner_loops(function):
    """The instructions of each loop that has no other label in it."""
    loops = re.findall(r"^(\.L\w+):\n((?:\t.*\n)*?\t\S+ .*\1\n)", function.asm, re.MULTILINE)
    return [[line.strip() for line in body.splitlines()] for _, body in loops]


class Pair:
    """Two instances of a module that exports its memory as `memory`."""

    def __init__(self, source, **options):
        data = bytes(wasmtime.wat2wasm(source)) if isinstance(source, str) else source
        self._data = data
        self.ours = load(data, **options)
        self._store = wasmtime.Store(_ENGINE)
        instance = wasmtime.Instance(self._store, wasmtime.Module(_ENGINE, data), [])
        self._exports = instance.exports(self._store)

    @property
    def memories(self):
        theirs = np.frombuffer(self._exports["memory"].get_buffer_ptr(self._store), np.uint8)
        return self.ours.memory, theirs

    def write(self, address, array):
        data = np.frombuffer(np.asarray(array).tobytes(), np.uint8)
        for memory in self.memories:
            memory[address : address + data.size] = data

    def outcomes(self, name, *arguments):
        """Each side's result, or its trap's kind and offset."""
        function = self.ours[name]
        try:
            ours = function(*arguments)
        except fm.Trap as trap:
            ours = trap.kind, trap.offset
        try:
            theirs = self._exports[name](self._store, *arguments)
        except wasmtime.Trap as trap:
            offset = trap.frames[0].module_offset
            if isinstance(ours, tuple) and self._is_misplaced(offset, ours[1]):
                offset = ours[1]
            theirs = _TRAP_KINDS[trap.trap_code.name], offset
        return ours, tuple(theirs) if isinstance(theirs, list) else theirs

    def _is_misplaced(self, theirs, ours):
        """Wasmtime blames a load that it has merged on the instruction that uses it, or on none."""
        if theirs == ours or not re.search("load|store", self._name_at(ours)):
            return False
        if theirs >= len(self._data):
            return True
        return ours < theirs and not re.search("load|store|memory", self._name_at(theirs))

    def _name_at(self, offset):
        return read_instruction(Stream("", self._data, offset)).name

    def agree(self, name, *arguments):
        """Gives the outcome, once it and the memory are seen to be the same on both sides."""
        ours, theirs = self.outcomes(name, *arguments)
        assert ours == theirs, f"{name}{arguments}: {ours} != {theirs}"
        if _TEARS_STORES and isinstance(ours, tuple) and ours[0] == _OUT_OF_BOUNDS:
            own, other = self.memories
            other[-15:] = own[-15:]
        if not np.array_equal(*self.memories):
            np.testing.assert_array_equal(*self.memories, f"{name}{arguments}")
        return ours
