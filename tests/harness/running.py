"""Runs IR on NumPy arrays: natively, under an emulator, or with no target in the interpreter."""

import ctypes
import os
import platform
from importlib import import_module

import numpy as np
from numpy.lib.array_utils import byte_bounds

from fmatic import targets
from fmatic.ir.clone import clone_function
from fmatic.ir.core import Function, Module
from fmatic.ir.evaluate import DTYPES
from fmatic.ir.interpret import CheckFailed, interpret
from fmatic.ir.parameters import returned_type
from fmatic.ir.parser import parse_module
from fmatic.ir.signature import ArrayType, evaluate
from fmatic.ir.types import PTR
from fmatic.pipeline import driver
from fmatic.runtime.platform.host import can_run
from fmatic.runtime.platform.pages import Executable
from tests.harness.guarded import guarded
from tests.harness.needs import require_module

__all__ = ["TARGETS", "X86_TARGETS", "CheckFailed", "Runnable", "compiled", "run_program"]

# Bochs has no build for an Arm host.
X86_TARGETS = () if platform.machine() in ("aarch64", "arm64") else ("x86-64-v3", "x86-64-v4")
TARGETS = (*X86_TARGETS, "aarch64")
EMULATORS = {"x86-64": "tests.harness.bochs", "aarch64": "tests.harness.arm"}


class Runnable:
    """One function of some machine code. A pointer argument is an array or an address."""

    def __init__(self, code, target, function, emulate=False):
        target = _resolved(target)
        self.code = code
        self.name = function.name
        self.types = [param.type for param in function.params]
        self.types = self.types[:-1] if function.takes_status else self.types
        self.results = function.results
        self.emulated = emulate or bool(os.environ.get("FMATIC_TEST_EMULATE"))
        self.emulated = self.emulated or not can_run(target)
        self.architecture = target.architecture
        self._executable = None if self.emulated else Executable(code)

    @property
    def emulator(self):
        return import_module(EMULATORS[self.architecture])

    def __call__(self, *arguments):
        # Several results come back through pointers. A function that needs no status ignores it.
        boxes = [np.zeros(1, DTYPES[type]) for type in self.results if len(self.results) > 1]
        status = np.zeros(1, np.int32)
        values = [*arguments, *boxes, status]
        types = self.types + [PTR] * (len(boxes) + 1)
        words = [(t.is_float, _word(t, value)) for t, value in zip(types, values, strict=True)]
        if self.emulated:
            ranges = [_reach(value) for value in values if isinstance(value, np.ndarray)]
            integer, real = self.emulator.call(self.code, self.name, words, ranges)
        else:
            integer, real = self._call_natively(words)
        if status[0]:
            raise CheckFailed(self.code.sites[status[0] - 1])
        if len(self.results) != 1:
            return tuple(box[0] for box in boxes) or None
        (type,) = self.results
        return np.array([real if type.is_float else integer], "u8").view(DTYPES[type])[0]

    def _call_natively(self, words):
        """A narrow float travels in the low bits of a double's place."""
        returns_float = len(self.results) == 1 and self.results[0].is_float
        kinds = {False: ctypes.c_uint64, True: ctypes.c_double}
        arguments = [kinds[is_float].from_buffer_copy(np.uint64(bits)) for is_float, bits in words]
        prototype = ctypes.CFUNCTYPE(kinds[returns_float], *map(type, arguments))
        result = prototype(self._executable.address(self.name))(*arguments)
        return (int.from_bytes(kinds[returns_float](result), "little"),) * 2


def compiled(source, target, name=None, optimise=True):
    """A callable for a function, a module or IR text, which is left as it was."""
    module = parse_module(source) if isinstance(source, str) else source
    module = Module({module.name: module}) if isinstance(module, Function) else module
    if name is None:
        (name,) = (function.name for function in module.functions.values() if function.exported)
    if target is None:
        return lambda *arguments: interpret(module, name, *arguments)
    target = _resolved(target)
    if optimise:
        code = driver.compile_module(module, target)
    else:
        copy = Module({key: clone_function(f) for key, f in module.functions.items()})
        code = driver.emit(copy, target)
    return Runnable(code, target, module.functions[name])


def run_program(program, target, *arguments):
    """Calls a front end's program as its signature says, and gives its result or a tuple."""
    signature = program.signature
    sizes, values = {}, []
    for argument, value in zip(signature.arguments, arguments, strict=True):
        if isinstance(argument.type, ArrayType):
            declared = argument.type.shape + (argument.type.strides or ())
            for size, actual in zip(declared, value.shape + value.strides, strict=False):
                sizes.setdefault(size, actual)
            values.append(value)
        else:
            values += [value.real, value.imag] if argument.type.parts == 2 else [value]
    call = compiled(program.module, target, signature.name)
    extents = [sizes[name] for name in signature.names]
    if returned_type(signature):
        return call(*values, *extents).view(_dtype(signature.results[0].type))
    outputs = [_poisoned(result.type, sizes) for result in signature.results]
    call(*values, *outputs, *extents)
    results = [
        output if isinstance(result.type, ArrayType) else output[()]
        for result, output in zip(signature.results, outputs, strict=True)
    ]
    return results[0] if len(results) == 1 else tuple(results) or None


def _resolved(target):
    return targets.lookup(target) if isinstance(target, str) else target


def _word(type, value):
    if type is PTR and isinstance(value, np.ndarray):
        return value.ctypes.data
    if type.is_float:
        return int.from_bytes(np.array(value, DTYPES[type]).tobytes(), "little")
    return int(value) % 2**64


def _reach(array):
    return byte_bounds(array) if array.size else (0, 0)


def _dtype(element):
    if element.numpy_name == "bfloat16":
        require_module("ml_dtypes")  # teaches NumPy the name
    return np.dtype(element.numpy_name)


def _poisoned(type, sizes):
    """Room for a result, with every bit set, which is a NaN."""
    type = type if isinstance(type, ArrayType) else ArrayType(type, ())
    shape = [evaluate(size, sizes) for size in type.shape]
    strides = [evaluate(size, sizes) for size in type.byte_strides]
    memory = guarded(np.full(int(np.prod(shape)) * type.element.size, 0xFF, np.uint8))
    return np.ndarray(shape, _dtype(type.element), memory, 0, strides)
