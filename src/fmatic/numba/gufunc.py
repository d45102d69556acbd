"""What `guvectorize` gives: a kernel whose outputs are among its stacks, and are made for it."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import cache, update_wrapper
from typing import Any

import numpy as np

from fmatic.api.kernel.decorator import Kernel
from fmatic.frontends.python.dialects.declarations import Overload
from fmatic.frontends.python.kernels import Axes, Core, spelt
from fmatic.ir.core import Flags
from fmatic.ir.dtypes import dtype_of
from fmatic.runtime.arrays import Array

_MOST_OPERANDS = 12


def _caller(function: Callable[..., object], count: int) -> Callable[..., None]:
    """With other names for the parameters, as a kernel keeps `out` for itself."""

    def item(a, b=0, c=0, d=0, e=0, f=0, g=0, h=0, i=0, j=0, k=0, m=0):  # type: ignore[no-untyped-def]
        function(*(a, b, c, d, e, f, g, h, i, j, k, m)[:count])

    return item


class Gufunc:
    def __init__(
        self,
        function: Callable[..., object],
        core: Core,
        overloads: Sequence[Overload],
        flags: Flags,
    ) -> None:
        self._axes = core.inputs + core.outputs
        if len(self._axes) > _MOST_OPERANDS:
            raise TypeError(f"`guvectorize` takes at most {_MOST_OPERANDS} inputs and outputs")
        update_wrapper(self, function, updated=())
        self.py_func, self.nin, self.nout = function, len(core.inputs), len(core.outputs)
        self._overloads = overloads
        caller = _caller(Kernel(function, fastmath=flags), len(self._axes))
        self._kernel = cache(lambda axes: Kernel(caller, f"{','.join(map(spelt, axes))}->"))

    def __reduce__(self) -> str:
        return self.py_func.__qualname__

    def __call__(self, *args: Any, out: Any = None, axis: int | None = None) -> Any:
        outs = [*args[self.nin :], *(out if isinstance(out, tuple) else [out] * (out is not None))]
        if len(args) < self.nin or len(outs) not in (0, self.nout):
            raise TypeError(f"this takes {self.nin} inputs, and may take {self.nout} outputs")
        dtypes, is_array = self._types(args[: self.nin], outs)
        inputs = [np.asarray(x, dtype) for x, dtype in zip(args[: self.nin], dtypes, strict=False)]
        if axis is not None and any(len(axes) > 1 for axes in self._axes):
            raise TypeError("`axis` needs a layout in which no operand has two axes")

        def moved(x: Array, axes: Axes) -> Array:
            return np.moveaxis(x, axis, -1) if axes and axis is not None else x

        stacks = list(map(moved, [*inputs, *outs], self._axes))
        if not outs:
            made = self._outputs(stacks, dtypes[self.nin :])
            stacks += made
            back = zip(made, self._axes[self.nin :], strict=True)
            outs = [np.moveaxis(x, -1, axis) if a and axis is not None else x for x, a in back]
        # Where the function takes an array for one number, that array has one element.
        padded = [wanted and not axes for wanted, axes in zip(is_array, self._axes, strict=True)]
        layout = tuple(
            (1,) if pads else axes for pads, axes in zip(padded, self._axes, strict=True)
        )
        self._kernel(layout)(
            *(x[..., None] if pads else x for x, pads in zip(stacks, padded, strict=True))
        )
        outs = [x if x.ndim else x[()] for x in outs]
        return outs[0] if len(outs) == 1 else tuple(outs)

    def _types(self, inputs: Sequence[Any], outs: Sequence[Array]) -> tuple[list[Any], list[bool]]:
        """Each operand's dtype, and whether the function takes it as an array."""
        if not self._overloads:
            if len(outs) < self.nout:
                raise TypeError("without signatures, the outputs have to be passed")
            return [None] * self.nin, [False] * self.nin + [True] * self.nout
        given = [x if type(x) in (int, float, complex) else np.asarray(x).dtype for x in inputs]
        for overload in self._overloads:
            dtypes = [x.element and dtype_of(x.element) for x in overload.parameters]
            if all(np.result_type(x, to) == to for x, to in zip(given, dtypes, strict=False)):
                return dtypes, [x.rank is not None for x in overload.parameters]
        raise TypeError(f"no signature of `{self.py_func.__name__}` takes these types safely")

    def _outputs(self, inputs: Sequence[Array], dtypes: Sequence[Any]) -> list[Array]:
        sizes: dict[str | int, int] = {}
        batches = []
        for array, axes in zip(inputs, self._axes, strict=False):
            rank = array.ndim - len(axes)
            if rank < 0:
                raise ValueError(f"an input of shape {array.shape} does not fit {spelt(axes)}")
            sizes.update(zip(axes, array.shape[rank:], strict=True))
            batches.append(array.shape[:rank])
        batch, outputs = np.broadcast_shapes(*batches), self._axes[self.nin :]
        if any(isinstance(name, str) and name not in sizes for axes in outputs for name in axes):
            raise ValueError("an output has a size that no input has, and so has to be passed")
        shapes = [(*batch, *(int(sizes.get(name, name)) for name in axes)) for axes in outputs]
        return list(map(np.empty, shapes, dtypes))
