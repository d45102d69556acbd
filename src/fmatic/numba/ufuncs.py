"""What `vectorize` and `guvectorize` give: kernels with a signature, and a ufunc's attributes."""

from __future__ import annotations

from collections.abc import Callable
from functools import cached_property
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple

from fmatic.api.kernel.decorator import Kernel
from fmatic.frontends.python.dialects.declarations import MARK, Declarations, marked
from fmatic.frontends.python.dialects.overloads import with_overloads

_ABSENT: Any = object()


class Gufunc(Kernel[..., Any]):
    def __init__(self, *args: Any) -> None:
        super().__init__(*args)
        assert self.core
        self.declarations: Declarations = getattr(self.py_func, MARK)
        self.core = with_overloads(self.core, self.declarations)
        self.nin, self.nout = len(self.core.inputs), len(self.core.outputs)
        self.nargs = self.nin + self.nout


class Ufunc(Gufunc):
    @property
    def identity(self) -> Any:
        return self.declarations.identity

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        if len(args) == self.nargs:
            return self(*args[:-1], out=args[-1], **kwargs)
        return super().__call__(*args, **kwargs)

    def outer(self, a: Any, b: Any, **kwargs: Any) -> Any:
        self._require_binary("outer")
        return self(np.asarray(a)[(..., *[None] * np.ndim(b))], b, **kwargs)

    def accumulate(self, array: Any, axis: int = 0, dtype: Any = None, out: Any = None) -> Any:
        self._require_binary("accumulate")
        return self._folds[1](np.asarray(array, dtype), axis=axis, out=out)

    def reduce(
        self,
        array: Any,
        axis: Any = 0,
        dtype: Any = None,
        out: Any = None,
        keepdims: bool = False,
        initial: Any = _ABSENT,
    ) -> Any:
        self._require_binary("reduce")
        array = np.asarray(array, dtype)
        axes = normalize_axis_tuple(range(array.ndim) if axis is None else axis, array.ndim)
        if len(axes) > 1 and self.identity is None:
            raise ValueError(f"`{self.__name__}` has no `identity`, so it reduces one axis at most")
        if initial is _ABSENT:
            initial = None if self.identity == "reorderable" else self.identity
        moved = np.moveaxis(array, axes, range(-len(axes), 0))
        kept = moved.shape[: array.ndim - len(axes)]
        rows = moved.reshape(*kept, np.prod(moved.shape[len(kept) :], dtype=int))
        if initial is None and not rows.shape[-1]:
            raise ValueError("an empty array is reduced, with no `identity` and no `initial`")
        start = None if initial is None else array.dtype.type(initial)
        result = self._folds[0](rows, start)
        result = np.expand_dims(result, axes) if keepdims else result
        if out is None:
            return result
        np.copyto(out, result)
        return out

    def _require_binary(self, method: str) -> None:
        if self.nin != 2:
            raise ValueError(f"`{method}` needs a function of two numbers")

    @cached_property
    def _folds(self) -> tuple[Callable[..., Any], Callable[..., Any]]:
        def reduce(x: Any, start: Any) -> Any:
            total = x[0] if start is None else start
            for value in x[int(start is None) :]:
                total = self(total, value)
            return total

        def accumulate(x: Any) -> Any:
            totals = self(x, x)  # for its type
            totals[:1] = x[:1]
            for i in range(1, len(x)):
                totals[i] = self(totals[i - 1], x[i])
            return totals

        plain = Declarations(is_ufunc=True)
        return (
            Kernel(marked(reduce, plain), "(n)->()"),
            Kernel(marked(accumulate, plain), "(n)->(n)"),
        )
