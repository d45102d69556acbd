"""Numba's decorators. Each makes a kernel of a copy of the function that has Numba's rules."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from functools import update_wrapper
from types import FunctionType
from typing import Any

from fmatic.api.kernel.decorator import Kernel
from fmatic.frontends.python.dialects.declarations import (
    elementwise_layout,
    for_gufunc,
    for_ufunc,
    from_options,
    marked,
)
from fmatic.frontends.python.dialects.stencils import applying
from fmatic.numba.jitted import Jitted
from fmatic.numba.types import parsed
from fmatic.numba.ufuncs import Gufunc, Ufunc

# Code is always cached, subscripts are checked, and a long call releases the GIL.
_MOOT = {
    "boundscheck", "cache", "debug", "forceinline", "looplift", "nogil",
    "nopython", "no_cpython_wrapper", "target", "writable_args",
}  # fmt: skip
_UNDERSTOOD = {"error_model", "fastmath", "identity", "inline", "parallel"}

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


def jit(
    signature_or_function: Any = None, locals: Mapping[str, object] = {}, **options: Any
) -> Any:
    """Compiles a function at its first call, to give what it gives under Numba."""
    if isinstance(signature_or_function, (FunctionType, Kernel)):
        return jit(None, locals, **options)(signature_or_function)
    _check(options)
    typed = {name: parsed(x) if isinstance(x, str) else x for name, x in locals.items()}
    declarations, flags = from_options(options, _signatures(signature_or_function), typed)
    return lambda function: Jitted(marked(function, declarations), fastmath=flags)


def vectorize(ftylist_or_function: Any = None, **options: Any) -> Any:
    """Makes a function of numbers one of arrays, which broadcast."""
    if isinstance(ftylist_or_function, (FunctionType, Kernel)):
        return vectorize(None, **options)(ftylist_or_function)
    _check(options)
    declarations, flags = for_ufunc(options, _signatures(ftylist_or_function))

    def decorate(function: Function) -> Ufunc:
        plain = marked(function, declarations)
        return Ufunc(plain, elementwise_layout(plain), flags)

    return decorate


def guvectorize(*args: Any, **options: Any) -> Callable[[Function], Gufunc]:
    """Runs a function that fills the outputs of one item over any stack of items.

    It takes a list of signatures, which may be left out, and then a layout such as `"(n)->()"`.
    """
    *signatures, layout = args
    _check(options)
    given = _signatures(signatures[0] if signatures else None)
    declarations, flags, layout = for_gufunc(options, given, layout)
    return lambda function: Gufunc(marked(function, declarations), layout, flags)


def stencil(func_or_mode: Any = "constant", **options: Any) -> Any:
    """Applies a function whose subscripts are offsets to each element.

    It takes `cval` for the border, `neighborhood` and `standard_indexing`.
    """
    if isinstance(func_or_mode, str) and func_or_mode != "constant":
        raise ValueError("the only mode of a stencil is 'constant'")

    def decorate(function: FunctionType) -> Any:
        kernel = jit(applying(function, **options), error_model="numpy")
        return update_wrapper(kernel, function, updated=())

    return decorate if isinstance(func_or_mode, str) else decorate(func_or_mode)
