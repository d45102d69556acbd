"""A program compiled for stated types and one target."""

from __future__ import annotations

import ctypes
import os
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import accumulate
from typing import TYPE_CHECKING, Any, Literal

import numpy as np

from fmatic.api.call.callee import Device
from fmatic.api.call.host import specialisation_of
from fmatic.api.call.request import Operand, Request, Routine, Run
from fmatic.api.function import Function
from fmatic.ir import types
from fmatic.ir.core import Module
from fmatic.ir.parameters import returned_type
from fmatic.ir.printer import to_text
from fmatic.ir.signature import Element, Program
from fmatic.late import Late
from fmatic.lock import locked_property
from fmatic.machine.code import MachineCode
from fmatic.machine.target import Target
from fmatic.pipeline.options import Options, default_options
from fmatic.pipeline.settled import Settled
from fmatic.runtime.arrays import dtype_of
from fmatic.runtime.entry.sources import Call, Held, Source
from fmatic.runtime.failures import Errors
from fmatic.runtime.jit.compiling import compile_exported
from fmatic.runtime.jit.specialisation import DEFAULT, Returns, Specialisation
from fmatic.runtime.platform.host import can_run
from fmatic.runtime.platform.pages import Executable, symbol_address

if TYPE_CHECKING:
    from numpy import ctypeslib

    from fmatic.api.call import gpu
    from fmatic.api.output import formats
    from fmatic.report import explaining
    from fmatic.report.report import Report
else:
    gpu, formats = Late("fmatic.api.call.gpu"), Late("fmatic.api.output.formats")
    explaining, ctypeslib = Late("fmatic.report.explaining"), Late("numpy.ctypeslib")


class Compiled(Function):
    """Machine code for fixed types. Call it like its source, where this machine runs the target.

    Arguments go by position or by name, and `out=` supplies the arrays for the results.
    """

    __module__ = "fmatic"
    _arrays_are_apart = False  # whether the front end assumed so even of those without `noalias`
    explainer: Callable[..., Report] | None = None  # one that knows the source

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
        shared = () if self._arrays_are_apart else _aliasing_operands(program)
        self._routine = Routine(program, self.options, returns, finish, errors, shared)
        self._is_runnable = can_run(target)
        if self._is_runnable:
            code, schedule = self._require_runnable(), self.options.schedule
            code.variant(dict.fromkeys(self.signature.names, 1))
            if schedule and isinstance(schedule, str):  # so that a fault in any part shows now
                code.variant_of(False)
                code.variant_of("threaded nest" in schedule)
        else:
            _ = self.code  # so that a fault in the source shows now

    def __repr__(self) -> str:
        return f"<fmatic.Compiled {self.__name__} for {self.target.name}>"

    def __reduce__(self) -> tuple[Any, ...]:
        raise TypeError("a Compiled cannot be pickled; pickle its source, and compile that")

    @locked_property
    def code(self) -> MachineCode:
        """The exported function alone, with nothing of the runtime."""
        module, signature = self._module_for_c(), self.program.signature
        unsigned = any(result.type in (Element.u8, Element.u16) for result in signature.results)
        entry = replace(module.functions[signature.name], unsigned_result=unsigned)
        module = replace(module, functions=module.functions | {signature.name: entry})
        return compile_exported(module, self.target, self._settled().options)

    def _module_for_c(self) -> Module:
        return self.program.module

    @locked_property
    def asm(self) -> str:
        """The assembly."""
        return self.code.assembly()

    @property
    def schedule(self) -> str:
        """The steps that the planner took, which `compile(..., schedule=...)` takes again.

        Once there is code for calls that are long enough for threads, its steps follow.
        """
        if self._is_runnable:
            return self._require_runnable().schedule()
        tuned = self._settled().options.schedule if self.options.tune else ""
        return str(tuned) or self.code.schedule

    def _tune(self, call: Call | None) -> None:
        """Ahead of any call, if tuning is on: on this one's arguments, or on some made up."""
        if self._is_runnable and (tuner := self._require_runnable().tuner):
            with suppress(TypeError, ValueError):  # an example that a call would convert first
                tuner.ahead_of_calls(call.values(self._sources(call.args, {})) if call else None)

    def _settled(self) -> Settled:
        if self._is_runnable:
            return self._require_runnable().settled()
        if (loaded := self._routine.loaded) and loaded.findings:
            settled: Settled = loaded.settled()
            return settled
        untimed = "not tuned: only code that has run is timed"
        return Settled(self.options, [untimed] if self.options.tune else [])

    @locked_property
    def ir(self) -> str:
        """The program as the front end gave it, in the text form of a `.fm` file."""
        return to_text(self.program)

    @locked_property
    def ctypes(self) -> Any:
        """A C function pointer, with the exported function's parameters."""
        self._require_runnable()
        return _function_pointer(self.program, self.code)

    def explain(self) -> Report:
        """What bounds each loop, the predicted cycles, and what would make it faster."""
        return (self.explainer or explaining.explain)(
            self.program, self.target, settled=self._settled()
        )

    def save(self, path: str | os.PathLike[str]) -> None:
        """Writes assembly (`.s`), a C header (`.h`), an object (`.o`), a shared library (`.so`)
        or IR (`.fm`). A failure leaves an existing file as it was."""
        formats.save(formats.Output([self.program], self.target, self._settled().options), path)

    def _require_runnable(self) -> Specialisation:
        if not self._is_runnable:
            how = "; call it with CuPy or PyTorch arrays on a GPU" * (
                self.target.architecture == "ptx"
            )
            raise RuntimeError(f"this machine cannot run code for {self.target.name}{how}")
        return specialisation_of(self._routine, self.target)

    def bind(self, call: Call) -> Request:
        sources = self._sources(call.args, call.kwargs)
        count = len(self.signature.arguments)
        taken = self.signature.arguments + self.signature.results
        found = enumerate(zip(taken, sources, call.values(sources), strict=False))
        return Request(call, [Operand(a.name, at, x, n >= count) for n, (a, at, x) in found])

    def decide(self, request: Request, device: Device) -> Run:
        if device.is_gpu and self.target.architecture != "ptx":
            raise TypeError(f"code for {self.target.name} cannot take arrays on a GPU")
        if not device.is_gpu:
            self._require_runnable()
        elif self._routine.loaded is None:
            gpu.load(self._routine, self.target)
        if request.overlap:
            first, second = request.overlap
            raise ValueError(f"`{first.name}` and `{second.name}` must not share memory")
        return Run(self._routine, request.operands)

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
            if array is not None and result.computed:
                raise TypeError(f"the shape of `{result.name}` is computed, so it takes no `out`")
            path = ("out", index) if arrays is out else ("out",)
            sources.append(None if array is None else path)
        return sources


def _aliasing_operands(program: Program) -> set[int]:
    """The arguments and results that are not marked `noalias`."""
    function, signature = program.module.functions[program.signature.name], program.signature
    counts = [x.type.parts if isinstance(x.type, Element) else 1 for x in signature.arguments]
    firsts = accumulate(counts + [1] * len(signature.results), initial=0)
    alone = {n for n, param in enumerate(function.params) if param in function.noalias}
    return {n for n, first in enumerate(firsts) if first not in alone}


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
    executable = Executable(code, program.linker or symbol_address)
    pointer = prototype(executable.address(signature.name))
    pointer.holds = executable, program  # type: ignore[attr-defined]  # so that both stay mapped
    return pointer


def _c_type(element: Element) -> Any:
    if element.part in (types.F16, types.BF16):
        raise TypeError(f"ctypes has no type for a scalar of {element.name}")
    dtype = dtype_of(element)
    return ctypeslib.as_ctypes_type(np.finfo(dtype).dtype if element.parts == 2 else dtype)
