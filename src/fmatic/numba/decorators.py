"""Numba's decorators. Each makes a kernel of a copy of the function that has Numba's rules."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import update_wrapper
from types import FunctionType
from typing import Any

from fmatic.api.kernel.decorator import Kernel
from fmatic.frontends.python.dialects.declarations import MARK, Declarations, from_options
from fmatic.frontends.python.kernels import parse_signature
from fmatic.numba.gufunc import Gufunc
from fmatic.numba.types import parsed

# Code is always cached and inlined, subscripts are checked, and a long call releases the GIL.
_MOOT = {
    "boundscheck", "cache", "debug", "forceinline", "identity", "inline", "looplift", "nogil",
    "nopython", "no_cpython_wrapper", "target", "writable_args",
}  # fmt: skip
_UNDERSTOOD = {"error_model", "fastmath", "parallel"}

Function = Callable[..., Any]


def _signatures(given: object) -> list[Any]:
    listed = given if isinstance(given, list) else [] if given is None else [given]
    found = [parsed(x) if isinstance(x, str) else x for x in listed]
    return [x if isinstance(x, tuple) or hasattr(x, "return_type") else (x,) for x in found]


def _check(options: Mapping[str, Any]) -> None:
    for name in sorted(options.keys() - _MOOT - _UNDERSTOOD):
        if name != "forceobj" or options[name]:
            raise TypeError(f"fmatic.numba does not take `{name}=`")
    if options.get("error_model", "python") not in ("python", "numpy"):
        raise ValueError("`error_model` is 'python' or 'numpy'")
    if options.get("target", "cpu") not in ("cpu", "parallel"):
        raise ValueError("`target` is 'cpu' or 'parallel'; a GPU's arrays take the call to it")


def _marked(function: Function, declarations: Declarations) -> Function:
    plain = getattr(function, "py_func", function)
    if not isinstance(plain, FunctionType):
        raise TypeError(f"only a function written in Python can be compiled, not {function!r}")
    copy = FunctionType(
        plain.__code__, plain.__globals__, None, plain.__defaults__, plain.__closure__
    )
    update_wrapper(copy, plain)
    copy.__kwdefaults__ = plain.__kwdefaults__
    setattr(copy, MARK, declarations)
    return copy


def jit(
    signature_or_function: Any = None, locals: Mapping[str, object] = {}, **options: Any
) -> Any:
    """Compiles a function at its first call, to give what it gives under Numba."""
    if isinstance(signature_or_function, (FunctionType, Kernel)):
        return jit(None, locals, **options)(signature_or_function)
    _check(options)
    typed = {name: parsed(x) if isinstance(x, str) else x for name, x in locals.items()}
    declarations, flags = from_options(options, _signatures(signature_or_function), typed)
    return lambda function: Kernel(_marked(function, declarations), fastmath=flags)


def vectorize(ftylist_or_function: Any = None, **options: Any) -> Any:
    """Makes a function of numbers one of arrays, which broadcast."""
    if isinstance(ftylist_or_function, (FunctionType, Kernel)):
        return vectorize(None, **options)(ftylist_or_function)
    _check(options)
    declarations, flags = from_options(options, _signatures(ftylist_or_function), {})
    declarations = replace(declarations, raises_for_zero=False, is_ufunc=True)

    def decorate(function: Function) -> Kernel[..., Any]:
        marked = _marked(function, declarations)
        return Kernel(marked, f"{','.join(['()'] * marked.__code__.co_argcount)}->()", flags)

    return decorate


def guvectorize(*args: Any, **options: Any) -> Callable[[Function], Gufunc]:
    """Runs a function that fills the outputs of one item over any stack of items.

    It takes a list of signatures, which may be left out, and then a layout such as `"(n)->()"`.
    """
    *signatures, layout = args
    _check(options)
    given = _signatures(signatures[0] if signatures else None)
    declarations, flags = from_options(options, given, {})
    plain = Declarations(raises_for_zero=False)
    core, overloads = parse_signature(layout), declarations.overloads
    return lambda function: Gufunc(_marked(function, plain), core, overloads, flags)
