"""Derivatives of kernels, which are kernels themselves. The names and meanings are JAX's."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from inspect import Parameter, Signature, signature
from types import FunctionType
from typing import Any, TypeVar

import numpy as np

from fmatic.api.call.callee import Arguments, Keywords
from fmatic.api.kernel.arguments import Binding
from fmatic.api.kernel.decorator import Kernel
from fmatic.frontends.python.derivatives.request import Derivative
from fmatic.frontends.python.kernels import KernelSource, spelt
from fmatic.frontends.python.syntax.source import keep_source
from fmatic.ir.errors import CompileError, OtherType
from fmatic.ir.trees import mapped
from fmatic.runtime.entry.sources import Call

T = TypeVar("T")
Function = Callable[..., Any]
Argnums = int | Sequence[int]


def grad(f: Function, argnums: Argnums = 0) -> Kernel[..., Any]:
    """A kernel for the gradient of `f`, which returns one float, along the argument `argnums`.

    With a tuple of `argnums` it gives a tuple. With a signature it is the gradient of each item.
    """
    return _kernel_for("grad", f, argnums)


def value_and_grad(f: Function, argnums: Argnums = 0) -> Kernel[..., Any]:
    """As `grad`, but the kernel returns the value of `f` and then the gradient."""
    return _kernel_for("value_and_grad", f, argnums)


def jacobian(f: Function, argnums: Argnums = 0) -> Kernel[..., Any]:
    """A kernel for the Jacobian of `f`, whose axes are the result's and then the argument's."""
    return _kernel_for("jacobian", f, argnums)


def hessian(f: Function, argnums: Argnums = 0) -> Kernel[..., Any]:
    """A kernel for the second derivatives of `f`."""
    return _kernel_for("hessian", f, argnums)


def jvp(f: Function, primals: Sequence[Any], tangents: Sequence[Any]) -> tuple[Any, Any]:
    """`f(*primals)`, and its derivative in the direction of `tangents`."""
    found: tuple[Any, Any] = _jvp(f, tuple(primals), tuple(tangents))
    return found


def vjp(f: Function, *primals: Any) -> tuple[Any, Callable[[Any], tuple[Any, ...]]]:
    """`f(*primals)`, and a function from a cotangent of that to one for each primal."""
    kept = mapped(lambda x: x.copy() if isinstance(x, np.ndarray) else x, primals)
    return _value(f, kept), lambda cotangent: pull_back((f, kept), cotangent)


def stop_gradient(x: T) -> T:
    """`x` itself, which every derivative takes for a constant."""
    return x


def pull_back(call: tuple[Function, object], cotangent: object) -> tuple[Any, ...]:
    """What the function that `vjp` gives does, for a function and its primals."""
    found: tuple[Any, ...] = _pull_back(*call, cotangent)
    return found


class _OnlyCompiled(Kernel[..., Any]):
    """A derivative has no meaning as plain Python."""

    def bind(self, call: Call) -> Binding:
        derivative = getattr(self.py_func, "derivative", None)
        if derivative and derivative.written and len(call.args) > self.py_func.__code__.co_argcount:
            raise TypeError(
                f"`{self.__name__}` takes only inputs, and no argument for the output parameter "
                f"`{derivative.written[0]}`. It returns the derivative, or writes that to `out=`"
            )
        return super().bind(call)

    def reference(self, /, *args: Any, **kwargs: Any) -> Any:
        raise CompileError(
            "a derivative runs only as compiled code, and this call would run it as plain Python",
            advice="To check a derivative, compare it with finite differences of the function.",
        )

    def _in_python(self, error: OtherType, args: Arguments, kwargs: Keywords) -> Any:
        raise error


@_OnlyCompiled
def _jvp(f: Function, primals: Sequence[Any], tangents: Sequence[Any]) -> object:
    return jvp(f, primals, tangents)


@_OnlyCompiled
def _value(f: Function, primals: Sequence[Any]) -> object:
    return vjp(f, *primals)[0]


@_OnlyCompiled
def _pull_back(f: Function, primals: object, cotangent: object) -> object:
    return pull_back((f, primals), cotangent)


def _kernel_for(kind: str, f: Function, argnums: Argnums) -> Kernel[..., Any]:
    plain = f.py_func if isinstance(f, KernelSource) else f
    derivative = Derivative.of(kind, f, argnums)
    if not callable(f):
        raise TypeError(f"`{kind}` takes a kernel or a function, not {type(f).__name__}")
    core, text = derivative.core, None
    if core:
        text = "->".join(",".join(map(spelt, side)) for side in (core.inputs, core.outputs))
    return _OnlyCompiled(_calling(derivative, plain, kind), text)


def _calling(derivative: Derivative, model: Function, kind: str) -> FunctionType:
    """A function that passes on the parameters of `model`, but for its outputs."""
    parameters = [Parameter("args", Parameter.VAR_POSITIONAL)]
    if isinstance(model, FunctionType):
        every = signature(model, follow_wrapped=False).parameters.values()
        parameters = [parameter for parameter in every if parameter.name not in derivative.written]
    bare = [Parameter(parameter.name, parameter.kind) for parameter in parameters]
    passed = [f"{x.name}={x.name}" if x.kind is x.KEYWORD_ONLY else str(x) for x in bare]
    own = getattr(model, "__name__", "")
    name = f"{kind}_of_{own if own.isidentifier() else 'function'}"
    inner = "derivative"
    while any(inner == parameter.name for parameter in parameters):
        inner += "_"
    lines = [f"def {name}{Signature(bare)}:\n", f"    return {inner}({', '.join(passed)})\n"]
    scope: dict[str, Any] = {inner: derivative, "__name__": "fmatic.derivative"}
    exec(compile("".join(lines), f"<{name}>", "exec"), scope)
    function: FunctionType = scope[name]
    if isinstance(model, FunctionType):
        keep_source(model)
        function.__defaults__, function.__kwdefaults__ = model.__defaults__, model.__kwdefaults__
    vars(function)["derivative"] = derivative
    keep_source(function, lines)
    return function
