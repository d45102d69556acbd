"""A program compiled for stated types and one target."""

from __future__ import annotations

import ctypes
import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any, Literal

import numpy as np

from fmatic.api.foreign import library_of
from fmatic.ir import types
from fmatic.ir.parameters import returned_type
from fmatic.ir.signature import Argument, ArrayType, Element, Program
from fmatic.machine.code import MachineCode
from fmatic.machine.target import Target
from fmatic.pipeline.options import Options, default_options
from fmatic.runtime.arrays import dtype_of, has_device_array, overlap
from fmatic.runtime.entry.dispatch import Dispatcher
from fmatic.runtime.entry.sources import Call, Held, Source
from fmatic.runtime.failures import Errors
from fmatic.runtime.jit.compiling import compile_exported
from fmatic.runtime.jit.specialisation import DEFAULT, Returns, Specialisation
from fmatic.runtime.platform.host import can_run
from fmatic.runtime.platform.pages import Executable

if TYPE_CHECKING:
    from fmatic.api.call.gpu import Decision
    from fmatic.api.compile import Origin
    from fmatic.report.report import Report
    from fmatic.runtime.gpu.device_call import DeviceCall


class Compiled(Dispatcher):
    """Machine code for fixed types. Call it like its source, where this machine runs the target.

    Arguments go by position or by name, and `out=` supplies the arrays for the results.
    """

    __module__ = "fmatic"
    _arrays_are_apart = False  # whether the front end assumed so even of those without `noalias`
    origin: Origin | None = None

    def __init__(
        self,
        program: Program,
        target: Target,
        *,
        returns: Returns | Literal["results"] = DEFAULT,
        finish: Callable[[Any], object] | None = None,
        errors: Errors | None = None,
        held: Mapping[int, object] | None = None,
        options: Options | None = None,
    ) -> None:
        """`held` has, by index, the arguments that callers never pass."""
        super().__init__()
        self.program = program
        self.signature = program.signature
        self.target = target
        self.options = options or default_options()
        self.__name__ = program.signature.name
        self._held = held or {}
        self._answering = returns, finish, errors
        self._runnable = None
        if can_run(target):
            self._runnable = Specialisation(program, returns, finish, errors, target, self.options)
            self._runnable.variant(dict.fromkeys(self.signature.names, 1))
        else:
            _ = self.code  # so that a fault in the source shows now

    def __repr__(self) -> str:
        return f"<fmatic.Compiled {self.__name__} for {self.target.name}>"

    def __reduce__(self) -> tuple[Any, ...]:
        raise TypeError("a Compiled cannot be pickled; pickle its source, and compile that")

    @cached_property
    def code(self) -> MachineCode:
        """The exported function alone, with nothing of the runtime."""
        module, signature = self.program.module, self.program.signature
        unsigned = any(result.type in (Element.u8, Element.u16) for result in signature.results)
        entry = replace(module.functions[signature.name], unsigned_result=unsigned)
        module = replace(module, functions=module.functions | {signature.name: entry})
        return compile_exported(module, self.target, self.options)

    @cached_property
    def asm(self) -> str:
        """The assembly."""
        return self.code.assembly()

    @cached_property
    def schedule(self) -> str:
        """The steps that the planner took, which `compile(..., schedule=...)` takes again."""
        return self.code.schedule

    @cached_property
    def ir(self) -> str:
        """The program as the front end gave it, in the text form of a `.fm` file."""
        from fmatic.ir.printer import to_text

        return to_text(self.program)

    @cached_property
    def ctypes(self) -> Any:
        """A C function pointer, with the exported function's parameters."""
        self._require_runnable()
        return _function_pointer(self.program, self.code)

    def explain(self) -> Report:
        """What bounds each loop, the predicted cycles, and what would make it faster."""
        from fmatic.api.explain import explain

        return explain(self.program, self.target, self.origin)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Writes assembly (`.s`), a C header (`.h`), an object (`.o`), a shared library (`.so`)
        or IR (`.fm`). A failure leaves an existing file as it was."""
        from fmatic.api.output.formats import Output, save

        save(Output([self.program], self.target, self.options), path)

    def _require_runnable(self) -> Specialisation:
        if self._runnable is None:
            how = "; call it with CuPy or PyTorch arrays on a GPU" * (
                self.target.architecture == "ptx"
            )
            raise RuntimeError(f"this machine cannot run code for {self.target.name}{how}")
        return self._runnable

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        if self.target.architecture == "ptx" and has_device_array((*args, *kwargs.values())):
            from fmatic.api.call import gpu

            return gpu.serve(self, args, kwargs, self._decide_launch)
        if library := library_of(args, kwargs):
            return library.call(self, args, kwargs)
        code = self._require_runnable()
        sources = self._sources(args, kwargs)
        self.note_writes(x for x, a in zip(sources, code.frame.values, strict=False) if a.written)
        values = Call(args, kwargs).values(sources)
        clashes = self._clashes(code, values)
        if not clashes:
            return self.run(code, args, kwargs, sources)
        code.bind(values)
        count = len(self.signature.arguments)
        for a, b in clashes:
            first, second = code.frame.values[a], code.frame.values[b]
            if first.written or b < count:
                raise ValueError(f"`{first.name}` and `{second.name}` must not share memory")
            values[a] = _copy_as_laid_out(values[a])
        return code(*values)

    def _decide_launch(self, _: object, call: DeviceCall) -> Decision:
        from fmatic.runtime.gpu.launch import DeviceProgram, Launcher

        make = partial(DeviceProgram, self.program, self.target, *self._answering)
        twin = call.twin()
        sources = self._sources(twin.args, twin.kwargs)
        return Launcher(self.specialise("device", make), call, twin, sources), ()

    def _sources(self, args: Sequence[object], kwargs: Mapping[str, Any]) -> list[Source | None]:
        arguments, name = self.signature.arguments, self.__name__
        passed = [a.name for index, a in enumerate(arguments) if index not in self._held]
        if len(args) > len(passed):
            raise TypeError(f"{name}() takes {len(passed)} arguments, not {len(args)}")
        found: list[Source] = [*range(len(args))]
        for wanted in passed[len(args) :]:
            if wanted not in kwargs:
                raise TypeError(f"{name}() is missing the argument `{wanted}`")
            found.append(wanted)
        takes_out = bool(self.signature.results) and "out" not in passed
        for keyword in kwargs:
            if keyword not in found and not (keyword == "out" and takes_out):
                fault = "two values for" if keyword in passed else "an unexpected"
                raise TypeError(f"{name}() got {fault} argument `{keyword}`")
        supply = iter(found)
        sources: list[Source | None] = [
            Held(self._held[index]) if index in self._held else next(supply)
            for index in range(len(arguments))
        ]
        return sources + (self._out_sources(kwargs.get("out")) if takes_out else [])

    def _out_sources(self, out: object) -> list[Source | None]:
        results = self.signature.results
        if out is None:
            return []
        arrays = out if isinstance(out, tuple) else (out,)
        if len(arrays) != len(results):
            raise ValueError(f"`out` must have {len(results)} arrays, not {len(arrays)}")
        sources: list[Source | None] = []
        for index, (result, array) in enumerate(zip(results, arrays, strict=True)):
            if array is not None and isinstance(result.type, Element):
                raise TypeError(f"the result `{result.name}` is a scalar, and takes no `out`")
            path = ("out", index) if arrays is out else ("out",)
            sources.append(None if array is None else path)
        return sources

    def _clashes(self, code: Specialisation, values: Sequence[object]) -> list[tuple[int, int]]:
        """The pairs of arrays that overlap, though the code was compiled for them not to."""
        function = self.program.module.functions[self.signature.name]
        arrays, position = [], 0
        for index, (argument, value) in enumerate(zip(code.frame.values, values, strict=False)):
            if isinstance(argument.type, ArrayType) and isinstance(value, np.ndarray):
                is_alone = self._arrays_are_apart or function.params[position] in function.noalias
                arrays.append((index, argument, value, is_alone))
            position += _parameter_count(argument, index < len(self.signature.arguments))
        return [
            (i, j)
            for place, (i, a, x, x_alone) in enumerate(arrays)
            for j, b, y, y_alone in arrays[place + 1 :]
            if (a.written or b.written) and (x_alone or y_alone) and overlap(x, y)
        ]


def _parameter_count(value: Argument, is_argument: bool) -> int:
    return value.type.parts if is_argument and isinstance(value.type, Element) else 1


def _copy_as_laid_out(array: np.ndarray[Any, Any]) -> np.ndarray[Any, Any]:
    """A copy with the same strides, which the code may have compiled in."""
    low, high = np.lib.array_utils.byte_bounds(array)
    memory = bytearray(ctypes.string_at(low, high - low))
    return np.ndarray(array.shape, array.dtype, memory, array.ctypes.data - low, array.strides)


def _function_pointer(program: Program, code: MachineCode) -> Any:
    signature = program.signature
    params: list[Any] = []
    for argument in signature.arguments:
        type = argument.type
        params += [_c_type(type)] * type.parts if isinstance(type, Element) else [ctypes.c_void_p]
    lone = signature.results[0].type if returned_type(signature) else None
    params += [] if lone else [ctypes.c_void_p] * len(signature.results)
    params += [ctypes.c_int64] * len(signature.names)
    # SciPy would take a last `void *` for its user data, and pass a null pointer.
    params += [ctypes.POINTER(ctypes.c_int32)] * bool(code.sites)
    prototype = ctypes.CFUNCTYPE(_c_type(lone) if isinstance(lone, Element) else None, *params)
    executable = Executable(code)
    pointer = prototype(executable.address(signature.name))
    pointer.executable = executable  # type: ignore[attr-defined]  # keeps the code mapped
    return pointer


def _c_type(element: Element) -> Any:
    if element.part in (types.F16, types.BF16):
        raise TypeError(f"ctypes has no type for a scalar of {element.name}")
    dtype = dtype_of(element)
    return np.ctypeslib.as_ctypes_type(np.finfo(dtype).dtype if element.parts == 2 else dtype)
