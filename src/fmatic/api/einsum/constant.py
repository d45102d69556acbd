"""`constant`: an array whose values the compiler may build into code."""

from __future__ import annotations

from collections.abc import Callable, Collection, Mapping, Sequence
from math import prod
from typing import Any

import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin

from fmatic.api.einsum.dropins import einsum, matmul
from fmatic.api.einsum.handovers import dense_call
from fmatic.ir.known import Handle, Known, Numbers
from fmatic.ir.plain import require_plain
from fmatic.runtime.arrays import element_of


def constant(array: Any, *, sparse: bool | None = None) -> Constant:
    """A read-only copy of `array`, for `einsum`, `matmul`, `compile` and kernels.

    Products skip the entries that a SciPy matrix does not store, or with `sparse=True` the zeros
    of a dense array. `sparse=False` makes any source dense.
    """
    if isinstance(array, Constant):
        if sparse is None or sparse == array.sparse:
            return array
    elif hasattr(array, "tocoo"):
        entries = array.tocoo(copy=True)
        entries.sum_duplicates()
        known = Known(entries.shape, _numbers(entries.data), np.array(entries.coords))
        return Constant(known if sparse in (None, True) else Known(known.shape, known.dense()))
    values = _numbers(array)
    if not sparse:
        return Constant(Known(values.shape, values))
    if not values.ndim:
        raise ValueError("a sparse constant needs at least one axis")
    coordinates = values.nonzero()
    return Constant(Known(values.shape, values[coordinates], np.array(coordinates)))


def _numbers(array: Any) -> Numbers:
    require_plain("the array", array)
    values = np.asarray(array)
    values = values.astype(values.dtype.newbyteorder("="), copy=False)
    if element_of(values.dtype) is None:
        raise TypeError(f"a constant holds numbers of at most 64 bits a part, not {values.dtype}")
    return values


class Constant(Handle, NDArrayOperatorsMixin):
    """Made by `fmatic.constant`. In anything but a product it acts as a read-only dense array."""

    __slots__ = ("_transpose",)

    def __init__(self, known: Known) -> None:
        super().__init__(known)
        self._transpose: Constant | None = None

    @property
    def shape(self) -> tuple[int, ...]:
        return self.known.shape

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        return prod(self.shape)

    @property
    def dtype(self) -> np.dtype[Any]:
        return self.known.values.dtype

    @property
    def sparse(self) -> bool:
        return self.known.coordinates is not None

    @property
    def nnz(self) -> int:
        """The number of entries that take part in a product."""
        return self.known.values.size

    @property
    def T(self) -> Constant:
        """The same object each time, so that its code is made once."""
        if self._transpose is None:
            self._transpose = Constant(self.known.transposed(tuple(range(self.ndim))[::-1]))
        return self._transpose

    def __repr__(self) -> str:
        stored = f", sparse with {self.nnz} entries" * self.sparse
        return f"<fmatic.constant of {self.dtype}, shape {self.shape}{stored}>"

    def __reduce__(self) -> tuple[Any, ...]:
        return _restored, (self.shape, self.known.values, self.known.coordinates)

    def __len__(self) -> int:
        if not self.shape:
            raise TypeError("a constant with no axes has no length")
        return self.shape[0]

    def __bool__(self) -> bool:
        return bool(self.known.dense())

    def __getitem__(self, index: Any) -> Any:
        return self.known.dense()[index]

    def __getattr__(self, name: str) -> Any:
        """NumPy's other attributes and methods, so that a kernel's `py_func` finds them."""
        if name.startswith("_") or not hasattr(np.ndarray, name):
            raise AttributeError(f"a constant has no attribute {name!r}")
        return getattr(self.known.dense(), name)

    def __matmul__(self, other: Any) -> Any:
        return matmul(self, other)

    def __rmatmul__(self, other: Any) -> Any:
        return matmul(other, self)

    def dot(self, other: Any) -> Any:
        return np.dot(self, other)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Numbers:
        if copy is False and self.sparse:
            raise ValueError("a sparse constant cannot be made dense without a copy")
        return np.array(self.known.dense(), dtype, copy=copy)

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *args: Any, **kwargs: Any) -> Any:
        written = [*kwargs.get("out", ()), *args[: method == "at"]]
        if any(isinstance(array, Constant) for array in written):
            raise ValueError("a constant is read-only")
        if ufunc is np.matmul and method == "__call__":
            return matmul(*args, **kwargs)
        return dense_call(getattr(ufunc, method), *args, **kwargs)

    def __array_function__(
        self,
        function: Callable[..., Any],
        types: Collection[type],
        args: Sequence[Any],
        kwargs: Mapping[str, Any],
    ) -> Any:
        if function is np.einsum and not isinstance(kwargs.get("out"), Constant):
            return einsum(*args, **kwargs)
        if function is np.dot and not kwargs and len(args) == 2:
            left, right = (x.ndim if isinstance(x, Constant) else np.ndim(x) for x in args)
            if left and right and (left == 1 or right <= 2):  # where `dot` is `matmul`
                return matmul(*args)
        return dense_call(function, *args, **kwargs)


def _restored(shape: tuple[int, ...], values: Numbers, coordinates: Numbers | None) -> Constant:
    return Constant(Known(shape, values, coordinates))
