"""Arrays whose values are known while compiling."""

from __future__ import annotations

from math import prod
from typing import Any

import numpy as np

Numbers = np.ndarray[Any, np.dtype[Any]]


class Known:
    """A dense array, or the stored entries of a sparse one. It compares by identity.

    A sparse one has a row of `coordinates` for each axis. Both arrays are views of `bytes`, which
    NumPy never lets anyone write to.
    """

    __slots__ = ("coordinates", "shape", "values")

    def __init__(
        self, shape: tuple[int, ...], values: Numbers, coordinates: Numbers | None = None
    ) -> None:
        self.shape = shape
        self.values = _frozen(values)
        self.coordinates = None if coordinates is None else _frozen(coordinates.astype(np.int64))

    @property
    def has_gaps(self) -> bool:
        """Whether a product has any zeros to skip."""
        return self.coordinates is not None and self.values.size < prod(self.shape)

    def dense(self) -> Numbers:
        if self.coordinates is None:
            return self.values.view()
        array = np.zeros(self.shape, self.values.dtype)
        array[*self.coordinates] = self.values
        array.flags.writeable = False
        return array

    def astype(self, dtype: np.dtype[Any]) -> Known:
        return Known(self.shape, self.values.astype(dtype), self.coordinates)

    def transposed(self, axes: tuple[int, ...]) -> Known:
        shape = tuple(self.shape[axis] for axis in axes)
        if self.coordinates is None:
            return Known(shape, self.values.transpose(axes))
        return Known(shape, self.values, self.coordinates[list(axes)])


class Handle:
    """What users hold. Code refers only to `known`, so it can be dropped when the handle is."""

    __slots__ = ("__weakref__", "_known")

    def __init__(self, known: Known) -> None:
        self._known = known

    @property
    def known(self) -> Known:
        return self._known


def _frozen(array: Numbers) -> Numbers:
    return np.frombuffer(array.tobytes(), array.dtype).reshape(array.shape)
