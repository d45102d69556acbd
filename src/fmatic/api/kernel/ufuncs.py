"""A kernel with a signature, called in the ways of NumPy's gufuncs."""

from __future__ import annotations

import operator
from collections.abc import Callable, Sequence
from functools import lru_cache
from typing import Any

import numpy as np

from fmatic.api.call.callee import Arguments, Keywords
from fmatic.api.foreign.libraries import library_of
from fmatic.frontends.python.gufunc_axes import Places, moves_nothing, with_axes
from fmatic.frontends.python.kernels import Core, KernelSource
from fmatic.ir.known import Handle
from fmatic.runtime.arrays import blank, has_device_array

_PLAIN = (np.ndarray, bool, int, float, complex)


def is_direct(core: Core, args: Arguments, kwargs: Keywords, names: Sequence[str]) -> bool:
    """Whether all operands are NumPy's own, and the keywords `names` leave every axis in place."""
    out = kwargs.get("out", ())
    operands = [*args[: len(core.inputs)], *(out if isinstance(out, tuple) else [out])]
    if not all(type(x) in _PLAIN or isinstance(x, np.generic) for x in operands):
        return False
    return not names or moves_nothing(core, operands, {name: kwargs[name] for name in names})


def along_axes(
    function: Callable[..., Any],
    core: Core,
    args: Arguments,
    kwargs: Keywords,
    names: Sequence[str],
) -> Any:
    """`names` are those among `kwargs` that say where the items' axes are."""
    rest = {name: value for name, value in kwargs.items() if name not in (*names, "out")}

    def call(inputs: Sequence[Any], out: Any) -> Any:
        return function(*inputs, **rest, **({} if out is None else {"out": out}))

    options = {name: kwargs[name] for name in names}
    return with_axes(core, _moved, operator.getitem, call, args, kwargs.get("out"), options)


def _moved(array: Any, source: Places, destination: Places) -> Any:
    if hasattr(array, "movedim"):  # a tensor, whose `transpose` is not NumPy's
        return array.movedim(source, destination)
    array = array if hasattr(array, "transpose") else np.asarray(array)
    return array.transpose(
        _order(
            array.ndim, tuple(map(operator.index, source)), tuple(map(operator.index, destination))
        )
    )


@lru_cache(256)
def _order(rank: int, source: Places, destination: Places) -> tuple[int, ...]:
    """The axes after `np.moveaxis`, which itself takes longer than a small kernel."""
    return tuple(np.moveaxis(blank(range(rank), bool), source, destination).shape)


def overriders(core: Core, args: Arguments, kwargs: Keywords) -> list[Any]:
    """One operand of each type with an `__array_ufunc__` of its own, subclasses first."""
    out = kwargs.get("out")
    found: list[Any] = []
    for value in (*args[: len(core.inputs)], *(out if isinstance(out, tuple) else [out])):
        method = getattr(type(value), "__array_ufunc__", _USUAL)
        if method is _USUAL or isinstance(value, Handle) or type(value) in map(type, found):
            continue
        if hasattr(type(value), "__pandas_priority__") and any(core.inputs + core.outputs):
            continue  # pandas knows only elementwise ufuncs, and would just drop its labels
        if not (has_device_array([value]) or library_of([value], {})):
            bases = [n for n, other in enumerate(found) if isinstance(value, type(other))]
            found.insert(bases[0] if bases else len(found), value)
    return found


_USUAL = np.ndarray.__array_ufunc__


def deferred(
    kernel: KernelSource, operands: Sequence[Any], args: Arguments, kwargs: Keywords
) -> Any:
    """What the first of `operands` that takes the call makes of it."""
    named = {name: value for name, value in kwargs.items() if name != "out"}
    if (out := kwargs.get("out")) is not None:
        named["out"] = out if isinstance(out, tuple) else (out,)
    for value in operands:
        method = type(value).__array_ufunc__
        answer = (
            method(value, _Ufunc(kernel), "__call__", *args, **named) if method else NotImplemented
        )
        if answer is not NotImplemented:
            return answer
    kinds = " or ".join(type(value).__name__ for value in operands)
    raise TypeError(f"a {kinds} does not take this call; pass a plain array, as from `np.asarray`")


class _Ufunc:
    """What libraries expect of a ufunc. They know NumPy's by name, so this has none of those."""

    def __init__(self, kernel: Any) -> None:
        core, self._kernel = kernel.core, kernel
        self.__name__ = f"kernel {kernel.__name__}"
        self.nin, self.nout = len(core.inputs), len(core.outputs)
        self.nargs = self.nin + self.nout
        self.signature = kernel.signature if any(core.inputs + core.outputs) else None

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return self._kernel(*args, **kwargs)

    def __repr__(self) -> str:
        return repr(self._kernel)
