"""`kernel`: a Python function that is compiled for the arguments that it meets."""

from __future__ import annotations

import inspect
import sys
from collections.abc import Callable, Sequence
from functools import update_wrapper
from types import FunctionType, MethodType
from typing import TYPE_CHECKING, Any, Generic, ParamSpec, TypeVar, cast, overload

from fmatic.api.foreign import library_of
from fmatic.frontends.flags import Fastmath, parse_flags
from fmatic.frontends.python.kernels import KernelSource
from fmatic.frontends.python.syntax.source import keep_source
from fmatic.ir.errors import CompileError
from fmatic.runtime.arrays import has_device_array
from fmatic.runtime.entry.dispatch import Dispatcher
from fmatic.runtime.platform.host import host_target

if TYPE_CHECKING:
    from fmatic.api.compiled import Compiled
    from fmatic.ir.signature import Program
    from fmatic.machine.target import Target
    from fmatic.pipeline.options import Options

P = ParamSpec("P")
R = TypeVar("R")


class Kernel(Dispatcher, KernelSource, Generic[P, R]):
    """A function with compiled specialisations. `py_func` is the function as it was written."""

    __name__: str
    __qualname__: str

    def __init__(
        self,
        function: Callable[P, R],
        signature: str | None = None,
        fastmath: Fastmath = False,
        tune: bool = False,
    ) -> None:
        Dispatcher.__init__(self)
        plain = function.py_func if isinstance(function, KernelSource) else function
        if not isinstance(plain, FunctionType):
            raise CompileError(
                f"only a function written in Python can be a kernel, not {function!r}",
                advice="Options go by keyword, as in `@kernel(signature='(n)->()')`.",
            )
        update_wrapper(self, plain, updated=())
        KernelSource.__init__(self, plain, signature, parse_flags(fastmath))
        self.tune = tune
        self.sizing: frozenset[str] = frozenset()  # integer arguments whose values are compiled in
        if self.core:
            _check_parameters(self, len(self.core.inputs))
        keep_source(plain)

    def __call__(self, /, *args: P.args, **kwargs: P.kwargs) -> R:
        if has_device_array((*args, *kwargs.values())):
            from fmatic.api.kernel.gpu import call_on_gpu

            return cast("R", call_on_gpu(self, args, kwargs))
        if library := library_of(args, kwargs):
            return cast("R", library.call_kernel(self, args, kwargs))
        from fmatic.api.kernel.serving import call

        answer: R = call(self, args, kwargs) if host_target() else self.reference(*args, **kwargs)
        return answer

    def __get__(self, instance: object, owner: type | None = None) -> Any:
        return self if instance is None else MethodType(self, instance)

    def __repr__(self) -> str:
        return f"<fmatic.kernel {self.__qualname__}>"

    @property
    def parameters(self) -> inspect.Signature:
        return inspect.signature(self.py_func, follow_wrapped=False)

    @property
    def is_named(self) -> bool:
        """Whether its module and name lead to it."""
        found: object = sys.modules.get(self.__module__)
        for name in self.__qualname__.split("."):
            found = getattr(found, name, None)
        return found is self

    @property
    def is_importable(self) -> bool:
        return self.is_named and self.__module__ != "__main__"

    def __reduce__(self) -> str | tuple[Any, ...]:
        from fmatic.api.kernel.pickling import by_value

        return self.__qualname__ if self.is_importable else by_value(self)

    def reference(self, /, *args: Any, **kwargs: Any) -> Any:
        """The answer without compiling: `py_func`, on each item where there is a signature."""
        from fmatic.api.kernel.reference import over_items

        if self.core is None:
            return self.py_func(*args, **kwargs)
        return over_items(self, self.core, args, kwargs)

    def program(self, args: Sequence[object]) -> Program:
        """Each of `args` is an `ArrayType`, an `Element`, a type's text or an example value."""
        from fmatic.api.kernel.serving import for_types

        return for_types(self, args)[0].program

    def compile(
        self,
        args: Sequence[object],
        target: Target,
        adjust: Callable[[Program], Program],
        options: Options,
    ) -> Compiled:
        """Takes `args` as `program` does, and applies `adjust` before generating code."""
        from fmatic.api.kernel.compiled import CompiledKernel

        return CompiledKernel(self, args, target, adjust, options)


def _check_parameters(kernel: Kernel[..., Any], inputs: int) -> None:
    code = kernel.py_func.__code__
    if code.co_argcount < inputs:
        raise ValueError(
            f"the signature has {inputs} inputs, and `{code.co_name}` has {code.co_argcount} "
            "positional parameters"
        )
    if "out" in kernel.parameters.parameters:
        raise ValueError(
            f"`{code.co_name}` has a parameter `out`. With a signature, the function returns its "
            "results, and callers may pass `out=`"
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
