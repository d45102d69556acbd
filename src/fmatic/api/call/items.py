"""Finds the items of a stack for which a call raises `LinAlgError`."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from math import prod
from typing import Any

import numpy as np
from numpy.linalg import LinAlgError

from fmatic.frontends.python.kernels import KernelSource
from fmatic.runtime.arrays import Array
from fmatic.runtime.entry.sources import Call, Path

_NAMED = " of the stack)"  # ends the message, which an inner call may have seen to


class Items:
    """The items of a call of a kernel with a signature, in a row. Parts of it get no `out`."""

    def __init__(self, kernel: KernelSource, call: Call) -> None:
        assert kernel.core
        names = kernel.py_func.__code__.co_varnames
        ranks: dict[Path, int] = {
            (place if place < len(call.args) else names[place],): len(axes)
            for place, axes in enumerate(kernel.core.inputs)
            if place < len(call.args) or names[place] in call.kwargs
        }
        given = zip(ranks, map(np.asarray, call.values([*ranks])), strict=True)
        stacks = {path: (x, x.ndim - ranks[path]) for path, x in given if x.ndim > ranks[path]}
        self.call = Call(call.args, {name: x for name, x in call.kwargs.items() if name != "out"})
        self.shape = np.broadcast_shapes(*(x.shape[:rank] for x, rank in stacks.values()))
        self.count = prod(self.shape)
        self._rows = {
            path: np.broadcast_to(x, self.shape + x.shape[rank:]).reshape(
                self.count, *x.shape[rank:]
            )
            for path, (x, rank) in stacks.items()
        }

    def run(self, function: Callable[..., Any], chosen: slice | Array) -> Any:
        call = self.call.replaced([*self._rows], [x[chosen] for x in self._rows.values()])
        return function(*call.args, **call.kwargs)

    def failing(self, function: Callable[..., Any]) -> Iterator[int]:
        """In order, by bisection. Some item is known to fail."""
        pending = [(0, self.count)]
        while pending:
            start, stop = pending.pop()
            if stop - start == 1:
                yield start
                continue
            middle = (start + stop) // 2
            halves = [(middle, stop), (start, middle)]
            pending += [half for half in halves if self._fails(function, *half)]

    def _fails(self, function: Callable[..., Any], start: int, stop: int) -> bool:
        try:
            # A stack of one would be compiled for afresh.
            self.run(function, slice(start, stop) if stop - start > 1 else np.array([start] * 2))
        except LinAlgError:
            return True
        return False

    def name_first(self, function: Callable[..., Any], error: LinAlgError) -> None:
        """Adds to the error's message which item `function` raised it for."""
        if not self.shape or str(error).endswith(_NAMED):
            return
        if (number := next(self.failing(function), None)) is not None:
            index = ", ".join(map(str, np.unravel_index(number, self.shape)))
            error.args = (f"{error} (item [{index}]{_NAMED}",)
