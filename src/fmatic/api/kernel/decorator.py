"""`kernel`: a Python function that is compiled for the arguments that it meets."""

from __future__ import annotations

import inspect
import warnings
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial, update_wrapper
from types import FunctionType, MethodType
from typing import TYPE_CHECKING, Any, Generic, ParamSpec, TypeVar, overload

import numpy as np
from numpy.linalg import LinAlgError

from fmatic.api.call.callee import Arguments, Device, Keywords
from fmatic.api.call.items import Items
from fmatic.api.call.request import Decision, Handover, Operand, Request, Run
from fmatic.api.foreign import dynamo
from fmatic.api.function import Function
from fmatic.api.kernel import ufuncs, unwrapping
from fmatic.api.kernel.arguments import Binding, own_names, parameters_of, parsed_types
from fmatic.api.kernel.decision import KernelRoutine, Translating
from fmatic.api.kernel.reference import over_items
from fmatic.frontends.flags import Fastmath, parse_flags
from fmatic.frontends.python.gufunc_axes import axis_keywords
from fmatic.frontends.python.kernels import KernelSource
from fmatic.frontends.python.refusals import NeedsValues
from fmatic.frontends.python.results import Output, View
from fmatic.frontends.python.syntax.source import keep_source
from fmatic.frontends.python.values.kinds import Listed, Records
from fmatic.ir.errors import CompileError, OtherType
from fmatic.ir.guarded import is_generator
from fmatic.ir.signature import Element, Program, evaluate
from fmatic.ir.trees import leaves
from fmatic.late import Late
from fmatic.lock import LOCK
from fmatic.pipeline.options import default_options
from fmatic.runtime.arrays import Array, dtype_of, has_device_array, self_overlapping
from fmatic.runtime.entry.sources import Call, Held, path_of
from fmatic.runtime.jit.specialisation import Specialisation

if TYPE_CHECKING:
    from fmatic.api.call import gpu
    from fmatic.api.kernel import drawing, pickling
else:
    drawing = Late("fmatic.api.kernel.drawing")
    gpu = Late("fmatic.api.call.gpu")
    pickling = Late("fmatic.api.kernel.pickling")

P = ParamSpec("P")
R = TypeVar("R")


class Kernel(Function, KernelSource, Generic[P, R]):
    """A function with compiled specialisations. `py_func` is the function as it was written."""

    __qualname__: str

    def __init__(
        self,
        function: Callable[P, R],
        signature: str | None = None,
        fastmath: Fastmath = False,
        tune: bool = False,
    ) -> None:
        Function.__init__(self)
        plain = function.py_func if isinstance(function, KernelSource) else function
        if not isinstance(plain, FunctionType):
            raise CompileError(
                f"only a function written in Python can be a kernel, not {function!r}",
                advice="Options go by keyword, as in `@kernel(signature='(n)->()')`.",
            )
        update_wrapper(self, plain, updated=())
        KernelSource.__init__(self, plain, signature, parse_flags(fastmath))
        self.tune = tune
        self._writes_globals = False  # in any call so far, as drawing from `np.random` does
        self.sizing: frozenset[str] = frozenset()  # integer arguments whose values are compiled in
        if self.core:
            _check_parameters(self, len(self.core.inputs))
        keep_source(plain)
        dynamo.define_operator()

    def __call__(self, /, *args: P.args, **kwargs: P.kwargs) -> R:
        if dynamo.is_tracing():
            answer: R = dynamo.traced(self, args, kwargs)
            return answer
        if not self.core and unwrapping.is_needed((*args, *kwargs.values())):
            answer = unwrapping.call(self, args, kwargs)
            return answer
        if self.core and (other := self._restated(self, args, kwargs)):
            answer = other()
            return answer
        try:
            answer = super().__call__(*args, **kwargs)
        except LinAlgError as error:
            if self._can_repeat(kwargs) and not isinstance(error, CompileError):
                is_on_gpu = has_device_array((*args, *kwargs.values()))
                call = gpu.on_host(args, kwargs) if is_on_gpu else Call(args, kwargs)
                Items(self, call).name_first(super().__call__, error)
            raise
        except OtherType as error:
            answer = self._in_python(error, args, kwargs)
        return answer

    def _in_python(self, error: OtherType, args: Arguments, kwargs: Keywords) -> Any:
        if any(isinstance(x, (Records, Listed)) for x in (*args, *kwargs.values())):
            raise TypeError(str(error)) from error
        cause = "\n".join([str(error), *getattr(error, "__notes__", ())])
        warnings.warn(f"this call runs slowly, in Python, since {cause}", stacklevel=3)
        return self.reference(*args, **kwargs)

    def _restated(
        self, function: Callable[..., Any], args: Arguments, kwargs: Keywords
    ) -> Callable[[], Any] | None:
        """What serves a call that is made in one of the further ways of NumPy's gufuncs."""
        assert self.core
        inputs, named = self.core.with_out(args, kwargs)
        names = axis_keywords(kwargs, own_names(self))
        if function is self and ufuncs.is_direct(self.core, inputs, named, names):
            return None
        if named is not kwargs:
            return partial(function, *inputs, **named)
        if function is self and (operands := ufuncs.overriders(self.core, args, kwargs)):
            return partial(ufuncs.deferred, self, operands, args, kwargs)
        if names:
            return partial(ufuncs.along_axes, function, self.core, args, kwargs, names)
        return None

    def _can_repeat(self, kwargs: Keywords) -> bool:
        """Whether parts of a stack can be run again, to find the item that failed."""
        if not self.core or self._writes_globals or (self.core.written and "out" in kwargs):
            return False
        return all(isinstance(x, Held) or path_of(x)[0] == "out" for x in self.written_sources)

    def examines_failures(self, code: Specialisation, kwargs: Keywords) -> bool:
        errors = code.errors.values()
        return OtherType in errors or (LinAlgError in errors and self._can_repeat(kwargs))

    def bind(self, call: Call) -> Binding:
        return Binding(self, call, self.sizing)

    def decide(self, request: Request, device: Device) -> Decision:
        assert isinstance(request, Binding)
        if device.target is None:
            return Handover("fmatic has no code generator for this machine", self.reference)
        given = leaves(request.call.args, *request.call.kwargs.values())
        if device.makes_views and any(map(is_generator, given)):
            function = partial(drawing.with_states, self)
            return Handover("it is given a random generator", function, (), True, True)
        run, reference = self.translated(request, device), self.reference
        self._writes_globals |= any(isinstance(x.source, Held) for x in run.written)
        if run.routine.takes_locks:
            reference = partial(drawing.with_generators, reference)
        for operand in run.written:
            if self_overlapping(operand.value):
                reason = f"`{operand.name}` is written, and its elements overlap each other"
                return Handover(reason, reference)
        for operand in request.operands if device.makes_views and not self.core else ():
            if _is_swapped(operand.given) and _shows_layout(run, operand):
                reason = f"`{operand.name}` has another byte order, and a copy would not do"
                return Handover(reason, reference)
        return run

    def translated(self, binding: Binding, device: Device) -> Run:
        """Tries again with each integer argument that turns out to set a size compiled in."""
        options = replace(default_options(), tune=True) if self.tune else default_options()
        try:
            return Translating(binding, device, options).decided()
        except NeedsValues as error:
            if error.names <= {*binding.sizing}:
                raise
            self.sizing |= error.names
        again = self.bind(binding.call)
        again.overlap = binding.overlap
        return self.translated(again, device)

    def __get__(self, instance: object, owner: type | None = None) -> Any:
        return self if instance is None else MethodType(self, instance)

    def __repr__(self) -> str:
        return f"<fmatic.kernel {self.__qualname__}>"

    @property
    def parameters(self) -> inspect.Signature:
        return parameters_of(self)

    def __reduce__(self) -> str | tuple[Any, ...]:
        return pickling.reduced(self)

    def reference(self, /, *args: Any, **kwargs: Any) -> Any:
        """The answer without compiling: `py_func`, on each item where there is a signature."""
        if self.core is None:
            return self.py_func(*args, **kwargs)
        if other := self._restated(self.reference, args, kwargs):
            return other()
        made = self._zeros(args, kwargs) if self.core.written else []
        return over_items(self, self.core, args, kwargs, made)

    def _zeros(self, args: Arguments, kwargs: Keywords) -> list[Array]:
        """For the output parameters that are not passed. A translation tells their dtypes."""
        types = [x.type for x in self.for_types(args, kwargs).routine.program.signature.results]
        return [
            np.zeros((), dtype_of(x))
            if isinstance(x, Element)
            else np.zeros([evaluate(n, {}) for n in x.shape], dtype_of(x.element))
            for x in types
        ]

    def for_types(self, args: Sequence[object], kwargs: Keywords) -> Run:
        """Each argument is an `ArrayType`, an `Element` or an example value."""
        with LOCK:
            return self.translated(self.bind(Call(args, kwargs)), Device(self, None))

    def program(self, args: Sequence[object]) -> Program:
        """An argument may be a type's text too."""
        return self.for_types(parsed_types(args), {}).routine.program


def _is_swapped(value: object) -> bool:
    return isinstance(value, np.ndarray) and not value.dtype.isnative


def _shows_layout(run: Run, operand: Operand) -> bool:
    """Whether a result may be a view of it, or a write may depend on its gaps."""
    assert isinstance(run.routine, KernelRoutine)
    if operand in run.written and operand.given.strides != operand.value.strides:
        return True
    results = leaves(run.routine.translation.result)
    base = Output(run.operands.index(operand))
    return any(isinstance(result, View) and base in result.bases.values() for result in results)


def _check_parameters(kernel: Kernel[..., Any], inputs: int) -> None:
    code = kernel.py_func.__code__
    if code.co_argcount < inputs:
        raise ValueError(
            f"the signature has {inputs} inputs, and `{code.co_name}` has {code.co_argcount} "
            "positional parameters"
        )
    if "out" in kernel.parameters.parameters and kernel.core and kernel.core.outputs:
        raise ValueError(
            f"`{code.co_name}` has a parameter `out`. With a signature, the function returns its "
            "results or writes them to the parameters after its inputs, and callers may pass `out=`"
        )


@overload
def kernel(
    fn: Callable[P, R], *, signature: None = None, fastmath: Fastmath = False, tune: bool = False
) -> Kernel[P, R]: ...
@overload
def kernel(
    fn: Callable[..., Any], *, signature: str, fastmath: Fastmath = False, tune: bool = False
) -> Kernel[..., Any]: ...
@overload
def kernel(
    *, signature: None = None, fastmath: Fastmath = False, tune: bool = False
) -> Callable[[Callable[P, R]], Kernel[P, R]]: ...
@overload
def kernel(
    *, signature: str, fastmath: Fastmath = False, tune: bool = False
) -> Callable[[Callable[..., Any]], Kernel[..., Any]]: ...
def kernel(
    fn: Callable[..., Any] | None = None,
    *,
    signature: str | None = None,
    fastmath: Fastmath = False,
    tune: bool = False,
) -> Kernel[..., Any] | Callable[[Callable[..., Any]], Kernel[..., Any]]:
    """Compiles a function of arrays and numbers at its first call. Use it as a decorator.

    With a `signature` such as `"(n,n),(n)->(n)"`, the function is written for one item, and runs
    over any stack of items as a NumPy gufunc does. `fastmath` is True, or names of flags such as
    `{"contract"}`; without it, arithmetic is evaluated exactly as written. With `tune`, each
    compile times the best few schedules on copies of the arguments, and keeps the fastest.
    """
    if fn is None:
        return lambda function: Kernel(function, signature, fastmath, tune)
    return Kernel(fn, signature, fastmath, tune)
