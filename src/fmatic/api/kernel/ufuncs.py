"""A kernel with a signature, called in the ways of NumPy's gufuncs."""

from __future__ import annotations

import operator
from collections.abc import Callable, Sequence
from functools import lru_cache
from typing import Any

import numpy as np

from fmatic.api.call.callee import Arguments, Callee, Keywords
from fmatic.api.foreign.libraries import library_of
from fmatic.frontends.python.gufunc_axes import Places, moves_nothing, with_axes
from fmatic.frontends.python.kernels import Core, KernelSource
from fmatic.ir.known import Handle
from fmatic.ir.trees import mapped
from fmatic.runtime.arrays import blank, has_device_array
from fmatic.runtime.entry.sources import Alike

_PLAIN = (np.ndarray, bool, int, float, complex)


def _operands(core: Core, args: Arguments, kwargs: Keywords) -> list[Any]:
    out = kwargs.get("out", ())
    return [*args[: len(core.inputs)], *(out if isinstance(out, tuple) else [out])]


def is_direct(core: Core, args: Arguments, kwargs: Keywords, names: Sequence[str]) -> bool:
    """Whether all operands are NumPy's own, and the keywords `names` leave every axis in place."""
    operands = _operands(core, args, kwargs)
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

    options, out = {name: kwargs[name] for name in names}, kwargs.get("out")
    is_kept_out = out is not None and options.get("keepdims")
    is_plain = all(type(x) is np.ndarray for x in _operands(core, args, kwargs))
    if (
        isinstance(function, Callee)
        and is_plain
        and not is_kept_out
        and core.inputs
        and core.outputs
    ):
        moving = _Moving(function, core, args, out, options)
        return function.forward(moving, args, kwargs, Alike(any_shape=True, unchanged=names))
    return with_axes(core, _moved, operator.getitem, call, args, out, options)


class _View:
    """Stands for an array of that rank, and notes the steps by which views of it are taken."""

    def __init__(self, ndim: int, steps: Sequence[Callable[[Any], Any]] = ()) -> None:
        self.ndim, self.steps = ndim, steps

    def transpose(self, order: Places) -> _View:
        return _View(self.ndim, (*self.steps, operator.methodcaller("transpose", order)))

    def subscripted(self, index: tuple[object, ...]) -> _View:
        return _View(self.ndim + index.count(None), (*self.steps, operator.itemgetter(index)))

    def of(self, array: Any) -> Any:
        for step in self.steps:
            array = step(array)
        return array


class _Moving:
    """`along_axes` for all plain arrays of the same ranks, with its views worked out once."""

    def __init__(
        self, function: Callee, core: Core, args: Arguments, out: Any, options: Keywords
    ) -> None:
        def call(inputs: Sequence[_View], outs: Sequence[_View] | None) -> object:
            self.inputs, self.outs = [*enumerate(inputs)], outs
            batch = max([x.ndim - len(own) for x, own in zip(inputs, core.inputs, strict=True)])
            results = [_View(max(batch, 0) + len(own)) for own in core.outputs]
            return results if results[1:] else results[0]

        self.function, self.names = function, [*options]
        views = mapped(
            lambda x: x if x is None else _View(x.ndim), [*args[: len(core.inputs)], out]
        )
        self.result = with_axes(
            core, _moved, _View.subscripted, call, views[:-1], views[-1], options
        )

    def __call__(self, /, *given: Any, **kwargs: Any) -> Any:
        args, out = [*given], kwargs.get("out")
        for name in self.names:
            del kwargs[name]
        for number, view in self.inputs:
            args[number] = view.of(args[number])
        if self.outs:
            outs = out if type(out) is tuple else (out,)
            kwargs["out"] = tuple(map(_View.of, self.outs, outs))
            self.function(*args, **kwargs)
            return outs if outs[1:] else outs[0]
        answer = self.function(*args, **kwargs)
        if type(self.result) is _View:
            return self.result.of(answer)
        return tuple(map(_View.of, self.result, answer))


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
    found: list[Any] = []
    for value in _operands(core, args, kwargs):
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
