"""Runs one WebAssembly module under fmatic and under Wasmtime, and compares all that can be seen."""

import re
import tempfile
from pathlib import Path

import numpy as np

import fmatic as fm
from tests.harness.needs import require_module

wasmtime = require_module("wasmtime")

_TRAP_KINDS = {
    "MEMORY_OUT_OF_BOUNDS": "out of bounds memory access",
    "INTEGER_DIVISION_BY_ZERO": "integer divide by zero",
    "INTEGER_OVERFLOW": "integer overflow",
    "BAD_CONVERSION_TO_INTEGER": "invalid conversion to integer",
    "UNREACHABLE": "unreachable",
}

_config = wasmtime.Config()
_config.wasm_relaxed_simd_deterministic = True
_config.parallel_compilation = False
_ENGINE = wasmtime.Engine(_config)


def load(source, **options):
    """An instance of a module's text or bytes."""
    with tempfile.TemporaryDirectory() as folder:
        is_text = isinstance(source, str)
        path = Path(folder, "module.wat" if is_text else "module.wasm")
        path.write_bytes(source.encode() if is_text else source)
        return fm.load(path, **options)


def runnable(target):
    """The target's name, or the test is skipped."""
    import pytest

    from fmatic.runtime.host import can_run

    return target.name if can_run(target) else pytest.skip(f"this host cannot run {target.name}")


def inner_loops(function):
    """The instructions of each loop that has no other label in it."""
    loops = re.findall(r"^(\.L\w+):\n((?:\t.*\n)*?\t\S+ .*\1\n)", function.asm, re.MULTILINE)
    return [[line.strip() for line in body.splitlines()] for _, body in loops]


class Pair:
    """Two instances of a module that exports its memory as `memory`."""

    def __init__(self, source, **options):
        data = bytes(wasmtime.wat2wasm(source)) if isinstance(source, str) else source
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
            theirs = _TRAP_KINDS[trap.trap_code.name], trap.frames[0].module_offset
        return ours, tuple(theirs) if isinstance(theirs, list) else theirs

    def agree(self, name, *arguments):
        """Gives the outcome, once it and the memory are seen to be the same on both sides."""
        ours, theirs = self.outcomes(name, *arguments)
        assert ours == theirs, f"{name}{arguments}: {ours} != {theirs}"
        if not np.array_equal(*self.memories):
            np.testing.assert_array_equal(*self.memories, f"{name}{arguments}")
        return ours
